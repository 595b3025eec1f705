"""The search driver: answers queries in batches, for every metric and kind of storage."""

import time
from collections.abc import Callable, Generator, Iterator
from typing import NamedTuple, Protocol

from .._arrays.core import Array
from .._arrays.memory import HOST, budget
from .._progress import Progress
from . import grouped
from .index import Index
from .requests import Found, Request, Within

_BATCH_SECONDS = 0.5  # short enough for a lively progress bar


class Source(Protocol):
    """Rows to search among."""

    def batch_sizes(self, request: Request, n_queries: int) -> tuple[int, int]:
        """Queries in the first batch, and in the largest."""

    def answer(self, request: Request, queries: Array) -> Found: ...


class InMemory:
    def __init__(self, index: Index) -> None:
        self.index = index

    def batch_sizes(self, request: Request, n_queries: int) -> tuple[int, int]:
        return request.batch_sizes(self.index, n_queries)

    def answer(self, request: Request, queries: Array) -> Found:
        return grouped.answer(self.index, request, queries) or request.ask(self.index, queries)


class Search(NamedTuple):
    """Queries, and the rows that they are put to."""

    source: Source
    load: Callable[[slice], Array]  # fetches queries
    scan_rows: Callable[[Within, Array], Iterator[Found]]  # answers one query from one run of rows at a time
    n_queries: int
    are_rows: bool = False  # whether the queries are the rows, none of which is its own neighbour
    scratch_bytes: int = 0  # that the caller needs for each query of a batch

    def answer(self, request: Request, span: slice) -> Found:
        request = request.for_queries(span)
        if not self.are_rows:
            return self.source.answer(request, self.load(span))
        return request.without_self(self.source.answer(request.with_self(), self.load(span)), span.start)

    def scan(self, request: Within, query: int) -> Iterator[Found]:
        """One query's neighbours, a roomful at a time, in the order of their rows."""
        span = slice(query, query + 1)
        for found in self.scan_rows(request.for_queries(span), self.load(span)):
            yield request.without_self(found, query) if self.are_rows else found

    def batches(self, request: Request, start: int = 0) -> Generator[tuple[int, Found]]:
        """The first query and the answer of each batch, in order, for the queries from `start` on."""
        asked = request.with_self() if self.are_rows else request
        count, limit = self.source.batch_sizes(asked, self.n_queries)
        if self.scratch_bytes:
            limit = min(limit, max(1, budget(HOST) // self.scratch_bytes))
        most = limit
        with Progress(self.n_queries - start, "queries") as progress:
            while start < self.n_queries:
                began = time.monotonic()
                count, left = min(count, most), self.n_queries - start
                count = left if left <= min(most, count * 3 // 2) else count
                found = self.answer(request, slice(start, start + count))
                if count < left and isinstance(request, Within) and request.room.pairs:
                    # The next batch is meant to fill most of the room, at this one's density.
                    request = request.with_room(request.room.pairs, (found.n_pairs + 1) / count)
                    most = min(limit, max(1, int(0.75 * request.room.pairs / request.room.expected)))
                yield start, found
                start += count
                progress.advance(count)
                count = int(count * min(16.0, max(1.0, _BATCH_SECONDS / (time.monotonic() - began + 1e-9))))
