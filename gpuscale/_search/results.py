"""From a search under way to the arrays that the caller gets."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from .._arrays.core import Array, cast, itemsize, namespace
from .._arrays.functions import arange
from .._arrays.memory import HOST, budget
from .._arrays.workspace import Workspace
from .._kernels.metrics import Metric
from . import radius
from .batches import Search
from .requests import Found, Request, Within
from .tasks import Batch, Listing, Task

_ENTRY_BYTES = 96  # of the budget, for each label, target or weight of a neighbour within a radius


def finished(space: Workspace, search: Search, task: Task, offset: int) -> Iterator[Sequence[Array]]:
    """The task's results, a batch of queries at a time. `offset` is the first query's number in messages."""

    def batch(first: int, found: Found) -> Batch:
        return Batch(space, offset + first, found, [table.look_up(found.rows) for table in task.tables])

    def crowd(request: Within, query: int) -> Iterator[Batch]:
        return (batch(query, part) for part in search.scan(request, query))

    request = task.request
    if search.n_queries == 0:
        yield [each[:0, ...] for each in task.finish(batch(offset, _stand_in(request, space.array)))]
        return
    if not isinstance(request, Within):
        yield from (task.finish(batch(first, found)) for first, found in search.batches(request))
        return
    pair_bytes = radius.PAIR_BYTES + _ENTRY_BYTES * sum(math.prod(each.shape[1:]) for each in task.tables)
    request = request.with_room(max(1, budget(space.array) // pair_bytes))
    for first, found in radius.listed(
        search, request, search.batches(request), task.finish_crowd is not None
    ):
        if task.finish_crowd and found.rows is None:
            yield task.finish_crowd(Batch(space, offset + first, found, ()), partial(crowd, request, first))
        else:
            yield task.finish(batch(first, found))


def _stand_in(request: Request, like: Array) -> Found:
    """A made-up answer to one query. Where there are none, it gives the results their dtypes and widths."""
    xp, first = namespace(like), arange(1, like)
    if isinstance(request, Within):
        return Found(cast(first + 1, "float64"), first, first + 1)
    rows = arange(request.k, like)[None, :]
    return Found(xp.ones_like(rows, dtype=xp.float64), rows)


def listed(space: Workspace, search: Search, listing: Listing, n_rows: int, metric: Metric) -> list[Array]:
    """Offsets, rows and any values."""
    request = listing.request.with_room(max(1, budget(space.array) // radius.PAIR_BYTES))
    if listing.for_graph:
        like, dtypes = HOST, ["int32" if n_rows < 2**31 else "int64"]
    else:
        like, dtypes = space.array, [space.held_as("int64")]
    if listing.values == "distances":
        dtypes.append(space.held_as(listing.dtype or space.default_float))
    elif listing.values == "ones":
        dtypes.append("float64")

    @np.errstate(over="ignore")
    def columns(found: Found) -> list[Array]:
        values = []
        if listing.values == "distances":
            values = [metric.shown(found.distances)]
        elif listing.values == "ones":
            values = [namespace(found.rows).ones_like(found.distances)]
        return list(map(cast, [found.rows, *values], dtypes))

    if search.n_queries == 0:
        example = _stand_in(request, like)
        counts, *flat = (each[:0] for each in (example.counts, *columns(example)))
    else:
        radius.refuse_if_hopeless(search, request, n_rows, sum(map(itemsize, dtypes)), like)
        counts, *flat = radius.gather(search, request, columns, dtypes, like)
    arrays = [namespace(counts).cumulative_sum(counts, include_initial=True), *flat]
    return arrays if listing.for_graph else list(map(space.export, arrays))
