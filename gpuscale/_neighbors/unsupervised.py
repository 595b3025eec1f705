"""Neighbour search without targets."""

from typing import Any, ClassVar, Self

from sklearn import neighbors

from .._compat import StrOptions
from .base import MetricName
from .queries import KNeighborsQueries, RadiusQueries, checked_k


class NearestNeighbors(KNeighborsQueries, RadiusQueries, neighbors.NearestNeighbors):
    """Exact nearest neighbours, by count or by radius.

    >>> distances, indices = NearestNeighbors(n_neighbors=2).fit([[0.0], [1.0], [5.0]]).kneighbors([[4.0]])
    >>> distances.tolist(), indices.tolist()
    ([[1.0, 3.0]], [[2, 1]])

    Parameters
    ----------
    n_neighbors : int
    radius : float
        The boundary is included. For inner_product, it is the smallest product that counts.
    algorithm, leaf_size
        Accepted for scikit-learn's sake. They change nothing.
    metric : str or callable
        euclidean, sqeuclidean, manhattan, chebyshev, minkowski, cosine, correlation, inner_product
        (largest first), hamming, haversine, precomputed, or a function of two NumPy vectors.
    p : float
        The power of the minkowski metric.
    metric_params : dict or None
        `p`, or the keywords of a metric function.
    n_jobs : int or None
        CPU threads. None and -1 use every core.
    copy : bool
        False keeps a reference to X, which must then stay unchanged.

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
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: MetricName = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        copy: bool = True,
    ) -> None:
        self._set_parameters(locals())

    def fit(self, X: Any, y: Any = None) -> Self:
        """Take X as the rows to search among."""
        model = self._snapshot()
        model._fit_rows(X, model._read_rows(X))
        return self._become(model)


class KNeighborsTransformer(KNeighborsQueries, neighbors.KNeighborsTransformer):
    """Turn rows into their graph of nearest fitted rows.

    >>> KNeighborsTransformer(n_neighbors=1).fit_transform([[0.0], [1.0], [5.0]]).toarray().tolist()
    [[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 4.0, 0.0]]

    With mode="distance" each row gets one more neighbour, since a fitted row finds itself. With
    "connectivity" the graph holds ones. The other parameters are those of `NearestNeighbors`.
    """

    mode: str

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **KNeighborsQueries._parameter_constraints,
        "mode": [StrOptions({"distance", "connectivity"})],
    }

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: MetricName = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        copy: bool = True,
    ) -> None:
        self._set_parameters(locals())

    def fit(self, X: Any, y: Any = None) -> Self:
        """Take X as the rows to search among."""
        model = self._snapshot()
        model._fit_rows(X, model._read_rows(X))
        return self._become(model)

    @property
    def _n_features_out(self) -> int:
        return self.n_samples_fit_

    def transform(self, X: Any) -> Any:
        """The SciPy CSR graph from the rows of X to the fitted rows."""
        return self.kneighbors_graph(X, checked_k(self.n_neighbors) + (self.mode == "distance"), self.mode)
