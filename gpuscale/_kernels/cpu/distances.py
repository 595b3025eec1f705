"""Every exact distance between two sets of rows."""

from itertools import product

from ..._arrays.core import Array
from ..._arrays.memory import aligned_empty, spans
from ..metrics import Metric
from . import threads
from .formulas import measure
from .jit import kernel
from .pointers import FLOAT32S, FLOATS, INT, INTS, Struct, at
from .rows import FORMULAS, as_matrix, gather_block, is_readable, open_matrix, prepare
from .simd import WIDTH, load, padded, store, store_some

_CACHED = 2**14  # float64 values of the rows that each query passes over at a time
_TASK = 2**23

_Tile = Struct(
    "Tile",
    rows=INT,
    queries=INT,
    wide=FLOATS,  # the output, if it is float64
    narrow=FLOAT32S,
    is_wide=INT,
    pitch=INT,
    held=INT,  # rows in `blocks`
    prepared=FLOATS,
    blocks=FLOATS,
    spare=FLOATS,
    numbers=INTS,
)
_open_tile = _Tile.open


def distances(X: Array, queries: Array, metric: Metric, rows: Array | None, dtype: str) -> Array:
    if rows is not None or metric.name not in FORMULAS or not is_readable(X, queries):
        return NotImplemented
    n_rows, n_queries, width = len(X), len(queries), padded(X.shape[1])
    out = aligned_empty((n_queries, n_rows), dtype)
    matrices = {"rows": as_matrix(X, metric), "queries": as_matrix(queries, metric)}
    held = padded(min(n_rows, max(1, _CACHED // width)))
    height = min(n_queries, max(16, min(256, 2**18 // width)))

    def fill(job: tuple[slice, slice]) -> None:
        tile = _Tile.pack(
            **matrices,
            wide=out,
            narrow=out,
            is_wide=dtype == "float64",
            pitch=n_rows,
            held=held,
            prepared=height * width,
            blocks=held * width,
            spare=width,
            numbers=WIDTH,
        )
        _fill(tile.address, job[0].start, job[0].stop, job[1].start, job[1].stop)

    across = held * max(1, _TASK // ((height + 8) * width * held))
    threads.each(fill, list(product(spans(n_queries, height), spans(n_rows, across))))
    return out


@kernel
def _fill(address: int, top: int, bottom: int, first: int, last: int) -> None:
    tile = _open_tile(address)
    X, queries = open_matrix(tile.rows), open_matrix(tile.queries)
    for query in range(top, bottom):
        prepare(queries, query, at(tile.prepared, (query - top) * X.padded))
    for start in range(first, last, tile.held):
        stop = min(start + tile.held, last)
        for row in range(start, stop, WIDTH):
            for lane in range(WIDTH):
                tile.numbers[lane] = row + lane
            gather_block(X, tile.numbers, stop - row, tile.spare, at(tile.blocks, (row - start) * X.features))
        for query in range(top, bottom):
            prepared = at(tile.prepared, (query - top) * X.padded)
            for row in range(start, stop, WIDTH):
                measure(X, prepared, at(tile.blocks, (row - start) * X.features), tile.spare)
                found, index, count = load(tile.spare, 0), query * tile.pitch + row, stop - row
                if count >= WIDTH and tile.is_wide:
                    store(tile.wide, index, found)
                elif count >= WIDTH:
                    store(tile.narrow, index, found)
                elif tile.is_wide:
                    store_some(tile.wide, index, count, found)
                else:
                    store_some(tile.narrow, index, count, found)
