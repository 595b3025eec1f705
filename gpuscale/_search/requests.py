"""The two questions a search answers, and how answers from parts of the rows combine."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from .._arrays.core import Array, cast, namespace
from .._arrays.functions import arange
from .._arrays.memory import join
from .._arrays.transfer import move
from .._kernels.contracts import ANY_ROOM, Radius, Room
from .._kernels.portable.ranking import count_pairs, group_pairs, rank
from .filters import Filter
from .index import Index

_FIRST_PAIRS = 2**26  # that the first batch of a radius search compares: it may have to be run again


class Found(NamedTuple):
    """Neighbours as (queries, k) arrays or, with `counts`, as flat ones, one query after another.

    Flat neighbours that had no room are only counted, and their distances and rows are None.
    """

    distances: Array
    rows: Array
    counts: Array = None

    @property
    def n_queries(self) -> int:
        return (self.rows if self.counts is None else self.counts).shape[0]

    @property
    def n_pairs(self) -> int:
        """The number of flat neighbours."""
        return int(namespace(self.counts).sum(self.counts)) if self.rows is None else self.rows.shape[0]

    def shifted(self, first_row: int) -> "Found":
        return self if self.rows is None else self._replace(rows=self.rows + first_row)

    def moved(self, like: Array) -> "Found":
        return Found(*(None if each is None else move(each, like) for each in self))

    def askers(self) -> Array:
        """For flat neighbours, the query of each."""
        xp = namespace(self.rows)
        ends = xp.cumulative_sum(self.counts)
        return xp.astype(xp.searchsorted(ends, arange(self.rows.shape[0], ends), side="right"), xp.int64)


@dataclass(frozen=True)
class Nearest:
    k: int
    filter: Filter | None = None

    def with_self(self) -> Self:
        return replace(self, k=self.k + 1)

    def for_queries(self, span: slice) -> Self:
        return replace(self, filter=self.filter.for_queries(span)) if self.filter else self

    def for_rows(self, span: slice) -> Self:
        return replace(self, filter=self.filter.for_rows(span)) if self.filter else self

    def beside(self, held: Found) -> Self:
        return self

    def batch_sizes(self, index: Index, n_queries: int) -> tuple[int, int]:
        return index.batch_sizes(n_queries, self.k)

    def ask(self, index: Index, queries: Array) -> Found:
        index.check_width(queries)
        eligible = self.filter.beside(index.anchor) if self.filter else None
        return Found(*index.nearest(queries, min(self.k, index.n_rows), eligible))

    def merge(self, parts: Sequence[Found]) -> Found:
        distances, rows = join([part.distances for part in parts], 1), join([part.rows for part in parts], 1)
        return Found(*rank(distances, rows, self.k))

    def without_self(self, found: Found, first_row: int) -> Found:
        """Drops each query's own row, or its last neighbour if enough duplicates came before it."""
        xp = namespace(found.rows)
        own = arange(found.rows.shape[0], found.rows)[:, None] + first_row
        if xp is np and (found.rows[:, :1] == own).all():  # as without duplicates. A GPU would have to wait.
            return Found(found.distances[:, 1:].copy(), found.rows[:, 1:].copy())
        past = xp.cumulative_sum(cast(found.rows[:, :-1] == own, "int32"), axis=1) > 0
        return Found(*(xp.where(past, each[:, 1:], each[:, :-1]) for each in found[:2]))


@dataclass(frozen=True, eq=False)
class Within:
    radius: Radius
    by_distance: bool = False
    room: Room = ANY_ROOM
    k = 16  # a guess at the neighbours of one query, to size the first batch

    def with_self(self) -> Self:
        return self

    def with_room(self, pairs: int, expected: float = 0.0) -> "Within":
        return Within(self.radius, self.by_distance, Room(pairs, expected))

    def for_queries(self, span: slice) -> Self:
        return replace(self, radius=self.radius[span]) if isinstance(self.radius, np.ndarray) else self

    def for_rows(self, span: slice) -> Self:
        return self

    def beside(self, held: Found) -> "Within":
        """This request, with the room that an earlier part of its answer leaves."""
        left = 0 if held.rows is None else max(0, self.room.pairs - held.n_pairs)
        return self.with_room(left, self.room.expected)

    def batch_sizes(self, index: Index, n_queries: int) -> tuple[int, int]:
        first, limit = index.batch_sizes(n_queries, self.k)
        return min(first, max(64, _FIRST_PAIRS // index.n_rows)), max(1, limit // 2)  # pairs need the rest

    def ask(self, index: Index, queries: Array) -> Found:
        index.check_width(queries)
        counts, rows, distances = index.within(queries, self.radius, self.by_distance, self.room)
        return Found(distances, rows, counts)

    def merge(self, parts: Sequence[Found]) -> Found:
        """`parts` come in the order of their rows."""
        if any(part.rows is None for part in parts) or sum(part.n_pairs for part in parts) > self.room.pairs:
            return Found(None, None, reduce(add, (part.counts for part in parts)))
        askers, rows, distances = map(
            join, zip(*((p.askers(), p.rows, p.distances) for p in parts), strict=True)
        )
        counts, rows, distances = group_pairs(askers, rows, distances, parts[0].n_queries, self.by_distance)
        return Found(distances, rows, counts)

    def without_self(self, found: Found, first_row: int) -> Found:
        """Bare counts stay as they are, since they say how much room the search needs."""
        if found.rows is None:
            return found
        askers = found.askers()
        kept = found.rows != askers + first_row
        return Found(found.distances[kept], found.rows[kept], count_pairs(askers[kept], found.n_queries))


Request: TypeAlias = Nearest | Within
