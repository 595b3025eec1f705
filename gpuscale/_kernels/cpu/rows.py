"""Reading the rows of a matrix as float64. The dtype is a run-time value, so the search compiles once."""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ..._arrays.core import Array, dtype_name, itemsize
from ..metrics import Metric
from . import elements
from .jit import inlined, routine
from .pointers import FLOAT, FLOATS, INT, INTS, Packed, Pointer, Record, Struct, at, prefetch
from .simd import (
    VECTOR,
    WIDTH,
    absolute,
    load,
    load_some,
    max_of,
    maximum,
    padded,
    splat,
    store,
    sum_of,
    transpose,
)

# The metrics that these kernels support. Each needs its branch in `formulas.measure`.
FORMULAS = (
    *("euclidean", "sqeuclidean", "manhattan", "chebyshev", "inner_product"),
    *("minkowski", "hamming", "haversine", "cosine", "correlation"),
)
(
    EUCLIDEAN,
    SQEUCLIDEAN,
    MANHATTAN,
    CHEBYSHEV,
    INNER_PRODUCT,
    MINKOWSKI,
    HAMMING,
    HAVERSINE,
    COSINE,
    CORRELATION,
) = range(len(FORMULAS))

Matrix = Struct(
    "Matrix",
    address=INT,
    element=INT,
    row_stride=INT,
    column_stride=INT,
    features=INT,
    padded=INT,  # features, rounded up to whole vectors
    formula=INT,
    p=FLOAT,
)
open_matrix = Matrix.open


@inlined
def is_directional(X: Record) -> bool:
    return X.formula == COSINE or X.formula == CORRELATION


def is_readable(*arrays: Array) -> bool:
    return elements.supported(*(dtype_name(each.dtype) for each in arrays))


def as_matrix(X: Array, metric: Metric) -> Packed:
    return Matrix.pack(
        address=X,
        element=elements.NAMES.index(dtype_name(X.dtype)),
        row_stride=X.strides[0],
        column_stride=X.strides[1],
        features=X.shape[1],
        padded=padded(X.shape[1]),
        formula=FORMULAS.index(metric.name),
        p=metric.p,
    )


def _read_as(builder: Any, name: str, start: Any, stride: Any, count: Any, picks: Any, out: Any) -> None:
    stored, integer = elements.stored_as(name), count.type
    picked = cgutils.is_not_null(builder, picks)
    packed = builder.and_(builder.icmp_signed("==", stride, integer(itemsize(name))), builder.not_(picked))
    whole = builder.select(packed, builder.and_(count, integer(-WIDTH)), integer(0))

    def copy(position: Any, source: Any, kind: Any, wide: Any) -> None:
        address = builder.inttoptr(builder.add(start, builder.mul(source, stride)), kind.as_pointer())
        value = elements.widen(builder, builder.load(address, align=1, typ=kind), name)
        builder.store(value, builder.bitcast(builder.gep(out, [position]), wide.as_pointer()), align=8)

    def keep_rolled() -> None:
        """An opaque step keeps LLVM from unrolling and vectorising 26 loops, which takes it seconds."""
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)

    with cgutils.for_range_slice(builder, integer(0), whole, integer(WIDTH)) as (position, _):
        copy(position, position, ir.VectorType(stored, WIDTH), VECTOR)
        keep_rolled()
    with cgutils.for_range(builder, count, start=whole) as loop:
        source = cgutils.alloca_once_value(builder, loop.index)
        with builder.if_then(picked):
            builder.store(builder.load(builder.gep(picks, [loop.index])), source)
        copy(loop.index, builder.load(source), stored, elements.DOUBLE)
        keep_rolled()


@intrinsic
def _read(_: Any, element: Any, start: Any, stride: Any, count: Any, picks: Any, out: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        code, start, stride, count, picks, out = arguments
        done = builder.append_basic_block()
        switch = builder.switch(code, done)
        for number, name in enumerate(elements.NAMES):
            case = builder.append_basic_block()
            switch.add_case(code.type(number), case)
            builder.position_at_end(case)
            _read_as(builder, name, start, stride, count, picks, out)
            builder.branch(done)
        builder.position_at_end(done)

    return types.void(INT, INT, INT, INT, INTS, FLOATS), generate


@intrinsic
def _no_picks(_: Any) -> Any:
    return INTS(), lambda context, *_: context.get_constant_null(INTS)


@routine
def _read_values(element: int, start: int, stride: int, count: int, picks: Pointer, out: Pointer) -> None:
    """out[i] = the value `stride` * picks[i] bytes from `start`, or with no picks `stride` * i."""
    _read(element, start, stride, count, picks, out)


@inlined
def read_row(X: Record, row: int, out: Pointer) -> None:
    """The row, padded with zeros."""
    store(out, X.padded - WIDTH, splat(0.0))
    _read_values(X.element, X.address + row * X.row_stride, X.column_stride, X.features, _no_picks(), out)


@inlined
def read_column(X: Record, column: int, rows: Pointer, count: int, out: Pointer) -> None:
    _read_values(X.element, X.address + column * X.column_stride, X.row_stride, count, rows, out)


@inlined
def prefetch_row(X: Record, row: int) -> None:
    offset, end = 0, min(X.features * X.column_stride, 4096)
    while offset < end:
        prefetch(X.address, row * X.row_stride + offset)
        offset += 64


@routine
def _ordered_sum(values: Pointer, count: int, squared: bool) -> float:
    a = b = c = d = splat(0.0)
    for offset in range(0, count, WIDTH):
        terms = load(values, offset)
        a, b, c, d = b, c, d, a + (terms * terms if squared else terms)
    return sum_of((a + c) + (b + d))


@routine
def _subtract(X: Record, values: Pointer, amount: float) -> None:
    for offset in range(0, X.padded, WIDTH):
        store(values, offset, load(values, offset) - splat(amount))
    last = X.padded - WIDTH
    store(values, last, load_some(values, last, X.features - last, 0.0))


@routine
def _to_direction(X: Record, values: Pointer) -> None:
    if X.formula == CORRELATION:
        _subtract(X, values, values[0])
        _subtract(X, values, _ordered_sum(values, X.padded, False) / X.features)
    sizes = splat(0.0)
    for offset in range(0, X.padded, WIDTH):
        sizes = maximum(absolute(load(values, offset)), sizes)
    largest = max_of(sizes)
    if largest > 0:
        for offset in range(0, X.padded, WIDTH):
            store(values, offset, load(values, offset) / splat(largest))
        factor = splat(1.0 / math.sqrt(_ordered_sum(values, X.padded, True)))
        for offset in range(0, X.padded, WIDTH):
            store(values, offset, load(values, offset) * factor)


@inlined
def prepare(X: Record, row: int, out: Pointer) -> None:
    """As `Metric.prepare`, bit for bit."""
    read_row(X, row, out)
    if is_directional(X):
        _to_direction(X, out)


@routine
def _on_globe(latitude: float, longitude: float) -> tuple[float, float, float]:
    ring = math.cos(latitude)
    return ring * math.cos(longitude), ring * math.sin(longitude), math.sin(latitude)


@inlined
def embed(X: Record, row: int, out: Pointer) -> None:
    prepare(X, row, out)
    if X.formula == HAVERSINE:
        out[0], out[1], out[2] = _on_globe(out[0], out[1])


@inlined
def to_block(rows: Pointer, width: int, block: Pointer) -> None:
    """Eight consecutive rows, as one vector for each feature."""
    for offset in range(0, width, WIDTH):
        transpose(at(rows, offset), width, at(block, offset * WIDTH))


@inlined
def copy_row(source: Pointer, width: int, target: Pointer) -> None:
    for offset in range(0, width, WIDTH):
        store(target, offset, load(source, offset))


@routine
def gather_block(X: Record, rows: Pointer, count: int, spare: Pointer, block: Pointer) -> None:
    """Up to eight prepared rows, as one vector for each padded feature. Spare lanes repeat the first row.

    `spare` has as much room as the block.
    """
    count = min(count, WIDTH)
    if X.features <= 6 and not is_directional(X):  # fewer reads, and nothing to transpose
        for feature in range(WIDTH):
            store(block, feature * WIDTH, splat(0.0))
        for feature in range(X.features):
            read_column(X, feature, rows, count, at(block, feature * WIDTH))
            for lane in range(count, WIDTH):
                block[feature * WIDTH + lane] = block[feature * WIDTH]
        return
    for lane in range(count):
        prepare(X, rows[lane], at(spare, lane * X.padded))
    for lane in range(count, WIDTH):
        copy_row(spare, X.padded, at(spare, lane * X.padded))
    to_block(spare, X.padded, block)


@inlined
def embed_block(X: Record, block: Pointer) -> None:
    """From prepared rows to embedded ones, as `embed` does."""
    if X.formula == HAVERSINE:
        for lane in range(WIDTH):
            block[lane], block[WIDTH + lane], block[2 * WIDTH + lane] = _on_globe(
                block[lane], block[WIDTH + lane]
            )
