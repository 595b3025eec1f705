"""Scaling rows to unit length."""

import numpy as np

from ..._arrays.core import Array, cast, namespace
from ..._arrays.functions import divide, ordered_sum, sqrt
from .elementwise import map_tiles

# A float64 row whose largest entry is outside these is first multiplied by a power of two.
TINY, HUGE, RESCALE = 2.0**-400, 2.0**400, 2.0**600
# Below VAST, a huge row shrinks by less. Either way its largest entry stays above 2**100, so an entry that
# the shrinking makes subnormal would have come out as 0 in any case.
VAST, SHRINK = 2.0**700, 2.0**-300


@np.errstate(all="ignore")
def normalize(X: Array, norm: str, axis: int, dtype: str, out: Array | None) -> Array:
    """Divides each vector along `axis` by its "l1", "l2" or "max" norm. `out` is X itself or apart from it.

    NaN and infinity do not count towards a norm, and a vector of norm 0 stays as it is.
    """
    formula = _evaluate_plainly if isinstance(X, np.ndarray) and axis == X.ndim - 1 else evaluate
    return map_tiles(lambda tile: formula(tile, norm, axis, dtype), X, axis, dtype, out, bytes_each=48)


def normalize_and_vouch(X: Array, norm: str, axis: int, dtype: str, out: Array | None) -> tuple[Array, bool]:
    """`normalize` of a NumPy array, and True if it showed on the way that X is finite. This one cannot."""
    return normalize(X, norm, axis, dtype, out), False


def _evaluate_plainly(X: Array, norm: str, axis: int, dtype: str) -> Array:
    """`evaluate` in place, and without its guards where the norms show that no row needs them."""
    values = X.astype(np.float64)
    if norm == "l2":
        length = np.sqrt(ordered_sum(values * values))
    else:
        length = ordered_sum(abs(values)) if norm == "l1" else abs(values).max(axis=-1)
    if not ((length >= TINY * X.shape[-1]) & (length <= HUGE)).all():
        return evaluate(X, norm, axis, dtype)
    if dtype == "float64":
        values /= length[..., None]
    else:
        values *= 1.0 / length[..., None]
    return values


def evaluate(X: Array, norm: str, axis: int, dtype: str) -> Array:
    """The float64 result, by steps that autograd and compilers can follow."""
    xp = namespace(X)
    swap = tuple({axis: X.ndim - 1, X.ndim - 1: axis}.get(each, each) for each in range(X.ndim))
    values, unit, length = _measure(xp.permute_dims(X, swap), norm)
    length = xp.where(length > 0, length, 1.0)[..., None]
    if unit is not None:
        values = values * unit[..., None]
    # A narrower dtype rounds away the reciprocal's error, and multiplying is faster.
    scaled = divide(values, length) if dtype == "float64" else values * (1.0 / length)
    return xp.permute_dims(scaled, swap)


@np.errstate(all="ignore")
def lengths(X: Array, norm: str) -> Array:
    """The float64 norms along the last axis."""
    _, unit, length = _measure(X, norm)
    return length if unit is None else length / unit


def _measure(X: Array, norm: str) -> tuple[Array, Array | None, Array]:
    """X in float64, each row's rescaling, and the norm of the rescaled row."""
    xp = namespace(X)
    values = cast(X, "float64")
    sizes = xp.abs(xp.where(xp.isfinite(values), values, 0.0))
    unit = None
    if X.dtype == xp.float64:
        largest = xp.max(sizes, axis=-1)
        tiny = (largest < TINY) & (largest > 0)
        unit = xp.where(largest > HUGE, SHRINK, xp.where(tiny, RESCALE, xp.ones_like(largest)))
        unit = xp.where(largest > VAST, 1 / RESCALE, unit)
        sizes = sizes * unit[..., None]
    if norm == "max":
        return values, unit, xp.max(sizes, axis=-1)
    if norm == "l1":
        return values, unit, ordered_sum(sizes)
    squared = ordered_sum(sizes * sizes)
    # The inner `where` keeps the gradient of a zero row finite.
    return values, unit, xp.where(squared > 0, sqrt(xp.where(squared > 0, squared, 1.0)), 0.0)
