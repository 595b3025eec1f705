"""Finding the rows that a centring scaler puts far from the centre."""

from numbers import Real
from typing import Any, overload

from .._arrays.core import Array
from .._inputs import check_not_empty
from .._ops.summaries import rows_within
from .._types import Host, Kind, Like
from .affine import AffineScaler


class CentringScaler(AffineScaler):
    @overload
    def inliers(self, X: Like[Kind], threshold: float = 3.0) -> Kind: ...
    @overload
    def inliers(self, X: Any, threshold: float = 3.0) -> Host: ...
    def inliers(self, X: Any, threshold: float = 3.0) -> Array:
        """A mask of the rows whose scaled values all lie within `threshold` of 0. NaN counts as within.

        Parameters
        ----------
        threshold : float
            The largest magnitude that a scaled value may have.

        Returns
        -------
        boolean array of shape (n_samples,)
            In the array type of X.
        """
        fixed = self._fixed()
        if not (isinstance(threshold, Real) and threshold >= 0):
            raise ValueError(f"threshold must be a number of at least 0, not {threshold!r}.")
        data = fixed._read(X)
        fixed._check_names(X)
        axis = fixed._axis(data)
        fixed._check_width(data.shape[axis], fixed.width)
        check_not_empty(data, axis, self._title)
        return rows_within(data, fixed._step(False, "float64"), axis, float(threshold))
