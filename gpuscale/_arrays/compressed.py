"""A sparse matrix as the scalers take it: by rows or by columns, whichever way its owner stores it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from .core import Array, cast, dtype_name, namespace
from .functions import add_at, arange
from .memory import tile_size
from .sparse import Csr


class Run(NamedTuple):
    """Some consecutive lines of a matrix."""

    span: slice
    entries: slice  # where their values lie among the matrix's
    lines: Csr
    major: int

    def indices(self, axis: int) -> Array:
        """Where each value lies along an axis of the whole matrix."""
        return self.lines.rows() + self.span.start if axis == self.major else self.lines.columns


@dataclass(frozen=True, slots=True)
class Compressed:
    """`lines` holds the matrix's rows or, if `major` is 1, its columns. No entry is stored twice.

    A line's entries may be in any order, as those of TF-IDF are: sorting takes longer than scaling.
    """

    lines: Csr
    major: int = 0
    ascends: bool = True

    @property
    def values(self) -> Array:
        return self.lines.values

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    @property
    def shape(self) -> tuple[int, int]:
        return self.lines.shape[self.major], self.lines.shape[1 - self.major]

    @property
    def T(self) -> "Compressed":
        return replace(self, major=1 - self.major)

    def with_values(self, values: Array) -> "Compressed":
        return replace(self, lines=self.lines.with_values(values))

    def runs(self) -> Iterator[Run]:
        """The matrix in pieces whose temporary arrays fit the budget."""
        first = 0
        for span in self.lines.row_spans(tile_size(self.values, bytes_each=64)):
            lines = self.lines[span, :]
            entries = slice(first, first := first + lines.values.shape[0])
            yield Run(span, entries, lines, self.major)

    def in_order(self, major: int) -> Csr:
        """Its rows or, for 1, its columns, each in ascending order. Repeated entries are added up."""
        if self.ascends and major == self.major:
            return self.lines
        X, shape = self.lines, (self.shape[major], self.shape[1 - major])
        if isinstance(X.values, np.ndarray):
            return _in_order_on_host(X, shape, turn=major != self.major)
        xp, rows, columns = namespace(X.values), X.rows(), cast(X.columns, "int64")
        keys = rows * shape[1] + columns if major == self.major else columns * shape[1] + rows
        keys, places = xp.unique_inverse(keys)
        totals = xp.zeros_like(keys, dtype=xp.float64)
        add_at(totals, places, cast(X.values, "float64"))
        values = cast(totals, dtype_name(X.dtype))
        return Csr(
            values, keys % shape[1], xp.searchsorted(keys, arange(shape[0] + 1, keys) * shape[1]), shape
        )


def _in_order_on_host(X: Csr, shape: tuple[int, int], turn: bool) -> Csr:
    is_half = X.dtype.itemsize == 2 and X.dtype.kind not in "iu"  # SciPy has no 16-bit floats
    values = X.values.astype(np.float32) if is_half else X.values
    matrix = scipy.sparse.csr_array((values, X.columns, X.starts), shape=X.shape)
    matrix = matrix.T.tocsr() if turn else matrix.copy()
    matrix.sum_duplicates()
    return Csr(matrix.data.astype(X.dtype, copy=False), matrix.indices, matrix.indptr, shape)
