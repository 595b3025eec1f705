"""The sweep's two kernels: keeping the nearest rows, and writing down every distance."""

import numpy as np

from ...._arrays.core import Array
from ...contracts import FEW_ROUNDINGS, UNDERFLOW, float64_error
from ..heap import precedes, put_in_order, replace_worst
from ..jit import inlined, kernel, routine
from ..pointers import FLOATS, INT, INTS, WORDS, Pointer, Record, Struct, at
from ..simd import WIDTH, at_most, load, lowest_bit, splat, store
from .fractions import GAPS, RUN, TOGETHER, fill_fractions, open_sides
from .pairs import across_gaps

ANY_ROW, SAME_LABEL, OTHER_LABEL, HAS_COLUMN = range(4)  # which rows a list may hold
SCRATCH = 2 * TOGETHER * RUN + WIDTH  # a vector may start at the last place
_ALL = 2**WIDTH - 1

# A query has one list of nearest rows or, to fill in its gaps, one for each missing column.
Job = Struct(
    "SweepJob",
    sides=INT,
    n_rows=INT,
    n_queries=INT,
    k=INT,
    list_starts=INTS,  # for each query
    rule=INT,
    labels=WORDS,  # for each row
    keys=WORDS,  # for each list, its query's label or its column
    distances=FLOATS,  # (lists, k), which start as infinity
    rows=INTS,  # and as NOBODY
    tops=FLOATS,
    row=FLOATS,
)
_open_job = Job.open
_float64_error = inlined(float64_error)


@inlined
def gap_limit(distance: float, features: int) -> float:
    """A nan_euclidean pair nearer than this distance has a fraction below the limit, however it is summed."""
    return distance * distance / features * (1 + _float64_error(features)) + UNDERFLOW if distance else 0.0


@inlined
def _limit(sides: Record, distance: float) -> float:
    """A later row loses a tie. So for exact counts the limit is just below, and ties cost nothing."""
    return gap_limit(distance, sides.features) if sides.kind == GAPS else distance * (1 - FEW_ROUNDINGS)


@inlined
def _row_in_panel(sides: Record, row: int) -> Pointer:
    """Its values lie WIDTH apart."""
    return at(sides.values, (row & -WIDTH) * sides.features + (row & WIDTH - 1))


@inlined
def _may_hold(job: Record, line: int, row: int) -> bool:
    if job.rule == ANY_ROW:
        return True
    if job.rule == HAS_COLUMN:
        return not np.isnan(_row_in_panel(open_sides(job.sides), row)[WIDTH * job.keys[line]])
    return (job.labels[row] >= 0) & ((job.labels[row] == job.keys[line]) == (job.rule == SAME_LABEL))


@routine
def _offer(job: Record, query: int, line: int, row: int, top: float, bottom: float) -> None:
    sides, distance = open_sides(job.sides), top / bottom
    if bottom == 0:  # the rows share no feature
        distance = np.inf
    elif sides.kind == GAPS:
        values, features = _row_in_panel(sides, row), sides.features
        for feature in range(features):
            job.row[feature] = values[WIDTH * feature]
        distance = across_gaps(at(sides.query_values, query * features), job.row, features, bottom)
    best, rows = at(job.distances, line * job.k), at(job.rows, line * job.k)
    if precedes(distance, row, best[0], rows[0]):
        replace_worst(best, rows, job.k, distance, row)


@routine
def _next_below(tops: Pointer, place: int, count: int, limit: float) -> int:
    """The first place from this one on whose fraction is below the limit, or `count` or more."""
    while place < count:
        # Put this way round, an infinite limit times a bottom of 0 is a hit.
        hits = at_most(splat(limit) * load(tops, TOGETHER * RUN + place), load(tops, place)) ^ _ALL
        if hits:
            return place + lowest_bit(hits)
        place += WIDTH
    return place


@inlined
def _look_through(job: Record, query: int, line: int, first: int, count: int, tops: Pointer) -> None:
    sides, worst = open_sides(job.sides), at(job.distances, line * job.k)
    limit = _limit(sides, worst[0])
    place = _next_below(tops, 0, count, limit)
    while place < count:
        if _may_hold(job, line, first + place):
            _offer(job, query, line, first + place, tops[place], tops[TOGETHER * RUN + place])
            limit = _limit(sides, worst[0])
        place = _next_below(tops, place + 1, count, limit)


@kernel
def nearest(address: int) -> None:
    job = _open_job(address)
    for first in range(0, job.n_rows, RUN):
        count = min(RUN, job.n_rows - first)
        for top in range(0, job.n_queries, TOGETHER):
            members = min(TOGETHER, job.n_queries - top)
            fill_fractions(open_sides(job.sides), top, members, first, count, job.tops)
            for query in range(top, top + members):
                for line in range(job.list_starts[query], job.list_starts[query + 1]):
                    _look_through(job, query, line, first, count, at(job.tops, (query - top) * RUN))
    for line in range(job.list_starts[job.n_queries]):
        put_in_order(at(job.distances, line * job.k), at(job.rows, line * job.k), job.k)


@kernel
def fill_table(sides: int, start: int, stop: int, out: Array, tops: Array) -> None:
    """The counted distances to the rows from `start`, which begins a panel. `out` is padded to whole ones."""
    for first in range(start, stop, RUN):
        count = min(RUN, stop - first)
        for top in range(0, len(out), TOGETHER):
            members = min(TOGETHER, len(out) - top)
            fill_fractions(open_sides(sides), top, members, first, count, at(tops, 0))
            for member in range(members):
                line = at(out, (top + member) * out.shape[1] + first - start)
                for place in range(0, count, WIDTH):
                    cell = member * RUN + place
                    store(line, place, load(tops, cell) / load(tops, TOGETHER * RUN + cell))
