"""Column statistics that merge: the one summary behind fits on batches, threads, blocks and machines."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._arrays.core import FLOATS, Array, dtype_name
from .._arrays.memory import size
from .._arrays.transfer import move, to_host
from .._kernels import dispatch


class Moments(NamedTuple):
    """NumPy float64 statistics with one entry per feature. NaN is left out of all but `samples`.

    The mean is kept as anchor + offset, so that merging loses no digits far from the origin. Offset and
    variance are in units of 2**exponent, which is 1 unless squares would overflow or vanish.
    """

    samples: int
    weight: Array
    anchor: Array
    offset: Array
    scaled_variance: Array
    low: Array
    high: Array
    rounded: Array  # 1 where a value came as a float, and so may carry rounding noise; else 0

    @property
    def exponent(self) -> Array:
        return _exponent(self.low, self.high)

    def _or_nan(self, values: Array) -> Array:
        return np.where(self.weight > 0, values, np.nan)

    @property
    def mean(self) -> Array:
        exponent = self.exponent
        return self._or_nan(np.ldexp(np.ldexp(self.anchor, -exponent) + self.offset, exponent))

    @property
    def minimum(self) -> Array:
        return self._or_nan(self.low)

    @property
    def maximum(self) -> Array:
        return self._or_nan(self.high)

    @np.errstate(all="ignore")
    def spread(self, ddof: float = 0) -> tuple[Array, Array]:
        """Variance and standard deviation. The second is right even if the first leaves float64's range."""
        exponent = self.exponent
        variance = np.where(
            self.weight > ddof, self.scaled_variance * (self.weight / (self.weight - ddof)), np.nan
        )
        return np.ldexp(variance, 2 * exponent), np.ldexp(np.sqrt(variance), exponent)


def _exponent(low: Array, high: Array) -> Array:
    exponent = np.frexp(np.maximum(-low, high))[1]  # 0 for zero and infinity
    extreme = abs(exponent) > 300
    return exponent.clip(-1000, 1000) * extreme if extreme.any() else exponent * extreme


def measure(X: Array, axis: int, weights: Array | None = None) -> Moments:
    """The statistics of each feature along `axis`. This waits for a GPU once."""
    samples = size(X) // X.shape[axis]
    if samples == 0:
        return nothing(X.shape[axis])
    found = dispatch.run("column_sums", X, axis, weights, work=size(X))
    sums = to_host(found)
    low, high = sums[4].min(axis=0), sums[5].max(axis=0)
    exponent = _exponent(low, high)
    if exponent.any():
        unit = move(np.ldexp(1.0, -exponent), found)
        sums = to_host(dispatch.run_portable("column_sums", X, axis, weights, unit))
    weight, anchor, first, second = sums[:4]
    with np.errstate(all="ignore"):
        divisor = np.where(weight > 0, weight, 1.0)
        offset = first / divisor
        variance = np.maximum(second - first * offset, 0.0) / divisor
        weight, anchor, offset, variance = _pool(weight, anchor, offset, variance)
    rounded = (weight > 0) * float(dtype_name(X.dtype) in FLOATS)
    return Moments(samples, weight, np.ldexp(anchor, exponent), offset, variance, low, high, rounded)


def nothing(n_features: int) -> Moments:
    zeros = np.zeros(n_features)
    return Moments(0, zeros, zeros, zeros, zeros, zeros + np.inf, zeros - np.inf, zeros)


@np.errstate(all="ignore")
def merge(parts: Sequence[Moments]) -> Moments:
    """The statistics of all the parts' samples together."""
    weight, anchor, offset, variance, lows, highs, rounded = np.stack([part[1:] for part in parts], axis=1)
    low, high = lows.min(axis=0), highs.max(axis=0)
    exponent = _exponent(low, high)
    change = _exponent(lows, highs) - exponent
    weight, anchor, offset, variance = _pool(
        weight, np.ldexp(anchor, -exponent), np.ldexp(offset, change), np.ldexp(variance, 2 * change)
    )
    samples = sum(part.samples for part in parts)
    anchor = np.ldexp(anchor, exponent)
    return Moments(samples, weight, anchor, offset, variance, low, high, rounded.max(axis=0))


def _pool(weight: Array, anchor: Array, offset: Array, variance: Array) -> tuple[Array, Array, Array, Array]:
    """Reduces (parts, features) arrays in one unit: the variance within parts plus that between them."""
    if len(weight) == 1:
        return weight[0], anchor[0], offset[0], variance[0]
    total = weight.sum(axis=0)
    divisor = np.where(total > 0, total, 1.0)
    base = np.take_along_axis(anchor, weight.argmax(axis=0)[None], axis=0)[0]
    means = np.where(weight > 0, anchor - base + offset, 0.0)
    mean = (weight * means).sum(axis=0) / divisor
    return total, base, mean, (weight * (variance + (means - mean) ** 2)).sum(axis=0) / divisor
