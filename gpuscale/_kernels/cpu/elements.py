"""Element types, and LLVM code that converts them to and from float64."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from ..._arrays.core import FLOATS, INTEGERS, Array, dtype_name, itemsize
from .jit import HAS_FLOAT16

NAMES = tuple(name for name in FLOATS + INTEGERS if HAS_FLOAT16 or name != "float16")
DOUBLE, SINGLE = ir.DoubleType(), ir.FloatType()
# Numba has no 16-bit floats, so they travel as records that bear their name.
_STAND_INS = {name: np.dtype([(name, np.uint16)]) for name in ("float16", "bfloat16")} | {
    "bool": np.dtype("u1")
}


def supported(*dtypes: str) -> bool:
    return HAS_FLOAT16 or "float16" not in dtypes


def for_kernel(x: Array) -> Array:
    stand_in = _STAND_INS.get(dtype_name(x.dtype))
    return x if stand_in is None else x.view(stand_in)


def name_of(element: Any) -> str:
    return next(iter(element.fields)) if isinstance(element, types.Record) else str(element)


def stored_as(name: str) -> Any:
    return {"float64": DOUBLE, "float32": SINGLE}.get(name) or ir.IntType(8 * itemsize(name))


def shaped_like(value: Any, element: Any) -> Any:
    return ir.VectorType(element, value.type.count) if isinstance(value.type, ir.VectorType) else element


def widen(builder: Any, stored: Any, name: str) -> Any:
    """A stored scalar or vector as float64."""
    double = shaped_like(stored, DOUBLE)
    if name == "float64":
        return stored
    if name == "bfloat16":
        bits = builder.zext(stored, shaped_like(stored, ir.IntType(32)))
        stored = builder.bitcast(builder.shl(bits, bits.type(16)), shaped_like(stored, SINGLE))
    elif name == "float16":
        stored = builder.bitcast(stored, shaped_like(stored, ir.HalfType()))
    if name in FLOATS:
        return builder.fpext(stored, double)
    return builder.sitofp(stored, double) if name.startswith("int") else builder.uitofp(stored, double)


def narrow(builder: Any, values: Any, name: str) -> Any:
    """float64 as a stored float type."""
    stored, words = shaped_like(values, stored_as(name)), shaped_like(values, ir.IntType(32))
    if name == "float64":
        return values
    if name == "float16":  # rounding to odd on the way through float32 makes two roundings act as one
        bits = builder.bitcast(values, shaped_like(values, ir.IntType(64)))
        dropped = bits.type(2**29 - 1)
        sticky = builder.or_(bits, builder.add(builder.and_(bits, dropped), dropped))
        values = builder.bitcast(builder.and_(sticky, bits.type(-(2**29))), values.type)
    single = builder.fptrunc(values, shaped_like(values, SINGLE))
    if name == "float32":
        return single
    if name == "float16":
        return builder.bitcast(builder.fptrunc(single, shaped_like(values, ir.HalfType())), stored)
    bits = builder.bitcast(single, words)  # bfloat16, from float32 as `cast` does it
    odd = builder.and_(builder.lshr(bits, words(16)), words(1))
    rounded = builder.lshr(builder.add(builder.add(bits, words(0x7FFF)), odd), words(16))
    return builder.trunc(
        builder.select(builder.fcmp_unordered("uno", single, single), words(0x7FC0), rounded), stored
    )
