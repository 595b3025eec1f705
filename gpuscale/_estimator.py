"""What all estimators share: checking their input's columns, changing in one step, and their saved state."""

from collections.abc import Sequence
from functools import cache
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from ._arrays.core import Array
from ._bases import BaseEstimator
from ._compat import OUTPUT_CHOICE
from ._inputs import column_labels, feature_labels
from ._progress import warn
from ._types import Host

Saved: TypeAlias = dict[str, Any]  # parameters or state, as a file holds them

_MOST_LISTED = 5
_SAVED_IF_SET = ("n_features_in_", "feature_names_in_", "_other_labels", "n_samples_seen_", OUTPUT_CHOICE)


def expect(array: Array, shape: tuple[int, ...], name: str, dtype: str | None = None) -> None:
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, not {shape}")
    if dtype and array.dtype != dtype:
        raise ValueError(f"{name} has dtype {array.dtype}, not {dtype}")


def check_fitted(model: BaseEstimator) -> None:
    """Unlike scikit-learn, this looks at every step of a pipeline."""
    if not isinstance(model, Pipeline):
        check_is_fitted(model, msg="The %(name)s is not fitted.")
        return
    for _, step in model.steps:
        if step not in (None, "passthrough"):
            check_fitted(step)


def describe_column(X: Any, column: int, axis: int = -1) -> str:
    labels = feature_labels(X, axis)
    return f"column {column if labels is None else labels[column]!r}"


class Estimator(BaseEstimator):
    n_features_in_: int
    feature_names_in_: Host
    # Names that are not strings, which scikit-learn neither records nor checks.
    _other_labels: list[str] | None = None
    # What every fit sets and a file holds as it is. There, the names have no underscore at either end.
    _saved_attributes: ClassVar[tuple[str, ...]] = ()

    @classmethod
    @cache
    def _get_param_names(cls) -> list[str]:
        """Reading the signature takes as long as a small fit."""
        return super()._get_param_names()

    @property
    def _title(self) -> str:
        """What messages call this estimator."""
        return type(self).__name__

    def _snapshot(self) -> Self:
        """A shallow copy, to fit or to query, which a refit in another thread cannot reach."""
        twin = object.__new__(type(self))
        twin.__dict__ = self.__dict__.copy()
        return twin

    def _become(self, fitted: Self) -> Self:
        """Takes on, in one step, the state of a snapshot that has been fitted."""
        self.__dict__ = fitted.__dict__
        return self

    def _check_parameters(self) -> None:
        """Refuses the parameters that are wrong for any data."""

    def _saved_parameters(self) -> Saved:
        self._check_parameters()
        return self.get_params(deep=False)

    def _saved_state(self) -> Saved:
        """It is called on a snapshot."""
        held = vars(self)
        return {
            name.strip("_"): held[name] for name in self._saved_attributes + _SAVED_IF_SET if name in held
        }

    @classmethod
    def _from_saved(cls, parameters: Saved, state: Saved) -> Self:
        model = cls(**parameters)
        model._check_parameters()
        for name in _SAVED_IF_SET:
            if name.strip("_") in state:
                setattr(model, name, state[name.strip("_")])
        if state.keys() - {OUTPUT_CHOICE.strip("_")}:  # an example in a grid of scalers has no fit
            model._restore_fit(state)
        return model

    def _restore_fit(self, state: Saved) -> None:
        """Undoes `_saved_state`. A file may hold anything, so this checks all that a kernel would trust."""
        for name in self._saved_attributes:
            setattr(self, name, state[name.strip("_")])
        if "feature_names_in_" in self.__dict__:
            expect(self.feature_names_in_, (self.n_features_in_,), "feature_names_in")

    def _not_fitted(self) -> NotFittedError:
        return NotFittedError(f"This {self._title} instance is not fitted yet. Call 'fit' first.")

    def _record_columns(self, X: Any, n_features: int) -> None:
        """Remembers the width and the names of X. Nothing is changed if the names are refused."""
        labels = feature_labels(X, getattr(self, "feature_axis", -1), n_features)
        if labels and _are_names(labels):
            self.feature_names_in_ = np.array(list(map(str, labels)), dtype=object)
            self._other_labels = None
        else:
            self.__dict__.pop("feature_names_in_", None)
            self._other_labels = list(map(str, labels)) if labels else None
        self.n_features_in_ = n_features

    def _take_names(self, other: "Estimator") -> None:
        self.__dict__.pop("feature_names_in_", None)
        if "feature_names_in_" in other.__dict__:
            self.feature_names_in_ = other.feature_names_in_
        self._other_labels = other._other_labels

    def _check_names(self, X: Any) -> None:
        axis, names = getattr(self, "feature_axis", -1), self.__dict__.get("feature_names_in_")
        labels = column_labels(X, axis)
        fitted = self._other_labels if names is None else list(names)
        if labels == fitted:
            return
        if labels and fitted:
            labels = feature_labels(X, axis, len(fitted)) or labels
            given = list(map(str, labels))
            if given == fitted:
                return
            # Labels that are not names say no more than the width does, if that differs.
            if len(given) == len(fitted) if names is None else _are_names(labels):
                raise ValueError(_mismatch(given, fitted))
        # These two warnings are scikit-learn's, word for word, because users filter them by their text.
        if names is not None:
            message = f"X does not have valid feature names, but {self._title} was fitted with feature names"
            warn(message)
        elif labels and _are_names(labels):
            message = f"X has feature names, but {self._title} was fitted without feature names"
            warn(message)

    def _check_width(self, n_features: int, expected: int | None) -> None:
        if expected is not None and n_features != expected:
            raise ValueError(
                f"X has {n_features} features, but {self._title} is expecting {expected} features as input."
            )


def _are_names(labels: Sequence[object]) -> bool:
    kinds = set(map(type, labels))
    textual = {issubclass(kind, str) for kind in kinds}
    if len(textual) > 1:
        raise TypeError(
            "Feature names are only supported if all input features have string names, but X mixes "
            f"{sorted(kind.__name__ for kind in kinds)}. Convert them with X.columns = X.columns.astype(str)."
        )
    return True in textual


def _mismatch(given: list[str], fitted: list[str]) -> str:
    """In scikit-learn's words, which its checks and its users' tests look for."""
    lines = ["The feature names should match those that were passed during fit."]
    strays = {
        "Feature names unseen at fit time:": sorted(set(given) - set(fitted)),
        "Feature names seen at fit time, yet now missing:": sorted(set(fitted) - set(given)),
    }
    for heading, names in strays.items():
        shown = names if len(names) <= _MOST_LISTED else [*names[:_MOST_LISTED], "..."]
        lines += [heading, *(f"- {name}" for name in shown)] if names else []
    if len(lines) == 1:
        lines.append("Feature names must be in the same order as they were in fit.")
        for position, (new, old) in enumerate(zip(given, fitted, strict=False)):
            if new != old:
                lines.append(f"Position {position} has column {new}, and had {old}.")
                break
    return "\n".join(lines) + "\n"
