"""Column statistics."""

import numpy as np

from ..._arrays.core import Array, cast, namespace
from ..._arrays.memory import along, join, size, spans, tile_size, tiles
from .elementwise import on_axis

_PART_SAMPLES = 4096  # enough that the sums are small beside the data


def column_sums(X: Array, axis: int, weights: Array | None, unit: Array | None = None) -> Array:
    """Sums over parts of the samples, as float64 of shape (6, parts, features).

    The six are: total weight; an anchor near the part's values; the weighted sums of (x - anchor) and
    of its square; minimum; maximum. The anchor of equal values is that value. NaN and samples of
    weight 0 are left out, and a part with nothing in it has 0, 0, 0, 0, inf, -inf.

    `weights` is float64, one for each index of the first axis that is not `axis`. `unit`, which only
    this kernel takes, multiplies each feature first.
    """
    xp = namespace(X)
    limit = tile_size(X, bytes_each=40)
    samples = size(X) // X.shape[axis]
    weighted_axis = 1 if axis == 0 else 0
    groups = spans(X.shape[axis], limit // min(samples, _PART_SAMPLES))
    widest = X[along(axis, X.ndim, groups[0])].shape
    columns = []
    for features in groups:
        parts = []
        for tile in tiles(widest, limit, whole=axis):
            values = X[(*tile[:axis], features, *tile[axis + 1 :])]
            if unit is not None:
                values = cast(values, "float64") * on_axis(unit[features], axis, X.ndim)
            each = None if weights is None else on_axis(weights[tile[weighted_axis]], weighted_axis, X.ndim)
            parts.append(_sums(values, axis, each))
        columns.append(xp.stack(parts, axis=1))
    return join(columns, axis=2)


@np.errstate(all="ignore")
def _sums(values: Array, axis: int, weights: Array | None) -> Array:
    if (
        namespace(values) is np
        and weights is None
        and (sums := _sums_if_none_missing(values, axis)) is not None
    ):
        return sums
    return evaluate(values, axis, weights)


def evaluate(values: Array, axis: int, weights: Array | None = None) -> Array:
    """The sums of one part, by steps that compilers can follow."""
    xp = namespace(values)
    over = tuple(each for each in range(values.ndim) if each != axis)
    values = cast(values, "float64")
    present = values == values
    if weights is not None:
        present = present & (weights > 0)
    weights = cast(present, "float64") if weights is None else xp.where(present, weights, 0.0)
    total = xp.sum(weights, axis=over)
    low = xp.min(xp.where(present, values, xp.inf), axis=over)
    high = xp.max(xp.where(present, values, -xp.inf), axis=over)
    values = xp.where(present, values, 0.0)
    mean = xp.sum(values * weights, axis=over) / total
    anchor = xp.where(total > 0, xp.minimum(xp.maximum(mean, low), high), 0.0)
    deviations = values - on_axis(anchor, axis, values.ndim)
    weighted = deviations * weights
    first, second = xp.sum(weighted, axis=over), xp.sum(weighted * deviations, axis=over)
    return xp.stack([total, anchor, first, second, low, high])


def _sums_if_none_missing(values: Array, axis: int) -> Array | None:
    """`_sums` in a few passes over one copy. It has a row for each feature, which NumPy reduces fastest."""
    rows = np.moveaxis(values, axis, 0).astype(np.float64, order="C").reshape(values.shape[axis], -1)
    low, high = rows.min(axis=1), rows.max(axis=1)
    if np.isnan(low).any():
        return None
    total = np.full(len(rows), float(rows.shape[1]))
    anchor = np.minimum(np.maximum(rows.sum(axis=1) / total, low), high)
    rows -= anchor[:, None]
    first = rows.sum(axis=1)
    return np.stack([total, anchor, first, np.square(rows, out=rows).sum(axis=1), low, high])
