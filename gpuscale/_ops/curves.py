"""Applying a curve to each feature."""

from .._arrays.core import Array, is_torch, namespace
from .._arrays.memory import size
from .._kernels import dispatch
from .._kernels.curves import Curve
from .._kernels.portable import powers, quantiles
from .scaling import in_float64


def apply_curve(X: Array, axis: int, dtype: str, out: Array | None, curve: Curve) -> Array:
    return dispatch.run(
        "power_map" if curve.is_power else "quantile_map", X, curve, axis, dtype, out, work=size(X)
    )


def trace_curve(X: Array, axis: int, dtype: str, curve: Curve, inverse: bool) -> Array:
    """`apply_curve` for an array that autograd or a compiler follows."""
    evaluate = powers.evaluate if curve.is_power else quantiles.evaluate

    def formula(values: Array) -> Array:
        xp, present = namespace(values), values == values  # NaN gets a gradient of 0, and not of NaN
        where = {"device": values.device} if is_torch(values) else {}
        moved = Curve(curve.form, xp.asarray(curve.table, **where), curve.knots, curve.unit, inverse)
        return xp.where(present, evaluate(xp.where(present, values, 1), moved, axis), xp.nan)

    return in_float64(formula, X, dtype)
