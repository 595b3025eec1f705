"""The passes of `portable/sparse.py`, which says what each of them returns."""

import math
from collections.abc import Callable
from typing import TypeAlias, TypeVar

import numpy as np

from ...._arrays.compressed import Compressed
from ...._arrays.core import Array
from ...._arrays.functions import SUM_LANES
from ...contracts import Terms
from ...portable.norms import HUGE, TINY
from .. import threads
from ..jit import inlined, kernel
from ..pointers import Pointer, at
from .rows import clear, fold

Result = TypeVar("Result")
Lines: TypeAlias = tuple[Array, Array, Array, int, int]  # values, indices, starts, and a range of lines
_JOB_ENTRIES = 2**18
_NORMS = ("l1", "l2", "max")
_L1, _L2, _MAX = range(3)
_QUEUE = 512  # entries in one lane of a line. Sorting more by insertion would be slow.
_LOW_HALF = 2**32 - 1
_NOTHING = np.empty(0)


def _frozen(array: Array, dtype: type | None = None) -> Array:
    """Numba compiles anew for each layout, and for read-only arrays. So kernels get only the one kind."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


def _over_lines(X: Compressed, job: Callable[[Lines], Result], entries: int = _JOB_ENTRIES) -> list[Result]:
    """Shares the lines out among the threads, in jobs of about so many entries."""
    arrays = _frozen(X.values), _frozen(X.lines.columns), _frozen(X.lines.starts, np.int64)
    n_lines, n_jobs = X.lines.shape[0], max(1, round(len(X.values) / entries))
    edges = [0, *np.searchsorted(arrays[2], np.arange(1, n_jobs) * len(X.values) // n_jobs).tolist(), n_lines]
    return threads.each(lambda number: job((*arrays, edges[number], edges[number + 1])), range(n_jobs))


def sparse_repeats(X: Compressed) -> bool:
    width = X.lines.shape[1]
    if width > 16 * len(X.values) + 2**20:  # a mark for each index would dwarf the matrix
        return NotImplemented
    marking = max(_JOB_ENTRIES, 4 * width)
    return any(_over_lines(X, lambda lines: _repeats(*lines[1:], np.zeros(width, np.int32)), marking))


@kernel
def _repeats(indices: Array, starts: Array, first: int, last: int, marks: Array) -> bool:
    index_of, last_seen, found = at(indices, 0), at(marks, 0), False
    for line in range(first, last):
        for entry in range(starts[line], starts[line + 1]):
            found |= last_seen[index_of[entry]] == line + 1
            last_seen[index_of[entry]] = line + 1
    return found


def sparse_sums(X: Compressed, axis: int, weights: Array | None) -> Array:
    each = _frozen(_NOTHING if weights is None else weights)

    def add_up(lines: Lines) -> Array:
        sums = np.zeros((X.shape[axis], 6))
        _sums(*lines, axis == X.major, each, sums)
        return sums

    # Each job has sums of its own, which must stay small beside its entries. Threads do not change the jobs.
    return merged(_over_lines(X, add_up, max(_JOB_ENTRIES, 8 * X.shape[axis]))).T


def merged(parts: list[Array]) -> Array:
    for part in parts[1:]:
        _merge(parts[0], part)
    return parts[0]


@kernel
def _sums(
    values: Array, indices: Array, starts: Array, first: int, last: int,
    by_line: bool, weights: Array, sums: Array,
) -> None:  # fmt: skip
    value_of, index_of, weight_of, weighted = at(values, 0), at(indices, 0), at(weights, 0), len(weights) > 0
    if not (by_line or weighted):  # one loop, whose end a processor foresees
        for entry in range(starts[first], starts[last]):
            _add(at(sums, 6 * index_of[entry]), np.float64(value_of[entry]), 1.0)
        return
    for line in range(first, last):
        for entry in range(starts[line], starts[line + 1]):
            index = np.int64(index_of[entry])
            feature, sample = (line, index) if by_line else (index, line)
            _add(at(sums, 6 * feature), np.float64(value_of[entry]), weight_of[sample] if weighted else 1.0)


@inlined
def _add(sums: Pointer, value: float, weight: float) -> None:
    sums[0] += weight
    if value != value or weight == 0:
        sums[1] += weight
    else:
        sums[2] += value * weight
        sums[3] += value * weight * value
        sums[4], sums[5] = min(sums[4], value), max(sums[5], value)


@kernel
def _merge(total: Array, more: Array) -> None:
    for feature in range(len(total)):
        own, other = at(total, 6 * feature), at(more, 6 * feature)
        for which in range(4):
            own[which] += other[which]
        own[4], own[5] = min(own[4], other[4]), max(own[5], other[5])


def sparse_gather(X: Compressed, axis: int, slots: Array, out: Array) -> None:
    _over_lines(X, lambda lines: _gather(*lines, axis == X.major, _frozen(slots, np.int32), out))


@kernel
def _gather(
    values: Array,
    indices: Array,
    starts: Array,
    first: int,
    last: int,
    by_line: bool,
    slots: Array,
    out: Array,
) -> None:
    value_of, index_of, slot_of, cells = at(values, 0), at(indices, 0), at(slots, 0), at(out, 0)
    samples = out.shape[1]
    for line in range(first, last):
        if not by_line:
            for entry in range(starts[line], starts[line + 1]):
                cells[slot_of[index_of[entry]] * samples + line] = value_of[entry]
        elif slot_of[line] > 0:
            for entry in range(starts[line], starts[line + 1]):
                cells[slot_of[line] * samples + index_of[entry]] = value_of[entry]


def sparse_scale(X: Compressed, terms: Terms, axis: int, dtype: str, out: Array | None) -> Array:
    factors: Array = terms.gain if terms.divisor is None else terms.divisor
    is_usual = terms.before is None and terms.after is None and (terms.gain is None or terms.divisor is None)
    if not (is_usual and dtype in ("float32", "float64") and (out is None or out.flags.c_contiguous)):
        return NotImplemented
    out = np.empty(len(X.values), dtype) if out is None else out
    factors = _frozen(np.broadcast_to(factors, X.shape[axis]), np.float64)
    steps = axis == X.major, factors, terms.divisor is not None, *(terms.clip or (-np.inf, np.inf))
    _over_lines(X, lambda lines: _scale(*lines, *steps, out))
    return out


@kernel
def _scale(
    values: Array, indices: Array, starts: Array, first: int, last: int,
    by_line: bool, factors: Array, divides: bool, low: float, high: float, out: Array,
) -> None:  # fmt: skip
    value_of, index_of, factor_of, scaled = at(values, 0), at(indices, 0), at(factors, 0), at(out, 0)
    if by_line:
        for line in range(first, last):
            for entry in range(starts[line], starts[line + 1]):
                scaled[entry] = _mapped(value_of[entry], factor_of[line], divides, low, high)
    else:
        for entry in range(starts[first], starts[last]):
            scaled[entry] = _mapped(value_of[entry], factor_of[index_of[entry]], divides, low, high)


@inlined
def _mapped(value: float, factor: float, divides: bool, low: float, high: float) -> float:
    y = np.float64(value) / factor if divides else np.float64(value) * factor
    return low if y < low else high if y > high else y


def sparse_lengths(X: Compressed, norm: str) -> tuple[None, Array]:
    lengths, sorts = np.empty(X.lines.shape[0]), not X.ascends and norm != "max"

    def measure(lines: Lines) -> bool:
        queues = np.empty(SUM_LANES, np.int64), np.empty((SUM_LANES * sorts, _QUEUE), np.int64)
        return _lengths(*lines, _NORMS.index(norm), np.empty(SUM_LANES), *queues, lengths)

    return (None, lengths) if all(_over_lines(X, measure)) else NotImplemented


@kernel
def _lengths(
    values: Array, indices: Array, starts: Array, first: int, last: int,
    norm: int, spare: Array, counts: Array, queues: Array, out: Array,
) -> bool:  # fmt: skip
    """Gives up, with False, on a line that would have to be rescaled or is too long to sort here."""
    value_of, index_of, lanes, sorts = at(values, 0), at(indices, 0), at(spare, 0), len(queues) > 0
    for line in range(first, last):
        clear(lanes)
        largest, start, stop = 0.0, starts[line], starts[line + 1]
        if sorts and not _queue_up(index_of, start, stop, at(counts, 0), at(queues, 0)):
            return False
        for entry in range(start, stop):
            lane = index_of[entry] & (SUM_LANES - 1)
            source = entry
            if sorts:  # the lane's next in order takes this entry's turn
                source = start + (at(queues, 0)[counts[lane] * SUM_LANES + lane] & _LOW_HALF)
                counts[lane] += 1
            magnitude = abs(np.float64(value_of[source]))
            size = float(magnitude) if magnitude < np.inf else 0.0
            largest = max(largest, size)
            lanes[lane] += size * size if norm == _L2 else size
        if largest > HUGE or 0 < largest < TINY:
            return False
        out[line] = largest if norm == _MAX else fold(lanes) if norm == _L1 else math.sqrt(fold(lanes))
    return True


@inlined
def _queue_up(indices: Pointer, start: int, stop: int, counts: Pointer, queues: Pointer) -> bool:
    """Sorts each lane's entries by insertion, as (index, place in the line). It leaves `counts` at 0."""
    for lane in range(SUM_LANES):
        counts[lane] = 0
    for entry in range(start, stop):
        lane, key = indices[entry] & (SUM_LANES - 1), (np.int64(indices[entry]) << 32) + entry - start
        if counts[lane] == _QUEUE:
            return False
        place = counts[lane] * SUM_LANES + lane
        counts[lane] += 1
        while place >= SUM_LANES and queues[place - SUM_LANES] > key:
            queues[place], place = queues[place - SUM_LANES], place - SUM_LANES
        queues[place] = key
    for lane in range(SUM_LANES):
        counts[lane] = 0
    return True
