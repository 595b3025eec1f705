"""The nearest rows within each of many small segments, with no index.

A segment's rows are prepared once and stay in the cache. `shortlist.py` picks a little over k of them for
each query, and those get their exact distances.
"""

from itertools import pairwise

import numpy as np

from ..._arrays.core import Array
from ..._arrays.memory import aligned_empty
from ..metrics import Metric
from ..segments import SCREENED, Segments, Wanted
from . import shortlist, threads
from .distances import distances_in_segments
from .formulas import measure, measures_singly
from .jit import inlined, kernel, routine
from .pointers import FLOAT32S, FLOATS, INT, INTS, WORDS, Pointer, Record, Struct, at
from .rows import FORMULAS, INNER_PRODUCT, as_matrix, copy_row, is_readable, open_matrix, prepare, to_block
from .shortlist import GEOMETRIES, MOST_FEATURES, TOGETHER, UNSCREENED, Shortlist
from .simd import WIDTH, if_less, load, padded, splat, store
from .singles import COUNT

__all__ = ["distances_in_segments", "nearest_in_segments"]

_SURPLUS = 32  # rows that may wait beyond 2k before they are ranked and cut to k
_RANKING_WORK = 500  # for each neighbour, in rows x features
_THREAD_WORK = 2e6  # less than this does not pay for waking a thread
_JOB_WORK = 2e9  # in one call of the kernel: a fraction of a second

_Job = Struct(
    "SegmentJob",
    rows=INT,
    queries=INT,
    screen=INT,
    segments=INTS,  # [segment][field of Segments]
    k=INT,
    without_self=INT,
    row_labels=WORDS,
    query_labels=WORDS,
    wide=FLOATS,  # the distances, if they are float64
    narrow=FLOAT32S,
    is_wide=INT,
    out_rows=INTS,
    prepared=FLOATS,  # the segment's rows
    asked=FLOATS,  # a query for each lane
    candidates=INTS,
    spare=FLOATS,
    block=FLOATS,
    # The rows that are still in the race, their distances, and room to rank them.
    held=INTS,
    keys=FLOATS,
    ranked_rows=INTS,
    ranked_keys=FLOATS,
    ranks=FLOATS,
    ties=INTS,
)
_open_job, _open_screen = _Job.open, Shortlist.open


def nearest_in_segments(
    X: Array, queries: Array, metric: Metric, segments: Segments, wanted: Wanted
) -> tuple[Array, Array]:
    if metric.name not in FORMULAS or not is_readable(X, queries):
        return NotImplemented
    k, eligible, n_features = wanted.k, wanted.eligible, X.shape[1]
    ends = segments.n_queries.cumsum()
    distances, rows = (aligned_empty((int(ends[-1]), k), dtype) for dtype in (wanted.dtype, "int64"))
    width, longest, room = padded(n_features), int(segments.n_rows.max()) + TOGETHER, 2 * (k + _SURPLUS)
    geometry = SCREENED.get(metric.name) if n_features <= MOST_FEATURES else None
    labels = [np.ascontiguousarray(each, np.int32) for each in eligible[:2]] if eligible else [0, 0]
    shared = {
        "rows": as_matrix(X, metric),
        "queries": as_matrix(queries, metric),
        "segments": np.array(segments, np.int64).T.copy(),
        **dict(zip(("row_labels", "query_labels"), labels, strict=True)),
        **dict.fromkeys(("wide", "narrow"), distances),
        **dict.fromkeys(("spare", "block"), WIDTH * width),
        **dict.fromkeys(("held", "keys", "ranked_rows", "ranked_keys", "ranks", "ties"), room),
    }

    def search(lines: tuple[int, int]) -> None:
        screen = Shortlist.pack(
            geometry=GEOMETRIES.index(geometry),
            centre=width,
            largest=0.0,
            rows=longest * width,
            queries=np.zeros(COUNT * width, np.float32),  # spare lanes must not hold slow subnormals
            is_filtered=eligible is not None,
            same=eligible is not None and eligible.same,
            best=(k + 1) * COUNT,
            hands=TOGETHER * (k + 2) * COUNT,
            **dict.fromkeys(("biases", "row_labels", "hits"), longest),
            **dict.fromkeys(("sizes", "query_labels", "counts"), COUNT),
            **dict.fromkeys(("scores", "listed"), longest * COUNT),
        )
        job = _Job.pack(
            **shared,
            screen=screen,
            k=k,
            without_self=wanted.without_self,
            is_wide=wanted.dtype == "float64",
            out_rows=rows,
            prepared=longest * width,
            asked=COUNT * width,
            candidates=longest,
        )
        segment = int(ends.searchsorted(lines[0], "right"))
        _search(job.address, segment, int(ends[segment] - segments.n_queries[segment]), *lines)

    each_query = segments.n_rows * (n_features + 8.0) * (1 if geometry else 30) + _RANKING_WORK * k
    threads.each(search, _shares(ends, (each_query * segments.n_queries).cumsum()))
    return distances, rows


def _shares(ends: Array, work: Array) -> list[tuple[int, int]]:
    """Runs of lines with equal work, given the lines and the work up to the end of each segment."""
    if work[-1] < 2 * _THREAD_WORK:
        return [(0, int(ends[-1]))]
    count = int(max(work[-1] // _JOB_WORK, min(2 * threads.count(), work[-1] // _THREAD_WORK)))
    cuts = np.interp(np.arange(1, count) * work[-1] / count, np.append(0, work), np.append(0, ends))
    return list(pairwise(sorted({0, *map(int, cuts), int(ends[-1])})))


@routine
def _rank(job: Record, count: int) -> None:
    """Orders the held rows by counting the smaller keys. Equal keys keep their order, that of the rows."""
    keys, ranks, ties = job.keys, job.ranks, job.ties
    for first in range(0, count, WIDTH):
        own, smaller = load(keys, first), splat(0.0)
        for rival in range(count):
            smaller = if_less(splat(keys[rival]), own, smaller + splat(1.0), smaller)
        store(ranks, first, smaller)
    for rank in range(count):
        ties[rank] = 0
    for place in range(count):
        rank = int(ranks[place])
        job.ranked_keys[rank + ties[rank]], job.ranked_rows[rank + ties[rank]] = keys[place], job.held[place]
        ties[rank] += 1


@inlined
def _measure(job: Record, X: Record, query: Pointer, rows: Pointer, count: int) -> None:
    """The distances to up to eight of the segment's rows, into `ranks`, which is idle meanwhile."""
    if measures_singly(X):
        for lane in range(count):
            measure(X, query, at(job.prepared, rows[lane] * X.padded), True, job.spare)
            job.ranks[lane] = job.spare[0]
        return
    for lane in range(WIDTH):
        row = rows[min(lane, count - 1)]
        copy_row(at(job.prepared, row * X.padded), X.padded, at(job.spare, lane * X.padded))
    to_block(job.spare, X.padded, job.block)
    measure(X, query, job.block, False, job.ranks)


@routine
def _answer(job: Record, X: Record, query: Pointer, n_candidates: int, line: int) -> None:
    k, held, keys, count, worst = job.k, job.held, job.keys, 0, np.inf
    for first in range(0, n_candidates, WIDTH):
        rows, lanes = at(job.candidates, first), min(WIDTH, n_candidates - first)
        _measure(job, X, query, rows, lanes)
        for lane in range(lanes):
            keys[count], held[count] = job.ranks[lane], rows[lane]
            count += job.ranks[lane] < worst  # a later row loses a tie
        if count >= 2 * k + _SURPLUS:
            _rank(job, count)
            for place in range(k):
                keys[place], held[place] = job.ranked_keys[place], job.ranked_rows[place]
            count, worst = k, keys[k - 1]
            if worst == 0 and X.formula != INNER_PRODUCT:  # as among the points that pad a cloud
                break
    _rank(job, count)
    for place in range(count, k):
        job.ranked_keys[place], job.ranked_rows[place] = np.inf, -1
    for place in range(k):
        job.out_rows[line * k + place] = job.ranked_rows[place]
        if job.is_wide:
            job.wide[line * k + place] = job.ranked_keys[place]
        else:
            job.narrow[line * k + place] = job.ranked_keys[place]


@inlined
def _candidates(job: Record, screen: Record, screens: bool, n_rows: int, lane: int, own_row: int) -> int:
    """The screen lists every row when it can prove nothing, so this too applies the filter."""
    count = 0
    for place in range(screen.counts[lane] if screens else n_rows):
        row = np.int64(screen.listed[place * COUNT + lane]) if screens else place
        counts = row != own_row
        if screen.is_filtered:
            label = screen.row_labels[row]
            counts &= (label >= 0) & ((label == screen.query_labels[lane]) == screen.same)
        job.candidates[count] = row
        count += counts
    return count


@routine
def _search_segment(job: Record, segment: Pointer, first_line: int, start: int, stop: int) -> None:
    """Answers the segment's queries from `start` to `stop`."""
    X, queries, screen = open_matrix(job.rows), open_matrix(job.queries), _open_screen(job.screen)
    first_row, n_rows, first_query = segment[0], segment[1], segment[2]
    for row in range(n_rows):
        prepare(X, first_row + row, at(job.prepared, row * X.padded))
        if screen.is_filtered:
            screen.row_labels[row] = job.row_labels[first_row + row]
    k = job.k + job.without_self  # for the screen, a query's own row is one more neighbour
    screens = screen.geometry != UNSCREENED and n_rows > k
    if screens:
        shortlist.take_rows(screen, X, job.prepared, n_rows)
    for top in range(start, stop, COUNT):
        lanes = min(COUNT, stop - top)
        for lane in range(lanes):
            prepare(queries, first_query + top + lane, at(job.asked, lane * X.padded))
            if screen.is_filtered:
                screen.query_labels[lane] = job.query_labels[first_query + top + lane]
            if screens:
                shortlist.take_query(screen, X, at(job.asked, lane * X.padded), lane)
        if screens:
            shortlist.list_rows(screen, X, n_rows, lanes, k)
        for lane in range(lanes):
            count = _candidates(job, screen, screens, n_rows, lane, top + lane if job.without_self else -1)
            _answer(job, X, at(job.asked, lane * X.padded), count, first_line + top + lane)


@kernel
def _search(address: int, number: int, first_line: int, top: int, bottom: int) -> None:
    """Fills the lines from `top` to `bottom`. The segment of that `number` starts at `first_line`."""
    job = _open_job(address)
    while first_line < bottom:
        segment = at(job.segments, 4 * number)
        n_queries = segment[3]
        if n_queries:
            start, stop = max(0, top - first_line), min(n_queries, bottom - first_line)
            _search_segment(job, segment, first_line, start, stop)
        number, first_line = number + 1, first_line + n_queries
