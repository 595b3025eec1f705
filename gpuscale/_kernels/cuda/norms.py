"""Scaling rows to unit length. A program reads its rows again from the cache, not from memory."""

from functools import partial
from typing import Any

import numpy as np
import triton
import triton.language as tl

from ..._arrays.core import Array
from ..portable import norms as portable
from . import launcher, selfcheck, tiles
from .elements import INF, fold_lanes, load64, locate, store_rounded
from .layout import Layout, Tile, map_pieces

_TINY, _HUGE, _RESCALE = map(tl.constexpr, (portable.TINY, portable.HUGE, portable.RESCALE))
_VAST, _SHRINK = map(tl.constexpr, (portable.VAST, portable.SHRINK))


@triton.jit
def _length(
    row: tl.tensor, present: tl.tensor, unit: tl.tensor, n_features: tl.tensor, step: tl.tensor,
    NORM: tl.constexpr, LANES: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    lanes = tl.zeros((row.shape[0], LANES), tl.float64)
    for start in range(0, n_features, LANES):
        feature = start + tl.arange(0, LANES)[None, :]
        sizes = tl.abs(load64(row + feature * step, present & (feature < n_features)))
        sizes = tl.where(sizes < INF, sizes, 0.0) * unit
        if NORM == "max":
            lanes = tl.maximum(lanes, sizes)
        elif NORM == "l1":
            lanes += sizes
        else:
            lanes += sizes * sizes
    length = tl.max(lanes, 1) if NORM == "max" else fold_lanes(lanes)
    if NORM == "l2":
        length = tl.sqrt(length)
    return length[:, None]


@triton.jit
def _normalize(
    X: tl.tensor, out: tl.tensor, n_inner: tl.tensor, n_features: tl.tensor,
    x_outer: tl.tensor, x_inner: tl.tensor, x_feature: tl.tensor,
    out_outer: tl.tensor, out_inner: tl.tensor, out_feature: tl.tensor,
    NORM: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    outer, inner = locate(tl.program_id(0), n_inner, ROWS)
    row, present = X + outer * x_outer + inner * x_inner, inner < n_inner
    unit = tl.full((ROWS, 1), 1.0, tl.float64)
    if X.dtype.element_ty == tl.float64:
        largest = _length(row, present, unit, n_features, x_feature, "max", LANES)
        tiny = (largest < _TINY) & (largest > 0)
        large = tl.where(largest > _VAST, unit / _RESCALE, unit * _SHRINK)
        unit = tl.where(largest > _HUGE, large, tl.where(tiny, unit * _RESCALE, unit))
    length = _length(row, present, unit, n_features, x_feature, NORM, LANES)
    length = tl.where(length > 0, length, 1.0)
    reciprocal = 1.0 / length
    tl.debug_barrier()  # `out` may be X, which other warps must have measured first
    for start in range(0, n_features, LANES):
        feature = start + tl.arange(0, LANES)[None, :]
        inside = present & (feature < n_features)
        y = load64(row + feature * x_feature, inside) * unit
        y = y / length if out.dtype.element_ty == tl.float64 else y * reciprocal
        store_rounded(out + outer * out_outer + inner * out_inner + feature * out_feature, y, inside)


def normalize(X: Array, norm: str, axis: int, dtype: str, out: Array | None) -> Array:
    def step(layout: Layout, part: Array, target: Array) -> None:
        tile = layout.tile_of(tiles.SUM_AREA, tiles.lanes(X.shape[axis]))
        selfcheck.require(_question, part, part.dtype, dtype, norm, tile)
        _apply(norm, tile, layout, part, target)

    return map_pieces(step, X, axis, dtype, out)


def _apply(norm: str, tile: Tile, layout: Layout, X: Array, out: Array) -> None:
    launcher.launch(
        _normalize, layout.bands(tile), X, out, *layout.sizes[1:], *layout.strides,
        NORM=norm, ROWS=tile.rows, LANES=tile.columns,
    )  # fmt: skip


def _question(upload: selfcheck.Upload, source: np.dtype[Any], dtype: str, norm: str, tile: Tile) -> bool:
    values, axis = tile.example(source)
    if tile.columns < 32:  # fewer lanes keep the order of summation only for as few features
        values = np.ascontiguousarray(values[:, : tile.columns - (tile.aligned == 1)])
    found = map_pieces(partial(_apply, norm, tile), upload(values), axis, dtype, None)
    expected = portable.normalize(values, norm, axis, dtype, None)
    return selfcheck.agrees(found, expected)
