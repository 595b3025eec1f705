"""Rounding rows to float16 for the tensor cores, and measuring what that loses. docs/gpu.md has the proof."""

import math
from typing import NamedTuple

import numpy as np
import triton
import triton.language as tl

from ..._arrays.core import Array
from ..contracts import UNDERFLOW, float64_error
from ..metrics import Metric
from . import launcher
from .elements import INF
from .rows import Rows, load_prepared

TILE = 128  # rows
SET = 16  # consecutive rows that share a scale and an error weight, so an outlier loosens only their bounds

_TYPICAL = tl.constexpr(2.0**-12)  # about the relative error of rounding a row; any value keeps the bound
_SMALL = tl.constexpr(2.0**-60)  # the smallest scale: a product of two is still a normal float32
_UNDERFLOW = tl.constexpr(UNDERFLOW)
_TOP = tl.constexpr(2.0**13)  # the largest entry is scaled to between this and twice it, inside float16
_SMALLEST_HALF = tl.constexpr(2.0**-14)  # the smallest normal float16
_FLOAT32_ERROR = tl.constexpr(2.0**-21)  # eight roundings: of a row's own share, and of the sums that use it
_WEIGHT_MARGIN = tl.constexpr(2.0**-10)  # far above the rounding of two weights and of their product
_FAR = tl.constexpr(2.0**60)  # a query beyond this could overflow float32


class Packed(NamedTuple):
    """Centred rows times `unit` are about halves * scales. A product errs by at most that of the weights."""

    halves: Array  # float16
    scales: Array  # float32 powers of two, for each query or each set of rows
    weights: Array  # float32, likewise
    own: Array  # each one's share of its scores: float32 in units for rows, and float64 for queries


@triton.jit
def slot_of(row: tl.tensor, TILE: tl.constexpr, SET: tl.constexpr) -> tl.tensor:
    """Where a row is packed. Those of a set are dealt to the columns of a product that one thread holds."""
    return row - row % TILE + row % SET * (TILE // SET) + row % TILE // SET


@triton.jit
def _centred(
    row: tl.tensor, step: tl.tensor, feature: tl.tensor, inside: tl.tensor, terms: tl.tensor,
    centre: tl.tensor, n_features: tl.tensor, unit: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:  # fmt: skip
    x = load_prepared(row, step, feature, inside, terms)
    return x, tl.where(inside, (x - tl.load(centre + feature, feature < n_features, 0.0)) * unit, 0.0)


@triton.jit
def _pack(
    X: tl.tensor, terms: tl.tensor, n_rows: tl.tensor, x_row: tl.tensor, x_feature: tl.tensor,
    n_features: tl.tensor, centre: tl.tensor, unit: tl.tensor, error: tl.tensor,
    halves: tl.tensor, scales: tl.tensor, weights: tl.tensor, own: tl.tensor, width: tl.tensor,
    QUERIES: tl.constexpr, DOT: tl.constexpr, TILE: tl.constexpr, SET: tl.constexpr,
) -> None:  # fmt: skip
    first, index = tl.program_id(0).to(tl.int64) * TILE, tl.arange(0, TILE)
    number, lane = first + index, tl.arange(0, 16)[None, :]
    present, read = number < n_rows, tl.minimum(number, n_rows - 1)[:, None]
    row = X + read * x_row
    if terms is not None:
        terms += read * 4
    sizes, entries = tl.zeros((TILE, 16), tl.float64), tl.zeros((TILE, 16), tl.int32)
    for start in range(0, width, 16):
        inside = present[:, None] & (start + lane < n_features)
        x, v = _centred(row, x_feature, start + lane, inside, terms, centre, n_features, unit)
        sizes, entries = tl.maximum(sizes, tl.abs(v)), entries | (x != 0).to(tl.int32)
    largest = tl.max(sizes, 1)
    usable = present & (largest < _FAR)
    if QUERIES:
        slot, largest = number, tl.where(usable, largest, 0.0)
    else:
        slot = slot_of(number, TILE, SET)
        shared = tl.max(tl.reshape(largest, (TILE // SET, SET)), 1)
        largest = tl.reshape(tl.broadcast_to(shared[:, None], (TILE // SET, SET)), (TILE,))
    power = (largest.to(tl.int64, bitcast=True) >> 52 << 52).to(tl.float64, bitcast=True)
    scale = tl.where(power > _SMALL * _TOP, power * (1 / _TOP), _SMALL)
    inverse = (1.0 / scale)[:, None]

    squares = tl.zeros((TILE, 16), tl.float64)
    losses = squares
    for start in range(0, width, 16):
        inside = usable[:, None] & (start + lane < n_features)
        x, v = _centred(row, x_feature, start + lane, inside, terms, centre, n_features, unit)
        # Subnormal halves become zero here, so that it does not matter what a tensor core makes of them.
        half = tl.where(tl.abs(v * inverse) < _SMALLEST_HALF, 0.0, v * inverse).to(tl.float32).to(tl.float16)
        tl.store(halves + slot[:, None] * width + start + lane, half)
        lost = v - half.to(tl.float32).to(tl.float64) * scale[:, None]
        squares += v * v
        losses += lost * lost
    square, loss = tl.sum(squares, 1), tl.sqrt(tl.sum(losses, 1)) + _SMALL
    reach = tl.sqrt(square) + loss  # at least the length of the row, rounded or not

    share = square * (0.0 if DOT else 0.5)
    if terms is not None:  # a row of zeros is at distance 1 from all others
        share += tl.where(tl.max(entries, 1) == 0, 0.5 * unit * unit, 0.0)
    if QUERIES:
        share = (share * (1 - error) - _SMALL) / unit / unit - _UNDERFLOW
        if terms is not None:
            share -= 2 * error
        tl.store(own + slot, tl.where(usable, share, -INF))
        tl.store(scales + slot, scale.to(tl.float32))
        tl.store(weights + slot, tl.maximum(reach, loss / _TYPICAL).to(tl.float32))
    else:
        tl.store(own + slot, tl.where(present, share * (1 - _FLOAT32_ERROR), INF).to(tl.float32))
        weight = (loss + (_TYPICAL + error) * reach) * (1 + _WEIGHT_MARGIN)
        sets = first // SET + tl.arange(0, TILE // SET)
        tl.store(scales + sets, tl.max(tl.reshape(scale, (TILE // SET, SET)), 1).to(tl.float32))
        tl.store(weights + sets, tl.max(tl.reshape(weight, (TILE // SET, SET)), 1).to(tl.float32))


def accumulation_error(width: int) -> float:
    """Relative to |q||x|. Tensor cores truncate where IEEE rounds, so this is 16 times the usual bound."""
    return (16 * width + 8) * 2.0**-24


def typical_error(width: int) -> float:
    """About how far a bound lies below its score, relative to |q||x|."""
    return 2 * _TYPICAL.value + accumulation_error(width)


def padded_width(n_features: int) -> int:
    """A power of two while a whole row fits one tile, and then a multiple of 64."""
    return (
        max(16, triton.next_power_of_2(n_features))
        if n_features <= 128
        else launcher.blocks(n_features, 64) * 64
    )


def unit_for(largest: float) -> float:
    """The power of two that brings values up to `largest` to 2**40, high in the range of float32 squares."""
    return 2.0 ** min(480, 40 - math.frexp(largest)[1])


def pack(rows: Rows, centre: Array, unit: float, metric: Metric, as_queries: bool) -> Packed:
    X = rows.values
    n_tiles, width = launcher.blocks(len(X), TILE), padded_width(X.shape[1])
    count = n_tiles * TILE
    sets = (count if as_queries else count // SET,)
    packed = Packed(
        launcher.empty(X, (count, width), np.float16),
        launcher.empty(X, sets, np.float32),
        launcher.empty(X, sets, np.float32),
        launcher.empty(X, (count,), np.float64 if as_queries else np.float32),
    )
    error = float64_error(X.shape[1]) if as_queries else accumulation_error(width)
    launcher.launch(
        _pack, n_tiles,
        *rows.arguments(), launcher.Hinted(X.shape[1]), centre, unit, error, *packed, launcher.Hinted(width),
        QUERIES=as_queries, DOT=metric.geometry == "dot", TILE=TILE, SET=SET, warps=8,
    )  # fmt: skip
    return packed


def with_labels(packed: Packed, labels: Array) -> tuple[Packed, Array]:
    """The rows, with those masked out infinitely far away, and their labels in the packed order."""
    xp = launcher.device_of(labels).xp
    padded = xp.full(packed.own.shape, -1, np.int32)
    padded[: len(labels)] = labels
    dealt = padded.reshape(-1, TILE // SET, SET).swapaxes(1, 2).ravel()
    return packed._replace(own=xp.where(dealt < 0, np.float32(np.inf), packed.own)), dealt
