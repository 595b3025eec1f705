"""Rows to search among that do not lie beside the queries. Each searches parts and merges the answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arrays.core import Array, is_array, is_dask, namespace
from .._arrays.functions import take_rows
from .._arrays.memory import HOST, budget, join, spans, tiles
from .._arrays.transfer import Replicated, move, to_host
from .._arrays.workspace import Workspace
from .._inputs import read
from .._kernels.metrics import Metric
from .._ops.index import Index, UnscreenedIndex
from .._ops.requests import Found, Request, Within
from .._ops.search import check_values
from . import chunks, streams

_FEW_QUERIES = 4


def moved(found: Found, like: Array) -> Found:
    return Found(*(None if each is None else move(each, like) for each in found))


def _joined(parts: Sequence[Found]) -> Found:
    """The answers to consecutive batches of queries, as one."""
    return Found(
        *(None if any(one is None for one in each) else join(each) for each in zip(*parts, strict=True))
    )


def single_use_index(X: Array, metric: Metric, largest: float, n_queries: int) -> Index:
    return (UnscreenedIndex if n_queries <= _FEW_QUERIES else Index)(X, metric, largest)


@dataclass(frozen=True)
class PartSearch:
    """Searches one part of the rows."""

    metric: Metric
    largest: float | None  # None for rows that may have changed since the fit, and so are checked again

    def __call__(self, request: Request, X: Array, first_row: int, queries: Array) -> Found:
        with Workspace(read(X)) as space:
            near, largest = space.adopt(queries), self.largest
            if largest is None:
                largest = check_values(space.array, self.metric, self.metric.largest)
            index = single_use_index(space.array, self.metric, largest, near.shape[0])
            parts = []
            for span in spans(near.shape[0], request.batch_sizes(index, near.shape[0])[1]):
                parts.append(request.for_queries(span).ask(index, near[span, :]))
                request = request.beside(parts[-1])
            return moved(_joined(parts).shifted(first_row), queries)


class _Parted:
    """Every batch of queries costs a pass over all the parts, so batches are as large as memory allows."""

    def __init__(self, data: Array, search: PartSearch) -> None:
        self._data, self._search = data, search

    def batch_sizes(self, request: Request, n_queries: int) -> tuple[int, int]:
        limit = max(1, budget(HOST) // (16 * self._data.shape[1] + 256 * request.k))
        return limit, limit


class Streamed(_Parted):
    """Rows in a store, or on the host on their way to a device."""

    def answer(self, request: Request, queries: Array) -> Found:
        metric, overall = self._search.metric, 0.0
        found = None
        for where, block in streams.blocks(self._data, 1, _block_bytes(request)):
            largest = self._search.largest or check_values(block, metric, metric.largest)
            overall = max(overall, largest)
            part = PartSearch(metric, largest)(
                request if found is None else request.beside(found),
                streams.offloaded(block, queries),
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

    def __init__(self, data: Array, search: PartSearch) -> None:
        super().__init__(data, search)
        self._chunks: list[tuple[streams.Where, Any]]
        if is_dask(data):
            self._chunks = list(chunks.pieces(data))
        elif search.largest is not None:
            self._chunks = [((slice(0, None),), chunks.shared(data))]
        else:
            blocks = tiles(data.shape, streams.block_size(data, 8), whole=1)
            if is_array(data):  # a memory map, which would be pickled whole
                self._chunks = [(where, chunks.shared(np.asarray(data[where]))) for where in blocks]
            else:
                store = chunks.shared(data)
                self._chunks = [(where, chunks.task(streams.load)(store, where)) for where in blocks]

    def delayed(self, request: Request, queries: Any) -> Any:
        search = chunks.task(self._search)
        asked = chunks.shared(request)
        parts = [search(asked, chunk, where[0].start, queries) for where, chunk in self._chunks]
        return chunks.tree(request.merge, parts)

    def answer(self, request: Request, queries: Array) -> Found:
        return moved(self.delayed(request, chunks.shared(to_host(queries))).compute(), queries)


class OnDevice:
    """Rows on a GPU, asked from the host: it is the queries that travel."""

    def __init__(self, X: Array, index_of: Callable[[Array], Index]) -> None:
        self._X, self._index_of = X, index_of

    def batch_sizes(self, request: Request, n_queries: int) -> tuple[int, int]:
        with Workspace(self._X) as space:
            return request.batch_sizes(self._index_of(space.array), n_queries)

    def answer(self, request: Request, queries: Array) -> Found:
        with Workspace(self._X) as space:
            return moved(request.ask(self._index_of(space.array), space.adopt(queries)), queries)


def look_up(table: Replicated | Array, rows: Array) -> Array:
    """table[rows], beside `rows`. A table has one entry, such as a label, for each fitted row."""
    if isinstance(table, Replicated):
        return take_rows(table.like(rows), rows)
    return move(look_up_later(table_parts(table), chunks.shared(Found(None, to_host(rows)))).compute(), rows)


def table_parts(table: Replicated | Array) -> list[tuple[int, Any]]:
    if isinstance(table, Replicated):
        return [(0, chunks.shared(to_host(table.array)))]
    whole = chunks.whole_along(table, *range(1, table.ndim))
    return [(where[0].start, chunk) for where, chunk in chunks.pieces(whole)]


def look_up_later(parts: Sequence[tuple[int, Any]], found: Any) -> Any:
    """Each chunk of the table gives its own entries and zeros for the rest, so no worker holds it all."""
    return chunks.tree(_total, [chunks.task(_entries)(chunk, first, found) for first, chunk in parts])


def _entries(chunk: Array, first_row: int, found: Found) -> Array:
    xp, rows = namespace(found.rows), found.rows - first_row
    held = (rows >= 0) & (rows < chunk.shape[0])
    entries = take_rows(move(chunk, rows), xp.where(held, rows, 0))
    return xp.where(held[(..., *[None] * (chunk.ndim - 1))], entries, xp.zeros_like(entries))


def _total(parts: Sequence[Array]) -> Array:
    return sum(parts[1:], parts[0])
