"""Order statistics of columns. Long columns are read once, and short ones by radix selection.

A sample brackets each wanted rank between two values. One pass counts what lies below each bracket, and lists
the few values inside it. The counts then show where in that list the rank lies, or that the sample misled.
"""

import math
from typing import Any

import numpy as np
import triton
import triton.language as tl

from ..._arrays.core import Array
from ..._arrays.memory import along, budget, size, spans
from ..portable import selection as portable
from . import launcher, radix, selfcheck, tiles
from .elements import fits_float32, load_or_nan, locate, split_program
from .layout import Layout, Tile, pieces

LONG_COLUMN, MANY_VALUES = 2**16, 2**24  # below either, the launches cost more than the passes that they save
_BRACKETS = tl.constexpr(3)  # a median and two quantiles
_LARGEST_SAMPLE = 2**18
_DEVIATIONS = 5  # each end of a bracket is on the wrong side once in three million times
_LISTS = 2048  # to spread the atomic additions over, where there are fewer features
_TILE_AREA = 512


@triton.jit
def _sample(
    X: tl.tensor, out: tl.tensor, n_outer: tl.tensor, n_inner: tl.tensor, n_features: tl.tensor,
    x_outer: tl.tensor, x_inner: tl.tensor, x_feature: tl.tensor, n_taken: tl.tensor,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """Steps of the golden ratio spread evenly, over sorted and over periodic data."""
    features, band = split_program(n_features, COLUMNS)
    feature, number = features[None, :], band.to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    share = ((number * 0x9E3779B9) & 0xFFFFFFFF).to(tl.float64) * 2.0**-32
    sample = (share * tl.cast(n_outer * n_inner, tl.float64)).to(tl.int64)
    at = X + sample // n_inner * x_outer + sample % n_inner * x_inner + feature * x_feature
    inside = (number < n_taken) & (feature < n_features)
    tl.store(out + number * n_features + feature, load_or_nan(at, inside, out.dtype.element_ty), inside)


@triton.jit
def _sift(
    X: tl.tensor, ends: tl.tensor, counts: tl.tensor, lists: tl.tensor, lengths: tl.tensor, room: tl.tensor,
    n_copies: tl.tensor, n_parts: tl.tensor, n_outer: tl.tensor, n_inner: tl.tensor, n_features: tl.tensor,
    x_outer: tl.tensor, x_inner: tl.tensor, x_feature: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """Lists the values strictly inside any of a feature's brackets, so that ties at the ends take no room.

    For each bracket it counts the values below it, the unlisted ones up to its low end, and all of them up
    to its high end.
    """
    DTYPE: tl.constexpr = lists.dtype.element_ty
    features, part = split_program(n_features, COLUMNS)
    feature, own = features[None, :], tl.minimum(features, n_features - 1)[None, :]
    lows = ()  # type: tuple[tl.tensor, ...]
    highs, tallies = lows, lows
    for bracket in tl.static_range(_BRACKETS):
        at = ends + (own * _BRACKETS + bracket) * 2
        lows += (tl.load(at).to(DTYPE),)
        highs += (tl.load(at + 1).to(DTYPE),)
        tallies += (tl.zeros((ROWS, COLUMNS), tl.int32),) * 3
    cell = tl.broadcast_to(part % n_copies * n_features + own, (ROWS, COLUMNS))
    n_bands = (n_outer * tl.cdiv(n_inner, ROWS)).to(tl.int32)
    for band in tl.range(part, n_bands, n_parts.to(tl.int32), num_stages=4):
        outer, inner = locate(band, n_inner, ROWS)
        inside = (inner < n_inner) & (feature < n_features)
        x = load_or_nan(X + outer * x_outer + inner * x_inner + feature * x_feature, inside, DTYPE)
        listed = tl.zeros((ROWS, COLUMNS), tl.int1)
        for each in tl.static_range(_BRACKETS):
            listed |= (x > lows[each]) & (x < highs[each])
        slot = tl.atomic_add(lengths + cell, 1, listed, sem="relaxed")
        updated = ()  # type: tuple[tl.tensor, ...]
        for each in tl.static_range(_BRACKETS):
            updated += (
                tallies[3 * each] + (x < lows[each]).to(tl.int32),
                tallies[3 * each + 1] + ((x <= lows[each]) & ~listed).to(tl.int32),
                tallies[3 * each + 2] + (x <= highs[each]).to(tl.int32),
            )
        tallies = updated
        tl.store(lists + cell * room + slot, x, listed & (slot < room))
    for which in tl.static_range(3 * _BRACKETS):
        total = tl.sum(tallies[which], 0).to(tl.int64)
        tl.atomic_add(
            counts + features * (3 * _BRACKETS) + which, total, features < n_features, sem="relaxed"
        )


def order_statistics(X: Array, axis: int, ranks: Array) -> Array:
    if ranks.shape[1] > portable.FEW_RANKS:  # each rank has a histogram of its own
        return NotImplemented
    values = launcher.empty(X, ranks.shape, np.float64)
    n_samples, (layout, _), *others = size(X) // X.shape[axis], *pieces(axis, X)
    n_taken = sample_size(n_samples)
    # The lists with their spare room, the sample, and the histograms, all in the widest dtype.
    bytes_each = 8 * (2 * listed_values(n_samples, n_taken) + n_taken) + 2**19
    together = budget(X) // 2 // bytes_each if LONG_COLUMN <= n_samples < 2**31 else 0
    if others or not together or size(X) < MANY_VALUES or not _are_pairs(ranks):
        return radix.select(X, axis, ranks, values)
    tile = layout.tile(_TILE_AREA)
    selfcheck.require(_question, X, X.dtype, tile)
    for features in spans(X.shape[axis], together):
        part = X[along(axis, X.ndim, features)]
        if not _by_brackets(part, axis, ranks[features], values[features], tile, n_taken):
            radix.select(part, axis, ranks[features], values[features])
    return values


def _are_pairs(ranks: Array) -> bool:
    """Whether the ranks are those below three positions, and then those above them."""
    return ranks.shape[1] == 2 * _BRACKETS.value and bool((abs(np.subtract(*np.hsplit(ranks, 2))) <= 1).all())


def sample_size(n_samples: int) -> int:
    return min(_LARGEST_SAMPLE, n_samples // 16)


def listed_values(n_samples: int, n_taken: int) -> int:
    """About how many values would lie in the brackets if each were as wide as the median's."""
    return int(_BRACKETS.value * n_samples * (_DEVIATIONS * math.sqrt(n_taken) + 6) / max(1, n_taken))


def _bracket_ends(X: Array, layout: Layout, tile: Tile, wanted: Array, n_taken: int) -> Array:
    """(features, brackets, 2) values that most likely enclose those at the wanted ranks."""
    xp, n_features = launcher.device_of(X).xp, len(wanted)
    sample = xp.empty((n_taken, n_features), np.float32 if fits_float32(X.dtype) else np.float64)
    launcher.launch(
        _sample, launcher.blocks(n_taken, tile.rows) * launcher.blocks(n_features, tile.columns),
        X, sample, *layout.sizes, *layout.strides, n_taken, ROWS=tile.rows, COLUMNS=tile.columns,
    )  # fmt: skip
    shares = wanted / (size(X) // n_features)
    margins = _DEVIATIONS * np.sqrt(n_taken * shares * (1 - shares)) + 2
    ranks = np.floor(n_taken * shares + margins * [-1, 1]).reshape(n_features, -1)
    ends = radix.select(sample, 1, ranks.clip(min=0), xp.empty(ranks.shape))
    # Beyond the sample's first value and its last, a bracket is open.
    return xp.where(xp.asarray(ranks < 0), -np.inf, xp.fmin(ends, np.inf)).reshape(wanted.shape)


def _by_brackets(X: Array, axis: int, ranks: Array, values: Array, tile: Tile, n_taken: int) -> bool:
    """Fills `values`, or says that a rank lay outside its bracket or that a list overflowed."""
    device, (layout, _), n_features = launcher.device_of(X), next(pieces(axis, X)), len(ranks)
    xp, wanted = device.xp, np.stack(np.hsplit(ranks, 2), axis=2)
    ends = _bracket_ends(X, layout, tile, wanted, n_taken)

    across = launcher.blocks(n_features, tile.columns)
    n_parts = min(layout.bands(tile), launcher.blocks(2 * tiles.WAVES * device.processors, across)) | 1
    listed = listed_values(size(X) // n_features, n_taken)
    n_copies = max(1, min(_LISTS // n_features, n_parts // 8, listed // 4096))
    room = 3 * listed // (2 * n_copies)
    lengths = xp.zeros((n_copies, n_features), np.int32)
    lists = xp.full((*lengths.shape, room), np.nan, np.float32 if fits_float32(X.dtype) else np.float64)
    counts = xp.zeros((n_features, _BRACKETS.value, 3), np.int64)
    launcher.launch(
        _sift, n_parts * across, X, ends, counts, lists, lengths, room, n_copies, n_parts,
        *layout.sizes, *layout.strides, ROWS=tile.rows, COLUMNS=tile.columns,
    )  # fmt: skip

    wanted, (low, high) = xp.asarray(wanted), xp.split(ends, 2, axis=2)
    below, skipped, up_to_high = xp.split(counts, 3, axis=2)
    within = (wanted - skipped).reshape(n_features, -1)
    found = radix.select(lists, 1, xp.maximum(within, 0), xp.empty(within.shape))
    # A rank that falls outside its bracket's share of the list is among the ties at an end.
    found = xp.fmax(xp.fmin(xp.where(within < 0, -np.inf, found).reshape(wanted.shape), high), low)
    found = xp.where(wanted < up_to_high, found, np.nan)
    values.reshape(n_features, 2, -1)[...] = found.swapaxes(1, 2)
    missed = (wanted < below) | ((wanted >= up_to_high) & (high < np.inf))
    return not (missed.any() | (lengths > room).any())


def _question(upload: selfcheck.Upload, dtype: np.dtype[Any], tile: Tile) -> bool:
    values, axis = tile.example(dtype)
    n_features = values.shape[axis]
    ranks = np.tile(np.array([0, 1, 2, 0, 1, 2]) * (values.size // n_features - 2) // 2, (n_features, 1))
    ranks[:, 3:5] += 1
    found = launcher.empty(X := upload(values), ranks.shape, np.float64)
    done = _by_brackets(X, axis, ranks, found, tile, values.size // n_features // 2)
    return done and selfcheck.agrees(found, portable.order_statistics(values, axis, ranks))
