"""The passes of `portable/sparse.py`, which says what each of them returns."""

import math
from typing import Any

import numpy as np
from numba.extending import intrinsic

from ...._arrays.compressed import Compressed
from ...._arrays.core import Array
from ...._arrays.functions import SUM_LANES
from ...contracts import Terms
from ...portable.norms import HUGE, TINY
from ..jit import inlined, kernel
from ..pointers import INT, Pointer, at
from ..simd import (
    LANES,
    VECTOR,
    WIDTH,
    Lanes,
    load_up_to,
    maximum,
    minimum,
    splat,
    store,
    store_some,
)
from .jobs import JOB_ENTRIES, Lines, frozen, over_lines
from .rows import clear, fold

_NORMS = ("l1", "l2", "max")
_L1, _L2, _MAX = range(3)
_QUEUE = 512  # entries in one lane of a line. Sorting more by insertion would be slow.
_LOW_HALF = 2**32 - 1


def sparse_repeats(X: Compressed) -> bool:
    width = X.lines.shape[1]
    if width > 16 * len(X.values) + 2**20:  # a mark for each index would dwarf the matrix
        return NotImplemented
    marking = max(JOB_ENTRIES, 4 * width)
    return any(over_lines(X, lambda lines: _repeats(*lines[1:], np.zeros(width, np.int32)), marking))


@kernel
def _repeats(indices: Array, starts: Array, first: int, last: int, marks: Array) -> bool:
    index_of, last_seen, found = at(indices, 0), at(marks, 0), False
    for line in range(first, last):
        for entry in range(starts[line], starts[line + 1]):
            found |= last_seen[index_of[entry]] == line + 1
            last_seen[index_of[entry]] = line + 1
    return found


def sparse_gather(X: Compressed, axis: int, slots: Array, out: Array) -> None:
    over_lines(X, lambda lines: _gather(*lines, axis == X.major, frozen(slots, np.int32), out))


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
    factors = frozen(np.broadcast_to(factors, X.shape[axis]), np.float64)
    steps = axis == X.major, factors, terms.divisor is not None, *(terms.clip or (-np.inf, np.inf))
    over_lines(X, lambda lines: _scale(*lines, *steps, out))
    return out


@kernel
def _scale(
    values: Array, indices: Array, starts: Array, first: int, last: int,
    by_line: bool, factors: Array, divides: bool, low: float, high: float, out: Array,
) -> None:  # fmt: skip
    index_of, factor_of = at(indices, 0), at(factors, 0)
    if by_line:
        for line in range(first, last):
            for entry in range(starts[line], starts[line + 1], WIDTH):
                left = starts[line + 1] - entry
                _map(at(values, entry), left, splat(factor_of[line]), divides, low, high, at(out, entry))
        return
    for entry in range(starts[first], starts[last], WIDTH):
        left = starts[last] - entry
        places = at(index_of, entry)
        own = _look_up(factor_of, places, WIDTH) if left >= WIDTH else _look_up(factor_of, places, left - 1)
        _map(at(values, entry), left, own, divides, low, high, at(out, entry))


@intrinsic
def _look_up(_: Any, table: Any, places: Any, last: Any) -> Any:
    """Lane i is table[places[min(i, last)]]. Plain loads beat the gather instruction on most processors."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes, limit = VECTOR(None), arguments[2]
        for lane in map(limit.type, range(WIDTH)):
            within = builder.select(builder.icmp_signed("<", lane, limit), lane, limit)
            place = builder.load(builder.gep(arguments[1], [within]))
            lanes = builder.insert_element(lanes, builder.load(builder.gep(arguments[0], [place])), lane)
        return lanes

    return LANES(table, places, INT), generate


@inlined
def _map(
    values: Pointer, left: int, factors: Lanes, divides: bool, low: float, high: float, out: Pointer
) -> None:
    x = load_up_to(values, 0, left, 0.0)
    y = minimum(splat(high), maximum(splat(low), x / factors if divides else x * factors))
    if left >= WIDTH:
        store(out, 0, y)
    else:
        store_some(out, 0, left, y)


def sparse_lengths(X: Compressed, norm: str) -> tuple[None, Array]:
    lengths, sorts = np.empty(X.lines.shape[0]), not X.ascends and norm != "max"

    def measure(lines: Lines) -> bool:
        queues = np.empty(SUM_LANES, np.int64), np.empty((SUM_LANES * sorts, _QUEUE), np.int64)
        return _lengths(*lines, _NORMS.index(norm), np.empty(SUM_LANES), *queues, lengths)

    return (None, lengths) if all(over_lines(X, measure)) else NotImplemented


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
