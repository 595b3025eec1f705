"""Functions that the Array API lacks, or that some library rounds differently from the rest."""

import numpy as np

from .core import Array, device, is_cupy, is_jax, is_torch, is_traced, namespace

SUM_LANES = 32
_FOLDS = 32


def ordered_sum(terms: Array) -> Array:
    """Sums the last axis in the one order that every kernel follows, so all of them round alike.

    Term j is added to lane j % 32, in order of j. The upper half of the lanes is then added to the
    lower half until one is left. Padding with zeros does not change the result.
    """
    xp, count = namespace(terms), terms.shape[-1]
    lanes = terms[..., : min(count, SUM_LANES)]
    for start in range(SUM_LANES, count, SUM_LANES):
        lanes = _add_leading(lanes, terms[..., start : min(start + SUM_LANES, count)])
    half = SUM_LANES // 2
    while half:
        if lanes.shape[-1] > half:
            lanes = _add_leading(lanes[..., :half], lanes[..., half:])
        half //= 2
    return xp.squeeze(lanes, axis=-1)


def _add_leading(lanes: Array, terms: Array) -> Array:
    count = terms.shape[-1]
    if count == lanes.shape[-1]:
        return lanes + terms
    return namespace(lanes).concat([lanes[..., :count] + terms, lanes[..., count:]], axis=-1)


def sqrt(x: Array) -> Array:
    """The correctly rounded root. torch's CPU routine is one place off for 1% of values."""
    if is_torch(x) and x.device.type == "cpu" and not is_traced(x):
        import torch

        return torch.from_numpy(np.sqrt(x.numpy()))
    return namespace(x).sqrt(x)


def divide(x: Array, divisor: Array | float) -> Array:
    """A true division. JAX and torch multiply by the reciprocal of a broadcast or scalar divisor."""
    if isinstance(x, np.ndarray):
        return x / divisor
    xp = namespace(x)
    if isinstance(divisor, int | float):
        divisor = xp.full((1,), divisor, dtype=x.dtype, device=device(x))
    if is_jax(x):
        import jax

        divisor = jax.lax.optimization_barrier(xp.broadcast_to(divisor, x.shape))
    return x / divisor


def smallest(x: Array, count: int) -> Array:
    """Positions of the `count` smallest values in each row, in no particular order."""
    if is_torch(x):
        return x.topk(count, dim=1, largest=False, sorted=False).indices
    if is_jax(x):
        import jax

        return jax.lax.top_k(-x, count)[1].astype(int)
    if isinstance(x, np.ndarray):
        return np.argpartition(x, count - 1, axis=1)[:, :count]
    xp, (n_lines, width) = namespace(x), x.shape
    if width <= 2 * _FOLDS * count:
        return xp.argsort(x, axis=1)[:, :count]
    # The standard has no selection. With each line folded, they lie under the `count` smallest minima.
    length = width // _FOLDS
    minima = xp.min(xp.reshape(x[:, : _FOLDS * length], (n_lines, _FOLDS, length)), axis=1)
    under = smallest(minima, count)[:, :, None] + length * arange(_FOLDS, x)
    rest = xp.broadcast_to(arange(width % _FOLDS, x) + _FOLDS * length, (n_lines, width % _FOLDS))
    columns = xp.concat([xp.reshape(under, (n_lines, count * _FOLDS)), rest], axis=1)
    return pick(columns, xp.argsort(pick(x, columns), axis=1)[:, :count])


def pick(x: Array, positions: Array) -> Array:
    """x[i, positions[i, j]] for every i and j."""
    return namespace(x).take_along_axis(x, positions, axis=1)


def take_rows(x: Array, rows: Array) -> Array:
    """x[rows] for an index array of any shape."""
    if isinstance(x, np.ndarray) or is_cupy(x):  # numpy.take would first copy all of a strided x
        return x.take(rows, axis=0) if x.flags.c_contiguous else x[rows]
    xp = namespace(x)
    if is_torch(x) and x.dtype in (xp.uint16, xp.uint32, xp.uint64):  # torch cannot index these
        signed = {2: xp.int16, 4: xp.int32, 8: xp.int64}[x.element_size()]
        return take_rows(x.view(signed), rows).view(x.dtype)
    return xp.reshape(xp.take(x, xp.reshape(rows, (-1,)), axis=0), (*rows.shape, *x.shape[1:]))


def arange(count: int, like: Array) -> Array:
    xp = namespace(like)
    return xp.arange(count, dtype=xp.int64, device=device(like))


def replace_rows(x: Array, chosen: Array, rows: Array) -> Array:
    """x, with the rows where `chosen` is true replaced in order by `rows`."""
    xp = namespace(x)
    source = xp.cumulative_sum(xp.astype(chosen, xp.int64)) - 1
    return xp.where(chosen[:, None], take_rows(rows, xp.where(chosen, source, 0)), x)


def sum_by_label(labels: Array, weights: Array, n_labels: int) -> Array:
    """For each row, the total weight of each label, added from left to right."""
    n_rows, width = labels.shape
    if isinstance(labels, np.ndarray):
        cells = labels + np.arange(n_rows)[:, None] * n_labels
        return np.bincount(cells.ravel(), weights.ravel(), n_rows * n_labels).reshape(n_rows, n_labels)
    xp = namespace(labels)
    totals = xp.zeros((n_rows, n_labels), dtype=weights.dtype, device=device(labels))
    every_label = arange(n_labels, labels)
    for column in range(width):  # a scatter would add in an order that changes from run to run
        totals = totals + xp.where(labels[:, column, None] == every_label, weights[:, column, None], 0.0)
    return totals


def add_at(totals: Array, places: Array, values: Array) -> None:
    """totals[places[i]] += values[i], in float64. The host goes in order of i, and a GPU in any."""
    if is_torch(totals):
        totals.scatter_add_(0, places.long(), values)
    else:
        namespace(totals).add.at(totals, places, values)


def raise_at(largest: Array, places: Array, values: Array) -> None:
    """Raises largest[places[i]], a float64 of at least 0, to values[i] if that is more."""
    xp = namespace(largest)
    if is_torch(largest):
        largest.scatter_reduce_(0, places.long(), values, "amax")
    elif is_cupy(largest):  # its float64 maximum rounds to float32, but the bits are ordered as the values
        xp.maximum.at(largest.view("uint64"), places, xp.where(values > 0, values, 0.0).view("uint64"))
    else:
        xp.maximum.at(largest, places, values)
