"""Zero mean and unit variance."""

from numbers import Real
from typing import Any, ClassVar, NoReturn, Self

import numpy as np

from .._bases import preprocessing
from .._compat import Interval
from .._kernels.portable.running import AT_MEAN, AT_ZERO, BY_DEVIATION, BY_ONE, Rule
from .._ops.moments import Moments
from .._ops.scaling import Recipe
from .._types import Statistic
from .affine import IncrementalScaler, read_constants
from .base import Refusal, Scaler
from .constant import is_constant
from .outliers import CentringScaler


class StandardScaler(CentringScaler, IncrementalScaler, preprocessing.StandardScaler):
    """Subtract each feature's mean and divide by its standard deviation.

    >>> StandardScaler().fit_transform([[1.0, 5.0], [3.0, 5.0]]).tolist()
    [[-1.0, 0.0], [1.0, 0.0]]

    Attributes
    ----------
    mean_, var_, scale_ : NumPy float64 arrays, or None where switched off
        `scale_` is 1 for a constant feature.
    n_samples_seen_ : number, or one for each feature if missing values make them differ
    n_features_in_, feature_names_in_
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **Scaler._parameter_constraints,
        "with_mean": ["boolean"],
        "with_std": ["boolean"],
        "ddof": [Interval(Real, 0, None, closed="left")],
    }
    mean_: Statistic
    var_: Statistic
    scale_: Statistic
    _saved_attributes = ("mean_", "var_", "scale_")
    _recipe_attributes = ("mean_", "scale_")

    def __init__(
        self,
        *,
        copy: bool = True,
        with_mean: bool = True,
        with_std: bool = True,
        ddof: float = 0,
        feature_axis: int = -1,
        dtype: Any = None,
    ) -> None:
        self.copy = copy
        self.with_mean = with_mean
        self.with_std = with_std
        self.ddof = ddof
        self.feature_axis = feature_axis
        self.dtype = dtype

    @property
    def set_callbacks(self) -> NoReturn:
        """Hidden, because the inherited method would accept callbacks that `fit` never calls."""
        raise AttributeError("gpuscale's StandardScaler has no fit callbacks.")

    @classmethod
    def from_stats(cls, mean: Any, std: Any, **parameters: Any) -> Self:
        """A scaler with known statistics, which needs no fitting.

        Parameters
        ----------
        mean, std : numbers or vectors
            One value for each feature, or one for any number of features.

        Returns
        -------
        StandardScaler
        """
        scaler = cls(**parameters)
        scaler._check_parameters()
        scaler.mean_, deviation = read_constants(mean=mean, std=std)
        if (deviation < 0).any():
            raise ValueError("std must not be negative.")
        scaler.var_, scaler.scale_ = deviation**2, np.where(deviation == 0, 1.0, deviation)
        if deviation.size > 1:
            scaler.n_features_in_ = deviation.size
        return scaler

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn each feature's mean and variance from X, skipping NaN."""
        return self._fit(X, sample_weight, resume=False)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add X to what has been fitted so far."""
        return self._fit(X, sample_weight, resume=True)

    def _publish(self, moments: Moments) -> None:
        seen = moments.weight
        seen = seen.astype(np.int64) if (seen == np.floor(seen)).all() and seen.max() < 2**62 else seen.copy()
        self.n_samples_seen_ = seen[0] if (seen == seen[0]).all() else seen
        self.mean_ = moments.mean if self.with_mean or self.with_std else None
        self.var_ = self.scale_ = None
        if self.with_std:
            self.var_, deviation = moments.spread(self.ddof)
            # One value and ddof=1 leave no spread to measure, as in a constant feature.
            varies = (deviation > 0) & ~is_constant(moments.minimum, moments.maximum, moments.rounded)
            self.scale_ = np.where(varies | (moments.weight == 0), deviation, 1.0)

    def _rule(self) -> Rule:
        return Rule(
            AT_MEAN if self.with_mean else AT_ZERO, BY_DEVIATION if self.with_std else BY_ONE, self.ddof
        )

    def _sparse_refusal(self) -> Refusal | None:
        message = "Cannot center sparse matrices: pass `with_mean=False` instead, which keeps the zeros."
        return (ValueError, message) if self.with_mean else None

    def _recipe(self) -> Recipe:
        centre, spread = self.mean_ if self.with_mean else 0.0, self.scale_ if self.with_std else 1.0
        if centre is None or spread is None:
            raise ValueError("with_mean or with_std was switched on after fitting. Fit again.")
        return Recipe(centre, spread)
