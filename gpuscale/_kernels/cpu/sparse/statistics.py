"""`sparse_sums`, as `portable/sparse.py` defines it.

Entries arrive in no order of feature, so the time goes on reaching each feature's running sums. Those are
kept in three tables, for values that are at least 0, negative, and NaN. Most matrices touch only the first,
whose cell is half a cache line: a weight, the sums of the sizes and of their squares, and the largest size.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ...._arrays.compressed import Compressed
from ...._arrays.core import Array
from ..jit import inlined, kernel
from ..pointers import FLOAT, Pointer, at
from ..simd import WIDTH, if_number, load_up_to, max_of, maximum, min_of, minimum, splat, sum_of
from .jobs import JOB_ENTRIES, Lines, frozen, over_lines

_NEGATIVE, _MISSING = 1, 2  # the tables after the first
_CELL = 4


def sparse_sums(X: Compressed, axis: int, weights: Array | None) -> Array:
    n_features, by_line = X.shape[axis], axis == X.major
    sums, each = np.zeros((6, n_features)), frozen(np.empty(0) if weights is None else weights)
    if by_line and weights is None:
        over_lines(X, lambda lines: _sum_lines(lines[0], *lines[2:], sums))
        return sums

    def tabulate(lines: Lines) -> tuple[Array, int]:
        room = np.zeros(_CELL * (3 * n_features + 1))  # pages that are never touched cost nothing
        tables = room[-room.ctypes.data // 8 % _CELL :]  # no cell straddles a cache line
        return tables, _tabulate(*lines, by_line, each, n_features, tables)

    # Each job has tables of its own. This many entries weigh their cost against that of idle threads.
    entries = max(JOB_ENTRIES, math.isqrt(4 * n_features * len(X.values)), 4 * n_features)
    for tables, used in over_lines(X, tabulate, entries):
        _add_tables(tables, used, sums)
    return sums


@kernel
def _tabulate(
    values: Array, indices: Array, starts: Array, first: int, last: int,
    by_line: bool, weights: Array, n_features: int, tables: Array,
) -> int:  # fmt: skip
    """Returns the numbers of the tables that it has used, joined by bitwise or."""
    value_of, index_of, weight_of, cells, used = (
        at(values, 0),
        at(indices, 0),
        at(weights, 0),
        at(tables, 0),
        0,
    )
    if len(weights) == 0:  # one loop, whose end a processor foresees
        for entry in range(starts[first], starts[last]):
            used |= _add(at(cells, _CELL * index_of[entry]), n_features, np.float64(value_of[entry]), 1.0)
        return used
    for line in range(first, last):
        for entry in range(starts[line], starts[line + 1]):
            index = np.int64(index_of[entry])
            feature, weight = (line, weight_of[index]) if by_line else (index, weight_of[line])
            if weight > 0:
                used |= _add(at(cells, _CELL * feature), n_features, np.float64(value_of[entry]), weight)
    return used


@inlined
def _add(first_cell: Pointer, n_features: int, value: float, weight: float) -> int:
    table, size = (value < 0) * _NEGATIVE + (value != value) * _MISSING, abs(value)
    _update(at(first_cell, table * n_features * _CELL), weight, size * weight, size * weight * size, size)
    return table


@intrinsic
def _update(_: Any, cell: Any, weight: Any, first: Any, second: Any, size: Any) -> Any:
    """Adds to a cell's three sums and raises its largest size, with one load and one store."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.VectorType(ir.DoubleType(), _CELL)
        address, terms = builder.bitcast(arguments[0], kind.as_pointer()), kind(None)
        for lane, term in enumerate(arguments[1:]):
            terms = builder.insert_element(terms, term, ir.IntType(32)(lane))
        old = builder.load(address, align=8, typ=kind)
        raised = builder.select(builder.fcmp_ordered(">", terms, old), terms, old)
        order = ir.VectorType(ir.IntType(32), _CELL)([0, 1, 2, _CELL + 3])
        builder.store(builder.shuffle_vector(builder.fadd(old, terms), raised, order), address, align=8)

    return types.void(cell, FLOAT, FLOAT, FLOAT, FLOAT), generate


@kernel
def _add_tables(tables: Array, used: int, sums: Array) -> None:
    n_features = sums.shape[1]
    for feature in range(n_features):
        cell = at(tables, _CELL * feature)
        sums[0, feature] += cell[0]
        sums[2, feature] += cell[1]
        sums[3, feature] += cell[2]
        sums[5, feature] = max(sums[5, feature], cell[3])
        if used & _NEGATIVE:
            cell = at(tables, _CELL * (_NEGATIVE * n_features + feature))
            sums[0, feature] += cell[0]
            sums[2, feature] -= cell[1]
            sums[3, feature] += cell[2]
            sums[4, feature] = min(sums[4, feature], 0.0 - cell[3])
        if used & _MISSING:
            weight = tables[_CELL * (_MISSING * n_features + feature)]
            sums[0, feature] += weight
            sums[1, feature] += weight


@kernel
def _sum_lines(values: Array, starts: Array, first: int, last: int, sums: Array) -> None:
    for line in range(first, last):
        zero = missing = total = squares = low = high = splat(0.0)
        for entry in range(starts[line], starts[line + 1], WIDTH):
            x = load_up_to(values, entry, starts[line + 1] - entry, 0.0)
            missing, x = missing + if_number(x, zero, splat(1.0)), if_number(x, x, zero)
            total, squares, low, high = total + x, squares + x * x, minimum(x, low), maximum(x, high)
        sums[0, line], sums[1, line] = starts[line + 1] - starts[line], sum_of(missing)
        sums[2, line], sums[3, line] = sum_of(total), sum_of(squares)
        sums[4, line], sums[5, line] = min_of(low), max_of(high)
