"""Statistics by steps that autograd and compilers can follow, so that gradients pass through them."""

from collections.abc import Sequence

from .._arrays.core import Array, cast, namespace
from .._arrays.functions import arange, pick
from .._kernels.portable import running
from .._kernels.portable.running import Rule

# A feature whose largest magnitude is outside these is measured in another unit, so that squares keep.
_TINY, _HUGE, _RESCALE = 2.0**-300, 2.0**300, 2.0**600


class Columns:
    """The features of an array, skipping NaN. Results are float64, and in multiples of 1 / `unit`."""

    def __init__(self, X: Array, axis: int, rounded: float) -> None:
        xp = self.xp = namespace(X)
        order = (axis, *range(axis), *range(axis + 1, X.ndim))
        rows = xp.reshape(xp.permute_dims(cast(X, "float64"), order), (X.shape[axis], -1))
        self.present, self.rounded = rows == rows, rounded
        self.count = xp.sum(cast(self.present, "float64"), axis=1)
        self.rows = xp.where(self.present, rows, 0.0)
        self.unit = xp.ones_like(self.count)
        if X.dtype == xp.float64:
            largest = xp.max(xp.abs(self.rows), axis=1)
            tiny = (largest < _TINY) & (largest > 0)
            self.unit = xp.where(largest > _HUGE, 1 / _RESCALE, xp.where(tiny, _RESCALE, self.unit))
            self.rows = self.rows * self.unit[:, None]

    def centre_and_spread(self, rule: Rule) -> tuple[Array, Array]:
        xp, count = self.xp, self.count
        low = xp.min(xp.where(self.present, self.rows, xp.inf), axis=1)
        high = xp.max(xp.where(self.present, self.rows, -xp.inf), axis=1)
        mean = variance = None
        if rule.centre == running.AT_MEAN or rule.spread == running.BY_DEVIATION:
            # Measured from one of its values, a constant feature has exactly that mean.
            anchor, divisor = xp.where(count > 0, high, 0.0), xp.where(count > 0, count, 1.0)
            gaps = xp.where(self.present, self.rows - anchor[:, None], 0.0)
            offset = xp.sum(gaps, axis=1) / divisor
            deviations = xp.where(self.present, gaps - offset[:, None], 0.0)
            mean, variance = anchor + offset, xp.sum(deviations * deviations, axis=1) / divisor
        return running.publish([None, count, mean, None, variance, low, high, self.rounded], rule, self.unit)

    def quantiles(self, fractions: Sequence[float]) -> list[Array]:
        """By the linear rule. Where values tie, the gradient goes to the one that has the rank."""
        xp, seen = self.xp, self.count[:, None] > 0
        order = xp.argsort(xp.where(self.present, self.rows, xp.inf), axis=1, stable=True)
        found = []
        for fraction in fractions:
            position = xp.where(seen, self.count[:, None] - 1, 0.0) * fraction
            below, above = xp.floor(position), xp.ceil(position)
            low, high = (self._at(pick(order, cast(rank, "int64"))) for rank in (below, above))
            gap, share = high - low, position - below
            found.append(xp.where(share < 0.5, low + gap * share, high - gap * (1 - share))[:, 0])
        return found

    def _at(self, places: Array) -> Array:
        """As `pick`, whose backward pass JAX would run in float32."""
        chosen = arange(self.rows.shape[1], self.rows)[None, :] == places
        return self.xp.sum(self.xp.where(chosen, self.rows, 0.0), axis=1, keepdims=True)
