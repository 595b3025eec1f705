"""Searches whose queries, and so whose results, are Dask arrays."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from .._arrays.core import Array, namespace
from .._arrays.transfer import Replicated, move
from .._arrays.workspace import Workspace
from .._inputs import read
from .._kernels.metrics import Metric
from .._ops.requests import Found, Within
from .._ops.search import check_values
from . import chunks, sources
from .tasks import Batch, Task


def for_each_chunk(queries: Array, task: Task, answer: Callable[[Any, int], Any]) -> list[Array]:
    """Joins the delayed results of answer(chunk, its first query) into Dask arrays."""
    import dask.array

    examples = _example_results(task, queries._meta)
    results: list[list[Array]] = [[] for _ in examples]
    for where, chunk in chunks.pieces(chunks.whole_along(queries, 1)):
        first, count = where[0].start, where[0].stop - where[0].start
        finished = answer(chunk, first)
        for position, (parts, example) in enumerate(zip(results, examples, strict=True)):
            parts.append(
                dask.array.from_delayed(finished[position], (count, *example.shape[1:]), meta=example)
            )
    return [dask.array.concatenate(parts) for parts in results]


def search_shards(
    source: sources.Sharded, metric: Metric, queries: Array, are_rows: bool, task: Task
) -> list[Array]:
    """One Dask task for each chunk of the rows and each of the queries."""
    tables = [sources.table_parts(table) for table in task.tables]
    request = task.request.with_self() if are_rows else task.request

    def answer(chunk: Any, first: int) -> Any:
        found = source.delayed(request, chunks.task(partial(_checked, metric))(chunk))
        if are_rows:
            found = chunks.task(task.request.without_self)(found, first)
        entries = [sources.look_up_later(table, found) for table in tables]
        return chunks.task(partial(_finish_chunk, task.finish, first))(found, *entries)

    return for_each_chunk(queries, task, answer)


def chunked_like(results: Sequence[Array], queries: Array) -> list[Array]:
    """Finished results on the host, as Dask arrays that line up with the queries."""
    import dask.array

    return [
        dask.array.from_array(
            each if each.dtype.kind not in "biuf" else move(each, queries._meta),
            (queries.chunks[0], *each.shape[1:]),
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
    entries = []
    for table in task.tables:
        array = table.array if isinstance(table, Replicated) else table
        codes = "int" in str(array.dtype)
        entries.append(xp.full((*shape, *array.shape[1:]), 0 if codes else 1.0))
    return _finish_chunk(task.finish, 0, found, *entries)
