"""Running statistics: `Moments` as a table that lies on a device, and grows there with no wait."""

import numpy as np

from .._arrays.core import FLOATS, Array, dtype_name
from .._arrays.memory import size
from .._kernels import dispatch
from .._kernels.portable import running, statistics
from .._kernels.portable.running import Rule, Running
from .moments import Moments


def add_batch(X: Array, axis: int, rule: Rule, state: Running) -> None:
    """Merges X, which is not empty, into a state on its device that has as many features."""
    sums = dispatch.run("column_sums", X, axis, None, work=size(X))
    dispatch.run("absorb", sums, *_describe(X, axis), rule, state, work=X.shape[axis])


def trace_batch(X: Array, axis: int, rule: Rule, state: Running) -> None:
    """`add_batch` for a tensor that a compiler follows."""
    running.evaluate(statistics.evaluate(X, axis)[:, None, :], *_describe(X, axis), rule, state)


def _describe(X: Array, axis: int) -> tuple[int, float]:
    return size(X) // X.shape[axis], float(dtype_name(X.dtype) in FLOATS)


def as_table(moments: Moments) -> Array | None:
    """None if the values are too large or too small for a table, which has no exponents."""
    if moments.exponent.any():
        return None
    mean = moments.anchor + moments.offset
    rest = moments.offset - (mean - moments.anchor)
    return np.stack([np.full_like(mean, moments.samples), moments.weight, mean, rest, *moments[4:]])


def as_moments(table: Array) -> Moments:
    moments = Moments(int(table[running.SAMPLES, 0]), *table[1:].copy())
    exponent = moments.exponent
    return moments._replace(
        offset=np.ldexp(moments.offset, -exponent),
        scaled_variance=np.ldexp(moments.scaled_variance, -2 * exponent),
    )
