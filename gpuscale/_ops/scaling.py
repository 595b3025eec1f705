"""From a scaler's centre and spread to the steps that apply and undo it."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from .._arrays.core import FLOATS, Array, cast, dtype_name, held_as, is_torch, namespace
from .._arrays.memory import size
from .._kernels import dispatch
from .._kernels.contracts import Affine, Terms
from .._kernels.portable import affine, norms
from .traced import Columns

_ROOMY = 2.0**960  # x - centre cannot overflow while the centre is below this


class Recipe(NamedTuple):
    """Maps centre to target[0] and centre + spread to target[1]."""

    centre: Array
    spread: Array
    target: tuple[float, float] = (0.0, 1.0)
    clip: tuple[float, float] | None = None
    half_spread: Array | None = None  # stands in where the spread itself overflowed

    def equals(self, other: "Recipe") -> bool:
        return all(
            np.asarray(a, float).tobytes() == np.asarray(b, float).tobytes()
            for a, b in zip(self, other, strict=True)
        )

    def terms(self, inverse: bool) -> Terms:
        """The steps, chosen without looking at the values, so that a compiler can follow."""
        low, high = self.target
        if (low, high) == (0, 1) and not inverse:
            return Terms(self.centre, self.spread, clip=self.clip)
        ones = namespace(self.centre).ones_like(self.centre)
        width = None if high - low == 1 else ones * target_width(low, high)
        if inverse:
            return Terms(ones * low, width, self.spread, self.centre)
        return Terms(self.centre, self.spread, width, None if low == 0 else ones * low, clip=self.clip)

    @np.errstate(all="ignore")
    def prepare(self, inverse: bool, dtype: str) -> Affine:
        """The steps, made safe from overflow and as cheap as the output's dtype allows."""
        crowded = (abs(self.centre) > _ROOMY) | np.isinf(self.spread)
        if np.count_nonzero(crowded):  # quicker than `any`, and a running layer comes here for each batch
            shrink = np.where(crowded, 0.5, 1.0)
            spread = self.spread * shrink
            if self.half_spread is not None:
                spread = np.where(np.isinf(spread), self.half_spread, spread)
            terms = self._replace(centre=self.centre * shrink, spread=spread).terms(inverse)
            return Affine(terms._replace(after=1 / shrink) if inverse else terms._replace(before=shrink))
        terms = self.terms(inverse)
        # A narrower dtype rounds away the reciprocal's error, unless an offset cancels leading digits.
        if dtype != "float64" and not inverse and terms.offset is None:
            gain = (1.0 if terms.gain is None else terms.gain) / self.spread
            if not np.count_nonzero((abs(gain) > 1e300) | (abs(gain) < 1e-300)):
                terms = terms._replace(divisor=None, gain=gain)
        return Affine(terms)


def target_width(low: Array, high: Array) -> Array:
    """high - low, adjusted in the last place so that adding `low` back does not pass `high`."""
    width = high - low
    return width - (low + width > high) * width * 2.0**-53


def apply_affine(X: Array, axis: int, dtype: str, out: Array | None, mapping: Affine) -> Array:
    return dispatch.run("affine", X, mapping, axis, dtype, out, work=size(X))


def apply_norm(X: Array, axis: int, dtype: str, out: Array | None, norm: str) -> Array:
    return dispatch.run("normalize", X, norm, axis, dtype, out, work=size(X))


def apply_norm_and_vouch(X: Array, axis: int, dtype: str, norm: str) -> tuple[Array, bool]:
    """`apply_norm` for NumPy, and True if the kernel saw on its way that X is finite."""
    return dispatch.run("normalize_and_vouch", X, norm, axis, dtype, None, work=size(X))


def trace_affine(X: Array, axis: int, dtype: str, terms: Terms) -> Array:
    """`apply_affine` for an array that autograd or a compiler follows."""

    def formula(values: Array) -> Array:
        xp = namespace(values)
        place = partial(xp.as_tensor, device=values.device) if is_torch(values) else xp.asarray
        moved = [None if term is None else place(term) for term in terms[:-1]]
        return affine.evaluate(values, Terms(*moved, terms.clip), axis)  # type: ignore[call-arg]

    return in_float64(formula, X, dtype)


def trace_fitted(X: Array, axis: int, dtype: str, fit: Callable[[Columns], Recipe]) -> Array:
    """Scales X by its own statistics, and lets its gradient pass through them. NaN gets none."""
    if dtype_name(X.dtype).startswith("complex"):
        raise ValueError("Complex data not supported.")

    def formula(values: Array) -> Array:
        xp = namespace(values)
        columns = Columns(values, axis, float(dtype_name(X.dtype) in FLOATS))
        terms = fit(columns).terms(False)._replace(before=columns.unit)
        present = values == values  # one NaN would reach all of its feature's gradients
        return xp.where(present, affine.evaluate(xp.where(present, values, 0), terms, axis), xp.nan)

    return in_float64(formula, X, dtype)


def trace_norm(X: Array, axis: int, dtype: str, norm: str) -> Array:
    """`apply_norm` for an array that autograd or a compiler follows."""
    return in_float64(lambda values: norms.evaluate(values, norm, axis, dtype), X, dtype)


def in_float64(formula: Callable[[Array], Array], X: Array, dtype: str) -> Array:
    if is_torch(X):
        import torch

        if X.layout != torch.strided:
            raise ValueError("A sparse tensor cannot be scaled while it is traced or needs gradients.")
        return cast(formula(X if held_as("float64", X) == "float64" else X.cpu()), dtype).to(X.device)
    import jax

    with jax.enable_x64(True):
        return cast(formula(X), dtype)
