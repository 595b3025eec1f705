"""Scaling vectors to unit length, summed in the order of `ordered_sum`."""

from functools import partial
from itertools import product

import numpy as np

from ..._arrays.core import Array, dtype_name
from ..._arrays.functions import SUM_LANES
from ..._arrays.memory import spans
from ..portable.norms import HUGE, RESCALE, TINY
from . import threads
from .jit import inlined, kernel, routine
from .layout import TASK, Dense, map_dense, supported
from .pointers import Pointer, at, prefetch
from .simd import (
    WIDTH,
    Lanes,
    absolute,
    if_less,
    load,
    load_some,
    max_of,
    maximum,
    root,
    splat,
    store,
    store_some,
    sum_of,
)

_L1, _L2, _MAX = range(3)
_STRIP = 256  # vectors measured together when they lie side by side


def normalize(X: Array, norm: str, axis: int, dtype: str, out: Array | None) -> Array:
    if not supported(dtype_name(X.dtype), dtype):
        return NotImplemented
    kind = ("l1", "l2", "max").index(norm)
    return map_dense(partial(_fill, kind, X.dtype == np.float64), X, axis, dtype, out)


def _fill(kind: int, rescale: bool, view: Dense, out: Array) -> None:
    flat, outer, features, inner = view
    vectors = max(1, min(TASK, max(TASK // 8, flat.size // threads.count())) // features)

    def scale(job: tuple[slice, slice]) -> None:
        rows, within = job
        scratch = np.empty((SUM_LANES + 1) * _STRIP if inner > 1 else 2 * WIDTH)
        _normalize(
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

    across = max(_STRIP // 2, vectors - vectors % _STRIP)
    threads.each(scale, list(product(spans(outer, vectors // inner), spans(inner, across))))


@inlined
def _read(x: Array, index: int, left: int) -> Lanes:
    return load(x, index) if left >= WIDTH else load_some(x, index, left, 0.0)


@inlined
def _add(total: Lanes, values: Lanes, unit: Lanes, kind: int) -> Lanes:
    sizes = absolute(values)
    sizes = if_less(sizes, splat(np.inf), sizes, splat(0.0)) * unit
    return _combine(total, sizes * sizes if kind == _L2 else sizes, kind)


@inlined
def _combine(a: Lanes, b: Lanes, kind: int) -> Lanes:
    return maximum(a, b) if kind == _MAX else a + b


@inlined
def _unit(largest: Lanes) -> Lanes:
    small = if_less(
        largest, splat(TINY), if_less(splat(0.0), largest, splat(RESCALE), splat(1.0)), splat(1.0)
    )
    return if_less(splat(HUGE), largest, splat(1 / RESCALE), small)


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
def _row_total(x: Array, start: int, length: int, unit: Lanes, kind: int) -> float:
    a = b = c = d = splat(0.0)
    for offset in range(0, length, WIDTH):
        prefetch(x, start + offset + 1024)
        # The result is the same whichever of the four comes first, so they can take turns.
        a, b, c, d = b, c, d, _add(a, _read(x, start + offset, length - offset), unit, kind)
    lanes = _combine(_combine(a, c, kind), _combine(b, d, kind), kind)
    return max_of(lanes) if kind == _MAX else sum_of(lanes)


@routine
def _scale_rows(
    x: Array, out: Array, length: int, first: int, last: int, kind: int, rescale: bool, held: Pointer
) -> None:
    """Eight rows share one root and one division."""
    for top in range(first, last, WIDTH):
        count = min(WIDTH, last - top)
        store(held, 0, splat(1.0))
        store(held, WIDTH, splat(1.0))
        if rescale:
            for row in range(count):
                held[row] = _row_total(x, (top + row) * length, length, splat(1.0), _MAX)
            store(held, 0, _unit(load(held, 0)))
        for row in range(count):
            held[WIDTH + row] = _row_total(x, (top + row) * length, length, splat(held[row]), kind)
        store(held, WIDTH, _factor(load(held, WIDTH), kind, out))
        for row in range(count):
            start, unit, factor = (top + row) * length, splat(held[row]), splat(held[WIDTH + row])
            for offset in range(0, length, WIDTH):
                values = _read(x, start + offset, length - offset) * unit
                _write(out, start + offset, length - offset, values, factor)


@routine
def _strip_totals(
    x: Array, start: int, length: int, stride: int, count: int, kind: int, units: Pointer, lanes: Pointer
) -> None:
    """Leaves in lanes[:count] the totals of vectors that lie side by side."""
    for feature in range(length):
        totals = at(lanes, feature % SUM_LANES * _STRIP)
        for offset in range(0, count, WIDTH):
            index = start + feature * stride + offset
            prefetch(x, index + 2 * stride)
            so_far = load(totals, offset) if feature >= SUM_LANES else splat(0.0)
            store(totals, offset, _add(so_far, _read(x, index, count - offset), load(units, offset), kind))
    half = SUM_LANES // 2
    while half:
        for lane in range(min(length, 2 * half) - half):
            lower, upper = at(lanes, lane * _STRIP), at(lanes, (lane + half) * _STRIP)
            for offset in range(0, count, WIDTH):
                store(lower, offset, _combine(load(lower, offset), load(upper, offset), kind))
        half //= 2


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
) -> None:
    units, lanes = scratch, at(scratch, _STRIP)
    for offset in range(0, count, WIDTH):
        store(units, offset, splat(1.0))
    if rescale:
        _strip_totals(x, start, length, stride, count, _MAX, units, lanes)
        for offset in range(0, count, WIDTH):
            store(units, offset, _unit(load(lanes, offset)))
    _strip_totals(x, start, length, stride, count, kind, units, lanes)
    for offset in range(0, count, WIDTH):
        store(lanes, offset, _factor(load(lanes, offset), kind, out))
    for feature in range(length):
        for offset in range(0, count, WIDTH):
            index = start + feature * stride + offset
            prefetch(out, index + 2 * stride)
            values = _read(x, index, count - offset) * load(units, offset)
            _write(out, index, count - offset, values, load(lanes, offset))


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
) -> None:
    if inner == 1:
        _scale_rows(x, out, features, top, bottom, kind, rescale, at(scratch, 0))
        return
    for row in range(top, bottom):
        for position in range(first, last, _STRIP):
            start, count = row * features * inner + position, min(_STRIP, last - position)
            _scale_strip(x, out, start, features, inner, count, kind, rescale, at(scratch, 0))
