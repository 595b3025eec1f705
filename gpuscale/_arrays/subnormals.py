"""Casts between float32 and float64 on CuPy, whose own turn subnormal values (below 1.2e-38) into zero.

These work on the bits of the float32, which CuPy leaves alone. CuPy compiles each into one kernel.
"""

import cupy

from .core import Array, numpy_dtype

_SMALLEST_NORMAL, _SMALLEST_STEP = 2.0**-126, 2.0**-149
_SIGN, _EXPONENT, _FRACTION = -(2**31), 0x7F800000, 0x007FFFFF
_QUIET_NAN = 0x7FC00000
_DROPPED = 29  # bits of a float64's fraction that a float32 lacks
_ALL_BUT_SIGN, _UNDER_HALF = 2**63 - 1, 2 ** (_DROPPED - 1) - 1
_REBIAS = (1023 - 127) << 23


def _widened(x: float, bits: int) -> float:
    if bits & _EXPONENT:
        return cupy.float64(x)
    size = cupy.float64(bits & _FRACTION) * _SMALLEST_STEP
    return -size if bits < 0 else size


def _narrowed_bits(x: float, bits: int) -> int:
    size = bits & _ALL_BUT_SIGN
    if x != x:
        size = cupy.int64(_QUIET_NAN)
    elif cupy.abs(x) < _SMALLEST_NORMAL:
        size = cupy.int64(cupy.rint(cupy.abs(x) / _SMALLEST_STEP))
    else:  # Adding just under half of the last place, and one more if that is odd, rounds to nearest even.
        size = (size + _UNDER_HALF + ((size >> _DROPPED) & 1)) >> _DROPPED
        size = cupy.minimum(size - _REBIAS, _EXPONENT)  # too large becomes infinity
    return cupy.int32(size | ((bits >> 32) & _SIGN))


_widen, _narrow = cupy.vectorize(_widened), cupy.vectorize(_narrowed_bits)


def cast(x: Array, name: str) -> Array:
    """`core.cast` for a CuPy array."""
    source = x.dtype.name
    if source == "float64" and name in ("float32", "bfloat16"):
        x = _narrow(x, x.view("int64")).view("float32")
    elif source in ("float32", "bfloat16") and name == "float64":
        x = x.astype("float32", copy=False)
        x = _widen(x, x.view("int32"))
    return x.astype(numpy_dtype(name), copy=False)
