"""Searching and measuring in one call."""

from typing import Any

from .._arrays.core import Array, itemsize
from .._arrays.memory import require
from .._arrays.workspace import Workspace
from .._data import Storage, read_matrix, storage_of
from .._kernels.metrics import Metric
from .._search.pairwise import all_pairs
from .._search.precomputed import corpus_of, metric_named
from .base import MetricName, distance_dtype, limit_threads
from .queries import listing, nearest_request


def _check_pair(X: Storage, other: Storage, metric: Metric) -> None:
    metric.check_width(X.shape[1])
    if other.shape[1] != (expected := metric.query_width(X.shape)):
        raise ValueError(
            f"Incompatible dimension: one input has {expected} features, and the other {other.shape[1]}."
        )


def knn(
    X: Any, queries: Any, k: int, *, metric: MetricName = "euclidean", p: float = 2
) -> tuple[Array, Array]:
    """(distances, indices) of each query's k nearest rows of X, in the array type of the queries.

    >>> distances, indices = knn([[0.0], [1.0], [5.0]], [[4.0]], 2)
    >>> distances.tolist(), indices.tolist()
    ([[1.0, 3.0]], [[2, 1]])

    With None for `queries`, they are the rows of X, and none is its own neighbour. X is not copied.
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


def pairwise_distances(
    X: Any, Y: Any = None, metric: MetricName = "euclidean", *, p: float = 2, n_jobs: int | None = None
) -> Array:
    """The distance from each row of X to each row of Y, or of X, in the array type of X.

    >>> pairwise_distances([[0.0, 0.0], [3.0, 4.0]]).tolist()
    [[0.0, 5.0], [5.0, 0.0]]

    Equal rows are exactly 0 apart, and close rows keep their precision however far from the origin.
    For inner_product the result is the products.
    """
    measure = metric_named(metric, p)
    X = _in_memory(X)
    Y = X if Y is None else _in_memory(Y)
    _check_pair(Y, X, measure)
    with limit_threads(n_jobs), Workspace(X.anchor) as space:
        dtype = space.held_as(distance_dtype(X, Y) or space.default_float)
        require(X.shape[0] * Y.shape[0] * itemsize(dtype), space.array, "The distances")
        return all_pairs(X, Y, measure, space, dtype)
