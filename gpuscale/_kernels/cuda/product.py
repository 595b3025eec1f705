"""Lower bounds on Euclidean and dot-product scores from a float16 product on the tensor cores."""

import math
from functools import partial
from typing import Any

import numpy as np
import triton
import triton.language as tl

from ..._arrays.core import Array
from ..contracts import WIDENING, Eligible
from ..metrics import Metric
from ..portable.screen import robust_centre
from . import launcher, selfcheck, tiles
from .bounds import Bounds, are_tight, example, example_filter, gaps, of_every_row
from .elements import INF, split_program
from .packing import SET, TILE, Packed, pack, padded_width, slot_of, typical_error, unit_for, with_labels
from .rows import Rows

MOST_FEATURES = 2**15  # beyond this, float32 could overflow and the allowance for accumulation is too wide
_ROW_BOUNDS_AREA = 4096


@triton.jit
def _product_bounds(
    Q: tl.tensor, q_scales: tl.tensor, q_weights: tl.tensor,
    X: tl.tensor, x_scales: tl.tensor, x_weights: tl.tensor, x_own: tl.tensor, out: tl.tensor,
    n_queries: tl.tensor, n_tiles: tl.tensor, tiles_each: tl.tensor, width: tl.tensor,
    x_labels: tl.tensor, q_labels: tl.tensor,
    QUERIES: tl.constexpr, TILE: tl.constexpr, SET: tl.constexpr, GROUP: tl.constexpr,
    DEPTH: tl.constexpr, RESIDENT: tl.constexpr, SAME: tl.constexpr, STAGES: tl.constexpr,
) -> None:  # fmt: skip
    """Programs that run together share their rows, which therefore come from memory once."""
    SETS: tl.constexpr = TILE // SET
    GROUPS: tl.constexpr = TILE // GROUP
    askers, share = split_program(n_queries, QUERIES)
    read = tl.minimum(askers, n_queries - 1)[:, None]
    q_at, q_scale, q_weight = Q + read * width, -tl.load(q_scales + read), tl.load(q_weights + read)
    depth, sets = tl.arange(0, DEPTH), tl.arange(0, SETS)[None, :]
    within_tile = tl.arange(0, TILE)[None, :] * width.to(tl.int32) + depth[:, None]
    out_at = out + askers[:, None] * (n_tiles * GROUPS) + tl.arange(0, GROUPS)[None, :]
    if RESIDENT:
        queries = tl.load(q_at + depth[None, :])
    if q_labels is not None:
        asked = tl.load(q_labels + read)[:, :, None]
    first, last = share * tiles_each, tl.minimum((share + 1) * tiles_each, n_tiles)
    # Counters of 32 bits save the few registers that decide whether two programs fit a multiprocessor.
    for number in tl.range(first.to(tl.int32), last.to(tl.int32), num_stages=STAGES):
        tile = tl.cast(number, tl.int64)
        x_at = X + tile * TILE * width
        if RESIDENT:
            products = tl.dot(queries, tl.load(x_at + within_tile))
        else:
            products = tl.zeros((QUERIES, TILE), tl.float32)
            for start in range(0, width.to(tl.int32), DEPTH):
                rows = tl.load(x_at + start + within_tile)
                products = tl.dot(tl.load(q_at + start + depth[None, :]), rows, products)
        slot = tl.arange(0, SET)[None, :, None] * SETS + sets[:, None, :]
        own = tl.load(x_own + tile * TILE + slot)
        factor = q_scale * tl.load(x_scales + tile * SETS + sets)
        scores = own + factor[:, None, :] * tl.reshape(products, (QUERIES, SET, SETS))
        if x_labels is not None:
            label = tl.load(x_labels + tile * TILE + slot)
            scores = tl.where(label == asked if SAME else label != asked, scores, INF)
        lowest = tl.min(scores, 1) - q_weight * tl.load(x_weights + tile * SETS + sets)
        if GROUP > SET:
            lowest = tl.min(tl.reshape(lowest, (QUERIES, GROUPS, GROUP // SET)), 2)
        tl.store(out_at + tile * GROUPS, lowest, askers[:, None] < n_queries)


@triton.jit
def _row_bounds(
    Q: tl.tensor, q_scales: tl.tensor, q_weights: tl.tensor,
    X: tl.tensor, x_scales: tl.tensor, x_weights: tl.tensor, x_own: tl.tensor,
    groups: tl.tensor, group_bits: tl.tensor, out: tl.tensor, length: tl.tensor, width: tl.tensor,
    TILE: tl.constexpr, SET: tl.constexpr, ROWS: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """The same bound for each row of a query's own groups. IEEE sums stay within the allowance."""
    columns, query = split_program(length, ROWS)
    column, depth = tl.minimum(columns, length - 1), tl.arange(0, DEPTH)[None, :]
    group = tl.load(groups + query * (length >> group_bits) + (column >> group_bits))
    row = ((group - (column >> group_bits)) << group_bits) + column
    slot, products = slot_of(row, TILE, SET), tl.zeros((ROWS, DEPTH), tl.float32)
    for start in range(0, width, DEPTH):
        halves = tl.load(X + slot[:, None] * width + start + depth)
        asked = tl.load(tl.broadcast_to(Q + query * width + start + depth, (ROWS, DEPTH)))  # laid out alike
        products += asked.to(tl.float32) * halves.to(tl.float32)
    factor = -tl.load(q_scales + query) * tl.load(x_scales + row // SET)
    score = tl.load(x_own + slot) + factor * tl.sum(products, 1)
    bound = score - tl.load(q_weights + query) * tl.load(x_weights + row // SET)
    tl.store(out + query * length + columns, bound, columns < length)


def slack_for(n_features: int) -> float:
    """`Bounder.slack`, for Gaussian rows.

    Their scores have a deviation of |q||x| / sqrt(d) or more. Among a million, the nearest lie about four
    deviations out, where one deviation more takes in e**4 times the rows.
    """
    return min(WIDENING, math.exp(4 * typical_error(padded_width(n_features)) * math.sqrt(n_features)))


class ProductBounder:
    bytes_each = 4

    def __init__(self, rows: Rows, metric: Metric, largest: float) -> None:
        X = rows.values
        xp = launcher.device_of(X).xp
        self._metric, self._n_rows, self._dtype = metric, len(X), X.dtype
        centre = xp.zeros(X.shape[1]) if metric.geometry == "dot" else robust_centre(X, metric)
        self.slack = slack_for(X.shape[1])
        self._centre = xp.ascontiguousarray(centre)
        self._unit = unit_for(1.0 if metric.on_unit_sphere else largest)
        self._packed = pack(rows, self._centre, self._unit, metric, as_queries=False)

    def bounds(self, queries: Rows, size: int, eligible: Eligible | None = None) -> Bounds:
        Q = queries.values
        tile = tiles.product_tile(
            launcher.device_of(Q).architecture, len(Q), padded_width(Q.shape[1]), bool(eligible)
        )
        # The fewest features that compile to the same kernels.
        like = min(padded_width(Q.shape[1]), 192) - {16: 0, 4: 4, 1: 1}[launcher.alignment(Q.shape[1])]
        selfcheck.require(
            _question, Q, self._metric, (self._dtype, Q.dtype), like, size, tile, eligible and eligible.same
        )
        return self.bounds_by(tile, queries, size, eligible)

    def bounds_by(
        self, tile: tiles.ProductTile, queries: Rows, size: int, eligible: Eligible | None = None
    ) -> Bounds:
        """`bounds`, with a given tile and no first-use check."""
        asked = pack(queries, self._centre, self._unit, self._metric, as_queries=True)
        packed, labels = with_labels(self._packed, eligible.rows) if eligible else (self._packed, None)
        count, width = packed.halves.shape
        n_tiles, bands = count // TILE, launcher.blocks(len(queries), tile.queries)
        out = launcher.empty(asked.halves, (len(queries), count // size), np.float32)
        # Short programs leave little of the last wave idle, and 64 tiles pay for loading the queries.
        programs = launcher.device_of(out).processors * tiles.WAVES
        tiles_each = min(launcher.blocks(n_tiles * bands, programs), 64)
        launcher.launch(
            _product_bounds, bands * launcher.blocks(n_tiles, tiles_each),
            *asked[:3], *packed, out, len(queries), n_tiles, tiles_each, launcher.Hinted(width),
            labels, eligible and eligible.queries, SAME=eligible and eligible.same,
            QUERIES=tile.queries, TILE=TILE, SET=SET, GROUP=size,
            DEPTH=width if width <= 128 else 64, RESIDENT=width <= 128,
            STAGES=tile.stages if width <= 128 else None,  # which prefetches the small loads too
            warps=tile.warps, stages=max(tile.stages, 3 if width > 128 else 0), fused=True,
            registers=tile.registers,
        )  # fmt: skip
        groups = launcher.blocks(self._n_rows, size)
        base = asked.own[: len(queries), None]
        return Bounds(out[:, :groups], size, self._unit**-2, base, partial(self._of_rows, asked, size))

    def _of_rows(self, asked: Packed, size: int, groups: Array) -> Array:
        width, length = asked.halves.shape[1], groups.shape[1] * size
        out = launcher.empty(groups, (len(groups), length), np.float32)
        depth = width if width <= 128 else 64
        rows = min(64, _ROW_BOUNDS_AREA // depth)
        launcher.launch(
            _row_bounds, len(groups) * launcher.blocks(length, rows),
            *asked[:3], *self._packed, groups, size.bit_length() - 1, out, length, launcher.Hinted(width),
            TILE=TILE, SET=SET, ROWS=rows, DEPTH=depth, fused=True,
        )  # fmt: skip
        return out


def _question(
    upload: selfcheck.Upload,
    metric: Metric,
    dtypes: tuple[np.dtype[Any], np.dtype[Any]],
    n_features: int,
    size: int,
    tile: tiles.ProductTile,
    same: bool | None,
) -> bool:
    X, queries = example(n_features, dtypes)
    queries = np.resize(queries, (tile.queries, n_features))  # every warp's share of the tile
    bounder = ProductBounder(Rows.of(upload(X), metric), metric, 128.0)
    eligible, uploaded = example_filter(upload, len(X), len(queries), same)
    asked = Rows.of(upload(queries), metric)
    found = bounder.bounds_by(tile, asked, size, uploaded)
    of_groups = gaps(found, X, queries, metric, eligible)
    of_rows = gaps(of_every_row(found, len(X)), X, queries, metric)
    return are_tight(of_groups, slack=0.01) and are_tight(of_rows, slack=0.01)
