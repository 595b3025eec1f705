"""Rows that were added in steps, kept as a few runs so that adding does not copy the earlier ones."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Self

import numpy as np

from .._arrays.core import Array, cast, dtype_name, namespace, numpy_dtype
from .._arrays.memory import join, require
from .._arrays.sparse import Csr
from .._arrays.workspace import Workspace
from .._compat import chunk_example
from . import loans
from .dense import Dense
from .graphs import Later, Where
from .kinds import storage_of
from .storage import Kept, Storage

# A run is merged into the one before it, unless that is this many times as long. A row is then copied a
# logarithmic number of times, and there are as few runs to search.
_GROWTH = 4
_SMALL = 2**16  # values that are copied sooner than one more run is searched


def appended(kept: Storage, more: Storage) -> Storage:
    """A model's rows or table, followed by a copy of `more` in the same form and on the same device."""
    if kept.is_lazy:
        import dask.array

        return storage_of(
            dask.array.concatenate([kept.held, _copied(more, Dense(chunk_example(kept.held))).held])
        )
    runs = [run for _, run in kept.runs()]
    last = _copied(more, runs[0])
    while runs and _should_merge(runs[-1], last):
        last = _merged([runs.pop(), last])
    return Runs([*runs, last]) if runs else last


def _copied(more: Storage, like: Storage) -> Storage:
    if not more.in_memory:
        require(more.shape[0] * more.values_each * more.dtype.itemsize, like.anchor, "The added rows")
        more = storage_of(more.whole())
    with Workspace(like.anchor, more.omits_zeros or like.omits_zeros) as space:
        rows = more.lent_to(space)
        if like.omits_zeros:
            return storage_of(rows if isinstance(rows, Csr) else Csr.of_dense(rows)).keep(copy=True).rows
        return Dense(rows.dense() if isinstance(rows, Csr) else loans.private(rows))


def _should_merge(earlier: Storage, later: Storage) -> bool:
    is_short = earlier.shape[0] < _GROWTH * later.shape[0] or earlier.shape[0] * earlier.values_each < _SMALL
    return earlier.in_memory and is_short


def _common_dtype(runs: Sequence[Storage]) -> str:
    names = {dtype_name(run.dtype) for run in runs}
    if len(names) == 1:
        return names.pop()
    return np.result_type(*("float32" if name == "bfloat16" else name for name in names)).name


def _merged(runs: Sequence[Storage]) -> Storage:
    with Workspace(runs[0].anchor) as space:
        return storage_of(_stacked([run.lent_to(space) for run in runs], _common_dtype(runs)))


def _stacked(parts: Sequence[Array], dtype: str) -> Array | Csr:
    if not isinstance(parts[0], Csr):
        return join([cast(part, dtype) for part in parts])
    offsets = accumulate((part.values.shape[0] for part in parts), initial=0)
    ends = [cast(part.starts[1:], "int64") + offset for part, offset in zip(parts, offsets, strict=False)]
    return Csr(
        join([cast(part.values, dtype) for part in parts]),
        join([part.columns for part in parts]),
        join([cast(parts[0].starts[:1], "int64"), *ends]),
        (sum(part.shape[0] for part in parts), parts[0].shape[1]),
    )


class Runs(Storage):
    """The first run may lie on disk. The others are in memory, beside it."""

    def __init__(self, runs: Sequence[Storage]) -> None:
        starts = list(accumulate((run.shape[0] for run in runs), initial=0))
        self._runs, self._first = list(zip(starts, runs, strict=False)), runs[0]
        self.shape, self.dtype = (starts[-1], *runs[0].shape[1:]), np.dtype(numpy_dtype(_common_dtype(runs)))
        self.in_memory, self.omits_zeros = self._first.in_memory, self._first.omits_zeros

    def __reduce__(self) -> tuple[type[Self], tuple[list[Storage]]]:
        return type(self), ([run for _, run in self._runs],)

    def runs(self) -> list[tuple[int, Storage]]:
        return self._runs

    @property
    def held(self) -> Array:
        return _merged([run for _, run in self._runs]).held if self.in_memory else super().whole()

    @property
    def anchor(self) -> Array:
        return self._first.anchor

    @property
    def values_each(self) -> int:
        return self._first.values_each

    @property
    def is_streamed(self) -> bool:
        return self._first.is_streamed

    def _cut(self, span: slice, read: Callable[[Storage, slice], Array | Csr]) -> Array | Csr:
        """Joins what `read` gives for each run's share of a span."""
        start, stop, _ = span.indices(self.shape[0])
        shares = [(run, slice(max(0, start - at), min(run.shape[0], stop - at))) for at, run in self._runs]
        parts = [read(run, share) for run, share in shares if share.start < share.stop]
        return _stacked(parts, dtype_name(self.dtype))

    def load(self, where: Where) -> Array:
        return self._cut(where[0], lambda run, share: run.load((share, *where[1:])))

    def rows(self, span: slice, space: Workspace) -> Array:
        return self.lent_to(space, span) if self.in_memory else super().rows(span, space)

    def lent_to(self, space: Workspace, span: slice = slice(None)) -> Array:
        return self._cut(span, lambda run, share: run.lent_to(space, share))

    def beside(self, like: Array) -> Array | Csr:
        return self._cut(slice(None), lambda run, _: run.beside(like))

    def whole(self) -> Array:
        return self.held

    def _chunk_rows(self) -> int:
        return self._first._chunk_rows()

    def later_parts(self) -> list[tuple[int, Later]]:
        return [(start + first, part) for start, run in self._runs for first, part in run.later_parts()]

    def keep(self, copy: bool) -> Kept:
        return Kept(self)

    def reopened(self) -> Kept:
        first, loan = self._first.reopened()
        return Kept(Runs([first, *(run for _, run in self._runs[1:])]), loan)

    def to_save(self) -> Array:
        return storage_of(self.held).to_save()

    def look_up(self, rows: Array) -> Array:
        xp, found = namespace(rows), None
        for start, run in self._runs:
            inside = (rows >= start) & (rows < start + run.shape[0])
            entries = cast(run.look_up(xp.where(inside, rows - start, 0)), dtype_name(self.dtype))
            inside = inside[(..., *[None] * (len(self.shape) - 1))]
            found = entries if found is None else xp.where(inside, entries, found)
        return found

    def derive(self, function: Callable[[Array], Array], dtype: str) -> Storage:
        return Runs([run.derive(function, dtype) for _, run in self._runs])
