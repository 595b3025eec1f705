"""Search among sparse rows: by an inverted index on the CPU, and otherwise through small dense blocks."""

import math
from functools import cached_property

import numpy as np

from .._arrays.core import Array
from .._arrays.memory import budget, join, spans
from .._arrays.sparse import Csr, without_empty_columns
from .._data import Storage
from .._kernels import dispatch, policy
from .._kernels.contracts import Eligible, Pairs, Radius, Room, Screen
from .._kernels.cpu import sparse, sweep, threads
from .._kernels.metrics import Metric
from . import small
from .index import Index
from .swept import SweptIndex
from .whitened import WhitenedIndex

_BLOCK_BYTES = 64  # of the budget, for each value of a dense block: its copies, its index and its tiles
_MOST_BLOCK_ROWS = 512  # more rows bring more columns, which every pair in the block pays for
_WIDE, _LARGE = 32, 2**21  # features and values, below which a dense search is quick in any case


def index_over(X: Array | Csr, metric: Metric, largest: float, n_queries: int | None = None) -> Index:
    if isinstance(X, Csr):
        kind: type[Index] = SweptSparseIndex if sweep.suits(X, metric) else SparseIndex
    else:
        kind = MostlyZeroIndex if _seems_thin(X, metric) else _dense_kind(X, metric)
    return kind(X, metric, largest, n_queries)


def _dense_kind(X: Array, metric: Metric) -> type[Index]:
    if small.suits(X, metric):
        return small.SmallIndex
    return WhitenedIndex if metric.whitening else SweptIndex if sweep.suits(X, metric) else Index


def _few_nonzeros(X: Array) -> float:
    """The share up to which an inverted index beats 8-bit products, or most pairs share no column."""
    return max(0.02, 0.4 / math.sqrt(X.shape[1]))


def _seems_thin(X: Array, metric: Metric) -> bool:
    if not (isinstance(X, np.ndarray) and X.shape[1] >= _WIDE and X.size >= _LARGE):
        return False
    return metric.name in sparse.FORMULAS and np.mean(X[:: -(-len(X) // 64)] != 0) <= _few_nonzeros(X)


def in_form_of(rows: Storage, queries: Array | Csr) -> Array | Csr:
    """A block of queries, dense or sparse as the rows are."""
    if isinstance(queries, Csr):
        return queries if rows.omits_zeros else queries.dense()
    return Csr.of_dense(queries) if rows.omits_zeros else queries


def conversion_bytes(rows: Storage, queries: Storage) -> int:
    """What `in_form_of` may take for each query."""
    return 0 if queries.omits_zeros == rows.omits_zeros else _BLOCK_BYTES * rows.shape[1]


class SparseIndex(Index):
    """Its queries are a Csr too."""

    X: Csr

    @property
    def anchor(self) -> Array:
        return self.X.values

    def _block_width(self) -> int:
        """About the columns of a dense block."""
        longest = 2 * _MOST_BLOCK_ROWS * (self.X.values.shape[0] // self.n_rows + 1)
        return min(self.n_features, longest) if self.metric.ignores_zeros else self.n_features

    def screen(self, n_queries: int, filtered: bool = False) -> Screen | None:
        if not self._may_screen:
            return None
        work = policy.pair_work(self.n_rows, self._block_width(), self.metric, n_queries)
        family = dispatch.choose("sparse_screen", self.X, work, (self.metric,))
        if family not in self._screens:
            built = dispatch.run("sparse_screen", self.X, self.metric, work=work)
            self._screens[family] = None if built is NotImplemented else built
        return self._screens[family]

    def batch_sizes(self, n_queries: int, k: int) -> tuple[int, int]:
        first, limit = super().batch_sizes(n_queries, k)
        return max(first, _MOST_BLOCK_ROWS), limit

    def _charge(self, began: float) -> None:
        dispatch.charge("sparse_screen", self.X, began)

    def _block_rows(self) -> int:
        """Rows, and as many queries, that usually fit the budget as dense blocks."""
        room = budget(self.anchor) // (2 * _BLOCK_BYTES)
        if self._block_width() == self.n_features:
            return max(1, room // self.n_features)
        return max(1, min(_MOST_BLOCK_ROWS, math.isqrt(room * _MOST_BLOCK_ROWS // self._block_width())))

    def _tiles(self, n_queries: int, k: int, pairs: int) -> tuple[list[slice], list[slice]]:
        width = min(self._block_rows(), pairs)
        return spans(n_queries, min(self._block_rows(), pairs // min(width, self.n_rows))), spans(
            self.n_rows, width
        )

    def _dense_pair(self, rows: Csr, queries: Csr) -> tuple[Index, Array] | None:
        """None if unusually long rows make them too large."""
        if self.metric.ignores_zeros and self.n_features > _MOST_BLOCK_ROWS:
            rows, queries = without_empty_columns(rows, queries)
        count = rows.shape[0] + queries.shape[0]
        if count > 2 and count * rows.shape[1] * _BLOCK_BYTES > 2 * budget(self.anchor):
            return None
        block = rows.dense()
        return _dense_kind(block, self.metric)(
            block, self.metric, self.largest, queries.shape[0]
        ), queries.dense()

    def _nearest_in(
        self, span: slice, queries: Csr, k: int, eligible: Eligible | None
    ) -> tuple[Array, Array]:
        if (dense := self._dense_pair(self.X[span, :], queries)) is None:
            return super()._nearest_in(span, queries, k, eligible)
        index, asked = dense
        return index.nearest(asked, min(k, index.n_rows), eligible.for_rows(span) if eligible else None)

    def distances(self, span: slice, queries: Csr, dtype: str = "float64") -> Array:
        X = self.X[span, :]
        work = queries.shape[0] * X.shape[0] * (self._block_width() + 4)
        found = dispatch.run("sparse_distances", X, queries, self.metric, dtype, work=work)
        return self._by_blocks(X, queries, dtype) if found is NotImplemented else found

    def _by_blocks(self, X: Csr, queries: Csr, dtype: str) -> Array:
        """Halves the longer side until the dense blocks fit."""
        longest = max(X.shape[0], queries.shape[0])
        if longest <= self._block_rows() and (dense := self._dense_pair(X, queries)):
            return dense[0].distances(slice(None), dense[1], dtype)
        halves = spans(longest, (longest + 1) // 2)
        if longest == X.shape[0]:
            return join([self._by_blocks(X[half, :], queries, dtype) for half in halves], axis=1)
        return join([self._by_blocks(X, queries[half, :], dtype) for half in halves])


class SweptSparseIndex(SweptIndex, SparseIndex):
    def _features_met(self) -> int:
        return self._block_width()


def _compressed(X: Array) -> Csr | None:
    """A NumPy matrix without its zeros, unless it has few of them."""

    def places_in(span: slice) -> Array | None:
        stored = X[span] != 0
        is_thin = np.count_nonzero(stored) <= 3 * _few_nonzeros(X) * stored.size
        return np.flatnonzero(stored) + span.start * X.shape[1] if is_thin else None

    places = threads.each(places_in, spans(len(X), 2**19 // X.shape[1]))
    if any(each is None for each in places):
        return None
    rows, columns = np.divmod(join(places), X.shape[1])
    return Csr(X[rows, columns], columns, np.searchsorted(rows, np.arange(len(X) + 1)), X.shape)


class MostlyZeroIndex(Index):
    """Dense rows that are searched as sparse ones, when the queries are mostly zero too.

    Most pairs then share no column. They tie exactly, which no bound on a rounded product can settle.
    """

    def __init__(self, X: Array, metric: Metric, largest: float, n_queries: int | None = None) -> None:
        super().__init__(X, metric, largest, n_queries)
        self._dense, self._n_queries = Index(X, metric, largest, n_queries), n_queries

    @cached_property
    def _thin(self) -> Index:
        rows = _compressed(self.X)
        return self._dense if rows is None else SparseIndex(rows, self.metric, self.largest, self._n_queries)

    def _route(self, queries: Array) -> tuple[Index, Array | Csr]:
        thin = None if self._thin is self._dense else _compressed(queries)
        return (self._dense, queries) if thin is None else (self._thin, thin)

    def screen(self, n_queries: int, filtered: bool = False) -> Screen | None:
        return self._thin.screen(n_queries, filtered)

    def nearest(self, queries: Array, k: int, eligible: Eligible | None = None) -> tuple[Array, Array]:
        index, queries = self._route(queries)
        return index.nearest(queries, k, eligible)

    def within(self, queries: Array, radius: Radius, by_distance: bool, room: Room) -> Pairs:
        index, queries = self._route(queries)
        return index.within(queries, radius, by_distance, room)
