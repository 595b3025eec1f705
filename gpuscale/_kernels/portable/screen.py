"""The portable screen: a lower bound on every pair's score, one tile at a time.

Products run in float64, which no library's precision switches (TF32, autocast, JAX's default) touch.
Each row carries its own share of the error bound, so one outlier loosens only its own scores.
"""

from collections.abc import Iterator

import numpy as np

from ..._arrays.core import Array, cast, device, namespace
from ..._arrays.functions import arange, pick, smallest, take_rows
from ..._arrays.memory import MIB, budget, join, spans
from ..contracts import (
    ANY_ROOM,
    UNDERFLOW,
    WIDENING,
    Attempt,
    Eligible,
    Pairs,
    Radius,
    Room,
    Screen,
    Triples,
    float64_error,
)
from ..metrics import Metric
from . import tree
from .distances import distances
from .ranking import collect_pairs, radii_of, rank

_GROUP = 16  # rows that share one minimum while candidates are picked
_FLOAT32_LIMIT = 1e30  # sums of differences up to this stay finite in float32
_FLOAT32_UNDERFLOW = 1e-37  # more than a difference can lose below the smallest normal float32
_FLOAT32_ERROR = 2.0**-22  # covers rounding two values to float32, subtracting them and adding that to a sum


def screen(X: Array, metric: Metric, largest: float) -> Screen | None:
    """A screen over the rows of X, whose largest magnitude is given. None if there is no way to screen."""
    plain = _of_every_pair(X, metric, largest)
    return tree.TreeScreen(X, metric, plain) if tree.suits(X, metric, largest) else plain


def _of_every_pair(X: Array, metric: Metric, largest: float) -> Screen | None:
    if metric.geometry in ("euclidean", "dot"):
        return ProductScreen(X, metric)
    return DifferenceScreen(X, metric) if metric.geometry and largest < _FLOAT32_LIMIT else None


def robust_centre(X: Array, metric: Metric) -> Array:
    """The median of a few embedded rows. Any point keeps the search exact; a central one keeps it fast."""
    sample = metric.embed(X[:: max(1, X.shape[0] // 32), :])
    return namespace(X).sort(sample, axis=0)[sample.shape[0] // 2, :]


class PortableScreen:
    family = "portable"
    speed = 1.5e10
    _tile_bytes: int

    def __init__(self, X: Array, metric: Metric) -> None:
        self._X, self._metric = X, metric
        self._centre = robust_centre(X, metric)

    def _pack_rows(self, rows: Array) -> Array:
        raise NotImplementedError

    def _pack_queries(self, queries: Array) -> tuple[Array, Array]:
        """The packed queries, and what to add to each one's scores to make them lower bounds."""
        raise NotImplementedError

    def _scores(self, queries: Array, rows: Array) -> Array:
        raise NotImplementedError

    def batch_limit(self, k: int) -> int:
        return max(1, budget(self._X) // (64 * self._X.shape[1] + 256 * (k + 4)))

    def _tiles(self, packed: Array, room: int) -> Iterator[tuple[slice, Iterator[tuple[slice, Array]]]]:
        """For each span of rows, its scores against each span of the queries, in about `room` bytes."""
        X = self._X
        scores = (min(room, self._tile_bytes) if isinstance(X, np.ndarray) else room) // 8
        step = min(room // (32 * (X.shape[1] + 1)), max(16384, scores // packed.shape[0]), scores)
        step = min(max(_GROUP, step - step % _GROUP), X.shape[0])

        def against(rows: Array) -> Iterator[tuple[slice, Array]]:
            for batch in spans(packed.shape[0], scores // step):
                yield batch, self._scores(packed[batch, :], rows)

        for span in spans(X.shape[0], step):
            yield span, against(self._pack_rows(X[span, :]))

    @np.errstate(over="ignore", under="ignore", invalid="ignore")
    def nearest(
        self, queries: Array, k: int, effort: int, eligible: Eligible | None = None
    ) -> Attempt | None:
        count = (k + k // 8 + 3) * WIDENING**effort
        if 3 * count > self._X.shape[0]:
            return None
        attempts = [
            self._attempt(queries[batch, :], k, count, eligible.for_queries(batch) if eligible else None)
            for batch in spans(queries.shape[0], self.batch_limit(count))
        ]
        return Attempt(*map(join, zip(*attempts, strict=True)))

    def _attempt(self, queries: Array, k: int, count: int, eligible: Eligible | None) -> Attempt:
        xp = namespace(queries)
        packed, base = self._pack_queries(queries)
        scores = rows = None
        for span, tiles in self._tiles(packed, budget(queries) // 4):
            if eligible:
                tiles = _only(eligible.for_rows(span), tiles)
            found, columns = map(join, zip(*(_lowest(tile, count) for _, tile in tiles), strict=True))
            if scores is None:
                scores, rows = found, columns
                continue
            scores, rows = join([scores, found], axis=1), join([rows, columns + span.start], axis=1)
            best = smallest(scores, min(count, scores.shape[1]))
            scores, rows = pick(scores, best), pick(rows, best)
        floor = cast(xp.max(scores, axis=1), "float64") + base
        exact = distances(self._X, queries, self._metric, rows)
        return Attempt(
            *rank(xp.where(eligible.allows(rows), exact, xp.inf) if eligible else exact, rows, k), floor
        )

    @np.errstate(over="ignore", under="ignore", invalid="ignore")
    def within(self, queries: Array, radius: Radius, by_distance: bool, room: Room = ANY_ROOM) -> Pairs:
        found = self._pairs_within(queries, radii_of(queries, queries.shape[0], radius))
        return collect_pairs(found, queries.shape[0], by_distance, room)

    def _pairs_within(self, queries: Array, radii: Array) -> Iterator[Triples]:
        xp = namespace(queries)
        packed, base = self._pack_queries(queries)
        limits = (self._metric.to_score(radii) - base)[:, None]
        # Tiles are small, because every score in one may be a hit, and the pairs need room too.
        step = self.batch_limit(1) // 2
        for span, tiles in self._tiles(packed, budget(queries) // 16):
            for batch, scores in tiles:
                hits = xp.nonzero(xp.reshape(~(cast(scores, "float64") > limits[batch, :]), (-1,)))[0]
                for part in spans(hits.shape[0], step):
                    asker = hits[part] // scores.shape[1] + batch.start
                    rows = hits[part] % scores.shape[1] + span.start
                    exact = distances(self._X, take_rows(queries, asker), self._metric, rows[:, None])[:, 0]
                    inside = exact <= take_rows(radii, asker)
                    yield asker[inside], rows[inside], exact[inside]


def _only(eligible: Eligible, tiles: Iterator[tuple[slice, Array]]) -> Iterator[tuple[slice, Array]]:
    for batch, scores in tiles:
        yield batch, namespace(scores).where(eligible.for_queries(batch).allows(), scores, np.inf)


def _lowest(scores: Array, count: int) -> tuple[Array, Array]:
    """The lowest `count` scores of each query, and their columns."""
    xp = namespace(scores)
    n_queries, width = scores.shape
    n_groups = width // _GROUP
    if n_groups < 4 * count:
        columns = smallest(scores, min(count, width))
        return pick(scores, columns), columns
    # They lie in the `count` groups with the lowest minima, or in the columns left over.
    grouped = xp.reshape(scores[:, : n_groups * _GROUP], (n_queries, _GROUP, n_groups))
    groups = smallest(xp.min(grouped, axis=1), count)
    columns = xp.reshape(groups[:, None, :] + (arange(_GROUP, scores) * n_groups)[:, None], (n_queries, -1))
    if rest := width % _GROUP:
        columns = join(
            [columns, xp.broadcast_to(arange(rest, scores) + (width - rest), (n_queries, rest))], axis=1
        )
    scores = pick(scores, columns)
    best = smallest(scores, count)
    return pick(scores, best), pick(columns, best)


class ProductScreen(PortableScreen):
    """Scores |x|²/2 - q.x, or -q.x, by one matrix product with an extra column."""

    _tile_bytes = 16 * MIB

    def __init__(self, X: Array, metric: Metric) -> None:
        super().__init__(X, metric)
        # Covers the centring, the product in any order of summation, and the exact distance's own rounding.
        self._error = float64_error(X.shape[1])

    def _pack(self, rows: Array) -> tuple[Array, Array]:
        """Rows as they enter the product, and their own share of each lower bound."""
        xp = namespace(rows)
        rows = self._metric.embed(rows)
        if self._metric.geometry == "dot":
            return rows, xp.sqrt(xp.vecdot(rows, rows)) + UNDERFLOW**0.5
        centred = rows - self._centre
        own = xp.vecdot(centred, centred) * (0.5 - self._error)
        if self._metric.on_unit_sphere:
            own = xp.where(xp.vecdot(rows, rows) < 0.5, own + 0.5, own) - self._error
        return centred, own

    def _pack_rows(self, rows: Array) -> Array:
        rows, own = self._pack(rows)
        return join([rows, own[:, None]], axis=1).T

    def _pack_queries(self, queries: Array) -> tuple[Array, Array]:
        xp = namespace(queries)
        queries, own = self._pack(queries)
        if self._metric.geometry == "dot":  # here the error grows with |q||x|
            last, own = own * -self._error, xp.zeros_like(own)
        else:
            last = xp.ones_like(own)
        return join([-queries, last[:, None]], axis=1), own - UNDERFLOW

    def _scores(self, queries: Array, rows: Array) -> Array:
        return queries @ rows


class DifferenceScreen(PortableScreen):
    """Scores Manhattan and Chebyshev distances in float32, one feature at a time."""

    speed = 2e9
    _tile_bytes = 1 * MIB

    def _pack(self, rows: Array) -> tuple[Array, Array]:
        xp = namespace(rows)
        centred = cast(rows, "float64") - self._centre
        if self._metric.geometry == "chebyshev":
            error = xp.max(xp.abs(centred), axis=1) * (2 * _FLOAT32_ERROR)
        else:
            error = xp.sum(xp.abs(centred), axis=1) * ((rows.shape[1] + 4) * _FLOAT32_ERROR)
        error = error + rows.shape[1] * _FLOAT32_UNDERFLOW
        # Drawing a query in to the limit brings it nearer to every row, so bounds stay bounds.
        limit = 4 * _FLOAT32_LIMIT
        return cast(
            xp.where(centred > limit, limit, xp.where(centred < -limit, -limit, centred)), "float32"
        ), error

    def _pack_rows(self, rows: Array) -> Array:
        xp = namespace(rows)
        rows, error = self._pack(rows)
        columns = join([rows, cast(error, "float32")[:, None]], axis=1).T
        return xp.reshape(xp.reshape(columns, (-1,)), columns.shape)  # laid out feature by feature

    def _pack_queries(self, queries: Array) -> tuple[Array, Array]:
        queries, error = self._pack(queries)
        return queries, -error

    def _scores(self, queries: Array, rows: Array) -> Array:
        xp = namespace(queries)
        scores = xp.zeros((queries.shape[0], rows.shape[1]), dtype=xp.float32, device=device(rows))
        for feature in range(queries.shape[1]):
            sizes = abs(queries[:, feature, None] - rows[feature, :])
            if self._metric.geometry == "chebyshev":
                scores = xp.maximum(scores, sizes)
            else:
                scores += sizes
        return scores - rows[-1, :]
