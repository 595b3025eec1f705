"""The CPU search: a tree of 16-bit leaves, screened, re-ranked and proven in one kernel."""

from itertools import pairwise, product

import numpy as np

from ..._arrays.core import Array
from ..._arrays.memory import budget, spans
from ..contracts import Attempt, Pairs
from ..metrics import Metric
from ..portable.ranking import rank
from . import panels, threads, tree
from .candidates import Job
from .jit import kernel
from .pointers import Packed, at
from .rows import FORMULAS, as_matrix, is_readable
from .simd import WIDTH, padded
from .sorting import sort_pairs
from .tile import PANEL_ROWS, QUERIES
from .traversal import find_homes, search

# Few features let boxes exclude most leaves, so leaves are small. With many, a leaf only has to outweigh
# rounding each query for it.
_LEAF_SIZES = {4: 128, 6: 256, 12: 512, 24: 2048}
_LARGEST_LEAF = 4096
_JOB_WORK = 1e10  # queries x rows x features in one call of the kernel: a fraction of a second
_THREAD_WORK = 2e6  # less than this does not pay for waking a thread


def screen(X: Array, metric: Metric, largest: float) -> "CpuScreen":
    return CpuScreen(X, metric) if metric.name in FORMULAS and is_readable(X) else NotImplemented


class CpuScreen:
    family = "cpu"

    def __init__(self, X: Array, metric: Metric) -> None:
        self._X, self._metric = X, metric
        self.speed = 6e10 if metric.geometry else 2e9
        n_rows, n_features = X.shape
        leaf_size = next((size for most, size in _LEAF_SIZES.items() if n_features <= most), _LARGEST_LEAF)
        self._rows = as_matrix(X, metric)
        self._tree = tree.grow(self._rows, n_rows, n_features, leaf_size)
        self._index = panels.pack(self._rows, self._tree, n_features, metric)

    def batch_limit(self, k: int) -> int:
        return max(1, budget(self._X) // (64 * k + 128))

    def nearest(self, queries: Array, k: int, effort: int) -> Attempt:
        plan = _Plan(self, queries, k)
        shape = (len(plan.parts), len(queries), k)
        distances, rows = np.empty(shape), np.empty(shape, np.int64)

        def run(item: tuple[slice, int]) -> None:
            chunk, part = item
            job = plan.job(chunk, part, 0.0, distances[part], rows[part], rows, 0)
            search(job.address)

        threads.each(run, list(product(plan.chunks, range(len(plan.parts)))))
        if len(plan.parts) == 1:
            return Attempt(distances[0], rows[0], None)
        return Attempt(*rank(np.hstack(list(distances)), np.hstack(list(rows)), k), None)

    def within(self, queries: Array, radius: float, by_distance: bool) -> Pairs:
        plan = _Plan(self, queries, 0)
        expected = [2**16]

        def run(item: tuple[slice, int]) -> tuple[Array, Array, Array]:
            while True:
                room = 2 * max(expected)
                distances, rows, askers = np.empty(room), np.empty(room, np.int64), np.empty(room, np.int64)
                job = plan.job(*item, radius, distances, rows, askers, room)
                expected.append(count := search(job.address))
                if count <= room:
                    return distances[:count].copy(), rows[:count].copy(), askers[:count].copy()

        found = threads.each(run, list(product(plan.chunks, range(len(plan.parts)))))
        counts = np.zeros(len(queries), np.int64)
        for _, _, askers in found:
            _count(askers, counts)
        ends = np.cumsum(counts) - counts
        distances, rows = np.empty(counts.sum()), np.empty(counts.sum(), np.int64)

        def arrange(chunk: int) -> None:
            for part in found[chunk * len(plan.parts) : (chunk + 1) * len(plan.parts)]:
                _scatter(*part, ends, distances, rows)
            numbers = plan.numbers[plan.chunks[chunk]]
            _sort_each(
                numbers, ends, counts, by_distance, distances, rows, *_spares(int(counts[numbers].max()))
            )

        threads.each(arrange, range(len(plan.chunks)))
        return Pairs(counts, rows, distances)


def _spares(count: int) -> tuple[Array, Array, Array]:
    return np.empty(count), np.empty(count, np.int64), np.empty(count)


class _Plan:
    """How one batch is shared out: chunks of nearby queries and, if those are too few, parts of the rows."""

    def __init__(self, screen: CpuScreen, queries: Array, k: int) -> None:
        X, self._screen, self._k = screen._X, screen, k
        queries = queries if is_readable(queries) else queries.astype(np.float32)
        self._queries = as_matrix(queries, screen._metric)
        self._width, self._capacity = padded(X.shape[1]), padded(2 * k + 32)
        self._depth = len(screen._tree.levels) + 2
        n_queries, n_rows = len(queries), len(X)
        homes = np.empty(n_queries, np.int64)

        def locate(span: slice) -> None:
            find_homes(
                screen._index.address,
                self._queries.address,
                k,
                span.start,
                span.stop,
                homes,
                np.empty(self._width),
            )

        threads.each(locate, spans(n_queries, 2**20 // (self._width + 64)))
        self.numbers = np.argsort(screen._tree.start[homes]) if n_queries > 1 else np.zeros(1, np.int64)
        self._homes = homes[self.numbers]
        work = n_rows * (X.shape[1] + 8) * 6e10 / screen.speed
        workers = int(min(threads.count(), 1 + n_queries * (work + 5e4 * k) // _THREAD_WORK))
        slot_bytes = 8 * k + 16 * self._capacity + 10 * self._width + 8 * self._depth
        most = min(512, max(8 * QUERIES, _JOB_WORK // work), max(1, budget(X) // (2 * workers * slot_bytes)))
        n_parts = (
            workers
            if n_queries < 2 * QUERIES * workers and work > _THREAD_WORK and 8 * k * workers < n_rows
            else 1
        )
        sharers = workers // n_parts
        n_chunks = -(-n_queries // int(most))
        size = -(-n_queries // (n_chunks + -n_chunks % sharers))
        self.chunks = spans(n_queries, size + -size % QUERIES if size > QUERIES else size)
        self.parts = list(pairwise(n_rows * part // n_parts for part in range(n_parts + 1)))

    def job(
        self, chunk: slice, part: int, radius: float, distances: Array, rows: Array, askers: Array, room: int
    ) -> Packed:
        slots, width, capacity = chunk.stop - chunk.start, self._width, self._capacity
        return Job.pack(
            index=self._screen._index,
            rows=self._screen._rows,
            queries=self._queries,
            numbers=self.numbers[chunk],
            homes=self._homes[chunk],
            n_slots=slots,
            first=self.parts[part][0],
            last=self.parts[part][1],
            k=self._k,
            radius=radius,
            out_distances=distances,
            out_rows=rows,
            out_queries=askers,
            room=room,
            n_out=0,
            capacity=capacity,
            heaps=slots * (self._k + 1),
            lowers=slots * capacity,
            held=slots * capacity,
            embedded=slots * width,
            rounded=slots * width,
            **dict.fromkeys(("n_held", "ceilings", "bases", "slacks", "factors", "limits"), slots),
            active=slots * self._depth,
            stack=6 * self._depth,
            scores=QUERIES * PANEL_ROWS,
            hits=QUERIES,
            query=width,
            spare=2 * width,
            block=2 * WIDTH * width,
            spare_keys=capacity,
            spare_rows=capacity,
        )


@kernel
def _count(askers: Array, counts: Array) -> None:
    for pair in range(len(askers)):
        counts[askers[pair]] += 1


@kernel
def _scatter(
    distances: Array, rows: Array, askers: Array, ends: Array, all_distances: Array, all_rows: Array
) -> None:
    for pair in range(len(askers)):
        place = ends[askers[pair]]
        all_distances[place], all_rows[place], ends[askers[pair]] = distances[pair], rows[pair], place + 1


@kernel
def _sort_each(
    numbers: Array,
    ends: Array,
    counts: Array,
    by_distance: bool,
    distances: Array,
    rows: Array,
    spare_keys: Array,
    spare_rows: Array,
    keys: Array,
) -> None:
    for query in numbers:
        count = counts[query]
        found, held = at(distances, ends[query] - count), at(rows, ends[query] - count)
        if by_distance:
            sort_pairs(found, held, count, at(spare_keys, 0), at(spare_rows, 0))
            continue
        for place in range(count):  # the rows become the keys, and carry along where each distance is
            keys[place], held[place] = held[place], place
        sort_pairs(at(keys, 0), held, count, at(spare_keys, 0), at(spare_rows, 0))
        for place in range(count):
            spare_keys[place] = found[held[place]]
        for place in range(count):
            found[place], held[place] = spare_keys[place], keys[place]
