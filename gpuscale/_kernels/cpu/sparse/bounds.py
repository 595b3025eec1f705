"""An inverted index, and from it a lower bound on a query's distance to every row.

Each distance is what the two rows are on their own, less a sum over the columns that they share:

    squared Euclidean   |q|² + |x|² - sum of 2ab
    Manhattan           |q| + |x|   - sum of (|a| + |b| - |a - b|)
    cosine              1           - sum of ab
    inner product       0           - sum of ab

So only the lists of the query's own columns are read. For the first two, the rounding is covered by
shrinking the rows' own part. For the others, each product is enlarged, so that the bound is exact for rows
that share nothing. That lets their ties be settled with no further work.
"""

import numpy as np
import scipy.sparse

from ...._arrays.core import Array
from ...._arrays.sparse import Csr
from ...contracts import UNDERFLOW, float64_error
from ..jit import inlined, routine
from ..pointers import FLOAT, FLOATS, INT, INTS, WORDS, Packed, Pointer, Record, Struct, at
from ..simd import WIDTH, absolute, load, padded, splat, store
from .rows import COSINE, MANHATTAN, PreparedRows, open_rows

_DENSE_SHARE = 0.2  # a column that this share of the rows has is read faster as a dense one
_SAFE_PRODUCT = 1e-280  # nothing is lost from products above this

_Sweep = Struct(
    "SparseSweep",
    rows=INT,
    queries=INT,
    sizes=FLOATS,  # of the rows, padded
    listed_rows=WORDS,
    listed_values=FLOATS,
    dense=FLOATS,
    # For each stored entry of the queries: its column's list, and its place in `dense` or -1.
    list_starts=INTS,
    list_stops=INTS,
    dense_starts=INTS,
    error=FLOAT,
    underflow=FLOAT,
)
open_sweep = _Sweep.open


class _Extent:
    """What the rounding of sums of these values depends on."""

    def __init__(self, rows: PreparedRows) -> None:
        sizes = np.abs(rows.values)
        self.largest, self.smallest = float(sizes.max()), float(sizes.min(where=sizes > 0, initial=1.0))
        self.is_whole = bool((np.rint(sizes[:64]) == sizes[:64]).all() and (np.rint(sizes) == sizes).all())


class InvertedIndex:
    def __init__(self, X: Csr, formula: str) -> None:
        self.rows, self._formula, n_rows = PreparedRows(X, formula), formula, X.shape[0]
        self._extent, self._sizes = _Extent(self.rows), np.append(self.rows.sizes, np.zeros(WIDTH))
        columns, self._used = self.rows.columns[:-1], None
        if X.shape[1] > 4 * len(columns):  # most columns are empty, and must take no memory
            self._used, columns = np.unique(np.append(columns, X.shape[1] - 1), return_inverse=True)
        shape = n_rows, X.shape[1] if self._used is None else len(self._used)
        parts = self.rows.values[:-1], columns[: len(X.values)], X.starts
        lists = scipy.sparse.csr_array(parts, shape, copy=False).tocsc()
        self._starts, self._values = lists.indptr.astype(np.int64), lists.data
        self._listed = lists.indices.astype(np.int32, copy=False)
        frequent = np.flatnonzero(np.diff(self._starts) >= _DENSE_SHARE * padded(n_rows))
        self._dense, self._dense_starts = np.zeros((len(frequent), padded(n_rows))), np.full(shape[1], -1)
        self._dense_starts[frequent] = np.arange(len(frequent)) * padded(n_rows)
        for dense, column in zip(self._dense, frequent, strict=True):
            entries = slice(self._starts[column], self._starts[column + 1])
            dense[self._listed[entries]] = self._values[entries]

    def sweep(self, queries: Csr) -> Packed:
        """All that `lower_bounds` needs for these queries."""
        asked = PreparedRows(queries, self._formula)
        columns: Array = asked.columns
        known = np.ones(len(columns), bool)
        if self._used is not None:
            places = np.searchsorted(self._used, columns)
            known, columns = self._used[places] == columns, places
        ours, theirs, terms = self._extent, _Extent(asked), self.rows.longest + asked.longest
        largest, smallest = max(ours.largest, theirs.largest), min(ours.smallest, theirs.smallest)
        # Counts and one-hot columns tie often. Their sums are exact, so a tie in the bound is a real one.
        is_exact = ours.is_whole and theirs.is_whole and largest < 2.0**25 / (terms + 1) ** 0.5
        return _Sweep.pack(
            rows=self.rows.packed,
            queries=asked.packed,
            sizes=self._sizes,
            listed_rows=self._listed,
            listed_values=self._values,
            dense=self._dense,
            list_starts=self._starts[columns] * known,
            list_stops=self._starts[columns + 1] * known,
            dense_starts=np.where(known, self._dense_starts[columns], -1),
            error=0.0 if is_exact else float64_error(terms),
            underflow=UNDERFLOW if smallest * smallest < _SAFE_PRODUCT else 0.0,
        )


@routine
def _first_at_least(listed: Pointer, low: int, high: int, row: int) -> int:
    if low == high or listed[high - 1] < row:
        return high
    while low < high and listed[low] < row:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if listed[middle] < row else (low, middle)
    return low


@inlined
def _shared(a: float, b: float, slack: float, is_manhattan: bool) -> float:
    return abs(a) + abs(b) - abs(a - b) if is_manhattan else a * b + slack * abs(b)


@routine
def lower_bounds(sweep: Record, query: int, first: int, last: int, out: Pointer) -> None:
    """For rows `first` to `last`, and squared if Euclidean. `first` is a multiple of WIDTH."""
    queries, listed, values = open_rows(sweep.queries), sweep.listed_rows, sweep.listed_values
    formula, count, shrink = queries.formula, last - first, 1 - sweep.error
    is_manhattan, enlarges = formula == MANHATTAN, formula >= COSINE
    own = queries.sizes[query] * shrink - sweep.underflow
    for place in range(0, count, WIDTH):
        store(out, place, splat(own) + splat(shrink) * load(sweep.sizes, first + place))
    by_row = at(out, -first)
    for entry in range(queries.starts[query], queries.starts[query + 1]):
        a = queries.values[entry] * (1.0 if is_manhattan or enlarges else 2.0)
        # The slack of a tiny value must not vanish, since its partner may be huge.
        slack = max(abs(a) * sweep.error, sweep.underflow) if enlarges else 0.0
        if sweep.dense_starts[entry] >= 0:
            column = at(sweep.dense, sweep.dense_starts[entry] + first)
            for place in range(0, count, WIDTH):
                b = load(column, place)
                if is_manhattan:
                    shared = splat(abs(a)) + absolute(b) - absolute(splat(a) - b)
                else:
                    shared = splat(a) * b + splat(slack) * absolute(b)
                store(out, place, load(out, place) - shared)
        else:
            start = _first_at_least(listed, sweep.list_starts[entry], sweep.list_stops[entry], first)
            for each in range(start, _first_at_least(listed, start, sweep.list_stops[entry], last)):
                by_row[listed[each]] -= _shared(a, values[each], slack, is_manhattan)
    if formula == COSINE:
        for place in range(0, count, WIDTH):
            store(out, place, splat(1.0) + load(out, place))
