"""The two questions a search answers, and how answers from parts of the rows combine."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeAlias

from .._arrays.core import Array, cast, namespace
from .._arrays.functions import arange, take_rows
from .._arrays.memory import join
from .._kernels.portable.ranking import group_pairs, rank
from .index import Index


class Found(NamedTuple):
    """Neighbours as (queries, k) arrays or, with `counts`, as flat ones, one query after another."""

    distances: Array
    rows: Array
    counts: Array | None = None

    @property
    def n_queries(self) -> int:
        return (self.rows if self.counts is None else self.counts).shape[0]

    def shifted(self, first_row: int) -> "Found":
        return self._replace(rows=self.rows + first_row)

    def askers(self) -> Array:
        """For flat neighbours, the query of each."""
        xp = namespace(self.rows)
        ends = xp.cumulative_sum(self.counts)
        return xp.astype(xp.searchsorted(ends, arange(self.rows.shape[0], ends), side="right"), xp.int64)


@dataclass(frozen=True)
class Nearest:
    k: int

    def with_self(self) -> Self:
        return replace(self, k=self.k + 1)

    def ask(self, index: Index, queries: Array) -> Found:
        return Found(*index.nearest(queries, min(self.k, index.n_rows)))

    def merge(self, parts: Sequence[Found]) -> Found:
        distances, rows = join([part.distances for part in parts], 1), join([part.rows for part in parts], 1)
        return Found(*rank(distances, rows, self.k))

    def without_self(self, found: Found, first_row: int) -> Found:
        """Drops each query's own row, or its last neighbour if enough duplicates came before it."""
        xp = namespace(found.rows)
        own = arange(found.rows.shape[0], found.rows)[:, None] + first_row
        past = xp.cumulative_sum(cast(found.rows[:, :-1] == own, "int32"), axis=1) > 0
        return Found(*(xp.where(past, each[:, 1:], each[:, :-1]) for each in found[:2]))


@dataclass(frozen=True)
class Within:
    radius: float
    by_distance: bool = False
    k = 16  # a guess at the neighbours of one query, to size the first batch

    def with_self(self) -> Self:
        return self

    def ask(self, index: Index, queries: Array) -> Found:
        counts, rows, distances = index.within(queries, self.radius, self.by_distance)
        return Found(distances, rows, counts)

    def merge(self, parts: Sequence[Found]) -> Found:
        """`parts` come in the order of their rows."""
        askers, rows, distances = map(
            join, zip(*((p.askers(), p.rows, p.distances) for p in parts), strict=True)
        )
        return self._group(askers, rows, distances, parts[0], self.by_distance)

    def without_self(self, found: Found, first_row: int) -> Found:
        askers = found.askers()
        return self._keep(found, askers, found.rows != askers + first_row)

    def narrowed(self, found: Found, radii: Array) -> Found:
        """Only the neighbours within each query's own radius."""
        askers = found.askers()
        return self._keep(found, askers, found.distances <= take_rows(radii, askers))

    def _keep(self, found: Found, askers: Array, kept: Array) -> Found:
        return self._group(askers[kept], found.rows[kept], found.distances[kept], found, False)

    @staticmethod
    def _group(askers: Array, rows: Array, distances: Array, like: Found, by_distance: bool) -> Found:
        counts, rows, distances = group_pairs(askers, rows, distances, like.n_queries, by_distance)
        return Found(distances, rows, counts)


Request: TypeAlias = Nearest | Within
