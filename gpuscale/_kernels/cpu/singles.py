"""Two registers of float32 lanes as a Numba type. They only ever bound a distance, and never give one."""

from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from .elements import SINGLE
from .jit import VECTOR_BYTES
from .pointers import FLOAT32S, INT, WORDS, call
from .simd import I32, VolatileStore, broadcast, build_maximum, build_minimum, operation

Singles: TypeAlias = Any
COUNT = 2 * VECTOR_BYTES // 4
_VECTOR, _LABELS = ir.VectorType(SINGLE, COUNT), ir.VectorType(I32, COUNT)


class _SinglesType(types.Type):
    def __init__(self) -> None:
        super().__init__("gpuscale.Singles")


@register_model(_SinglesType)
class _SinglesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _cell(builder: Any, memory: Any, line: Any) -> Any:
    return builder.bitcast(builder.gep(memory, [builder.mul(line, line.type(COUNT))]), _VECTOR.as_pointer())


def _store(builder: Any, memory: Any, line: Any, lanes: Any) -> None:
    builder.store(lanes, _cell(builder, memory, line), align=4).__class__ = VolatileStore


def _bits_not_above(builder: Any, a: Any, b: Any) -> Any:
    flags = builder.bitcast(builder.fcmp_unordered("<=", a, b), ir.IntType(COUNT))
    return builder.zext(flags, ir.IntType(64))


def _if_label(builder: Any, labels: Any, label: Any, then: Any, otherwise: Any) -> Any:
    held = builder.load(builder.bitcast(labels, _LABELS.as_pointer()), align=4, typ=_LABELS)
    return builder.select(builder.icmp_signed("==", held, broadcast(builder, label, COUNT)), then, otherwise)


SINGLES = _SinglesType()
_BINARY = SINGLES(SINGLES, SINGLES)
# load(memory, line) and store(memory, line, lanes) see memory as lines of COUNT values.
load = operation(SINGLES(FLOAT32S, INT), lambda b, *place: b.load(_cell(b, *place), align=4, typ=_VECTOR))
store = operation(types.void(FLOAT32S, INT, SINGLES), _store)
splat = operation(SINGLES(types.float32), lambda builder, value: broadcast(builder, value, COUNT))
subtract = operation(_BINARY, lambda builder, a, b: builder.fsub(a, b))
add = operation(_BINARY, lambda builder, a, b: builder.fadd(a, b))
absolute = operation(SINGLES(SINGLES), lambda builder, a: call(builder, f"llvm.fabs.v{COUNT}f32", _VECTOR, a))
multiply_add = operation(
    SINGLES(*[SINGLES] * 3), lambda b, *terms: call(b, f"llvm.fmuladd.v{COUNT}f32", _VECTOR, *terms)
)
# These two give their second argument where either is NaN.
minimum = operation(_BINARY, build_minimum)
maximum = operation(_BINARY, build_maximum)
# A bit for each lane where a <= b, or either is NaN.
not_above = operation(INT(SINGLES, SINGLES), _bits_not_above)
# if_label(labels, label, then, otherwise), lane by lane.
if_label = operation(SINGLES(WORDS, types.int32, SINGLES, SINGLES), _if_label)
