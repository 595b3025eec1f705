"""Finding outliers by how densely their neighbours lie. `_ops/density.py` has the formulas."""

from collections.abc import Callable
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, Self, TypeAlias, overload

import numpy as np
from sklearn.utils.metaestimators import available_if

from .._arrays.core import Array, namespace
from .._arrays.memory import HOST, budget, join, spans
from .._arrays.transfer import to_host
from .._arrays.workspace import Workspace
from .._bases import neighbors
from .._compat import Interval, StrOptions
from .._data import Dense, Storage, all_on_host, on_host
from .._estimator import Saved, expect
from .._kernels.cpu import threads
from .._kernels.metrics import Metric
from .._ops import density
from .._progress import warn
from .._search.requests import Nearest
from .._search.tasks import Batch, Task
from .._types import Algorithm, Host, Kind, Like, MetricChoice
from .base import distance_dtype, limit_threads
from .queries import KNeighborsQueries, nearest_request

# From the (rows, k) distances, and the neighbours' entries in each table, to one number for each row.
Formula: TypeAlias = Callable[..., Array]
Output: TypeAlias = Literal["score", "decision", "label"]

_AUTO_OFFSET = -1.5  # the paper's threshold
_ONLY_DUPLICATES_GIVE = -1e7
_PAIR_BYTES = 16  # a distance and a row number
_SCRATCH_BYTES = 48  # for each pair, in a formula
_PAIRS_IN_CACHE = 2**16


def _check_radii(radii: Array, first_row: int = 0) -> None:
    """A row with too many gaps has no distance to the others, and would pass for an ordinary one."""
    xp = namespace(radii)
    if not xp.all(xp.isfinite(radii)):
        row = first_row + int(np.isfinite(to_host(radii)).argmin())
        raise ValueError(
            f"Row {row} has a finite distance to fewer than n_neighbors rows, so it cannot be scored. "
            "Drop it, or fill its gaps."
        )


def _lists_on_host(batch: Batch) -> list[Array]:
    return [to_host(batch.found.distances), to_host(batch.found.rows)]


def _values_on_host(formula: Formula, batch: Batch) -> list[Array]:
    return [to_host(formula(batch.found.distances, *batch.entries))]


def _from_lists(distances: Array, rows: Array, formula: Formula, *tables: Array) -> Array:
    def part(span: slice) -> Array:
        return formula(distances[span], *(table.take(rows[span]) for table in tables))

    return join(threads.each(part, spans(len(rows), _PAIRS_IN_CACHE // rows.shape[1])))


@np.errstate(over="ignore")
def _judge(output: Output, slack: float, offset: float, dtype: str | None, batch: Batch) -> list[Array]:
    space, distances, (radii, densities) = batch.space, batch.found.distances, batch.entries
    _check_radii(distances[:, -1], batch.first)
    scores = -density.mean_density(distances, densities) * (density.mean_reach(distances, radii) + slack)
    if output == "label":
        return [space.export(density.labels(scores, offset))]
    return [space.export(scores if output == "score" else scores - offset, dtype or space.default_float)]


def _only_with_novelty(wanted: bool) -> Callable[[Formula], Formula]:
    """Hides a method otherwise, since scikit-learn's tools go by which methods there are."""

    def decorate(method: Formula) -> Formula:
        def check(model: "LocalOutlierFactor") -> bool:
            if bool(model.novelty) != wanted:
                raise AttributeError(
                    f"{method.__name__} is not available when novelty={model.novelty}. novelty=True judges "
                    "new rows, and novelty=False the fitted ones, with fit_predict."
                )
            return True

        return available_if(check)(method)

    return decorate


class LocalOutlierFactor(KNeighborsQueries, neighbors.LocalOutlierFactor):
    """Find the rows that lie in a much sparser place than their neighbours do.

    >>> LocalOutlierFactor(2).fit_predict([[0.0], [1.0], [2.0], [3.0], [50.0]]).tolist()
    [1, 1, 1, 1, -1]

    Parameters
    ----------
    n_neighbors : int
        How many neighbours a row is compared with. It is cut to the number of other rows.
    contamination : "auto" or float
        The share of the fitted rows to call outliers, up to 0.5. "auto" takes every factor above 1.5.
    novelty : bool
        True gives `predict`, `decision_function` and `score_samples`, which are for new rows.
        False gives `fit_predict`.

    Attributes
    ----------
    negative_outlier_factor_ : NumPy float64 array of shape (n_samples,)
        About -1 for an ordinary row, and lower for an outlier.
    offset_ : float
        A score below it marks an outlier.
    n_neighbors_, effective_metric_, effective_metric_params_, n_samples_fit_, n_features_in_
    """

    contamination: float | Literal["auto"]
    novelty: bool
    n_neighbors_: int
    negative_outlier_factor_: Host
    offset_: float
    _radii: Storage
    _densities: Storage
    _slack: float
    _saved_attributes = (
        *KNeighborsQueries._saved_attributes,
        *("n_neighbors_", "negative_outlier_factor_", "offset_"),
    )

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **KNeighborsQueries._parameter_constraints,
        "n_neighbors": [Interval(Integral, 1, None, closed="left")],
        "contamination": [StrOptions({"auto"}), Interval(Real, 0, 0.5, closed="right")],
        "novelty": ["boolean"],
    }

    def __init__(
        self,
        n_neighbors: int = 20,
        *,
        algorithm: Algorithm = "auto",
        leaf_size: int = 30,
        metric: MetricChoice = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        contamination: float | Literal["auto"] = "auto",
        novelty: bool = False,
        n_jobs: int | None = None,
        copy: bool = True,
    ) -> None:
        self._set_parameters(locals())

    def _resolve_metric(self) -> Metric:
        metric = super()._resolve_metric()
        if metric.largest_first:
            raise ValueError(f"LocalOutlierFactor needs a distance, which {metric.name} is not.")
        return metric

    def fit(self, X: Any, y: object = None) -> Self:
        """Take X as the rows to compare with, and score each of them among the others.

        Parameters
        ----------
        X : matrix of shape (n_samples, n_features)
            The rows, dense or sparse, or a fitted neighbours model that holds them.
        y : ignored
            Accepted so that a pipeline can pass it.
        """
        self._fit_on(X)
        return self

    def _fit_on(self, X: Any) -> tuple[Storage, Self]:
        """X as it was read, and the fitted state, which a refit in another thread cannot reach."""
        model = self._snapshot()
        data = model._read_rows(X)
        model._fit_rows(X, data)
        model._score_rows()
        self._become(model)
        return data, model

    @np.errstate(over="ignore")
    def _score_rows(self) -> None:
        n_rows = self.n_samples_fit_
        request = nearest_request(max(1, min(self.n_neighbors, n_rows - 1)), n_rows, None)
        if self.n_neighbors > n_rows:
            message = (
                f"There are only {n_rows} rows for {self.n_neighbors} neighbours, so n_neighbors will be set "
                "to (n_samples - 1)."
            )
            warn(message)
        with limit_threads(self.n_jobs):
            for_each_row = self._evaluator(request)
            radii = for_each_row(density.radius)
            _check_radii(radii)
            self._slack = density.slack(radii)
            reaches = for_each_row(density.mean_reach, radii) + self._slack
            densities = 1 / reaches
            scores = -for_each_row(density.mean_density, densities) * reaches
        self._radii, self._densities = Dense(radii), Dense(densities)
        self.n_neighbors_, self.negative_outlier_factor_ = request.k, scores
        share = self.contamination
        self.offset_ = _AUTO_OFFSET if share == "auto" else float(np.percentile(scores, 100.0 * share))
        if scores.min() < _ONLY_DUPLICATES_GIVE and not self.novelty:
            message = (  # in scikit-learn's words, because users filter it by its text
                "Duplicate values are leading to incorrect results. "
                "Increase the number of neighbors for more accurate results."
            )
            warn(message)

    def _evaluator(self, request: Nearest) -> Callable[..., Array]:
        """A function of a formula and its NumPy tables, which gives the formula's value for each row.

        One search serves every call if its answer fits the memory budget. Otherwise each call searches.
        """
        if self.n_samples_fit_ * request.k * _PAIR_BYTES <= budget(HOST):
            return partial(_from_lists, *all_on_host(self._run(None, Task(request, _lists_on_host))))

        def search(formula: Formula, *tables: Array) -> Array:
            finish = partial(_values_on_host, formula)
            task = Task(request, finish, list(map(Dense, tables)), 8, _SCRATCH_BYTES * request.k)
            return on_host(self._run(None, task)[0])

        return search

    def _saved_fit(self) -> Saved:
        tables = {"radii": self._radii.to_save(), "densities": self._densities.to_save()}
        return super()._saved_fit() | tables

    def _restore_fit(self, state: Saved) -> None:
        super()._restore_fit(state)
        nearest_request(self.n_neighbors_, self.n_samples_fit_, None)
        for name in ("radii", "densities", "negative_outlier_factor"):
            expect(state[name], (self.n_samples_fit_,), name, "float64")
        self._radii, self._densities = Dense(state["radii"]), Dense(state["densities"])
        self._slack, self.offset_ = density.slack(state["radii"]), float(self.offset_)

    def _answer(self, X: Any, output: Output) -> Array:
        model = self._snapshot()
        queries = model._read_queries(X)
        if queries is None:
            if output != "label":
                raise TypeError("X is required. The fitted rows' scores are in negative_outlier_factor_.")
            return density.labels(model.negative_outlier_factor_, model.offset_)
        request = model._request(queries, model.n_neighbors_)
        dtype = distance_dtype(model._corpus.rows, queries)
        finish = partial(_judge, output, model._slack, float(model.offset_), dtype)
        task = Task(request, finish, [model._radii, model._densities], 8, _SCRATCH_BYTES * request.k)
        return model._run(queries, task)[0]

    @overload
    def fit_predict(self, X: Like[Kind], y: object = None) -> Kind: ...
    @overload
    def fit_predict(self, X: Any, y: object = None) -> Host: ...
    @_only_with_novelty(False)
    def fit_predict(self, X: Any, y: object = None) -> Array:
        """Fit on X, and say which of its rows are outliers. It needs novelty=False.

        Parameters
        ----------
        X : matrix of shape (n_samples, n_features)
            The rows, dense or sparse.
        y : ignored
            Accepted so that a pipeline can pass it.

        Returns
        -------
        array of shape (n_samples,)
            -1 for an outlier and 1 for the rest, in the array type of X. Dask arrays give NumPy.
        """
        data, model = self._fit_on(X)
        with Workspace(data.anchor) as space:
            return space.export(model._answer(None, "label"))

    @overload
    def predict(self, X: Like[Kind]) -> Kind: ...
    @overload
    def predict(self, X: Any = None) -> Host: ...
    @_only_with_novelty(True)
    def predict(self, X: Any = None) -> Array:
        """Say which new rows are outliers or, for None, which fitted ones. It needs novelty=True.

        Returns
        -------
        array of shape (n_queries,)
            -1 for an outlier and 1 for the rest, in the array type of X.
        """
        return self._answer(X, "label")

    @overload
    def score_samples(self, X: Like[Kind]) -> Kind: ...
    @overload
    def score_samples(self, X: Any) -> Host: ...
    @_only_with_novelty(True)
    def score_samples(self, X: Any) -> Array:
        """Minus the outlier factor of new rows. It needs novelty=True.

        Parameters
        ----------
        X : matrix of shape (n_queries, n_features)
            The new rows.

        Returns
        -------
        array of shape (n_queries,)
            About -1 for an ordinary row, and lower for an outlier. In the array type of X.
        """
        return self._answer(X, "score")

    @overload
    def decision_function(self, X: Like[Kind]) -> Kind: ...
    @overload
    def decision_function(self, X: Any) -> Host: ...
    @_only_with_novelty(True)
    def decision_function(self, X: Any) -> Array:
        """`score_samples` less `offset_`. It needs novelty=True.

        Parameters
        ----------
        X : matrix of shape (n_queries, n_features)
            The new rows.

        Returns
        -------
        array of shape (n_queries,)
            Negative for an outlier. In the array type of X.
        """
        return self._answer(X, "decision")
