"""Ordering by (distance, row)."""

from collections.abc import Iterable

import numpy as np

from ..._arrays.core import Array, device, namespace
from ..._arrays.functions import arange, pick, smallest
from ..._arrays.memory import join
from ..._arrays.transfer import move
from ..contracts import Pairs, Radius, Room, Triples


def rank(distances: Array, rows: Array, k: int) -> tuple[Array, Array]:
    """The first k of each query's (distance, row) pairs."""
    xp = namespace(distances)
    by_row = xp.argsort(rows, axis=1)
    distances, rows = pick(distances, by_row), pick(rows, by_row)
    first = xp.argsort(distances, axis=1, stable=True)[:, : min(k, distances.shape[1])]
    return pick(distances, first), pick(rows, first)


def first_k(distances: Array, k: int) -> tuple[Array, Array]:
    """Each line's k smallest values, and their columns, ordered by (value, column). It sorts only those."""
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
    counts = count_pairs(xp.take(queries, order), n_queries)
    return Pairs(counts, xp.take(rows, order), xp.take(distances, order))


def count_pairs(queries: Array, n_queries: int) -> Array:
    """How often each query occurs in an ascending array of them."""
    xp = namespace(queries)
    offsets = xp.astype(xp.searchsorted(queries, arange(n_queries + 1, queries)), xp.int64)
    return offsets[1:] - offsets[:-1]


def collect_pairs(parts: Iterable[Triples], n_queries: int, by_distance: bool, room: Room) -> Pairs:
    """`group_pairs` over parts whose queries ascend. Once the room is full, it only counts."""
    kept: list[Triples] = []
    total, counts = 0, None
    for part in parts:
        kept.append(part)
        total += part[0].shape[0]
        while kept and total > room.pairs:
            more = count_pairs(kept.pop()[0], n_queries)
            counts = more if counts is None else counts + more
    if counts is not None:
        return Pairs(counts)
    queries, rows, distances = map(join, zip(*kept, strict=True))
    kept.clear()
    return group_pairs(queries, rows, distances, n_queries, by_distance)


def radii_of(like: Array, n_queries: int, radius: Radius) -> Array:
    """Each query's radius, in float64, beside an array."""
    if isinstance(radius, np.ndarray):
        return move(np.array(radius, np.float64), like)
    xp = namespace(like)
    return xp.full((n_queries,), radius, dtype=xp.float64, device=device(like))
