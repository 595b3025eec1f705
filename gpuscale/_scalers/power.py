"""A power of each feature, chosen to make it as nearly normal as it can be."""

from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np

from .._bases import preprocessing
from .._compat import StrOptions
from .._data import Storage
from .._estimator import Saved, describe_column
from .._kernels.curves import Curve
from .._ops.likelihood import fit_powers
from .._ops.powers import SHIFTS, Standard, from_plain, plain, power_curve
from .._types import Statistic
from .base import Refusal, Scaler
from .constant import is_constant
from .curved import NOT_POSITIVE, CurvedScaler
from .standard import StandardScaler

Method: TypeAlias = Literal["yeo-johnson", "box-cox"]


class PowerTransformer(CurvedScaler, preprocessing.PowerTransformer):
    """Raise each feature to the power under which it is most likely to be normal, and standardise it.

    >>> PowerTransformer("box-cox").fit_transform([[1.0], [100.0], [10000.0]]).round(3).tolist()
    [[-1.225], [0.0], [1.225]]

    Attributes
    ----------
    lambdas_ : NumPy float64 array of shape (n_features,)
        1 keeps a feature's shape, and 0 takes its logarithm. A constant feature has 1.
    n_features_in_, feature_names_in_
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **Scaler._parameter_constraints,
        "method": [StrOptions(set(SHIFTS))],
        "standardize": ["boolean"],
    }
    lambdas_: Statistic
    # The three rows of a `Standard`, and then the lambdas and the shift for which they hold.
    _standard: Statistic = None
    _saved_attributes = _recipe_attributes = _feature_attributes = ("lambdas_", "_standard")
    _array_attributes = frozenset(_recipe_attributes)

    def __init__(
        self,
        method: Method = "yeo-johnson",
        *,
        standardize: bool = True,
        copy: bool = True,
        feature_axis: int = -1,
        dtype: Any = None,
    ) -> None:
        self.method = method
        self.standardize = standardize
        self.copy = copy
        self.feature_axis = feature_axis
        self.dtype = dtype

    def _saved_state(self) -> Saved:
        """Lambdas that were set by hand come with no statistics."""
        return super()._saved_state() | ({"standard": self._standard} if self.__sklearn_is_fitted__() else {})

    def _sparse_refusal(self) -> Refusal:
        return TypeError, (
            "Sparse data was passed, but PowerTransformer needs dense data. "
            "Convert it with .toarray(), or use QuantileTransformer."
        )

    def _learn(self, X: Any, data: Storage) -> None:
        measured, axis = self._measure(X, data), self._axis(data)
        if self.method == "box-cox":
            if (faults := measured.low <= 0).any():
                raise ValueError(
                    f"{NOT_POSITIVE}, and {describe_column(X, int(faults.argmax()), axis)} is not."
                )
            if (faults := measured.weight == 0).any():
                raise ValueError(
                    f"Column must not be all nan. See {describe_column(X, int(faults.argmax()), axis)}."
                )
        constant = is_constant(measured.minimum, measured.maximum, measured.rounded)
        plain_dtype = None if self.standardize else self._output_dtype(data, False, None)
        self.lambdas_, standard = fit_powers(data, axis, self.method, measured, constant, plain_dtype)
        self._standard = np.concat([standard, self._conditions()]) if self.standardize else None

    def _conditions(self) -> Statistic:
        return np.stack(np.broadcast_arrays(self.lambdas_, SHIFTS[self.method]))

    def _standardising(self) -> Standard:
        if self._standard is None or not np.array_equal(
            self._standard[3:], self._conditions(), equal_nan=True
        ):
            raise ValueError(
                "The mean and the deviation were not measured for this method and these lambdas_. "
                "Fit again, or set standardize=False."
            )
        return Standard(*self._standard[:3])

    def _curve(self) -> Curve:
        if self.lambdas_.ndim != 1 or not self.lambdas_.size or np.isinf(self.lambdas_).any():
            raise ValueError("lambdas_ must have a finite number for each feature.")
        standard = (
            self._standardising() if self.standardize else plain(SHIFTS[self.method], len(self.lambdas_))
        )
        return power_curve(self.method, self.lambdas_, standard)

    @property
    def _scaler(self) -> StandardScaler:
        """The second step as scikit-learn holds it, which overflows or levels off with the plain power."""
        if self._standard is None:
            raise AttributeError("This PowerTransformer was not fitted with standardize=True.")
        anchor, centre, spread = self._standardising()
        stretch, origin = from_plain(SHIFTS[self.method], self.lambdas_, anchor)
        scaler = StandardScaler(copy=False)
        with np.errstate(all="ignore"):
            scaler.mean_, scaler.scale_ = (centre - origin) / stretch, spread / stretch
            scaler.var_, scaler.n_features_in_ = scaler.scale_**2, len(anchor)
        return scaler

    @_scaler.setter
    def _scaler(self, scaler: StandardScaler) -> None:
        """`lambdas_` must be set first."""
        anchor = plain(SHIFTS[self.method], len(self.lambdas_)).anchor
        self._standard = np.stack([anchor, scaler.mean_, scaler.scale_, *self._conditions()])
