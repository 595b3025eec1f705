"""Mapping the data to an array of the same shape."""

from collections.abc import Callable
from functools import partial

import numpy as np

from .._arrays.core import Array, is_array, is_cupy, is_dask, is_torch, itemsize, numpy_dtype
from .._arrays.memory import HOST, require, size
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
    if isinstance(X, np.ndarray):
        layouts = [(each.ctypes.data, each.strides, each.itemsize) for each in (X, out)]
        return X.copy() if layouts[0] != layouts[1] and np.may_share_memory(X, out) else X
    if is_cupy(X):
        layouts = [(each.data.ptr, each.strides, each.itemsize) for each in (X, out)]
        spans = [_reach(*layout, X.shape) for layout in layouts]
        overlap = spans[0][0] < spans[1][1] and spans[1][0] < spans[0][1]
        return X.copy() if overlap and layouts[0] != layouts[1] else X
    if (
        is_torch(X)
        and not X.is_set_to(out)
        and X.untyped_storage().data_ptr() == out.untyped_storage().data_ptr()
    ):
        return X.clone()
    return X


def _reach(address: int, strides: tuple[int, ...], width: int, shape: tuple[int, ...]) -> tuple[int, int]:
    steps = [stride * (length - 1) for stride, length in zip(strides, shape, strict=True)]
    return address + sum(min(step, 0) for step in steps), address + sum(
        max(step, 0) for step in steps
    ) + width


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
