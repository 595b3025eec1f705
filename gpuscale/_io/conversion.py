"""Converting fitted models between scikit-learn and gpuscale."""

from collections.abc import Callable
from copy import copy
from typing import TypeAlias

from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils.validation import check_is_fitted

from .._compat import OUTPUT_CHOICE, Sklearn, validate_parameters
from .._estimator import Estimator
from .._selection.estimators import KNeighborsCV
from .loaded import Loaded
from .twins import CARRIERS, Carriers, Carry, copy_attributes
from .values import CLASSES

Convert: TypeAlias = Callable[[Sklearn], Sklearn]  # it returns a step that is not its concern as it is

# Where each composite model holds its steps.
_PARTS = {
    Pipeline: {"steps"},
    FeatureUnion: {"transformer_list"},
    ColumnTransformer: {"transformers", "remainder", "transformers_"},
    TransformedTargetRegressor: {"regressor", "transformer", "regressor_", "transformer_"},
}
# Each class derives from its namesake in scikit-learn, if it has one.
_THEIRS = {ours: base for name, ours in CLASSES.items() for base in ours.__mro__[1:] if base.__name__ == name}
_OURS = {theirs: ours for ours, theirs in _THEIRS.items()}
# Parameters of gpuscale's own that can be dropped. `temperature` counts only where `weights` is refused.
_CHANGE_NO_RESULT = ("copy", "temperature")


def from_sklearn(model: BaseEstimator) -> Loaded:
    """A gpuscale model with the fit of a scikit-learn one, so that it takes arrays of any library.

    >>> from sklearn.preprocessing import StandardScaler
    >>> from_sklearn(StandardScaler().fit([[1.0], [3.0]])).transform([[5.0]]).tolist()
    [[3.0]]

    What gpuscale cannot express is a ValueError.

    Parameters
    ----------
    model : fitted estimator, Pipeline, ColumnTransformer, FeatureUnion or TransformedTargetRegressor
        It is not changed. Steps that gpuscale does not have are shared with the result.

    Returns
    -------
    estimator
    """
    return _convert_model(model, _to_ours)


def to_sklearn(model: BaseEstimator) -> Sklearn:
    """A scikit-learn model with the fit of a gpuscale one, for tools such as skl2onnx that know only those.

    >>> from gpuscale import StandardScaler
    >>> to_sklearn(StandardScaler().fit([[1.0], [3.0]])).transform([[5.0]]).tolist()
    [[3.0]]

    What scikit-learn cannot express is a ValueError. A cross-validated estimator gives its best pipeline.

    Parameters
    ----------
    model : fitted estimator, Pipeline, ColumnTransformer, FeatureUnion or TransformedTargetRegressor
        It is not changed. Steps that are not gpuscale's are shared with the result.

    Returns
    -------
    estimator
    """
    return _convert_model(model, _to_theirs)


def _convert_model(model: BaseEstimator, convert: Convert) -> Sklearn:
    if not (isinstance(model, (Estimator, *_PARTS)) or type(model) in _OURS):
        kind = f"{type(model).__module__}.{type(model).__name__}"
        raise TypeError(f"A {kind} cannot be converted: it is not a class that both libraries have.")
    check_is_fitted(model)
    return _convert_all(model, convert)


def _convert_all(model: Sklearn, convert: Convert) -> Sklearn:
    if isinstance(model, list | tuple):  # of (name, step) or (name, step, columns)
        return [(name, _convert_all(step, convert), *columns) for name, step, *columns in model]
    for kind, parts in _PARTS.items():
        if isinstance(model, kind):
            result = copy(model)
            for name in vars(model).keys() & parts:
                setattr(result, name, _convert_all(getattr(model, name), convert))
            return result
    return convert(model)


def _is_fitted(step: BaseEstimator) -> bool:
    """A composite model also holds the unfitted steps that it makes its own from."""
    try:
        check_is_fitted(step)
    except NotFittedError:
        return False
    return True


def _carriers(ours: type) -> Carriers:
    return next(CARRIERS[base] for base in ours.__mro__ if base in CARRIERS)


def _to_ours(step: Sklearn) -> Sklearn:
    kind = _OURS.get(type(step))
    return step if kind is None else _twin(step, kind, _carriers(kind).to_ours)


def _to_theirs(step: Sklearn) -> Sklearn:
    if not isinstance(step, Estimator):
        return step
    if isinstance(step, KNeighborsCV) and _is_fitted(step):
        return to_sklearn(step.best_estimator_)
    if type(step) not in _THEIRS:
        raise ValueError(f"This {type(step).__name__} cannot be converted: scikit-learn has no such class.")
    return _twin(step._snapshot(), _THEIRS[type(step)], _carriers(type(step)).to_theirs)


def _twin(source: Sklearn, kind: type, carry: Carry) -> Sklearn:
    try:
        target = kind(**_shared_parameters(source, kind))
        validate_parameters(target)
        copy_attributes(source, target, "n_features_in_")
        if _is_fitted(source):
            carry(source, target)
    except (TypeError, ValueError) as error:
        raise ValueError(f"This {kind.__name__} cannot be converted: {error}") from error
    copy_attributes(source, target, OUTPUT_CHOICE, "feature_names_in_")
    return target


def _shared_parameters(source: Sklearn, kind: type) -> dict[str, object]:
    """Refuses a parameter that `kind` lacks, unless it is at its default."""
    given, defaults, known = source.get_params(False), type(source)().get_params(), kind().get_params()
    if given.get("feature_axis") == 1:  # of a matrix, it is the last
        del given["feature_axis"]
    for name in sorted(given.keys() - {*known, *_CHANGE_NO_RESULT}):
        # NumPy takes float64 to equal None.
        if (given[name] is None) != (defaults[name] is None) or given[name] != defaults[name]:
            raise ValueError(f"its twin has no {name}. To drop it, call set_params({name}={defaults[name]}).")
    shared = {name: given[name] for name in given.keys() & known}
    # gpuscale takes a range as a list too.
    return {name: tuple(value) if isinstance(known[name], tuple) else value for name, value in shared.items()}
