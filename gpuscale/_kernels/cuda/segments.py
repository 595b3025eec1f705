"""Searching many small segments at once: one launch measures them all, and the selection kernels rank."""

from functools import partial
from typing import Any

import numpy as np
import triton
import triton.language as tl

from ..._arrays.core import Array
from ..._arrays.memory import budget
from ..metrics import Metric, is_whole_power
from ..portable import segments as portable
from ..segments import Segments, Wanted
from . import launcher, ranking, selfcheck, tiles
from .bounds import NO_FILTER, are_eligible, example_filter
from .distances import FORMULAS, exact_distances, features_like
from .elements import INF, store_rounded
from .rows import Rows

_QUERIES = 4  # of one segment, which make a tile and share each load of a row


@triton.jit
def _segment_distances(
    X: tl.tensor, x_terms: tl.tensor, n_rows: tl.tensor, x_row: tl.tensor, x_feature: tl.tensor,
    Q: tl.tensor, q_terms: tl.tensor, n_queries: tl.tensor, q_row: tl.tensor, q_feature: tl.tensor,
    n_features: tl.tensor, p: tl.tensor, x_labels: tl.tensor, q_labels: tl.tensor,
    segments: tl.tensor, n_segments: tl.tensor, first_tile: tl.tensor, top: tl.tensor, bottom: tl.tensor,
    without_self: tl.tensor, out: tl.tensor, width: tl.tensor,
    METRIC: tl.constexpr, WHOLE: tl.constexpr, SAME: tl.constexpr,
    QUERIES: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    """One program a tile. `segments` has six numbers for each: its fields, first line and first tile."""
    tile = first_tile + tl.program_id(0)
    low, high = n_segments * 0, n_segments
    while high - low > 1:  # for the last segment that starts by this tile, which is not an empty one
        middle = (low + high) >> 1
        has_started = tl.load(segments + 6 * middle + 5) <= tile
        low, high = tl.where(has_started, middle, low), tl.where(has_started, high, middle)
    own = segments + 6 * low
    first_row, own_rows, own_queries = tl.load(own), tl.load(own + 1), tl.load(own + 3)
    position = (tile - tl.load(own + 5)) * QUERIES + tl.arange(0, QUERIES)[:, None]
    line = tl.load(own + 4) + position
    is_asked = (position < own_queries) & (line >= top) & (line < bottom)
    # Indices past the end repeat the last one, so that no load needs a mask for them.
    query = tl.load(own + 2) + tl.minimum(position, own_queries - 1)
    for start in range(0, width, ROWS):
        column = start + tl.arange(0, ROWS)[None, :]
        row = tl.minimum(first_row + column, n_rows - 1)
        found = exact_distances(
            X, x_terms, x_row, x_feature, row, Q, q_terms, q_row, q_feature, query,
            n_features, p, METRIC, WHOLE, LANES
        )  # fmt: skip
        counts = (column < own_rows) & ((column != position) | (without_self == 0))
        if x_labels is not None:
            counts &= are_eligible(tl.load(x_labels + row), tl.load(q_labels + query), SAME)
        cell = out + (line - top) * width + column
        store_rounded(cell, tl.where(counts, found, INF), is_asked & (column < width))


def nearest_in_segments(X: Array, queries: Array, metric: Metric, segments: Segments, wanted: Wanted) -> Any:
    if metric.name not in FORMULAS:
        return NotImplemented
    measure = _checked(X, queries, metric, segments, wanted._replace(dtype="float64"))
    count = budget(X) // (16 * segments.width(wanted.k) + 64 * wanted.k)
    return portable.rank_lines(measure.table, ranking.first_k, segments, wanted, count)


def distances_in_segments(X: Array, queries: Array, metric: Metric, segments: Segments, dtype: str) -> Any:
    if metric.name not in FORMULAS:
        return NotImplemented
    return _checked(X, queries, metric, segments, Wanted(1, dtype)).table(slice(0, segments.n_lines))


def _checked(X: Array, queries: Array, metric: Metric, segments: Segments, wanted: Wanted) -> "_Measure":
    dtypes, same = (X.dtype, queries.dtype, wanted.dtype), wanted.eligible and wanted.eligible.same
    selfcheck.require(_question, X, metric, dtypes, features_like(X.shape[1]), same)
    return _Measure(X, queries, metric, segments, wanted)


class _Measure:
    def __init__(self, X: Array, queries: Array, metric: Metric, segments: Segments, wanted: Wanted) -> None:
        self._X, self._queries = Rows.of(X, metric), Rows.of(queries, metric)
        self._metric, self._segments, self._wanted = metric, segments, wanted
        n_tiles = -(-segments.n_queries // _QUERIES)
        first_lines, self._first_tiles = (np.cumsum(each) - each for each in (segments.n_queries, n_tiles))
        fields = np.stack([*segments, first_lines, self._first_tiles], axis=1, dtype=np.int64)
        self._fields = launcher.device_of(X).xp.asarray(fields, blocking=True)

    def _tile_of(self, line: int) -> int:
        (segment,), (position,) = self._segments.locate(slice(line, line + 1))
        return int(self._first_tiles[segment] + position // _QUERIES)

    def table(self, lines: slice) -> Array:
        """As the portable `table`."""
        metric, wanted, n_features = self._metric, self._wanted, self._X.values.shape[1]
        width, first_tile = self._segments.width(wanted.k), self._tile_of(lines.start)
        out = launcher.empty(self._fields, (lines.stop - lines.start, width), wanted.dtype)
        formula, lanes, eligible = (
            FORMULAS[metric.name],
            tiles.lanes(n_features),
            wanted.eligible or NO_FILTER,
        )
        whole = formula == "minkowski" and is_whole_power(metric.p)
        launcher.launch(
            _segment_distances, self._tile_of(lines.stop - 1) + 1 - first_tile,
            *self._X.arguments(), *self._queries.arguments(), launcher.Hinted(n_features), float(metric.p),
            eligible.rows, eligible.queries, self._fields, len(self._fields), first_tile,
            lines.start, lines.stop, int(wanted.without_self), out, width,
            METRIC=formula, WHOLE=int(metric.p) if whole else 0, SAME=eligible.same,
            QUERIES=_QUERIES, ROWS=tiles.SUM_AREA // (lanes * _QUERIES), LANES=lanes, warps=8,
        )  # fmt: skip
        return out


def _question(
    upload: selfcheck.Upload, metric: Metric, dtypes: tuple[Any, ...], n_features: int, same: bool | None
) -> bool:
    X, queries = (selfcheck.numbers((9, n_features), dtypes[side], side) for side in (0, 1))
    segments = Segments(*np.array([[0, 3, 3], [3, 2, 6], [0, 3, 3], [3, 0, 6]]))
    on_host, on_device = map(partial(Wanted, 1, dtypes[2], True), example_filter(upload, 9, 9, same))
    found = _Measure(upload(X), upload(queries), metric, segments, on_device).table(slice(1, 8))
    # pow and trigonometry differ in the last places, and a root of 1/p or an arcsine magnifies that.
    inexact = FORMULAS[metric.name] in ("minkowski", "haversine")
    tolerance = (1e-11 if dtypes[2] == "float64" else 2.0**-22) if inexact else 0.0
    return selfcheck.agrees(
        found, portable.table(X, queries, metric, segments, on_host, slice(1, 8)), tolerance
    )
