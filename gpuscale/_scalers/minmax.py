"""A given range for every feature."""

import math
import sys
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from .._arrays.core import Array
from .._bases import preprocessing
from .._kernels.portable.running import AT_LOW, BY_RANGE, Rule
from .._ops.moments import Moments
from .._ops.scaling import Recipe
from .._ops.traced import Columns
from .._types import Host, Statistic
from .affine import IncrementalScaler, read_constants
from .base import Refusal, Scaler
from .constant import is_constant


class MinMaxScaler(IncrementalScaler, preprocessing.MinMaxScaler):
    """Map each feature's minimum and maximum to the ends of `feature_range`.

    >>> MinMaxScaler().fit_transform([[2.0], [3.0], [6.0]]).tolist()
    [[0.0], [0.25], [1.0]]

    Parameters
    ----------
    clip : bool
        Whether `transform` holds new data inside `feature_range`.

    Attributes
    ----------
    data_min_, data_max_ : NumPy float64 arrays
    data_range_, scale_, min_ : read-only, derived from those two
    n_samples_seen_, n_features_in_, feature_names_in_
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **Scaler._parameter_constraints,
        "feature_range": [tuple, list],
        "clip": ["boolean"],
    }
    data_min_: Statistic
    data_max_: Statistic
    _saved_attributes = ("data_min_", "data_max_")
    _recipe_attributes = ("data_min_", "data_max_", "feature_range")

    def __init__(
        self,
        feature_range: tuple[float, float] = (0, 1),
        *,
        copy: bool = True,
        clip: bool = False,
        feature_axis: int = -1,
        dtype: Any = None,
    ) -> None:
        self.feature_range = feature_range
        self.copy = copy
        self.clip = clip
        self.feature_axis = feature_axis
        self.dtype = dtype

    @classmethod
    def from_range(cls, low: Any, high: Any, **parameters: Any) -> Self:
        """A scaler for a known range, which needs no fitting.

        Parameters
        ----------
        low, high : numbers or vectors
            One value for each feature, or one for any number of features.

        Returns
        -------
        MinMaxScaler
        """
        scaler = cls(**parameters)
        scaler._check_parameters()
        scaler.data_min_, scaler.data_max_ = read_constants(low=low, high=high)
        if (scaler.data_min_ > scaler.data_max_).any():
            raise ValueError("low must not be above high.")
        if scaler.data_min_.size > 1:
            scaler.n_features_in_ = scaler.data_min_.size
        return scaler

    def __sklearn_is_fitted__(self) -> bool:
        return "data_min_" in self.__dict__

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._ends()

    def _ends(self) -> tuple[float, float]:
        ends = self.feature_range
        if (
            len(ends) != 2
            or not all(isinstance(end, Real) for end in ends)
            or not math.isfinite(ends[1] - ends[0])
        ):
            raise ValueError(f"feature_range must be two finite numbers, not {ends!r}.")
        if ends[0] >= ends[1]:
            raise ValueError(f"Minimum of desired feature range must be smaller than maximum. Got {ends}.")
        return float(ends[0]), float(ends[1])

    def _publish(self, moments: Moments) -> None:
        self.n_samples_seen_ = moments.samples
        self.data_min_, self.data_max_ = moments.minimum, moments.maximum

    @property
    def data_range_(self) -> Host:
        with np.errstate(over="ignore"):
            return self.data_max_ - self.data_min_

    @property
    def scale_(self) -> Host:
        return (self.feature_range[1] - self.feature_range[0]) / np.where(
            self._constant(), 1, self.data_range_
        )

    @property
    def min_(self) -> Host:
        return self.feature_range[0] - self.data_min_ * self.scale_

    def _constant(self) -> Array:
        """A range that was given, and not measured, is taken at its word."""
        measured = "_moments" in self.__dict__ and self._moments.rounded.shape == self.data_min_.shape
        return is_constant(self.data_min_, self.data_max_, self._moments.rounded if measured else 0.0)

    def _sparse_refusal(self) -> Refusal | None:
        return TypeError, "MinMaxScaler does not support sparse input. Consider using MaxAbsScaler instead."

    def _rule(self) -> Rule:
        return Rule(AT_LOW, BY_RANGE)

    def _recipe_of(self, columns: Columns) -> Recipe:
        return super()._recipe_of(columns)._replace(target=self._ends())

    def _recipe(self) -> Recipe:
        ends, low, high = self._ends(), self.data_min_, self.data_max_
        half = high / 2 - low / 2
        # Where the difference would overflow, it is marked as infinite without being worked out.
        huge = half > sys.float_info.max / 2
        spread = np.where(huge, np.inf, high - np.where(huge, 0.0, low))
        return Recipe(low, np.where(self._constant(), 1.0, spread), ends, ends if self.clip else None, half)
