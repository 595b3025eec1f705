"""Searching and measuring in one call."""

from typing import Any, overload

from .._arrays.core import Array, itemsize
from .._arrays.memory import require
from .._arrays.workspace import Workspace
from .._data import Storage, read_matrix, storage_of
from .._kernels.metrics import Metric
from .._search.pairwise import all_pairs
from .._search.precomputed import corpus_of, metric_named
from .._types import Host, Kind, Like, MetricChoice, keeps_kind
from .base import distance_dtype, limit_threads
from .queries import listing, nearest_request


def _check_pair(X: Storage, other: Storage, metric: Metric) -> None:
    metric.check_width(X.shape[1])
    if other.shape[1] != (expected := metric.query_width(X.shape)):
        raise ValueError(
            f"Incompatible dimension: one input has {expected} features, and the other {other.shape[1]}."
        )


@overload
def knn(
    X: Like[Kind], queries: None, k: int, *, metric: MetricChoice = ..., p: float = 2
) -> tuple[Kind, Kind]: ...
@overload
def knn(
    X: Any, queries: Like[Kind], k: int, *, metric: MetricChoice = ..., p: float = 2
) -> tuple[Kind, Kind]: ...
@overload
def knn(X: Any, queries: Any, k: int, *, metric: MetricChoice = ..., p: float = 2) -> tuple[Host, Host]: ...
def knn(
    X: Any, queries: Any, k: int, *, metric: MetricChoice = "euclidean", p: float = 2
) -> tuple[Array, Array]:
    """Find each query's k nearest rows of X.

    >>> distances, indices = knn([[0.0], [1.0], [5.0]], [[4.0]], 2)
    >>> distances.tolist(), indices.tolist()
    ([[1.0, 3.0]], [[2, 1]])

    Parameters
    ----------
    X : matrix of shape (n_samples, n_features)
        The rows to search among. They are not copied.
    queries : matrix of shape (n_queries, n_features), or None
        With None they are the rows of X, and none is its own neighbour.
    k : int
        How many neighbours each query gets.

    Returns
    -------
    distances, indices
    """
    measure = metric_named(metric, p)
    X = read_matrix(X, "knn")
    queries = None if queries is None else read_matrix(queries, "knn")
    _check_pair(X, X if queries is None else queries, measure)
    request = nearest_request(k, X.shape[0], queries)
    corpus = corpus_of(X, measure, copy=False)
    distances, rows = corpus.search(
        queries, listing(corpus, queries, request, with_distances=True), once=True
    )
    return distances, rows


def _in_memory(X: Any) -> Storage:
    return storage_of(read_matrix(X, "pairwise_distances").whole())


@keeps_kind
def pairwise_distances(
    X: Any, Y: Any = None, metric: MetricChoice = "euclidean", *, p: float = 2, n_jobs: int | None = None
) -> Array:
    """The distance from each row of X to each row of Y, or of X.

    >>> pairwise_distances([[0.0, 0.0], [3.0, 4.0]]).tolist()
    [[0.0, 5.0], [5.0, 0.0]]

    Equal rows are exactly 0 apart, and close rows keep their precision however far from the origin.
    For inner_product the result is the products.

    Parameters
    ----------
    X, Y : matrices with the same columns
        Dense or sparse. A Y of None stands for X.

    Returns
    -------
    array of shape (rows of X, rows of Y)
        In the array type of X.
    """
    measure = metric_named(metric, p)
    X = _in_memory(X)
    Y = X if Y is None else _in_memory(Y)
    _check_pair(Y, X, measure)
    with limit_threads(n_jobs), Workspace(X.anchor, Y.omits_zeros) as space:
        dtype = space.held_as(distance_dtype(X, Y) or space.default_float)
        require(X.shape[0] * Y.shape[0] * itemsize(dtype), space.array, "The distances")
        return all_pairs(X, Y, measure, space, dtype)
