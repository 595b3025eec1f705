"""Ordering by (distance, row)."""

from ..._arrays.core import Array, namespace
from ..._arrays.functions import arange, pick, smallest
from ..contracts import Pairs


def rank(distances: Array, rows: Array, k: int) -> tuple[Array, Array]:
    """The first k of each query's (distance, row) pairs."""
    xp = namespace(distances)
    by_row = xp.argsort(rows, axis=1)
    distances, rows = pick(distances, by_row), pick(rows, by_row)
    first = xp.argsort(distances, axis=1, stable=True)[:, : min(k, distances.shape[1])]
    return pick(distances, first), pick(rows, first)


def rank_columns(distances: Array, k: int) -> tuple[Array, Array]:
    """`rank` for a tile whose column j is row j, without sorting all of it."""
    xp, width = namespace(distances), distances.shape[1]
    if width <= 4 * k:
        first = xp.argsort(distances, axis=1, stable=True)[:, : min(k, width)]
        return pick(distances, first), xp.astype(first, xp.int64)
    best = smallest(distances, k + 1)
    found, rows = rank(pick(distances, best), best, k + 1)
    last = found[:, k - 1 : k]
    if xp.any(found[:, k:] == last):  # a tie at the cut, which must go to the first rows
        columns = arange(width, distances)
        best = smallest(
            xp.where(distances < last, columns - width, xp.where(distances == last, columns, width)), k
        )
        return rank(pick(distances, best), best, k)
    return found[:, :k], rows[:, :k]


def group_pairs(queries: Array, rows: Array, distances: Array, n_queries: int, by_distance: bool) -> Pairs:
    """Orders flat (query, row, distance) triples, in which each query's rows already ascend."""
    xp = namespace(distances)
    if by_distance:
        order = xp.argsort(distances, stable=True)
        order = xp.take(order, xp.argsort(xp.take(queries, order), stable=True))
    else:
        order = xp.argsort(queries, stable=True)
    offsets = xp.astype(xp.searchsorted(xp.take(queries, order), arange(n_queries + 1, queries)), xp.int64)
    return Pairs(offsets[1:] - offsets[:-1], xp.take(rows, order), xp.take(distances, order))
