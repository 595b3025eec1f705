"""Every exact distance between two sets of rows.

A float32 result needs the fixed order of summation only if it lies next to a rounding boundary. So sums of
squares are first taken the fastest way, and kept if every value within their error rounds alike.
"""

from itertools import product

import numpy as np

from ..._arrays.core import Array
from ..._arrays.memory import aligned_empty, spans
from ..metrics import Metric
from ..segments import Segments
from . import squares, sweep, threads
from .formulas import measure
from .jit import inlined, kernel
from .pointers import FLOAT32S, FLOATS, INT, INTS, Record, Struct, at
from .rows import (
    EUCLIDEAN,
    FORMULAS,
    SQEUCLIDEAN,
    as_matrix,
    gather_block,
    is_directional,
    is_readable,
    open_matrix,
    prepare,
)
from .simd import WIDTH, Lanes, load, padded, root, splat, store, store_some, sum_of
from .squares import BLOCKS, QUERIES
from .sweep import screen as sweep_screen

_CACHED = 2**15  # float64 values of the rows that each query passes over at a time
_TILE_ROWS = BLOCKS * WIDTH
# Pairs x features. The shortest pays for waking a thread, and the longest for preparing its queries.
_SHORTEST_TASK, _LONGEST_TASK = 2**23, 2**28
_BY_FORMULA, _BY_DIFFERENCES, _BY_PRODUCTS, _IN_ORDER = range(4)
_FEWEST_IN_ORDER = 160  # features: shorter rows stay in the nearest cache while the formula reads them
_FEWEST_MULTIPLIED = 24  # features and queries: with fewer, the rows' lengths cost what products save
_MOST_DOUBTFUL = 0.2  # of the products. Beyond this, as far from the origin, differences are faster.
_ONE_SEGMENT = np.zeros((1, 2), np.int64)

_Tile = Struct(
    "Tile",
    rows=INT,
    queries=INT,
    firsts=INTS,  # the first row and the first query of each segment
    n_queries=INT,  # in a segment
    wide=FLOATS,  # the output, if it is float64
    narrow=FLOAT32S,
    is_wide=INT,
    pitch=INT,
    held=INT,  # rows in `blocks`
    prepared=FLOATS,
    sums=FLOATS,
    query_sizes=FLOATS,  # squared lengths
    row_sizes=FLOATS,
    blocks=FLOATS,
    spare=FLOATS,
    numbers=INTS,
)
_open_tile = _Tile.open


def distances(X: Array, queries: Array, metric: Metric, rows: Array | None, dtype: str) -> Array:
    if sweep.measures(X, metric):
        return sweep_screen.distances(X, queries, metric, rows, dtype)
    if rows is not None:
        return NotImplemented
    return _tables(X, queries, metric, _ONE_SEGMENT, len(X), len(queries), dtype)


def distances_in_segments(X: Array, queries: Array, metric: Metric, segments: Segments, dtype: str) -> Array:
    firsts = np.stack([segments.first_rows, segments.first_queries], axis=1, dtype=np.int64)
    return _tables(X, queries, metric, firsts, int(segments.n_rows[0]), int(segments.n_queries[0]), dtype)


def _tables(
    X: Array, queries: Array, metric: Metric, firsts: Array, n_rows: int, n_queries: int, dtype: str
) -> Array:
    """One table under another, for segments of `n_rows` and `n_queries` each."""
    if metric.name not in FORMULAS or not is_readable(X, queries):
        return NotImplemented
    width = padded(X.shape[1])
    out = aligned_empty((len(firsts) * n_queries, n_rows), dtype)
    matrices = {"rows": as_matrix(X, metric), "queries": as_matrix(queries, metric)}
    held = min(n_rows, max(1, _CACHED // width))
    held += -held % _TILE_ROWS
    height = min(n_queries, QUERIES * max(3, min(400, 2**18 // width) // QUERIES))

    def fill(job: tuple[slice, slice, slice]) -> None:
        tile = _Tile.pack(
            **matrices,
            firsts=firsts,
            n_queries=n_queries,
            wide=out,
            narrow=out,
            is_wide=dtype == "float64",
            pitch=n_rows,
            held=held,
            prepared=(height + QUERIES) * width,
            sums=6 * squares.CELLS,
            query_sizes=height + QUERIES,
            row_sizes=held,
            blocks=held * width,
            spare=WIDTH * width,
            numbers=WIDTH,
        )
        some, asked, run = job
        _fill(tile.address, some.start, some.stop, asked.start, asked.stop, run.start, run.stop)

    task, total = _SHORTEST_TASK, out.size * width
    if total > 2 * task and metric.geometry:
        task = max(task, min(_LONGEST_TASK, total // (8 * threads.count())))
    across = held * max(1, task // ((height + 8) * width * held))
    together = task // ((height + 8) * width * padded(n_rows))
    threads.each(
        fill, list(product(spans(len(firsts), together), spans(n_queries, height), spans(n_rows, across)))
    )
    return out


@inlined
def _write(tile: Record, index: int, count: int, found: Lanes) -> None:
    if count >= WIDTH and tile.is_wide:
        store(tile.wide, index, found)
    elif count >= WIDTH:
        store(tile.narrow, index, found)
    elif tile.is_wide:
        store_some(tile.wide, index, count, found)
    else:
        store_some(tile.narrow, index, count, found)


@kernel
def _fill(address: int, start: int, stop: int, top: int, bottom: int, first: int, last: int) -> None:
    for segment in range(start, stop):
        _fill_segment(_open_tile(address), segment, top, bottom, first, last)


@inlined
def _fill_segment(tile: Record, segment: int, top: int, bottom: int, first: int, last: int) -> None:
    first_row, first_query = tile.firsts[2 * segment], tile.firsts[2 * segment + 1]
    X, queries = open_matrix(tile.rows), open_matrix(tile.queries)
    way = _BY_FORMULA
    if not tile.is_wide and (X.formula == EUCLIDEAN or X.formula == SQEUCLIDEAN or is_directional(X)):
        way = _BY_PRODUCTS if min(X.features, bottom - top) >= _FEWEST_MULTIPLIED else _BY_DIFFERENCES
    elif (X.formula == EUCLIDEAN or X.formula == SQEUCLIDEAN) and X.features >= _FEWEST_IN_ORDER:
        way = _IN_ORDER if 2 * (bottom - top) > QUERIES else way
    for query in range(bottom - top + (top - bottom) % QUERIES):
        prepared = at(tile.prepared, query * X.padded)
        prepare(queries, first_query + min(top + query, bottom - 1), prepared)
        if way == _BY_PRODUCTS:
            tile.query_sizes[query] = sum_of(squares.squared_lanes(prepared, X.padded // WIDTH))
    for start in range(first, last, tile.held):
        count = min(tile.held, last - start)
        for row in range(0, count + -count % _TILE_ROWS, WIDTH):  # the last row fills up the last tile
            for lane in range(WIDTH):
                tile.numbers[lane] = first_row + start + min(row + lane, count - 1)
            block = at(tile.blocks, row * X.padded)
            gather_block(X, tile.numbers, max(1, count - row), tile.spare, block)
            if way == _BY_PRODUCTS:
                store(tile.row_sizes, row, squares.squared_lanes(block, X.features))
        doubts = 0
        for query in range(0, bottom - top, QUERIES):
            corner = (segment * tile.n_queries + top + query) * tile.pitch + start
            doubts += _fill_band(tile, X, way, query, min(QUERIES, bottom - top - query), count, corner)
        if way == _BY_PRODUCTS and doubts * WIDTH > _MOST_DOUBTFUL * count * (bottom - top):
            way = _BY_DIFFERENCES


@inlined
def _fill_band(tile: Record, X: Record, way: int, top: int, height: int, count: int, corner: int) -> int:
    """A few of the prepared queries against all the held rows. Returns how often it needed the formula."""
    prepared, doubts = at(tile.prepared, top * X.padded), 0
    for first in range(0, count, _TILE_ROWS):
        blocks = at(tile.blocks, first * X.padded)
        if way == _BY_PRODUCTS:
            squares.products(prepared, blocks, X.padded, X.features, tile.sums)
        elif way == _BY_DIFFERENCES:
            squares.differences(prepared, blocks, X.padded, X.features, tile.sums)
        elif way == _IN_ORDER:
            squares.exact_squares(prepared, blocks, X.padded, X.features, tile.sums)
        for row in range(first, min(first + _TILE_ROWS, count), WIDTH):
            for query in range(height):
                found, is_sure = load(tile.sums, query * _TILE_ROWS + row - first), False
                if way == _BY_PRODUCTS:
                    sizes = splat(tile.query_sizes[top + query]) + load(tile.row_sizes, row)
                    found, is_sure = squares.from_products(X, found, sizes)
                elif way == _BY_DIFFERENCES:
                    found, is_sure = squares.from_differences(X, found)
                elif way == _IN_ORDER:
                    found, is_sure = root(found) if X.formula == EUCLIDEAN else found, True
                if not is_sure:
                    block = at(tile.blocks, row * X.padded)
                    measure(X, at(prepared, query * X.padded), block, False, tile.spare)
                    found, doubts = load(tile.spare, 0), doubts + 1
                _write(tile, corner + query * tile.pitch + row, count - row, found)
    return doubts
