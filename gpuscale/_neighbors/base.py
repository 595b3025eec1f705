"""What all neighbours estimators share: the metric, the fitted rows, and checking queries."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from numbers import Integral, Real
from typing import Any, ClassVar, get_args

from joblib import cpu_count

from .._arrays.core import FLOATS, Array, dtype_name
from .._compat import Interval, SklearnNeighbors, StrOptions, fitted_rows, validate_parameters
from .._config import config_context
from .._data import Storage, read_data, read_matrix
from .._estimator import Estimator, Saved, expect
from .._inputs import wrong_dimensions
from .._kernels.metrics import KINDS, Metric
from .._progress import warn
from .._search.corpus import Corpus
from .._search.given import Given
from .._search.precomputed import corpus_of
from .._search.tasks import Task
from .._types import Algorithm, MetricChoice


def distance_dtype(*arrays: Storage) -> str | None:
    """The widest float among the inputs, at least float32. None, for the default float, if there is none."""
    floats = {dtype_name(array.dtype) for array in arrays}.intersection(FLOATS)
    return "float64" if "float64" in floats else "float32" if floats else None


def limit_threads(n_jobs: int | None) -> AbstractContextManager[None]:
    if n_jobs is None or n_jobs == -1:
        return nullcontext()
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or an integer other than 0, not {n_jobs!r}.")
    return config_context(threads=n_jobs if n_jobs > 0 else max(1, cpu_count() + 1 + n_jobs))


def own_parameters(metric: MetricChoice, shared: dict[str, Any] | None) -> dict[str, Any] | None:
    """One metric's part of the `metric_params` of several. A function gets those that no named one takes."""
    given = shared or {}
    if isinstance(metric, str):
        keys = given.keys() & {KINDS.get(metric, Metric).key}
    else:
        keys = given.keys() - {kind.key for kind in KINDS.values()}
    return {key: given[key] for key in sorted(keys)} or None


class NeighborsBase(Estimator):
    """Each public subclass names its scikit-learn twin as its last base, for others' `isinstance` checks.

    The twin supplies the mixins and the tags. Every method that fits or answers is overridden.
    """

    algorithm: Algorithm
    leaf_size: int
    metric: MetricChoice
    p: float
    metric_params: dict[str, Any] | None
    n_jobs: int | None
    copy: bool
    n_samples_fit_: int
    effective_metric_: str | Callable[..., Any]
    effective_metric_params_: dict[str, Any]
    _corpus: Corpus
    _saved_attributes: ClassVar[tuple[str, ...]] = (
        "effective_metric_",
        "effective_metric_params_",
        "n_samples_fit_",
    )

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "algorithm": [StrOptions(set(get_args(Algorithm)))],
        "leaf_size": [Interval(Integral, 1, None, closed="left")],
        "p": [Interval(Real, 0, None, closed="right"), None],
        "metric": [StrOptions(set(KINDS)), callable],
        "metric_params": [dict, None],
        "n_jobs": [Integral, None],
        "copy": ["boolean"],
    }

    # scikit-learn reads these three from a fitted model that it is given in place of X.
    _fit_method = "brute"
    _tree = None

    @property
    def _fit_X(self) -> Array:
        if not self.__sklearn_is_fitted__():
            raise self._not_fitted()
        rows = self._corpus.rows
        return rows.to_save() if rows.in_memory else rows.held

    def _set_parameters(self, arguments: dict[str, Any]) -> None:
        """Stores the arguments of `__init__`, whose signature is what scikit-learn reads."""
        self.__dict__.update((name, value) for name, value in arguments.items() if name != "self")

    def _check_parameters(self) -> None:
        validate_parameters(self)

    def _resolve_metric(self) -> Metric:
        extra = dict(self.metric_params or {})
        if callable(self.metric):
            return Metric.named(self.metric).with_parameters(extra)
        if "p" in extra and self.p is not None:
            warn("metric_params has a p, which takes the place of the parameter p.", SyntaxWarning)
        p = extra.pop("p", self.p)
        return Metric.named(self.metric, p).with_parameters(extra)

    def _read_rows(self, X: Any) -> Storage:
        self._check_parameters()
        if isinstance(X, NeighborsBase) and X.__sklearn_is_fitted__():
            X = X._corpus.original
        elif isinstance(X, SklearnNeighbors):
            X = fitted_rows(X)
        elif hasattr(X, "get_arrays"):  # scikit-learn's KDTree and BallTree
            X = X.get_arrays()[0]
        return read_matrix(X, type(self).__name__)

    def _fit_rows(self, X: Any, data: Storage) -> None:
        """Takes in `data`, which was read from X. It is called on a snapshot."""
        metric = self._resolve_metric()
        self._record_columns(X, data.shape[1])
        with limit_threads(self.n_jobs):
            self._corpus = corpus_of(data, metric, self.copy)
            self._corpus.check_fit()
            self._corpus.prepare()
        self.n_samples_fit_ = data.shape[0]
        self.effective_metric_ = metric.saved_as if self.metric in ("minkowski", "p") else self.metric
        self.effective_metric_params_ = {
            name: value for name, value in (self.metric_params or {}).items() if name != "p"
        } | metric.effective_parameters

    def _saved_state(self) -> Saved:
        return super()._saved_state() | (self._saved_fit() if self.__sklearn_is_fitted__() else {})

    def _saved_fit(self) -> Saved:
        rows, metric = self._corpus.rows, self._corpus.metric
        return {"rows": rows.to_save(), "metric": metric.saved_as, "p": metric.p, "arrays": metric.parameters}

    def _restore_fit(self, state: Saved) -> None:
        super()._restore_fit(state)
        rows = read_matrix(state["rows"], "load")
        expect(rows, (self.n_samples_fit_, self.n_features_in_), "rows")
        metric = Metric.named(state["metric"], state["p"]).with_parameters(state.get("arrays"))
        self._corpus = corpus_of(rows, metric, copy=False)

    def __sklearn_is_fitted__(self) -> bool:
        return "_corpus" in self.__dict__

    def _read_queries(self, X: Any) -> Storage | None:
        if not self.__sklearn_is_fitted__():
            raise self._not_fitted()
        if (self.n_samples_fit_, self.n_features_in_) != self._corpus.shape:
            raise ValueError(
                f"n_samples_fit_ and n_features_in_ are {self.n_samples_fit_} and {self.n_features_in_}, but "
                f"the fitted rows have shape {self._corpus.shape}. Only fit may change them."
            )
        if X is None:
            return None
        self._check_names(X)
        queries = read_data(X)  # unlike the fitted rows, there may be none
        if len(queries.shape) != 2:
            raise wrong_dimensions(queries)
        self._check_width(queries.shape[1], self.n_features_in_)
        return queries

    def _run(self, queries: Storage | None, task: Task) -> list[Array]:
        with limit_threads(self.n_jobs):
            return self._corpus.search(queries, task)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = isinstance(self.metric, str) and KINDS.get(self.metric, Metric).takes_nan
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == Given.name
        return tags
