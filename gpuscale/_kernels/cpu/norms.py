"""Scaling vectors to unit length, summed in the order of `ordered_sum`."""

from functools import partial
from itertools import product
from typing import Any

import numpy as np

from ..._arrays.core import Array, dtype_name
from ..._arrays.functions import SUM_LANES
from ..._arrays.memory import spans
from ..portable.norms import HUGE, RESCALE, SHRINK, TINY, VAST
from . import threads
from .elements import supported
from .jit import inlined, kernel, routine
from .layout import TASK, Dense, map_dense
from .pointers import Pointer, at, prefetch
from .simd import (
    WIDTH,
    Lanes,
    absolute,
    at_most,
    if_less,
    load,
    load_some,
    load_up_to,
    lowest_bit,
    max_of,
    maximum,
    padded,
    root,
    splat,
    store,
    store_some,
    sum_of,
)

_L1, _L2, _MAX = range(3)
_STRIP = 1024  # vectors measured together when they lie side by side
_HALVINGS = SUM_LANES.bit_length() - 1
# A total between these had no NaN or infinity in it, and needs no rescaling.
_PLAIN_LOW, _PLAIN_HIGH = 1e-100, 1e100


def normalize(X: Array, norm: str, axis: int, dtype: str, out: Array | None) -> Array:
    found = normalize_and_vouch(X, norm, axis, dtype, out)
    return found if found is NotImplemented else found[0]


def normalize_and_vouch(X: Array, norm: str, axis: int, dtype: str, out: Array | None) -> tuple[Array, bool]:
    if not supported(dtype_name(X.dtype), dtype):
        return NotImplemented
    kind = ("l1", "l2", "max").index(norm)
    finite: list[bool] = []  # for each job
    return map_dense(partial(_fill, kind, X.dtype == np.float64, finite), X, axis, dtype, out), all(finite)


def _fill(kind: int, rescale: bool, finite: list[bool], view: Dense, out: Array) -> None:
    flat, outer, features, inner = view
    workers = threads.count() if flat.size > TASK // 8 else 1
    # Rounded up, or the vectors left over would make a job of their own.
    vectors = -(-min(TASK, max(TASK // 8, -(-flat.size // workers))) // features)

    def scale(job: tuple[slice, slice]) -> bool:
        rows, within = job
        scratch = np.empty((_HALVINGS + 2) * _STRIP if inner > 1 else 2 * WIDTH)
        return _normalize(
            flat,
            out,
            features,
            inner,
            rows.start,
            rows.stop,
            within.start,
            within.stop,
            kind,
            rescale,
            scratch,
        )

    across = min(
        max(_STRIP, vectors - vectors % _STRIP),
        padded(-(-inner // workers)) if vectors < outer * inner else inner,
    )
    finite += threads.each(scale, list(product(spans(outer, vectors // inner), spans(inner, across))))


@inlined
def _add(total: Lanes, values: Lanes, unit: Any, kind: int) -> Lanes:
    """With None for `unit`, the values are taken to be plain."""
    if unit is not None:
        values = if_less(absolute(values), splat(np.inf), values, splat(0.0)) * unit
    elif kind == _MAX:  # a maximum would hide NaN
        values = if_less(absolute(values), splat(np.inf), values, splat(np.inf))
    return _combine(total, values * values if kind == _L2 else absolute(values), kind)


@inlined
def _are_plain(totals: Lanes) -> bool:
    return at_most(splat(_PLAIN_LOW), totals) & at_most(totals, splat(_PLAIN_HIGH)) == 2**WIDTH - 1


@inlined
def _are_finite(totals: Lanes) -> bool:
    """Whether no NaN or infinity went into these totals. Huge values also give False."""
    return at_most(totals, splat(_PLAIN_HIGH)) == 2**WIDTH - 1


@inlined
def _combine(a: Lanes, b: Lanes, kind: int) -> Lanes:
    return maximum(a, b) if kind == _MAX else a + b


@inlined
def _unit(largest: Lanes) -> Lanes:
    small = if_less(
        largest, splat(TINY), if_less(splat(0.0), largest, splat(RESCALE), splat(1.0)), splat(1.0)
    )
    large = if_less(splat(VAST), largest, splat(1 / RESCALE), splat(SHRINK))
    return if_less(splat(HUGE), largest, large, small)


@inlined
def _factor(total: Lanes, kind: int, out: Array) -> Lanes:
    """The norm for a float64 output, and its reciprocal for a narrower one."""
    length = if_less(splat(0.0), total, root(total) if kind == _L2 else total, splat(1.0))
    return length if out.itemsize == 8 else splat(1.0) / length


@inlined
def _write(out: Array, index: int, left: int, values: Lanes, factor: Lanes) -> None:
    scaled = values / factor if out.itemsize == 8 else values * factor
    if left >= WIDTH:
        store(out, index, scaled)
    else:
        store_some(out, index, left, scaled)


@inlined
def _row_total(x: Array, start: int, length: int, unit: Any, kind: int) -> float:
    a = b = c = d = splat(0.0)
    offset = 0
    while offset + SUM_LANES <= length:
        prefetch(x, start + offset + 1024)
        prefetch(x, start + offset + 1040)
        cell = at(x, start + offset)
        a, b = _add(a, load(cell, 0), unit, kind), _add(b, load(cell, WIDTH), unit, kind)
        c, d = _add(c, load(cell, 2 * WIDTH), unit, kind), _add(d, load(cell, 3 * WIDTH), unit, kind)
        offset += SUM_LANES
    while offset < length:  # the result is the same whichever of the four comes first
        a, b, c, d = b, c, d, _add(a, load_up_to(x, start + offset, length - offset, 0.0), unit, kind)
        offset += WIDTH
    lanes = _combine(_combine(a, c, kind), _combine(b, d, kind), kind)
    return max_of(lanes) if kind == _MAX else sum_of(lanes)


@routine
def _careful_total(x: Array, start: int, length: int, unit: float, kind: int) -> float:
    return _row_total(x, start, length, splat(unit), kind)


@routine
def _scale_rows(
    x: Array, out: Array, length: int, first: int, last: int, kind: int, rescale: bool, held: Pointer
) -> bool:
    """Eight rows share one root and one division."""
    units, totals, finite = held, at(held, WIDTH), True
    # Masked stores are slow, so a row's last vector runs into the next row if that is still to be written.
    writable = 0 if x.ctypes.data == out.ctypes.data else last * length
    for top in range(first, last, WIDTH):
        count = min(WIDTH, last - top)
        store(units, 0, splat(1.0))
        store(totals, 0, splat(1.0))
        for row in range(count):
            start = (top + row) * length
            totals[row] = (
                _row_total(x, start, length, None, _L2)
                if kind == _L2
                else _row_total(x, start, length, None, kind)
            )
        if not _are_plain(load(totals, 0)):
            finite &= _are_finite(load(totals, 0))
            for row in range(count if rescale else 0):
                units[row] = _careful_total(x, (top + row) * length, length, 1.0, _MAX)
            store(units, 0, _unit(load(units, 0)))
            for row in range(count):
                totals[row] = _careful_total(x, (top + row) * length, length, units[row], kind)
        store(totals, 0, _factor(load(totals, 0), kind, out))
        for row in range(count):
            start, unit, factor = (top + row) * length, splat(units[row]), splat(totals[row])
            stop = start + length
            room = stop + WIDTH if stop + WIDTH <= writable else stop
            for index in range(start, stop, WIDTH):
                values = load_up_to(x, index, room - index, 0.0)
                _write(out, index, room - index, values * unit if x.itemsize == 8 else values, factor)
    return finite


@routine
def _strip_totals(
    x: Array, start: int, length: int, stride: int, count: int, kind: int, units: Any, stack: Pointer
) -> None:
    """Leaves in stack[:count] the totals of vectors that lie side by side.

    Taken in bit-reversed order, the lanes that a halving pairs are neighbours, and a short stack holds them.
    """
    depth, used = 0, min(length, SUM_LANES)
    halvings = 0
    while 1 << halvings < used:
        halvings += 1
    for step in range(1 << halvings):
        lane, totals = 0, at(stack, depth * _STRIP)
        for bit in range(halvings):
            lane |= (step >> bit & 1) << (halvings - 1 - bit)
        for offset in range(0, count if lane >= length else 0, WIDTH):
            store(totals, offset, splat(0.0))
        for feature in range(lane, length, SUM_LANES):
            for offset in range(0, count, WIDTH):
                index = start + feature * stride + offset
                prefetch(x, index + SUM_LANES * stride if feature + SUM_LANES < length else index + 256)
                so_far = load(totals, offset) if feature >= SUM_LANES else splat(0.0)
                unit = None if units is None else load(units, offset)
                store(totals, offset, _add(so_far, load_up_to(x, index, count - offset, 0.0), unit, kind))
        depth += 1
        for _ in range(lowest_bit(step + 1)):
            depth -= 1
            lower, upper = at(stack, (depth - 1) * _STRIP), at(stack, depth * _STRIP)
            for offset in range(0, count, WIDTH):
                store(lower, offset, _combine(load(lower, offset), load(upper, offset), kind))


@routine
def _scale_strip(
    x: Array,
    out: Array,
    start: int,
    length: int,
    stride: int,
    count: int,
    kind: int,
    rescale: bool,
    scratch: Pointer,
) -> bool:
    units, totals = scratch, at(scratch, _STRIP)
    _strip_totals(x, start, length, stride, count, kind, None, totals)
    plain = finite = True
    for offset in range(0, count, WIDTH):
        store(units, offset, splat(1.0))
        found = load_some(totals, offset, count - offset, 1.0)
        plain &= _are_plain(found)
        finite &= _are_finite(found)
    if rescale and not plain:
        _strip_totals(x, start, length, stride, count, _MAX, units, totals)
        for offset in range(0, count, WIDTH):
            store(units, offset, _unit(load(totals, offset)))
    if not plain:
        _strip_totals(x, start, length, stride, count, kind, units, totals)
    for offset in range(0, count, WIDTH):
        store(totals, offset, _factor(load(totals, offset), kind, out))
    for feature in range(length):
        for offset in range(0, count, WIDTH):
            index = start + feature * stride + offset
            prefetch(x, index + stride)
            prefetch(out, index + stride)
            values = load_up_to(x, index, count - offset, 0.0)
            values = values * load(units, offset) if x.itemsize == 8 else values
            _write(out, index, count - offset, values, load(totals, offset))
    return finite


@kernel
def _normalize(
    x: Array,
    out: Array,
    features: int,
    inner: int,
    top: int,
    bottom: int,
    first: int,
    last: int,
    kind: int,
    rescale: bool,
    scratch: Array,
) -> bool:
    """True if the values were all finite."""
    if inner == 1:
        return _scale_rows(x, out, features, top, bottom, kind, rescale, at(scratch, 0))
    finite = True
    for row in range(top, bottom):
        for position in range(first, last, _STRIP):
            start, count = row * features * inner + position, min(_STRIP, last - position)
            finite &= _scale_strip(x, out, start, features, inner, count, kind, rescale, at(scratch, 0))
    return finite
