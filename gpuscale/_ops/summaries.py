"""Statistics of data wherever it lies."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from .._arrays.core import Array
from .._arrays.memory import budget
from .._arrays.workspace import Workspace
from .._data import Storage
from . import moments, quantiles
from .moments import Moments
from .narrowing import narrow


def _measure(axis: int, X: Array, weights: Array | None) -> Moments:
    return moments.measure(X, axis, weights)


def measure(data: Storage, axis: int, weights: Array | None = None) -> Moments:
    return data.fold(axis, partial(_measure, axis), moments.merge, weights)


def exact_quantiles(data: Storage, axis: int, fractions: Sequence[float], measured: Moments) -> Array:
    """(fractions, features) quantiles, given the data's unweighted statistics."""
    return quantiles.interpolate(measured.weight, fractions, partial(_order_statistics, data, axis, measured))


def _order_statistics(data: Storage, axis: int, measured: Moments, ranks: Array) -> Array:
    whole = data.at_once()
    if whole is None:
        return narrow(data, axis, measured, ranks)
    with Workspace(whole) as space:
        X = space.array
        if isinstance(X, np.ndarray) and measured.samples * max(4, X.itemsize) > budget(X):
            return narrow(Storage(X), axis, measured, ranks)  # not even one column fits
        return quantiles.select(X, axis, ranks)
