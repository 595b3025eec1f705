"""Each query's smallest values, ties going to the first, with no sort of anything but the answer."""

from typing import Any, NamedTuple

import numpy as np
import triton
import triton.language as tl

from ..._arrays.core import Array
from . import launcher, selfcheck
from .elements import INF, sort_key, split_program

_RUN_BITS = 5  # a long line is first narrowed to its best runs of 32 values
_LINES, _BLOCK = 4, 256
_LONG_LINE = 2048
_MOST_COUNTED = 4096  # ordering by counting is quadratic


class Chosen(NamedTuple):
    """(lines, count) arrays."""

    values: Array
    labels: Array  # int64


@triton.jit
def _run_minima(
    values: tl.tensor, step: tl.tensor, width: tl.tensor, minima: tl.tensor, n_lines: tl.tensor,
    n_runs: tl.tensor, RUNS: tl.constexpr, RUN: tl.constexpr,
) -> None:  # fmt: skip
    cell = tl.program_id(0).to(tl.int64) * RUNS + tl.arange(0, RUNS)
    line, inside = cell // n_runs, cell < n_lines * n_runs
    column = (cell - line * n_runs)[:, None] * RUN + tl.arange(0, RUN)[None, :]
    found = tl.load(values + line[:, None] * step + column, inside[:, None] & (column < width), INF)
    tl.store(minima + cell, tl.min(found, 1), inside)


@triton.jit
def _candidates(
    line: tl.tensor, runs: tl.tensor, start: tl.tensor, length: tl.tensor, width: tl.tensor,
    run_bits: tl.tensor, GATHER: tl.constexpr, BLOCK: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:  # fmt: skip
    """A block of each line's values, their labels, and which of them exist."""
    position = start + tl.arange(0, BLOCK)[None, :] + tl.zeros(line.shape, tl.int64)
    label, exists = position, position < length
    if runs is not None:
        run = position >> run_bits
        label = ((tl.load(runs + run, exists, 0) - run) << run_bits) + position
    if GATHER:
        position, exists = label, exists & (label < width)
    return tl.load(line + position, exists, 0.0), label, exists


@triton.jit
def _choose(
    values: tl.tensor, step: tl.tensor, width: tl.tensor, n_lines: tl.tensor,
    runs: tl.tensor, n_runs: tl.tensor, run_bits: tl.tensor, length: tl.tensor,
    count: tl.tensor, chosen: tl.tensor, labels: tl.tensor,
    GATHER: tl.constexpr, LINES: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    KEY: tl.constexpr = tl.uint64 if values.dtype.element_ty == tl.float64 else tl.uint32
    number = tl.program_id(0).to(tl.int64) * LINES + tl.arange(0, LINES)[:, None]
    read = tl.minimum(number, n_lines - 1)
    line = values + read * step
    if runs is not None:
        runs += read * n_runs
    x, label, exists = _candidates(line, runs, 0, length, width, run_bits, GATHER, BLOCK)
    absent = tl.full((LINES, 1), 2**KEY.primitive_bitwidth - 1, KEY)
    leading = tl.where(exists, sort_key(x), absent)  # most lines have no more, and then stay in registers
    # Bisects for the largest cut with at most `count` keys below it, or for any with exactly `count`.
    # Moving each end to a key that exists makes for few steps, also among ties.
    cut, high, below = tl.zeros((LINES, 1), KEY), absent, tl.zeros((LINES, 1), tl.int32)
    while tl.max(((cut < high) & (below < count)).to(tl.int32)) > 0:
        middle = high - ((high - cut) >> 1)
        under = leading < middle
        smaller, left, right = (
            under.to(tl.int32),
            tl.where(under, leading, cut),
            tl.where(under, absent, leading),
        )
        for start in range(BLOCK, length, BLOCK):
            x, label, exists = _candidates(line, runs, start, length, width, run_bits, GATHER, BLOCK)
            key = tl.where(exists, sort_key(x), absent)
            under = key < middle
            smaller += under.to(tl.int32)
            left = tl.where(under & (key > left), key, left)
            right = tl.where(under | (key > right), right, key)
        trial = tl.sum(smaller, 1)[:, None]
        fits = trial <= count
        high = tl.where(fits, high, tl.max(left, 1)[:, None])
        cut, below = tl.where(fits, tl.min(right, 1)[:, None], cut), tl.where(fits, trial, below)
    ties_left, filled = (count - below).to(tl.int32), number * count
    for start in range(0, length, BLOCK):
        x, label, exists = _candidates(line, runs, start, length, width, run_bits, GATHER, BLOCK)
        key = sort_key(x)
        tied = (exists & (key == cut)).to(tl.int32)
        taken = ((exists & (key < cut)) | ((tied > 0) & (tl.cumsum(tied, 1) <= ties_left))).to(tl.int32)
        slot = filled + tl.cumsum(taken, 1) - 1
        tl.store(chosen + slot, x, (taken > 0) & (number < n_lines))
        tl.store(labels + slot, label, (taken > 0) & (number < n_lines))
        ties_left -= tl.sum(tied, 1)[:, None]
        filled += tl.sum(taken, 1)[:, None]


@triton.jit
def _order(
    values: tl.tensor, labels: tl.tensor, ordered: tl.tensor, ordered_labels: tl.tensor,
    count: tl.tensor, n_lines: tl.tensor, LINES: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Moves each value to the place given by the number of those that come before it."""
    positions, band = split_program(count, BLOCK)
    number = band.to(tl.int64) * LINES + tl.arange(0, LINES)[:, None]
    first, position = tl.minimum(number, n_lines - 1) * count, positions[None, :]
    inside = (position < count) & (number < n_lines)
    x = tl.load(values + first + position, inside, 0.0)
    place = tl.zeros((LINES, BLOCK), tl.int32)
    for start in range(0, count, BLOCK):
        rival = start + tl.arange(0, BLOCK)[None, None, :]
        y = tl.load(values + first[:, :, None] + rival, rival < count, INF)
        before = (y < x[:, :, None]) | ((y == x[:, :, None]) & (rival < position[:, :, None]))
        place += tl.sum(before.to(tl.int32), 2)
    tl.store(ordered + first + place, x, inside)
    tl.store(ordered_labels + first + place, tl.load(labels + first + position, inside, 0), inside)


def first_k(values: Array, k: int) -> Chosen:
    return in_order(smallest(launcher.device_of(values).xp.ascontiguousarray(values), k))


def smallest(values: Array, count: int, runs: Array | None = None) -> Chosen:
    """The `count` smallest of each line, in their own order. Lines are contiguous and hold no NaN.

    A label is a column. With `runs`, the columns stand for runs of consecutive labels, one run after another.
    """
    width = values.shape[1]
    narrowed = runs is None and width > max(_LONG_LINE, 2 * count << _RUN_BITS)
    selfcheck.require(_choice_question, values, values.dtype, narrowed, runs is not None)
    if narrowed:
        # They lie in the `count` runs with the smallest minima.
        return _chosen(values, count, smallest(_minima(values), count).labels, _RUN_BITS, gather=True)
    return _chosen(values, count, runs, 0 if runs is None else (width // runs.shape[1]).bit_length() - 1)


def _minima(values: Array) -> Array:
    n_lines, width = values.shape
    n_runs = launcher.blocks(width, 1 << _RUN_BITS)
    minima = launcher.empty(values, (n_lines, n_runs), values.dtype)
    launcher.launch(
        _run_minima, launcher.blocks(minima.size, 128),
        values, launcher.steps(values)[0], launcher.Hinted(width), minima, n_lines, n_runs,
        RUNS=128, RUN=1 << _RUN_BITS, warps=8,
    )  # fmt: skip
    return minima


def _chosen(values: Array, count: int, runs: Array | None, run_bits: int, gather: bool = False) -> Chosen:
    n_lines, width = values.shape
    n_runs = width if runs is None else runs.shape[1]
    found = Chosen(*(launcher.empty(values, (n_lines, count), each) for each in (values.dtype, np.int64)))
    launcher.launch(
        _choose, launcher.blocks(n_lines, _LINES),
        values, values.strides[0] // values.itemsize, width, n_lines,
        runs, n_runs, run_bits, n_runs << run_bits, count, *found,
        GATHER=gather, LINES=_LINES, BLOCK=_BLOCK, warps=8,
    )  # fmt: skip
    return found


def in_order(chosen: Chosen) -> Chosen:
    """Sorts each line by value. Equal values keep their order."""
    if chosen.values.shape[1] > _MOST_COUNTED:
        xp = launcher.device_of(chosen.values).xp
        order = xp.argsort(chosen.values + 0.0, axis=1, kind="stable")  # + 0.0 makes both zeros one
        return Chosen(*(xp.take_along_axis(each, order, axis=1) for each in chosen))
    selfcheck.require(_order_question, chosen.values)
    return _ordered(chosen)


def _ordered(chosen: Chosen) -> Chosen:
    n_lines, count = chosen.values.shape
    ordered = Chosen(*(launcher.empty(each, each.shape, each.dtype) for each in chosen))
    programs = launcher.blocks(count, 16) * launcher.blocks(n_lines, _LINES)
    launcher.launch(_order, programs, *chosen, *ordered, count, n_lines, LINES=_LINES, BLOCK=16)
    return ordered


def _choice_question(upload: selfcheck.Upload, dtype: np.dtype[Any], narrowed: bool, labelled: bool) -> bool:
    values = np.round(selfcheck.numbers((3, 300), dtype) / 8)  # with ties at the cut
    columns = np.sort(np.argsort(values, axis=1, kind="stable")[:, :5], axis=1)
    on_device = upload(values)
    if narrowed:
        runs = _chosen(_minima(on_device), 5, None, 0).labels
        found = _chosen(on_device, 5, runs, _RUN_BITS, gather=True)
    else:
        found = _chosen(
            on_device, 5, upload(np.tile(np.arange(1, 76), (3, 1))) if labelled else None, 2 * labelled
        )
    expected = np.take_along_axis(values, columns, axis=1), columns + 4 * labelled
    return all(map(selfcheck.agrees, found, expected))


def _order_question(upload: selfcheck.Upload) -> bool:
    values = np.round(selfcheck.numbers((3, 21), np.dtype(np.float64)) / 8)
    found = _ordered(Chosen(upload(values), upload(np.tile(np.arange(21), (3, 1)))))
    return all(map(selfcheck.agrees, found, (np.sort(values), np.argsort(values, kind="stable"))))
