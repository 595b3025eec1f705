"""Rows to search among that do not lie beside the queries. Each searches parts and merges the answers."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from .._arrays.core import Array, is_dask, namespace
from .._arrays.functions import take_rows
from .._arrays.memory import HOST, budget, join
from .._arrays.transfer import Replicated, move, to_host
from .._arrays.workspace import Workspace
from .._config import config_context
from .._inputs import read
from .._kernels.metrics import Metric
from .._ops.index import Index, UnscreenedIndex
from .._ops.requests import Found, Request
from .._ops.search import InMemory, batches
from . import chunks, streams

_FEW_QUERIES = 4


def moved(found: Found, like: Array) -> Found:
    return Found(*(None if each is None else move(each, like) for each in found))


def joined(parts: Iterable[Found]) -> Found:
    """The answers to consecutive batches of queries, as one."""
    return Found(*(None if each[0] is None else join(each) for each in zip(*parts, strict=True)))


def single_use_index(X: Array, metric: Metric, largest: float, n_queries: int) -> Index:
    return (UnscreenedIndex if n_queries <= _FEW_QUERIES else Index)(X, metric, largest)


@dataclass(frozen=True)
class PartSearch:
    """Searches one part of the rows."""

    metric: Metric
    largest: float

    def __call__(self, request: Request, X: Array, first_row: int, queries: Array) -> Found:
        with Workspace(read(X)) as space, config_context(progress=False):
            near = space.adopt(queries)
            source = InMemory(single_use_index(space.array, self.metric, self.largest, near.shape[0]))
            found = joined(batches(source, request, lambda span: near[span, :], near.shape[0]))
            return moved(found.shifted(first_row), queries)


class _Parted:
    """Every batch of queries costs a pass over all the parts, so batches are as large as memory allows."""

    def __init__(self, data: Array, search: PartSearch) -> None:
        self._data, self._search = data, search

    def batch_sizes(self, n_queries: int, k: int) -> tuple[int, int]:
        limit = max(1, budget(HOST) // (16 * self._data.shape[1] + 256 * k))
        return limit, limit


class Streamed(_Parted):
    """Rows in a store, or on the host on their way to a device."""

    def answer(self, request: Request, queries: Array) -> Found:
        parts: list[Found] = []
        for where, block in streams.blocks(self._data, 1, bytes_each=8):
            parts.append(self._search(request, streams.offloaded(block, queries), where[0].start, queries))
            parts = [request.merge(parts)] if len(parts) > 1 else parts
        return parts[0]


class Sharded(_Parted):
    """Rows in the chunks of a Dask array."""

    def __init__(self, data: Array, search: PartSearch) -> None:
        super().__init__(data, search)
        self._chunks = (
            list(chunks.pieces(data)) if is_dask(data) else [((slice(0, None),), chunks.shared(data))]
        )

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

    def batch_sizes(self, n_queries: int, k: int) -> tuple[int, int]:
        with Workspace(self._X) as space:
            return self._index_of(space.array).batch_sizes(n_queries, k)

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
