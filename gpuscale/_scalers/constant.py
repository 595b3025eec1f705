"""When a feature counts as constant, so that rounding noise is not stretched into a signal."""

from typing import Any

import numpy as np

from .._arrays.core import Array, namespace
from .._inputs import integer_features

# 64 to 128 units in the last place of a float64. No two float32 values are this close.
_NOISE = 2.0**-46
# Two integers are that close only from 2**46 on. Quantiles lie between integers, so this leaves a margin.
_LARGE = 2.0**32


def is_constant(low: Array, high: Array, rounded: Array | float) -> Array:
    """Whether each range is empty or, where `rounded` is 1, no wider than rounding could make it."""
    first, last = abs(low), abs(high)  # high - low could overflow
    return ((low < 0) == (high < 0)) & (abs(last - first) <= _NOISE * rounded * np.maximum(first, last))


def spare_integers(rounded: Array, low: Array, high: Array, X: Any, axis: int) -> Array:
    """`rounded`, less the features that X holds as integers, which reading X may have made floats."""
    if type(X) is np.ndarray and X.dtype != object:
        return rounded
    if not (is_constant(low, high, rounded) & (abs(high) > _LARGE)).any():
        return rounded
    integers = np.asarray(integer_features(X, axis))
    return np.where(integers if integers.shape == rounded.shape else integers.all(), 0.0, rounded)


def or_one(spread: Array) -> Array:
    """A constant feature is shifted but not stretched."""
    return namespace(spread).where(spread == 0, 1.0, spread)
