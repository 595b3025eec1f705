"""Searching many small segments at once: each query is measured against as many rows as the longest has."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..._arrays.core import Array, cast, namespace
from ..._arrays.functions import arange, take_rows
from ..._arrays.memory import spans, stack_rows, tile_size
from ..._arrays.transfer import move
from ..metrics import Metric
from ..segments import Segments, Wanted
from .distances import distances
from .ranking import first_k


def nearest_in_segments(
    X: Array, queries: Array, metric: Metric, segments: Segments, wanted: Wanted
) -> tuple[Array, Array]:
    measure = partial(table, X, queries, metric, segments, wanted._replace(dtype="float64"))
    return rank_lines(measure, first_k, segments, wanted, _lines_at_once(X, segments, wanted))


def distances_in_segments(X: Array, queries: Array, metric: Metric, segments: Segments, dtype: str) -> Array:
    """A line of distances for each query. The segments are all of one size."""
    wanted = Wanted(1, dtype)
    batches = spans(segments.n_lines, _lines_at_once(X, segments, wanted))
    tables = ([table(X, queries, metric, segments, wanted, lines)] for lines in batches)
    return stack_rows(tables, segments.n_lines)[0]


def _lines_at_once(X: Array, segments: Segments, wanted: Wanted) -> int:
    return tile_size(X, bytes_each=64 * segments.width(wanted.k) + 8 * X.shape[1])


def table(
    X: Array, queries: Array, metric: Metric, segments: Segments, wanted: Wanted, lines: slice
) -> Array:
    """Some lines' distances to all the rows of their segments, with infinity where a pair does not count."""
    segment, positions = segments.locate(lines)
    own = segments.chosen(segment)
    facts = move(np.stack([own.first_queries + positions, positions, own.first_rows, own.n_rows], axis=1), X)
    askers, (positions, first_rows, n_rows) = facts[:, 0], (facts[:, at : at + 1] for at in (1, 2, 3))
    xp, columns = namespace(X), arange(segments.width(wanted.k), X)
    counts = columns < n_rows
    rows = xp.where(counts, first_rows + columns, 0)
    if wanted.without_self:
        counts = counts & (columns != positions)
    if wanted.eligible:
        counts = counts & wanted.eligible.for_queries(askers).allows(rows)
    return xp.where(counts, distances(X, take_rows(queries, askers), metric, rows, wanted.dtype), xp.inf)


@np.errstate(over="ignore")
def rank_lines(
    measure: Callable[[slice], Array],
    select: Callable[[Array, int], tuple[Array, Array]],
    segments: Segments,
    wanted: Wanted,
    count: int,
) -> tuple[Array, Array]:
    """The first k of each line of the tables that `measure` gives, `count` lines at a time."""

    def answer(lines: slice) -> tuple[Array, Array]:
        found, positions = select(measure(lines), wanted.k)
        xp = namespace(found)
        return cast(found, wanted.dtype), xp.where(found < xp.inf, positions, -1)

    found, rows = stack_rows(map(answer, spans(segments.n_lines, count)), segments.n_lines)
    return found, rows
