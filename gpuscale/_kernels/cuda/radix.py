"""Order statistics of columns by radix selection: each pass over the data settles one digit of every rank."""

from typing import Any

import numpy as np
import triton
import triton.language as tl

from ..._arrays.core import Array
from ..._arrays.memory import along, budget, size, spans
from ..portable import selection as portable
from . import launcher, selfcheck, tiles
from .elements import fits_float32, key_value, load_or_nan, locate, sort_key, split_program
from .layout import Tile, pieces

_LONG_COLUMN = 2**15  # from here on, wide digits save more passes than their histograms cost
_COUNTERS = 256  # histograms to spread the atomic additions over, where there are fewer features


@triton.jit
def _count_digits(
    X: tl.tensor, prefixes: tl.tensor, counts: tl.tensor, shift: tl.tensor, n_copies: tl.tensor,
    n_ranks: tl.tensor, n_inner: tl.tensor, n_features: tl.tensor,
    x_outer: tl.tensor, x_inner: tl.tensor, x_feature: tl.tensor,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, BITS: tl.constexpr,
) -> None:  # fmt: skip
    """Counts each key's next digit, under the first rank whose prefix it has. Integer sums have no order."""
    features, band = split_program(n_features, COLUMNS)
    outer, inner = locate(band, n_inner, ROWS)
    feature = features[None, :]
    inside = (inner < n_inner) & (feature < n_features)
    at = X + outer * x_outer + inner * x_inner + feature * x_feature
    x = load_or_nan(at, inside, tl.float64 if prefixes.dtype.element_ty == tl.uint64 else tl.float32)
    key = sort_key(x)
    key = key >> shift.to(key.dtype)
    slot = tl.full((ROWS, COLUMNS), -1, tl.int32)
    for rank in range(n_ranks.to(tl.int32)):
        prefix = tl.load(prefixes + feature * n_ranks + rank, feature < n_features, 0)
        slot = tl.where((slot < 0) & (key >> BITS == prefix), rank, slot)
    copy = (band % n_copies.to(tl.int32)).to(tl.int64)
    histograms = counts + (((copy * n_features + feature) * n_ranks) << BITS)
    digit = (key & (2**BITS - 1)).to(tl.int32)
    tl.atomic_add(histograms + ((slot << BITS) + digit), 1, (slot >= 0) & (x == x), sem="relaxed")


@triton.jit
def _settle_digit(
    counts: tl.tensor, prefixes: tl.tensor, longer: tl.tensor, ranks: tl.tensor, values: tl.tensor,
    n_copies: tl.tensor, n_ranks: tl.tensor, n_cells: tl.tensor, CELLS: tl.constexpr, BITS: tl.constexpr,
) -> None:  # fmt: skip
    """For each (feature, rank) cell, appends the digit whose keys hold the rank, and ranks it among them."""
    cell = tl.program_id(0).to(tl.int64) * CELLS + tl.arange(0, CELLS)
    inside = cell < n_cells
    prefix, rank = tl.load(prefixes + cell, inside, 0), tl.load(ranks + cell, inside, 0)
    counted_in = cell
    for other in range(n_ranks):
        sibling = cell - cell % n_ranks + other
        same = tl.load(prefixes + sibling, inside, 0) == prefix
        counted_in = tl.where(same, tl.minimum(counted_in, sibling), counted_in)
    histogram = tl.zeros((CELLS, 2**BITS), tl.int64)
    for copy in range(n_copies):
        start = (copy * n_cells + counted_in) << BITS
        histogram += tl.load(counts + start[:, None] + tl.arange(0, 2**BITS)[None, :], inside[:, None], 0)
    before = tl.cumsum(histogram, 1) <= rank[:, None]
    digit = tl.minimum(tl.sum(before.to(tl.int32), 1), 2**BITS - 1)  # past the last value, it spells NaN
    prefix = (prefix << BITS) | digit.to(prefix.dtype)
    rank -= tl.sum(tl.where(before, histogram, 0), 1)
    tl.debug_barrier()  # every warp has read the old ranks
    tl.store(ranks + cell, rank, inside)
    tl.store(longer + cell, prefix, inside)
    tl.store(values + cell, key_value(prefix), inside)  # right once the last digit is in


def select(X: Array, axis: int, ranks: Array, values: Array) -> Array:
    """Fills and returns `values`. The ranks may lie on either side, and one past the values gives NaN."""
    bits = 11 if size(X) // X.shape[axis] >= _LONG_COLUMN else 7
    tile = next(pieces(axis, X))[0].tile(tiles.MAP_AREA)
    selfcheck.require(_question, X, X.dtype, tile, bits)
    room = max(1, budget(X) // (ranks.shape[1] * 16 << bits))  # histograms, with as much again to spare
    for features in spans(X.shape[axis], room):
        _select(X[along(axis, X.ndim, features)], axis, ranks[features], values[features], tile, bits, room)
    return values


def _select(X: Array, axis: int, ranks: Array, values: Array, tile: Tile, bits: int, room: int) -> None:
    xp = launcher.device_of(X).xp
    n_features, n_ranks = ranks.shape
    parts = list(pieces(axis, X))
    n_copies = max(1, min(min(_COUNTERS, room) // n_features, parts[0][0].bands(tile)))
    key = np.dtype(np.uint32 if fits_float32(X.dtype) else np.uint64)
    prefixes, longer = xp.zeros(ranks.shape, key), xp.empty(ranks.shape, key)
    remaining = xp.array(ranks, np.int64, order="C")
    counts = xp.empty((n_copies, ranks.size, 2**bits), np.int64)
    cells = 2048 >> bits
    for shift in reversed(range(0, 8 * key.itemsize, bits)):
        counts.fill(0)
        for layout, (part,) in parts:
            launcher.launch(
                _count_digits, layout.programs(tile),
                part, prefixes, counts, shift, n_copies, n_ranks, *layout.sizes[1:], *layout.strides,
                ROWS=tile.rows, COLUMNS=tile.columns, BITS=bits, warps=8,
            )  # fmt: skip
        launcher.launch(
            _settle_digit, launcher.blocks(ranks.size, cells),
            counts, prefixes, longer, remaining, values, n_copies, n_ranks, ranks.size,
            CELLS=cells, BITS=bits, warps=8,
        )  # fmt: skip
        prefixes, longer = longer, prefixes


def _question(upload: selfcheck.Upload, dtype: np.dtype[Any], tile: Tile, bits: int) -> bool:
    values, axis = tile.example(dtype)
    n_features = values.shape[axis]
    middle = values.size // n_features // 2
    ranks = np.tile([middle, 0, middle + 1], (n_features, 1))
    X = upload(values)
    found = launcher.empty(X, ranks.shape, np.float64)
    _select(X, axis, ranks, found, tile, bits, _COUNTERS)
    return selfcheck.agrees(found, portable.order_statistics(values, axis, ranks))
