"""Each value's rank, which gives every feature the same distribution."""

from numbers import Integral
from typing import Any, ClassVar, Literal, TypeAlias, get_args

import numpy as np

from .._bases import preprocessing
from .._compat import Interval, StrOptions
from .._data import Storage
from .._kernels.curves import Curve, quantile_curve
from .._ops.sampling import Sampler, sampled_quantiles
from .._progress import warn
from .._types import Statistic
from .base import Scaler
from .curved import CurvedScaler, FixedCurve, refuse_negative_entries

Distribution: TypeAlias = Literal["uniform", "normal"]
Seed: TypeAlias = int | np.random.RandomState | None
USUAL_QUANTILES = 1000


class QuantileTransformer(CurvedScaler, preprocessing.QuantileTransformer):
    """Replace each value by its rank in its feature, spread evenly over [0, 1] or as a standard normal.

    >>> QuantileTransformer().fit_transform([[1.0], [2.0], [10.0], [500.0], [1e9]]).tolist()
    [[0.0], [0.25], [0.5], [0.75], [1.0]]

    Values between quantiles are interpolated, and those outside the fitted range go to its ends.

    Attributes
    ----------
    quantiles_ : NumPy float64 array of shape (n_quantiles_, n_features)
    references_ : NumPy float64 array of shape (n_quantiles_,)
        The share of the values below each quantile, in even steps from 0 to 1.
    n_quantiles_ : int
        `n_quantiles`, or the number of samples if that is less.
    n_features_in_, feature_names_in_
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **Scaler._parameter_constraints,
        "n_quantiles": [Interval(Integral, 1, None, closed="left")],
        "output_distribution": [StrOptions(set(get_args(Distribution)))],
        "ignore_implicit_zeros": ["boolean"],
        "subsample": [Interval(Integral, 1, None, closed="left"), None],
        "random_state": ["random_state"],
    }
    quantiles_: Statistic
    references_: Statistic
    n_quantiles_: int
    _saved_attributes = ("quantiles_", "references_", "n_quantiles_")
    _recipe_attributes = ("quantiles_", "references_")
    _array_attributes = frozenset(_recipe_attributes)
    _feature_attributes = ("quantiles_",)

    def __init__(
        self,
        *,
        n_quantiles: int = USUAL_QUANTILES,
        output_distribution: Distribution = "uniform",
        ignore_implicit_zeros: bool = False,
        subsample: int | None = 10_000,
        random_state: Seed = None,
        copy: bool = True,
        feature_axis: int = -1,
        dtype: Any = None,
    ) -> None:
        self.n_quantiles = n_quantiles
        self.output_distribution = output_distribution
        self.ignore_implicit_zeros = ignore_implicit_zeros
        self.subsample = subsample
        self.random_state = random_state
        self.copy = copy
        self.feature_axis = feature_axis
        self.dtype = dtype

    def _learn(self, X: Any, data: Storage) -> None:
        """The messages start with scikit-learn's words, which users filter and test for."""
        if self.subsample is not None and self.n_quantiles > self.subsample:
            raise ValueError(
                "The number of quantiles cannot be greater than the number of samples used. "
                f"Got {self.n_quantiles} quantiles and {self.subsample} samples."
            )
        measured, axis = self._measure(X, data), self._axis(data)
        if not self.ignore_implicit_zeros:
            refuse_negative_entries(data, axis)
        elif not data.omits_zeros:
            message = (
                "'ignore_implicit_zeros' takes effect only with sparse matrix. This parameter has no effect."
            )
            warn(message)
        if measured.samples < self.n_quantiles != USUAL_QUANTILES:
            warn(
                f"n_quantiles ({self.n_quantiles}) is greater than the total number of samples "
                f"({measured.samples}). n_quantiles is set to n_samples."
            )
        self.n_quantiles_ = int(min(self.n_quantiles, measured.samples))
        self.references_ = np.linspace(0, 1, self.n_quantiles_)
        # scikit-learn goes through percentages. Their rounding decides how many quantiles a repeated value
        # gets, and so its rank.
        fractions = (self.references_ * 100 / 100).tolist()
        sampler = Sampler(self.subsample, self.random_state)
        self.quantiles_ = sampled_quantiles(
            data, axis, fractions, measured, sampler, self.ignore_implicit_zeros
        )

    def _curve(self) -> Curve:
        rows, references = self.quantiles_.T, self.references_
        if rows.ndim != 2 or not rows.size or references.shape != rows.shape[1:]:
            raise ValueError(
                f"quantiles_ has shape {rows.T.shape}, but needs a row for each of the references_."
            )
        if not abs(references - np.linspace(0, 1, len(references))).max() < 1e-12:
            raise ValueError("references_ must go from 0 to 1 in even steps.")
        ascends = (rows[:, 1:] >= rows[:, :-1]).all(axis=1) & np.isfinite(rows[:, [0, -1]]).all(axis=1)
        if not np.isnan(rows[~ascends]).all():
            raise ValueError("Each column of quantiles_ must be finite and ascend, or else be all NaN.")
        return quantile_curve(self.output_distribution, rows)

    def _fix(self) -> FixedCurve:
        fixed = super()._fix()
        fixed.stored_only = self.ignore_implicit_zeros
        return fixed
