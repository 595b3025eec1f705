"""Sharing CUDA memory and streams between CuPy and the other libraries."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec

from .core import Array, dtype_in, is_cupy, is_jax, is_torch, namespace


@cache
def _has_cupy() -> bool:
    return find_spec("cupy") is not None


def can_lend(x: Array) -> bool:
    """Whether x is a torch or JAX array on one CUDA device, and CuPy is there to take it."""
    if is_torch(x):
        return bool(x.is_cuda) and _has_cupy()
    return is_jax(x) and [each.platform for each in x.devices()] == ["gpu"] and _has_cupy()


@contextmanager
def on_stream_of(x: Array) -> Iterator[None]:
    """Makes CuPy use the device of x and, for torch, its current stream."""
    if is_cupy(x):
        with x.device:
            yield
    elif not can_lend(x):
        yield
    elif is_torch(x):
        import cupy
        import torch

        stream = torch.cuda.current_stream(x.device)
        with cupy.cuda.Device(x.device.index), cupy.cuda.Stream.from_external(stream):
            yield
    else:
        import cupy

        with cupy.cuda.Device(x.device.local_hardware_id):
            yield


def lend(x: Array) -> Array:
    import cupy

    return cupy.from_dlpack(x)


def hand_back(result: Array, like: Array) -> Array:
    return namespace(like).from_dlpack(result)


def empty_like(x: Array, dtype: str) -> Array:
    xp = namespace(x)
    return xp.empty_like(x, dtype=dtype_in(xp, dtype))


def free_bytes(x: Array) -> int:
    """Memory that can still be allocated on the device of a CuPy array or CUDA tensor."""
    if is_torch(x):
        import torch

        cached = torch.cuda.memory_reserved(x.device) - torch.cuda.memory_allocated(x.device)
        return int(torch.cuda.mem_get_info(x.device)[0] + cached)
    import cupy

    with x.device:
        return int(x.device.mem_info[0] + cupy.get_default_memory_pool().free_bytes())
