"""Column statistics in one pass."""

import math
from itertools import product
from typing import Any, TypeAlias

import numpy as np

from ..._arrays.core import Array, dtype_name
from ..._arrays.memory import spans, tiles
from . import threads
from .elements import supported
from .jit import inlined, kernel, routine
from .layout import LONG_RUN, TASK, Dense, dense, packed_copy
from .pointers import Pointer, at, prefetch
from .simd import (
    WIDTH,
    Lanes,
    at_most,
    if_less,
    if_number,
    load,
    load_some,
    load_up_to,
    max_of,
    maximum,
    min_of,
    minimum,
    padded,
    splat,
    store,
    sum_of,
)

Sums: TypeAlias = tuple[Lanes, Lanes, Lanes, Lanes, Lanes]  # weight, first, second, low, high

_ROWS = 32  # rows added in registers between visits to the running sums
_WIDEST = 2048  # columns whose running sums stay in cache
_PART_SAMPLES = 4096


def column_sums(X: Array, axis: int, weights: Array | None) -> Array:
    if not supported(dtype_name(X.dtype)) or (weights is not None and X.ndim > 2):
        return NotImplemented
    if weights is not None:  # one compiled variant serves weights of any layout, read-only or not
        weights = np.require(weights, requirements=["C", "ALIGNED"]).view()
        weights.setflags(write=False)
    view = dense(X, axis)
    if view is not None:
        return _dense_sums(view, weights)

    def through_copy(tile: tuple[slice, ...]) -> Array:
        return _dense_sums(
            packed_copy(X[tile], axis)[1], None if weights is None else weights[tile[axis == 0]]
        )

    limit = max(TASK, min(4 * TASK, _PART_SAMPLES * X.shape[axis]))
    return np.concat(threads.each(through_copy, list(tiles(X.shape, limit, whole=axis))), axis=1)


def _dense_sums(view: Dense, weights: Array | None) -> Array:
    """The parts depend on the shape alone, so the result does not change with the number of threads."""
    flat, outer, features, inner = view
    by_runs = inner >= LONG_RUN or (weights is not None and inner > 1)
    if by_runs:
        run = min(inner, TASK // 8)
        parts = list(product(spans(outer, TASK // 8 // run), spans(inner, run)))
        group = max(1, TASK // (run * parts[0][0].stop))
        width = repeats = 0
    else:
        group = min(features, _WIDEST // inner)
        width = group * inner
        # Narrow rows are read several at a time, so that every lane has work.
        repeats = 1 if weights is not None or width > 128 else WIDTH // math.gcd(width, WIDTH)
        repeats = repeats if group == features else 1
        parts = [(rows, slice(0, inner)) for rows in spans(outer, max(TASK // width, _PART_SAMPLES // inner))]
    sums = np.empty((6, len(parts), features))

    def add_up(job: tuple[int, slice]) -> None:
        part, columns = job
        rows, within = parts[part]
        bounds = (rows.start, rows.stop, columns.start, columns.stop, within.start, within.stop)
        scratch = np.empty(6 * padded(width * repeats))
        _add_up(flat, weights, features, inner, bounds, repeats, scratch, sums, part)

    threads.each(add_up, list(product(range(len(parts)), spans(features, group))))
    return sums


@inlined
def _nothing() -> Sums:
    return splat(0.0), splat(0.0), splat(0.0), splat(np.inf), splat(-np.inf)


@inlined
def _load_sums(cell: Pointer, pitch: int) -> Sums:
    weight, first, second = load(cell, 0), load(cell, pitch), load(cell, 2 * pitch)
    return weight, first, second, load(cell, 3 * pitch), load(cell, 4 * pitch)


@inlined
def _add(sums: Sums, values: Lanes, anchor: Lanes, weight: Lanes, weights: Any) -> Sums:
    zero = splat(0.0)
    if weights is not None:
        values = if_less(zero, weight, values, splat(np.nan))
    deviation = if_number(values, values - anchor, zero)
    weighted = deviation if weights is None else deviation * weight
    return (
        sums[0] + if_number(values, weight, zero),
        sums[1] + weighted,
        sums[2] + weighted * deviation,
        minimum(values, sums[3]),
        maximum(values, sums[4]),
    )


@inlined
def _add_plain(sums: Sums, values: Lanes, anchor: Lanes) -> Sums:
    """`_add` at half the cost, with no weight, for values that are taken to be present."""
    deviation = values - anchor
    squares = sums[2] + deviation * deviation
    return sums[0], sums[1] + deviation, squares, minimum(values, sums[3]), maximum(values, sums[4])


@inlined
def _counted(sums: Sums, count: int) -> tuple[bool, Sums]:
    """Whether `_add_plain` met no NaN, and its sums with their weight."""
    return at_most(sums[2], splat(np.inf)) == 2**WIDTH - 1, (
        sums[0] + splat(count),
        sums[1],
        sums[2],
        sums[3],
        sums[4],
    )


@routine
def _anchor(x: Array, weights: Any, features: int, inner: int, bounds: Any, feature: int) -> float:
    """The median of the first three values: one of the data, and seldom an outlier."""
    seen, low, high = 0, np.inf, -np.inf
    for row in range(bounds[0], bounds[1]):
        for position in range(bounds[4], bounds[5]):
            value = sum_of(load_some(x, (row * features + feature) * inner + position, 1, 0.0))
            if weights is not None and weights[row * inner + position] == 0:
                value = np.nan
            if value == value:
                if seen == 2:
                    return min(max(value, low), high)
                seen, low, high = seen + 1, min(low, value), max(high, value)
    return low if seen else 0.0


@routine
def _add_rows(
    x: Array, weights: Any, start: int, stride: int, n_rows: int, width: int, running: Pointer, pitch: int
) -> None:
    """`running` has six rows, `pitch` apart: the five sums of each column, and its anchor."""
    ahead = 2 * _ROWS * stride if width < 512 else 64
    hopeful = weights is None  # until the first NaN
    for first in range(0, n_rows, _ROWS):
        for column in range(0, width, WIDTH):
            cell, index = at(running, column), start + first * stride + column
            sums = tried = _load_sums(cell, pitch)
            anchor, done = load(cell, 5 * pitch), False
            if hopeful and first + _ROWS <= n_rows and column + WIDTH <= width:
                for row in range(_ROWS):
                    prefetch(x, index + row * stride + ahead)
                    tried = _add_plain(tried, load(x, index + row * stride), anchor)
                done, tried = _counted(tried, _ROWS)
                hopeful = done
            if done:
                sums = tried
            for row in range(0 if done else min(_ROWS, n_rows - first)):
                prefetch(x, index + row * stride + ahead)
                values = load_up_to(x, index + row * stride, width - column, np.nan)
                weight = splat(1.0) if weights is None else splat(weights[start // stride + first + row])
                sums = _add(sums, values, anchor, weight, weights)
            store(cell, 0, sums[0])
            store(cell, pitch, sums[1])
            store(cell, 2 * pitch, sums[2])
            store(cell, 3 * pitch, sums[3])
            store(cell, 4 * pitch, sums[4])


@routine
def _add_run(x: Array, weights: Any, start: int, first: int, last: int, anchor: Lanes, sums: Sums) -> Sums:
    while weights is None and last - first >= WIDTH:  # until the first NaN
        tried, count = sums, min(64, (last - first) // WIDTH)
        for step in range(count):
            prefetch(x, start + first + step * WIDTH + 512)
            tried = _add_plain(tried, load(x, start + first + step * WIDTH), anchor)
        done, tried = _counted(tried, count)
        if not done:
            break
        sums, first = tried, first + count * WIDTH
    for position in range(first, last, WIDTH):
        left = last - position
        prefetch(x, start + position + 512)
        values = load_up_to(x, start + position, left, np.nan)
        weight = splat(1.0) if weights is None else load_some(weights, position, min(left, WIDTH), 0.0)
        sums = _add(sums, values, anchor, weight, weights)
    return sums


@kernel
def _add_up(
    x: Array,
    weights: Any,
    features: int,
    inner: int,
    bounds: Any,
    repeats: int,
    scratch: Array,
    out: Array,
    part: int,
) -> None:
    """Reads `repeats` rows at a time or, if that is 0, each feature's runs."""
    top, bottom, left, right = bounds[:4]
    for feature in range(left, right):
        anchor = _anchor(x, weights, features, inner, bounds, feature)
        sums = _nothing()
        for row in range(top, bottom if repeats == 0 else top):
            sums = _add_run(
                x, weights, (row * features + feature) * inner, bounds[4], bounds[5], splat(anchor), sums
            )
        out[0, part, feature], out[1, part, feature] = sum_of(sums[0]), anchor
        out[2, part, feature], out[3, part, feature] = sum_of(sums[1]), sum_of(sums[2])
        out[4, part, feature], out[5, part, feature] = min_of(sums[3]), max_of(sums[4])
    if repeats == 0:
        return
    period, stride, pitch = (right - left) * inner, features * inner, len(scratch) // 6
    for column in range(pitch):
        scratch[column] = scratch[pitch + column] = scratch[2 * pitch + column] = 0.0
        scratch[3 * pitch + column], scratch[4 * pitch + column] = np.inf, -np.inf
        scratch[5 * pitch + column] = out[1, part, left + column % period // inner]
    start, whole = top * stride + left * inner, (bottom - top) // repeats
    _add_rows(x, weights, start, stride * repeats, whole, period * repeats, at(scratch, 0), pitch)
    leftover = (bottom - top) % repeats
    _add_rows(
        x, weights, start + whole * repeats * stride, stride, 1, period * leftover, at(scratch, 0), pitch
    )
    for column in range(period * repeats):
        feature = left + column % period // inner
        out[0, part, feature] += scratch[column]
        out[2, part, feature] += scratch[pitch + column]
        out[3, part, feature] += scratch[2 * pitch + column]
        out[4, part, feature] = min(out[4, part, feature], scratch[3 * pitch + column])
        out[5, part, feature] = max(out[5, part, feature], scratch[4 * pitch + column])
