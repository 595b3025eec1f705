"""Exact quantiles of data that cannot be held: each pass narrows the interval around every wanted rank."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from .._arrays.core import Array, cast, dtype_name, itemsize, namespace
from .._arrays.functions import take_rows
from .._arrays.memory import HOST, along, budget
from .._arrays.transfer import move, to_host
from .._data import Storage
from .._kernels.portable.selection import FEW_RANKS
from .moments import Moments

_SIGN = np.uint64(2**63)


def narrow(data: Storage, axis: int, moments: Moments, ranks: Array) -> Array:
    low, high = (np.repeat(end[:, None], ranks.shape[1], axis=1) for end in (moments.low, moments.high))
    before = np.zeros_like(ranks)  # values below each interval
    n_cuts = int(np.clip(budget(HOST) // (256 * ranks.size), 16, 4096))
    while (unsettled := low < high).any():
        # Ranks that share an interval share its bins.
        intervals = {(f, low[f, r], high[f, r]): None for f, r in np.argwhere(unsettled).tolist()}
        job = partial(_histograms, axis, np.array(list(intervals)), n_cuts)
        found = data.fold(axis, job, _add)
        bins = dict(zip(intervals, found, strict=True))
        for f, r in np.argwhere(unsettled).tolist():
            counts, least, most = bins[f, low[f, r], high[f, r]]
            reached = np.cumsum(counts)
            chosen = np.searchsorted(reached, ranks[f, r] - before[f, r], side="right")
            before[f, r] += reached[chosen] - counts[chosen]
            low[f, r], high[f, r] = least[chosen], most[chosen]
    return low


def _cuts(low: Array, high: Array, count: int) -> Array:
    """Upper edges of each interval's bins.

    Half are even in value, for usual data, and half in bit pattern, for any data.
    """
    low, high, share = low[:, None], high[:, None], np.linspace(0, 1, count // 2)
    bits = np.stack([low, high]).view(np.uint64)
    first, last = np.where(bits >= _SIGN, ~bits, bits | _SIGN)  # ordered as the floats are
    keys = first + (last - first) // np.uint64(count // 2) * np.arange(count // 2, dtype=np.uint64)
    by_bits = np.where(keys >= _SIGN, keys ^ _SIGN, ~keys).view(np.float64)
    return np.sort(np.clip(np.concat([low * (1 - share) + high * share, by_bits], axis=1), low, high))


def _histograms(axis: int, intervals: Array, n_cuts: int, X: Array, weights: None) -> Array:
    """For each (feature, low, high), the count, least and greatest value in each bin. Features ascend."""
    xp = namespace(X)
    exact_in_float32 = itemsize(dtype_name(X.dtype)) < 4 or dtype_name(X.dtype) == "float32"
    found = []
    for own in np.split(intervals, np.flatnonzero(np.diff(intervals[:, 0])) + 1):
        feature = int(own[0, 0])
        column = xp.reshape(X[along(axis, X.ndim, slice(feature, feature + 1))], (-1,))
        column = cast(column, "float32" if exact_in_float32 else "float64")
        # A few intervals each sort what lies in them. Many share one sort.
        for group in np.split(own, len(own) if len(own) <= FEW_RANKS else 1):
            found.append(_bins(column, group[:, 1], group[:, 2], n_cuts))
    return np.concat(found)


def _bins(column: Array, low: Array, high: Array, n_cuts: int) -> Array:
    xp, cuts = namespace(column), _cuts(low, high, n_cuts)
    inside = column[(column >= float(low.min())) & (column <= float(high.max()))]
    inside = cast(xp.sort(inside, stable=False), "float64")
    starts = to_host(xp.searchsorted(inside, move(low.copy(), inside)))
    ends = to_host(xp.searchsorted(inside, move(cuts.ravel(), inside), side="right"))
    ends = ends.astype(np.int64).reshape(cuts.shape)
    counts = np.diff(ends, prepend=starts.astype(np.int64)[:, None])
    filled = counts > 0
    least, most = np.full(cuts.shape, np.inf), np.full(cuts.shape, -np.inf)
    if filled.any():
        edges = move(np.stack([(ends - counts)[filled], ends[filled] - 1]), inside)
        least[filled], most[filled] = to_host(take_rows(inside, edges))
    return np.stack([counts, least, most], axis=1)


def _add(parts: Sequence[Array]) -> Array:
    total = parts[0].copy()
    for part in parts[1:]:
        total[:, 0] += part[:, 0]
        total[:, 1], total[:, 2] = np.minimum(total[:, 1], part[:, 1]), np.maximum(total[:, 2], part[:, 2])
    return total
