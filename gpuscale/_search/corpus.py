"""The fitted rows of a neighbours model, and the way from any kind of queries to results."""

from collections.abc import Hashable, Iterator
from functools import partial
from typing import Any, Self

from .._arrays.core import Array, device, is_torch, namespace, on_accelerator, place
from .._arrays.memory import budget, require, spans, stack_rows
from .._arrays.sparse import Csr
from .._arrays.transfer import Replicated
from .._arrays.workspace import Workspace
from .._data import Dense, Storage, appended, graphs, read_data
from .._kernels.metrics import Metric
from . import lazy, results, sources
from .batches import InMemory, Search, Source
from .checks import check_stored, check_values
from .index import Index
from .requests import Found, Request, Within
from .sparse import conversion_bytes, in_form_of, index_over
from .tasks import Listing, Task


class Corpus:
    """Rows are either held in memory, with an index, or read and checked afresh by every search."""

    def __init__(self, data: Storage, metric: Metric, copy: bool) -> None:
        """`data` is a matrix. With `copy`, changing it later cannot mix old rows with new."""
        metric.check_width(data.shape[1])
        self.shape = data.shape
        xp = namespace(data.anchor)
        self._origin = Replicated(xp.empty((0,), dtype=xp.float32, device=device(data.anchor)))
        self._indexes: dict[tuple[Hashable, int, int], Index] = {}
        self._rows, self._loan = data.keep(copy)
        self.largest = check_stored(self._rows, metric, metric.largest_fitted)
        self._chosen, self.metric = metric, metric.for_magnitude(self.largest)

    def extended(self, more: Storage) -> Self:
        """A corpus with a copy of more rows at its end. It shares the indexes of the unchanged runs."""
        rows, grown = self.rows, object.__new__(type(self))
        grown.__dict__ = self.__dict__.copy()
        if self._loan and is_torch(self._loan.rows):  # only a whole corpus can follow a tensor that moves
            (rows, grown._loan), grown._indexes = rows.keep(copy=True), {}
        grown.largest = max(self.largest, check_stored(more, self._chosen, self._chosen.largest_fitted))
        grown.metric, grown._rows = self._chosen.for_magnitude(grown.largest), appended(rows, more)
        grown.shape = grown._rows.shape
        runs = [(first, run.shape[0]) for first, run in grown._rows.runs()]
        indexes = grown._indexes.copy() if grown.metric == self.metric else {}
        grown._indexes = {key: index for key, index in indexes.items() if key[1:] in runs}
        if len(runs) == 1:  # any borrowed rows were merged into a copy
            grown._loan = None
        return grown

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_rows": self.rows, "_indexes": {}, "_loan": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._rows, self._loan = self._rows.reopened()

    def check_fit(self) -> None:
        """Refuses rows that one search can use, but that cannot be a fitted model's."""

    @property
    def rows(self) -> Storage:
        """The rows, once it is seen that they can still be read."""
        if (loan := self._loan) is not None:
            loan.check()
            if loan.has_moved():
                self.__dict__ = type(self)(Dense(loan.rows), self.metric, copy=False).__dict__
        return self._rows

    @property
    def original(self) -> Array:
        """The rows or, if they are a view of the caller's tensor, that tensor, which can move."""
        rows = self.rows
        return self._loan.rows if self._loan and is_torch(self._loan.rows) else rows.held

    def prepare(self) -> None:
        """Builds the index now, so that the first query is fast and forked workers share one."""
        if not self.rows.is_streamed:
            with Workspace(self._origin.array) as space:
                for first, run in self._rows.runs():
                    self._index(space.array, first, run).prepare()

    def _index(self, like: Array, first: int, run: Storage) -> Index:
        key = place(like), first, run.shape[0]
        if key not in self._indexes:
            self._indexes[key] = index_over(run.beside(like), self.metric, self.largest)
        return self._indexes[key]

    def _indexed(self, like: Array) -> Source:
        indexes = [self._index(like, first, run) for first, run in self._rows.runs()]
        return InMemory(indexes[0]) if len(indexes) == 1 else sources.InRuns(indexes)

    def _part_search(self) -> sources.PartSearch:
        return sources.PartSearch(self.metric, self.largest if self._rows.in_memory else None)

    def _source(self, like: Array, n_queries: int | None) -> Source:
        """`n_queries` is given if no search will follow."""
        rows = self.rows
        if rows.is_streamed:
            return (sources.Sharded if rows.is_lazy else sources.Streamed)(rows, self._part_search())
        if on_accelerator(rows.anchor) and not on_accelerator(like) and not rows.omits_zeros:
            return sources.OnDevice(self._origin.array, self._indexed)
        if n_queries is None:
            return self._indexed(like)
        return InMemory(index_over(rows.beside(like), self.metric, self.largest, n_queries))

    def _in_form(self, queries: Array | Csr) -> Array | Csr:
        return in_form_of(self._rows, queries)

    def _unpacked_bytes(self, queries: Storage) -> int:
        return conversion_bytes(self._rows, queries)

    def _workspace(self, queries: Storage | None) -> Workspace:
        return Workspace(self._origin.array if queries is None else queries.anchor, self._rows.omits_zeros)

    def _start(
        self,
        space: Workspace,
        queries: Storage | None,
        request: Request,
        scratch_bytes: int = 0,
        once: bool = False,
    ) -> Search:
        asked = queries or self._rows
        source = self._source(space.array, asked.shape[0] if once else None)
        check = isinstance(request, Within) or not (
            isinstance(source, InMemory) and source.index.checks_queries
        )
        load, scan = partial(self._load, space, queries, check=check), partial(self._scan, space)
        scratch_bytes += self._unpacked_bytes(asked)
        return Search(source, load, scan, asked.shape[0], queries is None, scratch_bytes)

    def _scan(self, space: Workspace, request: Within, query: Array) -> Iterator[Found]:
        """One query's answer from each run of rows that is too short to overflow the room."""
        rows = self.rows
        for span in spans(
            self.shape[0], min(request.room.pairs, budget(space.array) // (32 * rows.values_each))
        ):
            part = rows.lent_to(space, span) if rows.in_memory else self._load(space, None, span)
            yield request.ask(index_over(part, self.metric, self.largest, 1), query).shifted(span.start)

    def _load(self, space: Workspace, queries: Storage | None, span: slice, check: bool = True) -> Array:
        if queries is None and self._rows.in_memory:
            if len(self._rows.runs()) > 1:
                return self._rows.lent_to(space, span)
            return self._rows.beside(space.array)[span, :]
        part = (queries or self.rows).rows(span, space)
        if check:
            check_values(part, self.metric, self.metric.largest)
        return self._in_form(part)

    def search(self, queries: Storage | None, task: Task, once: bool = False) -> list[Array]:
        """Runs a task on a matrix of queries or, for None, on the rows, each without itself.

        Lazy queries give lazy results. `once` says that no search will follow.
        """
        asked = queries or self.rows
        if not asked.is_lazy:
            return self._search_now(queries, task, once=once)
        if asked.shape[0] == 0:
            return lazy.chunked_like(self._search_now(queries, task), asked)
        if not isinstance(task.request, Within):
            return lazy.search_shards(self._answer_later(), self.metric, asked, queries is None, task)
        # A radius search learns the size of its batches as it goes, which a fixed graph of tasks cannot.
        if any(each.is_lazy for each in (self.rows, *task.tables)):
            return lazy.chunked_like(self._search_now(queries, task), asked)
        run = graphs.task(partial(_search_chunk, task))
        corpus = graphs.shared(self)
        return lazy.for_each_chunk(asked, task, lambda chunk, span: run(corpus, chunk, span.start))

    def _answer_later(self) -> lazy.Answer:
        rows = self.rows
        if self._loan and is_torch(self._loan.rows):  # the tensor may move before the graph runs
            rows = rows.keep(copy=True).rows
        return sources.Sharded(rows, self._part_search()).delayed

    def _search_now(
        self, queries: Storage | None, task: Task, once: bool = False, offset: int = 0
    ) -> list[Array]:
        """`offset` is the number of the first query, for messages."""
        with self._workspace(queries) as space:
            # For a radius, half of the budget is for the pairs.
            scratch_bytes = task.scratch_bytes * (2 if isinstance(task.request, Within) else 1)
            search = self._start(space, queries, task.request, scratch_bytes, once)
            require(search.n_queries * task.output_bytes, space.array, "The result")
            return stack_rows(results.finished(space, search, task, offset), search.n_queries)

    def list_within(self, queries: Storage | None, listing: Listing) -> list[Array]:
        """Offsets, rows and any values, for queries as `search` takes them. They are never lazy."""
        with self._workspace(queries) as space:
            search = self._start(space, queries, listing.request)
            return results.listed(space, search, listing, self.shape[0], self.metric)


def _search_chunk(task: Task, corpus: Corpus, chunk: Array, first: int) -> list[Array]:
    return corpus._search_now(read_data(chunk), task, offset=first)
