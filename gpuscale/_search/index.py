"""Exact search among rows in memory: screen, certify, escalate, and in the end scan."""

import sys
import time
from collections.abc import Iterator

import numpy as np

from .._arrays.core import Array, is_cupy, is_jax, namespace, on_accelerator
from .._arrays.functions import pick, replace_rows, take_rows
from .._arrays.memory import budget, join, spans, tile_size
from .._arrays.transfer import move, to_host
from .._kernels import dispatch, policy
from .._kernels.contracts import NOBODY, Eligible, KernelError, Pairs, Radius, Room, Screen, Triples
from .._kernels.metrics import Metric
from .._kernels.portable.ranking import collect_pairs, radii_of, rank
from .._kernels.portable.screen import screen as portable_screen
from .checks import check_values

_WORTH_SCREENING = 20_000  # less work than this is done sooner by working out every distance
_TYPICAL_QUERIES = 64
_FEW_QUERIES = 4  # a screen that serves only so many costs more to build than it saves
_UNSCREENED_SPEED = 3e8


def first_k(values: Array, k: int) -> tuple[Array, Array]:
    """Each line's k smallest values, and their columns, ordered by (value, column)."""
    return dispatch.run("smallest", values, min(k, values.shape[1]))


def first_eligible(distances: Array, allowed: Array, k: int) -> tuple[Array, Array]:
    """`first_k` among the allowed. Places that are left over go to NOBODY, at an infinite distance."""
    xp, most = namespace(distances), sys.float_info.max
    # A metric function may return infinity, and such a row must still come before those left out.
    found, columns = first_k(xp.where(allowed, xp.where(distances > most, most, distances), xp.inf), k)
    return xp.where(found < most, found, xp.inf), xp.where(found > most, NOBODY, columns)


def _filled_up(chosen: Array, like: Array) -> Array:
    """NumPy positions as a JAX array of one of a few lengths, since JAX compiles anew for each length."""
    step = 2 ** max(4, min((len(chosen) - 1).bit_length(), 10), len(chosen).bit_length() - 2)
    return move(np.pad(chosen, (0, -len(chosen) % step), mode="edge"), like)


class Index:
    """Rows on one device, and the screens built over them so far."""

    def __init__(self, X: Array, metric: Metric, largest: float, n_queries: int | None = None) -> None:
        """`n_queries` is all that it will ever be asked, if that is known."""
        self.X, self.metric, self.largest = X, metric, largest
        self.n_rows, self.n_features = X.shape
        self._may_screen = n_queries is None or n_queries > _FEW_QUERIES
        # A check before `nearest` would cost a wait. The CUDA screen never proves a query that would fail it.
        self.checks_queries = is_cupy(X) and metric.geometry is not None
        self._screens: dict[str, Screen | None] = {}

    @property
    def anchor(self) -> Array:
        """An array on the device where the search runs."""
        return self.X

    def screen(self, n_queries: int, filtered: bool = False) -> Screen | None:
        """The screen that suits this many queries, built on first use."""
        if not self._may_screen or self.metric.runs_in_python:
            return None
        if filtered:  # the portable path then has no tree
            work = policy.pair_work(self.n_rows, self.n_features, self.metric, n_queries)
        else:
            work = policy.search_work(self.X, self.metric, n_queries)
        family = dispatch.choose("screen", self.X, work)
        if family == "portable" and n_queries * self.n_rows * (self.n_features + 8) < _WORTH_SCREENING:
            return None
        if family not in self._screens:
            self._screens[family] = dispatch.run("screen", self.X, self.metric, self.largest, work=work)
        return self._screens[family]

    def prepare(self) -> None:
        """Builds what a typical search will need."""
        self.screen(_TYPICAL_QUERIES)

    def check_width(self, queries: Array) -> None:
        """Kernels trust the two widths to agree, and a Dask chunk need not have the shape that it claims."""
        if queries.shape[1] != self.n_features:
            raise ValueError(
                f"The queries have {queries.shape[1]} features, and the fitted rows {self.n_features}."
            )

    def batch_sizes(self, n_queries: int, k: int) -> tuple[int, int]:
        """Queries for a first batch of well under a second, and for the largest that fits the budget."""
        screen = self.screen(n_queries)
        limit = screen.batch_limit(k) if screen else budget(self.anchor) // (128 * (k + 4))
        speed = screen.speed if screen else _UNSCREENED_SPEED
        return max(16, int(speed / 2 / (self.n_rows * (self.n_features + 8)))), max(1, limit)

    def nearest(self, queries: Array, k: int, eligible: Eligible | None = None) -> tuple[Array, Array]:
        """Distances and rows of each query's k nearest."""
        screen, began = self.screen(queries.shape[0], eligible is not None), time.perf_counter()
        try:
            if not is_jax(queries):
                return self._escalate(screen, queries, k, eligible, effort=0)
            distances, rows = self._escalate_some(
                screen, queries, np.ones(len(queries), bool), k, eligible, effort=0
            )
            return distances[: len(queries)], rows[: len(queries)]
        except KernelError as error:
            self._give_up_kernel(error)
            return self.nearest(queries, k, eligible)
        finally:
            self._charge(began)

    def within(self, queries: Array, radius: Radius, by_distance: bool, room: Room) -> Pairs:
        screen, began = self.screen(queries.shape[0]), time.perf_counter()
        try:
            if screen is None:
                return collect_pairs(self._scan_within(queries, radius), queries.shape[0], by_distance, room)
            found = screen.within(queries, radius, by_distance, room)
        except KernelError as error:
            self._give_up_kernel(error)
            return self.within(queries, radius, by_distance, room)
        finally:
            self._charge(began)
        dispatch.note("search", screen.family)
        return found

    def _charge(self, began: float) -> None:
        dispatch.charge("screen", self.X, began)

    def _give_up_kernel(self, error: KernelError) -> None:
        dispatch.report_failure(error)
        self._screens[dispatch.tuned_family(self.X)] = portable_screen(self.X, self.metric, self.largest)

    def _escalate(
        self, screen: Screen | None, queries: Array, k: int, eligible: Eligible | None, effort: int
    ) -> tuple[Array, Array]:
        attempt = screen.nearest(queries, k, effort, eligible) if screen else None
        if self.checks_queries and effort == 0 and (attempt is None or attempt.floor is not None):
            check_values(queries, self.metric, self.metric.largest)
        if screen is None or attempt is None:
            return self._scan_nearest(queries, k, eligible)
        dispatch.note("search", screen.family)
        distances, rows, floor = attempt
        if floor is None:
            return distances, rows
        xp = namespace(queries)
        # Strictly above, because an unexamined row that ties might come first. NaN proves nothing.
        unproven = ~(floor > self.metric.to_score(distances[:, k - 1]))
        if eligible:
            unproven = unproven & (floor != xp.inf)
        if not xp.any(unproven):
            return distances, rows
        better = self._escalate_some(screen, queries, unproven, k, eligible, effort + 1)
        return replace_rows(distances, unproven, better[0]), replace_rows(rows, unproven, better[1])

    def _escalate_some(
        self,
        screen: Screen | None,
        queries: Array,
        chosen: Array,
        k: int,
        eligible: Eligible | None,
        effort: int,
    ) -> tuple[Array, Array]:
        """For the queries where `chosen` is true. The answer may have spare lines at its end."""
        if is_jax(queries):
            places = _filled_up(np.flatnonzero(to_host(chosen)), queries)
        else:
            places = namespace(queries).nonzero(chosen)[0]
        eligible = eligible.for_queries(places) if eligible else None
        return self._escalate(screen, take_rows(queries, places), k, eligible, effort)

    def distances(self, span: slice, queries: Array, dtype: str = "float64") -> Array:
        """From every query to each of a span of the rows."""
        X = self.X[span, :]
        work = policy.distances_work(X, self.metric, queries.shape[0], dtype)
        return dispatch.run("distances", X, queries, self.metric, None, dtype, work=work)

    def _tiles(self, n_queries: int, k: int, pairs: int) -> tuple[list[slice], list[slice]]:
        """Spans of the queries and of the rows, which meet in about so many pairs."""
        width = min(self.n_rows, max(k, min(pairs, 2**15), pairs // max(1, n_queries)))
        return spans(n_queries, pairs // width), spans(self.n_rows, width)

    def _nearest_in(
        self, span: slice, queries: Array, k: int, eligible: Eligible | None
    ) -> tuple[Array, Array]:
        table = self.distances(span, queries)
        if self.metric.takes_nan:  # rows that cannot be compared come last
            table = namespace(table).where(table == table, table, float("inf"))
        return first_eligible(table, eligible.for_rows(span).allows(), k) if eligible else first_k(table, k)

    def _scan_nearest(self, queries: Array, k: int, eligible: Eligible | None) -> tuple[Array, Array]:
        pairs = budget(self.anchor) // 64
        if not on_accelerator(self.anchor):  # a tile then stays in the cache
            pairs = max(tile_size(self.anchor, bytes_each=32), min(2**20, pairs))
        batches, runs = self._tiles(queries.shape[0], k, pairs)
        found = []
        for batch in batches:
            asked = queries[batch, :], k, eligible.for_queries(batch) if eligible else None
            best, rows = self._nearest_in(runs[0], *asked)
            for run in runs[1:]:
                distances, columns = self._nearest_in(run, *asked)
                best, rows = join([best, distances], axis=1), join([rows, columns + run.start], axis=1)
                if eligible:  # an earlier run may have left places to NOBODY
                    best, rows = rank(best, rows, k)
                else:
                    best, places = first_k(best, k)  # ties go to the earlier run
                    rows = pick(rows, places)
            found.append((best, rows))
        distances, rows = map(join, zip(*found, strict=True))
        return distances, rows

    def _scan_within(self, queries: Array, radius: Radius) -> Iterator[Triples]:
        xp, radii = namespace(self.anchor), radii_of(self.anchor, queries.shape[0], radius)[:, None]
        # Every pair in a tile may be within the radius, and then takes far more than its distance does.
        pairs = max(1, budget(self.anchor) // 256)
        batches, runs = self._tiles(
            queries.shape[0], 1, pairs if on_accelerator(radii) else min(2**20, pairs)
        )
        for batch in batches:
            for run in runs:
                tile = self.distances(run, queries[batch, :])
                inside = tile <= radii[batch, :]
                askers, rows = xp.nonzero(inside)
                yield askers + batch.start, rows + run.start, tile[inside]
