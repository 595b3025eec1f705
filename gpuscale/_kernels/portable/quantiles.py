"""From values to their ranks among each feature's quantiles, and back."""

from importlib import import_module

import numpy as np
import scipy.special

from ..._arrays.core import Array, cast, is_cupy, is_jax, is_torch, namespace
from ..._arrays.functions import arange, divide, take_rows
from ..._arrays.transfer import move, to_host
from ..curves import LARGEST, LEAST_SHARE, TAIL, Curve
from .elementwise import map_tiles, on_axis


@np.errstate(all="ignore")
def quantile_map(
    X: Array, curve: Curve, axis: int, dtype: str, out: Array | None, features: Array | None = None
) -> Array:
    """Applies the curve along `axis` and rounds to `dtype`. `out` is X itself or apart from it.

    With `features`, X and `out` are vectors, and it has the feature of each of their values.
    """
    curve = curve.beside(X)
    if features is None or out is None:
        return map_tiles(lambda tile: evaluate(tile, curve, axis), X, axis, dtype, out, bytes_each=80)
    out[...] = cast(evaluate(X, curve, axis, features), dtype)
    return out


def evaluate(X: Array, curve: Curve, axis: int, features: Array | None = None) -> Array:
    """The float64 result, by steps that autograd and compilers can follow."""
    xp, x, (_, width, pitch) = namespace(X), cast(X, "float64"), curve.table.shape
    if features is None:
        features = on_axis(arange(width, curve.table), axis, X.ndim)
    formula = _values if curve.inverse else _shares
    present = x == x
    # NaN is kept out of the formula, where it would become an index.
    return xp.where(present, formula(xp.where(present, x, 0.0), curve, cast(features, "int64") * pitch), x)


def _shares(x: Array, curve: Curve, starts: Array) -> Array:
    xp = namespace(x)
    knots, ranks = (xp.reshape(curve.table[row, ...], (-1,)) for row in (0, 1))
    x, places = xp.where(x > LARGEST, LARGEST, x) * curve.unit, starts
    step = curve.table.shape[2] // 2
    while step:  # a binary search for all values at once
        places = places + step * cast(take_rows(knots, places + step) <= x, "int64")
        step //= 2
    low = take_rows(knots, places)
    gap = take_rows(knots, places + 1) - low
    inside = xp.isfinite(gap)
    rank = xp.where(x > low, cast(places - starts - 1, "float64"), take_rows(ranks, places))
    share = divide(rank + xp.where(inside, x - low, 0.0) / xp.where(inside, gap, 1.0), curve.last_rank)
    return _special("ndtri", _clip(share, LEAST_SHARE, 1 - LEAST_SHARE)) if curve.form == "normal" else share


def _values(y: Array, curve: Curve, starts: Array) -> Array:
    xp, knots = namespace(y), namespace(y).reshape(curve.table[0, ...], (-1,))
    if curve.form == "normal":
        y = _special("ndtr", y)
        y = xp.where(y < TAIL, 0.0, xp.where(y + TAIL > 1, 1.0, y))
    y = _clip(y, 0.0, float(curve.knots > 1))
    # Stepping from the nearest quantile gives that one back exactly, however far off the next is.
    nearest = xp.round(y * curve.last_rank)
    offset = (y - divide(nearest, curve.last_rank)) * curve.last_rank
    places = starts + 1 + cast(nearest, "int64")
    lower = places - cast((offset < 0) | (nearest == curve.last_rank), "int64")
    gap = take_rows(knots, lower + int(curve.knots > 1)) - take_rows(knots, lower)  # NaN if there are none
    return (take_rows(knots, places) + offset * gap) * (1 / curve.unit)


def _clip(x: Array, low: float, high: float) -> Array:
    """Unlike the libraries' own, its derivative at either end is the same in all of them."""
    return namespace(x).where(x < low, low, namespace(x).where(x > high, high, x))


def _special(name: str, x: Array) -> Array:
    """One of SciPy's special functions. The Array API has none, but most libraries have them somewhere."""
    if is_torch(x):
        import torch

        return getattr(torch.special, name)(x)
    if is_jax(x) or is_cupy(x):
        return getattr(import_module(f"{'jax' if is_jax(x) else 'cupyx'}.scipy.special"), name)(x)
    return move(getattr(scipy.special, name)(to_host(x)), x)
