"""Rounding rows and queries to small integers, and the bound on what that does to a score.

With `unit` and `reach` from the leaf, `bias` and `step` from the row, and the rest from the query,

    lower = base - slack + unit * (bias + step * (factor * integer sum - margin))
    upper = lower + 2 * slack + unit * 2 * (step * margin + FLOAT32_ERROR * bias)

For products, rows and queries are centred on the leaf and each has a step of its own, so an outlier costs no
other row its precision. If q and x round to q' and x', then q.x - q'.x' = q.(x - x') + (q - q').x', and the
margin bounds both terms by norms that are measured. For differences, the whole leaf has one step.

Everything works on blocks of eight rows or queries, with one vector for each feature.
"""

from typing import Any

from ...contracts import UNDERFLOW
from ..jit import INSTRUCTIONS, inlined, routine
from ..pointers import Pointer, Record, at
from ..simd import (
    WIDTH,
    Lanes,
    absolute,
    if_less,
    load,
    maximum,
    minimum,
    multiply_add,
    nearest,
    root,
    splat,
    store,
    store_words,
)
from .leaves import DOT, LARGEST_SIZE, SMALLEST_REACH, SQUARES, SUM_OF_SIZES
from .tile import CHUNK, HAS_NARROW_SUMS

FULL = 32000.0  # a norm that keeps entries inside 16 bits and products inside 32
CHEBYSHEV_FULL = 4000.0  # leaves room for a query seven times as far out
# Where 8-bit products are summed in 16 bits, half a chunk goes to a sum. Rounding adds under 2.9 to the norm
# of so many values, and 181**2 fits. Two neighbouring products must fit as well, and 255 * 128 does.
_HALF_CHUNK_FULL, _BYTE_FULL = 178.0, 127.0
_ROW_BIAS = 0.0 if INSTRUCTIONS.has_signed_rows else 128.0  # which makes the rows' bytes unsigned
_SIGNED, _UNSIGNED = 0x808080, -(2**31)  # the bits to flip in a word whose three low bytes have that bias
FLOAT32_ERROR = 2.0**-20  # twice the seven roundings between the float64 values and a float32 score
# A float32 loses up to 1.2e-38 to underflow. The score's terms are in units of the leaf's reach, and the
# loss in a row's step is then multiplied by the query's length, in steps.
_TERM_UNDERFLOW, _STEP_UNDERFLOW = 1e-36, 1e-30
_MOST_SKEW = 1e25  # between a query's length and the reach: their ratio times an integer sum fits float32


@inlined
def _store_pair(out: Pointer, word: int, low: Lanes, high: Lanes) -> None:
    store_words(out, word, (low + splat(2.0**15)) + high * splat(2.0**16), 0x8000)


@inlined
def _centre(index: Record, leaf: int, block: Pointer) -> Lanes:
    """Centres a block. Returns what an all-zero row adds to its squared distances on the sphere."""
    centre, largest = at(index.centres, leaf * index.width), splat(0.0)
    for feature in range(index.features):
        values = load(block, feature * WIDTH)
        largest = maximum(absolute(values), largest)
        store(block, feature * WIDTH, values - splat(centre[feature]))
    return if_less(splat(0.0), largest, splat(0.0), splat(index.on_sphere))


@inlined
def _four(block: Pointer, feature: int) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    cell = at(block, feature * WIDTH)
    return load(cell, 0), load(cell, WIDTH), load(cell, 2 * WIDTH), load(cell, 3 * WIDTH)


@inlined
def _choose_steps(index: Record, block: Pointer, are_queries: bool) -> tuple[Lanes, Lanes]:
    """The squared norms, and the smallest steps at which nothing overflows."""
    squared = widest = largest = zero = splat(0.0)
    for first in range(0, index.features, CHUNK):
        even = odd = zero
        for feature in range(first, min(first + CHUNK, index.features), 4):
            a, b, c, d = _four(block, feature)
            a, b, c, d = absolute(a), absolute(b), absolute(c), absolute(d)
            even, odd = even + multiply_add(a, a, b * b), odd + multiply_add(c, c, d * d)
            if are_queries and HAS_NARROW_SUMS:
                largest = maximum(maximum(a + b, c + d), largest)
            else:
                largest = maximum(maximum(maximum(a, b), maximum(c, d)), largest)
        squared, widest = squared + (even + odd), maximum(maximum(even, odd), widest)
    if index.coarse:
        steps = largest * splat(1 / _BYTE_FULL)
        steps = maximum(root(widest) * splat(1 / _HALF_CHUNK_FULL), steps) if HAS_NARROW_SUMS else steps
    else:
        steps = root(squared) * splat(1 / FULL)
    return squared, maximum(steps, splat(SMALLEST_REACH / FULL))  # squares may have underflowed


@inlined
def _round(values: Lanes, per_step: Lanes, losses: Lanes, norms: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    exact = values * per_step
    whole = nearest(exact)
    return whole, multiply_add(exact - whole, exact - whole, losses), multiply_add(whole, whole, norms)


@inlined
def _undo_bias(total: Lanes) -> Lanes:
    """What cancels the rows' bias, wrapped into 16 bits."""
    return (total - nearest((total - splat(0.5)) * splat(1 / 512)) * splat(512.0)) * splat(-_ROW_BIAS)


@routine
def _round_block(
    index: Record, block: Pointer, are_queries: bool, out: Pointer, pitch: int
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Writes words `pitch` apart. Returns squared norms, steps and, in steps, losses and rounded norms."""
    squared, steps = _choose_steps(index, block, are_queries)
    per_step = splat(1.0) / steps
    losses = norms = zero = splat(0.0)
    for first in range(0, index.features, CHUNK):
        even = odd = zero
        for feature in range(first, min(first + CHUNK, index.features), 4):
            a, b, c, d = _four(block, feature)
            a, lost, summed = _round(a, per_step, zero, zero)
            b, lost, summed = _round(b, per_step, lost, summed)
            c, lost, summed = _round(c, per_step, lost, summed)
            d, lost, summed = _round(d, per_step, lost, summed)
            losses, norms = losses + lost, norms + summed
            if index.coarse:
                low = multiply_add(b, splat(2.0**8), a + splat(_SIGNED))
                word = multiply_add(multiply_add(d, splat(2.0**8), c), splat(2.0**16), low)
                store_words(
                    out, (feature >> 2) * pitch, word, _SIGNED if are_queries or not _ROW_BIAS else _UNSIGNED
                )
                even, odd = even + (a + b), odd + (c + d)
            else:
                _store_pair(out, (feature >> 1) * pitch, a, b)
                if feature + 2 < index.features:
                    _store_pair(out, ((feature >> 1) + 1) * pitch, c, d)
        if index.coarse and are_queries:  # where each sum starts
            start = (index.n_words + first // CHUNK) * pitch
            if HAS_NARROW_SUMS:
                _store_pair(out, start, _undo_bias(even), _undo_bias(odd))
            else:
                store_words(out, start, (even + odd) * splat(-_ROW_BIAS), 0)
    return squared, steps, root(losses), root(norms)


@inlined
def round_rows_for_products(index: Record, leaf: int, block: Pointer, out: Pointer, pitch: int) -> Any:
    """As `_round_block`, for embedded rows."""
    penalty = _centre(index, leaf, block)
    squared, steps, moved, size = _round_block(index, block, False, out, pitch)
    return squared + penalty, steps, moved, size


@inlined
def unit_of(index: Record, leaf: int) -> float:
    """What a score of 1 stands for in a leaf. For differences that is one integer step."""
    reach = index.reach[leaf]
    if index.geometry <= DOT:
        return reach * reach
    if index.geometry == LARGEST_SIZE:
        return reach / CHEBYSHEV_FULL
    return reach / min(FULL, 2.0**28 / index.n_words)  # twice the sum over all features must fit 32 bits


@routine
def round_for_differences(
    index: Record, leaf: int, block: Pointer, out: Pointer, pitch: int
) -> tuple[Lanes, Lanes, Lanes]:
    """Draws a block in to where it fits 16 bits, and rounds it.

    Returns the sums of the integers, and the sums and the maxima of what drawing in took off.
    """
    _centre(index, leaf, block)
    edge = splat(index.reach[leaf] * (1 if index.geometry == SUM_OF_SIZES else 7))
    per_step = splat(1 / unit_of(index, leaf))
    total = beyond = furthest = previous = zero = splat(0.0)
    for feature in range(2 * index.n_words):
        values = load(block, feature * WIDTH)
        inside = minimum(maximum(values, zero - edge), edge)
        whole, excess = nearest(inside * per_step), absolute(values - inside)
        if feature & 1:
            _store_pair(out, (feature >> 1) * pitch, previous, whole)
        total, beyond, furthest, previous = total + whole, beyond + excess, maximum(excess, furthest), whole
    return total, beyond, furthest


@inlined
def round_queries(
    index: Record, leaf: int, block: Pointer, out: Pointer
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Rounds embedded queries for one leaf. Returns their (base, slack, factor, margin)."""
    if index.geometry <= DOT:
        return _product_terms(index, leaf, block, out)
    total, beyond, drawn = round_for_differences(index, leaf, block, out, WIDTH)
    reach, step, error = index.reach[leaf], unit_of(index, leaf), index.error
    slack = 1.000001 * step  # in each feature, the row and the query both moved by up to half a step
    if index.geometry == SUM_OF_SIZES:  # drawing in takes the same length off the distance to every row
        slack = index.features * (slack + reach * (3 * FLOAT32_ERROR + 2 * error))
        return beyond + total * splat(step), splat(slack) + beyond * splat(error), splat(1.0), splat(0.0)
    # Here it takes off between nothing and `drawn`.
    return (
        drawn * splat(0.5),
        splat(slack + 8 * reach * error) + drawn * splat(0.5 + error),
        splat(1.0),
        splat(0.0),
    )


@inlined
def _product_terms(
    index: Record, leaf: int, block: Pointer, out: Pointer
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    reach, size, error = splat(index.reach[leaf]), splat(index.size[leaf]), splat(index.error)
    base = rounded_sizes = zero = splat(0.0)
    if index.geometry == SQUARES:
        base = _centre(index, leaf, block) * splat(0.5)
    else:  # only the rows are centred, and the product with their centre is known
        for feature in range(index.features):
            product = load(block, feature * WIDTH) * splat(index.centres[leaf * index.width + feature])
            base, rounded_sizes = base - product, rounded_sizes + absolute(product)
    squared, steps, moved, _ = _round_block(index, block, True, out, WIDTH)
    if index.geometry == SQUARES:
        base, rounded_sizes = base + squared * splat(0.5), squared + splat(index.on_sphere)
    length, loss = root(squared) + splat(SMALLEST_REACH), moved * steps
    underflow = (splat(_STEP_UNDERFLOW) * length + splat(_TERM_UNDERFLOW) * reach) * reach + splat(UNDERFLOW)
    margin = length * splat(index.moved[leaf]) + loss * size
    margin = margin + (splat(FLOAT32_ERROR) + error) * (margin + (length + loss) * size)
    # Where the terms are beyond float32, they are dropped and the whole product joins the slack.
    skew, limit = maximum(length / reach, reach / length), splat(_MOST_SKEW)
    slack = underflow + error * rounded_sizes + if_less(skew, limit, zero, splat(2.0) * length * reach)
    return (
        base,
        slack,
        if_less(skew, limit, zero - steps / reach, zero),
        if_less(skew, limit, margin / reach, zero),
    )
