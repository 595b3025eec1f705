"""Searching and measuring in one call."""

from typing import Any

from .._arrays.core import Array, is_dask, itemsize
from .._arrays.memory import require
from .._arrays.workspace import Workspace
from .._blocks import streams
from .._blocks.corpus import Corpus
from .._inputs import is_store, read_matrix
from .._kernels.metrics import Metric
from .._ops.pairwise import all_pairs
from .._ops.search import check_values
from .base import MetricName, check_width_for, distance_dtype, limit_threads
from .queries import listing, nearest_request


def _check_pair(X: Array, other: Array, metric: Metric) -> None:
    check_width_for(metric, X)
    expected = X.shape[0] if metric.name == "precomputed" else X.shape[1]
    if other.shape[1] != expected:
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
    measure = Metric.named(metric, p)
    X = read_matrix(X, "knn")
    queries = None if queries is None else read_matrix(queries, "knn")
    _check_pair(X, X if queries is None else queries, measure)
    request = nearest_request(k, X.shape[0], queries)
    corpus = Corpus(X, measure, copy=False)
    distances, rows = corpus.search(
        queries, listing(corpus, queries, request, with_distances=True), once=True
    )
    return distances, rows


def _in_memory(X: Any) -> Array:
    X = read_matrix(X, "pairwise_distances")
    if is_dask(X):
        return X.compute()
    return streams.load(X, (slice(None), slice(None))) if is_store(X) else X


def pairwise_distances(
    X: Any, Y: Any = None, metric: MetricName = "euclidean", *, p: float = 2, n_jobs: int | None = None
) -> Array:
    """The distance from each row of X to each row of Y, or of X, in the array type of X.

    >>> pairwise_distances([[0.0, 0.0], [3.0, 4.0]]).tolist()
    [[0.0, 5.0], [5.0, 0.0]]

    Equal rows are exactly 0 apart, and close rows keep their precision however far from the origin.
    For inner_product the result is the products.
    """
    measure = Metric.named(metric, p)
    X = _in_memory(X)
    Y = X if Y is None else _in_memory(Y)
    _check_pair(Y, X, measure)
    with limit_threads(n_jobs), Workspace(X) as space:
        dtype = space.held_as(distance_dtype(X, Y) or space.default_float)
        require(X.shape[0] * Y.shape[0] * itemsize(dtype), space.array, "The distances")
        left, right = space.array, space.array if Y is X else space.adopt(Y)
        largest = check_values(left, measure, measure.largest_fitted)
        if measure.name == "precomputed":
            return space.export(left, dtype)
        if right is not left:
            largest = max(largest, check_values(right, measure, measure.largest_fitted))
        return space.export(all_pairs(left, right, measure.for_magnitude(largest), dtype))
