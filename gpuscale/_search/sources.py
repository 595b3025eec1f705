"""Rows to search among that do not lie beside the queries. Each searches parts and merges the answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from .._arrays.core import Array
from .._arrays.memory import HOST, budget, join, spans
from .._arrays.transfer import to_host
from .._arrays.workspace import Workspace
from .._data import Storage, graphs, read_data
from .._data.graphs import Later
from .._data.storage import offloaded
from .._kernels.metrics import Metric
from .batches import Source
from .checks import check_values
from .index import Index
from .requests import Found, Request, Within
from .sparse import in_form_of, index_over


def _joined(parts: Sequence[Found]) -> Found:
    """The answers to consecutive batches of queries, as one."""
    return Found(
        *(None if any(one is None for one in each) else join(each) for each in zip(*parts, strict=True))
    )


@dataclass(frozen=True)
class PartSearch:
    """Searches one part of the rows."""

    metric: Metric
    largest: float | None  # None for rows that may have changed since the fit, and so are checked again

    def __call__(self, request: Request, X: Array, first_row: int, queries: Array) -> Found:
        data = read_data(X)
        with Workspace(data.anchor) as space:
            rows, near, largest = data.rows(slice(None), space), space.adopt(queries), self.largest
            near = in_form_of(data, near)
            if largest is None:
                largest = check_values(rows, self.metric, self.metric.largest)
            index = index_over(rows, self.metric, largest, near.shape[0])
            request, parts = request.for_rows(slice(first_row, first_row + index.n_rows)), []
            for span in spans(near.shape[0], request.batch_sizes(index, near.shape[0])[1]):
                parts.append(request.for_queries(span).ask(index, near[span, :]))
                request = request.beside(parts[-1])
            return _joined(parts).shifted(first_row).moved(queries)


class InRuns:
    """Rows that were added in steps, with an index over each run of them."""

    def __init__(self, indexes: Sequence[Index]) -> None:
        self._indexes = indexes

    def batch_sizes(self, request: Request, n_queries: int) -> tuple[int, int]:
        first, limit = request.batch_sizes(self._indexes[0], n_queries)  # the longest run
        return first, max(1, limit // 2)  # the answer so far is held meanwhile

    def answer(self, request: Request, queries: Array) -> Found:
        found, start = request.for_rows(slice(0, self._indexes[0].n_rows)).ask(self._indexes[0], queries), 0
        for before, index in pairwise(self._indexes):
            start += before.n_rows
            part = request.for_rows(slice(start, start + index.n_rows)).beside(found).ask(index, queries)
            found = request.merge([found, part.shifted(start)])
        return found


class _Parted:
    """Every batch of queries costs a pass over all the parts, so batches are as large as memory allows."""

    def __init__(self, data: Storage, search: PartSearch) -> None:
        self._data, self._search = data, search

    def batch_sizes(self, request: Request, n_queries: int) -> tuple[int, int]:
        limit = max(1, budget(HOST) // (16 * self._data.shape[1] + 256 * request.k))
        return limit, limit


class Streamed(_Parted):
    """Rows in a store, or on the host on their way to a device."""

    def answer(self, request: Request, queries: Array) -> Found:
        metric, overall = self._search.metric, 0.0
        found = None
        for where, block in self._data.parts(1, _block_bytes(request)):
            largest = self._search.largest or check_values(block, metric, metric.largest)
            overall = max(overall, largest)
            part = PartSearch(metric, largest)(
                request if found is None else request.beside(found),
                offloaded(block, queries),
                where[0].start,
                queries,
            )
            found = part if found is None else request.merge([found, part])
        if metric.for_magnitude(overall) != metric:
            raise ValueError("X has changed since the fit, to values whose squares vanish. Fit again.")
        assert found is not None
        return found


def _block_bytes(request: Request) -> int:
    """The budget's bytes for each value of a block: its index and, for a radius, a share for the pairs."""
    return 24 if isinstance(request, Within) else 8


class Sharded(_Parted):
    """Rows in the chunks of a Dask array, or other rows that Dask queries are put to."""

    def __init__(self, data: Storage, search: PartSearch) -> None:
        super().__init__(data, search)
        self._parts = data.later_parts()

    def delayed(self, request: Request, queries: Later) -> Later:
        search, asked = graphs.task(self._search), graphs.shared(request)
        return graphs.tree(
            request.merge, [search(asked, part, first, queries) for first, part in self._parts]
        )

    def answer(self, request: Request, queries: Array) -> Found:
        return self.delayed(request, graphs.shared(to_host(queries))).compute().moved(queries)


class OnDevice:
    """Rows on a GPU, asked from the host: it is the queries that travel."""

    def __init__(self, X: Array, source_beside: Callable[[Array], Source]) -> None:
        self._X, self._source_beside = X, source_beside

    def batch_sizes(self, request: Request, n_queries: int) -> tuple[int, int]:
        with Workspace(self._X) as space:
            return self._source_beside(space.array).batch_sizes(request, n_queries)

    def answer(self, request: Request, queries: Array) -> Found:
        with Workspace(self._X) as space:
            return self._source_beside(space.array).answer(request, space.adopt(queries)).moved(queries)
