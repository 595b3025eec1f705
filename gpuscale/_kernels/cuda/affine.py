"""The affine map, fused with the clip and the cast."""

from functools import partial
from typing import Any

import numpy as np
import triton
import triton.language as tl

from ..._arrays.core import Array, is_cupy
from .. import repeats
from ..contracts import Affine, Terms
from ..portable import affine as portable
from . import launcher, selfcheck, tiles
from .elements import load64, locate, split_program, store_rounded
from .layout import Layout, Tile, map_pieces


@triton.jit
def _affine(
    X: tl.tensor, out: tl.tensor, terms: tl.tensor, last_term: tl.tensor, low: tl.tensor, high: tl.tensor,
    n_inner: tl.tensor, n_features: tl.tensor,
    x_outer: tl.tensor, x_inner: tl.tensor, x_feature: tl.tensor,
    out_outer: tl.tensor, out_inner: tl.tensor, out_feature: tl.tensor,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
    DIVIDE: tl.constexpr, GAIN: tl.constexpr, OFFSET: tl.constexpr, CLIP: tl.constexpr,
) -> None:  # fmt: skip
    features, band = split_program(n_features, COLUMNS)
    outer, inner = locate(band, n_inner, ROWS)
    feature = features[None, :]
    inside = (inner < n_inner) & (feature < n_features)
    own = terms + tl.minimum(feature, last_term) * 4
    y = load64(X + outer * x_outer + inner * x_inner + feature * x_feature, inside) - tl.load(own)
    if DIVIDE:
        y = y / tl.load(own + 1)
    if GAIN:
        y = y * tl.load(own + 2)
    if OFFSET:
        y = y + tl.load(own + 3)
    if CLIP:
        y = tl.where(y < low, low, tl.where(y > high, high, y))
    store_rounded(out + outer * out_outer + inner * out_inner + feature * out_feature, y, inside)


def affine(X: Array, mapping: Affine, axis: int, dtype: str, out: Array | None) -> Any:
    if mapping.terms.before is not None or mapping.terms.after is not None:
        return NotImplemented

    def step(layout: Layout, part: Array, target: Array) -> None:
        tile = layout.tile(tiles.MAP_AREA)
        selfcheck.require(_question, part, part.dtype, dtype, mapping.steps, tile)
        repeat = _apply(mapping, tile, layout, part, target)
        if repeat and part is X and not is_cupy(mapping.terms.shift):
            repeats.remember(mapping, X, target, axis, repeat)

    return map_pieces(step, X, axis, dtype, out)


def _table(mapping: Affine, X: Array) -> Array:
    """Shift, divisor, gain and offset side by side, for each feature or for all, on the device of X."""
    device = launcher.device_of(X)
    if device not in mapping.copies and is_cupy(shift := mapping.terms.shift):  # a layer's, for one call
        return device.xp.stack([shift if term is None else term for term in mapping.terms[:4]], axis=1)
    if device not in mapping.copies:
        if device.is_capturing():
            raise RuntimeError("Make this call once before the CUDA graph capture, to upload the fit.")
        columns = np.broadcast_arrays(*(0.0 if term is None else term for term in mapping.terms[:4]))
        table = device.xp.asarray(np.stack(columns, axis=1, dtype=np.float64))
        device.synchronize()  # it may next be read on another stream
        mapping.copies[device] = table
    return mapping.copies[device]


def _apply(mapping: Affine, tile: Tile, layout: Layout, X: Array, out: Array) -> repeats.Repeat | None:
    table, steps = _table(mapping, X), mapping.steps
    low, high = mapping.terms.clip or (0.0, 0.0)
    return launcher.launch(
        _affine, layout.programs(tile),
        X, out, table, len(table) - 1, float(low), float(high), *layout.sizes[1:], *layout.strides,
        ROWS=tile.rows, COLUMNS=tile.columns, DIVIDE=steps[1], GAIN=steps[2], OFFSET=steps[3], CLIP=steps[6],
    )  # fmt: skip


def _question(
    upload: selfcheck.Upload, source: np.dtype[Any], dtype: str, steps: tuple[bool, ...], tile: Tile
) -> bool:
    values, axis = tile.example(source)
    vectors = selfcheck.numbers((6, values.shape[axis]), np.dtype(np.float64), seed=1)
    terms = zip((*vectors, (-30.1, 40.1)), steps, strict=True)
    mapping = Affine(Terms._make(term if used else None for term, used in terms))
    found = map_pieces(partial(_apply, mapping, tile), upload(values), axis, dtype, None)
    expected = portable.affine(values, mapping, axis, dtype, None)
    return selfcheck.agrees(found, expected)
