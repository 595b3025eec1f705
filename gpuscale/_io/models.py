"""What is stored for each estimator, and the checks that it passes on the way back in."""

from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from .._arrays.core import Array, dtype_name
from .._data import Dense, read_matrix
from .._inputs import read_weights
from .._neighbors.base import NeighborsBase
from .._neighbors.classifiers import Classifier, KNeighborsClassifier, RadiusNeighborsClassifier
from .._neighbors.regressors import KNeighborsRegressor, RadiusNeighborsRegressor
from .._neighbors.supervised import Supervised
from .._neighbors.targets import encode_amounts
from .._neighbors.unsupervised import KNeighborsTransformer, NearestNeighbors
from .._ops.moments import Moments
from .._scalers.affine import AffineScaler
from .._scalers.base import Scaler
from .._scalers.names import SCALERS
from .._search.precomputed import corpus_of, metric_named
from .._selection.estimators import KNeighborsClassifierCV, KNeighborsCV, KNeighborsRegressorCV

_SEARCH = ("effective_metric_", "effective_metric_params_", "n_samples_fit_")
_CLASSES = (*_SEARCH, "classes_", "outputs_2d_")
_AMOUNTS = (*_SEARCH, "_target_dtype", "_target_shape")
_CHOICE = ("cv_results_", "best_index_", "best_estimator_", "n_splits_", "refit_time_")
# The attributes that a fitted model has. In the file, their names have no underscore at either end.
_REQUIRED: dict[type, tuple[str, ...]] = {
    SCALERS["standard"]: ("mean_", "var_", "scale_"),
    SCALERS["minmax"]: ("data_min_", "data_max_"),
    SCALERS["maxabs"]: ("max_abs_", "scale_"),
    SCALERS["robust"]: ("center_", "scale_", "_half_scale"),
    SCALERS["normalizer"]: (),
    NearestNeighbors: _SEARCH,
    KNeighborsTransformer: _SEARCH,
    KNeighborsClassifier: _CLASSES,
    RadiusNeighborsClassifier: (*_CLASSES, "outlier_label_"),
    KNeighborsRegressor: _AMOUNTS,
    RadiusNeighborsRegressor: _AMOUNTS,
    KNeighborsClassifierCV: _CHOICE,
    KNeighborsRegressorCV: _CHOICE,
}
_OPTIONAL = (
    "n_features_in_",
    "feature_names_in_",
    "_other_labels",
    "n_samples_seen_",
    "_sklearn_output_config",
)
CLASSES = {kind.__name__: kind for kind in _REQUIRED}


def check_fitted(model: Any) -> None:
    if isinstance(model, Pipeline):
        for _, step in model.steps:
            if step not in (None, "passthrough"):
                check_fitted(step)
        return
    try:
        check_is_fitted(model)
    except NotFittedError:
        raise NotFittedError(f"The {type(model).__name__} is not fitted.") from None


def _check_parameters(model: Any) -> None:
    if isinstance(model, Scaler):
        model._check_parameters()
    elif isinstance(model, NeighborsBase):
        model._validate_params()


def parameters_of(model: Any) -> dict[str, Any]:
    _check_parameters(model)
    parameters = model.get_params(deep=False)
    if parameters.get("dtype") is not None:
        parameters["dtype"] = dtype_name(parameters["dtype"])
    return parameters


def state_of(model: Any) -> dict[str, Any]:
    held = vars(model)  # a refit in another thread replaces this dict, and leaves it as it is
    state = {name.strip("_"): held[name] for name in _REQUIRED[type(model)] + _OPTIONAL if name in held}
    if "_moments" in held:
        state["moments"] = held["_moments"]._asdict()
    if "_corpus" in held:
        rows, metric = held["_corpus"].rows, held["_corpus"].metric
        state |= {"rows": rows.to_save(), "metric": metric.saved_as, "p": metric.p}
    if "_targets" in held:
        vote_weight = held["_shares"] and held["_shares"].to_save()
        state |= {"targets": held["_targets"].to_save(), "sample_weight": vote_weight}
    return state


def rebuild(name: str, parameters: dict[str, Any], state: dict[str, Any]) -> Any:
    if name not in CLASSES:
        raise ValueError(f"gpuscale has no estimator {name!r}")
    model = CLASSES[name](**parameters)
    _check_parameters(model)
    fitted = bool(state.keys() - {"sklearn_output_config"})  # an example in a grid of scalers is not
    present = tuple(each for each in _OPTIONAL if each.strip("_") in state)
    for attribute in (_REQUIRED[type(model)] if fitted else ()) + present:
        setattr(model, attribute, state[attribute.strip("_")])
    if hasattr(model, "feature_names_in_"):
        _expect(model.feature_names_in_, (model.n_features_in_,), "feature_names_in")
    if fitted and isinstance(model, AffineScaler):
        _restore_scaler(model, state)
    elif fitted and isinstance(model, NeighborsBase):
        _restore_neighbors(model, state)
    elif fitted and isinstance(model, KNeighborsCV):
        check_fitted(model.best_estimator_)
        _expect(model.cv_results_["mean_test_score"], (len(model.cv_results_["params"]),), "the scores")
        for key in model.best_params_:
            model.cv_results_[f"param_{key}"] = np.ma.MaskedArray(
                model.cv_results_[f"param_{key}"], mask=False
            )
    return model


def _expect(array: Array, shape: tuple[int, ...], name: str, dtype: str | None = None) -> None:
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, not {shape}")
    if dtype and array.dtype != dtype:
        raise ValueError(f"{name} has dtype {array.dtype}, not {dtype}")


def _restore_scaler(model: Any, state: dict[str, Any]) -> None:
    shape = (model._expected_width() or 1,)
    for attribute in _REQUIRED[type(model)]:
        if getattr(model, attribute) is not None:
            _expect(np.atleast_1d(getattr(model, attribute)), shape, attribute)
    if (model._vectors().spread <= 0).any():
        raise ValueError("a feature's spread is not positive")
    if "moments" in state:
        model._moments = Moments(**state["moments"])
        for field in Moments._fields[1:]:
            _expect(state["moments"][field], shape, field, "float64")


def _restore_neighbors(model: Any, state: dict[str, Any]) -> None:
    rows = read_matrix(state["rows"], "load")
    _expect(rows, (model.n_samples_fit_, model.n_features_in_), "rows")
    metric = metric_named(state["metric"], state["p"])
    model._corpus = corpus_of(rows, metric, copy=False)
    if not isinstance(model, Supervised):
        return
    targets, weights = state["targets"], state["sample_weight"]
    model._shares = None if weights is None else Dense(read_weights(weights, rows.shape[0]))
    if isinstance(model, Classifier):
        sizes = list(map(len, model.classes_ if model.outputs_2d_ else [model.classes_]))
        model._class_counts = sizes
        _expect(targets, (rows.shape[0], len(sizes)), "targets", "int64")
        if targets.min() < 0 or (targets.max(axis=0) >= sizes).any():
            raise ValueError("a label is not among the classes")
        model._targets = Dense(targets)
    else:
        _expect(targets, (rows.shape[0], max(state["target_shape"], default=1)), "targets", "float64")
        model._targets = encode_amounts(targets)
