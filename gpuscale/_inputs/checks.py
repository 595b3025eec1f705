"""Reading an input that must have a certain shape or range."""

from typing import Any

import numpy as np

from .._arrays.core import Array, is_array
from .._arrays.transfer import to_host
from .reading import read


def check_not_empty(X: Array, axis: int, owner: str) -> None:
    """In scikit-learn's words, which its checks and its users' tests look for."""
    if 0 in X.shape:
        what = "feature(s)" if X.shape[axis] == 0 else "sample(s)"
        raise ValueError(
            f"Found array with 0 {what} (shape={tuple(X.shape)}) while a minimum of 1 is required by {owner}."
        )


def wrong_dimensions(X: Array) -> ValueError:
    if len(X.shape) > 2:
        return ValueError(
            f"Expected 2D array, got {len(X.shape)} dimensions. Reshape your data to (rows, features)."
        )
    return ValueError(
        f"Expected 2D array, got {'1D' if X.shape else 'scalar'} array instead. Reshape your data with "
        "reshape(-1, 1) if it is one feature, or reshape(1, -1) if it is one sample."
    )


def read_host(values: Any, name: str) -> Array:
    """A small input, such as weights or constants, as NumPy float64."""
    values = read(values, name)
    return np.array(to_host(values) if is_array(values) else values, np.float64)


def read_weights(given: Any, count: int, name: str = "sample_weight") -> Array:
    """`count` checked weights, as NumPy float64."""
    weights = read_host(given, name)
    if weights.ndim == 0:
        weights = np.full(count, weights)
    if weights.shape != (count,):
        raise ValueError(f"{name}.shape == {weights.shape}, expected {(count,)}: one for each row.")
    faults = {"NaN or infinity": ~np.isfinite(weights), "a negative value": weights < 0}
    for fault, rows in faults.items():
        if rows.any():
            raise ValueError(f"{name} contains {fault} (row {rows.argmax()}).")
    if not weights.any():
        raise ValueError(f"{name} is all zeros: the weights must contain at least one non-zero number.")
    if not 1e-100 < weights.max() < 1e100:  # beyond this, weighted squares leave float64's range
        raise ValueError(f"The largest {name} must lie between 1e-100 and 1e100, not {weights.max():g}.")
    return weights
