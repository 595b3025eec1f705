"""The Box-Cox and Yeo-Johnson curves, in a form that neither overflows nor loses digits.

Both are y = ((|x| + shift)**p - 1) / p, with the sign of x. Box-Cox has shift 0 and p = lambda. Yeo-Johnson
has shift 1, and p = 2 - lambda below 0. For years or prices, that power overflows, or vanishes beside the 1.

Standardising undoes any shift and stretch of y. So |x| + shift is first divided by its value at an anchor
among the data, and the power is taken of that ratio, which is near 1. Call the result z.
"""

from typing import NamedTuple

import numpy as np

from .._arrays.core import Array
from .._kernels.curves import Curve

SHIFTS = {"yeo-johnson": 1.0, "box-cox": 0.0}
NEARLY_ZERO = 2.0**-70  # stands in for a power of 0: expm1(p t) / p then rounds to t


class Standard(NamedTuple):
    """For each feature, the result is (z - centre) / spread."""

    anchor: Array
    centre: Array
    spread: Array


def plain(shift: float, n_features: int) -> Standard:
    """The result is y itself, which is z for the anchor at which |x| + shift is 1."""
    return Standard(np.full(n_features, 1 - shift), np.zeros(n_features), np.ones(n_features))


def _powers(lambdas: Array) -> list[Array]:
    return [np.where(abs(power) < NEARLY_ZERO, NEARLY_ZERO, power) for power in (lambdas, 2 - lambdas)]


@np.errstate(all="ignore")
def from_plain(shift: float, lambdas: Array, anchor: Array) -> tuple[Array, Array]:
    """The stretch and the origin for which z = y * stretch + origin."""
    upper, lower = _powers(lambdas)
    power: Array = np.where(anchor < 0, lower, upper)
    exponent = -power * (np.log1p(abs(anchor)) if shift else np.log(anchor))
    return np.exp(exponent), np.where(anchor < 0, -1, 1) * np.expm1(exponent) / power


@np.errstate(all="ignore")
def power_curve(method: str, lambdas: Array, standard: Standard) -> Curve:
    """On the anchor's side of 0 it works out z directly, and on the other side from y."""
    shift, (anchor, centre, spread) = SHIFTS[method], standard
    stretch, origin = from_plain(shift, lambdas, anchor)
    border = (origin - centre) / spread
    rows = []
    for sign, power, own in zip((1, -1), _powers(lambdas), (anchor >= 0, anchor < 0), strict=True):
        gain = sign * np.where(own, 1.0, stretch) / (power * spread)
        rows += [np.where(own, abs(anchor), 0.0), power, gain, np.where(own, -centre / spread, border)]
    table = np.stack([*rows, np.full_like(border, shift), border])
    if not shift:  # Box-Cox has nothing below 0
        table[4:8], table[9] = np.nan, -np.inf
    return Curve(method, table)


@np.errstate(all="ignore")
def log_curve(method: str, anchor: Array, width: Array) -> Curve:
    """The logarithm of the ratio to the anchor, with the sign of x, in units of `width`."""
    power, gain, zero = NEARLY_ZERO / width, np.full_like(width, 1 / NEARLY_ZERO), np.zeros_like(width)
    sides = [row for sign in (1, -1) for row in (abs(anchor), power, sign * gain, zero)]
    return Curve(method, np.stack([*sides, zero + SHIFTS[method], zero]))


@np.errstate(all="ignore")
def reach(curve: Curve) -> tuple[Array, Array]:
    """The least and the greatest result of each feature. A negative power levels off."""
    _, upper_power, upper_gain, upper_offset, _, lower_power, lower_gain, lower_offset = curve.table[:8]
    upper_end, lower_end = upper_offset - upper_gain, lower_offset - lower_gain
    least, levels_off = (
        (upper_end, upper_power > 0) if curve.form == "box-cox" else (lower_end, lower_power < 0)
    )
    return np.where(levels_off, least, -np.inf), np.where(upper_power < 0, upper_end, np.inf)
