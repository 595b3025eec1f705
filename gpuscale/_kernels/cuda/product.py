"""Lower bounds on Euclidean and dot-product scores from a float16 product on the tensor cores."""

from typing import Any

import numpy as np
import triton
import triton.language as tl

from ..metrics import Metric
from ..portable.screen import robust_centre
from . import launcher, selfcheck, tiles
from .bounds import Bounds, are_tight, example, gaps
from .elements import split_program
from .packing import SET, TILE, pack, padded_width, unit_for
from .rows import Rows

MOST_FEATURES = 2**15  # beyond this, float32 could overflow and the allowance for accumulation is too wide


@triton.jit
def _product_bounds(
    Q: tl.tensor, q_scales: tl.tensor, q_weights: tl.tensor,
    X: tl.tensor, x_scales: tl.tensor, x_weights: tl.tensor, x_own: tl.tensor, out: tl.tensor,
    n_queries: tl.tensor, n_tiles: tl.tensor, tiles_each: tl.tensor, width: tl.tensor,
    QUERIES: tl.constexpr, TILE: tl.constexpr, SET: tl.constexpr, GROUP: tl.constexpr,
    DEPTH: tl.constexpr, RESIDENT: tl.constexpr,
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
    first, last = share * tiles_each, tl.minimum((share + 1) * tiles_each, n_tiles)
    # Counters of 32 bits save the few registers that decide whether two programs fit a multiprocessor.
    for number in range(first.to(tl.int32), last.to(tl.int32)):
        tile = tl.cast(number, tl.int64)
        x_at = X + tile * TILE * width
        if RESIDENT:
            products = tl.dot(queries, tl.load(x_at + within_tile))
        else:
            products = tl.zeros((QUERIES, TILE), tl.float32)
            for start in range(0, width.to(tl.int32), DEPTH):
                rows = tl.load(x_at + start + within_tile)
                products = tl.dot(tl.load(q_at + start + depth[None, :]), rows, products)
        own = tl.load(x_own + tile * TILE + tl.arange(0, SET)[None, :, None] * SETS + sets[:, None, :])
        factor = q_scale * tl.load(x_scales + tile * SETS + sets)
        lowest = tl.min(own + factor[:, None, :] * tl.reshape(products, (QUERIES, SET, SETS)), 1)
        lowest -= q_weight * tl.load(x_weights + tile * SETS + sets)
        if GROUP > SET:
            lowest = tl.min(tl.reshape(lowest, (QUERIES, GROUPS, GROUP // SET)), 2)
        tl.store(out_at + tile * GROUPS, lowest, askers[:, None] < n_queries)


class ProductBounder:
    bytes_each = 4

    def __init__(self, rows: Rows, metric: Metric, largest: float) -> None:
        X = rows.values
        xp = launcher.device_of(X).xp
        self._metric, self._n_rows, self._dtype = metric, len(X), X.dtype
        centre = xp.zeros(X.shape[1]) if metric.geometry == "dot" else robust_centre(X, metric)
        self._centre = xp.ascontiguousarray(centre)
        self._unit = unit_for(1.0 if metric.on_unit_sphere else largest)
        self._packed = pack(rows, self._centre, self._unit, metric, as_queries=False)

    def bounds(self, queries: Rows, size: int) -> Bounds:
        Q = queries.values
        tile = tiles.product_tile(launcher.device_of(Q).architecture, len(Q))
        # The fewest features that compile to the same kernels.
        like = min(padded_width(Q.shape[1]), 192) - {16: 0, 4: 4, 1: 1}[launcher.alignment(Q.shape[1])]
        selfcheck.require(_question, Q, self._metric, (self._dtype, Q.dtype), like, size, tile)
        return self.bounds_by(tile, queries, size)

    def bounds_by(self, tile: tiles.ProductTile, queries: Rows, size: int) -> Bounds:
        """`bounds`, with a given tile and no first-use check."""
        asked = pack(queries, self._centre, self._unit, self._metric, as_queries=True)
        count, width = self._packed.halves.shape
        n_tiles, bands = count // TILE, launcher.blocks(len(queries), tile.queries)
        out = launcher.empty(asked.halves, (len(queries), count // size), np.float32)
        # Short programs leave little of the last wave idle, and 64 tiles pay for loading the queries.
        programs = launcher.device_of(out).processors * tiles.WAVES
        tiles_each = min(launcher.blocks(n_tiles * bands, programs), 64)
        launcher.launch(
            _product_bounds, bands * launcher.blocks(n_tiles, tiles_each),
            *asked[:3], *self._packed, out, len(queries), n_tiles, tiles_each, launcher.Hinted(width),
            QUERIES=tile.queries, TILE=TILE, SET=SET, GROUP=size,
            DEPTH=width if width <= 128 else 64, RESIDENT=width <= 128,
            warps=tile.warps, stages=tile.stages + (width > 128 and tile.stages < 3), fused=True,
            registers=tile.registers,
        )  # fmt: skip
        groups = launcher.blocks(self._n_rows, size)
        return Bounds(out[:, :groups], self._unit**-2, asked.own[: len(queries), None])


def _question(
    upload: selfcheck.Upload,
    metric: Metric,
    dtypes: tuple[np.dtype[Any], np.dtype[Any]],
    n_features: int,
    size: int,
    tile: tiles.ProductTile,
) -> bool:
    X, queries = example(n_features, dtypes)
    queries = np.resize(queries, (tile.queries, n_features))  # every warp's share of the tile
    bounder = ProductBounder(Rows.of(upload(X), metric), metric, 128.0)
    found = bounder.bounds_by(tile, Rows.of(upload(queries), metric), size)
    return are_tight(gaps(found, X, queries, metric, size), slack=0.01)
