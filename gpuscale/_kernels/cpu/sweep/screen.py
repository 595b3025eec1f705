"""Sharing a sweep out among the threads."""

from collections.abc import Iterator

import numpy as np

from ...._arrays.core import Array
from ...._arrays.memory import HOST, aligned_empty, budget, spans
from ...._arrays.sparse import Csr
from ...contracts import ANY_ROOM, NOBODY, Attempt, Eligible, Pairs, Radius, Room, Triples
from ...metrics import Metric
from ...portable.ranking import collect_pairs, radii_of
from .. import threads
from ..simd import padded
from . import GAP_FORMULAS, PAIR_FORMULAS, packing, pairs, search
from .fractions import TOGETHER

_JOB_QUERIES = 128  # that share one reading of the rows
_JOB_WORK = 2**30  # vector operations in one call of a kernel: about a tenth of a second
_THREAD_WORK = 2**18  # less than this does not pay for waking a thread
_TILE_PAIRS = 2**17  # of a table, which stay in the cache


def sweep(X: Array | Csr, metric: Metric) -> "SweepScreen | None":
    """None where only `distances` is fast, and for Hamming on too many distinct values."""
    if metric.name in PAIR_FORMULAS and metric.name not in GAP_FORMULAS:
        return None
    packed = packing.pack(X, metric)
    return None if packed is None else SweepScreen(X, metric, packed)


def distances(X: Array, queries: Array, metric: Metric, rows: Array | None, dtype: str) -> Array:
    if metric.name in PAIR_FORMULAS:
        return pairs.distances(X, queries, metric, rows, dtype)
    screen = sweep(X, metric) if rows is None else None
    return screen.table(queries, dtype) if screen else NotImplemented


class SweepScreen:
    family = "cpu"

    def __init__(self, X: Array | Csr, metric: Metric, packed: packing.Rows) -> None:
        self._X, self._metric, self._packed = X, metric, packed
        self.speed = 1e10 * (X.shape[1] + 8) / packed.work_each

    def batch_limit(self, k: int) -> int:
        return max(1, budget(HOST) // (64 * k + 128))

    def _jobs(self, n_queries: int) -> list[slice]:
        work = self._X.shape[0] * self._packed.work_each
        workers = int(min(threads.count(), 1 + n_queries * work // _THREAD_WORK))
        most = min(_JOB_QUERIES, max(4 * TOGETHER, int(_JOB_WORK // work)))
        most = min(most, budget(HOST) // (32 * workers * self._X.shape[1]) + 1)  # for their dense copies
        n_jobs = -(-n_queries // most)
        size = -(-n_queries // (n_jobs + -n_jobs % workers))
        return spans(n_queries, size + -size % TOGETHER)

    def _lists(
        self, queries: Array | Csr, k: int, starts: Array, rule: int, keys: Array, labels: Array
    ) -> tuple[Array, Array]:
        """The arguments are those of `search.Job`, for all the queries."""
        found, rows = np.full((starts[-1], k), np.inf), np.full((starts[-1], k), NOBODY)
        keys, labels = np.ascontiguousarray(keys, np.int32), np.ascontiguousarray(labels, np.int32)

        def run(span: slice) -> None:
            first = starts[span.start]
            job = search.Job.pack(
                sides=self._packed.facing(queries[span, :]),
                n_rows=self._X.shape[0],
                n_queries=span.stop - span.start,
                k=k,
                list_starts=starts[span.start : span.stop + 1] - first,
                rule=rule,
                labels=labels,
                keys=keys[first:],
                distances=found[first:],
                rows=rows[first:],
                tops=search.SCRATCH,
                row=self._X.shape[1] if self._metric.takes_nan else 0,
            )
            search.nearest(job.address)

        threads.each(run, self._jobs(queries.shape[0]))
        return found, rows

    def nearest(self, queries: Array | Csr, k: int, effort: int, eligible: Eligible | None = None) -> Attempt:
        starts = np.arange(queries.shape[0] + 1)
        if eligible is None:
            return Attempt(*self._lists(queries, k, starts, search.ANY_ROW, HOST, HOST), None)
        rule = search.SAME_LABEL if eligible.same else search.OTHER_LABEL
        return Attempt(*self._lists(queries, k, starts, rule, eligible.queries, eligible.rows), None)

    def donors(self, queries: Array, askers: Array, columns: Array, k: int) -> tuple[Array, Array]:
        """For each i, the k nearest to queries[askers[i]] of the rows that have columns[i]. Askers ascend."""
        starts = np.searchsorted(askers, np.arange(len(queries) + 1))
        return self._lists(queries, k, starts, search.HAS_COLUMN, columns, HOST)

    def _tiles(self, queries: Array | Csr, n_pairs: int) -> Iterator[tuple[slice, Array]]:
        """Each run of the rows, and its distances to all these queries."""
        runs = spans(self._X.shape[0], padded(n_pairs // queries.shape[0] + 1))
        if self._metric.name in GAP_FORMULAS:
            yield from (
                (run, pairs.distances(self._X[run, :], queries, self._metric, None, "float64"))
                for run in runs
            )
            return
        sides, tops = self._packed.facing(queries), aligned_empty((search.SCRATCH,), "float64")
        tile = aligned_empty((queries.shape[0], padded(runs[0].stop)), "float64")
        for run in runs:
            search.fill_table(sides.address, run.start, run.stop, tile, tops)
            yield run, tile[:, : run.stop - run.start]

    def table(self, queries: Array | Csr, dtype: str) -> Array:
        """Every distance."""
        out = aligned_empty((queries.shape[0], self._X.shape[0]), dtype)

        def fill(span: slice) -> None:
            for run, tile in self._tiles(queries[span, :], _TILE_PAIRS):
                out[span, run] = tile

        threads.each(fill, self._jobs(len(out)))
        return out

    def within(self, queries: Array | Csr, radius: Radius, by_distance: bool, room: Room = ANY_ROOM) -> Pairs:
        count = queries.shape[0]
        return collect_pairs(self._hits(queries, radii_of(HOST, count, radius)), count, by_distance, room)

    def _hits(self, queries: Array | Csr, radii: Array) -> Iterator[Triples]:
        """Each thread takes one tile at a time, which bounds the memory that their hits take."""
        n_pairs = min(4 * _TILE_PAIRS, budget(HOST) // (256 * threads.count()))

        def of(span: slice) -> Iterator[Triples]:
            for run, tile in self._tiles(queries[span, :], n_pairs):
                askers, rows = np.divmod(np.flatnonzero(tile <= radii[span, None]), tile.shape[1])
                yield askers + span.start, rows + run.start, tile[askers, rows]

        jobs = self._jobs(queries.shape[0])
        for some in spans(len(jobs), threads.count()):
            working = list(map(of, jobs[some]))
            while parts := list(filter(None, threads.each(lambda each: next(each, None), working))):
                yield from parts
