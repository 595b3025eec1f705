"""Statistics that grow batch by batch and stay on their device. No step here looks at a value."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._arrays.core import Array, cast, namespace

# The rows of a table of statistics, which has a column for each feature. The mean is MEAN + REST, so that
# merging loses no digits far from the origin. ROUNDED is 1 where a value came as a float.
SAMPLES, WEIGHT, MEAN, REST, VARIANCE, LOW, HIGH, ROUNDED = range(8)
NOTHING = (0.0, 0.0, 0.0, 0.0, 0.0, float("inf"), float("-inf"), 0.0)  # the column before any data

AT_ZERO, AT_MEAN, AT_LOW = range(3)
BY_ONE, BY_DEVIATION, BY_RANGE, BY_MAGNITUDE = range(4)

LARGEST = 1e90  # no sum of squares of such values overflows
# 64 to 128 units in the last place of a float64. No two float32 values are this close.
NOISE = 2.0**-46


class Rule(NamedTuple):
    """Which statistics are a scaler's centre and its spread."""

    centre: int  # AT_...
    spread: int  # BY_...
    ddof: float = 0.0


class Running(NamedTuple):
    """What `absorb` overwrites. All are contiguous float64."""

    moments: Array  # the table of all the data
    own: Array  # the table of the data that has not been shared with other processes
    centre: Array
    spread: Array
    refused: Array  # one number


@np.errstate(all="ignore")
def absorb(sums: Array, samples: int, rounded: float, rule: Rule, state: Running) -> None:
    """Merges the `column_sums` of a batch into `state`.

    A batch with a magnitude above LARGEST only adds 1 to `refused`. An error would need the host.
    """
    evaluate(sums, samples, rounded, rule, state)


def evaluate(sums: Array, samples: int, rounded: float, rule: Rule, state: Running) -> None:
    """`absorb`, by steps that compilers can follow."""
    xp = namespace(sums)
    accepted = xp.all((sums[4, ...] >= -LARGEST) & (sums[5, ...] <= LARGEST))
    batch = _part(sums[:, 0, :], samples, rounded)
    for part in range(1, sums.shape[1]):
        batch = merge(batch, _part(sums[:, part, :], 0, rounded))
    moments, own = merge(xp.unstack(state.moments), batch), merge(xp.unstack(state.own), batch)
    for held, new in zip(state[:4], (xp.stack(moments), xp.stack(own), *publish(moments, rule)), strict=True):
        held[...] = xp.where(accepted, new, held)
    state.refused[...] = state.refused + cast(~accepted[None], "float64")


def _part(sums: Array, samples: int, rounded: float) -> list[Array]:
    xp = namespace(sums)
    weight, anchor, first, second, low, high = xp.unstack(sums)
    divisor = xp.where(weight > 0, weight, 1.0)
    rest = first / divisor
    squares = second - first * rest
    variance = xp.where(squares > 0, squares, 0.0) / divisor
    seen = cast(weight > 0, "float64")
    return [xp.zeros_like(weight) + samples, weight, anchor, rest, variance, low, high, seen * rounded]


def merge(old: Sequence[Array], new: Sequence[Array]) -> list[Array]:
    """The rows of the table of both tables' data."""
    xp = namespace(old[WEIGHT])
    weight = old[WEIGHT] + new[WEIGHT]
    divisor = xp.where(weight > 0, weight, 1.0)
    kept, share = old[WEIGHT] / divisor, new[WEIGHT] / divisor
    base = xp.where(old[WEIGHT] > 0, old[MEAN], new[MEAN])
    gap = (new[MEAN] - base) + (new[REST] - old[REST])
    rest = old[REST] + share * gap
    mean = base + rest
    return [
        old[SAMPLES] + new[SAMPLES],
        weight,
        mean,
        rest - (mean - base),
        kept * old[VARIANCE] + share * new[VARIANCE] + (share * gap) * (kept * gap),
        xp.minimum(old[LOW], new[LOW]),
        xp.maximum(old[HIGH], new[HIGH]),
        xp.maximum(old[ROUNDED], new[ROUNDED]),
    ]


def publish(table: Sequence[Array], rule: Rule, one: Array | float = 1.0) -> tuple[Array, Array]:
    """The centre, or 0 for a feature with no values, and the spread, or `one` where there is none."""
    weight, low, high = table[WEIGHT], table[LOW], table[HIGH]
    xp = namespace(weight)
    centre = spread = xp.zeros_like(weight)
    if rule.centre != AT_ZERO:
        centre = xp.where(weight > 0, table[MEAN] if rule.centre == AT_MEAN else low, 0.0)
    if rule.spread == BY_MAGNITUDE:
        spread = xp.maximum(-low, high)
    elif rule.spread == BY_RANGE:
        spread = xp.where(is_constant(low, high, table[ROUNDED]), 0.0, high - low)
    elif rule.spread == BY_DEVIATION:
        varies = (weight > rule.ddof) & (table[VARIANCE] > 0) & ~is_constant(low, high, table[ROUNDED])
        # The root is never taken of 0, where it has no derivative.
        correction = weight / xp.where(varies, weight - rule.ddof, 1.0)
        spread = xp.where(varies, xp.sqrt(xp.where(varies, table[VARIANCE] * correction, 1.0)), 0.0)
    return centre, xp.where(spread > 0, spread, one)


def is_constant(low: Array, high: Array, rounded: Array | float) -> Array:
    """Whether each range is empty or, where `rounded` is 1, no wider than rounding could make it."""
    first, last = abs(low), abs(high)  # high - low could overflow
    gap, noise = abs(last - first), NOISE * rounded
    return ((low < 0) == (high < 0)) & ((gap <= noise * first) | (gap <= noise * last))


def example() -> tuple[Array, Running]:
    """For the other kernels' checks: the sums of two parts, and a state that has seen nothing."""
    features = 11
    sums = np.random.default_rng(0).random((6, 2, features)) + np.array([4, 0, 0, 3, -2, 2])[:, None, None]
    table = np.repeat(np.array(NOTHING)[:, None], features, axis=1)
    return sums, Running(table, table.copy(), np.zeros(features), np.ones(features), np.zeros(1))
