"""Asking a fitted model for neighbours, as arrays or as a graph."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
import scipy.sparse
import sklearn
from sklearn.utils._param_validation import Interval

from .._arrays.core import Array, is_dask, namespace
from .._arrays.transfer import to_host
from .._arrays.workspace import Workspace
from .._blocks.corpus import Batch, Corpus, Task
from .._inputs import read_host
from .._ops.requests import Nearest, Within
from .base import NeighborsBase, distance_dtype


def checked_k(k: object) -> int:
    if not isinstance(k, Integral) or isinstance(k, bool):
        raise TypeError(f"n_neighbors does not take {type(k)} value, enter integer value")
    if int(k) < 1:
        raise ValueError(f"Expected n_neighbors > 0. Got {k}")
    return int(k)


def nearest_request(k: object, n_rows: int, queries: Array | None) -> Nearest:
    count = checked_k(k)
    if count > n_rows - (queries is None):
        raise ValueError(
            f"Expected n_neighbors {'<' if queries is None else '<='} n_samples_fit, but n_neighbors = {k}, "
            f"n_samples_fit = {n_rows}, n_samples = {n_rows if queries is None else queries.shape[0]}"
        )
    return Nearest(count)


def _export(largest_first: bool, dtype: str | None, with_distances: bool, batch: Batch) -> list[Array]:
    """[distances], rows, [counts]."""
    space, found = batch.space, batch.found
    results = [space.export(each) for each in (found.rows, found.counts) if each is not None]
    if not with_distances:
        return results
    distances = 0.0 - found.distances if largest_first else found.distances
    return [space.export(distances, dtype or space.default_float), *results]


def listing(corpus: Corpus, queries: Array | None, request: Nearest | Within, with_distances: bool) -> Task:
    """The task of returning the neighbours themselves."""
    dtype = distance_dtype(corpus.rows, corpus.rows if queries is None else queries)
    finish = partial(_export, corpus.metric.name == "inner_product", dtype, with_distances)
    if isinstance(request, Within):
        return Task(request, finish, ragged=True)
    return Task(
        request, finish, output_bytes=request.k * (8 + with_distances * (4 if dtype == "float32" else 8))
    )


def all_on_host(arrays: Sequence[Array]) -> list[Array]:
    """As NumPy. Lazy arrays are computed together, so that they share their search."""
    if is_dask(arrays[0]):
        import dask

        arrays = dask.compute(*arrays)
    return list(map(to_host, arrays))


def on_host(array: Array) -> Array:
    return all_on_host([array])[0]


def _wants_distances(mode: str) -> bool:
    if mode not in ("connectivity", "distance"):
        raise ValueError(
            f'Unsupported mode, must be one of "connectivity", or "distance" but got "{mode}" instead'
        )
    return mode == "distance"


def _graph(offsets: Array, rows: Array, distances: Array | None, n_rows: int) -> Any:
    as_array = sklearn.get_config().get("sparse_interface") == "sparray"
    values = np.ones(rows.size) if distances is None else distances.ravel()
    kind = scipy.sparse.csr_array if as_array else scipy.sparse.csr_matrix
    # The arrays may be views of another library's read-only memory.
    return kind(
        (values, rows.ravel(), offsets), shape=(len(offsets) - 1, n_rows), copy=not values.flags.writeable
    )


class KNeighborsQueries(NeighborsBase):
    n_neighbors: int

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **NeighborsBase._parameter_constraints,
        "n_neighbors": [Interval(Integral, 1, None, closed="left"), None],
    }

    def _request(self, queries: Array | None, k: int | None = None) -> Nearest:
        return nearest_request(self.n_neighbors if k is None else k, self.n_samples_fit_, queries)

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """(distances, indices) of each query's nearest rows, ordered by distance and then by index.

        With no X, the queries are the fitted rows, and none is its own neighbour.
        """
        model = self._snapshot()
        queries = model._read_queries(X)
        found = model._run(
            queries, listing(model._corpus, queries, model._request(queries, n_neighbors), return_distance)
        )
        return tuple(found) if return_distance else found[0]

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """`kneighbors` as a SciPy CSR matrix, on the host, of ones or of distances."""
        model = self._snapshot()
        if _wants_distances(mode):
            distances, rows = all_on_host(model.kneighbors(X, n_neighbors))
        else:
            distances, rows = None, on_host(model.kneighbors(X, n_neighbors, return_distance=False))
        return _graph(np.arange(0, rows.size + 1, rows.shape[1]), rows, distances, model.n_samples_fit_)


class RadiusQueries(NeighborsBase):
    radius: float

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **NeighborsBase._parameter_constraints,
        "radius": [Interval(Real, -np.inf, np.inf, closed="both"), None],
    }

    def _check_radius(self, radius: Any) -> None:
        lowest = -np.inf if self.metric == "inner_product" else 0
        if not (isinstance(radius, Real) and float(radius) >= lowest):
            raise ValueError(f"The 'radius' parameter must be a number of at least {lowest}, not {radius!r}.")

    def _read_rows(self, X: Any) -> Array:
        data = super()._read_rows(X)
        self._check_radius(self.radius or 0)
        return data

    def _within(self, radius: Any = None, by_distance: bool = False) -> Within:
        radius = self.radius if radius is None else radius
        self._check_radius(radius)
        return Within(float(radius) * self._sign(), by_distance)

    def _sign(self) -> int:
        return -1 if self._corpus.metric.name == "inner_product" else 1

    def _listing(self, queries: Array | None, radius: Any, by_distance: bool) -> Task:
        if radius is None or np.isscalar(radius):
            return listing(self._corpus, queries, self._within(radius, by_distance), with_distances=True)
        radii = read_host(radius, "radius")
        count = self.n_samples_fit_ if queries is None else queries.shape[0]
        if radii.size != 1 and radii.shape != (count,):
            raise ValueError(f"radius must be one number, or one for each of {count} queries.")
        self._check_radius(radii.min())
        radii = np.broadcast_to(radii.ravel() * self._sign(), count)
        request = Within(float(radii.max()), by_distance)
        task = listing(self._corpus, queries, request, with_distances=True)

        def finish(batch: Batch) -> Sequence[Array]:
            own = radii[batch.first :][: batch.found.n_queries].copy()
            return task.finish(batch._replace(found=request.narrowed(batch.found, batch.space.adopt(own))))

        return task._replace(finish=finish)

    def radius_neighbors_flat(
        self, X: Any = None, radius: Any = None, sort_results: bool = False
    ) -> tuple[Array, Array, Array]:
        """(offsets, indices, distances), in the array type and on the device of X.

        Query i has the neighbours `indices[offsets[i]:offsets[i + 1]]`, boundary included. They are
        ordered by index, or with `sort_results` by distance and then by index. `radius` may be one number
        for each query.
        """
        queries = self._read_queries(X)
        distances, rows, counts = self._run(queries, self._listing(queries, radius, sort_results))
        with Workspace(counts) as space:
            offsets = namespace(space.array).cumulative_sum(space.array, include_initial=True)
            return space.export(offsets), rows, distances

    def radius_neighbors(
        self,
        X: Any = None,
        radius: Any = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """(distances, indices) as NumPy object arrays that hold an array of the type of X for each query."""
        if sort_results and not return_distance:
            raise ValueError("return_distance must be True if sort_results is True.")
        offsets, rows, distances = self.radius_neighbors_flat(X, radius, sort_results)
        edges = to_host(offsets).tolist()
        return (split(distances, edges), split(rows, edges)) if return_distance else split(rows, edges)

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: Any = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """`radius_neighbors` as a SciPy CSR matrix, on the host, of ones or of distances."""
        with_distances = _wants_distances(mode)
        offsets, rows, distances = self.radius_neighbors_flat(X, radius, sort_results)
        return _graph(
            to_host(offsets),
            to_host(rows),
            to_host(distances) if with_distances else None,
            self.n_samples_fit_,
        )


def split(flat: Array, edges: list[int]) -> Array:
    """scikit-learn's ragged form."""
    parts = (flat[start:stop] if start < stop else flat[:0] for start, stop in pairwise(edges))
    return np.fromiter(parts, dtype=object, count=len(edges) - 1)
