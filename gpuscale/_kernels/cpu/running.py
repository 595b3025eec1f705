"""Merging a batch's sums into running statistics, eight features at a time."""

from typing import TypeAlias

import numpy as np

from ..._arrays.core import Array
from ..portable.running import (
    AT_LOW,
    AT_ZERO,
    BY_MAGNITUDE,
    BY_ONE,
    BY_RANGE,
    HIGH,
    LARGEST,
    LOW,
    MEAN,
    NOISE,
    REST,
    ROUNDED,
    SAMPLES,
    VARIANCE,
    WEIGHT,
    Rule,
    Running,
)
from .jit import inlined, kernel, routine
from .simd import (
    WIDTH,
    Lanes,
    absolute,
    if_less,
    load_up_to,
    maximum,
    minimum,
    root,
    splat,
    store,
    store_some,
)

Table: TypeAlias = tuple[Lanes, ...]  # the rows of a table, for eight features


def absorb(sums: Array, samples: int, rounded: float, rule: Rule, state: Running) -> None:
    _absorb(np.ascontiguousarray(sums), float(samples), rounded, *rule[:2], float(rule.ddof), *state)


@inlined
def _put(memory: Array, index: int, left: int, values: Lanes) -> None:
    if left >= WIDTH:
        store(memory, index, values)
    else:
        store_some(memory, index, left, values)


@routine
def _rows(memory: Array, index: int, pitch: int, left: int) -> Table:
    """Six rows, `pitch` apart."""
    return (
        load_up_to(memory, index, left, 0.0),
        load_up_to(memory, index + pitch, left, 0.0),
        load_up_to(memory, index + 2 * pitch, left, 0.0),
        load_up_to(memory, index + 3 * pitch, left, 0.0),
        load_up_to(memory, index + 4 * pitch, left, 0.0),
        load_up_to(memory, index + 5 * pitch, left, 0.0),
    )


@inlined
def _part(sums: Table, samples: float, rounded: float) -> Table:
    weight, anchor, first, second, low, high = sums
    zero = splat(0.0)
    divisor = if_less(zero, weight, weight, splat(1.0))
    rest = first / divisor
    variance = maximum(second - first * rest, zero) / divisor
    return (
        splat(samples),
        weight,
        anchor,
        rest,
        variance,
        low,
        high,
        if_less(zero, weight, splat(rounded), zero),
    )


@routine
def _merge_into(table: Array, feature: int, new: Table) -> Table:
    pitch = table.shape[1]
    left, zero = pitch - feature, splat(0.0)
    samples, old_weight, old_mean, old_rest, variance, low = _rows(table, feature, pitch, left)
    weight = old_weight + new[WEIGHT]
    divisor = if_less(zero, weight, weight, splat(1.0))
    kept, share = old_weight / divisor, new[WEIGHT] / divisor
    base = if_less(zero, old_weight, old_mean, new[MEAN])
    gap = (new[MEAN] - base) + (new[REST] - old_rest)
    rest = old_rest + share * gap
    mean = base + rest
    merged = (
        samples + new[SAMPLES],
        weight,
        mean,
        rest - (mean - base),
        kept * variance + share * new[VARIANCE] + (share * gap) * (kept * gap),
        minimum(low, new[LOW]),
        maximum(load_up_to(table, HIGH * pitch + feature, left, 0.0), new[HIGH]),
        maximum(load_up_to(table, ROUNDED * pitch + feature, left, 0.0), new[ROUNDED]),
    )
    for row in range(len(merged)):
        _put(table, row * pitch + feature, left, merged[row])
    return merged


@inlined
def _spread(table: Table, kind: int, ddof: float) -> Lanes:
    """0 or less where there is none."""
    weight, low, high, zero = table[WEIGHT], table[LOW], table[HIGH], splat(0.0)
    if kind == BY_MAGNITUDE:
        return maximum(zero - low, high)
    deviation = root(table[VARIANCE] * (weight / (weight - splat(ddof))))
    spread = high - low if kind == BY_RANGE else if_less(splat(ddof), weight, deviation, zero)
    noise = splat(NOISE) * table[ROUNDED] * maximum(absolute(low), absolute(high))
    return zero if kind == BY_ONE else if_less(noise, high - low, spread, zero)


@kernel
def _absorb(
    sums: Array,
    samples: float,
    rounded: float,
    centre_kind: int,
    spread_kind: int,
    ddof: float,
    moments: Array,
    own: Array,
    centre: Array,
    spread: Array,
    refused: Array,
) -> None:
    _, parts, features = sums.shape
    for part in range(parts):
        for feature in range(features):
            if sums[4, part, feature] < -LARGEST or sums[5, part, feature] > LARGEST:
                refused[0] += 1
                return
    zero = splat(0.0)
    for part in range(parts):
        for feature in range(0, features, WIDTH):
            left = features - feature
            new = _part(
                _rows(sums, part * features + feature, parts * features, left),
                0.0 if part else samples,
                rounded,
            )
            _merge_into(own, feature, new)
            table = _merge_into(moments, feature, new)
            middle = table[LOW] if centre_kind == AT_LOW else zero if centre_kind == AT_ZERO else table[MEAN]
            width = _spread(table, spread_kind, ddof)
            _put(centre, feature, left, if_less(zero, table[WEIGHT], middle, zero))
            _put(spread, feature, left, if_less(zero, width, width, splat(1.0)))
