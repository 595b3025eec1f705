"""The Box-Cox and Yeo-Johnson maps, and the sums from which their likelihood is worked out."""

import numpy as np

from ..._arrays.core import Array, cast, namespace
from ..._arrays.memory import join, spans, tile_size
from ..._arrays.transfer import move
from ..curves import SIDE, Curve
from .elementwise import map_tiles, on_axis

_NEAR = 0.5  # this close to the anchor, the difference from it has more digits than the ratio to it


@np.errstate(all="ignore")
def power_map(X: Array, curve: Curve, axis: int, dtype: str, out: Array | None) -> Array:
    """Applies the curve along `axis` and rounds to `dtype`. `out` is X itself or apart from it."""
    curve = curve.beside(X)
    return map_tiles(lambda tile: evaluate(tile, curve, axis), X, axis, dtype, out, bytes_each=96)


def evaluate(X: Array, curve: Curve, axis: int) -> Array:
    """The float64 result, by steps that autograd and compilers can follow.

    A branch that is not taken gets a harmless argument, or its infinite slope would spoil the gradient.
    """
    xp, x = namespace(X), cast(X, "float64")
    *sides, shift, border = (on_axis(curve.table[row, :], axis, X.ndim) for row in range(2 * SIDE + 2))
    below = x < (border if curve.inverse else 0.0)
    anchor, power, gain, offset = (xp.where(below, sides[SIDE + row], sides[row]) for row in range(SIDE))
    base = anchor + shift
    if curve.inverse:
        grown = (x - offset) / gain
        # Under a positive power the curve stops at x = 0, which only rounding can overshoot.
        log = xp.log1p(xp.where((grown < -1) & (power * shift > 0), -1.0, grown)) / power
        size = xp.where(log > -_NEAR, anchor + base * xp.expm1(log), base * xp.exp(log) - shift)
        size = xp.where(size < 0, 0.0, size)
        return xp.where(below, -size, size)
    size = xp.where(below, -x, x)
    change = (size - anchor) / base
    near = change > -_NEAR
    log = xp.log1p(xp.where(near, change, 0.0)) + xp.log(xp.where(near, 1.0, (size + shift) / base))
    return xp.expm1(power * log) * gain + offset


@np.errstate(all="ignore")
def power_sums(logs: Array, powers: Array) -> Array:
    """Sums along each row of float64 `logs`, of shape (7, features). NaN is left out.

    `powers` is NumPy, with each feature's k for a logarithm t >= 0 in its first row, and for t < 0 in its
    second. With z = expm1(k t) / k, and ' for a derivative by k, the sums are of
    t, z, z', z'', z z, z z' and z' z' + z z''. Those of a feature whose power is NaN mean nothing.
    """
    xp, limit, moved = namespace(logs), tile_size(logs, bytes_each=80), move(powers, logs)
    columns = []
    for features in spans(logs.shape[0], limit // logs.shape[1]):
        if np.isnan(powers[0, features]).all():
            columns.append(xp.stack([moved[0, features]] * 7))
        else:
            parts = (_sums(logs[features, span], moved[:, features]) for span in spans(logs.shape[1], limit))
            columns.append(sum(parts, next(parts)))
    return join(columns, axis=1)


def _sums(t: Array, powers: Array) -> Array:
    xp = namespace(t)
    t = xp.where(t == t, t, 0.0)
    power = xp.where(t < 0, powers[1, :][:, None], powers[0, :][:, None])
    grown = xp.expm1(power * t)
    z, steep = grown / power, t * (grown + 1)
    slope = (steep - z) / power
    bend = (t * steep - 2 * slope) / power
    terms = (t, z, slope, bend, z * z, z * slope, slope * slope + z * bend)
    return xp.stack([xp.sum(term, axis=1) for term in terms])
