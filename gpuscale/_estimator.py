"""What all estimators share: remembering and checking their input's columns."""

from functools import cache
from typing import Any

import narwhals as nw
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import validate_data

from ._inputs import is_frame


def column_labels(X: Any) -> list[Any] | None:
    """The column names of a frame, whatever their type."""
    if not is_frame(X):
        return None
    return X.columns.tolist() if nw.dependencies.is_pandas_dataframe(X) else nw.from_native(X).columns


def describe_column(X: Any, column: int) -> str:
    labels = column_labels(X)
    return f"column {column if labels is None else labels[column]!r}"


class Estimator(BaseEstimator):
    n_features_in_: int
    # Names that are not strings, which scikit-learn neither records nor checks.
    _other_labels: list[str] | None = None

    @classmethod
    @cache
    def _get_param_names(cls) -> list[str]:
        """Reading the signature takes as long as a small fit."""
        return super()._get_param_names()

    def _not_fitted(self) -> NotFittedError:
        return NotFittedError(f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first.")

    def _record_columns(self, X: Any, n_features: int) -> None:
        """The first step in committing a fit, since it may still refuse the names."""
        labels = column_labels(X)
        if labels and set(map(type, labels)) == {str} and len(set(labels)) == len(labels):
            self.feature_names_in_ = np.array(labels, dtype=object)
        elif labels is not None or hasattr(self, "feature_names_in_"):
            validate_data(self, X, skip_check_array=True, ensure_2d=False)
        unrecorded = labels is not None and not hasattr(self, "feature_names_in_")
        self._other_labels = list(map(str, labels)) if labels and unrecorded else None
        self.n_features_in_ = n_features

    def _check_names(self, X: Any) -> None:
        labels, names = column_labels(X), self.__dict__.get("feature_names_in_")
        if self._other_labels is not None and labels is not None:
            given, fitted = list(map(str, labels)), self._other_labels
            if given != fitted and len(given) == len(fitted):
                fault = "are in another order than" if sorted(given) == sorted(fitted) else "differ from"
                first = next(
                    i for i, pair in enumerate(zip(given, fitted, strict=True)) if pair[0] != pair[1]
                )
                raise ValueError(
                    f"The feature names {fault} those passed during fit: position {first} has column "
                    f"{given[first]}, and had column {fitted[first]}."
                )
        if labels != (None if names is None else list(names)):  # scikit-learn words the error or warning
            validate_data(self, X, reset=False, skip_check_array=True, ensure_2d=False)

    def _check_width(self, n_features: int, expected: int | None) -> None:
        if expected is not None and n_features != expected:
            raise ValueError(
                f"X has {n_features} features, but {type(self).__name__} is expecting {expected} "
                "features as input."
            )
