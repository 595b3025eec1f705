"""Exact distances, rounded step for step as the portable ones are."""

from typing import Any

import numpy as np
import triton
import triton.language as tl
from triton.language.extra import libdevice

from ..._arrays.core import Array
from ..metrics import LARGEST_SUM, SMALLEST_SUM, Metric, is_whole_power
from ..portable import distances as portable
from . import launcher, selfcheck, tiles
from .elements import INF, fold_lanes, load64, split_program, store_rounded
from .rows import Rows, load_prepared

_SMALLEST_SUM, _LARGEST_SUM = tl.constexpr(SMALLEST_SUM), tl.constexpr(LARGEST_SUM)
# The metrics that these kernels support, and the formula that each is compiled with.
FORMULAS = {
    **{name: name for name in ("euclidean", "sqeuclidean", "manhattan", "chebyshev", "inner_product")},
    **{name: name for name in ("minkowski", "hamming", "haversine", "cosine")},
    "correlation": "cosine",
}
_QUERIES = 4  # that share each load of a row, where all pairs are wanted


@triton.jit
def _power(x: tl.tensor, p: tl.tensor, WHOLE: tl.constexpr) -> tl.tensor:
    """x**p. WHOLE is p, to be reached by repeated squaring, or else 0."""
    result = x
    if WHOLE == 0:
        result = libdevice.pow(x, p + tl.zeros_like(x))
    for bit in tl.static_range(9, -1, -1):
        if WHOLE >> bit > 1:
            result = result * result
            if (WHOLE >> bit) % 2 == 1:
                result = result * x
    return result


@triton.jit
def _accumulate(
    query: tl.tensor, q_feature: tl.tensor, q_terms: tl.tensor, row: tl.tensor, x_feature: tl.tensor,
    x_terms: tl.tensor, n_features: tl.tensor, p: tl.tensor, unit: tl.tensor,
    METRIC: tl.constexpr, WHOLE: tl.constexpr, LANES: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:  # fmt: skip
    """For (queries, 1, 1) and (1, rows, 1) pointers: the metric's sum, and a second value if it needs one."""
    QUERIES: tl.constexpr = query.shape[0]
    ROWS: tl.constexpr = row.shape[1]
    total = tl.zeros((QUERIES, ROWS, LANES), tl.float64)
    other = total
    for start in range(0, n_features, LANES):
        feature = start + tl.arange(0, LANES)[None, None, :]
        a = load_prepared(query, q_feature, feature, feature < n_features, q_terms)
        b = load_prepared(row, x_feature, feature, feature < n_features, x_terms)
        if METRIC == "inner_product":
            total += a * b
        elif METRIC == "hamming":
            total += (a != b).to(tl.float64)
        elif METRIC == "manhattan":
            total += tl.abs(a - b)
        elif METRIC == "chebyshev":
            other = tl.maximum(other, tl.abs(a - b))
        elif METRIC == "minkowski":
            other = tl.maximum(other, tl.abs(a - b))
            total += _power(tl.abs(a - b) if unit is None else tl.abs(a - b) / unit[:, :, None], p, WHOLE)
        else:
            tl.static_assert((METRIC == "euclidean") | (METRIC == "sqeuclidean") | (METRIC == "cosine"))
            total += (a - b) * (a - b)
            if METRIC == "cosine":
                other += a * b
    second = _fold(other) if METRIC == "cosine" else tl.max(other, 2)
    return _fold(total), second


@triton.jit
def _fold(lanes: tl.tensor) -> tl.tensor:
    flat = tl.reshape(lanes, (lanes.shape[0] * lanes.shape[1], lanes.shape[2]))
    return tl.reshape(fold_lanes(flat), (lanes.shape[0], lanes.shape[1]))


@triton.jit
def _haversine(query: tl.tensor, q_feature: tl.tensor, row: tl.tensor, x_feature: tl.tensor) -> tl.tensor:
    a, b = load64(query, True), load64(row, True)
    north = tl.sin((a - b) * 0.5)
    east = tl.sin((load64(query + q_feature, True) - load64(row + x_feature, True)) * 0.5)
    haversine = north * north + tl.cos(a) * tl.cos(b) * (east * east)
    return 2.0 * libdevice.asin(
        tl.sqrt(tl.where(haversine > 1, 1.0, tl.where(haversine < 0, 0.0, haversine)))
    )


@triton.jit
def exact_distances(
    X: tl.tensor, x_terms: tl.tensor, x_row: tl.tensor, x_feature: tl.tensor, row: tl.tensor,
    Q: tl.tensor, q_terms: tl.tensor, q_row: tl.tensor, q_feature: tl.tensor, query: tl.tensor,
    n_features: tl.tensor, p: tl.tensor, METRIC: tl.constexpr, WHOLE: tl.constexpr, LANES: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """From a column of numbered queries to a line of numbered rows."""
    if METRIC == "haversine":
        found = _haversine(Q + query * q_row, q_feature, X + row * x_row, x_feature)
    else:
        a, b = Q + query[:, :, None] * q_row, X + row[:, :, None] * x_row
        if q_terms is not None:
            q_terms, x_terms = q_terms + query[:, :, None] * 4, x_terms + row[:, :, None] * 4
        found, other = _accumulate(
            a, q_feature, q_terms, b, x_feature, x_terms, n_features, p, None, METRIC, WHOLE, LANES
        )
        if METRIC == "euclidean":
            found = tl.sqrt(found)
        elif METRIC == "inner_product":
            found = found * -1.0
        elif METRIC == "hamming":
            found = found / tl.cast(n_features, tl.float64)
        elif METRIC == "chebyshev":
            found = other
        elif METRIC == "cosine":
            found = tl.where(other > 0.5, found * 0.5, 1.0 - tl.where(other < -1, -1.0, other))
        elif METRIC == "minkowski":
            safe = ((found > _SMALLEST_SUM) & (found < _LARGEST_SUM)) | (other == 0)
            unit = tl.where(safe, 1.0, other)
            if tl.min(safe.to(tl.int32)) == 0:
                found, other = _accumulate(
                    a, q_feature, None, b, x_feature, None, n_features, p, unit, METRIC, WHOLE, LANES
                )
            root = tl.sqrt(found) if WHOLE == 2 else _power(found, 1.0 / p, 0)
            found = root * unit
    return found


@triton.jit
def _distances(
    X: tl.tensor, x_terms: tl.tensor, n_rows: tl.tensor, x_row: tl.tensor, x_feature: tl.tensor,
    Q: tl.tensor, q_terms: tl.tensor, n_queries: tl.tensor, q_row: tl.tensor, q_feature: tl.tensor,
    n_features: tl.tensor, groups: tl.tensor, group_bits: tl.tensor, out: tl.tensor, width: tl.tensor,
    p: tl.tensor,
    METRIC: tl.constexpr, WHOLE: tl.constexpr, QUERIES: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    askers, band = split_program(n_queries, QUERIES)
    asker, column = askers[:, None], band.to(tl.int64) * ROWS + tl.arange(0, ROWS)[None, :]
    # Indices past the end repeat the last one, so that no load needs a mask for them.
    query, wanted = tl.minimum(asker, n_queries - 1), tl.minimum(column, width - 1)
    if groups is not None:
        group = tl.load(groups + query * (width >> group_bits) + (wanted >> group_bits))
        wanted = ((group - (wanted >> group_bits)) << group_bits) + wanted
    row = tl.minimum(wanted, n_rows - 1)
    found = exact_distances(
        X, x_terms, x_row, x_feature, row, Q, q_terms, q_row, q_feature, query,
        n_features, p, METRIC, WHOLE, LANES
    )  # fmt: skip
    found = tl.where(wanted < n_rows, found, INF)
    store_rounded(out + asker * width + column, found, (asker < n_queries) & (column < width))


def distances(
    X: Array, queries: Array, metric: Metric, rows: Array | None = None, dtype: str = "float64"
) -> Any:
    if metric.name not in FORMULAS:
        return NotImplemented
    if rows is not None:
        rows = launcher.device_of(X).xp.ascontiguousarray(rows, dtype=np.int64)
    return measure(Rows.of(X, metric), Rows.of(queries, metric), metric, rows, 1, dtype)


def measure(
    X: Rows, queries: Rows, metric: Metric, groups: Array | None = None, size: int = 1, dtype: str = "float64"
) -> Array:
    """From each query to every row or, given `groups`, to those of its own groups of `size` consecutive rows.

    `size` is a power of two, and rows past the last are at infinity.
    """
    like = features_like(X.values.shape[1])
    settings = (X.values.dtype, queries.values.dtype, dtype, like, groups is not None)
    selfcheck.require(_question, X.values, metric, *settings)
    return _measure(X, queries, metric, groups, size, dtype)


def features_like(n_features: int) -> int:
    """A length that takes the same lanes and loads, and goes round the loop twice if this one does."""
    return n_features if n_features <= 32 else 32 + launcher.alignment(n_features)


def _measure(X: Rows, queries: Rows, metric: Metric, groups: Array | None, size: int, dtype: str) -> Array:
    n_features = X.values.shape[1]
    width = len(X) if groups is None else groups.shape[1] * size
    out = launcher.empty(X.values, (len(queries), width), dtype)
    lanes = tiles.lanes(n_features)
    formula = FORMULAS[metric.name]
    whole = formula == "minkowski" and is_whole_power(metric.p)
    n_queries = _QUERIES if groups is None else 1
    heavy = formula in ("minkowski", "haversine", "cosine")  # on registers
    n_rows = tiles.SUM_AREA * (1 if heavy else 2) // (lanes * n_queries)
    launcher.launch(
        _distances, launcher.blocks(len(queries), n_queries) * launcher.blocks(width, n_rows),
        *X.arguments(), *queries.arguments(), launcher.Hinted(n_features),
        groups, size.bit_length() - 1, out, width, float(metric.p),
        METRIC=formula, WHOLE=int(metric.p) if whole else 0,
        QUERIES=n_queries, ROWS=n_rows, LANES=lanes, warps=8,
    )  # fmt: skip
    return out


def _question(
    upload: selfcheck.Upload,
    metric: Metric,
    row_type: np.dtype[Any],
    query_type: np.dtype[Any],
    dtype: str,
    n_features: int,
    grouped: bool,
) -> bool:
    X, queries = (
        selfcheck.numbers((14, n_features), row_type),
        selfcheck.numbers((2, n_features), query_type, 1),
    )
    groups = np.array([[6, 0, 3], [1, 2, 6]]) if grouped else None
    rows = None if groups is None else (2 * groups[:, :, None] + [0, 1]).reshape(2, -1)
    on_device = [Rows.of(upload(each), metric) for each in (X, queries)]
    found = _measure(on_device[0], on_device[1], metric, upload(groups) if grouped else None, 2, dtype)
    # pow and trigonometry differ in the last places, and a root of 1/p or an arcsine magnifies that.
    inexact = FORMULAS[metric.name] in ("minkowski", "haversine")
    tolerance = (1e-11 if dtype == "float64" else 2.0**-22) if inexact else 0.0
    return selfcheck.agrees(found, portable.distances(X, queries, metric, rows, dtype), tolerance)
