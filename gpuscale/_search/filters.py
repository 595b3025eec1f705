"""Which rows each query may have as neighbours: from masks and groups to labels for the screens."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self, TypeAlias, TypedDict, get_args

import numpy as np

from .._arrays.core import Array
from .._arrays.transfer import Replicated, move
from .._data import on_host
from .._inputs import as_labels
from .._kernels.contracts import Eligible

Match: TypeAlias = Literal["same", "different"]


class Filters(TypedDict, total=False):
    """The arguments that choose a search's eligible rows."""

    mask: Any
    groups: Any
    query_groups: Any
    match: Match | None


@dataclass(frozen=True, eq=False)
class Filter:
    """An `Eligible` on the host, which follows a search through its batches and its parts of the rows."""

    rows: Replicated
    queries: Array
    same: bool

    def for_queries(self, span: slice) -> Self:
        return replace(self, queries=self.queries[span])

    def for_rows(self, span: slice) -> Self:
        return replace(self, rows=Replicated(self.rows.array[span]))

    def beside(self, like: Array) -> Eligible:
        return Eligible(self.rows.like(like), move(self.queries, like), self.same)

    def counts(self, without_self: bool) -> Array:
        """The number of rows that each query may have."""
        rows = self.rows.array
        sizes = np.bincount(rows + 1, minlength=int(self.queries.max(initial=0)) + 2)
        counts = sizes[self.queries + 1] if self.same else len(rows) - sizes[0] - sizes[self.queries + 1]
        return counts - ((rows >= 0) & ((rows == self.queries) == self.same)) if without_self else counts


def read_filter(
    n_rows: int,
    n_queries: int | None,
    k: int,
    mask: Any = None,
    groups: Any = None,
    query_groups: Any = None,
    match: Match | None = None,
) -> Filter | None:
    """None if every row is eligible. An `n_queries` of None says that the queries are the rows."""
    if groups is None and (query_groups is not None or match is not None):
        raise ValueError("query_groups and match need groups, with a group for each of the rows.")
    if groups is None and mask is None:
        return None
    count = n_rows if n_queries is None else n_queries
    if groups is None:
        rows, queries = np.zeros(n_rows, np.int32), np.zeros(count, np.int32)
    else:
        if match not in get_args(Match):
            raise ValueError(f"With groups, match must be 'same' or 'different', not {match!r}.")
        if query_groups is None and n_queries is not None:
            raise ValueError("With groups and queries, query_groups must give the group of each query.")
        groups = _vector(groups, "groups", n_rows, "rows")
        asked = groups if query_groups is None else _vector(query_groups, "query_groups", count, "queries")
        rows, queries = _numbered(groups, asked)
    if mask is not None:
        mask = _vector(mask, "mask", n_rows, "rows")
        if mask.dtype != bool:
            raise TypeError(f"mask must hold a boolean for each row, not {mask.dtype} values.")
        rows = rows | (mask.view(np.uint8) == 0) * np.int32(-1)
    chosen = Filter(Replicated(rows), queries, match != "different")
    _check_enough(chosen.counts(without_self=n_queries is None), k)
    return chosen


def _vector(values: Any, name: str, length: int, of: str) -> Array:
    try:
        values = on_host(as_labels(values))
    except ValueError as error:
        raise ValueError(f"{name} is read as labels y are. {error}") from None
    values = values[:, 0] if values.shape == (length, 1) else values
    if values.shape != (length,):
        raise ValueError(
            f"{name} must have one entry for each of the {length} {of}, not shape {values.shape}."
        )
    return values


def _numbered(groups: Array, asked: Array) -> tuple[Array, Array]:
    """Small numbers from 0 up, which are equal where the groups are."""
    if len(asked) == 0:
        asked = groups[:0]
    if groups.dtype.kind in "biu" and asked.dtype.kind in "biu":  # sorting would outlast a short search
        low, high = int(groups.min()), int(groups.max())
        if len(asked):
            low, high = min(low, int(asked.min())), max(high, int(asked.max()))
        if high - low < min(2**31 - 1, 4 * len(groups) + 1024) and high < 2**63:
            rows, queries = (
                np.subtract(each, low, dtype=np.int64, casting="unsafe") for each in (groups, asked)
            )
            return rows.astype(np.int32), queries.astype(np.int32)
    if _are_text(groups) != _are_text(asked) and len(asked):
        raise TypeError(
            f"groups holds {groups.dtype} values and query_groups {asked.dtype}, which never match."
        )
    if groups.dtype.kind != asked.dtype.kind or groups.dtype == object:  # Python compares any two exactly
        numbers: dict[object, int] = {}
        rows, queries = (
            [numbers.setdefault(one, len(numbers)) for one in each.tolist()] for each in (groups, asked)
        )
        return np.array(rows, np.int32), np.array(queries, np.int32)
    both = np.unique_inverse(np.concat([groups, asked])).inverse_indices.astype(np.int32)
    return both[: len(groups)], both[len(groups) :]


def _are_text(labels: Array) -> bool:
    return len(labels) > 0 and isinstance(labels[0], str)


def _check_enough(counts: Array, k: int) -> None:
    short = np.flatnonzero(counts < k)
    if len(short):
        others = f" So have {len(short) - 1} more queries." if len(short) > 1 else ""
        raise ValueError(
            f"Query {short[0]} has {counts[short[0]]} eligible rows, fewer than the {k} neighbours asked for."
            f"{others}"
        )
