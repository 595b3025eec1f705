"""Sparse matrices of SciPy, CuPy and torch. Their memory, and the work on them, follow the stored entries."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any, Self

import scipy.sparse

from .._arrays.core import Array, is_torch, namespace, place
from .._arrays.sparse import Csr
from .._arrays.transfer import move, to_host
from .._arrays.workspace import Workspace
from . import graphs
from .graphs import Later, Where
from .storage import Kept, Storage


class Sparse(Storage):
    """`held` is the caller's matrix, or a Csr."""

    in_memory = omits_zeros = True

    def __reduce__(self) -> tuple[type[Self], tuple[Csr]]:
        return type(self), (self.matrix.converted(to_host),)

    @cached_property
    def matrix(self) -> Csr:
        """By rows, with sorted columns and no repeats. It shares the caller's memory where it can."""
        X = self.held
        if isinstance(X, Csr):
            return X
        if is_torch(X):
            X = X.detach().to_sparse_csr()
            return Csr(X.values(), X.col_indices(), X.crow_indices(), (X.shape[0], X.shape[1]))
        X = X.tocsr()
        if not X.has_canonical_format:
            X = X.copy()
            X.sum_duplicates()
        stored = slice(0, int(X.indptr[-1]))
        return Csr(X.data[stored], X.indices[stored], X.indptr, X.shape)

    @property
    def anchor(self) -> Array:
        return self.matrix.values

    @property
    def values_each(self) -> int:
        return 2 * self.matrix.values.shape[0] // max(1, self.shape[0]) + 1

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
        return self._like_held(self.matrix.take(move(rows, self.anchor)))

    def _like_held(self, X: Csr) -> Array:
        if is_torch(X.values):
            import torch

            return torch.sparse_csr_tensor(X.starts, X.columns.to(X.starts.dtype), X.values, X.shape)
        kind = scipy.sparse.csr_array if isinstance(self.held, Csr) else type(self.held.tocsr())
        return kind((X.values, X.columns, X.starts), shape=X.shape)

    def later_parts(self) -> list[tuple[int, Later]]:
        return [(0, graphs.shared(self.to_save()))]

    def fold(self, *arguments: Any, **options: Any) -> Any:
        raise TypeError("Sparse input is not supported: X must be dense. Convert it with .toarray().")

    map = fold

    def keep(self, copy: bool) -> Kept:
        """Always a copy, since kernels trust the columns to stay within the matrix."""
        with Workspace(self.anchor) as space:
            lent = self.rows(slice(None), space)
            return Kept(Sparse(lent.converted(lambda each: namespace(each).asarray(each, copy=True))))

    @cached_property
    def _copies(self) -> dict[Hashable, Csr]:
        return {}

    def beside(self, like: Array) -> Csr:
        if place(like) not in self._copies:
            self._copies[place(like)] = self.matrix.converted(lambda each: move(each, like))
        return self._copies[place(like)]

    def to_save(self) -> Array:
        X = self.matrix.converted(to_host)
        return scipy.sparse.csr_array((X.values, X.columns, X.starts), shape=X.shape)
