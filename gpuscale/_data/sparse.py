"""Sparse matrices of SciPy, CuPy and torch. Their memory, and the work on them, follow the stored entries."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from .._arrays.compressed import Compressed
from .._arrays.core import Array, dtype_name, is_mutable, is_torch, namespace, place
from .._arrays.memory import spans
from .._arrays.sparse import Csr
from .._arrays.transfer import move, to_host
from .._arrays.workspace import Workspace
from .._inputs import wrong_dimensions
from .._kernels.compressed import has_repeats
from .._kernels.cpu import threads
from . import formats, graphs
from .graphs import Later, Where
from .storage import Combine, Job, Kept, Step, Storage, Summary


class Sparse(Storage):
    """`held` is the caller's matrix, or a Csr."""

    in_memory = omits_zeros = True

    def __init__(self, held: Array) -> None:
        if len(held.shape) != 2:
            raise wrong_dimensions(held)
        super().__init__(held)

    def __reduce__(self) -> tuple[type[Self], tuple[Csr]]:
        return type(self), (self.matrix.converted(to_host),)

    @cached_property
    def _stored(self) -> Compressed:
        """The caller's own arrays, if they are CSR or CSC. An entry may be repeated."""
        return Compressed(self.held) if isinstance(self.held, Csr) else formats.unpack(self.held)

    @cached_property
    def matrix(self) -> Csr:
        """For a search: by rows, in order, with no repeats. It shares the caller's memory where it can."""
        return self._stored.in_order(0)

    @cached_property
    def _entries(self) -> Compressed:
        """For the scalers: as they are stored, unless repeats have to be added up."""
        X = self._stored
        return Compressed(X.in_order(X.major), X.major) if has_repeats(X) else X

    def _lent_entries(self, space: Workspace) -> Compressed:
        return replace(self._entries, lines=self._entries.lines.converted(space.adopt))

    @property
    def anchor(self) -> Array:
        return self._stored.values

    @property
    def values_each(self) -> int:
        return 2 * self.anchor.shape[0] // max(1, self.shape[0]) + 1

    @property
    def is_streamed(self) -> bool:
        return False

    def load(self, where: Where) -> Array:
        return self.matrix[where[0], :].dense()[:, where[1]]

    def rows(self, span: slice, space: Workspace) -> Csr:
        return self.matrix[span, :].converted(space.adopt)

    def lent_to(self, space: Workspace, span: slice = slice(None)) -> Csr:
        return self.rows(span, space)

    def whole(self) -> Array:
        return self.held

    def take(self, rows: Array) -> Array:
        return formats.pack(Compressed(self.matrix.take(move(rows, self.anchor))), self.held)

    def check_graph(self) -> None:
        """In a graph of distances, a stored zero is a neighbour. Some formats add or drop those."""
        if (name := getattr(self.held, "format", None)) in ("bsr", "dia", "dok"):
            raise TypeError(
                f"Sparse matrix in {name!r} format is not supported due to its handling of explicit zeros. "
                "Build the graph as CSR, CSC, COO or LIL."
            )

    def later_parts(self) -> list[tuple[int, Later]]:
        return [(0, graphs.shared(self.to_save()))]

    def fold(self, axis: int, job: Job[Summary], combine: Combine[Summary], weights: Array = None) -> Summary:
        with Workspace(self.anchor) as space:
            return job(self._lent_entries(space), None if weights is None else move(weights, space.array))

    def map(self, step: Step, axis: int, dtype: str, out: Array | None) -> Array:
        """The step must keep 0 at 0. `out` is None, or from `as_out`."""
        formats.check_dtype(dtype, self.anchor)
        with Workspace(self.anchor) as space:
            X = self._lent_entries(space)
            mapped = step(X, axis, dtype, X.values if out is not None and space.shares(self.anchor) else None)
            if mapped.values is X.values:
                if is_torch(out):  # autograd must learn that the values changed
                    import torch

                    torch.autograd.graph.increment_version(out)
                return out
            # Indices of its own, since sorting either matrix in place would garble the other.
            own = replace(
                mapped.lines, columns=_copy(mapped.lines.columns), starts=_copy(mapped.lines.starts)
            )
            scaled = formats.pack(replace(mapped, lines=own.converted(space.export)), self.held)
        return scaled.to_sparse_coo() if getattr(self.held, "is_sparse", False) else scaled

    def check_out(self, out: Array) -> None:
        raise ValueError("out= cannot be used on a sparse matrix. copy=False scales one in place.")

    def as_out(self, dtype: str) -> Array | None:
        is_shared = formats.major_axis(self.held) is not None and self._entries is self._stored
        return (
            self.held if is_shared and dtype_name(self.dtype) == dtype and is_mutable(self.anchor) else None
        )

    def flag_rows(self, test: Callable[[Array], Array], axis: int) -> Array:
        with Workspace(self.anchor) as space:
            return space.export(test(self._lent_entries(space)))

    def keep(self, copy: bool) -> Kept:
        """Always a copy, since kernels trust the columns to stay within the matrix."""
        with Workspace(self.anchor) as space:
            return Kept(Sparse(self.lent_to(space).converted(_copy)))

    @cached_property
    def _copies(self) -> dict[Hashable, Csr]:
        return {}

    def beside(self, like: Array) -> Csr:
        if place(like) not in self._copies:
            self._copies[place(like)] = self.matrix.converted(lambda each: move(each, like))
        return self._copies[place(like)]

    def to_save(self) -> Array:
        return formats.pack(Compressed(self.matrix.converted(to_host)), None)


def _copy(array: Array) -> Array:
    if not isinstance(array, np.ndarray):
        return namespace(array).asarray(array, copy=True)
    twin = np.empty(array.shape, array.dtype)  # threads share the wait for its pages
    threads.each(lambda span: np.copyto(twin[span], array[span]), spans(len(array), 2**20))
    return twin
