"""Any array as flat memory of shape (outer, features, inner), which is all that the scaler kernels know."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._arrays.core import Array, dtype_name, numpy_dtype
from ..._arrays.memory import empty_like_host, memory_order, tiles
from . import elements, threads

TASK = 2**20  # elements in one thread's piece of work
LONG_RUN = 64  # from this `inner` on, a feature's runs are worked on one at a time


class Dense(NamedTuple):
    flat: Array
    outer: int
    features: int
    inner: int


def dense(X: Array, axis: int) -> Dense | None:
    """A read-only view of X, or None if it has gaps or is reversed."""
    if not X.flags.c_contiguous:
        order = memory_order(X)
        X, axis = X.transpose(order), order.index(axis)
        if not X.flags.c_contiguous:
            return None
    if not X.flags.aligned:
        return None
    flat = elements.for_kernel(X.reshape(-1))
    flat.setflags(write=False)  # one compiled variant serves read-only and writable input
    shape = X.shape
    return Dense(flat, math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]))


def packed_copy(X: Array, axis: int) -> tuple[Array, Dense]:
    copy = X.copy(order="K")
    view = dense(copy, axis)
    assert view is not None
    return copy, view


def map_dense(
    fill: Callable[[Dense, Array], None], X: Array, axis: int, dtype: str, out: Array | None
) -> Array:
    """Calls fill(view, flat output) on X or, where it or `out` is not dense, on copies of tiles."""
    view = dense(X, axis)
    if out is None:
        out = empty_like_host(X, dtype)
    if view is not None:
        target = out if X.flags.c_contiguous else out.transpose(memory_order(X))
        if target.flags.c_contiguous and target.flags.aligned:
            fill(view, elements.for_kernel(target.reshape(-1)))
            return out

    def through_copy(tile: tuple[slice, ...]) -> None:
        copy, _ = packed_copy(X[tile], axis)
        same = dtype_name(copy.dtype) == dtype
        out[tile] = map_dense(
            fill, copy, axis, dtype, copy if same else np.empty_like(copy, numpy_dtype(dtype))
        )

    threads.each(through_copy, list(tiles(X.shape, TASK // 8, whole=axis)))
    return out
