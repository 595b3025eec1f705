"""Dask arrays. Work on them becomes one task for each chunk."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from .._arrays.core import Array, is_dask, namespace, numpy_dtype
from .._arrays.functions import take_rows
from .._arrays.transfer import move, to_host
from .._compat import chunk_example
from .._inputs import read
from . import graphs
from .dense import Dense, map_array
from .graphs import Later, Where
from .storage import Combine, Job, Kept, Step, Storage, Summary, run_job, weights_at


class Chunked(Storage):
    is_lazy = True

    def load(self, where: Where) -> Array:
        return _read(self.held[where].compute())

    def at_once(self) -> None:
        return None

    def take(self, rows: Array) -> Array:
        return self.held[rows]

    def _by_rows(self) -> Array:
        return graphs.whole_along(self.held, *range(1, len(self.shape)))

    def later_parts(self) -> list[tuple[int, Later]]:
        return [(where[0].start, chunk) for where, chunk in graphs.pieces(self._by_rows())]

    def fold(self, axis: int, job: Job[Summary], combine: Combine[Summary], weights: Array = None) -> Summary:
        step, chunks = graphs.task(partial(_on_chunk, run_job, job)), graphs.whole_along(self.held, axis)
        parts = [step(chunk, weights_at(weights, where, axis)) for where, chunk in graphs.pieces(chunks)]
        return graphs.tree(combine, parts).compute()

    def map(self, step: Step, axis: int, dtype: str, out: Array | None) -> Array:
        each = graphs.configured(partial(_on_chunk, partial(map_array, step, axis), dtype))
        lazy = graphs.whole_along(self.held, axis).map_blocks(each, meta=self._example(dtype, self.shape))
        if out is None:
            return lazy
        lazy.store(out, lock=not isinstance(out, np.ndarray), scheduler="threads")
        return out

    def _example(self, dtype: str, shape: tuple[int, ...]) -> Array:
        """An empty array, from which Dask learns what the chunks of a result will be."""
        return namespace(chunk_example(self.held)).empty((0,) * len(shape), dtype=numpy_dtype(dtype))

    def flag_rows(self, test: Callable[[Array], Array], axis: int) -> Array:
        others = [each for each in range(len(self.shape)) if each != axis]
        return graphs.whole_along(self.held, *others).map_blocks(
            graphs.configured(partial(_flag_rows, test, axis)),
            drop_axis=others,
            meta=self._example("bool", (0,)),
        )

    def keep(self, copy: bool) -> Kept:
        return Kept(Chunked(self._by_rows()))

    def to_save(self) -> Array:
        raise TypeError("A model fitted on Dask arrays cannot be saved: that would gather them in one place.")

    def derive(self, function: Callable[[Array], Array], dtype: str) -> Storage:
        return Chunked(self._by_rows().map_blocks(function, meta=self._example(dtype, self.shape)))

    def look_up(self, rows: Array) -> Array:
        return move(look_up_later(self.later_parts(), graphs.shared(to_host(rows))).compute(), rows)


def _read(chunk: Array) -> Array:
    """A chunk may be masked. One of labels may hold text."""
    return chunk if isinstance(chunk, np.ndarray) and chunk.dtype.kind in "OUSTmM" else read(chunk)


def _on_chunk(function: Callable[..., Summary], first: object, chunk: Array, *rest: object) -> Summary:
    return function(first, _read(chunk), *rest)


def _flag_rows(test: Callable[[Array], Array], axis: int, chunk: Array) -> Array:
    return Dense(_read(chunk)).flag_rows(test, axis)


def look_up_later(parts: Sequence[tuple[int, Later]], rows: Later) -> Later:
    """Each part of a table gives its own entries and zeros for the rest, so no worker holds it all."""
    return graphs.tree(_total, [graphs.task(_entries)(chunk, first, rows) for first, chunk in parts])


def _entries(chunk: Array, first_row: int, rows: Array) -> Array:
    xp, rows = namespace(rows), rows - first_row
    held = (rows >= 0) & (rows < chunk.shape[0])
    entries = take_rows(move(chunk, rows), xp.where(held, rows, 0))
    return xp.where(held[(..., *[None] * (chunk.ndim - 1))], entries, xp.zeros_like(entries))


def _total(parts: Sequence[Array]) -> Array:
    return sum(parts[1:], parts[0])


def all_on_host(arrays: Sequence[Array]) -> list[Array]:
    """Results as NumPy. Lazy ones are computed together, so that they share their work."""
    if is_dask(arrays[0]):
        import dask

        arrays = dask.compute(*arrays)
    return list(map(to_host, arrays))


def on_host(array: Array) -> Array:
    return all_on_host([array])[0]
