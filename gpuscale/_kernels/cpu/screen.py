"""The CPU search: a tree of 8-bit or 16-bit leaves, screened, re-ranked and proven in one kernel."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise, product
from typing import Any

import numpy as np

from ..._arrays.core import Array
from ..._arrays.memory import budget, spans
from ..contracts import ANY_ROOM, Attempt, Pairs, Radius, Room, Triples
from ..metrics import Metric, is_whole_power
from ..portable.ranking import radii_of, rank
from . import panels, threads, tree
from .candidates import Job
from .jit import kernel
from .pointers import Packed, at
from .rows import FORMULAS, as_matrix, is_readable
from .simd import WIDTH, padded
from .sorting import sort_pairs
from .tile import HAS_BYTE_PRODUCT, PANEL_ROWS, QUERIES
from .traversal import find_homes, search

# Few features let boxes exclude most leaves, so leaves are small. With many, a leaf only has to outweigh
# rounding each query for it.
_LEAF_SIZES = {6: 256, 12: 512, 24: 2048}
_LARGEST_LEAF = 4096
_FEWEST_COARSE = 13  # features; with fewer, boxes do more than narrower integers
_MOST_TRACKED = 32  # keeping k bounds sorted takes time in k
_MOST_SLOTS = 510
_CACHED = 2**23  # bytes of a job's slots
_JOB_WORK = 1e10  # queries x rows x features in one call of the kernel: a fraction of a second
_FIRST_ROOM = 2**17  # pairs that a job can store while nothing is known of the density
_THREAD_WORK = 2e6  # less than this does not pay for waking a thread


def screen(X: Array, metric: Metric, largest: float) -> "CpuScreen":
    return CpuScreen(X, metric) if metric.name in FORMULAS and is_readable(X) else NotImplemented


def _coarse_allowance(n_rows: int, n_features: int) -> int:
    """The exact distances for each query that 8 bits pay for, against 16. It is 0 if they gain too little."""
    cycles_saved, cycles_each = n_rows * n_features / 50, 1.5 * n_features + 100
    allowance = int(cycles_saved / cycles_each)
    return allowance if allowance >= 24 and n_features >= _FEWEST_COARSE else 0


class CpuScreen:
    family = "cpu"

    def __init__(self, X: Array, metric: Metric) -> None:
        self.X, self.metric = X, metric
        n_rows, n_features = X.shape
        leaf_size = next((size for most, size in _LEAF_SIZES.items() if n_features <= most), _LARGEST_LEAF)
        self.speed = (6e10 if metric.geometry else 2e9) * (max(1, n_rows / 2**14) if n_features <= 4 else 1)
        self.rows = as_matrix(X, metric)
        self.tree = tree.grow(self.rows, n_rows, n_features, leaf_size if n_rows > 512 else n_rows)
        suited = HAS_BYTE_PRODUCT and metric.geometry in ("euclidean", "dot")
        self._allowance = _coarse_allowance(n_rows, n_features) if suited else 0
        self._too_coarse: set[int] = set()  # the values of k that ran out of allowance
        self._indexes: dict[bool, Packed] = {}
        self.index(coarse=self._allowance > 0)

    def index(self, coarse: bool) -> Packed:
        if coarse not in self._indexes:
            self._indexes[coarse] = panels.pack(self.rows, self.tree, self.X.shape[1], self.metric, coarse)
        return self._indexes[coarse]

    def batch_limit(self, k: int) -> int:
        return max(1, budget(self.X) // (64 * k + 128))

    def _run(
        self, queries: Array, k: int, work: Callable[["_Plan", slice, int], Any]
    ) -> tuple["_Plan", list[Any]]:
        """work(plan, chunk, part) for every chunk and part. It gives None if 8 bits proved too coarse."""
        coarse = self._allowance > k and k not in self._too_coarse
        plan = _Plan(self, queries, k, self._allowance + 3 * k if coarse else None)

        def attempt(item: tuple[slice, int]) -> Any:
            found = None if coarse and k in self._too_coarse else work(plan, *item)
            if found is None:
                self._too_coarse.add(k)
            return found

        found = threads.each(attempt, list(product(plan.chunks, range(len(plan.parts)))))
        return self._run(queries, k, work) if any(each is None for each in found) else (plan, found)

    def nearest(self, queries: Array, k: int, effort: int) -> Attempt:
        def new_answer() -> tuple[Array, Array]:
            return np.empty((len(queries), k)), np.empty((len(queries), k), np.int64)

        whole = new_answer()

        def work(plan: _Plan, chunk: slice, part: int) -> tuple[Array, Array] | None:
            answer = new_answer() if part else whole  # rows are only parted when there is a single chunk
            job = plan.job(chunk, part, *answer)
            return answer if search(job.address) >= 0 else None

        plan, found = self._run(queries, k, work)
        if len(plan.parts) == 1:
            return Attempt(*whole, None)
        distances, rows = map(np.hstack, zip(*found, strict=True))
        return Attempt(*rank(distances, rows, k), None)

    def within(self, queries: Array, radius: Radius, by_distance: bool, room: Room = ANY_ROOM) -> Pairs:
        radii = radii_of(queries, queries.shape[0], radius)
        plan, found = self._run(queries, 0, partial(_catch, radii, room))
        counts = np.zeros(len(queries), np.int64)
        for (chunk, _), (some, _) in zip(product(plan.chunks, plan.parts), found, strict=True):
            counts[plan.numbers[chunk]] += some
        if any(triples is None for _, triples in found):
            return Pairs(counts)
        ends = np.cumsum(counts) - counts
        distances, rows = np.empty(counts.sum()), np.empty(counts.sum(), np.int64)

        def arrange(chunk: int) -> None:
            for _, (askers, some_rows, some_distances) in found[chunk * len(plan.parts) :][: len(plan.parts)]:
                _scatter(some_distances, some_rows, askers, ends, distances, rows)
            numbers = plan.numbers[plan.chunks[chunk]]
            _sort_each(
                numbers,
                ends,
                counts,
                bool(by_distance),
                distances,
                rows,
                *_spares(int(counts[numbers].max())),
            )

        threads.each(arrange, range(len(plan.chunks)))
        return Pairs(counts, rows, distances)


def _catch(
    radii: Array, room: Room, plan: "_Plan", chunk: slice, part: int
) -> tuple[Array, Triples | None] | None:
    """One job's count for each slot, and its pairs unless the batch has outgrown its room.

    A job that overflows its buffers goes on counting, and then runs again with buffers of the right size.
    """
    counts = np.empty(chunk.stop - chunk.start, np.int64)
    guess = max(_FIRST_ROOM, 2 * int(max(room.expected * len(counts), *plan.caught)))
    size = min(guess, room.pairs, 2 * room.pairs // plan.workers) if sum(plan.caught) <= room.pairs else 0
    counted = 0
    while True:
        askers, rows, distances = np.empty(size, np.int64), np.empty(size, np.int64), np.empty(size)
        job = plan.job(chunk, part, distances, rows, radii, askers, counts)
        count = search(job.address)
        if count < 0:
            return None
        plan.caught.append(count - counted)
        if sum(plan.caught) > room.pairs:
            return counts, None
        if count <= size:
            return counts, (askers[:count].copy(), rows[:count].copy(), distances[:count].copy())
        del job, askers, rows, distances
        size = counted = count


def _pair_cost(metric: Metric) -> int:
    """The time of one pair, in screened pairs. A power that is not whole is a call for each feature."""
    if metric.geometry:
        return 1
    return 30 if is_whole_power(metric.p) else 300


def _spares(count: int) -> tuple[Array, Array, Array]:
    return np.empty(count), np.empty(count, np.int64), np.empty(count)


class _Plan:
    """How one batch is shared out: chunks of nearby queries and, if those are too few, parts of the rows."""

    def __init__(self, screen: CpuScreen, queries: Array, k: int, allowance: int | None) -> None:
        """`allowance` is for each query, and None asks for 16 bits."""
        self._screen, self._k, self._allowance = screen, k, allowance
        self._index = screen.index(coarse=allowance is not None)
        self._queries = as_matrix(
            queries if is_readable(queries) else queries.astype(np.float32), screen.metric
        )
        n_queries, (n_rows, n_features) = len(queries), screen.X.shape
        self._width, self._depth = padded(n_features), len(screen.tree.levels) + 2
        self._tracked = padded(k) if k <= _MOST_TRACKED else 0
        # The wider bounds of 8 bits leave more rows waiting, and the more so with many features.
        self._capacity = padded(3 * k + 48 if allowance is None else min(48, 5 + n_features // 20) * k + 128)
        self._order_queries(n_queries)
        work = n_rows * (n_features + 8) * _pair_cost(screen.metric)
        # A screen needs many queries to pay for reading a leaf. Without one, a single query can take long.
        fewest = 16 * QUERIES if screen.metric.geometry else 1
        workers = int(min(threads.count(), 1 + n_queries * (work + 5e3 * k) // _THREAD_WORK))
        self.workers = workers
        self.caught = [0]  # the pairs that each job of a radius search has found
        slot_bytes = 8 * self._tracked + 24 * self._capacity + 10 * self._width + 8 * self._depth
        most = int(
            min(
                _MOST_SLOTS,
                max(fewest, min(_JOB_WORK // work, _CACHED // slot_bytes)),
                budget(screen.X) // (2 * workers * slot_bytes) or 1,
            )
        )
        few = (
            n_queries <= min(most, 2 * QUERIES * workers) and work > _THREAD_WORK and 8 * k * workers < n_rows
        )
        n_parts, sharers = (workers, 1) if few else (1, workers)
        n_chunks = -(-n_queries // most)
        size = -(-n_queries // (n_chunks + -n_chunks % sharers))
        self.chunks = spans(n_queries, size + -size % QUERIES if size > QUERIES else size)
        self.parts = list(pairwise(n_rows * part // n_parts for part in range(n_parts + 1)))

    def _order_queries(self, count: int) -> None:
        grown, homes = self._screen.tree, np.empty(count, np.int64)

        def locate(span: slice) -> None:
            spare = np.empty(self._width)
            find_homes(
                self._index.address, self._queries.address, int(self._k), span.start, span.stop, homes, spare
            )

        threads.each(locate, spans(count, 2**20 // (self._width + 64)))
        places = grown.start[homes] >> max(0, len(grown.order).bit_length() - 16)
        self.numbers = np.argsort(places.astype(np.uint16), kind="stable")  # 16 bits get a radix sort
        self._homes = homes[self.numbers]

    def job(
        self,
        chunk: slice,
        part: int,
        distances: Array,
        rows: Array,
        radii: Array = 0,
        askers: Array = 0,
        counts: Array = 0,
    ) -> Packed:
        """The last three are for a radius search."""
        slots, width, capacity = chunk.stop - chunk.start, self._width, self._capacity
        groups = -(-slots // QUERIES)
        return Job.pack(
            index=self._index,
            rows=self._screen.rows,
            queries=self._queries,
            numbers=self.numbers[chunk],
            homes=self._homes[chunk],
            n_slots=slots,
            first=self.parts[part][0],
            last=self.parts[part][1],
            k=self._k,
            radii=radii,
            out_distances=distances,
            out_rows=rows,
            out_queries=askers,
            out_counts=counts,
            room=len(rows),
            n_out=0,
            # A few odd queries must not condemn the coarse index for all that follow.
            allowance=2**62 if self._allowance is None else self._allowance * max(slots, 16),
            tracked=self._tracked,
            bounds=slots * self._tracked,
            capacity=capacity,
            **dict.fromkeys(("held", "lowers", "uppers"), slots * capacity),
            **dict.fromkeys(("n_exact", "n_held", "review_at", "ceilings"), slots),
            **dict.fromkeys(("bases", "slacks"), groups * WIDTH),
            embedded=slots * width,
            group_words=WIDTH * width // 2,
            rounded=groups * WIDTH * width // 2,
            terms=groups * 3 * WIDTH,
            active=slots * self._depth,
            stack=6 * self._depth,
            scores=QUERIES * PANEL_ROWS,
            hits=QUERIES,
            query=2 * width,
            spare=WIDTH * width,
            block=2 * WIDTH * width,
            spare_keys=2 * capacity,
            spare_rows=2 * capacity,
        )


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
