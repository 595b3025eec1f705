"""Rows in the forms that `fractions` reads. Each can also bring queries into its form."""

from collections.abc import Callable
from functools import cached_property
from typing import Protocol, TypeAlias

import numpy as np
import scipy.sparse

from ...._arrays.core import Array
from ...._arrays.memory import aligned_empty, budget, spans
from ...._arrays.sparse import Csr
from ...metrics import Metric
from .. import threads
from ..pointers import Packed
from ..simd import WIDTH, padded
from . import GAP_FORMULAS, MATCH_FORMULAS, MOST_LEVELS, sampled_levels
from .fractions import BITS, GAPS, LISTS, TOGETHER, Sides

Flags: TypeAlias = Callable[[Array], list[Array]]  # from rows to matrices of booleans, to lie side by side

_CHUNK = 2**20  # values that are packed at a time
_DENSE_SHARE = 0.03  # with more of a sparse matrix filled, counting bits is faster than reading lists
_EXACT_INTEGERS = 2.0**53  # beyond this, different integers may be one float64, and so equal to the metric
_UNUSED = dict.fromkeys(
    "form sizes query_sizes n_words words query_words values query_values listed entry_starts cursors "  # noqa: SIM905
    "list_stops shares".split(),
    0,
)


class Rows(Protocol):
    work_each: float  # roughly, the vector operations for one pair

    def facing(self, queries: Array | Csr) -> Packed:
        """The `Sides` for one sweep through the rows, in their order."""


def pack(X: Array | Csr, metric: Metric) -> Rows | None:
    """None for Hamming on too many distinct values."""
    if metric.name in GAP_FORMULAS:
        return Gaps(X)
    is_match = metric.name in MATCH_FORMULAS
    form = _form(metric, X.shape[1])
    if isinstance(X, Csr) and len(X.values) < _DENSE_SHARE * X.shape[0] * X.shape[1]:
        return Lists(X, form, is_match)
    if not is_match:
        return Bits(X, _members, form)
    if isinstance(X, Csr) or X.dtype == bool:
        return Booleans(X, form)
    levels = sampled_levels(X)
    if np.isin(levels, (0, 1)).all() and _strays(X, np.array([0, 1], X.dtype)).size == 0:
        return Booleans(X, form)
    while len(levels) <= MOST_LEVELS and abs(levels.astype(np.float64)).max() < _EXACT_INTEGERS:
        packed = _one_hot(X, levels)
        if (short := packed.sizes[: len(X)] < X.shape[1]).sum() == 0:
            return packed
        levels = np.union1d(levels, _strays(X[np.flatnonzero(short)[: _CHUNK // X.shape[1] + 1]], levels))
    return None


def _form(metric: Metric, n_features: int) -> Array:
    """See `Sides.form`. The top is always the number of features that are in just one of the sets."""
    bottoms = {"hamming": (n_features, 0, 0), "jaccard": (0, 1, -1), "dice": (0, 1, 0)}
    return np.array([0, 1, -2, *bottoms[metric.name]], np.float64)


def _strays(X: Array, levels: Array) -> Array:
    """The distinct values that are not among a few levels."""

    def of(span: slice) -> Array:
        part = X[span]
        return np.unique(part[np.logical_and.reduce([part != level for level in levels])])

    return np.unique(np.concat(threads.each(of, spans(len(X), _CHUNK // X.shape[1]))))


def _members(rows: Array) -> list[Array]:
    return [rows if rows.dtype == bool else rows != 0]


def _words(rows: Array | Csr, flags: Flags, n_rows: int) -> Array:
    """(n_rows, words) of 64 bits. Rows past those that are given are 0."""
    planes = [np.packbits(each, axis=1) for each in flags(rows.dense() if isinstance(rows, Csr) else rows)]
    packed = planes[0] if len(planes) == 1 else np.hstack(planes)
    words = np.zeros((n_rows, padded(packed.shape[1])), np.uint8)
    words[: len(packed), : packed.shape[1]] = packed
    return words.view(np.uint64)


def _sizes(words: Array) -> Array:
    return np.einsum("ij->i", np.bitwise_count(words), dtype=np.int32).astype(np.float64)


def _in_panels(X: Array | Csr, convert: Callable[[Array | Csr, int], Array]) -> Array:
    """(panels, width, WIDTH), from convert(rows, count), which pads them to `count` rows of some width."""
    example = convert(X[:1, :], 1)
    panels = aligned_empty((padded(X.shape[0]) // WIDTH, example.shape[1], WIDTH), example.dtype.name)

    def fill(span: slice) -> None:
        rows = convert(X[span, :], padded(span.stop - span.start))
        panels[span.start // WIDTH :][: len(rows) // WIDTH] = rows.reshape(-1, WIDTH, rows.shape[1]).mT

    values = min(_CHUNK, budget(panels) // (64 * threads.count()))
    threads.each(fill, spans(X.shape[0], padded(values // X.shape[1] + 1)))
    return panels


class Bits:
    def __init__(self, X: Array | Csr, flags: Flags, form: Array, query_flags: Flags | None = None) -> None:
        self._features, self._flags, self._form = X.shape[1], query_flags or flags, form
        self._panels = _in_panels(X, lambda rows, count: _words(rows, flags, count))
        self.sizes = np.einsum("pwr->pr", np.bitwise_count(self._panels), dtype=np.int32).ravel() * 1.0
        self.work_each = (3 * self._panels.shape[1] + 12) / WIDTH

    def fields(self, queries: Array | Csr) -> dict[str, Array | int]:
        words = _words(queries, self._flags, queries.shape[0] + TOGETHER)
        ours = {"features": self._features, "form": self._form, "sizes": self.sizes, "words": self._panels}
        theirs = {"n_words": words.shape[1], "query_words": words, "query_sizes": _sizes(words)}
        return _UNUSED | ours | theirs

    def facing(self, queries: Array | Csr) -> Packed:
        return Sides.pack(kind=BITS, **self.fields(queries))


def _one_hot(X: Array | Csr, levels: Array) -> Bits:
    """For Hamming: a bit for each feature and level, so that rows share one bit for each equal feature."""
    wide = levels.astype(np.float64)  # queries may have any dtype
    form = np.array([X.shape[1], 0, -1, X.shape[1], 0, 0], np.float64)
    return Bits(
        X, lambda rows: [rows == each for each in levels], form, lambda rows: [rows == each for each in wide]
    )


class Booleans(Bits):
    """For Hamming on 0 and 1, which need one bit each as long as the queries hold nothing else."""

    def __init__(self, X: Array | Csr, form: Array) -> None:
        super().__init__(X, _members, form)
        self._X = X

    @cached_property
    def _for_any_queries(self) -> Bits:
        return _one_hot(self._X, np.array([0, 1], self._X.dtype))

    def facing(self, queries: Array | Csr) -> Packed:
        values = queries.values if isinstance(queries, Csr) else queries
        are_boolean = values.dtype == bool or ((values == 0) | (values == 1)).all()
        return super().facing(queries) if are_boolean else self._for_any_queries.facing(queries)


class Lists:
    """For each column of a sparse matrix, the rows that have it."""

    def __init__(self, X: Csr, form: Array, is_match: bool) -> None:
        self._form, self._is_match = form, is_match
        lists = scipy.sparse.csr_array((X.values != 0, X.columns, X.starts), X.shape).tocsc()
        lists.eliminate_zeros()
        self._listed, self._starts = lists.indices.astype(np.int32), lists.indptr.astype(np.int64)
        self._sizes = np.bincount(self._listed, minlength=padded(X.shape[0])).astype(np.float64)
        self.work_each = 4 + len(X.values) / (16 * X.shape[0])

    def facing(self, queries: Csr) -> Packed:
        present, owners = queries.values != 0, queries.rows()
        # To Hamming, a value other than 0 or 1 differs from both. Half a share counts it once either way.
        shares = np.where(self._is_match & (queries.values != 1), 0.5, 1.0) * present
        cursors, stops = self._starts[queries.columns], self._starts[1:][queries.columns]
        return Sides.pack(
            **_UNUSED
            | {
                "kind": LISTS,
                "features": queries.shape[1],
                "form": self._form,
                "sizes": self._sizes,
                "query_sizes": np.bincount(owners[present], minlength=queries.shape[0]).astype(np.float64),
                "listed": self._listed,
                "entry_starts": queries.starts.astype(np.int64),
                "cursors": cursors,
                "list_stops": stops,
                "shares": shares,
            }
        )


def _widened(rows: Array, n_rows: int) -> Array:
    wide = np.zeros((n_rows, rows.shape[1]))
    wide[: len(rows)] = rows
    return wide


class Gaps:
    def __init__(self, X: Array) -> None:
        self._present = Bits(X, lambda rows: [rows == rows], np.empty(0))
        self._panels = _in_panels(X, _widened)
        self.work_each = (3 * X.shape[1] + 12) / WIDTH

    def facing(self, queries: Array) -> Packed:
        values = {"values": self._panels, "query_values": _widened(queries, len(queries) + TOGETHER)}
        return Sides.pack(kind=GAPS, **self._present.fields(queries) | values)
