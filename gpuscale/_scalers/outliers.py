"""Finding the rows that a centring scaler puts far from the centre."""

from functools import partial
from numbers import Real
from typing import Any

from .._arrays.core import Array, namespace
from .._data import Step, read_data
from .._inputs import check_not_empty
from .affine import AffineScaler


class CentringScaler(AffineScaler):
    def inliers(self, X: Any, threshold: float = 3.0) -> Array:
        """A mask of the rows whose scaled values all lie within `threshold` of 0. NaN counts as within."""
        fixed = self._fixed()
        if not (isinstance(threshold, Real) and threshold >= 0):
            raise ValueError(f"threshold must be a number of at least 0, not {threshold!r}.")
        data = read_data(X)
        fixed._check_names(X)
        axis = fixed._axis(data)
        fixed._check_width(data.shape[axis], fixed.width)
        check_not_empty(data, axis, self._title)
        rows = 1 if axis == 0 else 0
        return data.flag_rows(
            partial(_are_within, fixed._step(False, "float64"), axis, rows, threshold), rows
        )


def _are_within(step: Step, axis: int, rows: int, threshold: float, block: Array) -> Array:
    xp, others = namespace(block), tuple(each for each in range(block.ndim) if each != rows)
    return ~xp.any(xp.abs(step(block, axis, "float64", None)) > float(threshold), axis=others)
