"""The cross-validated estimators."""

import time
from collections.abc import Iterable, Sequence
from itertools import product
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self, overload

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import get_scorer
from sklearn.model_selection import RepeatedStratifiedKFold, StratifiedGroupKFold, StratifiedKFold, check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping

from .._arrays.core import Array
from .._bases import ClassifierMixin, MultiOutputMixin, RegressorMixin
from .._data import on_host
from .._estimator import Estimator, Saved, check_fitted, expect
from .._inputs import as_labels, read_weights
from .._neighbors.base import own_parameters
from .._neighbors.classifiers import KNeighborsClassifier
from .._neighbors.regressors import KNeighborsRegressor
from .._neighbors.targets import are_objects, check_shape, numbered
from .._progress import Progress
from .._scalers.base import Scaler
from .._scalers.names import fresh_scaler, keeping_zeros
from .._types import Host, Kind, Like, MetricChoice, OneOrMore, ScalerChoice, Weights
from .folds import score_variants
from .results import tabulate
from .rows import Rows, takes_numbers

_DEFAULT_LARGEST_K = 30


class _Grid(NamedTuple):
    """In the order in which GridSearchCV tries a pipeline's parameters, so that a tie goes the same way."""

    metric: list[Any]
    n_neighbors: list[int]
    weights: list[Any]
    scaler: list[Any]


def _options(values: Any, name: str) -> list[Any]:
    options = list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    if not options:
        raise ValueError(f"{name} is empty, so there is nothing to try.")
    return options


def _scaled(scaler: Any, train: Any, y: Array, test: Any) -> tuple[Any, Any]:
    """As a Pipeline does it. An encoder of targets needs `fit_transform`, which not every transformer has."""
    if scaler is None:
        return train, test
    if hasattr(scaler, "fit_transform"):
        return scaler.fit_transform(train, y), scaler.transform(test)
    return scaler.fit(train, y).transform(train), scaler.transform(test)


class KNeighborsCV(MultiOutputMixin, Estimator):
    _model: ClassVar[type[KNeighborsClassifier] | type[KNeighborsRegressor]]
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": False}  # it is the splitter that asks
    cv_results_: dict[str, Any]
    best_index_: int
    best_estimator_: Pipeline
    n_splits_: int
    refit_time_: float
    _saved_attributes = ("cv_results_", "best_index_", "best_estimator_", "n_splits_", "refit_time_")

    def __init__(
        self,
        *,
        scalers: OneOrMore[ScalerChoice] = (None, "standard", "minmax", "robust"),
        n_neighbors: OneOrMore[int] | None = None,
        metrics: OneOrMore[MetricChoice] = ("euclidean", "manhattan"),
        weights: OneOrMore[Weights] = ("uniform", "distance"),
        cv: Any = 5,
        scoring: Any = None,
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        temperature: float = 0.07,
        n_jobs: int | None = None,
    ) -> None:
        self.scalers = scalers
        self.n_neighbors = n_neighbors
        self.metrics = metrics
        self.weights = weights
        self.cv = cv
        self.scoring = scoring
        self.p = p
        self.metric_params = metric_params
        self.temperature = temperature
        self.n_jobs = n_jobs

    def get_metadata_routing(self) -> MetadataRouter:
        """As in GridSearchCV, `fit` gets `groups` if the splitter asks for them.

        Returns
        -------
        MetadataRouter
        """
        to_split = MethodMapping().add(caller="fit", callee="split")
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        return router.add(splitter=self.cv, method_mapping=to_split)

    def _new_model(self, **parameters: Any) -> Any:
        parameters["metric_params"] = own_parameters(parameters["metric"], self.metric_params)
        return self._model(p=self.p, temperature=self.temperature, n_jobs=self.n_jobs, **parameters)

    def _folds(self, y: Array, groups: Any) -> list[tuple[Array, Array]]:
        strata = numbered(y, np.unique(y)) if are_objects(y) else y
        splitter = check_cv(self.cv, strata, classifier=is_classifier(self))
        groups = None if groups is None else on_host(as_labels(groups))
        if isinstance(splitter, StratifiedKFold | StratifiedGroupKFold | RepeatedStratifiedKFold):
            needed = splitter.get_n_splits() // getattr(splitter, "n_repeats", 1)
            classes, counts = np.unique(y, return_counts=True)
            if counts.min() < needed:
                label = classes.tolist()[counts.argmin()]
                raise ValueError(f"Class {label!r} has {counts.min()} members, too few for {needed} folds.")
        everything = np.arange(len(y))
        folds = [
            (everything[train], everything[test])
            for train, test in splitter.split(everything[:, None], strata, groups)
        ]
        if not folds or not all(len(part) for fold in folds for part in fold):
            raise ValueError("cv must give at least one fold, with rows both to train on and to test.")
        return folds

    def _grid(self, rows: Rows, scalers: list[Any], smallest_fold: int) -> _Grid:
        default = range(1, min(_DEFAULT_LARGEST_K, smallest_fold) + 1)
        grid = _Grid(
            _options(self.metrics, "metrics"),
            _options(default if self.n_neighbors is None else self.n_neighbors, "n_neighbors"),
            _options(self.weights, "weights"),
            scalers,
        )
        data = rows.numbers if any(map(takes_numbers, scalers)) else None
        if data is not None and data.omits_zeros:
            grid = grid._replace(scaler=list(map(keeping_zeros, grid.scaler)))
        if not all(isinstance(k, Integral) and int(k) >= 1 for k in grid.n_neighbors):
            raise ValueError(f"n_neighbors must hold positive integers, not {self.n_neighbors!r}.")
        if max(grid.n_neighbors) > smallest_fold:
            raise ValueError(
                f"n_neighbors goes up to {max(grid.n_neighbors)}, but the smallest training fold has "
                f"{smallest_fold} rows."
            )
        if "precomputed" in grid.metric:
            raise ValueError("Precomputed distances cannot be scaled. Use GridSearchCV for them.")
        taken = {key for metric in grid.metric for key in own_parameters(metric, self.metric_params) or ()}
        if unused := sorted(set(self.metric_params or ()) - taken):
            raise ValueError(f"metric_params {unused} are not supported for any of the metrics.")
        for metric, rule in product(grid.metric, grid.weights):
            model = self._new_model(metric=metric, weights=rule)
            model._check_parameters()
            resolved = model._resolve_metric()
            if data is not None:  # another library's transformer may change the width
                resolved.check_width(data.shape[1])
        for scaler in map(fresh_scaler, grid.scaler):
            if isinstance(scaler, Scaler):
                scaler._check_parameters()
        return grid._replace(n_neighbors=list(map(int, grid.n_neighbors)))

    def _scoring(self) -> Any:
        """`scoring`, once it is checked, or None if it is the model's own score."""
        if self.scoring is None or (self.scoring == "accuracy" and is_classifier(self)):
            return None
        if not (isinstance(self.scoring, str) or callable(self.scoring)):
            raise ValueError(f"scoring must be one name or one function, not {self.scoring!r}.")
        get_scorer(self.scoring)  # which refuses an unknown name
        return self.scoring

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Score every candidate on every fold, then fit the best on all of X.

        Parameters
        ----------
        X : matrix of shape (n_samples, n_features)
            Or whatever the scalers take, such as a frame with text for a `ColumnTransformer`.
        groups : array of shape (n_samples,) or None
            Each row's group, for a splitter that keeps groups together.
        """
        rows, scalers = Rows(X, type(self).__name__), _options(self.scalers, "scalers")
        n_rows = rows.count(scalers[0])
        if y is None:
            raise ValueError(f"This {type(self).__name__} requires y to be passed, but the target y is None.")
        targets = on_host(as_labels(y))
        check_shape(targets, n_rows)
        scoring, folds = self._scoring(), self._folds(targets, groups)
        grid = self._grid(rows, scalers, min(len(train) for train, _ in folds))
        measured = self._cross_validate(rows, targets, folds, grid, scoring)
        candidates = [dict(zip(grid._fields, values, strict=True)) for values in product(*grid)]
        results = tabulate(candidates, *measured.reshape(3, len(candidates), len(folds)))
        best = int(results["rank_test_score"].argmin())
        started = time.perf_counter()
        chosen = dict(candidates[best])
        scaler = fresh_scaler(chosen.pop("scaler"))
        steps = [("scaler", "passthrough" if scaler is None else scaler), ("knn", self._new_model(**chosen))]
        winner = Pipeline(steps).fit(X, y)
        fitted = self._snapshot()
        if hasattr(first := winner[-1 if scaler is None else 0], "n_features_in_"):
            fitted._record_columns(X, first.n_features_in_)
        else:  # such as a list of documents
            for name in ("n_features_in_", "feature_names_in_"):
                vars(fitted).pop(name, None)
        fitted.refit_time_ = time.perf_counter() - started
        fitted.cv_results_, fitted.n_splits_ = results, len(folds)
        fitted.best_index_, fitted.best_estimator_ = best, winner
        return self._become(fitted)

    def _cross_validate(self, rows: Rows, y: Array, folds: Sequence[Any], grid: _Grid, scoring: Any) -> Array:
        """Scores, fit times and score times, with an axis for each of the grid's and one for the folds."""
        measured = np.empty((3, *map(len, grid), len(folds)))
        variants = list(product(grid.n_neighbors, grid.weights))
        with Progress(len(folds) * len(grid.scaler) * len(grid.metric), "searches") as progress:
            for (fold, (train, test)), (s, example) in product(enumerate(folds), enumerate(grid.scaler)):
                started = time.perf_counter()
                fitted, held_out = _scaled(
                    fresh_scaler(example), rows.take(train, example), y[train], rows.take(test, example)
                )
                for m, metric in enumerate(grid.metric):
                    model = self._new_model(metric=metric, copy=False).fit(fitted, y[train])
                    ready = time.perf_counter()
                    cells = measured[:, m, :, :, s, fold]
                    cells[0].flat = score_variants(model, held_out, y[test], variants, scoring)
                    cells[1] = (ready - started) / len(variants)  # shared work is split evenly
                    started = time.perf_counter()
                    cells[2] = (started - ready) / len(variants)
                    progress.advance(1)
        return measured

    def _restore_fit(self, state: Saved) -> None:
        super()._restore_fit(state)
        check_fitted(self.best_estimator_)
        results = self.cv_results_
        expect(results["mean_test_score"], (len(results["params"]),), "the scores")
        for key in self.best_params_:
            results[f"param_{key}"] = np.ma.MaskedArray(results[f"param_{key}"], mask=False)

    def _winner(self, X: Any) -> Pipeline:
        if not hasattr(self, "best_estimator_"):
            raise self._not_fitted()
        if X is None:
            raise TypeError("X is required. For the fitted rows' own neighbours, use best_estimator_[-1].")
        return self.best_estimator_

    @property
    def best_params_(self) -> dict[str, Any]:
        return dict(self.cv_results_["params"][self.best_index_])

    @property
    def best_score_(self) -> float:
        return float(self.cv_results_["mean_test_score"][self.best_index_])

    @overload
    def predict(self, X: Like[Kind]) -> Kind: ...
    @overload
    def predict(self, X: Any) -> Host: ...
    def predict(self, X: Any) -> Array:
        """Predict from raw features with the best scaler and model.

        Returns
        -------
        predictions
        """
        return self._winner(X).predict(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The measure that chose the model, on new data.

        Returns
        -------
        float
        """
        winner = self._winner(X)
        model, scaled = winner[-1], X if isinstance(winner[0], str) else winner[0].transform(X)
        variant = (model.n_neighbors, model.weights)
        targets = on_host(as_labels(y))
        weights = None if sample_weight is None else read_weights(sample_weight, len(targets))
        return score_variants(model, scaled, targets, [variant], self._scoring(), weights)[0]


class KNeighborsClassifierCV(ClassifierMixin, KNeighborsCV):
    """Choose the scaler, metric, k and weighting of a `KNeighborsClassifier`, with no leak between folds.

    >>> from sklearn.datasets import load_wine
    >>> model = KNeighborsClassifierCV().fit(*load_wine(return_X_y=True))
    >>> model.best_params_["scaler"] is not None and model.best_score_ > 0.96
    True

    Each scaler is fitted on each fold's training part alone, and one search serves every k and weighting.

    Attributes
    ----------
    best_params_ : dict with "scaler", "metric", "n_neighbors" and "weights"
    best_estimator_ : Pipeline of "scaler" and "knn", fitted on all the data
    best_score_, best_index_, cv_results_, n_splits_, refit_time_ : as in GridSearchCV
    """

    _model = KNeighborsClassifier
    score = KNeighborsCV.score

    @property
    def classes_(self) -> Host | Any:
        return self.best_estimator_[-1].classes_

    @overload
    def predict_proba(self, X: Like[Kind]) -> Kind: ...
    @overload
    def predict_proba(self, X: Any) -> Host: ...
    def predict_proba(self, X: Any) -> Any:
        """Class probabilities from raw features, with the best scaler and model.

        Returns
        -------
        probabilities
        """
        return self._winner(X).predict_proba(X)


class KNeighborsRegressorCV(RegressorMixin, KNeighborsCV):
    """`KNeighborsClassifierCV` for regression, with the same parameters and attributes."""

    _model = KNeighborsRegressor
    score = KNeighborsCV.score
