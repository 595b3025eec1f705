"""When a feature counts as constant, so that rounding noise is not stretched into a signal."""

from typing import Any

import numpy as np

from .._arrays.core import Array, namespace
from .._inputs import integer_features
from .._kernels.portable.running import is_constant as is_constant

# Two integers pass for constant only from 2**46 on. Quantiles lie between integers, so this leaves a margin.
_LARGE = 2.0**32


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
