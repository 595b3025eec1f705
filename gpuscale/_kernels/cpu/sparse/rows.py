"""Sparse rows as a metric sees them, and the exact distance between two of them.

A zero adds nothing to a sum. So stored entries that are dealt to the lanes of `ordered_sum` by their column
give the very bits that the dense rows do.
"""

import math

import numpy as np

from ...._arrays.core import Array
from ...._arrays.functions import SUM_LANES
from ...._arrays.sparse import Csr
from .. import threads
from ..jit import inlined, kernel, routine
from ..pointers import FLOATS, INT, INTS, WORDS, Packed, Pointer, Record, Struct
from ..simd import WIDTH, load, splat, store, sum_of
from . import FORMULAS

EUCLIDEAN, SQEUCLIDEAN, MANHATTAN, COSINE, INNER_PRODUCT = range(len(FORMULAS))
_PAST_THE_END = 2**31 - 1  # a column after all others

_Rows = Struct("SparseRows", formula=INT, values=FLOATS, columns=WORDS, starts=INTS, sizes=FLOATS)
open_rows = _Rows.open


class PreparedRows:
    """Rows in float64, at unit length for cosine. `sizes` is each one's own part of its distances."""

    def __init__(self, X: Csr, formula: str) -> None:
        # One entry more, so that a kernel may read one too far.
        self.values = np.append(X.values.astype(np.float64, copy=False), 0.0)
        self.columns = np.append(X.columns.astype(np.int32, copy=False), np.int32(0))
        self.starts, self.sizes = X.starts.astype(np.int64, copy=False), np.empty(X.shape[0])
        self.longest = int(np.diff(self.starts).max())
        self.packed: Packed = _Rows.pack(
            formula=FORMULAS.index(formula),
            values=self.values,
            columns=self.columns,
            starts=self.starts,
            sizes=self.sizes,
        )
        threads.each(
            lambda span: _prepare(self.packed.address, span.start, span.stop, np.empty(SUM_LANES)),
            X.row_spans(2**19),
        )


@inlined
def clear(lanes: Pointer) -> None:
    for start in range(0, SUM_LANES, WIDTH):
        store(lanes, start, splat(0.0))


@inlined
def fold(lanes: Pointer) -> float:
    a, b, c, d = load(lanes, 0), load(lanes, WIDTH), load(lanes, 2 * WIDTH), load(lanes, 3 * WIDTH)
    return sum_of((a + c) + (b + d))


@kernel
def _prepare(address: int, first: int, last: int, lanes: Array) -> None:
    X = open_rows(address)
    values = X.values
    for row in range(first, last):
        entries, size = range(X.starts[row], X.starts[row + 1]), 0.0
        if X.formula == COSINE:  # the steps of the portable `prepare`
            largest = 0.0
            for entry in entries:
                largest = max(largest, abs(values[entry]))
            clear(lanes)
            for entry in entries:
                values[entry] /= largest if largest > 0 else 1.0
                lanes[X.columns[entry] & (SUM_LANES - 1)] += values[entry] * values[entry]
            factor = 1.0 / math.sqrt(fold(lanes)) if largest > 0 else 1.0
            for entry in entries:
                values[entry] *= factor
        elif X.formula != INNER_PRODUCT:
            for entry in entries:
                size += abs(values[entry]) if X.formula == MANHATTAN else values[entry] * values[entry]
        X.sizes[row] = size


@routine
def _sum_over_columns(
    X: Record, row: int, queries: Record, query: int, formula: int, lanes: Pointer
) -> float:
    """Walks both rows in step. No branch depends on the columns, which a processor could not foresee."""
    i, i_end, j, j_end = queries.starts[query], queries.starts[query + 1], X.starts[row], X.starts[row + 1]
    q_values, q_columns, x_values, x_columns = queries.values, queries.columns, X.values, X.columns
    clear(lanes)
    while (i < i_end) | (j < j_end):
        left = max(q_columns[i], (i >= i_end) * _PAST_THE_END)
        right = max(x_columns[j], (j >= j_end) * _PAST_THE_END)
        a, b = q_values[i] * (left <= right), x_values[j] * (right <= left)
        gap = abs(a - b)
        term = a * b if formula == INNER_PRODUCT else gap if formula == MANHATTAN else gap * gap
        lanes[min(left, right) & (SUM_LANES - 1)] += term
        i, j = i + (left <= right), j + (right <= left)
    return fold(lanes)


@routine
def distance(X: Record, row: int, queries: Record, query: int, lanes: Pointer) -> float:
    total = _sum_over_columns(
        X, row, queries, query, INNER_PRODUCT if X.formula == COSINE else X.formula, lanes
    )
    if X.formula == COSINE and total > 0.5:
        return _sum_over_columns(X, row, queries, query, SQEUCLIDEAN, lanes) * 0.5
    if X.formula == COSINE:
        return 1.0 - max(total, -1.0)
    if X.formula == INNER_PRODUCT:
        return 0.0 - total
    return math.sqrt(total) if X.formula == EUCLIDEAN else total
