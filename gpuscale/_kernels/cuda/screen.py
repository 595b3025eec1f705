"""The CUDA screen: bound every group of rows, open the best groups, and rank their rows exactly."""

import math
from collections.abc import Callable, Iterator
from threading import Lock

import numpy as np

from ..._arrays.core import Array
from ..._arrays.memory import budget, join, spans
from ..contracts import ANY_ROOM, FEW_ROUNDINGS, WIDENING, Attempt, Pairs, Radius, Room, Triples
from ..metrics import Metric
from ..portable.ranking import collect_pairs, radii_of
from . import launcher
from .bounds import GROUP_SIZES, Bounder
from .difference import DifferenceBounder
from .distances import FORMULAS, measure
from .product import MOST_FEATURES, ProductBounder
from .ranking import in_order, smallest
from .rows import Rows

_FEW_FEATURES = 6  # neighbours are then too close, beside their norms, for float16 to tell apart
_BYTES_A_HIT = 256  # of the budget, for a distance that may prove to be within the radius

BounderType = Callable[[Rows, Metric, float], Bounder]


def screen(X: Array, metric: Metric, largest: float) -> "CudaScreen | None":
    if metric.name not in FORMULAS:
        return NotImplemented
    return CudaScreen(X, metric, largest) if _bounder_types(metric, X.shape[1]) else None


def _bounder_types(metric: Metric, n_features: int) -> list[BounderType]:
    """From the fastest to the sharpest."""
    if metric.geometry is None:
        return []
    multiplies = n_features <= MOST_FEATURES
    if metric.geometry == "dot":
        return [ProductBounder] if multiplies else []
    if metric.geometry == "euclidean" and multiplies and n_features > _FEW_FEATURES:
        return [ProductBounder, DifferenceBounder]
    return [DifferenceBounder]


def _candidates(k: int) -> int:
    """Groups to open at first. Those beyond k leave room for the bounds' error."""
    return k + k // 4 + 6


class CudaScreen:
    family = "cuda"

    def __init__(self, X: Array, metric: Metric, largest: float) -> None:
        self._rows, self._metric, self._largest = Rows.of(X, metric), metric, largest
        self._device = launcher.device_of(X)
        self._types = _bounder_types(metric, X.shape[1])
        self._bounders: dict[BounderType, Bounder] = {}
        self._building = Lock()
        # What each effort tries. After the last, every distance is worked out.
        self._ladder = [(each, 1) for each in self._types[:1]] + [(each, WIDENING) for each in self._types]
        self.speed = 5e13 if ProductBounder in self._types else 3e12
        self._bounder(self._types[0])

    def _bounder(self, kind: BounderType) -> Bounder:
        with self._building:
            if kind not in self._bounders:
                bounder = kind(self._rows, self._metric, self._largest)
                self._device.synchronize()  # it may next be read on another stream
                self._bounders[kind] = bounder
        return self._bounders[kind]

    def _group_size(self, count: int) -> int:
        """Balances writing and reading a bound for every group against reading the rows of `count` groups."""
        n_rows, n_features = self._rows.values.shape
        best = math.sqrt(2 * n_rows / (count * (n_features + 4)))
        return min(GROUP_SIZES, key=lambda size: abs(math.log(size / best)))

    def _bytes_each(self, count: int, bound_bytes: int) -> int:
        """For one query: its packed copies, its bounds and their minima, and the rows of `count` groups."""
        size = self._group_size(count)
        n_rows, n_features = self._rows.values.shape
        return 48 * (n_features + 16) + (bound_bytes + 1) * (n_rows + 512) // size + count * (8 * size + 64)

    def batch_limit(self, k: int) -> int:
        return max(1, budget(self._rows.values) // self._bytes_each(_candidates(k), 4))

    def nearest(self, queries: Array, k: int, effort: int) -> Attempt | None:
        if effort >= len(self._ladder):
            return None
        kind, factor = self._ladder[effort]
        count = _candidates(k) * factor
        if count * self._group_size(count) >= len(self._rows):
            return None
        asked, bounder = Rows.of(queries, self._metric), self._bounder(kind)
        step = budget(queries) // self._bytes_each(count, bounder.bytes_each)
        found = [self._attempt(bounder, asked[span], k, count) for span in spans(len(asked), step)]
        return Attempt(*map(join, zip(*found, strict=True)))

    def _attempt(self, bounder: Bounder, queries: Rows, k: int, count: int) -> Attempt:
        size = self._group_size(count)
        values, scale, base = bounder.bounds(queries, size)
        lowest, groups = smallest(values, count)
        # Groups ascend, so among equal distances the first is also the first row.
        best = in_order(smallest(measure(self._rows, queries, self._metric, groups, size), k, groups))
        return Attempt(*best, lowest.max(axis=1).astype(np.float64) * scale + base[:, 0])

    def within(self, queries: Array, radius: Radius, by_distance: bool, room: Room = ANY_ROOM) -> Pairs:
        found = self._screened_within(
            Rows.of(queries, self._metric), radii_of(queries, queries.shape[0], radius)[:, None]
        )
        return collect_pairs(found, len(queries), by_distance, room)

    def _screened_within(self, queries: Rows, radii: Array) -> Iterator[Triples]:
        xp, size = self._device.xp, self._group_size(_candidates(16))
        room, n_features = budget(queries.values), queries.values.shape[1]
        for batch in spans(len(queries), room // 3 // self._bytes_each(_candidates(16), 32)):
            part, reach = queries[batch], radii[batch]
            askers, groups = self._open_groups(part, reach, size)
            for span in spans(len(askers), room // (_BYTES_A_HIT * size + 32 * n_features + 128)):
                asker, group = askers[span], groups[span]
                exact = measure(self._rows, part[asker], self._metric, group.copy()[:, None], size)
                # The places past the last row are infinitely far, which an infinite radius would include.
                inside = (exact <= reach[asker]) & (xp.arange(size) < len(self._rows) - group[:, None] * size)
                pair, member = xp.nonzero(inside)
                yield asker[pair] + batch.start, group[pair] * size + member, exact[pair, member]

    @np.errstate(over="ignore", invalid="ignore")
    def _open_groups(self, queries: Rows, radii: Array, size: int) -> tuple[Array, Array]:
        """The (query, group) pairs that may be within the radii, in order."""
        limit = self._metric.to_score(radii)
        for kind in self._types:
            values, scale, base = self._bounder(kind).bounds(queries, size)
            # The margin covers the rounding of this threshold. A NaN in it opens every group.
            threshold = (limit - base + (abs(limit) + abs(base)) * FEW_ROUNDINGS) / scale
            askers, groups = self._device.xp.nonzero(~(values > threshold))
            if len(askers) <= values.size // 8 + WIDENING * len(queries):  # else sharper bounds may cost less
                break
        return askers, groups
