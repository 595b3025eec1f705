"""The inner loop: 16-bit scores of a few queries against panels of rows, held in registers.

A panel is laid out as [pair of features][row][2], so one vector holds a pair for each of its rows.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from .jit import VECTOR_BYTES
from .pointers import FLOAT32S, INT, INT16S, INTS, call
from .simd import I32, broadcast

_LANES = VECTOR_BYTES // 4
_VECTORS = 2
PANEL_ROWS = _LANES * _VECTORS
QUERIES = 8 if VECTOR_BYTES == 64 else 5  # their sums, two vectors of rows and a query fill the registers

_I64 = ir.IntType(64)
_SUMS, _SCORES = ir.VectorType(I32, _LANES), ir.VectorType(ir.FloatType(), _LANES)
_PAIRS, _WIDE = ir.VectorType(ir.IntType(16), 2 * _LANES), ir.VectorType(I32, 2 * _LANES)


def _halves(builder: Any, wide: Any) -> list[Any]:
    return [builder.shuffle_vector(wide, wide, _SUMS(list(range(first, 2 * _LANES, 2)))) for first in (0, 1)]


def _multiply_pairs(builder: Any, a: Any, b: Any) -> Any:
    """x86 does all of this in one pmaddwd."""
    return builder.add(*_halves(builder, builder.mul(builder.sext(a, _WIDE), builder.sext(b, _WIDE))))


def _pairwise(builder: Any, name: str, *operands: Any) -> Any:
    return call(builder, f"llvm.{name}.v{2 * _LANES}i16", _PAIRS, *operands)


def _add_products(builder: Any, sums: Any, query: Any, rows: Any) -> Any:
    return builder.add(sums, _multiply_pairs(builder, query, rows))


def _add_minima(builder: Any, sums: Any, query: Any, rows: Any) -> Any:
    """|q - x| = q + x - 2 min(q, x), and the sums of q and of x are known beforehand."""
    return builder.add(sums, _multiply_pairs(builder, _pairwise(builder, "smin", query, rows), _PAIRS(-2)))


def _keep_largest(builder: Any, largest: Any, query: Any, rows: Any) -> Any:
    sizes = _pairwise(builder, "abs", builder.sub(query, rows), cgutils.false_bit)
    return builder.bitcast(_pairwise(builder, "smax", builder.bitcast(largest, _PAIRS), sizes), _SUMS)


def _larger_of_pair(builder: Any, largest: Any) -> Any:
    halves = _halves(builder, builder.sext(builder.bitcast(largest, _PAIRS), _WIDE))
    return call(builder, f"llvm.smax.v{_LANES}i32", _SUMS, *halves)


def _scanner(height: int, step: Callable[..., Any], finish: Callable[..., Any] | None = None) -> Any:
    cells = [(i, j) for i in range(height) for j in range(_VECTORS)]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        queries, pitch, factors, limits, panels, biases, n_pairs, first, last, scores, hits = arguments

        def read(memory: Any, index: Any, kind: Any) -> Any:
            address = builder.gep(memory, [_I64(index) if isinstance(index, int) else index])
            return builder.load(builder.bitcast(address, kind.as_pointer()), align=4, typ=kind)

        def times(value: Any, factor: int, plus: int = 0) -> Any:
            return builder.add(builder.mul(value, _I64(factor)), _I64(plus))

        starts = [builder.gep(queries, [times(pitch, i)]) for i in range(height)]
        stopped_at = cgutils.alloca_once_value(builder, last)
        done = builder.append_basic_block()
        with cgutils.for_range(builder, last, start=first) as panel:
            values = builder.gep(panels, [times(builder.mul(panel.index, n_pairs), 2 * PANEL_ROWS)])
            sums = {cell: cgutils.alloca_once_value(builder, _SUMS(0)) for cell in cells}
            with cgutils.for_range(builder, n_pairs) as pair:
                rows = [
                    read(values, times(pair.index, 2 * PANEL_ROWS, 2 * _LANES * j), _PAIRS)
                    for j in range(_VECTORS)
                ]
                for i, start in enumerate(starts):
                    query = builder.bitcast(
                        broadcast(builder, read(start, times(pair.index, 2), I32), _LANES), _PAIRS
                    )
                    for j, vector in enumerate(rows):
                        builder.store(step(builder, builder.load(sums[i, j]), query, vector), sums[i, j])
            bias = [
                read(biases, times(panel.index, PANEL_ROWS, _LANES * j), _SCORES) for j in range(_VECTORS)
            ]
            found, under, any_under = {}, {}, ir.VectorType(cgutils.bool_t, _LANES)(0)
            for i in range(height):
                factor, limit = (
                    broadcast(builder, read(each, i, _SCORES.element), _LANES) for each in (factors, limits)
                )
                for j in range(_VECTORS):
                    total = builder.load(sums[i, j])
                    total = builder.sitofp(finish(builder, total) if finish else total, _SCORES)
                    found[i, j] = call(builder, f"llvm.fmuladd.v{_LANES}f32", _SCORES, total, factor, bias[j])
                    under[i, j] = (found[i, j], limit)
                lower = builder.select(
                    builder.fcmp_ordered("<", found[i, 0], found[i, 1]), found[i, 0], found[i, 1]
                )
                any_under = builder.or_(any_under, builder.fcmp_ordered("<=", lower, limit))
            bits = ir.IntType(_LANES)
            with builder.if_then(
                builder.icmp_unsigned("!=", builder.bitcast(any_under, bits), bits(0)), likely=False
            ):
                for i in range(height):
                    mask = _I64(0)
                    for j in range(_VECTORS):
                        target = builder.gep(scores, [_I64(i * PANEL_ROWS + j * _LANES)])
                        builder.store(found[i, j], builder.bitcast(target, _SCORES.as_pointer()), align=4)
                        lanes = builder.zext(
                            builder.bitcast(builder.fcmp_ordered("<=", *under[i, j]), bits), _I64
                        )
                        mask = builder.or_(mask, builder.shl(lanes, _I64(j * _LANES)))
                    builder.store(mask, builder.gep(hits, [_I64(i)]))
                builder.store(panel.index, stopped_at)
                builder.branch(done)
        builder.branch(done)
        builder.position_at_end(done)
        return builder.load(stopped_at)

    @intrinsic
    def scan(
        _: Any,
        queries: Any,
        pitch: Any,
        factors: Any,
        limits: Any,
        panels: Any,
        biases: Any,
        n_pairs: Any,
        first: Any,
        last: Any,
        scores: Any,
        hits: Any,
    ) -> Any:
        """The first panel in first..last where bias + factor * sum is at most a query's limit, or `last`.

        That panel's scores, and for each query a bit mask of its hits, are written out.
        """
        return INT(INT16S, INT, FLOAT32S, FLOAT32S, INT16S, FLOAT32S, INT, INT, INT, FLOAT32S, INTS), generate

    return scan


products, products_of_one = _scanner(QUERIES, _add_products), _scanner(1, _add_products)
minima, minima_of_one = _scanner(QUERIES, _add_minima), _scanner(1, _add_minima)
largest, largest_of_one = (_scanner(height, _keep_largest, _larger_of_pair) for height in (QUERIES, 1))
