"""The exact distances from one query to a block of eight rows, rounded as the portable ones are."""

import math
from collections.abc import Callable

import numpy as np

from ..metrics import LARGEST_SUM, LARGEST_WHOLE_POWER, SMALLEST_SUM
from . import rows
from .jit import inlined, routine
from .pointers import Pointer, Record
from .simd import (
    WIDTH,
    Lanes,
    absolute,
    at_most,
    cosine,
    if_less,
    load,
    maximum,
    minimum,
    power,
    root,
    sine,
    splat,
    store,
    sum_of,
)

_ALL = 2**WIDTH - 1


def _summed(term: Callable[..., Lanes]) -> Callable[..., Lanes]:
    """The sum over features of term(query, rows, p, scale), in the order of `ordered_sum`."""
    term = inlined(term)

    def total(query: Pointer, block: Pointer, features: int, single: bool, p: float, scale: Lanes) -> Lanes:
        if single:
            a = b = c = d = splat(0.0)
            for offset in range(0, features, WIDTH):
                a, b, c, d = b, c, d, a + term(load(query, offset), load(block, offset), p, scale)
            return splat(sum_of((a + c) + (b + d)))
        # The last three halvings pair lanes 4, then 2, then 1 apart, so those come in bit-reversed order.
        zero = result = pair = quad = splat(0.0)
        for step in range(WIDTH):
            j = (0x73516240 >> 4 * step) & 7
            if j < features:
                a = b = c = d = zero
                while j + 24 < features:
                    a = a + term(splat(query[j]), load(block, j * WIDTH), p, scale)
                    b = b + term(splat(query[j + 8]), load(block, (j + 8) * WIDTH), p, scale)
                    c = c + term(splat(query[j + 16]), load(block, (j + 16) * WIDTH), p, scale)
                    d = d + term(splat(query[j + 24]), load(block, (j + 24) * WIDTH), p, scale)
                    j += 32
                while j < features:  # the result is the same whichever of the four comes first
                    a, b, c, d = b, c, d, a + term(splat(query[j]), load(block, j * WIDTH), p, scale)
                    j += 8
                pair = pair + ((a + c) + (b + d))
            if step & 1:
                quad, pair = quad + pair, zero
            if step & 3 == 3:
                result, quad = result + quad, zero
        return result

    # Cached kernels from different processes are linked by name, so each closure needs its own.
    total.__qualname__ = f"total{term.__name__}"
    return routine(total)


@_summed
def _squares(a: Lanes, b: Lanes, p: float, scale: Lanes) -> Lanes:
    return (a - b) * (a - b)


@_summed
def _sizes(a: Lanes, b: Lanes, p: float, scale: Lanes) -> Lanes:
    return absolute(a - b)


@_summed
def _products(a: Lanes, b: Lanes, p: float, scale: Lanes) -> Lanes:
    return a * b


@inlined
def _mismatches(query: Pointer, block: Pointer, features: int) -> Lanes:
    """Counts are exact in any order, so they skip the eight short loops of `_summed`, and its call."""
    zero = even = odd = splat(0.0)
    for feature in range(features):
        sizes = absolute(splat(query[feature]) - load(block, feature * WIDTH))
        even, odd = odd, if_less(zero, sizes, even + splat(1.0), even)
    return even + odd


@inlined
def _raised(sizes: Lanes, p: float) -> Lanes:
    if p > LARGEST_WHOLE_POWER or p != int(p):
        return power(sizes, splat(p))
    whole, bit = int(p), 1
    while 2 * bit <= whole:
        bit *= 2
    result = sizes
    while bit > 1:
        bit //= 2
        result = result * result * sizes if whole & bit else result * result
    return result


@_summed
def _powers(a: Lanes, b: Lanes, p: float, scale: Lanes) -> Lanes:
    """A negative p asks for the differences to be divided by `scale` first."""
    return _raised(absolute(a - b) if p > 0 else absolute(a - b) / scale, abs(p))


@routine
def _largest(query: Pointer, block: Pointer, features: int) -> Lanes:
    even = odd = splat(0.0)
    for feature in range(features):
        even, odd = odd, maximum(absolute(splat(query[feature]) - load(block, feature * WIDTH)), even)
    return maximum(even, odd)


@routine
def _minkowski(query: Pointer, block: Pointer, features: int, p: float) -> Lanes:
    total = _powers(query, block, features, False, p, splat(1.0))
    plain = power(total, splat(1 / p))
    if at_most(total, splat(SMALLEST_SUM)) | at_most(splat(LARGEST_SUM), total) == 0:
        return plain
    largest = _largest(query, block, features)
    scale = if_less(splat(0.0), largest, largest, splat(1.0))
    rescaled = power(_powers(query, block, features, False, -p, scale), splat(1 / p)) * largest
    return if_less(splat(SMALLEST_SUM), total, if_less(total, splat(LARGEST_SUM), plain, rescaled), rescaled)


@routine
def _haversine(query: Pointer, block: Pointer, out: Pointer) -> None:
    latitude, half = load(block, 0), splat(0.5)
    north, east = (
        sine((splat(query[0]) - latitude) * half),
        sine((splat(query[1]) - load(block, WIDTH)) * half),
    )
    haversine = north * north + splat(math.cos(query[0])) * cosine(latitude) * (east * east)
    store(out, 0, root(minimum(splat(1.0), maximum(splat(0.0), haversine))))
    for lane in range(WIDTH):
        out[lane] = 2.0 * math.asin(out[lane])


@routine
def measure(X: Record, query: Pointer, block: Pointer, single: bool, out: Pointer) -> None:
    """Writes eight distances from a prepared query to a block from `gather_block`.

    With `single`, where `measures_singly`, the block is one prepared row, and all eight are the same.
    """
    formula, features, one = X.formula, X.features, splat(1.0)
    if formula == rows.HAVERSINE:
        _haversine(query, block, out)
        return
    if formula == rows.EUCLIDEAN or formula == rows.SQEUCLIDEAN:
        found = _squares(query, block, features, single, X.p, one)
        found = root(found) if formula == rows.EUCLIDEAN else found
    elif formula == rows.MANHATTAN:
        found = _sizes(query, block, features, single, X.p, one)
    elif formula == rows.CHEBYSHEV:
        found = _largest(query, block, features)
    elif formula == rows.INNER_PRODUCT:
        found = splat(0.0) - _products(query, block, features, single, X.p, one)
    elif formula == rows.MINKOWSKI:
        found = _minkowski(query, block, features, X.p)
    elif formula == rows.HAMMING:
        found = _mismatches(query, block, features) / splat(features)
    elif not rows.is_directional(X):  # it is listed and has no branch, which the first-use check will show
        found = splat(np.nan)
    else:
        product = _products(query, block, features, single, X.p, one)
        found = one - maximum(splat(-1.0), product)
        if at_most(product, splat(0.5)) != _ALL:
            found = if_less(
                splat(0.5), product, _squares(query, block, features, single, X.p, one) * splat(0.5), found
            )
    store(out, 0, found)


@inlined
def measures_singly(X: Record) -> bool:
    """Whether one query against a few rows is faster without making blocks of them."""
    has_no_sum = X.formula == rows.CHEBYSHEV or X.formula == rows.HAMMING
    return X.features >= 40 and not has_no_sum and X.formula != rows.MINKOWSKI


@inlined
def to_score(X: Record, distance: float) -> float:
    """`Metric.to_score`."""
    if X.formula == rows.HAVERSINE:
        return 2 * math.sin(min(distance, np.pi) / 2) ** 2
    if X.formula == rows.EUCLIDEAN:
        return distance * distance / 2
    return distance / 2 if X.formula == rows.SQEUCLIDEAN else distance
