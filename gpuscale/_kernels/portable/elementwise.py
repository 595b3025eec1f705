"""Filling an output tile by tile, so that no float64 copy of the whole input exists."""

from collections.abc import Callable

import numpy as np

from ..._arrays.core import Array, cast, dtype_in, is_jax, namespace
from ..._arrays.memory import along, empty_like_host, join, size, spans, tile_size, tiles


def map_tiles(
    formula: Callable[[Array], Array], X: Array, axis: int, dtype: str, out: Array | None, bytes_each: int
) -> Array:
    """Rounds `formula` of X to `dtype`, into `out` if given. Each tile has all of `axis`."""
    limit = tile_size(X, bytes_each)
    if out is None and (size(X) <= limit or X.ndim == 1):
        return cast(formula(X), dtype)
    if is_jax(X):  # immutable, so its pieces are joined
        cut = max((each for each in range(X.ndim) if each != axis), key=lambda each: X.shape[each])
        pieces = spans(X.shape[cut], limit * X.shape[cut] // size(X))
        return join([cast(formula(X[along(cut, X.ndim, piece)]), dtype) for piece in pieces], axis=cut)
    if out is None:
        xp = namespace(X)
        out = empty_like_host(X, dtype) if xp is np else xp.empty_like(X, dtype=dtype_in(xp, dtype))
    for tile in tiles(X.shape, limit, whole=axis):
        out[tile] = cast(formula(X[tile]), dtype)
    return out


def on_axis(vector: Array, axis: int, ndim: int) -> Array:
    """A value for each feature, shaped to meet an array of `ndim` dimensions. JAX may forbid a lower rank."""
    return vector[(*[None] * axis, slice(None), *[None] * (ndim - 1 - axis))]
