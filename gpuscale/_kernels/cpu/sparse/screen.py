"""The search among sparse rows: bound a run of rows, then work out the distances that are left open."""

import math
from collections.abc import Iterator

import numpy as np

from ...._arrays.core import Array
from ...._arrays.functions import SUM_LANES
from ...._arrays.memory import aligned_empty, budget, spans
from ...._arrays.sparse import Csr
from ...contracts import ANY_ROOM, NOBODY, UNDERFLOW, Attempt, Eligible, Pairs, Radius, Room, Triples
from ...metrics import Metric
from ...portable.ranking import collect_pairs
from .. import threads
from ..heap import precedes, put_in_order, replace_worst
from ..jit import inlined, kernel, routine
from ..pointers import Pointer, Record, at
from ..search.filtering import UNFILTERED, allows, labels_of, open_labels
from ..simd import WIDTH, at_most, load, lowest_bit, splat
from .bounds import InvertedIndex, lower_bounds, open_sweep
from .rows import EUCLIDEAN, PreparedRows, distance, open_rows

_RUN = 2**15  # rows whose bounds stay in the cache
_JOB_PAIRS = 2**24  # in one call of a kernel: a small fraction of a second


class SparseScreen:
    family, speed = "cpu", 1e10

    def __init__(self, X: Csr, metric: Metric) -> None:
        self._index, self._n_rows = InvertedIndex(X, metric.name), X.shape[0]

    def batch_limit(self, k: int) -> int:
        return max(1, budget(self._index.rows.values) // (32 * k + 64 * self._index.rows.longest))

    def _scratch(self) -> tuple[Array, Array]:
        return np.empty(min(self._n_rows, _RUN) + WIDTH), np.empty(SUM_LANES)

    def nearest(self, queries: Csr, k: int, effort: int, eligible: Eligible | None = None) -> Attempt:
        sweep, count = self._index.sweep(queries), queries.shape[0]
        distances, rows = np.empty((count, k)), np.empty((count, k), np.int64)
        labels = labels_of(eligible)

        def search(span: slice) -> None:
            seeds = np.empty(k), np.empty(k, np.int64)
            _nearest(
                sweep.address,
                labels.address,
                self._n_rows,
                span.start,
                distances[span],
                rows[span],
                *seeds,
                *self._scratch(),
            )

        step = min(_JOB_PAIRS // (self._n_rows + 1000 * k), -(-count // threads.count()))
        threads.each(search, spans(count, step))
        return Attempt(distances, rows, None)

    def within(self, queries: Csr, radius: Radius, by_distance: bool, room: Room = ANY_ROOM) -> Pairs:
        count = queries.shape[0]
        return collect_pairs(
            self._hits(queries, np.full(count, radius, np.float64)), count, by_distance, room
        )

    def _hits(self, queries: Csr, radii: Array) -> Iterator[Triples]:
        sweep, count = self._index.sweep(queries), queries.shape[0]
        room, n_runs = 2 * min(self._n_rows, _RUN) + 1024, -(-self._n_rows // _RUN)

        def search(jobs: slice) -> tuple[slice, Triples]:
            found = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room)
            done, n = _within(
                sweep.address, self._n_rows, jobs.start, jobs.stop, radii, *found, *self._scratch()
            )
            return slice(done, jobs.stop), (found[0][:n].copy(), found[1][:n].copy(), found[2][:n].copy())

        # Cut only between queries, so that each query's rows come in order.
        waiting = spans(count * n_runs, max(1, _JOB_PAIRS // 4 // self._n_rows) * n_runs)[::-1]
        while waiting:  # a few at a time, which bounds the memory that their hits take
            for rest, found in threads.each(search, [waiting.pop() for _ in waiting[: threads.count()]]):
                waiting += [rest] * (rest.start < rest.stop)
                yield found


screen = SparseScreen


def distances(X: Csr, queries: Csr, metric: Metric, dtype: str) -> Array:
    rows, asked = PreparedRows(X, metric.name), PreparedRows(queries, metric.name)
    out = aligned_empty((queries.shape[0], X.shape[0]), dtype)

    def fill(span: slice) -> None:
        found = np.empty(out[span].shape)
        _all_distances(rows.packed.address, asked.packed.address, span.start, found, np.empty(SUM_LANES))
        out[span] = found

    threads.each(fill, spans(len(out), 2**18 // X.shape[0]))
    return out


@kernel
def _all_distances(rows: int, queries: int, first_query: int, out: Array, lanes: Array) -> None:
    for line in range(out.shape[0]):
        for row in range(out.shape[1]):
            out[line, row] = distance(
                open_rows(rows), row, open_rows(queries), first_query + line, at(lanes, 0)
            )


@inlined
def _limit(X: Record, reach: float) -> float:
    """No bound above this belongs to a distance within reach. The margin covers a root and a square."""
    return reach * reach * (1 + 2.0**-50) + UNDERFLOW if X.formula == EUCLIDEAN else reach


@routine
def _next_at_most(bounds: Pointer, place: int, count: int, limit: float) -> int:
    """The first place from this one on whose bound is at most the limit, or `count` or more."""
    while place < count:
        found = at_most(load(bounds, place), splat(limit))
        if found != 0:
            return place + lowest_bit(found)
        place += WIDTH
    return place


@routine
def _lowest(bounds: Pointer, count: int, limit: float, keys: Pointer, places: Pointer, k: int) -> None:
    """Fills a heap with the k lowest bounds below the limit, as far as there are so many."""
    for slot in range(k):
        keys[slot], places[slot] = limit, NOBODY
    place = _next_at_most(bounds, 0, count, limit)
    while place < count:
        if bounds[place] < keys[0]:
            replace_worst(keys, places, k, bounds[place], place)
        place = _next_at_most(bounds, place + 1, count, np.nextafter(keys[0], -np.inf))


@routine
def _offer(
    sweep: Record, query: int, row: int, bound: float, best: Pointer, rows: Pointer, k: int, lanes: Pointer
) -> None:
    X = open_rows(sweep.rows)
    if precedes(math.sqrt(max(bound, 0.0)) if X.formula == EUCLIDEAN else bound, row, best[0], rows[0]):
        exact = distance(X, row, open_rows(sweep.queries), query, lanes)
        if precedes(exact, row, best[0], rows[0]):
            replace_worst(best, rows, k, exact, row)


@kernel
def _nearest(
    address: int, labelled: int, n_rows: int, first_query: int, all_distances: Array, all_rows: Array,
    seed_bounds: Array, seed_places: Array, scratch: Array, spare: Array,
) -> None:  # fmt: skip
    sweep, labels, k = open_sweep(address), open_labels(labelled), len(seed_bounds)
    X, bounds, lanes = open_rows(sweep.rows), at(scratch, 0), at(spare, 0)
    for line in range(len(all_rows)):
        query, best, rows = first_query + line, at(all_distances, line * k), at(all_rows, line * k)
        for slot in range(k):
            best[slot], rows[slot] = np.inf, NOBODY
        for first in range(0, n_rows, _RUN):
            count = min(_RUN, n_rows - first)
            lower_bounds(sweep, query, first, first + count, bounds)
            for place in range(0 if labels.match == UNFILTERED else count):  # NaN is under no limit
                bounds[place] = (
                    bounds[place] if allows(labels, labels.of_rows[first + place], query) else np.nan
                )
            # The k lowest bounds go first. They are nearly always the answer, and rule out the rest.
            _lowest(bounds, count, _limit(X, best[0]), at(seed_bounds, 0), at(seed_places, 0), k)
            for seed in seed_places:
                if seed != NOBODY:
                    _offer(sweep, query, first + seed, bounds[seed], best, rows, k, lanes)
                    bounds[seed] = np.nan
            place = _next_at_most(bounds, 0, count, _limit(X, best[0]))
            while place < count:
                _offer(sweep, query, first + place, bounds[place], best, rows, k, lanes)
                place = _next_at_most(bounds, place + 1, count, _limit(X, best[0]))
        put_in_order(best, rows, k)


@kernel
def _within(
    address: int, n_rows: int, first_job: int, last_job: int, radii: Array,
    askers: Array, rows: Array, found: Array, scratch: Array, spare: Array,
) -> tuple[int, int]:  # fmt: skip
    """A job is one query against one run of rows. Returns the first job left undone, and a count of hits."""
    sweep, bounds, n_runs, n_hits = open_sweep(address), at(scratch, 0), -(-n_rows // _RUN), 0
    X, queries = open_rows(sweep.rows), open_rows(sweep.queries)
    for job in range(first_job, last_job):
        query, first = job // n_runs, job % n_runs * _RUN
        count, limit = min(_RUN, n_rows - first), _limit(X, radii[query])
        if n_hits + count > len(rows):
            return job, n_hits
        lower_bounds(sweep, query, first, first + count, bounds)
        place = _next_at_most(bounds, 0, count, limit)
        while place < count:
            askers[n_hits], rows[n_hits] = query, first + place
            found[n_hits] = distance(X, first + place, queries, query, at(spare, 0))
            n_hits += found[n_hits] <= radii[query]
            place = _next_at_most(bounds, place + 1, count, limit)
    return last_job, n_hits
