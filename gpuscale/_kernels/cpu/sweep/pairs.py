"""Exact distances, one pair at a time with a vector of features, rounded as the portable ones are."""

import math
from collections.abc import Callable
from itertools import product

import numpy as np

from ...._arrays.core import Array
from ...._arrays.functions import SUM_LANES, take_rows
from ...._arrays.memory import aligned_empty, spans
from ...metrics import Metric
from .. import threads
from ..jit import inlined, kernel, routine
from ..pointers import FLOATS, INT, Pointer, Record, Struct, at
from ..simd import WIDTH, Lanes, absolute, if_less, if_number, load, load_up_to, splat, store, sum_of
from . import PAIR_FORMULAS

_STANDARDISED, _SQUARES, _SIZES, _MAHALANOBIS, _GAPS, _CANBERRA, _BRAY_CURTIS = range(len(PAIR_FORMULAS))
_CACHED = 2**15  # float64 values of the rows that each query passes over at a time
_TILE_QUERIES = 64

_Tile = Struct(
    "PairTile",
    formula=INT,
    features=INT,
    weights=FLOATS,  # V, w, or VI with its rows padded to whole SUM_LANES
    queries=FLOATS,
    n_queries=INT,
    rows=FLOATS,
    n_rows=INT,  # for each query
    advance=INT,  # from one query's rows to the next one's: 0 if they all share them
    out=FLOATS,
    differences=FLOATS,
)
_open_tile = _Tile.open


def _summed(term: Callable[[Lanes, Lanes, Lanes], Lanes]) -> Callable[..., float]:
    """The sum over features of term(a, b, weight), in the order of `ordered_sum`."""
    term = inlined(term)

    def total(a: Pointer, b: Pointer, weights: Pointer, features: int) -> float:
        p = q = r = s = splat(0.0)
        for offset in range(0, features, WIDTH):
            left = features - offset
            ours, theirs = load_up_to(a, offset, left, 0.0), load_up_to(b, offset, left, 0.0)
            p, q, r, s = q, r, s, p + term(ours, theirs, load_up_to(weights, offset, left, 1.0))
        return sum_of((p + r) + (q + s))

    # Cached kernels from different processes are linked by name, so each closure needs its own.
    total.__qualname__ = f"total{term.__name__}"
    return inlined(total)


@_summed
def _divided_squares(a: Lanes, b: Lanes, variance: Lanes) -> Lanes:
    return (a - b) * (a - b) / variance


@_summed
def _weighted_squares(a: Lanes, b: Lanes, weight: Lanes) -> Lanes:
    return (a - b) * (a - b) * weight


@_summed
def _weighted_sizes(a: Lanes, b: Lanes, weight: Lanes) -> Lanes:
    return absolute(a - b) * weight


@_summed
def _sizes_of_sums(a: Lanes, b: Lanes, _: Lanes) -> Lanes:
    return absolute(a + b)


@_summed
def _relative_sizes(a: Lanes, b: Lanes, _: Lanes) -> Lanes:
    sizes = absolute(a) + absolute(b)
    return absolute(a - b) / if_less(splat(0.0), sizes, sizes, splat(1.0))


@_summed
def _known_squares(a: Lanes, b: Lanes, _: Lanes) -> Lanes:
    return if_number(a - b, (a - b) * (a - b), splat(0.0))


@_summed
def _gaps(a: Lanes, b: Lanes, _: Lanes) -> Lanes:
    return if_number(a - b, splat(0.0), splat(1.0))


@inlined
def across_gaps(a: Pointer, b: Pointer, features: int, shared: float) -> float:
    """The nan_euclidean distance of rows that have `shared` features in common."""
    return math.sqrt(_known_squares(a, b, a, features) * features / shared)


@routine
def _quadratic_form(tile: Record, a: Pointer, b: Pointer) -> float:
    features, differences = tile.features, tile.differences
    pitch = features + -features % SUM_LANES
    for offset in range(0, pitch, WIDTH):
        left = max(0, features - offset)
        store(differences, offset, load_up_to(a, offset, left, 0.0) - load_up_to(b, offset, left, 0.0))
    p = q = r = s = splat(0.0)
    for offset in range(0, pitch, SUM_LANES):
        first = second = third = fourth = splat(0.0)
        for feature in range(features):
            factor, line = splat(differences[feature]), at(tile.weights, feature * pitch + offset)
            first, second = first + factor * load(line, 0), second + factor * load(line, WIDTH)
            third, fourth = third + factor * load(line, 2 * WIDTH), fourth + factor * load(line, 3 * WIDTH)
        own = at(differences, offset)
        p, q = p + load(own, 0) * first, q + load(own, WIDTH) * second
        r, s = r + load(own, 2 * WIDTH) * third, s + load(own, 3 * WIDTH) * fourth
    return sum_of((p + r) + (q + s))


@inlined
def distance(tile: Record, a: Pointer, b: Pointer) -> float:
    formula, weights, features = tile.formula, tile.weights, tile.features
    if formula == _STANDARDISED:
        return math.sqrt(_divided_squares(a, b, weights, features))
    if formula == _SQUARES:
        return math.sqrt(_weighted_squares(a, b, weights, features))
    if formula == _MAHALANOBIS:
        return math.sqrt(max(0.0, _quadratic_form(tile, a, b)))
    if formula == _GAPS:
        return across_gaps(a, b, features, features - _gaps(a, b, a, features))
    if formula == _CANBERRA:
        return _relative_sizes(a, b, a, features)
    apart = _weighted_sizes(a, b, weights, features)
    if formula == _BRAY_CURTIS:
        return apart / _sizes_of_sums(a, b, a, features) if apart else 0.0
    return apart if formula == _SIZES else np.nan  # a listed formula with no branch fails the first-use check


@kernel
def _fill(address: int) -> None:
    tile = _open_tile(address)
    features, n_rows = tile.features, tile.n_rows
    for query in range(tile.n_queries):
        asked, rows = at(tile.queries, query * features), at(tile.rows, query * tile.advance * features)
        for row in range(n_rows):
            tile.out[query * n_rows + row] = distance(tile, asked, at(rows, row * features))


def _weights_of(metric: Metric, n_features: int) -> Array:
    (given,) = metric.parameters.values() or [np.ones(n_features)]
    weights = aligned_empty((*given.shape[:-1], n_features + -n_features % SUM_LANES), "float64")
    weights[..., :n_features], weights[..., n_features:] = given, 0.0
    return weights


def distances(X: Array, queries: Array, metric: Metric, rows: Array | None, dtype: str) -> Array:
    n_features, width = X.shape[1], len(X) if rows is None else rows.shape[1]
    out, weights = aligned_empty((len(queries), width), dtype), _weights_of(metric, n_features)

    @np.errstate(over="ignore")
    def fill(job: tuple[slice, slice]) -> None:
        found = np.empty(out[job].shape)
        others = X[job[1]] if rows is None else take_rows(X, rows[job])
        tile = _Tile.pack(
            formula=PAIR_FORMULAS.index(metric.name),
            features=n_features,
            weights=weights,
            queries=np.ascontiguousarray(queries[job[0]], np.float64),
            n_queries=found.shape[0],
            rows=np.ascontiguousarray(others, np.float64),
            n_rows=found.shape[1],
            advance=0 if rows is None else found.shape[1],
            out=found,
            differences=n_features + SUM_LANES,
        )
        _fill(tile.address)
        out[job] = found

    across = min(width, max(1, _CACHED // (n_features + WIDTH)))
    height = _TILE_QUERIES if rows is None else 4 * _CACHED // (across * n_features)
    threads.each(fill, list(product(spans(len(queries), height), spans(width, across))))
    return out
