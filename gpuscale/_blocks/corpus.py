"""The fitted rows of a neighbours model, and the way from any kind of queries to results."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._arrays.core import Array, device, is_array, is_cupy, is_dask, namespace, on_accelerator, place
from .._arrays.memory import HOST, join, require, size, spans, stack_rows
from .._arrays.transfer import Replicated, to_host
from .._arrays.workspace import Workspace
from .._inputs import is_store, read
from .._kernels.cpu import threads
from .._kernels.metrics import Metric
from .._ops.index import Index
from .._ops.requests import Found, Request, Within
from .._ops.search import InMemory, Source, batches, check_moments, check_values
from . import chunks, reduce, sources, streams

_TYPICAL_QUERIES = 64


class Batch(NamedTuple):
    """The neighbours of consecutive queries, from the `first` on, and their entries in each table."""

    space: Workspace
    first: int
    found: Found
    entries: Sequence[Array]


class Task(NamedTuple):
    """What to find, and what to make of it."""

    request: Request
    finish: Callable[[Batch], Sequence[Array]]  # returns arrays of the caller's type
    tables: Sequence[Replicated | Array] = ()
    output_bytes: int = 0  # for each query
    scratch_bytes: int = 0  # for each query, in `finish`
    ragged: bool = False  # whether results may have other than one row for each query


class Corpus:
    def __init__(self, data: Array, metric: Metric, copy: bool) -> None:
        """`data` is a checked matrix. Unless `copy` is false, changing it later will not change results."""
        self.shape: tuple[int, int] = tuple(data.shape)
        if is_store(data) and isinstance(data, np.ndarray) and size(data) <= streams.block_size(data, 8):
            data = np.asarray(data)
        self._origin = Replicated(HOST)
        self._rows: Replicated | Array
        if is_dask(data) or is_store(data):
            self.largest = check_moments(reduce.measure(data, 1), metric, metric.largest_fitted)
            self._rows = chunks.whole_along(data, 1) if is_dask(data) else data
        else:
            with Workspace(data) as space:
                xp = namespace(data)
                self._origin = Replicated(xp.empty((0,), dtype=xp.float32, device=device(data)))
                self.largest = check_values(space.array, metric, metric.largest_fitted)
                self._rows = Replicated(_private(space.array) if copy else space.array)
        self.metric = metric.for_magnitude(self.largest)
        self._indexes: dict[Hashable, Index] = {}

    def __getstate__(self) -> dict[str, Any]:
        rows = Replicated(np.asarray(self._rows)) if isinstance(self._rows, np.ndarray) else self._rows
        return self.__dict__ | {"_indexes": {}, "_rows": rows}

    @property
    def rows(self) -> Array:
        return self._rows.array if isinstance(self._rows, Replicated) else self._rows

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

    def _source(self, like: Array, n_queries: int, once: bool) -> Source:
        if self.metric.name != "precomputed":
            search = sources.PartSearch(self.metric, self.largest)
            if is_dask(self.rows):
                return sources.Sharded(self.rows, search)
            if streams.is_streamed(self.rows):
                return sources.Streamed(self.rows, search)
            if on_accelerator(self.rows) and not on_accelerator(like):
                return sources.OnDevice(self._origin.array, self._index)
        if once:
            return InMemory(
                sources.single_use_index(self._searched(like), self.metric, self.largest, n_queries)
            )
        return InMemory(self._index(like))

    def search(self, queries: Array | None, task: Task, once: bool = False) -> list[Array]:
        """Runs a task on a checked matrix of queries or, for None, on the rows, each without itself.

        Dask queries give lazy results, unless those are ragged. `once` says that no search will follow.
        """
        asked = self.rows if queries is None else queries
        n_queries = asked.shape[0]
        if is_dask(asked) and not task.ragged:
            return self._search_lazily(asked, queries is None, task)
        origin = self._origin.array if queries is None else asked if is_array(asked) else HOST
        with Workspace(np.asarray(origin) if isinstance(origin, np.ndarray) else origin) as space:
            require(n_queries * task.output_bytes, space.array, "The result")
            source = self._source(space.array, n_queries, once)
            load = partial(self._load, space, queries)
            if task.ragged:
                _refuse_huge_radius(source, task.request, load, n_queries, self.shape[0], space.array)
            answers = batches(
                source, task.request, load, n_queries, 0 if queries is None else None, task.scratch_bytes
            )
            pieces = _finished(space, answers, task)
            if task.ragged:
                return [join(parts) for parts in zip(*pieces, strict=True)]
            return stack_rows(pieces, n_queries)

    def _load(self, space: Workspace, queries: Array | None, span: slice) -> Array:
        if queries is None and isinstance(self._rows, Replicated):
            return self._rows.like(space.array)[span, :]
        asked = self.rows if queries is None else queries
        if is_array(queries):
            part = space.array[span, :]
        else:
            part = space.adopt(read(asked[span].compute() if is_dask(asked) else np.asarray(asked[span])))
        if queries is not None:
            check_values(part, self.metric, self.metric.largest)
        return part

    def _search_lazily(self, queries: Array, are_rows: bool, task: Task) -> list[Array]:
        import dask.array

        whole = self.metric.name == "precomputed" or not is_dask(self.rows)
        if self.metric.name == "precomputed":
            rows = self._searched(HOST)
        elif whole:
            rows = (
                to_host(self.rows)
                if isinstance(self._rows, Replicated)
                else dask.array.from_array(self.rows, ("auto", -1))
            )
        else:
            rows = self.rows
        source = sources.Sharded(rows, sources.PartSearch(self.metric, self.largest))
        tables = [sources.table_parts(table) for table in task.tables]
        request = task.request.with_self() if are_rows else task.request
        examples = _example_results(task, queries._meta)
        results: list[list[Array]] = [[] for _ in examples]
        for where, chunk in chunks.pieces(chunks.whole_along(queries, 1)):
            first, count = where[0].start, where[0].stop - where[0].start
            found = source.delayed(request, chunks.task(partial(_checked, self.metric))(chunk))
            if are_rows:
                found = chunks.task(task.request.without_self)(found, first)
            entries = [sources.look_up_later(table, found) for table in tables]
            finished = chunks.task(partial(_finish_chunk, task.finish, first))(found, *entries)
            for position, (parts, example) in enumerate(zip(results, examples, strict=True)):
                parts.append(
                    dask.array.from_delayed(finished[position], (count, *example.shape[1:]), meta=example)
                )
        return [dask.array.concatenate(parts) for parts in results]


def _private(X: Array) -> Array:
    """X, copied unless nobody can change it or it maps a file."""
    owner: Any = X
    while isinstance(owner, np.ndarray):
        if is_store(owner):
            return X
        frozen = not owner.flags.writeable
        if frozen and (owner.base is None or isinstance(owner.base, bytes)) and not X.flags.writeable:
            return X
        owner = owner.base
    if isinstance(X, np.ndarray):
        copy = np.empty(X.shape, X.dtype)
        step = (2**22 if X.flags.c_contiguous else 2**19) // copy.strides[
            0
        ]  # a transposition must fit the cache
        threads.each(lambda span: np.copyto(copy[span], X[span]), spans(len(X), step))
        return copy
    if is_cupy(X):
        return X.copy(order="C")
    return namespace(X).asarray(X, copy=True)


def _finished(space: Workspace, answers: Iterator[Found], task: Task) -> Iterator[Sequence[Array]]:
    first = held = 0
    for found in answers:
        if task.ragged:  # the pieces, and then their concatenation
            held += 16 * size(found.rows)
            require(held, space.array, "The neighbours found so far")
        yield task.finish(
            Batch(space, first, found, [sources.look_up(table, found.rows) for table in task.tables])
        )
        first += found.n_queries


def _refuse_huge_radius(
    source: Source, request: Request, load: Callable[[slice], Array], n_queries: int, n_rows: int, like: Array
) -> None:
    """Estimates the result from a few queries, if it could outgrow memory."""
    try:
        require(16 * n_queries * n_rows, like, "")
    except MemoryError:
        if n_queries >= 1024:
            sample = load(slice(0, n_queries, n_queries // 32))
            counts = np.sort(to_host(source.answer(request, sample).counts))
            # Leaving out the densest few keeps one unusual query from speaking for thousands.
            require(
                int(16 * n_queries * counts[:-3].sum() / len(counts)),
                like,
                "The neighbours within this radius",
            )


def _checked(metric: Metric, chunk: Array) -> Array:
    chunk = read(chunk)
    check_values(chunk, metric, metric.largest)
    return chunk


def _finish_chunk(
    finish: Callable[[Batch], Sequence[Array]], first: int, found: Found, *entries: Array
) -> Sequence[Array]:
    with Workspace(found.distances) as space:
        return finish(Batch(space, first, found, entries))


def _example_results(task: Task, like: Array) -> Sequence[Array]:
    """The results for one made-up query, from which Dask learns their dtypes and shapes."""
    xp = namespace(like)
    flat = isinstance(task.request, Within)
    shape = (1,) if flat else (1, task.request.k)
    found = Found(
        xp.ones(shape), xp.zeros(shape, dtype=xp.int64), xp.ones(1, dtype=xp.int64) if flat else None
    )
    entries = []
    for table in task.tables:
        array = table.array if isinstance(table, Replicated) else table
        codes = "int" in str(array.dtype)
        entries.append(xp.full((*shape, *array.shape[1:]), 0 if codes else 1.0))
    return _finish_chunk(task.finish, 0, found, *entries)
