"""Exact search among rows in memory: screen, certify, escalate."""

import time
from collections.abc import Iterator

from .._arrays.core import Array, cast, namespace
from .._arrays.functions import replace_rows, take_rows
from .._arrays.memory import budget, join, spans, tile_size
from .._kernels import dispatch, policy
from .._kernels.contracts import KernelError, Pairs, Radius, Room, Screen
from .._kernels.metrics import Metric
from .._kernels.portable.ranking import Triples, collect_pairs, radii_of, rank, rank_columns
from .._kernels.portable.screen import screen as portable_screen

_WORTH_SCREENING = 20_000  # less work than this is done sooner by working out every distance
_UNSCREENED_SPEED = 3e8


def exact_distances(X: Array, queries: Array, metric: Metric, dtype: str = "float64") -> Array:
    """From every query to every row."""
    work = queries.shape[0] * X.shape[0] * (X.shape[1] + 4)
    return dispatch.run("distances", X, queries, metric, None, dtype, work=work)


class Index:
    """Rows on one device, and the screens built over them so far."""

    def __init__(self, X: Array, metric: Metric, largest: float) -> None:
        self.X, self.metric, self._largest = X, metric, largest
        self.n_rows: int = X.shape[0]
        self._screens: dict[str, Screen | None] = {}

    def screen(self, n_queries: int) -> Screen | None:
        """The screen that suits this many queries, built on first use."""
        if self.metric.name in ("precomputed", "callable"):
            return None
        work = policy.search_work(self.X, self.metric, n_queries)
        family = dispatch.choose("screen", self.X, work)
        if family == "portable" and n_queries * self.n_rows * (self.X.shape[1] + 8) < _WORTH_SCREENING:
            return None
        if family not in self._screens:
            self._screens[family] = dispatch.run("screen", self.X, self.metric, self._largest, work=work)
        return self._screens[family]

    def check_width(self, queries: Array) -> None:
        """Kernels trust the two widths to agree, and a Dask chunk need not have the shape that it claims."""
        width = self.n_rows if self.metric.name == "precomputed" else self.X.shape[1]
        if queries.shape[1] != width:
            raise ValueError(f"The queries have {queries.shape[1]} features, and the fitted rows {width}.")

    def batch_sizes(self, n_queries: int, k: int) -> tuple[int, int]:
        """Queries for a first batch of well under a second, and for the largest that fits the budget."""
        screen = self.screen(n_queries)
        limit = screen.batch_limit(k) if screen else budget(self.X) // (128 * (k + 4))
        speed = screen.speed if screen else _UNSCREENED_SPEED
        return max(16, int(speed / 2 / (self.n_rows * (self.X.shape[1] + 8)))), max(1, limit)

    def nearest(self, queries: Array, k: int) -> tuple[Array, Array]:
        """Distances and rows of each query's k nearest."""
        screen, began = self.screen(queries.shape[0]), time.perf_counter()
        try:
            return self._escalate(screen, queries, k, effort=0)
        except KernelError as error:
            self._give_up_kernel(error)
            return self.nearest(queries, k)
        finally:
            dispatch.charge("screen", self.X, began)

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
            dispatch.charge("screen", self.X, began)
        dispatch.note("search", screen.family)
        return found

    def _give_up_kernel(self, error: KernelError) -> None:
        dispatch.report_failure(error)
        self._screens[dispatch.tuned_family(self.X)] = portable_screen(self.X, self.metric, self._largest)

    def _escalate(self, screen: Screen | None, queries: Array, k: int, effort: int) -> tuple[Array, Array]:
        attempt = screen.nearest(queries, k, effort) if screen else None
        if screen is None or attempt is None:
            return self._scan_nearest(queries, k)
        dispatch.note("search", screen.family)
        distances, rows, floor = attempt
        if floor is None:
            return distances, rows
        xp = namespace(queries)
        # Strictly above, because an unexamined row that ties might come first. NaN proves nothing.
        unproven = ~(floor > self.metric.to_score(distances[:, k - 1]))
        if not xp.any(unproven):
            return distances, rows
        better = self._escalate(screen, take_rows(queries, xp.nonzero(unproven)[0]), k, effort + 1)
        return replace_rows(distances, unproven, better[0]), replace_rows(rows, unproven, better[1])

    def _tiles(
        self, queries: Array, k: int, pairs: int
    ) -> Iterator[tuple[slice, Iterator[tuple[slice, Array]]]]:
        """For each span of queries, its exact distances to each span of the rows, about `pairs` at a time."""
        width = min(self.n_rows, max(k, min(pairs, 2**15), pairs // max(1, queries.shape[0])))

        def against(part: Array) -> Iterator[tuple[slice, Array]]:
            for span in spans(self.n_rows, width):
                if self.metric.name == "precomputed":
                    yield span, cast(part[:, span], "float64")
                else:
                    yield span, exact_distances(self.X[span, :], part, self.metric)

        for batch in spans(queries.shape[0], pairs // width):
            yield batch, against(queries[batch, :])

    def _scan_nearest(self, queries: Array, k: int) -> tuple[Array, Array]:
        found = []
        pairs = max(tile_size(self.X, bytes_each=32), min(2**20, budget(self.X) // 64))
        for _, tiles in self._tiles(queries, k, pairs):
            best = None
            for span, tile in tiles:
                distances, columns = rank_columns(tile, k)
                if best is None:
                    best = distances, columns
                else:
                    best = rank(join([best[0], distances], 1), join([best[1], columns + span.start], 1), k)
            found.append(best)
        distances, rows = map(join, zip(*found, strict=True))
        return distances, rows

    def _scan_within(self, queries: Array, radius: Radius) -> Iterator[Triples]:
        xp, radii = namespace(queries), radii_of(queries, radius)[:, None]
        # Every pair in a tile may be within the radius, and then takes far more than its distance does.
        for batch, tiles in self._tiles(queries, 1, max(1, min(2**20, budget(queries) // 256))):
            for span, tile in tiles:
                inside = tile <= radii[batch, :]
                asker, rows = xp.nonzero(inside)
                yield asker + batch.start, rows + span.start, tile[inside]


class UnscreenedIndex(Index):
    """For a few queries and no more, where building a screen costs more than it saves."""

    def screen(self, n_queries: int) -> None:
        return None
