"""The Box-Cox and Yeo-Johnson maps, and the sums from which their likelihood is worked out."""

from itertools import product

import numpy as np

from ..._arrays.core import Array
from ..._arrays.memory import spans
from ..curves import SIDE, Curve
from . import threads
from .blocks import map_blocks
from .elementary import exp_and_expm1, exp_parts, log
from .jit import inlined, kernel
from .pointers import at
from .simd import (
    WIDTH,
    Lanes,
    absolute,
    if_less,
    if_number,
    load_up_to,
    maximum,
    multiply_add,
    splat,
    store,
    store_some,
    sum_of,
)

_PART = 2**16  # logarithms in one thread's piece of work


def power_map(X: Array, curve: Curve, axis: int, dtype: str, out: Array | None) -> Array:
    def change(block: Array, first: int) -> None:
        _change(block, curve.table, first, curve.inverse)

    return map_blocks(change, X, axis, dtype, out)


@inlined
def _side(table: Array, row: int, feature: int, x: Lanes, border: Lanes) -> Lanes:
    return if_less(x, border, splat(table[SIDE + row, feature]), splat(table[row, feature]))


@kernel
def _change(block: Array, table: Array, first: int, inverse: bool) -> None:
    samples, zero, one = block.shape[1], splat(0.0), splat(1.0)
    for row in range(len(block)):
        values, feature = at(block, row * samples), first + row
        shift, border = (
            splat(table[2 * SIDE, feature]),
            splat(table[2 * SIDE + 1, feature] if inverse else 0.0),
        )
        for i in range(0, samples, WIDTH):
            x = load_up_to(values, i, samples - i, 1.0)
            anchor, power = _side(table, 0, feature, x, border), _side(table, 1, feature, x, border)
            gain, offset = _side(table, 2, feature, x, border), _side(table, 3, feature, x, border)
            base = anchor + shift
            if inverse:
                grown = (x - offset) / gain
                grown = if_less(zero, power * shift, maximum(splat(-1.0), grown), grown)
                exponent = log(one + grown, grown) / power
                ratio, change = exp_and_expm1(exponent)
                size = if_less(splat(-0.5), exponent, anchor + base * change, base * ratio - shift)
                y = maximum(zero, size) * if_less(x, border, splat(-1.0), one)
            else:
                size = absolute(x)
                y = (
                    exp_and_expm1(power * log((size + shift) / base, (size - anchor) / base))[1] * gain
                    + offset
                )
            if samples - i >= WIDTH:
                store(values, i, y)
            else:
                store_some(values, i, samples - i, y)


def power_sums(logs: Array, powers: Array) -> Array:
    """The parts depend on the shape alone, so the result does not change with the number of threads."""
    logs, powers, parts = (
        np.ascontiguousarray(logs),
        np.ascontiguousarray(powers),
        spans(logs.shape[1], _PART),
    )
    wanted, sums = np.flatnonzero(powers[0] == powers[0]), np.zeros((len(parts), 7, len(logs)))

    def add_up(job: tuple[slice, int]) -> None:
        features, part = job
        _add_up(logs, powers, wanted[features], parts[part].start, parts[part].stop, sums[part])

    threads.each(add_up, list(product(spans(len(wanted), _PART // logs.shape[1]), range(len(parts)))))
    return sums.sum(axis=0)


@kernel
def _add_up(logs: Array, powers: Array, features: Array, start: int, stop: int, sums: Array) -> None:
    zero = splat(0.0)
    for feature in features:
        row, upper, lower = at(logs, feature * logs.shape[1]), powers[0, feature], powers[1, feature]
        of_t = of_z = of_slope = of_bend = of_square = of_product = of_second = zero
        for i in range(start, stop, WIDTH):
            t = load_up_to(row, i, stop - i, 0.0)
            t = if_number(t, t, zero)
            per_power = if_less(t, zero, splat(1 / lower), splat(1 / upper))
            exponent = t * if_less(t, zero, splat(lower), splat(upper))
            scale, excess = exp_parts(maximum(exponent, splat(-700.0)))  # the search keeps it below 700
            z = multiply_add(scale, excess, scale - splat(1.0)) * per_power
            steep = t * multiply_add(scale, excess, scale)
            slope = (steep - z) * per_power
            bend = (t * steep - slope - slope) * per_power
            of_t, of_z, of_slope, of_bend = of_t + t, of_z + z, of_slope + slope, of_bend + bend
            of_square, of_product = multiply_add(z, z, of_square), multiply_add(z, slope, of_product)
            of_second = of_second + multiply_add(slope, slope, z * bend)
        for number, total in enumerate((of_t, of_z, of_slope, of_bend, of_square, of_product, of_second)):
            sums[number, feature] = sum_of(total)
