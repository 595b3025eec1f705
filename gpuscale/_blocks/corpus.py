"""The fitted rows of a neighbours model, and the way from any kind of queries to results."""

from collections.abc import Hashable, Iterator
from functools import partial
from typing import Any

import numpy as np

from .._arrays.core import (
    Array,
    device,
    is_array,
    is_dask,
    is_torch,
    namespace,
    on_accelerator,
    place,
)
from .._arrays.memory import HOST, budget, require, size, spans, stack_rows
from .._arrays.transfer import Replicated, to_host
from .._arrays.workspace import Workspace
from .._inputs import is_store, read
from .._kernels.metrics import Metric
from .._ops.index import Index, UnscreenedIndex
from .._ops.requests import Found, Within
from .._ops.search import InMemory, Search, Source, check_moments, check_values
from . import chunks, holding, lazy, reduce, results, sources, streams
from .tasks import Listing, Task

_TYPICAL_QUERIES = 64


class Corpus:
    """Rows are either held in memory, with an index, or read and checked afresh by every search."""

    _rows: Replicated | Array  # Replicated if they are in memory
    _loan: holding.Loan | None = None

    def __init__(self, data: Array, metric: Metric, copy: bool) -> None:
        """`data` is a checked matrix. With `copy`, changing it later cannot mix old rows with new."""
        self.shape: tuple[int, int] = tuple(data.shape)
        self._origin = Replicated(HOST)  # an empty array of the caller's type
        self._indexes: dict[Hashable, Index] = {}
        stays_outside = is_dask(data)
        if is_store(data) or holding.mapped_file(data) is not None:
            if copy and holding.can_spare(size(data) * data.dtype.itemsize):
                data, copy = holding.read_whole(data, metric), False
            else:
                self._loan = holding.Loan(data)
                stays_outside = copy or not isinstance(data, np.ndarray) or _is_large_map(data)
                data = data if stays_outside else read(np.asarray(data))
        elif is_torch(data) and not copy:
            self._loan = holding.Loan(data)
        if stays_outside:
            self.largest = check_moments(reduce.measure(data, 1), metric, metric.largest_fitted)
            self._rows = chunks.whole_along(data, 1) if is_dask(data) else data
        else:
            with Workspace(data) as space:
                xp = namespace(data)
                self._origin = Replicated(xp.empty((0,), dtype=xp.float32, device=device(data)))
                # A view has a shape and a dtype of its own, which the caller cannot assign to.
                rows = holding.private(space.array) if copy else space.array[...]
                self.largest = check_values(rows, metric, metric.largest_fitted)
                self._rows = Replicated(rows)
        self.metric = metric.for_magnitude(self.largest)

    def __getstate__(self) -> dict[str, Any]:
        rows = self.rows
        kept = Replicated(read(np.asarray(rows))) if isinstance(self._rows, np.ndarray) else self._rows
        return self.__dict__ | {"_indexes": {}, "_rows": kept, "_loan": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        rows = self.rows
        if holding.mapped_file(rows) is not None:  # as joblib.load gives them, with mmap_mode
            self._loan = holding.Loan(rows, sealed=True)
            index_bytes = 3 * size(rows) + 20 * len(rows)
            self._rows = Replicated(np.asarray(rows)) if holding.can_spare(index_bytes) else rows
        elif is_store(rows):
            self._loan = holding.Loan(rows)

    @property
    def rows(self) -> Array:
        """The rows, once it is seen that they can still be read."""
        if (loan := self._loan) is not None:
            loan.check()
            if loan.has_moved():
                self.__dict__ = Corpus(loan.rows, self.metric, copy=False).__dict__
        return self._rows.array if isinstance(self._rows, Replicated) else self._rows

    @property
    def original(self) -> Array:
        """`rows` or, if they are a view of the caller's tensor, that tensor: unlike the view, it can move."""
        rows = self.rows
        return self._loan.rows if self._loan and is_torch(self._loan.rows) else rows

    def prepare(self) -> None:
        """Builds the index now, so that the first query is fast and forked workers share one."""
        if isinstance(self._rows, Replicated) and not streams.is_streamed(self.rows):
            with Workspace(self._origin.array) as space:
                self._index(space.array).screen(_TYPICAL_QUERIES)

    def _index(self, like: Array) -> Index:
        key = place(like)
        if key not in self._indexes:
            self._indexes[key] = Index(self._searched(like), self.metric, self.largest)
        return self._indexes[key]

    def _searched(self, like: Array) -> Array:
        if self.metric.name == "precomputed":  # the queries are the distances
            return np.empty((self.shape[0], 0))
        return self._rows.like(like)

    def _part_search(self) -> sources.PartSearch:
        trusted = isinstance(self._rows, Replicated) or self.metric.name == "precomputed"
        return sources.PartSearch(self.metric, self.largest if trusted else None)

    def _source(self, like: Array, n_queries: int, once: bool) -> Source:
        rows = self.rows
        if self.metric.name != "precomputed":
            if is_dask(rows):
                return sources.Sharded(rows, self._part_search())
            if not isinstance(self._rows, Replicated) or streams.is_streamed(rows):
                return sources.Streamed(rows, self._part_search())
            if on_accelerator(rows) and not on_accelerator(like):
                return sources.OnDevice(self._origin.array, self._index)
        if once:
            return InMemory(
                sources.single_use_index(self._searched(like), self.metric, self.largest, n_queries)
            )
        return InMemory(self._index(like))

    def _workspace(self, queries: Array | None) -> Workspace:
        origin = self._origin.array if queries is None else queries if is_array(queries) else HOST
        return Workspace(np.asarray(origin) if isinstance(origin, np.ndarray) else origin)

    def _start(
        self, space: Workspace, queries: Array | None, scratch_bytes: int = 0, once: bool = False
    ) -> Search:
        n_queries = self.shape[0] if queries is None else queries.shape[0]
        source = self._source(space.array, n_queries, once)
        load, scan = partial(self._load, space, queries), partial(self._scan, space)
        return Search(source, load, scan, n_queries, queries is None, scratch_bytes)

    def _scan(self, space: Workspace, request: Within, query: Array) -> Iterator[Found]:
        """One query's answer from each run of rows that is too short to overflow the room."""
        step = min(
            request.room.pairs,
            budget(query) // (32 * (1 if self.metric.name == "precomputed" else self.shape[1])),
        )
        for span in spans(self.shape[0], step):
            if self.metric.name == "precomputed":
                part, asked = self._searched(query)[span], query[:, span]
            elif isinstance(self._rows, Replicated):
                part, asked = space.adopt(self.rows[span, :]), query
            else:
                part, asked = self._load(space, None, span), query
            yield request.ask(UnscreenedIndex(part, self.metric, self.largest), asked).shifted(span.start)

    def _load(self, space: Workspace, queries: Array | None, span: slice) -> Array:
        if queries is None and isinstance(self._rows, Replicated):
            return self._rows.like(space.array)[span, :]
        asked = self.rows if queries is None else queries
        if is_dask(asked):
            part = space.adopt(read(asked[span].compute()))
        elif is_array(queries) and not is_store(queries):
            part = space.array[span, :]
        else:
            part = space.adopt(streams.load(asked, (span, slice(None))))
        check_values(part, self.metric, self.metric.largest)
        return part

    def search(self, queries: Array | None, task: Task, once: bool = False) -> list[Array]:
        """Runs a task on a checked matrix of queries or, for None, on the rows, each without itself.

        Dask queries give Dask results. `once` says that no search will follow.
        """
        asked = self.rows if queries is None else queries
        if not is_dask(asked):
            return self._search_now(queries, task, once=once)
        if not isinstance(task.request, Within):
            source = sources.Sharded(self._rows_for_dask(), self._part_search())
            return lazy.search_shards(source, self.metric, asked, queries is None, task)
        # A radius search learns the size of its batches as it goes, which a fixed graph of tasks cannot.
        if any(map(is_dask, (self.rows, *task.tables))):
            return lazy.chunked_like(self._search_now(queries, task), asked)
        run = chunks.task(partial(_search_chunk, task))
        corpus = chunks.shared(self)
        return lazy.for_each_chunk(asked, task, lambda chunk, first: run(corpus, chunk, first))

    def _rows_for_dask(self) -> Array:
        if self.metric.name == "precomputed":
            return self._searched(HOST)
        rows = self.rows
        if not isinstance(self._rows, Replicated):
            return rows
        # A tensor may move before the graph runs.
        return to_host(rows) if self.original is rows else np.array(to_host(rows))

    def _search_now(
        self, queries: Array | None, task: Task, once: bool = False, offset: int = 0
    ) -> list[Array]:
        """`offset` is the number of the first query, for messages."""
        with self._workspace(queries) as space:
            # For a radius, half of the budget is for the pairs.
            scratch_bytes = task.scratch_bytes * (2 if isinstance(task.request, Within) else 1)
            search = self._start(space, queries, scratch_bytes, once)
            require(search.n_queries * task.output_bytes, space.array, "The result")
            return stack_rows(results.finished(space, search, task, offset), search.n_queries)

    def list_within(self, queries: Array | None, listing: Listing) -> list[Array]:
        """Offsets, rows and any values, for queries as `search` takes them. They are never lazy."""
        with self._workspace(queries) as space:
            search = self._start(space, queries)
            return results.listed(space, search, listing, self.shape[0], self.metric.name == "inner_product")


def _is_large_map(data: Array) -> bool:
    return is_store(data) and size(data) > streams.block_size(data, 8)


def _search_chunk(task: Task, corpus: Corpus, chunk: Array, first: int) -> list[Array]:
    return corpus._search_now(read(chunk), task, offset=first)
