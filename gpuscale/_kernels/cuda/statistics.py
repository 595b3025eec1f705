"""Column statistics in one pass, with no atomics, so that a fit is the same on every run."""

from typing import Any

import numpy as np
import triton
import triton.language as tl

from ..._arrays.core import Array
from ..._arrays.memory import join
from ..._arrays.transfer import to_host
from ..portable import statistics as portable
from . import launcher, selfcheck, tiles
from .elements import INF, fits_float32, load64, load_or_nan, split_program
from .layout import Layout, Tile, pieces

_UNROLL = 8  # bands whose loads are in flight together; half as many where each takes more registers
_MOST_PARTS = 1024


@triton.jit
def _store_pooled(
    at: tl.tensor, plane: tl.tensor, inside: tl.tensor,
    total: tl.tensor, anchor: tl.tensor, first: tl.tensor, second: tl.tensor, low: tl.tensor, high: tl.tensor,
) -> None:  # fmt: skip
    """Pools (lanes, features) sums about their common mean, and stores the six results `plane` apart."""
    weight, lowest, highest = tl.sum(total, 0), tl.min(low, 0), tl.max(high, 0)
    mean = tl.sum(total * anchor + first, 0) / weight
    centre = tl.where(weight > 0, tl.minimum(tl.maximum(mean, lowest), highest), 0.0)
    shift = tl.where(total > 0, anchor - centre[None, :], 0.0)
    tl.store(at, weight, inside)
    tl.store(at + plane, centre, inside)
    tl.store(at + 2 * plane, tl.sum(first + total * shift, 0), inside)
    tl.store(at + 3 * plane, tl.sum(second + shift * (2 * first + total * shift), 0), inside)
    tl.store(at + 4 * plane, lowest, inside)
    tl.store(at + 5 * plane, highest, inside)


@triton.jit
def _column_sums(
    X: tl.tensor, weights: tl.tensor, sums: tl.tensor, n_parts: tl.tensor,
    n_outer: tl.tensor, n_inner: tl.tensor, n_features: tl.tensor,
    x_outer: tl.tensor, x_inner: tl.tensor, x_feature: tl.tensor, w_outer: tl.tensor, w_inner: tl.tensor,
    NARROW: tl.constexpr, ONE_RUN: tl.constexpr, UNROLL: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    features, part = split_program(n_features, COLUMNS)
    feature = features[None, :]
    # Each element of the tile is a lane, with sums of its own about a value that it has met: an early one or,
    # with weights, the heaviest. Counts and extremes stay in 32 bits where they can: in 64, arithmetic would
    # be slower than memory.
    first = tl.zeros((ROWS, COLUMNS), tl.float64)
    anchor, second, heaviest = first, first, first
    total = tl.zeros((ROWS, COLUMNS), tl.int32 if weights is None else tl.float64)
    low = tl.full((ROWS, COLUMNS), INF, tl.float32 if NARROW else tl.float64)
    high, early = -low, tl.zeros_like(low)
    lane, bands = tl.arange(0, ROWS)[:, None], tl.cast(tl.cdiv(n_inner, ROWS), tl.int32)
    within_band = lane * x_inner + feature * x_feature
    for start in range(part * UNROLL, n_outer * tl.cdiv(n_inner, ROWS), n_parts * UNROLL):
        # Every load is issued before any value is used. What lies outside counts as NaN.
        values = ()  # type: tuple[tl.tensor, ...]
        shares = values
        for step in tl.static_range(UNROLL):
            if ONE_RUN:
                outer, inner = 0, (start + step) * ROWS
                sampled = lane + step * ROWS < tl.minimum(n_inner - start * ROWS, UNROLL * ROWS).to(tl.int32)
            else:  # dividing 32 bits is several times faster
                band = tl.cast(start, tl.int32) + step
                outer, inner = band // bands, (band % bands).to(tl.int64) * ROWS
                sampled = lane < tl.where(outer < n_outer, tl.minimum(n_inner - inner, ROWS), 0).to(tl.int32)
            at = X + (outer * x_outer + inner * x_inner) + within_band
            values += (load_or_nan(at, sampled & (feature < n_features), low.dtype),)
            if weights is not None:
                shares += (load64(weights + outer * w_outer + (inner + lane) * w_inner, sampled),)
        if weights is None:
            for step in tl.static_range(UNROLL):  # these pass over NaN
                low, high = tl.minimum(low, values[step]), tl.maximum(high, values[step])
            early = tl.where((total == 0) & (low < INF), low, early)
            anchor = early.to(tl.float64)
        for step in tl.static_range(UNROLL):
            value = values[step]
            present = value == value
            if weights is None:
                deviation = tl.where(present, value, early).to(tl.float64) - anchor
                weight, weighted = present.to(tl.int32), deviation
            else:
                x, weight = value.to(tl.float64), tl.where(present, shares[step], 0.0)
                present = weight > 0
                shift = tl.where((weight > heaviest) & (total > 0), anchor - x, 0.0)
                second += shift * (2 * first + total * shift)
                first += total * shift
                anchor = tl.where(weight > heaviest, x, anchor)
                heaviest = tl.maximum(heaviest, weight)
                deviation = tl.where(present, x - anchor, 0.0)
                weighted = deviation * weight
                low = tl.where(present & (value < low), value, low)
                high = tl.where(present & (value > high), value, high)
            total += weight
            first += weighted
            second += weighted * deviation
    _store_pooled(
        sums + part.to(tl.int64) * n_features + features, n_parts * n_features, features < n_features,
        total.to(tl.float64), tl.where(total > 0, anchor, 0.0), first, second,
        low.to(tl.float64), high.to(tl.float64),
    )  # fmt: skip


@triton.jit
def _pool_parts(
    sums: tl.tensor, pooled: tl.tensor, n_parts: tl.tensor, n_features: tl.tensor, PARTS: tl.constexpr
) -> None:
    feature = tl.program_id(0).to(tl.int64) + tl.arange(0, 1)
    part = tl.arange(0, PARTS)[:, None]
    at, plane, inside = sums + part * n_features + feature[None, :], n_parts * n_features, part < n_parts
    _store_pooled(
        pooled + feature, n_features, feature < n_features,
        tl.load(at, inside, 0.0), tl.load(at + plane, inside, 0.0),
        tl.load(at + 2 * plane, inside, 0.0), tl.load(at + 3 * plane, inside, 0.0),
        tl.load(at + 4 * plane, inside, INF), tl.load(at + 5 * plane, inside, -INF),
    )  # fmt: skip


def column_sums(X: Array, axis: int, weights: Array | None) -> Array:
    device = launcher.device_of(X)
    found = []
    for layout, arrays in pieces(axis, *_with_weights(X, axis, weights)):
        tile = layout.tile(tiles.SUM_AREA)
        wanted = device.processors * tiles.WAVES // launcher.blocks(X.shape[axis], tile.columns)
        n_parts = max(1, min(wanted, _MOST_PARTS, layout.bands(tile) // _UNROLL))
        selfcheck.require(_question, X, X.dtype, weights is not None, tile, min(n_parts, 2))
        found.append(_sum(layout, tile, n_parts, *arrays))
    return join(found, axis=1)


def _with_weights(X: Array, axis: int, weights: Array | None) -> list[Array]:
    """X and, if there are weights, a view of them with its shape."""
    if weights is None:
        return [X]
    shape = [-1 if each == (axis == 0) else 1 for each in range(X.ndim)]
    return [X, launcher.device_of(X).xp.broadcast_to(weights.reshape(shape), X.shape)]


def _sum(layout: Layout, tile: Tile, n_parts: int, X: Array, weights: Array | None = None) -> Array:
    n_features, narrow = int(layout.sizes[2]), fits_float32(X.dtype)
    sums = launcher.empty(X, (6, n_parts, n_features), np.float64)
    launcher.launch(
        _column_sums, n_parts * launcher.blocks(n_features, tile.columns),
        X, weights, sums, n_parts, *layout.sizes, *(*layout.strides, 0, 0)[:5],
        NARROW=narrow, ONE_RUN=layout.sizes[0] == 1, ROWS=tile.rows, COLUMNS=tile.columns,
        UNROLL=_UNROLL if narrow and weights is None else _UNROLL // 2, warps=8, fused=True,
    )  # fmt: skip
    if n_parts == 1:
        return sums
    pooled = launcher.empty(X, (6, 1, n_features), np.float64)  # so that little travels to the host
    launcher.launch(_pool_parts, n_features, sums, pooled, n_parts, n_features, PARTS=_MOST_PARTS, warps=8)
    return pooled


def _question(
    upload: selfcheck.Upload, dtype: np.dtype[Any], weighted: bool, tile: Tile, n_parts: int
) -> bool:
    values, axis = tile.example(dtype)
    values = np.concat([values, values[::-1]] * 4) if n_parts > 1 else values
    weights = np.arange(len(values)) % 5 + 0.5 if weighted else None
    arrays = _with_weights(upload(values), axis, upload(weights) if weighted else None)
    found = to_host(_sum(next(pieces(axis, *arrays))[0], tile, n_parts, *arrays))
    return selfcheck.agrees(_totals(found), _totals(portable.column_sums(values, axis, weights)), 1e-11)


def _totals(sums: Array) -> Array:
    """What does not depend on parts and anchors. Moments are taken about -1000, where nothing cancels."""
    total, anchor, first, second, low, high = sums
    shift = anchor + 1000
    moments = (total, first + total * shift, second + shift * (2 * first + total * shift))
    return np.stack([*(each.sum(axis=0) for each in moments), low.min(axis=0), high.max(axis=0)])
