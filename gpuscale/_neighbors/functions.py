"""Searching and measuring in one call."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Unpack, overload

from .._arrays.core import Array, is_torch, is_traced, itemsize, torch_is_recording
from .._arrays.eager import eagerly
from .._arrays.memory import require
from .._arrays.transfer import to_host
from .._arrays.workspace import Workspace
from .._data import Storage, storage_of
from .._inputs import check_not_empty, read, wrong_dimensions
from .._kernels.metrics import Metric
from .._search.clouds import Inputs
from .._search.filters import Filters, Match
from .._search.pairwise import all_pairs
from .._search.precomputed import corpus_of
from .._types import Host, Kind, Like, MetricChoice
from .base import distance_dtype, limit_threads
from .operations import Operation
from .queries import checked_k, listing, nearest_request

Parameters = dict[str, Any] | None


@overload
def knn(
    X: Like[Kind],
    queries: None = None,
    k: int = 5,
    *,
    metric: MetricChoice = ...,
    p: float = 2,
    metric_params: Parameters = None,
    **filters: Unpack[Filters],
) -> tuple[Kind, Kind]: ...
@overload
def knn(
    X: Any,
    queries: Like[Kind],
    k: int = 5,
    *,
    metric: MetricChoice = ...,
    p: float = 2,
    metric_params: Parameters = None,
    **filters: Unpack[Filters],
) -> tuple[Kind, Kind]: ...
@overload
def knn(
    X: Any,
    queries: Any = None,
    k: int = 5,
    *,
    metric: MetricChoice = ...,
    p: float = 2,
    metric_params: Parameters = None,
    **filters: Unpack[Filters],
) -> tuple[Host, Host]: ...
def knn(
    X: Any,
    queries: Any = None,
    k: int = 5,
    *,
    metric: MetricChoice = "euclidean",
    p: float = 2,
    metric_params: Parameters = None,
    mask: Any = None,
    groups: Any = None,
    query_groups: Any = None,
    match: Match | None = None,
) -> tuple[Array, Array]:
    """Find each query's k nearest rows of X.

    >>> distances, indices = knn([[0.0], [1.0], [5.0]], [[4.0]], 2)
    >>> distances.tolist(), indices.tolist()
    ([[1.0, 3.0]], [[2, 1]])

    Leading dimensions are a batch, and broadcast as in a matrix product. Those of a mask and of groups do
    too. In torch and JAX the distances carry gradients to X and the queries.

    Parameters
    ----------
    X : array of shape (..., n_samples, n_features)
        The rows to search among. They are not copied.
    queries : array of shape (..., n_queries, n_features), or None
        With None they are the rows of X, and none is its own neighbour.
    k : int
        How many neighbours each query gets.

    Returns
    -------
    distances, indices : arrays of shape (..., n_queries, k)
        In the array type of the queries, ordered by distance and then by index.
    """
    inputs = Inputs(X, queries, mask, groups, query_groups)
    distances, rows = _call(inputs, checked_k(k), match, metric, p, metric_params, None)
    return distances, rows


@overload
def pairwise_distances(
    X: Like[Kind],
    Y: Any = None,
    metric: MetricChoice = ...,
    *,
    p: float = 2,
    n_jobs: int | None = None,
    **metric_params: Any,
) -> Kind: ...
@overload
def pairwise_distances(
    X: Any,
    Y: Any = None,
    metric: MetricChoice = ...,
    *,
    p: float = 2,
    n_jobs: int | None = None,
    **metric_params: Any,
) -> Host: ...
def pairwise_distances(
    X: Any,
    Y: Any = None,
    metric: MetricChoice = "euclidean",
    *,
    p: float = 2,
    n_jobs: int | None = None,
    **metric_params: Any,
) -> Array:
    """The distance from each row of X to each row of Y, or of X.

    >>> pairwise_distances([[0.0, 0.0], [3.0, 4.0]]).tolist()
    [[0.0, 5.0], [5.0, 0.0]]

    Equal rows are exactly 0 apart, and close rows keep their precision however far from the origin.
    For inner_product the result is the products. In torch and JAX it carries gradients to X and Y.

    Parameters
    ----------
    X, Y : arrays of shape (..., rows, n_features)
        Dense or sparse. Leading dimensions broadcast as in a matrix product. A Y of None stands for X.
    **metric_params
        `V`, `VI` or `w`, or the keywords of a metric function. Without Y, V and VI default to those of X.

    Returns
    -------
    array of shape (..., rows of X, rows of Y)
        In the array type of X.
    """
    return _call(Inputs(X) if Y is None else Inputs(Y, X), None, None, metric, p, metric_params, n_jobs)[0]


def _call(
    inputs: Inputs,
    k: int | None,
    match: Match | None,
    metric: MetricChoice,
    p: float,
    parameters: Parameters,
    n_jobs: int | None,
) -> Sequence[Array]:
    asked = inputs.X if inputs.queries is None else inputs.queries
    if is_torch(asked) and _is_recorded(asked):
        from . import compiled

        if compiled.can_record(inputs, metric):
            return compiled.record(inputs, k, match, metric, p, parameters, n_jobs)
    return _unrecorded(inputs, k, match, metric, p, parameters, n_jobs)


def _is_recorded(tensor: Array) -> bool:
    import torch

    return bool(torch_is_recording() or tensor.is_meta or torch.jit.is_tracing())


@eagerly
def _unrecorded(
    inputs: Inputs,
    k: int | None,
    match: Match | None,
    metric: MetricChoice,
    p: float,
    parameters: Parameters,
    n_jobs: int | None,
) -> Sequence[Array]:
    with limit_threads(n_jobs):
        chosen, inputs = checked(inputs, Metric.named(metric, p).with_parameters(parameters), k, match)
        return chosen(inputs)


def checked(inputs: Inputs, metric: Metric, k: int | None, match: Match | None) -> tuple[Operation, Inputs]:
    """The operation, and its inputs once they are read and their shapes are seen to suit it."""
    X = _read(inputs.X)
    queries = None if inputs.queries is None else _read(inputs.queries)
    n_rows, n_features = X.shape[-2:]
    asked = X if queries is None else queries
    if n_features == 0 or (k and n_rows == 0):
        check_not_empty(X, -1, "knn" if k else "pairwise_distances")
    if k is None and queries is None:
        metric = metric.for_own_rows(partial(_on_host, X))
    metric.check_width(n_features)
    if asked.shape[-1] != (expected := metric.query_width((n_rows, n_features))):
        raise ValueError(
            f"Incompatible dimension: one input has {expected} features, and the other {asked.shape[-1]}."
        )
    if k is not None and k > n_rows - (queries is None):
        nearest_request(k, n_rows, None if queries is None else storage_of(queries))  # which refuses it
    return operation(metric, k, match), Inputs(X, queries, *inputs[2:])


def operation(metric: Metric, k: int | None, match: Match | None) -> Operation:
    on_matrices = partial(_all_pairs, metric) if k is None else partial(_nearest, metric, k, match)
    return Operation(metric, on_matrices, k, match)


def _read(X: Any) -> Array:
    return check_dimensions(read(X, may_be_sparse=True))


def check_dimensions(X: Array) -> Array:
    if len(X.shape) < 2:
        raise wrong_dimensions(X)
    return X


def _on_host(X: Array) -> Array:
    """The rows that a metric's missing parameter is estimated from."""
    if len(X.shape) > 2 or is_traced(X):
        raise ValueError("V or VI must be given for a batch, and for rows that are traced or need gradients.")
    return to_host(storage_of(X).load((slice(None), slice(None))))


def _nearest(metric: Metric, k: int, match: Match | None, inputs: Inputs) -> Sequence[Array]:
    X, queries, mask, groups, query_groups = inputs
    request = nearest_request(k, X.shape[0], queries, mask, groups, query_groups, match)
    corpus = corpus_of(X, metric, copy=False)
    return corpus.search(queries, listing(corpus, queries, request, with_distances=True), once=True)


def _in_memory(data: Storage) -> Storage:
    return data if data.in_memory else storage_of(data.whole())


def _all_pairs(metric: Metric, inputs: Inputs) -> Sequence[Array]:
    right = _in_memory(inputs.X)
    left = right if inputs.queries is None else _in_memory(inputs.queries)
    with Workspace(left.anchor, right.omits_zeros) as space:
        dtype = space.held_as(distance_dtype(left, right) or space.default_float)
        require(left.shape[0] * right.shape[0] * itemsize(dtype), space.array, "The distances")
        return [all_pairs(left, right, metric, space, dtype)]
