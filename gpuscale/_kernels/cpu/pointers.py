"""Raw memory for kernels: structs of pointers, which pass in one register and compile quickly."""

import struct
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    intrinsic,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
)

from ..._arrays.memory import address_of

Pointer: TypeAlias = Any
Record: TypeAlias = Any

INT, FLOAT = types.int64, types.float64
INTS, FLOATS = types.CPointer(INT), types.CPointer(FLOAT)
WORDS, FLOAT32S = types.CPointer(types.int32), types.CPointer(types.float32)


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Calls an LLVM intrinsic."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def start_of(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """The first element's address, for a pointer or an array."""
    return context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value


@intrinsic
def at(_: Any, memory: Any, index: Any) -> Any:
    """A pointer to memory[index]."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.gep(start_of(context, builder, memory, arguments[0]), [arguments[1]])

    return types.CPointer(memory.dtype)(memory, INT), generate


@intrinsic
def prefetch(_: Any, memory: Any, index: Any) -> Any:
    """Asks for memory[index], or for the byte at an integer address plus index. It need not exist."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        if isinstance(memory, types.Integer):
            start = builder.inttoptr(arguments[0], cgutils.voidptr_t)
        else:
            start = start_of(context, builder, memory, arguments[0])
        address = builder.bitcast(builder.gep(start, [arguments[1]]), cgutils.voidptr_t)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, *map(cgutils.int32_t, (0, 3, 1)))

    return types.void(memory, INT), generate


class Packed:
    """A struct's bytes, holding on to the arrays that it points into."""

    __slots__ = ("_held", "address")

    def __init__(self, address: int, held: Any) -> None:
        self.address, self._held = address, held


class _StructType(types.Type):
    """A pointer to 8-byte fields. Numba's own records cannot hold pointers."""

    def __init__(self, name: str, fields: tuple[tuple[str, Any], ...]) -> None:
        self.fields = dict(fields)
        super().__init__(name)

    def field(self, context: Any, builder: Any, value: Any, name: str) -> Any:
        address = builder.gep(value, [cgutils.intp_t(8 * list(self.fields).index(name))])
        return builder.bitcast(address, context.get_value_type(self.fields[name]).as_pointer())


register_model(_StructType)(models.OpaqueModel)


@infer_getattr
class _StructAttributes(AttributeTemplate):
    key = _StructType

    def generic_resolve(self, kind: _StructType, name: str) -> Any:
        return kind.fields.get(name)


@lower_getattr_generic(_StructType)
def _get_field(context: Any, builder: Any, kind: _StructType, value: Any, name: str) -> Any:
    return builder.load(kind.field(context, builder, value, name))


@lower_setattr_generic(_StructType)
def _set_field(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    kind, given = signature.args
    value = context.cast(builder, arguments[1], given, kind.fields[name])
    builder.store(value, kind.field(context, builder, arguments[0], name))


class Struct:
    """A layout of 8-byte fields. Python fills one with `pack`, and a kernel opens it with `open(address)`."""

    def __init__(self, name: str, /, **fields: Any) -> None:
        # The bytes of an element, for each field that is a pointer.
        self._widths = [
            (key, kind.dtype.bitwidth // 8 if isinstance(kind, types.CPointer) else 0)
            for key, kind in fields.items()
        ]
        self._format = struct.Struct("".join("d" if kind == FLOAT else "q" for kind in fields.values()))
        record = _StructType(f"gpuscale.{name}", tuple(fields.items()))

        def open_(_: Any, address: Any) -> Any:
            def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
                return builder.inttoptr(arguments[0], context.get_value_type(record))

            return record(INT), generate

        self.open = intrinsic(open_)

    def pack(self, **values: Any) -> Packed:
        """A pointer field takes an array or, for undefined scratch space, a number of elements."""
        cells: list[Any] = []
        scratch, end = [], self._format.size
        for name, width in self._widths:
            value = values[name]
            if type(value) is Packed:
                value = value.address
            elif isinstance(value, np.ndarray):
                value = address_of(value)
            elif width:
                scratch.append(len(cells))
                start = end + -end % 64
                value, end = start, start + value * width
            cells.append(value)
        memory = np.empty(end + 64, np.uint8)
        address = address_of(memory)
        skip = -address % 64
        for position in scratch:
            cells[position] += address + skip
        self._format.pack_into(memory.data, skip, *cells)
        return Packed(address + skip, (memory, values))
