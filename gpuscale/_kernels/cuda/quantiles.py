"""From values to their ranks among each feature's quantiles, and back. The tables stay in the caches."""

from functools import partial
from typing import Any

import numpy as np
import triton
import triton.language as tl
from triton.language.extra import libdevice

from ..._arrays.core import Array
from ..curves import LARGEST, LEAST_SHARE, TAIL, Curve, example
from ..portable import quantiles as portable
from . import launcher, selfcheck
from .elements import INF, load64, locate, split_program, store_rounded
from .layout import Layout, Tile, map_pieces
from .powers import AREA, is_near


@triton.jit
def _clip(x: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tensor:
    return tl.where(x < low, low, tl.where(x > high, high, x))


@triton.jit
def _quantile_map(
    X: tl.tensor, out: tl.tensor, knots: tl.tensor, ranks: tl.tensor, features_of: tl.tensor,
    levels: tl.tensor, several: tl.tensor, last_rank: tl.tensor, unit: tl.tensor, largest: tl.tensor,
    tail: tl.tensor, n_inner: tl.tensor, n_features: tl.tensor,
    x_outer: tl.tensor, x_inner: tl.tensor, x_feature: tl.tensor,
    out_outer: tl.tensor, out_inner: tl.tensor, out_feature: tl.tensor,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, NORMAL: tl.constexpr, INVERSE: tl.constexpr,
) -> None:  # fmt: skip
    """The steps of the portable kernel. A value outside the array counts as 0, of a feature that exists."""
    features, band = split_program(n_features, COLUMNS)
    outer, inner = locate(band, n_inner, ROWS)
    feature = features[None, :]
    inside = (inner < n_inner) & (feature < n_features)
    given = load64(X + outer * x_outer + inner * x_inner + feature * x_feature, inside)
    x = tl.where(given == given, given, 0.0)
    if features_of is None:
        start = tl.where(inside, feature, 0) << levels
    else:
        start = tl.load(features_of + inner + feature, inside, 0).to(tl.int64) << levels
    own = knots + start
    if INVERSE:
        if NORMAL:
            x = 0.5 * libdevice.erfc(-x / tl.sqrt(tl.full((1, 1), 2.0, tl.float64)))
            x = tl.where(x < tail, 0.0, tl.where(x + tail > 1.0, 1.0, x))
        x = _clip(x, 0.0, several.to(tl.float64))
        nearest = libdevice.rint(x * last_rank)
        offset = (x - nearest / last_rank) * last_rank
        place = own + 1 + nearest.to(tl.int32)
        lower = place - ((offset < 0) | (nearest == last_rank)).to(tl.int32)
        y = (tl.load(place) + offset * (tl.load(lower + several) - tl.load(lower))) * (1.0 / unit)
    else:
        x = tl.where(x > largest, largest, x) * unit
        place = tl.zeros((ROWS, COLUMNS), tl.int32)
        for level in range(levels.to(tl.int32)):
            further = place + (1 << (levels.to(tl.int32) - 1 - level))
            place = tl.where(tl.load(own + further) <= x, further, place)
        low = tl.load(own + place)
        gap = tl.load(own + place + 1) - low
        rank = tl.where(x > low, (place - 1).to(tl.float64), tl.load(ranks + start + place))
        y = (rank + tl.where(tl.abs(gap) < INF, (x - low) / gap, 0.0)) / last_rank
        if NORMAL:
            y = libdevice.normcdfinv(_clip(y, tail, 1.0 - tail))
    y = tl.where(given == given, y, given)
    store_rounded(out + outer * out_outer + inner * out_inner + feature * out_feature, y, inside)


def quantile_map(
    X: Array, curve: Curve, axis: int, dtype: str, out: Array | None, features: Array | None = None
) -> Array:
    def step(layout: Layout, part: Array, target: Array) -> None:
        # Stored values are one long column, whatever their number.
        tile = layout.tile(AREA) if features is None else Tile(AREA, 1, False, 1)
        selfcheck.require(
            _question, part, part.dtype, dtype, curve.form, curve.inverse, tile, features is None
        )
        _apply(curve, features, tile, layout, part, target)

    if features is None or out is None:
        return map_pieces(step, X, axis, dtype, out)
    map_pieces(step, X[:, None], 1, dtype, out[:, None])
    return out


def _apply(curve: Curve, features: Array | None, tile: Tile, layout: Layout, X: Array, out: Array) -> None:
    knots, ranks = curve.beside(X).table
    launcher.launch(
        _quantile_map, layout.programs(tile),
        X, out, knots, ranks, features, knots.shape[1].bit_length() - 1,
        int(curve.knots > 1), curve.last_rank, curve.unit, LARGEST, TAIL if curve.inverse else LEAST_SHARE,
        *layout.sizes[1:], *layout.strides,
        ROWS=tile.rows, COLUMNS=tile.columns, NORMAL=curve.form == "normal", INVERSE=curve.inverse,
    )  # fmt: skip


def _question(
    upload: selfcheck.Upload,
    source: np.dtype[Any],
    dtype: str,
    form: str,
    inverse: bool,
    tile: Tile,
    dense: bool,
) -> bool:
    values, axis = tile.example(source)
    values = (values / 40).astype(source) if inverse else values
    curve = example(form, values.shape[axis])._replace(inverse=inverse)
    expected, features = portable.quantile_map(values, curve, axis, dtype, None), None
    if not dense:
        features = upload(np.indices(values.shape)[axis].ravel())
        values, expected = values.reshape(-1, 1), expected.reshape(-1, 1)
    found = map_pieces(partial(_apply, curve, features, tile), upload(values), axis, dtype, None)
    return is_near(found, expected, dtype)
