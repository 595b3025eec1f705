"""Median and quantile range, which outliers do not move."""

from numbers import Real
from typing import Any, ClassVar

import numpy as np
from scipy.special import ndtri

from .._bases import preprocessing
from .._data import Storage
from .._ops.scaling import Recipe
from .._ops.summaries import exact_quantiles
from .._ops.traced import Columns
from .._types import Statistic
from .base import Refusal, Scaler
from .constant import is_constant, spare_integers
from .outliers import CentringScaler


class RobustScaler(CentringScaler, preprocessing.RobustScaler):
    """Subtract each feature's median and divide by its interquartile range.

    >>> RobustScaler().fit_transform([[1.0], [2.0], [3.0], [4.0], [100.0]]).tolist()
    [[-1.0], [-0.5], [0.0], [0.5], [48.5]]

    Attributes
    ----------
    center_, scale_ : NumPy float64 arrays, or None where switched off
        `scale_` is 1 where the quantile range is empty, or only rounding noise.
    n_features_in_, feature_names_in_
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **Scaler._parameter_constraints,
        "with_centering": ["boolean"],
        "with_scaling": ["boolean"],
        "quantile_range": [tuple, list],
        "unit_variance": ["boolean"],
    }
    center_: Statistic
    scale_: Statistic
    _saved_attributes = ("center_", "scale_", "_half_scale")
    _recipe_attributes = ("center_", "scale_")
    _half_scale: Any = None

    def __init__(
        self,
        *,
        with_centering: bool = True,
        with_scaling: bool = True,
        quantile_range: tuple[float, float] = (25.0, 75.0),
        copy: bool = True,
        unit_variance: bool = False,
        feature_axis: int = -1,
        dtype: Any = None,
    ) -> None:
        self.with_centering = with_centering
        self.with_scaling = with_scaling
        self.quantile_range = quantile_range
        self.copy = copy
        self.unit_variance = unit_variance
        self.feature_axis = feature_axis
        self.dtype = dtype

    def _check_parameters(self) -> None:
        super()._check_parameters()
        ends = self.quantile_range
        if (
            len(ends) != 2
            or not all(isinstance(end, Real) for end in ends)
            or not 0 <= ends[0] <= ends[1] <= 100
        ):
            raise ValueError(f"Invalid quantile range: {ends}")
        if self.unit_variance and self.with_scaling and not 0 < ends[0] < ends[1] < 100:
            raise ValueError(f"unit_variance needs a quantile range with 0 < low < high < 100, not {ends}.")

    def _learn(self, X: Any, data: Storage) -> None:
        moments, axis = self._measure(X, data), self._axis(data)
        first, last = (end / 100 for end in self.quantile_range)
        low, median, high = exact_quantiles(data, axis, [first, 0.5, last], moments)
        self.center_ = median if self.with_centering else None
        self.scale_ = self._half_scale = None
        if self.with_scaling:
            constant = is_constant(low, high, spare_integers(moments.rounded, low, high, X, axis))
            normal_range = self._normal_range()
            with np.errstate(over="ignore"):
                self.scale_ = np.where(constant, 1.0, high - low) / normal_range
                self._half_scale = (high / 2 - low / 2) / normal_range

    def _normal_range(self) -> float:
        first, last = (end / 100 for end in self.quantile_range)
        return ndtri(last) - ndtri(first) if self.unit_variance else 1.0

    def _recipe_of(self, columns: Columns) -> Recipe:
        first, last = (end / 100 for end in self.quantile_range)
        low, median, high = columns.quantiles([first, 0.5, last])
        centre = median if self.with_centering else columns.xp.zeros_like(median)
        if not self.with_scaling:
            return Recipe(centre, columns.unit)
        spread = columns.xp.where(is_constant(low, high, columns.rounded), columns.unit, high - low)
        return Recipe(centre, spread / self._normal_range())

    def _sparse_refusal(self) -> Refusal | None:
        message = "Cannot center sparse matrices: use `with_centering=False` instead, which keeps the zeros."
        return (ValueError, message) if self.with_centering else None

    def _recipe(self) -> Recipe:
        centre, spread = (
            self.center_ if self.with_centering else 0.0,
            self.scale_ if self.with_scaling else 1.0,
        )
        if centre is None or spread is None:
            raise ValueError("with_centering or with_scaling was switched on after fitting. Fit again.")
        return Recipe(centre, spread, half_spread=self._half_scale)
