"""Every exact distance between two sets of rows.

A float32 result needs the fixed order of summation only if it lies next to a rounding boundary. So sums of
squares are first taken the fastest way, and kept if every value within their error rounds alike.
"""

from itertools import product

import numpy as np

from ..._arrays.core import Array
from ..._arrays.memory import aligned_empty, spans
from ..contracts import float64_error
from ..metrics import Metric
from ..segments import Segments
from . import sweep, threads
from .formulas import measure
from .jit import inlined, kernel, routine
from .pointers import FLOAT32S, FLOATS, INT, INTS, Pointer, Record, Struct, at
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
from .simd import (
    WIDTH,
    Lanes,
    absolute,
    as_float32,
    at_most,
    load,
    minimum,
    multiply_add,
    padded,
    root,
    splat,
    store,
    store_some,
)
from .sweep import screen as sweep_screen

_CACHED = 2**15  # float64 values of the rows that each query passes over at a time
_TOGETHER = 5  # queries whose sums stay in registers
_TASK = 2**23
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
    blocks=FLOATS,
    spare=FLOATS,
    numbers=INTS,
)
_open_tile = _Tile.open
_float64_error = inlined(float64_error)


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
    held = padded(min(n_rows, max(1, _CACHED // width)))
    height = min(n_queries, max(4 * _TOGETHER, min(400, 2**18 // width)))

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
            prepared=(height + _TOGETHER) * width,
            sums=_TOGETHER * WIDTH,
            blocks=held * width,
            spare=WIDTH * width,
            numbers=WIDTH,
        )
        some, asked, run = job
        _fill(tile.address, some.start, some.stop, asked.start, asked.stop, run.start, run.stop)

    across = held * max(1, _TASK // ((height + 8) * width * held))
    together = _TASK // ((height + 8) * width * padded(n_rows))
    threads.each(
        fill, list(product(spans(len(firsts), together), spans(n_queries, height), spans(n_rows, across)))
    )
    return out


@inlined
def _add_square(total: Lanes, value: float, rows: Lanes) -> Lanes:
    return multiply_add(splat(value) - rows, splat(value) - rows, total)


@routine
def _quick_squares(X: Record, queries: Pointer, block: Pointer, out: Pointer) -> None:
    a = b = c = d = e = splat(0.0)
    pitch = X.padded
    for feature in range(X.features):
        rows, query = load(block, feature * WIDTH), at(queries, feature)
        a, b = _add_square(a, query[0], rows), _add_square(b, query[pitch], rows)
        c, d = _add_square(c, query[2 * pitch], rows), _add_square(d, query[3 * pitch], rows)
        e = _add_square(e, query[4 * pitch], rows)
    store(out, 0, a)
    store(out, WIDTH, b)
    store(out, 2 * WIDTH, c)
    store(out, 3 * WIDTH, d)
    store(out, 4 * WIDTH, e)


@inlined
def _from_squares(X: Record, squares: Lanes) -> tuple[Lanes, bool]:
    """The distances, and whether they are sure to round to float32 as the exact ones do."""
    found = root(squares) if X.formula == EUCLIDEAN else squares
    error = _float64_error(X.features)
    if is_directional(X):
        found = squares * splat(0.5)
        if at_most(minimum(found, absolute(found - splat(0.5))), splat(error)):  # perhaps an all-zero row
            return found, False
    return found, at_most(
        as_float32(found * splat(1 + error)), as_float32(found * splat(1 - error))
    ) == 2**WIDTH - 1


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
    quick = not tile.is_wide and (X.formula == EUCLIDEAN or X.formula == SQEUCLIDEAN or is_directional(X))
    for query in range(top, bottom + _TOGETHER - 1):
        prepare(queries, first_query + min(query, bottom - 1), at(tile.prepared, (query - top) * X.padded))
    for start in range(first, last, tile.held):
        stop = min(start + tile.held, last)
        for row in range(start, stop, WIDTH):
            for lane in range(WIDTH):
                tile.numbers[lane] = first_row + row + lane
            gather_block(X, tile.numbers, stop - row, tile.spare, at(tile.blocks, (row - start) * X.padded))
        for query in range(top, bottom, _TOGETHER):
            prepared = at(tile.prepared, (query - top) * X.padded)
            for row in range(start, stop, WIDTH):
                block = at(tile.blocks, (row - start) * X.padded)
                if quick:
                    _quick_squares(X, prepared, block, tile.sums)
                for member in range(min(_TOGETHER, bottom - query)):
                    found, sure = splat(0.0), False
                    if quick:
                        found, sure = _from_squares(X, load(tile.sums, member * WIDTH))
                    if not sure:
                        measure(X, at(prepared, member * X.padded), block, False, tile.spare)
                        found = load(tile.spare, 0)
                    line = segment * tile.n_queries + query + member
                    _write(tile, line * tile.pitch + row, stop - row, found)
