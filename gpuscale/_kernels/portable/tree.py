"""A screen for NumPy rows with few features: SciPy's k-d tree proposes candidates, and bounds the rest.

Looking at every pair would be hundreds of times slower here than the compiled search, which has a tree too.
"""

import math
import time
from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree

from ..._arrays.core import Array
from ..._arrays.memory import budget, join, spans
from ..contracts import ANY_ROOM, UNDERFLOW, WIDENING, Attempt, Eligible, Pairs, Radius, Room, Screen, Triples
from ..cpu import threads
from ..metrics import Metric
from .distances import distances
from .ranking import collect_pairs, radii_of, rank

_FEW_FEATURES, _MOST_FEATURES = 6, 15  # up to the first a tree always wins, and past the second seldom
_FEWEST_ROWS = 512
# Below these, no sum of powers overflows.
_LARGEST_VALUE, _LARGEST_POWER = 1e30, 8
_RELATIVE_ERROR = 2.0**-36  # far above the rounding of the tree's sums and of the exact distance
_SPHERE_ERROR = 1e-6  # of a chord: far above the root of the rounding in a score on the unit sphere
SECONDS_A_ROW = 3e-7  # to build the tree
SECONDS_A_QUERY = 3e-6  # at best
_TRIAL_QUERIES = 16


def suits(X: Array, metric: Metric, largest: float = 0.0) -> bool:
    return (
        isinstance(X, np.ndarray)
        and X.shape[1] <= _MOST_FEATURES
        and _FEWEST_ROWS <= len(X) <= budget(X) // (8 * X.shape[1] + 48)
        and (metric.geometry not in (None, "dot") or metric.is_above_chebyshev)
        and largest < _LARGEST_VALUE
    )


class TreeScreen:
    """It leaves searches to `plain` until they have cost as much as a tree, or if the tree is slower."""

    family = "portable"

    def __init__(self, X: Array, metric: Metric, plain: Screen | None) -> None:
        self._X, self._metric, self._plain = X, metric, plain
        self.speed = plain.speed if plain else 3e8
        self._plain_seconds = X.shape[0] * (X.shape[1] + 8) / self.speed  # for each query
        self._n_asked = 0
        self._built: KDTree | None = None
        self._wins = True if X.shape[1] <= _FEW_FEATURES else None
        if metric.geometry:
            self._power = {"euclidean": 2.0, "manhattan": 1.0, "chebyshev": math.inf}[metric.geometry]
        else:  # any Minkowski distance is at least the Chebyshev one
            self._power = metric.p if 1 <= metric.p <= _LARGEST_POWER else math.inf

    @property
    def _tree(self) -> KDTree:
        if self._built is None:
            self._built = KDTree(self._metric.embed(self._X), leafsize=16)
        return self._built

    def _is_faster(self) -> bool:
        """With many features that depends on the data, so a few of the rows are looked up on trial."""
        if self._wins is None:
            tree, began = self._tree, time.thread_time()
            tree.query(tree.data[:: tree.n // _TRIAL_QUERIES][:_TRIAL_QUERIES], 10, p=self._power)
            seconds = (time.thread_time() - began) / threads.count()
            self._wins = seconds < _TRIAL_QUERIES * self._plain_seconds
        return self._wins

    def _delegate(self, n_queries: int) -> Screen | None:
        """The plain screen, if these queries should go to it."""
        self._n_asked += n_queries + 100  # each call prepares every row, which takes as long as 100 queries
        pays = self._n_asked * self._plain_seconds > len(self._X) * SECONDS_A_ROW + 0.005
        return None if self._plain is None or (pays and self._is_faster()) else self._plain

    def batch_limit(self, k: int) -> int:
        return max(1, budget(self._X) // (64 * self._X.shape[1] + 256 * (k + 4)))

    def _candidates(self, queries: Array, count: int, reach: float = math.inf) -> tuple[Array, Array]:
        """The tree's distances to its nearest rows within `reach`, and the rows. A missing one is len(X)."""
        # Drawing a query in to the limit brings it nearer to every row, so bounds stay bounds.
        points = self._metric.embed(queries).clip(-4 * _LARGEST_VALUE, 4 * _LARGEST_VALUE)
        workers = threads.count() if len(points) >= 256 else 1
        return self._tree.query(points, count, p=self._power, distance_upper_bound=reach, workers=workers)

    @property
    def _slack(self) -> float:
        """The absolute error of a distance: powers underflow, and rows are rounded on to the unit sphere."""
        if self._metric.on_unit_sphere:
            return _SPHERE_ERROR
        return UNDERFLOW ** (1 / self._power if self._power < math.inf else 1)

    @np.errstate(over="ignore", under="ignore")
    def nearest(
        self, queries: Array, k: int, effort: int, eligible: Eligible | None = None
    ) -> Attempt | None:
        if eligible:  # SciPy's tree cannot skip rows
            return self._plain.nearest(queries, k, effort, eligible) if self._plain else None
        if plain := self._delegate(len(queries)):
            return plain.nearest(queries, k, effort)
        count = (k + 1) * WIDENING**effort
        if 8 * count > len(self._X):
            return None
        attempts = []
        for batch in spans(len(queries), self.batch_limit(count)):
            lengths, rows = self._candidates(queries[batch], count)
            floor = np.maximum(lengths[:, -1] * (1 - _RELATIVE_ERROR) - self._slack, 0.0)
            floor = floor * floor / 2 if self._metric.geometry == "euclidean" else floor
            exact = distances(self._X, queries[batch], self._metric, rows)
            attempts.append((*rank(exact, rows, k), floor))
        return Attempt(*map(join, zip(*attempts, strict=True)))

    @np.errstate(over="ignore", under="ignore", invalid="ignore")
    def within(self, queries: Array, radius: Radius, by_distance: bool, room: Room = ANY_ROOM) -> Pairs:
        if plain := self._delegate(len(queries)):
            return plain.within(queries, radius, by_distance, room)
        found = self._pairs_within(queries, radii_of(queries, queries.shape[0], radius))
        return collect_pairs(found, len(queries), by_distance, room)

    def _pairs_within(self, queries: Array, radii: Array) -> Iterator[Triples]:
        scores = self._metric.to_score(np.maximum(radii, 0.0))
        reaches = np.sqrt(2 * scores) if self._metric.geometry == "euclidean" else scores
        reaches = reaches * (1 + _RELATIVE_ERROR) + self._slack
        waiting, count = np.arange(len(queries)), 32
        while len(waiting):  # a query that fills its list may have more, and asks again for a longer one
            crowded = []
            for batch in spans(len(waiting), self.batch_limit(2 * count)):
                askers = waiting[batch]
                lengths, rows = self._candidates(queries[askers], count, reaches[askers].max())
                rows = np.sort(np.where(lengths <= reaches[askers, None], rows, len(self._X)), axis=1)
                present = rows < len(self._X)
                crowded.append(askers[present[:, -1]])
                position, column = np.nonzero(present & ~present[:, -1:])
                askers, rows = askers[position], rows[position, column]
                exact = distances(self._X, queries[askers], self._metric, rows[:, None])[:, 0]
                inside = exact <= radii[askers]
                yield askers[inside], rows[inside], exact[inside]
            waiting, count = join(crowded), min(4 * count, len(self._X) + 1)
