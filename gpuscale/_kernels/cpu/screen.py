"""The CPU search: a tree of 8-bit or 16-bit leaves, screened, re-ranked and proven in one kernel."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import TypeAlias, TypeVar

import numpy as np

from ..._arrays.core import Array
from ..._arrays.memory import budget, fits
from ..contracts import ANY_ROOM, Attempt, Eligible, Pairs, Radius, Room, Triples
from ..metrics import Metric
from ..portable.ranking import radii_of, rank
from . import threads
from .jit import INSTRUCTIONS, kernel
from .pointers import at
from .rows import FORMULAS, as_matrix, is_readable
from .search import panels, projection, tree
from .search.plan import Plan, Stage
from .search.tile import HAS_BYTE_PRODUCT
from .search.traversal import search
from .sorting import sort_pairs

Result = TypeVar("Result")
Caught: TypeAlias = tuple[Array, Triples | None]

# Few features let boxes exclude most leaves, so leaves are small. With many, a leaf only has to outweigh
# rounding each query for it.
_LEAF_SIZES = {6: 256, 12: 512, 24: 2048, 96: 4096}
_LARGEST_LEAF, _PROJECTED_LEAF = 8192, 1024
# With fewer features, boxes do more than narrower integers. With more, sums of bytes overflow.
_COARSE_FEATURES = range(13, 2**17)
_FIRST_ROOM = 2**17  # pairs that a job can store while nothing is known of the density


def screen(X: Array, metric: Metric, largest: float) -> "CpuScreen":
    return CpuScreen(X, metric) if metric.name in FORMULAS and is_readable(X) else NotImplemented


def _readable(queries: Array) -> Array:
    return queries if is_readable(queries) else queries.astype(np.float32)


def _coarse_allowance(n_rows: int, n_features: int) -> int:
    """The exact distances for each query that 8 bits pay for, against 16. It is 0 if they gain too little."""
    allowance = int(1.5 * n_rows * n_features / INSTRUCTIONS.byte_rate / projection.exact_cycles(n_features))
    return allowance if allowance >= 24 and n_features in _COARSE_FEATURES else 0


class _Setbacks:
    """Passes over a stage that keeps running out of allowance, for ever longer. Once is no reason to."""

    def __init__(self) -> None:
        self._in_a_row: Counter[tuple[Stage, int]] = Counter()
        self._to_skip: Counter[tuple[Stage, int]] = Counter()

    def may_try(self, stage: Stage, k: int) -> bool:
        self._to_skip[stage, k] -= 1
        return self._to_skip[stage, k] < 0

    def record(self, stage: Stage, k: int, failed: bool) -> None:
        self._to_skip[stage, k] = (2 ** self._in_a_row[stage, k] - 1) * failed
        self._in_a_row[stage, k] = (self._in_a_row[stage, k] + 1) * failed


class CpuScreen:
    """It tries the cheapest stage first: a projection, 8 bits, and then 16 bits, which always serve."""

    family = "cpu"

    def __init__(self, X: Array, metric: Metric) -> None:
        self.X, self.metric = X, metric
        n_rows, n_features = X.shape
        leaf_size = next((size for most, size in _LEAF_SIZES.items() if n_features <= most), _LARGEST_LEAF)
        self._rows, has_one_step = as_matrix(X, metric), metric.geometry in ("manhattan", "chebyshev")
        self._tree = tree.grow(
            self._rows, n_rows, n_features, max(leaf_size, 512 * (n_rows <= 512)), has_one_step
        )
        suited = HAS_BYTE_PRODUCT and metric.geometry in ("euclidean", "dot")
        allowance = _coarse_allowance(n_rows, n_features) if suited else 0
        speed = 3e9 * INSTRUCTIONS.byte_rate if allowance else 6e10 if metric.geometry else 2e9
        self.speed = speed * (max(1, n_rows / 2**14) if n_features <= 4 else 1)
        self._first = self._stage(allowance) if allowance else self._fine
        self._setbacks, self._n_asked = _Setbacks(), 0
        self._projected: Stage | None = None
        self._trial: projection.Trial | None = None
        is_large = n_rows >= projection.FEWEST_ROWS and n_features >= projection.FEWEST_FEATURES
        self._may_project = is_large and allowance > 0 and metric.geometry == "euclidean"

    def _stage(self, allowance: int | None) -> Stage:
        index = panels.pack(
            self._rows, self._tree, self.X.shape[1], self.metric, coarse=allowance is not None
        )
        return Stage(self._tree, index, self.X.shape[1], allowance)

    @cached_property
    def _fine(self) -> Stage:
        return self._stage(None)

    def _consider_projecting(self, queries: Array, k: int) -> None:
        """Projects the rows once the queries so far, and these, would have paid for that."""
        self._n_asked += len(queries)
        if not (self._may_project and projection.worth_trying(len(self.X), self.X.shape[1], self._n_asked)):
            return
        self._may_project = False  # which keeps the trial's own search, and other threads, out of here

        def reach(some: Array) -> Array:
            return np.sqrt(2 * self.metric.to_score(self.nearest(some, k, 0).distances[:, -1]))

        trial = self._trial = self._trial or projection.try_out(self.X, self.metric, queries, reach)
        if trial and self._n_asked < trial.n_queries:
            self._may_project = True
        elif trial and fits(8 * len(self.X) * trial.projection.width, self.X):
            self.project(trial.projection)

    def project(self, mapping: projection.Projection) -> None:
        (n_rows, n_features), (points, blurs) = self.X.shape, mapping(self._rows, len(self.X))
        rows = as_matrix(points, projection.PLAIN)
        # Rows that project alike need not be equal, so no leaf may pass for copies of one row.
        grown = tree.grow(rows, n_rows, mapping.width, _PROJECTED_LEAF)
        grown.uniform[:] = 0
        index = panels.pack(rows, grown, mapping.width, projection.PLAIN, coarse=True)
        allowance = math.ceil(
            projection.screen_cycles(n_rows, n_features) / projection.exact_cycles(n_features)
        )
        self._projected = Stage(grown, index, mapping.width, allowance, mapping, float(blurs.max()))

    def _stages(self, k: int) -> Iterator[Stage]:
        for stage in (self._projected if k else None, self._first):
            if stage and (stage.allowance or 0) > k and self._setbacks.may_try(stage, k):
                yield stage
        yield self._fine

    def batch_limit(self, k: int) -> int:
        # Queries that go on to another stage are copied, and so are those that are projected.
        copies = 10 * self.X.shape[1] if self._first.allowance else 0
        return max(1, budget(self.X) // (64 * k + 128 + copies))

    def nearest(self, queries: Array, k: int, effort: int, eligible: Eligible | None = None) -> Attempt:
        """The answer is always proven. Only an effort of 0 starts from guessed upper bounds."""
        queries = _readable(queries)
        self._consider_projecting(queries, k)
        return Attempt(*self._answer(self._stages(k), queries, k, eligible, may_guess=effort == 0), None)

    def _answer(
        self, stages: Iterator[Stage], queries: Array, k: int, eligible: Eligible | None, may_guess: bool
    ) -> tuple[Array, Array]:
        """By the next stage. Jobs that run out of allowance go on to the stages after it."""

        def new_answer() -> tuple[Array, Array]:
            return np.empty((len(queries), k)), np.empty((len(queries), k), np.int64)

        def work(plan: Plan, chunk: slice, part: int) -> tuple[Array, Array] | None:
            answer = new_answer() if part else whole  # rows are only parted when there is a single chunk
            job = plan.job(chunk, part, *answer)
            return answer if search(job.address) >= 0 else None

        def again(chosen: Array, stages: Iterator[Stage], may_guess: bool) -> None:
            labels = eligible.for_queries(chosen) if eligible else None
            distances[chosen], rows[chosen] = self._answer(stages, queries[chosen], k, labels, may_guess)

        stage, whole = next(stages), new_answer()
        plan = Plan(self._rows, self.metric, stage, queries, k, eligible, may_guess)
        found, (distances, rows) = _every_job(plan, work), whole
        failed = [
            plan.numbers[chunk] for (chunk, _), each in zip(plan.jobs, found, strict=True) if each is None
        ]
        self._setbacks.record(stage, k, failed=2 * len(failed) >= len(found))
        if failed:
            left = np.unique(np.concat(failed))
            plan.unproven[left] = 0
            again(left, stages, may_guess)
        elif len(plan.parts) > 1:
            distances, rows = map(np.hstack, zip(*filter(None, found), strict=True))
            distances, rows = rank(distances, rows, k)
        if plan.unproven.any():
            again(np.flatnonzero(plan.unproven), self._stages(k), may_guess=False)
        return distances, rows

    def _count_within(self, queries: Array, radii: Array, room: Room) -> tuple[Plan, list[Caught]]:
        for stage in self._stages(0):
            plan = Plan(self._rows, self.metric, stage, queries, 0, None, may_guess=False)
            found = list(filter(None, _every_job(plan, partial(_catch, radii, room))))
            self._setbacks.record(stage, 0, failed=len(found) < len(plan.jobs))
            if len(found) == len(plan.jobs):
                break
        return plan, found

    def within(self, queries: Array, radius: Radius, by_distance: bool, room: Room = ANY_ROOM) -> Pairs:
        radii = radii_of(queries, queries.shape[0], radius)
        plan, found = self._count_within(_readable(queries), radii, room)
        counts = np.zeros(len(queries), np.int64)
        for (chunk, _), (some, _) in zip(plan.jobs, found, strict=True):
            counts[plan.numbers[chunk]] += some
        caught = [triples for _, triples in found if triples is not None]
        if len(caught) < len(found):
            return Pairs(counts)
        ends = np.cumsum(counts) - counts
        distances, rows = np.empty(counts.sum()), np.empty(counts.sum(), np.int64)

        def arrange(chunk: int) -> None:
            for askers, some_rows, some_distances in caught[chunk * len(plan.parts) :][: len(plan.parts)]:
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


def _every_job(plan: Plan, work: Callable[[Plan, slice, int], Result | None]) -> list[Result | None]:
    """None for a job that ran out of allowance, and for those that are left once most have."""
    balance: list[int] = []

    def attempt(job: tuple[slice, int]) -> Result | None:
        found = None if sum(balance) < -1 else work(plan, *job)
        balance.append(-1 if found is None else 1)
        return found

    return threads.each(attempt, plan.jobs)


def _catch(radii: Array, room: Room, plan: Plan, chunk: slice, part: int) -> Caught | None:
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


def _spares(count: int) -> tuple[Array, Array, Array]:
    return np.empty(count), np.empty(count, np.int64), np.empty(count)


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
