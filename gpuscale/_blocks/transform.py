"""Mapping the data to an array of the same shape."""

from collections.abc import Callable
from functools import partial

import numpy as np

from .._arrays.core import (
    Array,
    is_array,
    is_cupy,
    is_dask,
    is_torch,
    itemsize,
    numpy_dtype,
)
from .._arrays.memory import HOST, require, size
from .._arrays.sharding import placed_as
from .._arrays.transfer import to_host
from .._arrays.workspace import Workspace
from .._inputs import read
from . import chunks, streams

# step(X, axis, dtype, out) returns its result, which is `out` if that is given.
Step = Callable[[Array, int, str, Array | None], Array]


def transform(data: Array, step: Step, axis: int, dtype: str, out: Array | None) -> Array:
    """The result in the type of `data`: lazy for Dask, and NumPy for a store. `out` is checked already."""
    if is_dask(data):
        data = chunks.whole_along(data, axis)
        each = chunks.configured(partial(_chunk, step, axis, dtype))
        lazy = data.map_blocks(each, meta=data._meta.astype(numpy_dtype(dtype)))
        if out is None:
            return lazy
        lazy.store(out, lock=not isinstance(out, np.ndarray), scheduler="threads")
        return out
    if streams.is_streamed(data) or not (out is None or is_array(out)):
        return _streamed(data, step, axis, dtype, out)
    return _in_memory(data, step, axis, dtype, out)


def _chunk(step: Step, axis: int, dtype: str, X: Array) -> Array:
    return _in_memory(read(X), step, axis, dtype, None)


def _in_memory(X: Array, step: Step, axis: int, dtype: str, out: Array | None) -> Array:
    if type(X) is np.ndarray and out is None:  # the common call, where every microsecond shows
        return step(X, axis, dtype, None)
    return placed_as(X, _in_workspace(X, step, axis, dtype, out))


def _in_workspace(X: Array, step: Step, axis: int, dtype: str, out: Array | None) -> Array:
    with Workspace(X) as space:
        out = space.empty_like(dtype) if out is None else out
        if out is None:
            return space.export(step(space.array, axis, dtype, None))
        if not space.shares(out):
            out[...] = space.export(step(space.array, axis, dtype, None))
            return out
        target = space.adopt(out)
        step(_apart_from(space.array, target), axis, dtype, target)
    if is_torch(out):  # autograd must learn that the values changed
        import torch

        torch.autograd.graph.increment_version(out)
    return out


def _apart_from(X: Array, out: Array) -> Array:
    """X, copied if writing `out` could change a value of it before that is read."""
    if not (isinstance(X, np.ndarray) or is_cupy(X) or is_torch(X)):
        return X
    layouts = _layout(X), _layout(out)
    if layouts[0] == layouts[1]:
        return X
    first, second = (_reach(*layout, X.shape) for layout in layouts)
    if first[0] < second[1] and second[0] < first[1]:
        return X.clone() if is_torch(X) else X.copy()
    return X


def _layout(x: Array) -> tuple[int, tuple[int, ...], int]:
    """The address, the strides and an element's width, in bytes."""
    if is_torch(x):
        return x.data_ptr(), tuple(stride * x.itemsize for stride in x.stride()), x.itemsize
    return x.data.ptr if is_cupy(x) else x.ctypes.data, x.strides, x.itemsize


def _reach(address: int, strides: tuple[int, ...], width: int, shape: tuple[int, ...]) -> tuple[int, int]:
    steps = [stride * (length - 1) for stride, length in zip(strides, shape, strict=True)]
    back, forth = sum(min(step, 0) for step in steps), sum(max(step, 0) for step in steps)
    return address + back, address + forth + width


def _streamed(data: Array, step: Step, axis: int, dtype: str, out: Array | None) -> Array:
    if is_array(data):
        data = to_host(data)
    if out is None:
        require(size(data) * itemsize(dtype), HOST, "The result")
        out = np.empty(data.shape, numpy_dtype(dtype))
    if isinstance(data, np.ndarray) and isinstance(out, np.ndarray):
        data = _apart_from(data, out)
    for where, block in streams.blocks(data, axis, bytes_each=itemsize(dtype)):
        with Workspace(streams.offloaded(block)) as space:
            if isinstance(space.array, np.ndarray) and isinstance(out, np.ndarray):
                step(space.array, axis, dtype, np.asarray(out[where]))
            else:
                out[where] = to_host(step(space.array, axis, dtype, None))
    return out
