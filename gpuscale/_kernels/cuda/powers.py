"""The Box-Cox and Yeo-Johnson maps, and the sums from which their likelihood is worked out."""

from functools import partial
from typing import Any

import numpy as np
import triton
import triton.language as tl
from triton.language.extra import libdevice

from ..._arrays.core import Array, itemsize
from ..._arrays.transfer import to_host
from ..curves import Curve, example
from ..portable import powers as portable
from . import launcher, selfcheck
from .elements import load64, locate, split_program, store_rounded
from .layout import Layout, Tile, map_pieces

AREA = 512  # elements in a tile. Each holds several float64 values, so this is less than the affine map's
_PART = 2**14  # logarithms that one program adds up


@triton.jit
def _power_map(
    X: tl.tensor, out: tl.tensor, table: tl.tensor, n_inner: tl.tensor, n_features: tl.tensor,
    x_outer: tl.tensor, x_inner: tl.tensor, x_feature: tl.tensor,
    out_outer: tl.tensor, out_inner: tl.tensor, out_feature: tl.tensor,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, INVERSE: tl.constexpr,
) -> None:  # fmt: skip
    """The steps of the portable kernel."""
    features, band = split_program(n_features, COLUMNS)
    outer, inner = locate(band, n_inner, ROWS)
    feature = features[None, :]
    inside = (inner < n_inner) & (feature < n_features)
    x = load64(X + outer * x_outer + inner * x_inner + feature * x_feature, inside)
    own = table + tl.minimum(feature, n_features - 1)
    shift = tl.load(own + 8 * n_features)
    below = x < (tl.load(own + 9 * n_features) if INVERSE else 0.0)
    side = own + below.to(tl.int64) * 4 * n_features
    anchor, power = tl.load(side), tl.load(side + n_features)
    gain, offset = tl.load(side + 2 * n_features), tl.load(side + 3 * n_features)
    base = anchor + shift
    if INVERSE:
        grown = (x - offset) / gain
        log = libdevice.log1p(tl.where((grown < -1.0) & (power * shift > 0), -1.0, grown)) / power
        size = tl.where(log > -0.5, anchor + base * libdevice.expm1(log), base * libdevice.exp(log) - shift)
        size = tl.where(size < 0, 0.0, size)
        y = tl.where(below, -size, size)
    else:
        change = (tl.abs(x) - anchor) / base
        log = tl.where(change > -0.5, libdevice.log1p(change), libdevice.log((tl.abs(x) + shift) / base))
        y = libdevice.expm1(power * log) * gain + offset
    store_rounded(out + outer * out_outer + inner * out_inner + feature * out_feature, y, inside)


@triton.jit
def _power_sums(
    logs: tl.tensor, powers: tl.tensor, sums: tl.tensor, n_samples: tl.tensor, n_features: tl.tensor,
    PART: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    """Fills sums[part, :, feature], in an order that does not change from run to run."""
    number = tl.program_id(0).to(tl.int64)
    feature, part = number % n_features, number // n_features
    upper, lower = tl.load(powers + feature), tl.load(powers + n_features + feature)
    zero = tl.zeros((LANES,), tl.float64)
    of_t, of_z, of_slope, of_bend, of_square, of_product, of_second = zero, zero, zero, zero, zero, zero, zero
    stop = tl.where(upper == upper, tl.minimum((part + 1) * PART, n_samples), 0)
    for first in range(part * PART, stop, LANES):
        sample = first + tl.arange(0, LANES)
        t = tl.load(logs + feature * n_samples + sample, sample < stop, 0.0)
        t = tl.where(t == t, t, 0.0)
        per_power = tl.where(t < 0, 1.0 / lower, 1.0 / upper)
        grown = libdevice.expm1(t * tl.where(t < 0, lower, upper))
        z, steep = grown * per_power, t * (grown + 1.0)
        slope = (steep - z) * per_power
        bend = (t * steep - 2.0 * slope) * per_power
        of_t, of_z, of_slope, of_bend = of_t + t, of_z + z, of_slope + slope, of_bend + bend
        of_square, of_product = of_square + z * z, of_product + z * slope
        of_second += slope * slope + z * bend
    totals = (of_t, of_z, of_slope, of_bend, of_square, of_product, of_second)
    for row in tl.static_range(7):
        tl.store(sums + (part * 7 + row) * n_features + feature, tl.sum(totals[row], 0))


def power_map(X: Array, curve: Curve, axis: int, dtype: str, out: Array | None) -> Array:
    def step(layout: Layout, part: Array, target: Array) -> None:
        tile = layout.tile(AREA)
        selfcheck.require(_map_question, part, part.dtype, dtype, curve.inverse, tile)
        _apply(curve, tile, layout, part, target)

    return map_pieces(step, X, axis, dtype, out)


def _apply(curve: Curve, tile: Tile, layout: Layout, X: Array, out: Array) -> None:
    launcher.launch(
        _power_map, layout.programs(tile), X, out, curve.beside(X).table, *layout.sizes[1:], *layout.strides,
        ROWS=tile.rows, COLUMNS=tile.columns, INVERSE=curve.inverse,
    )  # fmt: skip


def power_sums(logs: Array, powers: Array) -> Array:
    selfcheck.require(_sums_question, logs)
    return _add_up(logs, powers)


def _add_up(logs: Array, powers: Array) -> Array:
    xp, (n_features, n_samples) = launcher.device_of(logs).xp, logs.shape
    sums = launcher.empty(logs, (launcher.blocks(n_samples, _PART), 7, n_features), np.float64)
    launcher.launch(
        _power_sums, len(sums) * n_features,
        xp.ascontiguousarray(logs), xp.asarray(np.ascontiguousarray(powers)), sums, n_samples, n_features,
        PART=_PART, LANES=256,
    )  # fmt: skip
    return sums.sum(axis=0)


def is_near(found: Array, expected: Array, dtype: str) -> bool:
    """Libraries round logarithms differently, which may tip the last place of any result."""
    tolerance = {8: 1e-11, 4: 2.0**-22, 2: 2.0**-7}[itemsize(dtype)]
    return np.allclose(to_host(found).astype(np.float64), expected.astype(np.float64), tolerance, 1e-7, True)


def _map_question(
    upload: selfcheck.Upload, source: np.dtype[Any], dtype: str, inverse: bool, tile: Tile
) -> bool:
    values, axis = tile.example(source)
    curve = example("yeo-johnson", values.shape[axis])._replace(inverse=inverse)
    found = map_pieces(partial(_apply, curve, tile), upload(values), axis, dtype, None)
    return is_near(found, portable.power_map(values, curve, axis, dtype, None), dtype)


def _sums_question(upload: selfcheck.Upload) -> bool:
    logs = selfcheck.numbers((3, 300), np.dtype(np.float64)) / 50
    powers = np.array([[1.0, -2.0, 4.0], [-3.0, -2.0, 0.5]])
    return is_near(_add_up(upload(logs), powers), portable.power_sums(logs, powers), "float64")
