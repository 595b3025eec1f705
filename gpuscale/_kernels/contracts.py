"""What the primitives take and return, whichever kernel runs."""

from collections.abc import Hashable
from typing import Any, NamedTuple, Protocol, TypeAlias

from .._arrays.core import Array, place
from .._arrays.functions import take_rows
from .._arrays.transfer import move


class KernelError(RuntimeError):
    """A kernel cannot be built for this device, or failed its check there. It has written nothing."""


FEW_ROUNDINGS = 2.0**-50  # the relative error of up to eight float64 operations
UNDERFLOW = 1e-300  # more than a sum of products can lose below the smallest normal float64


def float64_error(n_terms: int) -> float:
    """Covers the rounding of an exact distance, and of a score in any order, relative to their terms' sizes.

    A sum of n terms errs by at most n * 2**-53 of that. Eight times as much leaves room for several such
    sums, and 32 terms more for the few operations around them.
    """
    return (n_terms + 32) * FEW_ROUNDINGS


class Terms(NamedTuple):
    """y = clip(((x * before - shift) / divisor * gain + offset) * after), in float64, step by step.

    Each term has one value per feature, or one for all. A step whose term is None is left out. No
    kernel may fuse or reorder steps, because a row's result must not depend on where its batch went.
    """

    shift: Array
    divisor: Array | None = None
    gain: Array | None = None
    offset: Array | None = None
    before: Array | None = None  # these two only make room for values near the largest float64
    after: Array | None = None
    clip: tuple[float, float] | None = None


class Affine:
    """Terms on the host, and whatever copies of them the kernels have made."""

    __slots__ = ("copies", "launches", "steps", "terms")

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.steps = tuple(term is not None for term in terms)
        self.copies: dict[Hashable, Any] = {}
        self.launches: dict[Hashable, Any] = {}  # that a GPU can repeat: see repeats.py

    def __reduce__(self) -> tuple[Any, ...]:
        return Affine, (self.terms,)

    def like(self, X: Array) -> Terms:
        """The terms on the device of X."""
        key = place(X)
        if key not in self.copies:
            moved = (None if term is None else move(term, X) for term in self.terms[:-1])
            self.copies[key] = Terms._make((*moved, self.terms.clip))
        return self.copies[key]


class Eligible(NamedTuple):
    """The pairs that a filtered search may return: an int32 label for each row and for each query.

    A pair counts if its labels are equal or, without `same`, if they differ. A negative one bars a row.
    """

    rows: Array
    queries: Array
    same: bool

    def for_queries(self, chosen: slice | Array) -> "Eligible":
        queries = self.queries[chosen] if isinstance(chosen, slice) else take_rows(self.queries, chosen)
        return Eligible(self.rows, queries, self.same)

    def for_rows(self, span: slice) -> "Eligible":
        return Eligible(self.rows[span], self.queries, self.same)

    def allows(self, rows: Array | None = None) -> Array:
        """A boolean for each query and every row or, given `rows`, for query i and rows[i, j]."""
        labels, asked = (
            self.rows[None, :] if rows is None else take_rows(self.rows, rows),
            self.queries[:, None],
        )
        return labels == asked if self.same else (labels != asked) & (labels >= 0)


NOBODY = 2**62  # a row after all others, for a place that no row fills


class Attempt(NamedTuple):
    """For each query, the best k of the rows that a screen examined, ordered by (distance, row)."""

    distances: Array  # float64, exactly as the `distances` primitive gives them
    rows: Array  # int64
    # No row left unexamined scores below this: see Metric.to_score. None if the answer is already proven.
    floor: Array | None


class Pairs(NamedTuple):
    """Each query's rows within a radius, one query after another. Just the counts if there was no room."""

    counts: Array
    rows: Array | None = None
    distances: Array | None = None


Triples: TypeAlias = tuple[Array, Array, Array]  # queries, rows and distances
Radius: TypeAlias = float | Array  # one for all the queries, or a NumPy array with one for each


class Room(NamedTuple):
    """The memory that a radius search may fill."""

    pairs: int  # if there are more, they are only counted
    expected: float = 0.0  # pairs for each query, as far as is known: it sizes the first buffers


ANY_ROOM = Room(2**56)
WIDENING = 8  # a screen examines this many times as many rows at each further effort


class Screen(Protocol):
    """Finds candidate neighbours among fixed rows. It is safe to use from several threads."""

    family: str
    speed: float  # roughly, queries x rows x features a second: sizes the first batch of a search

    def batch_limit(self, k: int) -> int:
        """The most queries that fit the memory budget in one call."""

    def nearest(
        self, queries: Array, k: int, effort: int, eligible: Eligible | None = None
    ) -> Attempt | None:
        """Examines more rows as `effort` counts up from 0. None once examining them all is as cheap.

        Only eligible rows count, for the floor too, which is infinite once all of them have been examined.
        Places that they cannot fill get an infinite distance.
        """

    def within(self, queries: Array, radius: Radius, by_distance: bool, room: Room = ANY_ROOM) -> Pairs:
        """Exactly the rows at most `radius` away, ordered by row or else by (distance, row)."""
