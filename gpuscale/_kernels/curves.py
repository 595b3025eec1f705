"""What the primitives `quantile_map` and `power_map` take: a rising curve for each feature."""

from typing import NamedTuple

import numpy as np

from .._arrays.core import Array
from .._arrays.transfer import Replicated, move

LARGEST = float(np.finfo(np.float64).max)
# The normal distribution has no ends, so this much of each tail is cut off. It is scikit-learn's figure.
LEAST_SHARE = 1e-7 - 2.0**-52
# The inverse takes a little more for the end, so that it knows an end that was rounded to float16 or float32.
TAIL = 1.001e-7
_POWERS = ("yeo-johnson", "box-cox")
FORMS = ("uniform", "normal", *_POWERS)  # a layer's checkpoint holds a position in this
SIDE = 4  # rows of a power curve's table for each side of 0


class Curve(NamedTuple):
    """`table` is float64, with the features on its second axis.

    The forms "uniform" and "normal" have a table of shape (2, features, a power of two). `table[0]` holds
    each feature's `knots` quantiles, times `unit`, from place 1 on. Infinity fills place 0 and the places
    after them, of which there is at least one. So the number of quantiles up to x is also the place of the
    last of them. `table[1]` has, at that place, the rank of an x that equals this quantile.

    The two powers have a table of shape (10, features). Its rows are anchor, power, gain and offset for
    x >= 0, the same four for x < 0, then shift, and last the value of y at which the two sides meet:

        y = expm1(power * log((|x| + shift) / (anchor + shift))) * gain + offset
    """

    form: str
    table: Array
    knots: int = 0
    unit: float = 1.0  # a half where the gap between two quantiles could overflow
    inverse: bool = False
    copies: Replicated | None = None  # of the table, for a curve that is used more than once

    @property
    def is_power(self) -> bool:
        return self.form in _POWERS

    def shape_for(self, features: int) -> tuple[int, ...]:
        return (2 * SIDE + 2, features) if self.is_power else (2, features, _places(self.knots))

    @property
    def last_rank(self) -> float:
        """What ranks are divided by."""
        return float(max(self.knots - 1, 1))

    def beside(self, X: Array) -> "Curve":
        """With its table on the device of X."""
        return self._replace(table=move(self.table, X) if self.copies is None else self.copies.like(X))

    def equals(self, other: "Curve") -> bool:
        same = (self.form, self.knots, self.unit) == (other.form, other.knots, other.unit)
        return same and np.array_equal(self.table, other.table, equal_nan=True)


def example(form: str, n_features: int) -> Curve:
    """A curve for the checks of kernels on first use. It suits values of about 20 either side of 0."""
    numbers = np.random.default_rng(1).uniform(0.5, 1.5, (n_features, 2 * SIDE + 2))
    if form not in _POWERS:  # some quantiles repeat
        return quantile_curve(form, np.round(np.cumsum(numbers**3, axis=1)) * 5 - 40)
    # Each side is anchored at 0, and the two meet at y = 0.
    return Curve(form, np.ascontiguousarray((numbers * [0, 1, 1, 0, 0, 1, -1, 0, 1, 0]).T))


def _places(knots: int) -> int:
    return 2 ** (knots + 1).bit_length()


def quantile_curve(form: str, quantiles: Array) -> Curve:
    """From NumPy quantiles of shape (features, count), which ascend or are all NaN."""
    features, count = quantiles.shape
    table = np.empty((2, features, _places(count)))
    knots, ranks = table[:, :, 1 : count + 1]
    unit = 0.5 if (abs(quantiles[:, [0, -1]]) > LARGEST / 2).any() else 1.0
    np.multiply(quantiles, unit, out=knots)
    table[0, :, 0] = table[0, :, count + 1 :] = np.inf
    table[1] = np.clip(np.arange(-1.0, table.shape[2] - 1), 0, count - 1)
    # A value that several quantiles share gets the middle of their ranks, unless it is the least or greatest.
    rises = knots[:, 1:] > knots[:, :-1]
    tied, later = np.flatnonzero(~rises.all(axis=1)), np.arange(1, count, dtype=np.int32)
    first = np.maximum.accumulate(rises[tied] * later, axis=1)
    ranks[tied, 1:] = (np.where(later == count - 1, later, first) + later) / 2 * (first > 0)
    empty = np.isnan(quantiles[:, 0])
    table[0, empty], table[1, empty] = np.inf, np.nan
    return Curve(form, table, count, unit)
