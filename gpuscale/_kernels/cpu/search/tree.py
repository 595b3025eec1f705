"""Ordering the rows into spatially coherent leaves, one level of a k-d tree at a time.

The tree only affects speed: it gives each leaf a small range to round to 16 bits, and a box to skip it by.
"""

import math
from typing import NamedTuple

import numpy as np

from ...._arrays.core import Array
from .. import threads
from ..jit import kernel, routine
from ..pointers import FLOATS, INT, INTS, Packed, Pointer, Record, Struct, at
from ..rows import open_matrix, prefetch_row, read_column, read_row
from ..simd import WIDTH, absolute, load, max_of, maximum, median, padded, splat, store

# A node's `feature` is a column, or one of these.
BY_POSITION = -1  # halved without looking
REPEATS_FIRST = -2  # the copies of one row went to the left
OUTLIERS_FIRST = -3  # the rows far from all the others went to the left

_SAMPLE = 64
_LONG_LEAF = 1024  # rows, among which copies of one would cost a query many exact distances
_OUTLYING = 32  # times as far from the middle as a quarter of the rows are: 16 bits cannot span much more
_CHUNK = 1024  # values of a column that are read at a time

_Level = Struct(
    "Level",
    rows=INT,
    leaf_size=INT,
    sheds_outliers=INT,
    order=INTS,
    spill=INTS,
    starts=INTS,
    stops=INTS,
    middles=INTS,
    features=INTS,
    thresholds=FLOATS,
    picks=INTS,
    values=FLOATS,
    row=FLOATS,
    pivot=FLOATS,
    first=FLOATS,
    second=FLOATS,
)
_open_level = _Level.open


class Tree(NamedTuple):
    """Nodes in breadth-first order. Each holds order[start:stop], where rows ascend within a leaf."""

    order: Array
    start: Array
    stop: Array
    left: Array  # the right child is next to it; 0 for a leaf
    feature: Array
    threshold: Array
    uniform: Array  # 1 for a leaf whose rows are all equal
    levels: list[int]  # the first node of each level


def grow(rows: Packed, n_rows: int, n_features: int, leaf_size: int, sheds_outliers: bool = False) -> Tree:
    """With `sheds_outliers`, far rows get leaves of their own: for where a leaf has one step for all rows."""
    order, spill = np.arange(n_rows), np.empty(n_rows, np.int64)
    start, stop, uniform = np.array([0]), np.array([n_rows]), np.array([False])
    # Sparse data sheds only a sliver at each split, so looking at the values stops at some depth.
    deepest = 2 * math.log2(max(1, n_rows / leaf_size)) + 6
    nodes, levels = [], [0]
    while len(start):
        looks = len(levels) <= deepest
        inspects = looks and (sheds_outliers or leaf_size > _LONG_LEAF)  # what could pass for a leaf, too
        parents = np.flatnonzero((stop - start > (_SAMPLE if inspects else leaf_size)) & ~uniform)
        left, feature, threshold = np.zeros_like(start), np.zeros_like(start), np.zeros(len(start))
        first, last = start[parents], stop[parents]
        middle = (first + last) // 2
        feature[parents] = BY_POSITION
        if len(parents) and looks:
            middle, feature[parents], threshold[parents] = _split(
                rows, n_features, leaf_size, sheds_outliers, order, spill, first, last
            )
        divided = (first < middle) & (middle < last)
        uniform[parents[~divided]] = feature[parents[~divided]] == REPEATS_FIRST
        parents, first, middle, last = (each[divided] for each in (parents, first, middle, last))
        levels.append(levels[-1] + len(start))
        left[parents] = levels[-1] + 2 * np.arange(len(parents))
        nodes.append((start, stop, left, feature, threshold, uniform.astype(np.int64)))
        start, stop, uniform = (np.empty(2 * len(parents), kind) for kind in (np.int64, np.int64, bool))
        start[::2], start[1::2], stop[::2], stop[1::2] = first, middle, middle, last
        uniform[::2], uniform[1::2] = feature[parents] == REPEATS_FIRST, False
    return Tree._make((order, *map(np.concat, zip(*nodes, strict=True)), levels[:-1]))


def _split(
    rows: Packed,
    n_features: int,
    leaf_size: int,
    sheds_outliers: bool,
    order: Array,
    spill: Array,
    starts: Array,
    stops: Array,
) -> tuple[Array, Array, Array]:
    middles, features, thresholds = np.empty_like(starts), np.empty_like(starts), np.zeros(len(starts))
    width = padded(n_features)
    work = np.cumsum(stops - starts)
    pieces = int(min(len(starts), 4 * threads.count(), 1 + work[-1] // 2**15))
    edges = [
        0,
        *np.searchsorted(work, work[-1] * np.arange(1, pieces) / pieces, side="right").tolist(),
        len(starts),
    ]

    def split_some(piece: int) -> None:
        level = _Level.pack(
            rows=rows,
            leaf_size=leaf_size,
            sheds_outliers=sheds_outliers,
            order=order,
            spill=spill,
            starts=starts,
            stops=stops,
            middles=middles,
            features=features,
            thresholds=thresholds,
            picks=_SAMPLE,
            values=_CHUNK,
            **dict.fromkeys(("row", "pivot", "first", "second"), width),
        )
        _split_nodes(level.address, edges[piece], edges[piece + 1])

    threads.each(split_some, range(pieces))
    return middles, features, thresholds


@routine
def _gap(a: Pointer, b: Pointer, count: int) -> float:
    """The Chebyshev distance."""
    gaps = splat(0.0)
    for offset in range(0, count, WIDTH):
        gaps = maximum(absolute(load(a, offset) - load(b, offset)), gaps)
    return max_of(gaps)


@routine
def _widest_feature(level: Record, X: Record, count: int, most_repeats: int) -> int:
    """The sample's feature of most variance, or REPEATS_FIRST if so many of the sample equal the pivot."""
    read_row(X, level.picks[count // 2], level.pivot)
    for offset in range(0, X.padded, WIDTH):
        store(level.first, offset, splat(0.0))
        store(level.second, offset, splat(0.0))
    repeats = 0
    for pick in range(count):
        read_row(X, level.picks[pick], level.row)
        repeats += _gap(level.row, level.pivot, X.padded) == 0
        for offset in range(0, X.padded, WIDTH):
            deviation = load(level.row, offset) - load(level.pivot, offset)
            store(level.first, offset, load(level.first, offset) + deviation)
            store(level.second, offset, load(level.second, offset) + deviation * deviation)
    if repeats >= most_repeats:
        return REPEATS_FIRST
    widest, most = 0, -1.0
    for feature in range(X.features):
        variance = level.second[feature] - level.first[feature] * level.first[feature] / count
        if variance > most:
            widest, most = feature, variance
    return widest


@routine
def _outlying_gap(level: Record, X: Record, count: int) -> float:
    """Puts the pivot amid the sample. Returns how far from it a row must be to count as an outlier."""
    read_row(X, level.picks[0], level.pivot)
    read_row(X, level.picks[1], level.first)
    read_row(X, level.picks[2], level.second)
    for offset in range(0, X.padded, WIDTH):
        store(
            level.pivot,
            offset,
            median(load(level.pivot, offset), load(level.first, offset), load(level.second, offset)),
        )
    gaps, quartile = level.values, np.inf
    for pick in range(count):
        read_row(X, level.picks[pick], level.row)
        gaps[pick] = _gap(level.row, level.pivot, X.padded)
    for pick in range(count):
        reached = 0
        for other in range(count):
            reached += gaps[other] <= gaps[pick]
        if gaps[pick] > 0 and 4 * reached > count:
            quartile = min(quartile, gaps[pick])
    return _OUTLYING * quartile


@routine
def _threshold(values: Pointer, count: int) -> float:
    """Halfway between the means of two sides, which falls in a gap if there is one."""
    threshold = 0.0
    for pick in range(count):
        threshold += values[pick] / count
    for _ in range(2):
        below = above = n_below = 0.0
        for pick in range(count):
            is_below = values[pick] <= threshold
            below += values[pick] * is_below
            above += values[pick] * (not is_below)
            n_below += is_below
        if 0 < n_below < count:
            threshold = (below / n_below + above / (count - n_below)) / 2
    return threshold


@routine
def _partition(level: Record, X: Record, start: int, stop: int, feature: int, threshold: float) -> int:
    """Moves the rows at or below the threshold to the front, keeping the order on each side."""
    order, spill, values = level.order, level.spill, level.values
    kept = spilled = start
    for first in range(start, stop, _CHUNK):
        count = min(_CHUNK, stop - first)
        if feature < 0:
            for i in range(count):
                prefetch_row(X, order[min(first + i + 4, stop - 1)])
                read_row(X, order[first + i], level.row)
                values[i] = _gap(level.row, level.pivot, X.padded) * (1 if feature == REPEATS_FIRST else -1)
        else:
            read_column(X, feature, at(order, first), count, values)
        for i in range(count):
            order[kept] = spill[spilled] = order[first + i]
            goes_left = values[i] <= threshold
            kept, spilled = kept + goes_left, spilled + (not goes_left)
    for i in range(stop - kept):
        order[kept + i] = spill[start + i]
    return kept


@kernel
def _split_nodes(address: int, first: int, last: int) -> None:
    level = _open_level(address)
    X = open_matrix(level.rows)
    for node in range(first, last):
        start, stop = level.starts[node], level.stops[node]
        count = min(_SAMPLE, max(16, (stop - start) // 32))
        for pick in range(count):  # steps of the golden ratio cannot fall in with a period in the data
            level.picks[pick] = level.order[start + int((pick * 0.6180339887 + 0.3) % 1.0 * (stop - start))]
            prefetch_row(X, level.picks[pick])
        is_short = stop - start <= level.leaf_size
        feature, threshold = (
            _widest_feature(level, X, count, max(4, count // 8) if is_short else count // 2),
            0.0,
        )
        if is_short and feature >= 0:
            if not level.sheds_outliers:
                level.middles[node], level.features[node] = stop, BY_POSITION
                continue
            feature, threshold = OUTLIERS_FIRST, -_outlying_gap(level, X, count)
        if feature >= 0:
            read_column(X, feature, level.picks, count, level.values)
            threshold = _threshold(level.values, count)
        middle = _partition(level, X, start, stop, feature, threshold)
        if feature >= 0 and (middle == start or middle == stop):
            feature, middle = BY_POSITION, (start + stop) // 2
        level.middles[node], level.features[node], level.thresholds[node] = middle, feature, threshold
