"""Lower bounds by direct differences. Their error is relative to the distance, wherever the rows lie."""

from typing import Any

import numpy as np
import triton
import triton.language as tl

from ..._arrays.core import Array
from ..._arrays.memory import join, spans, tile_size
from ..contracts import FEW_ROUNDINGS, UNDERFLOW, Eligible, float64_error
from ..metrics import Metric
from . import launcher, selfcheck
from .bounds import NO_FILTER, Bounds, are_eligible, are_tight, example, example_filter, gaps
from .elements import INF, fits_float32, split_program, store_rounded
from .rows import Rows, load_prepared

_ROWS = 512  # four for each thread, which meets all the queries of its program
_QUERY_BYTES = 64
_FLOAT32_ERROR = 2.0**-23  # twice the rounding of one operation, for each term of a sum
_FLOAT32_UNDERFLOW = 2.0**-125  # twice the most that one term loses below the smallest normal float32


@triton.jit
def _finite(total: tl.tensor) -> tl.tensor:
    """A sum that overflowed proves only that the true one is near the largest finite value."""
    return tl.minimum(total, tl.full((), 1e38 if total.dtype == tl.float32 else 1e308, total.dtype))


@triton.jit
def _difference_bounds(
    Q: tl.tensor, X: tl.tensor, out: tl.tensor, n_queries: tl.tensor, q_step: tl.tensor, x_step: tl.tensor,
    n_features: tl.tensor, n_rows: tl.tensor, x_labels: tl.tensor, q_labels: tl.tensor,
    GEOMETRY: tl.constexpr, SAME: tl.constexpr,
    QUERIES: tl.constexpr, ROWS: tl.constexpr, GROUP: tl.constexpr,
) -> None:  # fmt: skip
    """Q and X hold one feature after another, padded to whole tiles."""
    askers, band = split_program(n_queries, QUERIES)
    row = band.to(tl.int64) * ROWS + tl.arange(0, ROWS)[None, :]
    q_at, x_at = Q + askers[:, None], X + row
    total = tl.zeros((QUERIES, ROWS), Q.dtype.element_ty)
    for feature in range(n_features):
        difference = tl.load(q_at + feature * q_step) - tl.load(x_at + feature * x_step).to(total.dtype)
        if GEOMETRY == "euclidean":
            total += difference * difference
        elif GEOMETRY == "manhattan":
            total += tl.abs(difference)
        else:
            total = tl.maximum(total, tl.abs(difference))
    if x_labels is not None:
        asked = tl.load(q_labels + askers[:, None], askers[:, None] < n_queries, 0)
        eligible = are_eligible(tl.load(x_labels + row, row < n_rows, -1), asked, SAME)
        total = tl.where(eligible, _finite(total), INF)
    lowest = tl.min(tl.reshape(total, (QUERIES, ROWS // GROUP, GROUP)), 2)
    if x_labels is None:
        lowest = _finite(lowest)
    group = band.to(tl.int64) * (ROWS // GROUP) + tl.arange(0, ROWS // GROUP)[None, :]
    tl.store(out + askers[:, None] * (x_step // GROUP) + group, lowest, askers[:, None] < n_queries)


@triton.jit
def _transpose(
    X: tl.tensor, terms: tl.tensor, n_rows: tl.tensor, x_row: tl.tensor, x_feature: tl.tensor,
    n_features: tl.tensor, out: tl.tensor, length: tl.tensor, padding: tl.tensor,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    features, band = split_program(n_features, COLUMNS)
    feature, row = features[None, :], band.to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    read = tl.minimum(row, n_rows - 1)
    if terms is not None:
        terms += read * 4
    x = load_prepared(X + read * x_row, x_feature, feature, feature < n_features, terms)
    inside = (row < length) & (feature < n_features)
    store_rounded(out + feature * length + row, tl.where(row < n_rows, x, padding), inside)


def _by_feature(rows: Rows, metric: Metric, dtype: type, multiple: int, padding: float) -> Array:
    """Embedded rows, transposed and padded. `dtype` holds them exactly.

    CuPy's own copy would not do, because its casts flush subnormal float32 values to zero.
    """
    if metric.embedded_width:
        parts = spans(len(rows), tile_size(rows.values, bytes_each=96))
        rows = Rows(join([metric.embed(rows.values[span]) for span in parts]), None)
    n_features, length = rows.values.shape[1], launcher.blocks(len(rows), multiple) * multiple
    columns = launcher.empty(rows.values, (n_features, length), dtype)
    launcher.launch(
        _transpose, launcher.blocks(length, 128) * launcher.blocks(n_features, 16),
        *rows.arguments(), launcher.Hinted(n_features), columns, launcher.Hinted(length), padding,
        ROWS=128, COLUMNS=16, warps=8,
    )  # fmt: skip
    return columns


class DifferenceBounder:
    bytes_each, slack = 8, 1.0

    def __init__(self, rows: Rows, metric: Metric, largest: float) -> None:
        X = rows.values
        self._metric, self._largest, self._n_rows, self._dtype = metric, largest, len(X), X.dtype
        # float32 is right for any values that it holds, but proves little if their squares leave its range.
        in_range = X.dtype.kind in "biu" or 1e-10 < largest < 1e15
        narrow = fits_float32(X.dtype) and in_range and X.shape[1] < 2**16 and not metric.on_unit_sphere
        self._columns = _by_feature(rows, metric, np.float32 if narrow else np.float64, _ROWS, float("inf"))

    def bounds(self, queries: Rows, size: int, eligible: Eligible | None = None) -> Bounds:
        Q = queries.values
        narrow = self._columns.dtype == np.float32
        selfcheck.require(
            _question, Q, self._metric, (self._dtype, Q.dtype), narrow, size, eligible and eligible.same
        )
        return self._bounds(queries, size, eligible or NO_FILTER)

    def _bounds(self, queries: Rows, size: int, eligible: Eligible) -> Bounds:
        Q = queries.values
        xp, metric = launcher.device_of(Q).xp, self._metric
        n_features, count = self._columns.shape
        narrow = self._columns.dtype == np.float32 and fits_float32(Q.dtype)
        together = _QUERY_BYTES // (4 if narrow else 8)
        asked = _by_feature(queries, metric, np.float32 if narrow else np.float64, 16, 0.0)
        out = xp.empty((len(Q), count // size), asked.dtype)
        launcher.launch(
            _difference_bounds, launcher.blocks(len(Q), together) * (count // _ROWS),
            asked, self._columns, out, len(Q), launcher.steps(asked)[0], launcher.Hinted(count), n_features,
            self._n_rows, *eligible[:2],
            GEOMETRY=metric.geometry, SAME=eligible.same, QUERIES=together, ROWS=_ROWS, GROUP=size,
            fused=True,
        )  # fmt: skip
        error = (n_features + 4) * _FLOAT32_ERROR if narrow else float64_error(n_features)
        lost = n_features * _FLOAT32_UNDERFLOW if narrow else UNDERFLOW
        base: Array | float = -2 * error if metric.on_unit_sphere else -lost
        if metric.embedded_width:  # the exact formula subtracts the values as given, and rounds that
            base -= (xp.abs(Q.astype(np.float64)).max(axis=1, keepdims=True) + self._largest) * FEW_ROUNDINGS
        scale = (1 - error) * (0.5 if metric.geometry == "euclidean" else 1.0)
        return Bounds(out[:, : launcher.blocks(self._n_rows, size)], size, scale, base)


def _question(
    upload: selfcheck.Upload,
    metric: Metric,
    dtypes: tuple[np.dtype[Any], np.dtype[Any]],
    narrow: bool,
    size: int,
    same: bool | None,
) -> bool:
    X, queries = example(2 if metric.embedded_width else 40, dtypes)
    bounder = DifferenceBounder(
        Rows.of(upload(X), metric), metric, 128.0 if narrow or metric.on_unit_sphere else 1e15
    )
    eligible, uploaded = example_filter(upload, len(X), len(queries), same)
    found = bounder._bounds(Rows.of(upload(queries), metric), size, uploaded or NO_FILTER)
    return are_tight(gaps(found, X, queries, metric, eligible), slack=1e-4)
