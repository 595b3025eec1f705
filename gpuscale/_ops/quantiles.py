"""Exact quantiles from order statistics."""

from collections.abc import Callable, Sequence

import numpy as np

from .._arrays.core import Array
from .._arrays.memory import HOST, MIB, budget, size, spans
from .._arrays.transfer import to_host
from .._kernels import dispatch

_BLOCK = 2**15  # quantiles that are worked out together, while they are in cache
_GROUP_BYTES = 32 * MIB  # larger temporary arrays would each be paged in afresh


def select(X: Array, axis: int, ranks: Array) -> Array:
    """The (features, r) order statistics of an array in memory, as NumPy float64."""
    return to_host(dispatch.run("order_statistics", X, axis, ranks, work=size(X)))


def by_groups(n_features: int, n_fractions: int, find: Callable[[slice], Array]) -> Array:
    """Joins the quantiles of groups of features. A quantile takes several times its own memory to find."""
    groups = spans(n_features, min(budget(HOST), _GROUP_BYTES) // (64 * n_fractions))
    if len(groups) == 1:
        return find(groups[0])
    found = np.empty((n_features, n_fractions)).T
    for features in groups:
        found[:, features] = find(features)
    return found


@np.errstate(all="ignore")
def interpolate(counts: Array, fractions: Sequence[float], values_at: Callable[[Array], Array]) -> Array:
    """(fractions, features) quantiles by NumPy's default, linear rule. NaN for a feature with no values."""
    distinct, which = np.unique(counts, return_inverse=True)  # most features have the same count
    positions = np.maximum(distinct - 1, 0)[:, None] * np.asarray(fractions)
    shares = positions - np.floor(positions)
    ranks = np.concat([np.floor(positions), np.ceil(positions)], axis=1).astype(np.int64)
    ends = values_at(ranks[which])
    found = np.empty((len(counts), len(fractions)))
    for features in spans(len(counts), _BLOCK // len(fractions)):
        low, high, share = (
            ends[features, : len(fractions)],
            ends[features, len(fractions) :],
            shares[which[features]],
        )
        # Stepping from the nearer end is exact at both ends. Blending cannot overflow.
        gap, upper = high - low, share >= 0.5
        found[features] = np.where(upper, high, low) + gap * (share - upper)
        if (wide := np.isinf(gap)).any():
            found[features][wide] = (low * (1 - share) + high * share)[wide]
    found[counts == 0] = np.nan
    return found.T
