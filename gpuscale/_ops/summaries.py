"""Statistics of data wherever it lies."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter

import numpy as np

from .._arrays.core import Array, cast, namespace
from .._arrays.memory import along, budget
from .._arrays.transfer import to_host
from .._arrays.workspace import Workspace
from .._data import Dense, Step, Storage
from .._kernels import dispatch
from . import moments, quantiles
from .moments import Moments
from .narrowing import narrow


def _measure(axis: int, X: Array, weights: Array | None) -> Moments:
    return moments.measure(X, axis, weights)


def measure(data: Storage, axis: int, weights: Array | None = None) -> Moments:
    return data.fold(axis, partial(_measure, axis), moments.merge, weights)


def exact_quantiles(data: Storage, axis: int, fractions: Sequence[float], measured: Moments) -> Array:
    """(fractions, features) quantiles, given the data's unweighted statistics."""
    interpolate = partial(quantiles.interpolate, measured.weight, fractions)
    if data.omits_zeros:  # it is always in one piece
        return data.fold(axis, lambda X, _: interpolate(partial(quantiles.select, X, axis)), itemgetter(0))
    whole = data.at_once()
    if whole is None:
        return interpolate(partial(narrow, data, axis, measured))
    with Workspace(whole) as space:
        X = space.array
        if isinstance(X, np.ndarray) and measured.samples * max(4, X.itemsize) > budget(X):
            return interpolate(partial(narrow, Storage(X), axis, measured))  # not even one column fits

        def of_group(features: slice) -> Array:
            select = partial(quantiles.select, X[along(axis, X.ndim, features)], axis)
            return quantiles.interpolate(measured.weight[features], fractions, select)

        return quantiles.by_groups(X.shape[axis], len(fractions), of_group)


def rows_within(data: Storage, step: Step, axis: int, threshold: float) -> Array:
    """Whether the step leaves each row with no value further than `threshold` from 0."""
    rows = 1 if axis == 0 else 0
    return data.flag_rows(partial(_are_within, step, axis, rows, threshold), rows)


def _are_within(step: Step, axis: int, rows: int, threshold: float, X: Array) -> Array:
    scaled = step(X, axis, "float64", None)
    return dispatch.run_portable("count_where", scaled, lambda values: abs(values) > threshold, rows) == 0


def share_outside(data: Storage, axis: int, low: Array, high: Array) -> Array:
    """For each feature, the share of its values that lie outside its range. NaN is left out."""
    outside, present = data.fold(axis, partial(_count_outside, axis, low, high), partial(np.sum, axis=0))
    return outside / np.maximum(present, 1)


def _count_outside(axis: int, low: Array, high: Array, X: Array, weights: None) -> Array:
    outside = count(X, axis, lambda x, least, most: (x < least) | (x > most), low, high)
    return np.stack([outside, count(X, axis, lambda x: x == x)])


def count(X: Array, axis: int, test: Callable[..., Array], *bounds: Array) -> Array:
    """For each feature of a block, how many of its values pass the test, as NumPy."""
    return to_host(dispatch.run_portable("count_where", X, test, axis, *bounds))


def divisors(data: Storage, norm: str, axis: int) -> Array:
    """The norm of each of a matrix's vectors along `axis`, or 1 where that is 0."""
    dtype = "float64" if data.float_dtype == "float64" else "float32"

    @np.errstate(over="ignore")
    def of_block(X: Array) -> Array:
        lengths = dispatch.run_portable("lengths", X if axis == 1 else X.T, norm)
        return cast(namespace(lengths).where(lengths == 0, 1.0, lengths), dtype)

    return (Dense(data.whole()) if data.is_lazy else data).flag_rows(of_block, 1 - axis)


def may_hold_infinity(data: Storage) -> bool:
    """A quick no, where there is one. Statistics take far longer over the many features of sparse data."""
    if not (data.omits_zeros and isinstance(data.anchor, np.ndarray)):
        return True
    return data.fold(1, lambda X, _: bool(np.isinf(X.values).any()), any)
