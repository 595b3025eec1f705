"""Asking a fitted model for neighbours, as arrays or as a graph."""

from functools import partial
from itertools import pairwise
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, Unpack, overload

import numpy as np
import scipy.sparse
import sklearn

from .._arrays.core import Array
from .._arrays.transfer import to_host
from .._compat import Interval
from .._data import Storage, all_on_host, on_host
from .._inputs import read_host
from .._kernels.metrics import Metric
from .._search.clouds import Inputs
from .._search.corpus import Corpus
from .._search.filters import Filters, Match, read_filter
from .._search.requests import Nearest, Within
from .._search.tasks import Batch, Listing, Task, Values
from .._types import GraphMode, Host, Kind, Like
from .base import NeighborsBase, distance_dtype, limit_threads
from .operations import Operation, is_followed


def checked_k(k: object) -> int:
    if not isinstance(k, Integral) or isinstance(k, bool):
        raise TypeError(f"n_neighbors does not take {type(k)} value, enter integer value")
    if int(k) < 1:
        raise ValueError(f"Expected n_neighbors > 0. Got {k}")
    return int(k)


def nearest_request(
    k: object,
    n_rows: int,
    queries: Storage | None,
    mask: Any = None,
    groups: Any = None,
    query_groups: Any = None,
    match: Match | None = None,
) -> Nearest:
    count = checked_k(k)
    if count > n_rows - (queries is None):
        raise ValueError(
            f"Expected n_neighbors {'<' if queries is None else '<='} n_samples_fit, but n_neighbors = {k}, "
            f"n_samples_fit = {n_rows}, n_samples = {n_rows if queries is None else queries.shape[0]}"
        )
    n_queries = None if queries is None else queries.shape[0]
    return Nearest(count, read_filter(n_rows, n_queries, count, mask, groups, query_groups, match))


def _export(metric: Metric, dtype: str | None, with_distances: bool, batch: Batch) -> list[Array]:
    """[distances], rows."""
    space, found = batch.space, batch.found
    if not with_distances:
        return [space.export(found.rows)]
    distances = metric.shown(found.distances)
    return [space.export(distances, dtype or space.default_float), space.export(found.rows)]


def listing(corpus: Corpus, queries: Storage | None, request: Nearest, with_distances: bool) -> Task:
    """The task of returning the neighbours themselves."""
    dtype = distance_dtype(corpus.rows, corpus.rows if queries is None else queries)
    finish = partial(_export, corpus.metric, dtype, with_distances)
    return Task(
        request, finish, output_bytes=request.k * (8 + with_distances * (4 if dtype == "float32" else 8))
    )


def _wants_distances(mode: GraphMode) -> bool:
    if mode not in ("connectivity", "distance"):
        raise ValueError(
            f'Unsupported mode, must be one of "connectivity", or "distance" but got "{mode}" instead'
        )
    return mode == "distance"


def _graph(offsets: Array, rows: Array, values: Array, n_rows: int) -> Any:
    as_array = sklearn.get_config().get("sparse_interface") == "sparray"
    kind = scipy.sparse.csr_array if as_array else scipy.sparse.csr_matrix
    # The arrays may be views of another library's read-only memory.
    return kind((values, rows, offsets), shape=(len(offsets) - 1, n_rows), copy=not values.flags.writeable)


class KNeighborsQueries(NeighborsBase):
    n_neighbors: int

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **NeighborsBase._parameter_constraints,
        "n_neighbors": [Interval(Integral, 1, None, closed="left"), None],
    }

    def _request(self, queries: Storage | None, k: int | None = None) -> Nearest:
        return nearest_request(self.n_neighbors if k is None else k, self.n_samples_fit_, queries)

    @overload
    def kneighbors(
        self,
        X: Like[Kind] | None = None,
        n_neighbors: int | None = None,
        return_distance: Literal[True] = True,
        **filters: Unpack[Filters],
    ) -> tuple[Kind, Kind]: ...
    @overload
    def kneighbors(
        self,
        X: Any,
        n_neighbors: int | None = None,
        return_distance: Literal[True] = True,
        **filters: Unpack[Filters],
    ) -> tuple[Host, Host]: ...
    @overload
    def kneighbors(
        self,
        X: Like[Kind] | None = None,
        n_neighbors: int | None = None,
        return_distance: Literal[False] = ...,
        **filters: Unpack[Filters],
    ) -> Kind: ...
    @overload
    def kneighbors(
        self,
        X: Any,
        n_neighbors: int | None = None,
        return_distance: Literal[False] = ...,
        **filters: Unpack[Filters],
    ) -> Host: ...
    @overload
    def kneighbors(
        self,
        X: Any = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
        **filters: Unpack[Filters],
    ) -> Any: ...
    def kneighbors(
        self,
        X: Any = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
        *,
        mask: Any = None,
        groups: Any = None,
        query_groups: Any = None,
        match: Match | None = None,
    ) -> Any:
        """Find each query's nearest rows.

        Returns
        -------
        distances, indices
        """
        model = self._snapshot()
        queries = model._read_queries(X)
        k = model.n_neighbors if n_neighbors is None else n_neighbors
        filters = mask, groups, query_groups
        if not is_followed(Inputs(None, X, *filters)):
            found = model._nearest(k, match, return_distance, Inputs(None, queries, *filters))
            return tuple(found) if return_distance else found[0]
        k, corpus = model._request(queries, k).k, model._corpus
        operation = Operation(corpus.metric, partial(model._nearest, k, match, True), k, match)
        with limit_threads(model.n_jobs):
            distances, rows = operation(Inputs(corpus.rows, queries and queries.held, *filters))
        return (distances, rows) if return_distance else rows

    def _nearest(self, k: int, match: Match | None, with_distances: bool, inputs: Inputs) -> list[Array]:
        _, queries, mask, groups, query_groups = inputs
        request = nearest_request(k, self.n_samples_fit_, queries, mask, groups, query_groups, match)
        return self._run(queries, listing(self._corpus, queries, request, with_distances))

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: GraphMode = "connectivity"
    ) -> Any:
        """`kneighbors` as a graph.

        Returns
        -------
        graph
        """
        model = self._snapshot()
        if _wants_distances(mode):
            distances, rows = all_on_host(model.kneighbors(X, n_neighbors))
        else:
            rows = on_host(model.kneighbors(X, n_neighbors, return_distance=False))
            distances = np.ones(rows.shape)
        offsets = np.arange(0, rows.size + 1, rows.shape[1])
        return _graph(offsets, rows.ravel(), distances.ravel(), model.n_samples_fit_)


def _check_radius(radius: object, metric: Metric) -> None:
    lowest = -np.inf if metric.largest_first else 0
    if not (isinstance(radius, Real) and float(radius) >= lowest):
        raise ValueError(f"The 'radius' parameter must be a number of at least {lowest}, not {radius!r}.")


class RadiusQueries(NeighborsBase):
    radius: float

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **NeighborsBase._parameter_constraints,
        "radius": [Interval(Real, -np.inf, np.inf, closed="both"), None],
    }

    def _resolve_metric(self) -> Metric:
        metric = super()._resolve_metric()
        _check_radius(self.radius or 0, metric)
        return metric

    def _within(self, queries: Storage | None, radius: Any = None, by_distance: bool = False) -> Within:
        metric = self._corpus.metric
        if radius is None or np.isscalar(radius):
            radius = self.radius if radius is None else radius
            _check_radius(radius, metric)
            return Within(metric.shown(float(radius)), by_distance)
        radii = read_host(radius, "radius")
        count = self.n_samples_fit_ if queries is None else queries.shape[0]
        if radii.size != 1 and radii.shape != (count,):
            raise ValueError(f"radius must be one number, or one for each of {count} queries.")
        _check_radius(radii.min(), metric)
        return Within(np.broadcast_to(metric.shown(radii.ravel()), count), by_distance)

    def _list_within(
        self, X: Any, radius: Any, by_distance: bool, values: Values, for_graph: bool = False
    ) -> list[Array]:
        """offsets, indices, [values]. It is called on a snapshot."""
        queries = self._read_queries(X)
        rows = self._corpus.rows
        dtype = distance_dtype(rows, rows if queries is None else queries)
        wanted = Listing(self._within(queries, radius, by_distance), values, dtype, for_graph)
        with limit_threads(self.n_jobs):
            return self._corpus.list_within(queries, wanted)

    @overload
    def radius_neighbors_flat(
        self, X: Like[Kind] | None = None, radius: Any = None, sort_results: bool = False
    ) -> tuple[Kind, Kind, Kind]: ...
    @overload
    def radius_neighbors_flat(
        self, X: Any, radius: Any = None, sort_results: bool = False
    ) -> tuple[Host, Host, Host]: ...
    def radius_neighbors_flat(
        self, X: Any = None, radius: Any = None, sort_results: bool = False
    ) -> tuple[Array, Array, Array]:
        """`radius_neighbors` as three flat arrays, in the array type and on the device of X.

        Returns
        -------
        offsets, indices, distances : vectors
            Query i has the neighbours `indices[offsets[i]:offsets[i + 1]]`.
        """
        offsets, rows, distances = self._snapshot()._list_within(X, radius, sort_results, "distances")
        return offsets, rows, distances

    @overload
    def radius_neighbors(
        self,
        X: Any = None,
        radius: Any = None,
        return_distance: Literal[True] = True,
        sort_results: bool = False,
    ) -> tuple[Host, Host]: ...
    @overload
    def radius_neighbors(
        self,
        X: Any = None,
        radius: Any = None,
        return_distance: Literal[False] = ...,
        sort_results: bool = False,
    ) -> Host: ...
    @overload
    def radius_neighbors(
        self, X: Any = None, radius: Any = None, return_distance: bool = True, sort_results: bool = False
    ) -> Any: ...
    def radius_neighbors(
        self,
        X: Any = None,
        radius: Any = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Find the rows within a radius of each query.

        Returns
        -------
        distances, indices : NumPy object arrays of shape (n_queries,)
            They hold an array of the type of X for each query.
        """
        if sort_results and not return_distance:
            raise ValueError("return_distance must be True if sort_results is True.")
        values: Values = "distances" if return_distance else None
        offsets, rows, *distances = self._snapshot()._list_within(X, radius, sort_results, values)
        edges = to_host(offsets).tolist()
        return (split(distances[0], edges), split(rows, edges)) if return_distance else split(rows, edges)

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: Any = None,
        mode: GraphMode = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """`radius_neighbors` as a graph.

        Returns
        -------
        graph
        """
        model = self._snapshot()
        wanted: Values = "distances" if _wants_distances(mode) else "ones"
        offsets, rows, values = model._list_within(X, radius, sort_results, wanted, for_graph=True)
        if len(rows) < 2**31:  # SciPy would copy the indices to make them as wide as the offsets
            offsets = offsets.astype(rows.dtype)
        return _graph(offsets, rows, values, model.n_samples_fit_)


def split(flat: Array, edges: list[int]) -> Array:
    """scikit-learn's ragged form."""
    parts = (flat[start:stop] if start < stop else flat[:0] for start, stop in pairwise(edges))
    return np.fromiter(parts, dtype=object, count=len(edges) - 1)
