"""A sparse matrix as three plain arrays of one library, and the few things that are done to it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from .core import Array, cast, device, namespace
from .functions import SUM_LANES, arange
from .transfer import to_host


@dataclass(frozen=True, slots=True)
class Csr:
    """Row i holds values[starts[i]:starts[i + 1]], in columns that ascend. A stored value may be 0."""

    values: Array
    columns: Array
    starts: Array
    shape: tuple[int, int]

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    @staticmethod
    def of_dense(X: Array) -> "Csr":
        xp = namespace(X)
        rows, columns = xp.nonzero(X)
        return Csr(X[rows, columns], columns, xp.searchsorted(rows, arange(X.shape[0] + 1, rows)), X.shape)

    def converted(self, convert: Callable[[Array], Array]) -> "Csr":
        """With each of its arrays copied, moved or lent by `convert`."""
        return Csr(convert(self.values), convert(self.columns), convert(self.starts), self.shape)

    def with_values(self, values: Array) -> "Csr":
        return replace(self, values=values)

    def rows(self) -> Array:
        """The row of each stored value."""
        xp, lengths = namespace(self.starts), self.starts[1:] - self.starts[:-1]
        if xp is np:
            return np.repeat(np.arange(self.shape[0]), lengths)
        ends = cast(self.starts[1:], "int64")
        return xp.searchsorted(ends, arange(self.values.shape[0], ends), side="right")

    def row_spans(self, entries: int) -> list[slice]:
        """Runs of rows with about so many stored values each. An empty row counts as one."""
        if self.values.shape[0] + self.shape[0] <= entries:
            return [slice(0, self.shape[0])]
        filled = to_host(self.starts) + np.arange(self.shape[0] + 1)
        edges = np.searchsorted(filled, np.arange(0, filled[-1], max(1, entries)))
        return [slice(*edge) for edge in pairwise(np.union1d(edges, self.shape[0]).tolist())]

    def __getitem__(self, where: tuple[slice, slice]) -> "Csr":
        """X[span, :]. Consecutive rows share this matrix's values."""
        first, last, step = where[0].indices(self.shape[0])
        if step != 1:
            return self.take(arange(self.shape[0], self.starts)[where[0]])
        if last - first == self.shape[0]:
            return self
        starts = self.starts[first : last + 1]
        held = slice(int(starts[0]), int(starts[-1]))
        return Csr(self.values[held], self.columns[held], starts - held.start, (last - first, self.shape[1]))

    def take(self, rows: Array) -> "Csr":
        xp, firsts = namespace(rows), cast(self.starts[rows], "int64")
        starts = xp.cumulative_sum(self.starts[rows + 1] - firsts, include_initial=True)
        places = arange(int(starts[-1]), starts)
        taken = Csr(places, places, starts, (rows.shape[0], self.shape[1]))
        places = places + (firsts - starts[:-1])[taken.rows()]
        return replace(taken, values=self.values[places], columns=self.columns[places])

    def dense(self) -> Array:
        X = namespace(self.values).zeros(self.shape, dtype=self.dtype, device=device(self.values))
        X[self.rows(), self.columns] = self.values
        return X


def without_empty_columns(a: Csr, b: Csr) -> tuple[Csr, Csr]:
    """Both matrices, narrowed to the columns that either uses.

    Each column keeps its lane of `ordered_sum`, and its order within the lane, so that sums round as before.
    The columns of a row then no longer ascend, which `dense` does not mind.
    """
    xp = namespace(a.values)
    both = xp.concat([cast(a.columns, "int64"), cast(b.columns, "int64")])
    if both.shape[0] == 0:
        return replace(a, shape=(a.shape[0], 1)), replace(b, shape=(b.shape[0], 1))
    depth = a.shape[1] // SUM_LANES + 1
    used, place = xp.unique_inverse(both % SUM_LANES * depth + both // SUM_LANES)  # ordered by lane
    lane = used // depth
    renumbered = (arange(used.shape[0], used) - xp.searchsorted(lane, lane)) * SUM_LANES + lane
    width, split = int(xp.max(renumbered)) + 1, a.columns.shape[0]
    return (
        replace(a, columns=renumbered[place[:split]], shape=(a.shape[0], width)),
        replace(b, columns=renumbered[place[split:]], shape=(b.shape[0], width)),
    )
