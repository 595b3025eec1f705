"""The graph of a set of rows, in one call."""

from typing import Any, Literal, TypeAlias

import numpy as np

from .._arrays.core import Array
from .._compat import SklearnNeighbors
from .._types import GraphMode, MetricChoice
from .unsupervised import NearestNeighbors

IncludeSelf: TypeAlias = bool | Literal["auto"]


def _same(a: object, b: object) -> bool:
    """Equality for parameters, which may hold arrays."""
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_same(a[name], b[name]) for name in a)
    return np.array_equal(np.asarray(a), np.asarray(b))


def _fit_for_graph(model: NearestNeighbors, X: Any, mode: GraphMode, include_self: IncludeSelf) -> Array:
    """Fits the model on X, and returns the queries that give the graph."""
    if not (isinstance(include_self, bool | np.bool_) or _same(include_self, "auto")):
        raise ValueError(f"include_self must be True, False or 'auto', not {include_self!r}.")
    for name in ("metric", "p", "metric_params") if isinstance(X, SklearnNeighbors) else ():
        if not _same(given := getattr(model, name), own := getattr(X, name)):
            raise ValueError(f"{name} is {given!r}, but the model given as X has {own!r}. Pass the same.")
    rows = model._read_rows(X).held
    model.fit(rows)
    return rows if (mode == "connectivity" if include_self == "auto" else include_self) else None


def kneighbors_graph(
    X: Any,
    n_neighbors: int,
    *,
    mode: GraphMode = "connectivity",
    metric: MetricChoice = "minkowski",
    p: float = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: IncludeSelf = False,
    n_jobs: int | None = None,
) -> Any:
    """Link each row to its nearest rows.

    >>> kneighbors_graph([[0.0], [1.0], [5.0]], 1, mode="distance").toarray().tolist()
    [[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 4.0, 0.0]]

    Parameters
    ----------
    X : matrix of shape (n_samples, n_features)
        The rows, dense or sparse, or a fitted neighbours model that holds them and has this metric.
    n_neighbors : int
        How many neighbours each row gets.

    Returns
    -------
    graph
    """
    model = NearestNeighbors(
        n_neighbors, metric=metric, p=p, metric_params=metric_params, n_jobs=n_jobs, copy=False
    )
    return model.kneighbors_graph(_fit_for_graph(model, X, mode, include_self), mode=mode)


def radius_neighbors_graph(
    X: Any,
    radius: float,
    *,
    mode: GraphMode = "connectivity",
    metric: MetricChoice = "minkowski",
    p: float = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: IncludeSelf = False,
    n_jobs: int | None = None,
) -> Any:
    """Link each row to the rows within a radius of it.

    >>> radius_neighbors_graph([[0.0], [1.0], [5.0]], 2.0).toarray().tolist()
    [[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 0.0, 0.0]]

    Parameters
    ----------
    X : matrix of shape (n_samples, n_features)
        The rows, dense or sparse, or a fitted neighbours model that holds them and has this metric.
    radius : float
        The boundary is included. For inner_product, it is the smallest product that counts.

    Returns
    -------
    graph
    """
    model = NearestNeighbors(
        radius=radius, metric=metric, p=p, metric_params=metric_params, n_jobs=n_jobs, copy=False
    )
    return model.radius_neighbors_graph(_fit_for_graph(model, X, mode, include_self), mode=mode)
