"""Eight float64 lanes as a Numba type, in generic LLVM that any processor lowers to its own vectors.

Explicit lanes keep NaN handling and the order of sums exact, which auto-vectorisation would not.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from .elements import DOUBLE, name_of, narrow, stored_as, widen
from .jit import inlined
from .pointers import FLOAT, FLOATS, INT, call, start_of

Lanes: TypeAlias = Any
WIDTH = 8
VECTOR = ir.VectorType(DOUBLE, WIDTH)
I32 = ir.IntType(32)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("gpuscale.Lanes")


LANES = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, VECTOR)


def broadcast(builder: Any, value: Any, count: int = WIDTH) -> Any:
    one = builder.insert_element(ir.VectorType(value.type, count)(ir.Undefined), value, I32(0))
    return builder.shuffle_vector(one, one, ir.VectorType(I32, count)(0))


def _arithmetic(function: Callable[..., Any], instruction: str) -> None:
    def typer(context: Any) -> Any:
        return lambda a, b: LANES if a == b == LANES else None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*arguments)

    type_callable(function)(typer)
    lower_builtin(function, LANES, LANES)(generate)


_arithmetic(operator.add, "fadd")
_arithmetic(operator.sub, "fsub")
_arithmetic(operator.mul, "fmul")
_arithmetic(operator.truediv, "fdiv")


def operation(signature: Any, build: Callable[..., Any]) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return build(builder, *arguments)

    typers = [
        lambda context, a: (signature, generate),
        lambda context, a, b: (signature, generate),
        lambda context, a, b, c: (signature, generate),
        lambda context, a, b, c, d: (signature, generate),
    ]
    return intrinsic(typers[len(signature.args) - 1])


def build_minimum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def build_maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _halving(combine: Callable[..., Any]) -> Any:
    def build(builder: Any, lanes: Any) -> Any:
        while (half := lanes.type.count // 2) >= 1:
            parts = (ir.VectorType(I32, half)(list(range(first, first + half))) for first in (0, half))
            lanes = combine(builder, *(builder.shuffle_vector(lanes, lanes, part) for part in parts))
        return builder.extract_element(lanes, I32(0))

    return operation(FLOAT(LANES), build)


def _bits_at_most(builder: Any, a: Any, b: Any) -> Any:
    return builder.zext(builder.bitcast(builder.fcmp_ordered("<=", a, b), ir.IntType(WIDTH)), ir.IntType(64))


def _shuffled(builder: Any, order: list[int], a: Any, b: Any = None) -> Any:
    return builder.shuffle_vector(a, b or a, ir.VectorType(I32, len(order))(order))


_ROUNDER = VECTOR(1.5 * 2.0**52)
_UNARY, _BINARY = LANES(LANES), LANES(LANES, LANES)
splat = operation(LANES(FLOAT), broadcast)
absolute = operation(_UNARY, lambda builder, a: call(builder, "llvm.fabs.v8f64", VECTOR, a))
root = operation(_UNARY, lambda builder, a: call(builder, "llvm.sqrt.v8f64", VECTOR, a))
sine = operation(_UNARY, lambda builder, a: call(builder, "llvm.sin.v8f64", VECTOR, a))
cosine = operation(_UNARY, lambda builder, a: call(builder, "llvm.cos.v8f64", VECTOR, a))
power = operation(_BINARY, lambda builder, a, b: call(builder, "llvm.pow.v8f64", VECTOR, a, b))
nearest = operation(_UNARY, lambda builder, a: builder.fsub(builder.fadd(a, _ROUNDER), _ROUNDER))
# shift_in(a, b) is the last lane of a, and then all but the last of b.
shift_in = operation(_BINARY, lambda builder, a, b: _shuffled(builder, list(range(7, 15)), a, b))
multiply_add = operation(LANES(*[LANES] * 3), lambda b, *terms: call(b, "llvm.fmuladd.v8f64", VECTOR, *terms))
as_float32 = operation(_UNARY, lambda builder, a: widen(builder, narrow(builder, a, "float32"), "float32"))
# These two give their second argument where either is NaN.
minimum = operation(_BINARY, build_minimum)
maximum = operation(_BINARY, build_maximum)
# if_less(a, b, then, otherwise) and if_number(a, then, otherwise), lane by lane.
if_less = operation(LANES(*[LANES] * 4), lambda b, x, y, *ways: b.select(b.fcmp_ordered("<", x, y), *ways))
if_number = operation(LANES(*[LANES] * 3), lambda b, x, *ways: b.select(b.fcmp_ordered("ord", x, x), *ways))
# A bit for each lane where a <= b.
at_most = operation(INT(LANES, LANES), _bits_at_most)
lowest_bit = operation(INT(INT), lambda builder, bits: builder.cttz(bits, cgutils.true_bit))
bit_count = operation(INT(INT), lambda builder, bits: builder.ctpop(bits))
sum_of = _halving(lambda builder, a, b: builder.fadd(a, b))
min_of = _halving(build_minimum)
max_of = _halving(build_maximum)


def _vector_at(context: Any, builder: Any, memory: Any, value: Any, index: Any) -> tuple[Any, Any]:
    kind = ir.VectorType(stored_as(name_of(memory.dtype)), WIDTH)
    return builder.bitcast(
        builder.gep(start_of(context, builder, memory, value), [index]), kind.as_pointer()
    ), kind


def _first(builder: Any, count: Any) -> Any:
    steps = ir.VectorType(I32, WIDTH)(list(range(WIDTH)))
    return builder.icmp_signed("<", steps, broadcast(builder, builder.trunc(count, I32)))


@intrinsic
def load(_: Any, memory: Any, index: Any) -> Any:
    """memory[index : index + 8] as float64, from an array or a pointer of any element type."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, kind = _vector_at(context, builder, memory, *arguments)
        return widen(builder, builder.load(address, align=1, typ=kind), name_of(memory.dtype))

    return LANES(memory, INT), generate


@intrinsic
def load_some(_: Any, memory: Any, index: Any, count: Any, rest: Any) -> Any:
    """`load`, touching only `count` elements. The other lanes are `rest`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, kind = _vector_at(context, builder, memory, *arguments[:2])
        mask = _first(builder, arguments[2])
        name = f"llvm.masked.load.v{WIDTH}{kind.element.intrinsic_name}.p0"
        stored = call(builder, name, kind, address, I32(1), mask, kind(None))
        return builder.select(
            mask, widen(builder, stored, name_of(memory.dtype)), broadcast(builder, arguments[3])
        )

    return LANES(memory, INT, INT, FLOAT), generate


class VolatileStore(ir.StoreInstr):
    """LLVM would turn a stored minimum into a masked store, which is ten times slower on AMD processors."""

    def descr(self, lines: list[str]) -> None:
        super().descr(lines)
        lines[-1] = lines[-1].replace("store", "store volatile", 1)


@intrinsic
def store(_: Any, memory: Any, index: Any, lanes: Any) -> Any:
    """Rounds the lanes into memory[index : index + 8]."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, _ = _vector_at(context, builder, memory, *arguments[:2])
        values = narrow(builder, arguments[2], name_of(memory.dtype))
        builder.store(values, address, align=1).__class__ = VolatileStore

    return types.void(memory, INT, LANES), generate


@intrinsic
def store_some(_: Any, memory: Any, index: Any, count: Any, lanes: Any) -> Any:
    """`store`, touching only `count` elements."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, kind = _vector_at(context, builder, memory, *arguments[:2])
        stored = narrow(builder, arguments[3], name_of(memory.dtype))
        name = f"llvm.masked.store.v{WIDTH}{kind.element.intrinsic_name}.p0"
        call(builder, name, ir.VoidType(), stored, address, I32(1), _first(builder, arguments[2]))

    return types.void(memory, INT, INT, LANES), generate


@inlined
def median(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    return maximum(minimum(a, b), minimum(maximum(a, b), c))


@inlined
def load_up_to(memory: Any, index: int, left: int, rest: float) -> Lanes:
    """`load_some`, without its mask while a whole vector is left."""
    return load(memory, index) if left >= WIDTH else load_some(memory, index, left, rest)


@intrinsic
def store_words(_: Any, memory: Any, index: Any, lanes: Any, flipped: Any) -> Any:
    """Stores whole numbers as 32-bit integers, with some of their bits flipped."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, kind = _vector_at(context, builder, memory, *arguments[:2])
        mask = broadcast(builder, builder.trunc(arguments[3], I32))
        builder.store(builder.xor(builder.fptosi(arguments[2], kind), mask), address, align=4)

    return types.void(memory, INT, LANES, INT), generate


@intrinsic
def transpose(_: Any, source: Any, pitch: Any, target: Any) -> Any:
    """target[8 * j + i] = source[pitch * i + j], for eight values of i and of j."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, pitch, target = arguments
        four = ir.VectorType(DOUBLE, 4)

        def cell(memory: Any, *offsets: Any) -> Any:
            for offset in offsets:
                memory = builder.gep(memory, [pitch.type(offset) if isinstance(offset, int) else offset])
            return builder.bitcast(memory, four.as_pointer())

        for top, left in ((0, 0), (4, 0), (0, 4), (4, 4)):
            rows = [
                builder.load(cell(source, builder.mul(pitch, pitch.type(top + i)), left), align=8)
                for i in range(4)
            ]
            mixed = [
                _shuffled(builder, [j, j + 4, j + 2, j + 6], *rows[i : i + 2]) for j in (0, 1) for i in (0, 2)
            ]
            for j in range(4):
                column = _shuffled(builder, [2, 3, 6, 7] if j > 1 else [0, 1, 4, 5], *mixed[j % 2 * 2 :][:2])
                builder.store(column, cell(target, WIDTH * (left + j) + top), align=8)

    return types.void(FLOATS, INT, FLOATS), generate


def padded(count: int) -> int:
    return count + -count % WIDTH
