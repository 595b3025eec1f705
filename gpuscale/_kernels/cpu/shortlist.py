"""The float32 screen of one segment: which of its rows can be among each query's k nearest.

Each lane of a vector holds one query, so no step compares lanes, and none branches on a score.

1. Every row gets a score, by direct differences from a centre inside the segment.
2. The rows are dealt to about 4k hands. Take the best score of each hand: the k-th smallest of those is at
   least the k-th smallest of all, and seldom much more.
3. A row is listed unless its score is above that by more than float32 can be wrong.
"""

import math
from collections.abc import Callable

import numpy as np

from . import simd, singles
from .jit import inlined, routine
from .pointers import FLOAT, FLOAT32S, FLOATS, INT, INTS, WORDS, Pointer, Record, Struct, at
from .rows import is_directional
from .simd import WIDTH
from .singles import COUNT, Singles, load, maximum, minimum, splat, store

GEOMETRIES = ("euclidean", "manhattan", "chebyshev", "dot", None)
_EUCLIDEAN, _MANHATTAN, _CHEBYSHEV, _DOT, UNSCREENED = range(len(GEOMETRIES))
MOST_FEATURES = 2**18  # the bound is of first order in features * _ROUNDING, which must stay small
TOGETHER = 4  # rows whose sums stay in registers
_ROUNDING = 2.0**-24  # the relative error of one float32 operation
_UNDERFLOW = 2.0**-62  # the square of anything less may be lost, even where subnormals count as 0
_LARGEST = 1e18  # products of smaller values are finite
_INFINITY = np.float32(np.inf)

Shortlist = Struct(
    "Shortlist",
    geometry=INT,
    centre=FLOATS,
    largest=FLOAT,  # the largest magnitude among the rows, for the dot product
    rows=FLOAT32S,  # [row][padded feature], less the centre
    biases=FLOAT32S,  # where each row's score starts
    queries=FLOAT32S,  # [feature][lane], less the centre
    sizes=FLOATS,  # the sum of magnitudes of each of those queries
    is_filtered=INT,
    same=INT,
    row_labels=WORDS,
    query_labels=WORDS,
    scores=FLOAT32S,  # [row][lane]
    hands=FLOAT32S,  # [hand][lane]
    best=FLOAT32S,  # [rank][lane]
    hits=INTS,
    counts=INTS,  # for each lane, the rows in `listed`
    listed=WORDS,  # [place][lane], in the order of the rows
)


@routine
def take_rows(screen: Record, X: Record, prepared: Pointer, count: int) -> None:
    """Rounds a segment's prepared rows. `row_labels` is already filled."""
    middle, last = at(prepared, count // 2 * X.padded), at(prepared, (count - 1) * X.padded)
    for offset in range(0, X.padded, WIDTH):  # the median of three rows, which one outlier cannot move
        median = simd.median(simd.load(prepared, offset), simd.load(middle, offset), simd.load(last, offset))
        simd.store(screen.centre, offset, simd.splat(0.0) if screen.geometry == _DOT else median)
    largest, sign = simd.splat(0.0), simd.splat(-1.0 if screen.geometry == _DOT else 1.0)
    for row in range(count + -count % TOGETHER):
        source, sizes = at(prepared, min(row, count - 1) * X.padded), simd.splat(0.0)
        for offset in range(0, X.padded, WIDTH):
            values = simd.load(source, offset)
            sizes = simd.maximum(simd.absolute(values), sizes)
            centred = values - simd.load(screen.centre, offset)
            simd.store(screen.rows, row * X.padded + offset, centred * sign)
        largest = simd.maximum(sizes, largest)
        # Every direction is at a squared distance of 1 from an all-zero row, and should be at 2.
        screen.biases[row] = 1.0 if is_directional(X) and simd.max_of(sizes) == 0 else 0.0
        if row >= count or (screen.is_filtered and screen.row_labels[row] < 0):
            screen.biases[row] = np.inf
    screen.largest = simd.max_of(largest)


@routine
def take_query(screen: Record, X: Record, prepared: Pointer, lane: int) -> None:
    size, is_zero = 0.0, True
    for feature in range(X.features):
        centred = prepared[feature] - screen.centre[feature]
        screen.queries[feature * COUNT + lane] = centred
        size += abs(centred)
        is_zero &= prepared[feature] == 0
    # A query without a direction is equally far from every row, whatever the scores say.
    screen.sizes[lane] = np.inf if is_zero and is_directional(X) else size


@inlined
def _keep(screen: Record, row: int, hand: int, score: Singles) -> None:
    if screen.is_filtered:
        alike, unlike = (score, splat(_INFINITY)) if screen.same else (splat(_INFINITY), score)
        score = singles.if_label(screen.query_labels, screen.row_labels[row], alike, unlike)
    store(screen.scores, row, score)
    store(screen.hands, hand, minimum(score, load(screen.hands, hand)))


def _scoring(step: Callable[[Singles, Singles, Singles], Singles]) -> Callable[..., None]:
    """Scores every row, where step(total, queries, value) takes in one feature."""
    step = inlined(step)

    def score(screen: Record, X: Record, count: int, n_hands: int) -> None:
        hand, pitch, features, queries = 0, X.padded, X.features, screen.queries
        for row in range(0, count, TOGETHER):
            biases, rows = at(screen.biases, row), at(screen.rows, row * pitch)
            a, b, c, d = splat(biases[0]), splat(biases[1]), splat(biases[2]), splat(biases[3])
            for feature in range(features):
                asked, values = load(queries, feature), at(rows, feature)
                a, b = step(a, asked, splat(values[0])), step(b, asked, splat(values[pitch]))
                c, d = step(c, asked, splat(values[2 * pitch])), step(d, asked, splat(values[3 * pitch]))
            _keep(screen, row, hand, a)
            _keep(screen, row + 1, hand + 1, b)
            _keep(screen, row + 2, hand + 2, c)
            _keep(screen, row + 3, hand + 3, d)
            hand = hand + TOGETHER if hand + TOGETHER < n_hands else 0

    # Cached kernels from different processes are linked by name, so each closure needs its own.
    score.__qualname__ = f"score{step.__name__}"
    return routine(score)


@_scoring
def _squares(total: Singles, queries: Singles, value: Singles) -> Singles:
    difference = singles.subtract(queries, value)
    return singles.multiply_add(difference, difference, total)


@_scoring
def _sizes(total: Singles, queries: Singles, value: Singles) -> Singles:
    return singles.add(total, singles.absolute(singles.subtract(queries, value)))


@_scoring
def _largest(total: Singles, queries: Singles, value: Singles) -> Singles:
    return maximum(singles.absolute(singles.subtract(queries, value)), total)


@_scoring
def _products(total: Singles, queries: Singles, value: Singles) -> Singles:
    return singles.multiply_add(queries, value, total)


@inlined
def _limit(screen: Record, features: int, score: float, size: float) -> float:
    """The highest score of a row that is no farther than k rows which score at most `score`.

    A sum over the features errs by at most `relative` of its terms' sizes, conversions included. Rounding
    also moves the query, by _ROUNDING * size, and a row at distance D by _ROUNDING * (size + D). So a
    scored distance is within relative * D + moved of D. That counts twice: for the k rows, and for this one.
    """
    relative = (features + 8) * _ROUNDING
    if size > _LARGEST:
        return np.inf
    if screen.geometry == _DOT:
        lost = features * _UNDERFLOW * _UNDERFLOW * (1 + size + screen.largest)
        return np.inf if screen.largest > _LARGEST else score + 3 * (relative * size * screen.largest + lost)
    moved = 3 * _ROUNDING * size + features * _UNDERFLOW
    reach = ((math.sqrt(score) if screen.geometry == _EUCLIDEAN else score) + 2 * moved) * (1 + 3 * relative)
    return reach * reach if screen.geometry == _EUCLIDEAN else reach


@routine
def list_rows(screen: Record, X: Record, count: int, lanes: int, k: int) -> None:
    """Fills `counts` and `listed` for the queries in the first `lanes`."""
    # With an odd factor, the neighbours in a regular grid still fall into different hands.
    n_hands = min(TOGETHER * (k | 1), count + -count % TOGETHER)
    hands, best, scores, hits = screen.hands, screen.best, screen.scores, screen.hits
    for hand in range(n_hands):
        store(hands, hand, splat(_INFINITY))
    if screen.geometry == _EUCLIDEAN:
        _squares(screen, X, count, n_hands)
    elif screen.geometry == _MANHATTAN:
        _sizes(screen, X, count, n_hands)
    elif screen.geometry == _CHEBYSHEV:
        _largest(screen, X, count, n_hands)
    else:
        _products(screen, X, count, n_hands)

    for rank in range(k):
        store(best, rank, splat(_INFINITY))
    for hand in range(n_hands):  # an insertion sort that keeps the smaller value and carries the larger on
        carried = load(hands, hand)
        for rank in range(k):
            held = load(best, rank)
            store(best, rank, minimum(carried, held))
            carried = maximum(carried, held)
    limits, counts, listed = at(best, (k - 1) * COUNT), screen.counts, screen.listed
    for lane in range(lanes):
        limits[lane] = _limit(screen, X.features, np.float64(limits[lane]), screen.sizes[lane])
        counts[lane] = 0

    limit, in_use, n_hits = load(limits, 0), (1 << lanes) - 1, 0
    for row in range(count):
        bits = singles.not_above(load(scores, row), limit) & in_use
        hits[n_hits] = row << COUNT | bits
        n_hits += bits != 0
    for hit in range(n_hits):
        row, bits = hits[hit] >> COUNT, hits[hit] & in_use
        while bits:
            lane = simd.lowest_bit(bits)
            listed[counts[lane] * COUNT + lane] = row
            counts[lane] += 1
            bits &= bits - 1
