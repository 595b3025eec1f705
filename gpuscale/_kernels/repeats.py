"""Scaling a GPU array just like one before it: the same launch, on new addresses.

Lending the array, choosing a kernel and sorting its arguments take several times as long as the launch does.
"""

import sys
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .. import _config
from .._arrays import cuda
from .._arrays.core import Array, dtype_name
from . import dispatch
from .contracts import Affine

_MOST_KEPT = 64  # batches may come in any number of lengths
_ALIGNED = 16  # bytes, as the kernel was told of both addresses


class Repeat(NamedTuple):
    start: Callable[..., None]  # takes the programs, the arguments and a stream
    programs: int
    arguments: list[Any]  # those after the input and the output


def _key(X: Array, axis: int, dtype: str, device: int) -> Hashable:
    """Equal for a tensor and for the CuPy array that it is lent as."""
    return X.shape, dtype_name(X.dtype), axis, dtype, device


def remember(mapping: Affine, X: Array, out: Array, axis: int, repeat: Repeat) -> None:
    """Keeps a launch that mapped all of one CuPy array to another."""
    if X.flags.c_contiguous and out.flags.c_contiguous and not (X.data.ptr | out.data.ptr) % _ALIGNED:
        if len(mapping.launches) >= _MOST_KEPT:
            mapping.launches.clear()
        mapping.launches[_key(X, axis, dtype_name(out.dtype), X.data.device_id)] = repeat


def _known(mapping: Affine, X: Array, axis: int, dtype: str, device: int, address: int) -> Repeat | None:
    if not mapping.launches or address % _ALIGNED or _config.current().kernels == "portable":
        return None
    if sys.modules["cupy"].cuda.runtime.getDevice() != device:
        return None
    return mapping.launches.get(_key(X, axis, dtype, device))


def on_cupy(mapping: Affine, X: Array, axis: int, dtype: str) -> Array | None:
    """The scaled array, or None if no launch is known for it."""
    repeat = _known(mapping, X, axis, dtype, X.data.device_id, X.data.ptr)
    if repeat is None or not X.flags.c_contiguous:
        return None
    out = type(X)(X.shape, dtype)
    repeat.start(repeat.programs, [X, out, *repeat.arguments])
    dispatch.note("affine", "cuda")
    return out


_stream = lru_cache(maxsize=64)(lambda device, handle: cuda.stream_of(handle))


def on_torch(mapping: Affine, X: Array, axis: int, dtype: str) -> Array | None:
    """The same for a CUDA tensor, with torch's allocator and on its current stream."""
    device, address = X.device.index, X.data_ptr()
    repeat = _known(mapping, X, axis, dtype, device, address)
    if repeat is None or not address or not X.is_contiguous() or X.is_neg():
        return None
    out = cuda.empty_like(X, dtype)
    stream = _stream(device, sys.modules["torch"].cuda.current_stream(device).cuda_stream)
    repeat.start(repeat.programs, [np.uint64(address), np.uint64(out.data_ptr()), *repeat.arguments], stream)
    dispatch.note("affine", "cuda")
    return out
