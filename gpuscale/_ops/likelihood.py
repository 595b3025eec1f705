"""The powers under which the features are most nearly normal. `powers.py` has the curves and the names.

Let t be the logarithm of a value's ratio to the anchor, in units of the largest such logarithm, and let k be
lambda times that unit. The likelihood is greatest where log(variance of z) - 2 k mean(t) is least. That is
convex in k, and t lies within [-1, 1] for any data, so Newton's method takes about five passes.
"""

from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial

import numpy as np

from .._arrays.core import Array, device, is_jax, namespace
from .._arrays.memory import along, budget, size, spans, tiles
from .._arrays.transfer import to_host
from .._arrays.workspace import Workspace
from .._data import Storage
from .._kernels import dispatch
from .._kernels.curves import Curve
from .curves import apply_curve
from .moments import Moments
from .powers import SHIFTS, Standard, log_curve

_ROOM = 340.0  # the largest exponent in z: billions of squares of z then add up within float64
_NARROWEST = 1e-280  # logarithms that vary less than this would need a lambda beyond float64
_TOLERANCE = 1e-5  # the last step in k. It is taken too, which leaves an error of about its square
_CLEARANCE = 2e-6  # the derivatives divide by the power, so it is kept this far from 0
_MOST_PASSES, _NEWTON_PASSES = 100, 12  # after the second number, every other pass halves the bracket
# SciPy's limits for Yeo-Johnson: twenty times the largest value must use at most half of float64's exponents.
_EPS, _TINY, _MAX = (np.log(getattr(np.finfo(np.float64), name)) for name in ("eps", "tiny", "max"))
_SCIPY_EXPONENTS = np.array([[(_TINY - _EPS) / 2], [(_MAX + _EPS) / 2]])
# For each dtype of a result that is not standardised, the logarithms of how large a power may get and of how
# small. The first leaves room to square the result, but for float16. The second keeps half of its digits.
_EXPONENTS = {"float64": (350, -18), "float32": (40, -8), "bfloat16": (40, -2.5), "float16": (10, -3.5)}


@np.errstate(all="ignore")
def fit_powers(
    data: Storage, axis: int, method: str, measured: Moments, constant: Array, plain_dtype: str | None
) -> tuple[Array, Standard]:
    """Each feature's lambda, and what standardises its result. `plain_dtype` is that of one that is not."""
    shift, ends = SHIFTS[method], np.stack([measured.minimum, measured.maximum])
    anchor = _anchor(shift, *ends)
    logs = _logarithms(shift, ends, anchor)
    width = abs(logs).max(axis=0)
    least, most = _limits(shift, ends, logs, plain_dtype)
    searched = ~constant & (width > _NARROWEST) & (least <= most)
    width = np.where(searched, width, 1.0)
    # The powers of t >= 0 and of t < 0 are k less these.
    poles = 2 * width * np.stack([ends[1] <= 0, ends[0] < 0]) * (ends[0] < 0)
    start = np.where(searched, np.clip(poles.mean(axis=0), least * width, most * width), np.nan)
    found = np.empty((3, len(anchor)))
    with closing(_passes(data, axis, log_curve(method, anchor, width))) as groups:  # it holds a Workspace
        for features, add_up in groups:
            terms = (measured.weight, start, poles, least * width, most * width)
            found[:, features] = _search(add_up, *(term[..., features] for term in terms))
    power, centre, spread = found
    # The others get lambda 1, under which z is (x - anchor) / base.
    base, deviation = abs(anchor) + shift, np.where(constant, 1.0, measured.spread()[1])
    lambdas = np.where(
        searched, np.clip(power / width, least, most), np.where(measured.weight > 0, 1.0, np.nan)
    )
    return lambdas, Standard(
        anchor,
        np.where(searched, centre * width, (measured.mean - anchor) / base),
        np.where(searched, spread * width, deviation / base),
    )


def _anchor(shift: float, low: Array, high: Array) -> Array:
    """The middle of the logarithms, or 0 for a feature that reaches 0."""
    middle = np.sqrt(abs(low) + shift) * np.sqrt(abs(high) + shift) - shift
    return np.where((low <= 0) & (high >= 0), 0.0, np.clip(np.copysign(middle, low), low, high))


def _logarithms(shift: float, values: Array, anchor: Array | float) -> Array:
    base = abs(anchor) + shift
    change = (abs(values) - abs(anchor)) / base
    return np.where(values < 0, -1, 1) * np.where(
        change > -0.5, np.log1p(change), np.log((abs(values) + shift) / base)
    )


def _limits(shift: float, ends: Array, logs: Array, plain_dtype: str | None) -> tuple[Array, Array]:
    """The least and the greatest lambda, from each feature's two ends."""
    pole = 2.0 * (ends < 0)  # an end's exponent is (lambda - pole) times its logarithm

    def keeping_below(exponent: float, logs: Array) -> Array:
        edge = pole + exponent / logs
        return np.stack(
            [np.where(logs < 0, edge, -np.inf).max(axis=0), np.where(logs > 0, edge, np.inf).min(axis=0)]
        )

    limits = [keeping_below(_ROOM, logs)]
    if shift:
        upper = _SCIPY_EXPONENTS / np.log1p(20 * np.minimum(abs(ends).max(axis=0), 1e306))
        unlimited = np.array([[-np.inf], [np.inf]])
        limits += [
            np.where(ends[1] >= 0, upper, unlimited),
            np.where(ends[0] < 0, 2 - upper[::-1], unlimited),
        ]
    if plain_dtype is not None:
        (largest, smallest), plain = _EXPONENTS[plain_dtype], _logarithms(shift, ends, 1 - shift)
        # y levels off at 1 / power, and then the end nearest to y = 0 is the last to keep its digits.
        nearest = np.stack([np.maximum(plain[0], 0), np.minimum(plain[1], 0)])
        limits += [keeping_below(largest, plain), keeping_below(-smallest, -nearest)]
    return np.max(limits, axis=0)[0], np.min(limits, axis=0)[1]


def _passes(
    data: Storage, axis: int, curve: Curve
) -> Generator[tuple[slice, Callable[[Array], Array]], None, None]:
    """Groups of features, each with the function that gives their `power_sums`.

    A group is as large as lets its logarithms be kept between passes. Data that is not in memory, or whose
    every feature is too long for that, is read again for each pass.
    """
    n_features, whole = data.shape[axis], data.at_once()
    if whole is not None:
        with Workspace(whole) as space:
            X = space.array
            if fitting := _room_for_logs(X) * n_features // size(X):
                for features in spans(n_features, fitting):
                    own = curve._replace(table=curve.table[:, features].copy())
                    yield features, partial(_sums, _logs(X[along(axis, X.ndim, features)], axis, own))
                return
    add = partial(np.sum, axis=0)
    yield slice(None), lambda powers: data.fold(axis, partial(_sums_of_block, axis, curve, powers), add)


def _room_for_logs(X: Array) -> int:
    """One group's logarithms are still held while the next group's are taken."""
    return budget(X) // 24


def _logs(X: Array, axis: int, curve: Curve) -> Array:
    """With a row for each feature."""
    xp = namespace(X)
    X = xp.moveaxis(X, axis, 0)
    out = None if is_jax(X) else xp.empty(X.shape, dtype=xp.float64, device=device(X))
    return xp.reshape(apply_curve(X, 0, "float64", out, curve), (X.shape[0], -1))


def _sums(logs: Array, powers: Array) -> Array:
    return to_host(dispatch.run("power_sums", logs, powers, work=size(logs)))


def _sums_of_block(axis: int, curve: Curve, powers: Array, X: Array, weights: None) -> Array:
    pieces = tiles(X.shape, _room_for_logs(X), whole=axis) if size(X) else ()
    return sum((_sums(_logs(X[tile], axis, curve), powers) for tile in pieces), np.zeros((7, X.shape[axis])))


def _search(
    add_up: Callable[[Array], Array], counts: Array, power: Array, poles: Array, least: Array, most: Array
) -> Array:
    """Each feature's best k, and the mean and deviation of z there. A power of NaN is not searched for."""
    found = np.full((3, len(power)), np.nan)
    low, high = np.full_like(power, -np.inf), np.full_like(power, np.inf)  # the best k lies between these
    for number in range(_MOST_PASSES):
        if np.isnan(power).all():
            break
        for pole in poles:
            power = np.where(abs(power - pole) < _CLEARANCE, pole + _CLEARANCE, power)
        t, z, slope, bend, square, product, second = add_up(power - poles) / counts
        variance = square - z * z
        growth = 2 * (product - z * slope) / variance  # the derivative of log(variance)
        curvature = 2 * (second - slope * slope - z * bend) / variance - growth * growth
        gradient = growth - 2 * t
        low, high = np.where(gradient < 0, power, low), np.where(gradient < 0, high, power)
        stride = 4.0 ** (number + 1)  # far from the best k the curvature is nearly 0, and says little
        target = np.clip(
            power - np.clip(gradient / np.maximum(curvature, 1e-30), -stride, stride), least, most
        )
        step = np.clip(target - power, -_TOLERANCE, _TOLERANCE)
        there = (
            power + step,
            z + step * (slope + step * bend / 2),
            np.sqrt(variance * np.exp(step * (growth + step * curvature / 2))),
        )
        found = np.where(np.isnan(power), found, there)
        settled = ~(abs(target - power) > _TOLERANCE) | (high - low < _TOLERANCE)
        halve = (target <= low) | (target >= high) | (number >= _NEWTON_PASSES and number % 2 == 0)
        power = np.where(settled, np.nan, np.where(halve & np.isfinite(high - low), (low + high) / 2, target))
    return found
