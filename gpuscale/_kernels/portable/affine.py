"""The affine map."""

import numpy as np

from ..._arrays.core import Array, cast, namespace
from ..._arrays.functions import divide
from ..._arrays.memory import size
from ..contracts import Affine, Terms
from .elementwise import map_tiles

_ALWAYS_FITS = 2**12  # asking for the budget would take longer than the work


@np.errstate(all="ignore")
def affine(X: Array, mapping: Affine, axis: int, dtype: str, out: Array | None) -> Array:
    """Applies `mapping` along `axis` and rounds to `dtype`. `out` is X itself or apart from it."""
    terms = mapping.like(X)
    if out is None and size(X) <= _ALWAYS_FITS:
        return cast(evaluate(X, terms, axis), dtype)
    return map_tiles(lambda tile: evaluate(tile, terms, axis), X, axis, dtype, out, bytes_each=24)


def evaluate(X: Array, terms: Terms, axis: int) -> Array:
    """The float64 result, by steps that autograd and compilers can follow."""
    xp = namespace(X)
    on_axis = (*[None] * axis, slice(None), *[None] * (X.ndim - 1 - axis))  # JAX may forbid a lower rank
    y = cast(X, "float64")
    if terms.before is not None:
        y = y * terms.before[on_axis]
    y = y - terms.shift[on_axis]
    if terms.divisor is not None:
        y = divide(y, terms.divisor[on_axis])
    if terms.gain is not None:
        y = y * terms.gain[on_axis]
    if terms.offset is not None:
        y = y + terms.offset[on_axis]
    if terms.after is not None:
        y = y * terms.after[on_axis]
    if terms.clip is not None:
        low, high = terms.clip
        y = xp.where(y < low, low, xp.where(y > high, high, y))
    return y
