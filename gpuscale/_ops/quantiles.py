"""Exact quantiles from order statistics."""

from collections.abc import Callable, Sequence

import numpy as np

from .._arrays.core import Array
from .._arrays.memory import size
from .._arrays.transfer import to_host
from .._kernels import dispatch


def select(X: Array, axis: int, ranks: Array) -> Array:
    """The (features, r) order statistics of an array in memory, as NumPy float64."""
    return to_host(dispatch.run("order_statistics", X, axis, ranks, work=size(X)))


@np.errstate(all="ignore")
def interpolate(counts: Array, fractions: Sequence[float], values_at: Callable[[Array], Array]) -> Array:
    """(fractions, features) quantiles by NumPy's default, linear rule. NaN for a feature with no values."""
    positions = np.maximum(counts - 1, 0)[:, None] * np.asarray(fractions)
    below, above = np.floor(positions), np.ceil(positions)
    low, high = np.split(values_at(np.concat([below, above], axis=1).astype(np.int64)), 2, axis=1)
    share = positions - below
    gap = high - low
    # Stepping from the nearer end is exact at both ends. Blending cannot overflow.
    stepped = np.where(share < 0.5, low + gap * share, high - gap * (1 - share))
    found = np.where(np.isinf(gap), low * (1 - share) + high * share, stepped)
    return np.where(counts[:, None] > 0, found, np.nan).T
