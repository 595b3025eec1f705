"""Search under a weighted metric, at the speed of a plain one.

An ordinary index over the whitened rows proposes a few more than k of them, and the metric's own formula
ranks those. Whitening rounds, so `reach` says how far away, once whitened, a row at a given distance can
seem. If the last row proposed is beyond the reach of the k-th distance, no other can be among the nearest.
"""

import math
from collections.abc import Iterator

import numpy as np

from .._arrays.core import Array, cast, dtype_name, itemsize, namespace
from .._arrays.functions import take_rows
from .._arrays.memory import budget, size, spans, stack_rows, tile_size
from .._arrays.transfer import Replicated, to_host
from .._kernels import dispatch
from .._kernels.contracts import (
    ANY_ROOM,
    WIDENING,
    Affine,
    Attempt,
    Eligible,
    Pairs,
    Radius,
    Room,
    Screen,
    Terms,
    Triples,
    float64_error,
)
from .._kernels.cpu import threads
from .._kernels.metrics import Metric
from .._kernels.portable.ranking import collect_pairs, radii_of, rank
from .._kernels.portable.screen import robust_centre
from .checks import check_values
from .index import Index
from .requests import Found

_FLOAT32_RANGE = 1e-20, 1e30  # whitened values up to such a magnitude lose nothing to the ends of float32
_FLOAT32_ERROR = 2.0**-24
_FLOAT32_UNDERFLOW = 1e-37
_WORTH_WHITENING = 20_000  # less work than this is done sooner by working out every distance
_POWER_ERROR = 2.0**-42  # a root multiplies the error of its exponent by the logarithm of the sum
_UNDERFLOW = 1e-90  # more than a distance can lose when its terms vanish, given the limits on their weights


class Whitener:
    """The map of some rows, and of queries to put beside them."""

    def __init__(self, X: Array, metric: Metric, largest: float) -> None:
        assert metric.whitening is not None
        self.plain, scales, rotation, self._excess, self._stretch = metric.whitening
        # Centring first makes each row's error follow its distance from the others, and not from the origin.
        self._scaling = Affine(Terms(to_host(robust_centre(X, metric)), gain=scales))
        self._rotation = None if rotation is None else Replicated(rotation)
        self._error = float64_error(len(scales))
        self._map_error = self._error * (1.0 if rotation is None else float(np.linalg.norm(rotation)))
        fits = _FLOAT32_RANGE[0] < largest * scales.max() * len(scales) < _FLOAT32_RANGE[1]
        self._dtype = "float32" if fits and itemsize(dtype_name(X.dtype)) <= 4 else "float64"
        self._radius = 0.0  # of the scaled rows
        if rotation is None:
            self.rows = self._scaled(X, self._dtype)
        else:
            (self.rows,) = stack_rows(self._turned(X), X.shape[0])

    def _scaled(self, rows: Array, dtype: str = "float64") -> Array:
        return dispatch.run("affine", rows, self._scaling, 1, dtype, None, work=size(rows))

    def _turned(self, X: Array) -> Iterator[list[Array]]:
        xp = namespace(X)
        for span in spans(X.shape[0], tile_size(X, bytes_each=16) // X.shape[1]):
            scaled = self._scaled(X[span, :])
            self._radius = max(self._radius, math.sqrt(float(xp.max(xp.vecdot(scaled, scaled)))))
            yield [cast(self._rotated(scaled), self._dtype)]

    def _rotated(self, scaled: Array) -> Array:
        if self._rotation is None:
            return scaled
        with threads.serial_blas():
            return scaled @ self._rotation.like(scaled)

    def queries(self, queries: Array) -> Array:
        return self._rotated(self._scaled(queries))

    def _lengths(self, rows: Array) -> Array:
        return self.plain.between(rows, namespace(rows).zeros_like(rows[:1, :]))

    @np.errstate(all="ignore")
    def reach(self, queries: Array, whitened: Array, distances: Array) -> Array:
        """No row that is within its distance of a query lies further than this from it, once whitened."""
        xp, length = namespace(distances), self._lengths(whitened)
        # Before any rotation: how far the query is from the centre, and how far such a row from the query.
        central = length
        reach = apart = distances + _UNDERFLOW
        if self._rotation is not None:
            central = self._lengths(self._scaled(queries))
            apart = xp.minimum(reach * self._stretch, central + self._radius)
            reach = xp.sqrt(reach * reach + self._excess * apart * apart)
        reach = reach + self._map_error * (2 * central + apart)
        if self._dtype == "float32":
            reach = reach + _FLOAT32_ERROR * (length + reach) + _FLOAT32_UNDERFLOW * whitened.shape[1]
        return reach * (1 + self._error + _POWER_ERROR)


class WhitenedScreen:
    def __init__(self, exact: "WhitenedIndex", whitener: Whitener, plain: Index) -> None:
        self._exact, self._whitener, self._plain = exact, whitener, plain
        self.family, self.speed = "portable", 3e8

    def prepare(self, n_queries: int, filtered: bool) -> None:
        """Takes on the family and the speed of the screen that will do the work."""
        if inner := self._plain.screen(n_queries, filtered):
            self.family, self.speed = inner.family, inner.speed

    def batch_limit(self, k: int) -> int:
        own = budget(self._plain.X) // (96 * self._plain.n_features + 128 * _candidates(k))
        return max(1, min(own, self._plain.batch_sizes(1, _candidates(k))[1] // 2))

    def nearest(
        self, queries: Array, k: int, effort: int, eligible: Eligible | None = None
    ) -> Attempt | None:
        count = _candidates(k) * WIDENING**effort
        if 3 * count > self._plain.n_rows:
            return None
        attempts = (
            self._attempt(queries[batch, :], k, count, eligible.for_queries(batch) if eligible else None)
            for batch in spans(queries.shape[0], self.batch_limit(k * WIDENING**effort))
        )
        return Attempt(*stack_rows(attempts, queries.shape[0]))

    def _attempt(self, queries: Array, k: int, count: int, eligible: Eligible | None) -> Attempt:
        xp, whitened = namespace(queries), self._whitener.queries(queries)
        seeming, rows = self._plain.nearest(whitened, count, eligible)
        filled = seeming < xp.inf
        exact = xp.where(filled, self._exact.to_rows(queries, xp.where(filled, rows, 0)), xp.inf)
        distances, rows = rank(exact, rows, k)
        proven = (seeming[:, -1] > self._whitener.reach(queries, whitened, distances[:, -1])) | ~filled[:, -1]
        return Attempt(distances, rows, xp.where(proven, xp.inf, xp.zeros_like(distances[:, -1])))

    def within(self, queries: Array, radius: Radius, by_distance: bool, room: Room = ANY_ROOM) -> Pairs:
        count = queries.shape[0]
        return collect_pairs(self._hits(queries, radii_of(queries, count, radius)), count, by_distance, room)

    def _hits(self, queries: Array, radii: Array) -> Iterator[Triples]:
        whitened = self._whitener.queries(queries)
        reaches = to_host(self._whitener.reach(queries, whitened, radii))
        room, waiting = Room(budget(queries) // 512 + 1), [slice(0, queries.shape[0])]
        while waiting:
            span = waiting.pop()
            counts, rows, _ = self._plain.within(whitened[span, :], reaches[span], False, room)
            found, n_queries = Found(None, rows, counts), span.stop - span.start
            if rows is not None:
                yield from self._inside(queries, radii, found.askers() + span.start, rows)
            elif n_queries == 1:
                for askers, *rest in self._exact.scan_within(queries[span, :], to_host(radii[span])):
                    yield askers + span.start, *rest
            else:
                pieces = spans(n_queries, n_queries * room.pairs // (2 * found.n_pairs))
                waiting += [slice(span.start + each.start, span.start + each.stop) for each in pieces]

    def _inside(self, queries: Array, radii: Array, askers: Array, rows: Array) -> Iterator[Triples]:
        for part in spans(rows.shape[0], budget(queries) // (64 * queries.shape[1] + 256)):
            asker, row = askers[part], rows[part]
            exact = self._exact.to_rows(take_rows(queries, asker), row[:, None])[:, 0]
            inside = exact <= take_rows(radii, asker)
            yield asker[inside], row[inside], exact[inside]


def _candidates(k: int) -> int:
    return k + k // 16 + 2


class WhitenedIndex(Index):
    """For dense rows, and a metric that has a `whitening`."""

    _whitened: WhitenedScreen | None = None
    scan_within = Index._scan_within

    def screen(self, n_queries: int, filtered: bool = False) -> Screen | None:
        work = n_queries * self.n_rows * (self.n_features * self.metric.work_each(self.n_features) + 8)
        if not self._may_screen or work < _WORTH_WHITENING:
            return None
        if self._whitened is None:
            whitener = Whitener(self.X, self.metric, self.largest)
            largest = check_values(whitener.rows, whitener.plain, math.inf)
            self._whitened = WhitenedScreen(self, whitener, Index(whitener.rows, whitener.plain, largest))
        self._whitened.prepare(n_queries, filtered)
        return self._whitened

    def to_rows(self, queries: Array, rows: Array) -> Array:
        """The distance from query i to each of rows[i]."""
        work = size(rows) * (self.n_features * self.metric.work_each(self.n_features) + 4)
        return dispatch.run("distances", self.X, queries, self.metric, rows, "float64", work=work)

    def _charge(self, began: float) -> None:
        """The plain index and the exact distances each keep their own account."""
