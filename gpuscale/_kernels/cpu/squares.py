"""Squared distances the fastest way, and the test of whether they round to float32 as the exact ones do.

A tile of queries meets a few blocks of eight rows, with all its sums in registers. Products take one
instruction for each feature and differences two, but products lose the digits of close rows.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ..._arrays.functions import SUM_LANES
from ..contracts import float64_error
from .jit import VECTOR_BYTES, inlined, routine
from .pointers import FLOATS, INT, Pointer, Record, at, call
from .rows import EUCLIDEAN, is_directional
from .search.tile import no_unrolling
from .simd import (
    VECTOR,
    WIDTH,
    Lanes,
    absolute,
    as_float32,
    at_most,
    broadcast,
    load,
    maximum,
    minimum,
    multiply_add,
    root,
    splat,
    store,
)

QUERIES, BLOCKS = (8, 3) if VECTOR_BYTES == 64 else (5, 1)  # their sums and operands fill the registers
_float64_error = inlined(float64_error)


def _tile(subtracts: bool, is_exact: bool = False) -> Any:
    """An exact tile takes one lane of `ordered_sum`: every 32nd feature, with each square rounded."""

    @intrinsic
    def tile(_: Any, queries: Any, blocks: Any, pitch: Any, features: Any, out: Any) -> Any:
        """Writes the sums as [query][block][lane]. Queries are `pitch` apart, and blocks eight times that."""

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            queries, blocks, pitch, features, out = arguments
            number = ir.IntType(64)

            def vector_at(memory: Any, index: Any) -> Any:
                return builder.gep(builder.bitcast(memory, VECTOR.as_pointer()), [index])

            sums = [cgutils.alloca_once_value(builder, VECTOR(0.0)) for _ in range(QUERIES * BLOCKS)]
            with cgutils.for_range(builder, features) as feature:
                offset = builder.mul(feature.index, number(SUM_LANES if is_exact else 1))
                places = [builder.add(builder.mul(pitch, number(each)), offset) for each in range(QUERIES)]
                rows = [builder.load(vector_at(blocks, place), align=8) for place in places[:BLOCKS]]
                for query, place in enumerate(places):
                    value = broadcast(builder, builder.load(builder.gep(queries, [place])))
                    for total, lanes in zip(sums[query * BLOCKS :], rows, strict=False):
                        factors = [builder.fsub(value, lanes)] * 2 if subtracts else [value, lanes]
                        if is_exact:
                            added = builder.fadd(builder.load(total), builder.fmul(*factors))
                        else:
                            added = call(builder, "llvm.fmuladd.v8f64", VECTOR, *factors, builder.load(total))
                        builder.store(added, total)
                body = builder.block
            body.terminator.set_metadata("llvm.loop", no_unrolling(builder.module))  # it would spill the sums
            for cell, total in enumerate(sums):
                builder.store(builder.load(total), vector_at(out, number(cell)), align=8)

        return types.void(FLOATS, FLOATS, INT, INT, FLOATS), generate

    return tile


products, differences = _tile(subtracts=False), _tile(subtracts=True)
_one_lane = _tile(subtracts=True, is_exact=True)
CELLS = QUERIES * BLOCKS * WIDTH


@routine
def exact_squares(queries: Pointer, blocks: Pointer, pitch: int, features: int, out: Pointer) -> None:
    """A tile of sums in the order of `ordered_sum`. They go to the first of six tiles in `out`."""
    depth = 0
    for turn in range(SUM_LANES):
        # In bit-reversed order, the lanes that a halving adds together come one after the other.
        lane = (turn & 1) << 4 | (turn & 2) << 2 | turn & 4 | (turn & 8) >> 2 | turn >> 4
        count = (features - lane + SUM_LANES - 1) // SUM_LANES
        _one_lane(at(queries, lane), at(blocks, lane * WIDTH), pitch, count, at(out, depth * CELLS))
        depth, finished = depth + 1, turn
        while finished & 1:
            depth, finished = depth - 1, finished >> 1
            for cell in range((depth - 1) * CELLS, depth * CELLS, WIDTH):
                store(out, cell, load(out, cell) + load(out, cell + CELLS))


@inlined
def squared_lanes(values: Pointer, n_vectors: int) -> Lanes:
    """Each lane's sum of squares. Two sums take turns, so that neither waits for itself."""
    total = other = splat(0.0)
    for vector in range(n_vectors):
        lanes = load(values, vector * WIDTH)
        total, other = other, multiply_add(lanes, lanes, total)
    return total + other


@inlined
def from_differences(X: Record, squares: Lanes) -> tuple[Lanes, bool]:
    return _certified(X, squares, splat(1.0))


@inlined
def from_products(X: Record, product: Lanes, sizes: Lanes) -> tuple[Lanes, bool]:
    """`sizes` is the sum of both rows' squared lengths, to which the error is proportional."""
    squares = maximum(multiply_add(product, splat(-2.0), sizes), splat(0.0))
    return _certified(X, squares, splat(1.0) + sizes / squares)  # at 0, NaN makes it doubtful


@inlined
def _certified(X: Record, squares: Lanes, magnified: Lanes) -> tuple[Lanes, bool]:
    """The distances, and whether every value within their error rounds to the same float32."""
    found = root(squares) if X.formula == EUCLIDEAN else squares
    error = splat(_float64_error(X.features))
    if is_directional(X):
        found = squares * splat(0.5)
        if at_most(minimum(found, absolute(found - splat(0.5))), error):  # perhaps an all-zero row
            return found, False
    margin = found * error * magnified
    return found, at_most(as_float32(found + margin), as_float32(found - margin)) == 2**WIDTH - 1
