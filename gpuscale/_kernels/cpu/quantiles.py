"""From values to their ranks among each feature's quantiles, and back."""

from functools import partial

import numpy as np
from scipy.special import ndtr

from ..._arrays.core import Array, cast
from ..curves import LARGEST, LEAST_SHARE, TAIL, Curve
from .blocks import map_blocks
from .elementary import normal_quantile
from .jit import kernel, routine
from .pointers import Pointer, at
from .simd import WIDTH, absolute, if_less, if_number, load, maximum, minimum, splat, store, store_some

_RUN = 256  # values that are searched for together


def quantile_map(
    X: Array, curve: Curve, axis: int, dtype: str, out: Array | None, features: Array | None = None
) -> Array:
    if features is None or out is None:
        return map_blocks(partial(_change_block, curve), X, axis, dtype, out)
    values = X.astype(np.float64)
    _change(curve, values, features.astype(np.int64))
    out[...] = cast(values, dtype)
    return out


def _change_block(curve: Curve, block: Array, first: int) -> None:
    _change(curve, block.reshape(-1), np.arange(first, first + len(block)))


def _change(curve: Curve, values: Array, features: Array) -> None:
    """Each of `features` has an equal stretch of the values."""
    normal, levels = curve.form == "normal", curve.table.shape[2].bit_length() - 1
    if not len(values):
        return
    if curve.inverse:
        if normal:
            ndtr(values, out=values)
        _to_values(values, features, curve.table, curve.knots, curve.unit, TAIL * normal)
    else:
        scratch = np.zeros((5, _RUN)), np.empty(_RUN, np.int64)
        _to_shares(values, features, curve.table, levels, curve.last_rank, curve.unit, normal, *scratch)


@routine
def _search(sought: Pointer, places: Pointer, count: int, knots: Pointer, levels: int) -> None:
    """Turns each feature number in `places` into the place of the last knot up to the sought value.

    A binary search settles one bit of the place at each level, so it needs no branch. All values go down a
    level together, so that no comparison waits for the one before.
    """
    for level in range(levels, 0, -1):
        middle = at(knots, 1 << (level - 1))
        for i in range(count):
            place = places[i]
            places[i] = 2 * place + (middle[place << level] <= sought[i])


@kernel
def _to_shares(
    values: Array,
    features: Array,
    table: Array,
    levels: int,
    last_rank: float,
    unit: float,
    normal: bool,
    scratch: Array,
    spare: Array,
) -> None:
    knots, ranks, places = at(table, 0), at(table, table.shape[1] << levels), at(spare, 0)
    sought, lows, highs = at(scratch, 0), at(scratch, _RUN), at(scratch, 2 * _RUN)
    on_knot, past_knot = at(scratch, 3 * _RUN), at(scratch, 4 * _RUN)
    stretch, zero = len(values) // len(features), splat(0.0)
    for start in range(0, len(values), _RUN):
        count, run = min(_RUN, len(values) - start), at(values, start)
        for row in range(start // stretch, (start + count - 1) // stretch + 1):
            feature = features[row]
            for i in range(max(row * stretch - start, 0), min((row + 1) * stretch - start, count)):
                places[i] = feature
        for i in range(count):
            sought[i] = (LARGEST if run[i] > LARGEST else run[i]) * unit
        _search(sought, places, count, knots, levels)
        for i in range(count):
            place = places[i]
            lows[i], highs[i] = knots[place], knots[place + 1]
            on_knot[i], past_knot[i] = ranks[place], (place & ((1 << levels) - 1)) - 1
        for i in range(0, count, WIDTH):
            x, low = load(sought, i), load(lows, i)
            gap = load(highs, i) - low
            rank = if_less(low, x, load(past_knot, i), load(on_knot, i))
            share = (rank + if_less(absolute(gap), splat(np.inf), (x - low) / gap, zero)) / splat(last_rank)
            store(sought, i, if_number(x, share, x))
        for i in range(0, count, WIDTH):
            share = load(sought, i)
            if normal:
                share = normal_quantile(minimum(splat(1 - LEAST_SHARE), maximum(splat(LEAST_SHARE), share)))
            if count - i >= WIDTH:
                store(run, i, share)
            else:
                store_some(run, i, count - i, share)


@kernel
def _to_values(values: Array, features: Array, table: Array, count: int, unit: float, tail: float) -> None:
    stretch, last_rank, several = len(values) // len(features), max(count - 1.0, 1.0), int(count > 1)
    for row in range(len(features)):
        knots, run = at(table, features[row] * table.shape[2] + 1), at(values, row * stretch)
        for i in range(stretch):
            share = run[i]
            if share == share:
                share = 0.0 if share < tail else float(several) if share + tail > several else share
                nearest = np.rint(share * last_rank)
                offset, place = (share - nearest / last_rank) * last_rank, int(nearest)
                lower = place - ((offset < 0) | (nearest == last_rank))
                run[i] = (knots[place] + offset * (knots[lower + several] - knots[lower])) * (1 / unit)
