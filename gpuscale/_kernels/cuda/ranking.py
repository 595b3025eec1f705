"""Each query's smallest values, ties going to the first, with no sort of anything but the answer."""

import math
from typing import Any, NamedTuple

import numpy as np
import triton
import triton.language as tl

from ..._arrays.core import Array
from . import launcher, selfcheck
from .elements import INF, key_value, sort_key, split_program

HELD = 512  # values that one warp keeps in its registers while it chooses among them
MOST_COUNTED = 4096  # ordering by counting is quadratic
_RUNS = (16, 64, 256, 1024)  # a long line is first narrowed to its best runs of so many values
_MINIMA_AREA = 4096


class Chosen(NamedTuple):
    values: Array  # (lines, count)
    labels: Array  # the same, in int64
    cuts: Array  # for each line, the smallest value left out, in float64; infinity if there is none


@triton.jit
def _run_minima(
    values: tl.tensor, step: tl.tensor, width: tl.tensor, minima: tl.tensor, n_runs: tl.tensor,
    RUNS: tl.constexpr, RUN: tl.constexpr,
) -> None:  # fmt: skip
    runs, line = split_program(n_runs, RUNS)
    column = runs[:, None] * RUN + tl.arange(0, RUN)[None, :]
    found = tl.load(values + line * step + column, column < width, INF)
    tl.store(minima + line * n_runs + runs, tl.min(found, 1), runs < n_runs)


@triton.jit
def _candidates(
    line: tl.tensor, width: tl.tensor, runs: tl.tensor, run_bits: tl.tensor, length: tl.tensor,
    start: tl.tensor, GATHER: tl.constexpr, BLOCK: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:  # fmt: skip
    """A block of the line's values, their labels, and which of them exist."""
    position = start + tl.arange(0, BLOCK)
    label, exists = position.to(tl.int64), position < length
    if runs is not None:
        run = position >> run_bits
        label += (tl.load(runs + run, exists, 0) - run) << run_bits
    if GATHER:
        exists &= label < width
    return tl.load(line + (label if GATHER else position), exists, 0.0), label, exists


@triton.jit
def choose(
    line: tl.tensor, width: tl.tensor, runs: tl.tensor, run_bits: tl.tensor, length: tl.tensor,
    count: tl.tensor, chosen: tl.tensor, labels: tl.tensor, GATHER: tl.constexpr, HELD: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Stores the `count` smallest of `length` values in their own order, and returns the smallest left out.

    A value's label is its position. With `runs`, positions stand for runs of consecutive labels, one run
    after another. With GATHER too, the line is read at the labels, of which it has `width`.
    """
    KEY: tl.constexpr = tl.uint64 if line.dtype.element_ty == tl.float64 else tl.uint32
    BLOCK: tl.constexpr = HELD // 4
    length, count, run_bits = tl.cast(length, tl.int32), tl.cast(count, tl.int32), tl.cast(run_bits, tl.int32)
    absent = tl.full((), 2**KEY.primitive_bitwidth - 1, KEY)
    leading, _, held = _candidates(line, width, runs, run_bits, length, 0, GATHER, HELD)
    leading = tl.where(held, sort_key(leading), absent)  # most lines have no more
    # Bisects for the largest cut with at most `count` keys below it. Moving each end to a key that exists
    # makes for few steps, also among ties.
    cut, high, below = tl.full((), 0, KEY), absent, 0
    while (cut < high) & (below < count):
        middle = high - ((high - cut) >> 1)
        trial, left, right = _split(leading, middle, cut, absent)
        for start in range(HELD, length, BLOCK):
            x, label, exists = _candidates(line, width, runs, run_bits, length, start, GATHER, BLOCK)
            more, left, right = _split(tl.where(exists, sort_key(x), absent), middle, left, right)
            trial += more
        fits = trial <= count
        high, cut, below = (
            tl.where(fits, high, left),
            tl.where(fits, right, cut),
            tl.where(fits, trial, below),
        )
    ties_left, filled = count - below, 0
    for start in range(0, length, BLOCK):
        x, label, exists = _candidates(line, width, runs, run_bits, length, start, GATHER, BLOCK)
        under, tied = exists & (sort_key(x) < cut), exists & (sort_key(x) == cut)
        marks = under.to(tl.int32) + (tied.to(tl.int32) << 16)  # two counts in one sum
        so_far, total = tl.cumsum(marks, 0), tl.sum(marks, 0)
        taken = under | (tied & (so_far >> 16 <= ties_left))
        slot = filled + (so_far & 0xFFFF) + tl.minimum(so_far >> 16, ties_left) - 1
        tl.store(chosen + slot, x, taken)
        tl.store(labels + slot, label, taken)
        ties = tl.minimum(total >> 16, ties_left)
        filled, ties_left = filled + (total & 0xFFFF) + ties, ties_left - ties
    tl.debug_barrier()  # other threads may now read what was stored
    return tl.where(cut == absent, INF, key_value(cut))


@triton.jit
def _split(
    keys: tl.tensor, middle: tl.tensor, left: tl.tensor, right: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """How many keys lie below `middle`, and the nearest on each side of it, if nearer than those given."""
    under = keys < middle
    left = tl.maximum(left, tl.max(tl.where(under, keys, left), 0))
    return tl.sum(under.to(tl.int32), 0), left, tl.minimum(right, tl.min(tl.where(under, right, keys), 0))


@triton.jit
def _choose(
    values: tl.tensor, step: tl.tensor, width: tl.tensor, minima: tl.tensor, n_runs: tl.tensor,
    run_bits: tl.tensor, runs: tl.tensor, count: tl.tensor, chosen: tl.tensor, labels: tl.tensor,
    cuts: tl.tensor, HELD: tl.constexpr,
) -> None:  # fmt: skip
    number = tl.program_id(0).to(tl.int64)
    line, chosen, labels = values + number * step, chosen + number * count, labels + number * count
    if minima is None:
        cut = choose(line, width, None, 0, width, count, chosen, labels, False, HELD)
    else:  # the smallest values lie in the `count` runs with the smallest minima
        runs += number * count
        cut = choose(minima + number * n_runs, n_runs, None, 0, n_runs, count, chosen, runs, False, HELD)
        within = choose(line, width, runs, run_bits, count << run_bits, count, chosen, labels, True, HELD)
        cut = tl.minimum(cut, within)
    tl.store(cuts + number, cut)


@triton.jit
def store_in_order(
    values: tl.tensor, labels: tl.tensor, count: tl.tensor, position: tl.tensor,
    ordered: tl.tensor, ordered_labels: tl.tensor, kept: tl.tensor,
) -> None:  # fmt: skip
    """Moves each value at `position` to the place given by how many come before it, if under `kept`."""
    x = tl.load(values + position, position < count, 0.0)
    before = tl.zeros((position.shape[0], 16), tl.int32)
    for start in range(0, count, 16):
        rival = start + tl.arange(0, 16)[None, :]
        y = tl.load(values + rival, rival < count, INF)
        before += ((y < x[:, None]) | ((y == x[:, None]) & (rival < position[:, None]))).to(tl.int32)
    place = tl.sum(before, 1)
    wanted = (position < count) & (place < kept)
    tl.store(ordered + place, x, wanted)
    tl.store(ordered_labels + place, tl.load(labels + position, wanted, 0), wanted)


@triton.jit
def _order(
    values: tl.tensor, labels: tl.tensor, ordered: tl.tensor, ordered_labels: tl.tensor, count: tl.tensor
) -> None:
    position, line = split_program(count, 16)
    first = line * count
    store_in_order(
        values + first, labels + first, count, position, ordered + first, ordered_labels + first, count
    )


def warps_for(length: int) -> int:
    """One warp chooses with no barrier, which makes up for reading a few blocks again at every step."""
    return 1 if length <= 4 * HELD else 8


def run_for(width: int, count: int) -> int:
    """Gives about as many minima as there are values in the best runs. 1 if the line is short."""
    if width <= max(4 * HELD, 2 * count * _RUNS[0]):
        return 1
    return min(_RUNS, key=lambda each: abs(math.log(each * each * count / width)))


def first_k(values: Array, k: int) -> tuple[Array, Array]:
    return in_order(*smallest(launcher.device_of(values).xp.ascontiguousarray(values), k)[:2])


def smallest(values: Array, count: int) -> Chosen:
    """The `count` smallest of each line, in their own order, and their columns. Lines are contiguous."""
    width = values.shape[1]
    run = run_for(width, count)
    longest = max(width // run, count * run)
    selfcheck.require(_choice_question, values, values.dtype, run, warps_for(longest))
    return _chosen(values, count, run, warps_for(longest))


def _chosen(values: Array, count: int, run: int, warps: int) -> Chosen:
    n_lines, width = values.shape
    n_runs, step, minima, runs = launcher.blocks(width, run), launcher.steps(values)[0], None, None
    if run > 1:
        minima = launcher.empty(values, (n_lines, n_runs), values.dtype)
        runs = launcher.empty(values, (n_lines, count), np.int64)
        launcher.launch(
            _run_minima, n_lines * launcher.blocks(n_runs, _MINIMA_AREA // run),
            values, step, launcher.Hinted(width), minima, n_runs, RUNS=_MINIMA_AREA // run, RUN=run, warps=8,
        )  # fmt: skip
    found = Chosen(
        launcher.empty(values, (n_lines, count), values.dtype),
        launcher.empty(values, (n_lines, count), np.int64),
        launcher.empty(values, (n_lines,), np.float64),
    )
    launcher.launch(
        _choose, n_lines, values, int(step), width, minima, n_runs, run.bit_length() - 1, runs, count, *found,
        HELD=HELD * warps, warps=warps,
    )  # fmt: skip
    return found


def in_order(values: Array, labels: Array) -> tuple[Array, Array]:
    """Sorts each line by value. Equal values keep their order."""
    if values.shape[1] > MOST_COUNTED:
        xp = launcher.device_of(values).xp
        order = xp.argsort(values + 0.0, axis=1, kind="stable")  # + 0.0 makes both zeros one
        return xp.take_along_axis(values, order, axis=1), xp.take_along_axis(labels, order, axis=1)
    selfcheck.require(_order_question, values)
    return _ordered(values, labels)


def _ordered(values: Array, labels: Array) -> tuple[Array, Array]:
    n_lines, count = values.shape
    ordered, moved = (launcher.empty(each, each.shape, each.dtype) for each in (values, labels))
    launcher.launch(
        _order, launcher.blocks(count, 16) * n_lines, values, labels, ordered, moved, count, warps=1
    )
    return ordered, moved


def _choice_question(upload: selfcheck.Upload, dtype: np.dtype[Any], run: int, warps: int) -> bool:
    values = np.round(selfcheck.numbers((3, HELD * warps + 6 * run + 3), dtype) / 8)  # with ties at the cut
    columns = np.sort(np.argsort(values, axis=1, kind="stable")[:, :5], axis=1)
    expected = np.take_along_axis(values, columns, axis=1), columns, np.sort(values)[:, 5]
    return all(map(selfcheck.agrees, _chosen(upload(values), 5, run, warps), expected))


def _order_question(upload: selfcheck.Upload) -> bool:
    values = np.round(selfcheck.numbers((3, 21), np.dtype(np.float64)) / 8)
    found = _ordered(upload(values), upload(np.tile(np.arange(21), (3, 1))))
    return all(map(selfcheck.agrees, found, (np.sort(values), np.argsort(values, kind="stable"))))
