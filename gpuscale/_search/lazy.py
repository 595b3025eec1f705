"""Searches whose queries, and so whose results, are Dask arrays."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from .._arrays.core import Array, dtype_name, namespace
from .._arrays.transfer import move
from .._arrays.workspace import Workspace
from .._compat import chunk_example
from .._data import Storage, graphs
from .._data.chunked import look_up_later
from .._data.graphs import Later
from .._inputs import read
from .._kernels.metrics import Metric
from .checks import check_values
from .requests import Found, Request, Within
from .tasks import Batch, Task

Answer: TypeAlias = Callable[[Request, Later], Later]  # to a chunk of queries


def for_each_chunk(queries: Storage, task: Task, answer: Callable[[Later, slice], Later]) -> list[Array]:
    """Joins the delayed results of answer(chunk, its span of the queries) into Dask arrays."""
    import dask.array

    examples = _example_results(task, chunk_example(queries.held))
    results: list[list[Array]] = [[] for _ in examples]
    for where, chunk in graphs.pieces(graphs.whole_along(queries.held, 1)):
        finished, count = answer(chunk, where[0]), where[0].stop - where[0].start
        for position, (parts, example) in enumerate(zip(results, examples, strict=True)):
            parts.append(
                dask.array.from_delayed(finished[position], (count, *example.shape[1:]), meta=example)
            )
    return [dask.array.concatenate(parts) for parts in results]


def search_shards(ask: Answer, metric: Metric, queries: Storage, are_rows: bool, task: Task) -> list[Array]:
    """One Dask task for each chunk of the rows and each of the queries."""
    tables = [table.later_parts() for table in task.tables]
    request = task.request.with_self() if are_rows else task.request

    def answer(chunk: Later, span: slice) -> Later:
        first = span.start
        found = ask(request.for_queries(span), graphs.task(partial(_checked, metric))(chunk))
        if are_rows:
            found = graphs.task(task.request.without_self)(found, first)
        entries = [look_up_later(table, found.rows) for table in tables]
        return graphs.task(partial(_finish_chunk, task.finish, first))(found, *entries)

    return for_each_chunk(queries, task, answer)


def chunked_like(results: Sequence[Array], queries: Storage) -> list[Array]:
    """Finished results on the host, as Dask arrays that line up with the queries."""
    import dask.array

    return [
        dask.array.from_array(
            each if each.dtype.kind not in "biuf" else move(each, chunk_example(queries.held)),
            (queries.held.chunks[0], *each.shape[1:]),
            name=False,
        )
        for each in results
    ]


def _checked(metric: Metric, chunk: Array) -> Array:
    with Workspace(chunk := read(chunk)) as space:
        check_values(space.array, metric, metric.largest)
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
    entries = [
        xp.full((*shape, *table.shape[1:]), 0 if "int" in dtype_name(table.dtype) else 1.0)
        for table in task.tables
    ]
    return _finish_chunk(task.finish, 0, found, *entries)
