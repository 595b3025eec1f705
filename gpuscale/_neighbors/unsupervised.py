"""Neighbour search without targets."""

from typing import Any, ClassVar, Self, get_args

from .._bases import neighbors
from .._compat import StrOptions
from .._types import Algorithm, GraphMode, MetricChoice
from .growth import Growing
from .queries import KNeighborsQueries, RadiusQueries, checked_k


class _Unsupervised(Growing):
    def fit(self, X: Any, y: Any = None) -> Self:
        """Take X as the rows to search among.

        Parameters
        ----------
        X : matrix of shape (n_samples, n_features)
            The rows to search among, dense or sparse, or a fitted neighbours model that holds them.
        y : ignored
            Accepted so that a pipeline can pass it.
        """
        model = self._snapshot()
        model._fit_rows(X, model._read_rows(X))
        return self._become(model)

    def add(self, X: Any, y: Any = None) -> Self:
        """Append a copy of more rows, as if they had followed the others in `fit`.

        Parameters
        ----------
        X : matrix of shape (n_added, n_features)
            The rows to append.
        y : ignored
            Accepted as in `fit`.
        """
        return self._add(X)


class NearestNeighbors(_Unsupervised, KNeighborsQueries, RadiusQueries, neighbors.NearestNeighbors):
    """Exact nearest neighbours, by count or by radius.

    >>> distances, indices = NearestNeighbors(n_neighbors=2).fit([[0.0], [1.0], [5.0]]).kneighbors([[4.0]])
    >>> distances.tolist(), indices.tolist()
    ([[1.0, 3.0]], [[2, 1]])

    Attributes
    ----------
    effective_metric_, effective_metric_params_, n_samples_fit_, n_features_in_, feature_names_in_
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = (
        KNeighborsQueries._parameter_constraints | RadiusQueries._parameter_constraints
    )

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        radius: float = 1.0,
        algorithm: Algorithm = "auto",
        leaf_size: int = 30,
        metric: MetricChoice = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        copy: bool = True,
    ) -> None:
        self._set_parameters(locals())


class _GraphTransformer(_Unsupervised):
    mode: GraphMode

    _parameter_constraints: ClassVar[dict[str, Any]] = {"mode": [StrOptions(set(get_args(GraphMode)))]}

    @property
    def _n_features_out(self) -> int:
        return self.n_samples_fit_


class KNeighborsTransformer(_GraphTransformer, KNeighborsQueries, neighbors.KNeighborsTransformer):
    """Turn rows into their graph of nearest fitted rows.

    >>> KNeighborsTransformer(n_neighbors=1).fit_transform([[0.0], [1.0], [5.0]]).toarray().tolist()
    [[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 4.0, 0.0]]

    With mode="distance" each row gets one more neighbour, since a fitted row finds itself.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = (
        KNeighborsQueries._parameter_constraints | _GraphTransformer._parameter_constraints
    )

    def __init__(
        self,
        *,
        mode: GraphMode = "distance",
        n_neighbors: int = 5,
        algorithm: Algorithm = "auto",
        leaf_size: int = 30,
        metric: MetricChoice = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        copy: bool = True,
    ) -> None:
        self._set_parameters(locals())

    def transform(self, X: Any) -> Any:
        """The SciPy CSR graph from the rows of X to the fitted rows.

        Returns
        -------
        graph
        """
        return self.kneighbors_graph(X, checked_k(self.n_neighbors) + (self.mode == "distance"), self.mode)


class RadiusNeighborsTransformer(_GraphTransformer, RadiusQueries, neighbors.RadiusNeighborsTransformer):
    """Turn rows into their graph of the fitted rows within a radius.

    >>> RadiusNeighborsTransformer(radius=2).fit([[0.0], [1.0], [5.0]]).transform([[3.0]]).toarray().tolist()
    [[0.0, 2.0, 2.0]]
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = (
        RadiusQueries._parameter_constraints | _GraphTransformer._parameter_constraints
    )

    def __init__(
        self,
        *,
        mode: GraphMode = "distance",
        radius: float = 1.0,
        algorithm: Algorithm = "auto",
        leaf_size: int = 30,
        metric: MetricChoice = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        copy: bool = True,
    ) -> None:
        self._set_parameters(locals())

    def transform(self, X: Any) -> Any:
        """The SciPy CSR graph from the rows of X to the fitted rows, each row's entries nearest first.

        Returns
        -------
        graph
        """
        return self.radius_neighbors_graph(X, mode=self.mode, sort_results=True)
