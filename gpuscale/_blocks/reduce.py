"""One pass over the data that ends in a small summary."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from .._arrays.core import Array, is_dask
from .._arrays.transfer import move
from .._arrays.workspace import Workspace
from .._inputs import read
from .._ops import moments
from . import chunks, streams

Summary = TypeVar("Summary")
Job = Callable[[Array, Array | None], Summary]


def fold(
    data: Array,
    axis: int,
    job: Job[Summary],
    combine: Callable[[Sequence[Summary]], Summary],
    weights: Array | None = None,
    bytes_each: int = 1,
    in_blocks: bool = False,
) -> Summary:
    """Combines job(block, its weights) over blocks that have all of `axis`.

    `weights` is NumPy, one for each index of the first other axis. `in_blocks` cuts up host arrays too.
    """

    def weights_of(where: streams.Where) -> Array | None:
        return None if weights is None else weights[where[1 if axis == 0 else 0]]

    if is_dask(data):
        step = chunks.task(partial(_in_memory, job))
        parts = [
            step(chunk, weights_of(where)) for where, chunk in chunks.pieces(chunks.whole_along(data, axis))
        ]
        return chunks.tree(combine, parts).compute()
    if not (in_blocks or streams.is_streamed(data)):
        return _in_memory(job, data, weights)
    total: list[Summary] = []
    for where, block in streams.blocks(data, axis, bytes_each):
        with Workspace(streams.offloaded(block)) as space:
            total.append(_run(job, space.array, weights_of(where)))
        total = [combine(total)]
    return total[0]


def _in_memory(job: Job[Summary], X: Array, weights: Array | None) -> Summary:
    with Workspace(read(X)) as space:
        return _run(job, space.array, weights)


def _run(job: Job[Summary], X: Array, weights: Array | None) -> Summary:
    return job(X, None if weights is None else move(weights, X))


def _measure(axis: int, X: Array, weights: Array | None) -> moments.Moments:
    return moments.measure(X, axis, weights)


def measure(data: Array, axis: int, weights: Array | None = None) -> moments.Moments:
    return fold(data, axis, partial(_measure, axis), moments.merge, weights)
