"""The memory budget, and cutting work into pieces that fit it."""

import math
from collections.abc import Iterable, Iterator, Sequence
from ctypes import c_size_t
from itertools import product

import numpy as np

from .. import _config
from . import cuda
from .core import Array, device, is_cupy, is_jax, is_torch, itemsize, namespace, numpy_dtype
from .host import free_host_bytes

MIB = 2**20
HOST = np.empty(0)  # stands for the host where a function asks for an array's device
_HOST_BUDGET = 256 * MIB
_CUDA_BUDGET = 4096 * MIB
_HOST_TILE = 4 * MIB
_WORTH_CHECKING = 32 * MIB  # filling less takes little longer than asking what is free


def _is_cuda(x: Array) -> bool:
    return is_cupy(x) or (is_torch(x) and x.is_cuda)


def budget(x: Array) -> int:
    """Bytes of temporary memory that one call may use on the device of x."""
    chosen = _config.current().working_memory
    if chosen is not None:
        return int(chosen * MIB)
    return min(_CUDA_BUDGET, cuda.free_bytes(x) // 4) if _is_cuda(x) else _HOST_BUDGET


def tile_size(x: Array, bytes_each: int) -> int:
    """Elements in one tile of elementwise work. NumPy is fastest on tiles that stay in cache."""
    limit = min(budget(x), _HOST_TILE if isinstance(x, np.ndarray) else 48 * MIB)
    return max(1, limit // bytes_each)


def free_bytes(x: Array) -> int:
    if _is_cuda(x):
        return cuda.free_bytes(x)
    return free_host_bytes()


def fits(size: int, x: Array) -> bool:
    """Whether the device of x has room for `size` more bytes."""
    return size <= _WORTH_CHECKING or size <= free_bytes(x)


def require(size: int, x: Array, what: str) -> None:
    """Refuses an output of `size` bytes that the device of x has no room for."""
    if not fits(size, x):
        raise MemoryError(
            f"{what} would take {_amount(size)}, and {_amount(free_bytes(x))} is free. "
            "Ask for less, or pass the queries in parts."
        )


def _amount(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size // MIB} MiB"


def spans(length: int, step: int) -> list[slice]:
    """Slices that cover range(length), each at most `step` long. There is always at least one."""
    step = max(1, step)
    return [slice(start, min(start + step, length)) for start in range(0, max(length, 1), step)]


def tiles(shape: Sequence[int], limit: int, whole: int | None = None) -> Iterator[tuple[slice, ...]]:
    """Indices that cut an array into pieces of about `limit` elements, never across the axis `whole`."""
    room = max(1, limit // (1 if whole is None else max(1, shape[whole])))
    cuts = []
    for axis in reversed(range(len(shape))):
        cuts.append(spans(shape[axis], shape[axis] if axis == whole else room))
        if axis != whole:
            room = max(1, room // max(1, shape[axis]))
    return product(*reversed(cuts))


def along(axis: int, ndim: int, span: slice) -> tuple[slice, ...]:
    """The index that takes `span` on one axis and all of the others."""
    return tuple(span if each == axis else slice(None) for each in range(ndim))


def address_of(x: Array) -> int:
    """`x.ctypes.data`, in a tenth of the time. In NumPy's C interface, it follows the object's header."""
    return c_size_t.from_address(id(x) + object.__basicsize__).value


def aligned_empty(shape: Sequence[int], dtype: str) -> Array:
    """As numpy.empty, but starting on a cache line, so that JAX can adopt it without a copy."""
    count, each = math.prod(shape), itemsize(dtype)
    raw = np.empty(count + 64 // each, numpy_dtype(dtype))
    return raw[-address_of(raw) % 64 // each :][:count].reshape(shape)


def empty_like_host(x: Array, dtype: str) -> Array:
    """As numpy.empty_like, and aligned if it is large."""
    if x.size < 2**17:
        return np.empty_like(x, numpy_dtype(dtype), subok=False)
    order = memory_order(x)
    return aligned_empty([x.shape[axis] for axis in order], dtype).transpose(np.argsort(order))


def memory_order(x: Array) -> list[int]:
    """The axes of a NumPy or CuPy array, from the longest stride to the shortest."""
    if x.flags.c_contiguous:
        return list(range(x.ndim))
    return sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis]))


def stack_rows(pieces: Iterable[Sequence[Array]], count: int) -> list[Array]:
    """Joins batches of results into arrays of `count` rows, holding one batch at a time where it can."""
    joined: list[Array] = []
    kept: list[Sequence[Array]] = []
    start = 0
    for piece in pieces:
        stop = start + piece[0].shape[0]
        if stop - start == count or is_jax(piece[0]):
            kept.append(piece)
        else:
            joined = joined or [_empty_rows(part, count) for part in piece]
            for whole, part in zip(joined, piece, strict=True):
                whole[start:stop, ...] = part
        start = stop
    return joined or [join(parts) for parts in zip(*kept, strict=True)]


def _empty_rows(part: Array, count: int) -> Array:
    return namespace(part).empty((count, *part.shape[1:]), dtype=part.dtype, device=device(part))


def join(parts: Sequence[Array], axis: int = 0) -> Array:
    return parts[0] if len(parts) == 1 else namespace(parts[0]).concat(list(parts), axis=axis)


def size(x: Array) -> int:
    return math.prod(x.shape)
