"""Logarithms, exponentials and normal quantiles of eight lanes at once, to a few units in the last place.

LLVM's own would call the C library once for each lane.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from .jit import inlined
from .pointers import call
from .simd import (
    _UNARY,
    VECTOR,
    WIDTH,
    Lanes,
    absolute,
    if_less,
    maximum,
    minimum,
    multiply_add,
    nearest,
    operation,
    root,
    splat,
)

_BITS = ir.VectorType(ir.IntType(64), WIDTH)
_FRACTION_BITS, _BIAS = 52, 1023
_WHOLE = 2.0**52  # added to a small whole number, it leaves that number in the lowest bits
_LN2 = math.log(2)
# ln 2 in two parts. The first is so short that its product with any exponent is exact.
_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_SMALLEST_NORMAL = 2.0**-1022
_LEAST_EXPONENT, _MOST_EXPONENT = -708.0, 709.43  # between these, exp is a normal float64 with room to round


def _polynomial(coefficients: Sequence[float]) -> Any:
    """From the constant term up. Terms are combined in pairs, so that few steps wait for one another."""

    def build(builder: Any, x: Any) -> Any:
        terms = [VECTOR(float(each)) for each in coefficients]
        while len(terms) > 1:
            pairs = zip(terms[::2], terms[1::2], strict=False)
            joined = [call(builder, "llvm.fmuladd.v8f64", VECTOR, high, x, low) for low, high in pairs]
            terms, x = joined + terms[2 * len(joined) :], builder.fmul(x, x)
        return terms[0]

    return operation(_UNARY, build)


def _bits_of(number: float) -> Any:
    return _BITS(int(np.float64(number).view(np.int64)))


def _build_exponent(builder: Any, x: Any) -> Any:
    raised = builder.add(builder.bitcast(x, _BITS), builder.sub(_bits_of(1.0), _bits_of(math.sqrt(0.5))))
    whole = builder.or_(builder.lshr(raised, _BITS(_FRACTION_BITS)), _bits_of(_WHOLE))
    return builder.fsub(builder.bitcast(whole, VECTOR), VECTOR(_WHOLE + _BIAS))


def _build_mantissa(builder: Any, x: Any) -> Any:
    least = _bits_of(math.sqrt(0.5))
    fraction = builder.and_(builder.sub(builder.bitcast(x, _BITS), least), _BITS(2**_FRACTION_BITS - 1))
    return builder.bitcast(builder.add(fraction, least), VECTOR)


def _build_power_of_two(builder: Any, exponent: Any) -> Any:
    biased = builder.bitcast(builder.fadd(exponent, VECTOR(_WHOLE + _BIAS)), _BITS)
    return builder.bitcast(builder.shl(biased, _BITS(_FRACTION_BITS)), VECTOR)


# A positive normal x is mantissa * 2**exponent, with a mantissa between the roots of 1/2 and 2.
_exponent = operation(_UNARY, _build_exponent)
_mantissa = operation(_UNARY, _build_mantissa)
_power_of_two = operation(_UNARY, _build_power_of_two)
# Taylor series, cut where the next term is below 2**-55 of the result.
_atanh_series = _polynomial([2 / (2 * term + 3) for term in range(10)])
_exp_series = _polynomial([1 / math.factorial(term + 2) for term in range(12)])


@inlined
def _log_of_parts(exponent: Lanes, excess: Lanes) -> Lanes:
    """log((1 + excess) * 2**exponent), since log(1 + e) = 2 atanh(e / (2 + e))."""
    ratio = excess / (splat(2.0) + excess)
    square = ratio * ratio
    rest = ratio * (excess - square * _atanh_series(square))  # twice the ratio is excess - ratio * excess
    return multiply_add(exponent, splat(_LN2), excess - rest)


@inlined
def log(x: Lanes, excess: Lanes) -> Lanes:
    """The logarithm of any x. `excess` is x - 1, which near 1 may have more digits than x."""
    zero, normal = splat(0.0), splat(_SMALLEST_NORMAL)
    raised = if_less(x, normal, x * splat(2.0**54), x)
    exponent = _exponent(raised) - if_less(x, normal, splat(54.0), zero)
    found = _log_of_parts(
        exponent, if_less(absolute(excess), splat(0.25), excess, _mantissa(raised) - splat(1.0))
    )
    found = if_less(zero, x, found, if_less(x, zero, splat(np.nan), splat(-np.inf)))
    return if_less(x, splat(np.inf), found, x)


@inlined
def exp_parts(x: Lanes) -> tuple[Lanes, Lanes]:
    """A power of two and an excess, with exp(x) = scale * (1 + excess). x must be within the two limits."""
    exponent = nearest(x * splat(1 / _LN2))
    rest = multiply_add(exponent, splat(-_LN2_LOW), multiply_add(exponent, splat(-_LN2_HIGH), x))
    return _power_of_two(exponent), multiply_add(rest * rest, _exp_series(rest), rest)


@inlined
def exp_and_expm1(x: Lanes) -> tuple[Lanes, Lanes]:
    least, most = splat(_LEAST_EXPONENT), splat(_MOST_EXPONENT)
    scale, excess = exp_parts(minimum(most, maximum(least, x)))
    scale = if_less(x, least, splat(0.0), scale)
    exp, expm1 = multiply_add(scale, excess, scale), multiply_add(scale, excess, scale - splat(1.0))
    return if_less(most, x, splat(np.inf), exp), if_less(most, x, splat(np.inf), expm1)


# The rational functions of M. J. Wichura's algorithm AS 241 (Applied Statistics 37, 1988).
# fmt: off
_middle_above = _polynomial([
    3.3871328727963666080e0, 1.3314166789178437745e2, 1.9715909503065514427e3, 1.3731693765509461125e4,
    4.5921953931549871457e4, 6.7265770927008700853e4, 3.3430575583588128105e4, 2.5090809287301226727e3,
])
_middle_below = _polynomial([
    1.0, 4.2313330701600911252e1, 6.8718700749205790830e2, 5.3941960214247511077e3,
    2.1213794301586595867e4, 3.9307895800092710610e4, 2.8729085735721942674e4, 5.2264952788528545610e3,
])
_tail_above = _polynomial([
    1.42343711074968357734e0, 4.63033784615654529590e0, 5.76949722146069140550e0, 3.64784832476320460504e0,
    1.27045825245236838258e0, 2.41780725177450611770e-1, 2.27238449892691845833e-2, 7.7454501427834140764e-4,
])
_tail_below = _polynomial([
    1.0, 2.05319162663775882187e0, 1.67638483018380384940e0, 6.89767334985100004550e-1,
    1.4810397642748007459e-1, 1.51986665636164571966e-2, 5.475938084995344946e-4, 1.05075007164441684324e-9,
])
# fmt: on


@inlined
def normal_quantile(share: Lanes) -> Lanes:
    """For shares that are at least 1e-10 from both 0 and 1. NaN gives NaN."""
    zero, centred = splat(0.0), share - splat(0.5)
    inner = splat(0.180625) - centred * centred
    tail = minimum(share, splat(1.0) - share)
    outer = root(zero - _log_of_parts(_exponent(tail), _mantissa(tail) - splat(1.0))) - splat(1.6)
    sign = if_less(centred, zero, splat(-1.0), splat(1.0))
    above = if_less(inner, zero, sign * _tail_above(outer), centred * _middle_above(inner))
    return above / if_less(inner, zero, _tail_below(outer), _middle_below(inner))
