"""The CUDA screen: bound every group of rows, open the best groups, and rank their best rows exactly."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from threading import Lock

import numpy as np

from ... import _config
from ..._arrays.core import Array
from ..._arrays.cuda import is_out_of_memory
from ..._arrays.memory import budget, join, spans
from ..._arrays.transfer import to_host
from ..contracts import ANY_ROOM, FEW_ROUNDINGS, WIDENING, Attempt, Eligible, Pairs, Radius, Room, Triples
from ..metrics import Metric
from ..portable.ranking import collect_pairs, radii_of
from . import launcher
from .answers import Answers, answer
from .bounds import GROUP_SIZES, Bounder
from .difference import DifferenceBounder
from .distances import FORMULAS, measure
from .history import History
from .product import MOST_FEATURES, ProductBounder
from .ranking import MOST_COUNTED, smallest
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


def candidates(k: int, slack: float = 1.0) -> int:
    """Groups to open at first. Those beyond k leave room for the bounds' error."""
    return int((k + k // 4 + 6) * slack)


def group_size(n_rows: int, n_features: int, count: int) -> int:
    """Balances writing and reading a bound for every group against reading the rows of `count` groups."""
    best = math.sqrt(4 * n_rows / (count * (n_features + 4)))
    return min(GROUP_SIZES, key=lambda size: abs(math.log(size / best)))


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
        self._histories: dict[int, History] = defaultdict(partial(History, len(self._ladder)))  # for each k
        self._slack = self._bounder(self._types[0]).slack
        self._known_budget: int | None = None

    def _bounder(self, kind: BounderType) -> Bounder:
        with self._building:
            if kind not in self._bounders:
                bounder = kind(self._rows, self._metric, self._largest)
                self._device.synchronize()  # it may next be read on another stream
                self._bounders[kind] = bounder
        return self._bounders[kind]

    def _group_size(self, count: int) -> int:
        n_rows, n_features = self._rows.values.shape
        return group_size(n_rows, n_features, count)

    def _bytes_each(self, count: int, bound_bytes: int) -> int:
        """For one query: its packed copies, its bounds and their minima, and the rows of `count` groups."""
        size = self._group_size(count)
        n_rows, n_features = self._rows.values.shape
        return 48 * (n_features + 16) + (bound_bytes + 1) * (n_rows + 512) // size + count * (8 * size + 192)

    def _budget(self) -> int:
        """Asking what is free is slow beside a small search, so the answer is kept until memory runs out."""
        if _config.current().working_memory is not None:
            return budget(self._rows.values)
        if (known := self._known_budget) is None:
            known = self._known_budget = budget(self._rows.values)
        return known

    def batch_limit(self, k: int) -> int:
        return max(1, self._budget() // self._bytes_each(candidates(k, self._slack), 4))

    def nearest(
        self, queries: Array, k: int, effort: int, eligible: Eligible | None = None
    ) -> Attempt | None:
        """It waits once. A query with a value that the metric does not take, such as NaN, stays unproven."""
        history = self._histories[k]
        if effort == 0:
            history.start_batch()
        if (step := history.first + effort) >= len(self._ladder) or k > MOST_COUNTED:
            return None
        kind, factor = self._ladder[step]
        count = candidates(k, self._slack if kind is ProductBounder else 1.0) * factor
        if count * self._group_size(count) >= len(self._rows):
            return None
        attempt = partial(self._attempt, self._bounder(kind), queries, k, count, eligible)
        distances, rows, proof = self._within_memory(attempt)
        floor, last = to_host(proof)
        # Strictly above, because an unexamined row that ties might come first.
        with np.errstate(all="ignore"):
            n_proven = int(((floor > self._metric.to_score(last)) | (floor == np.inf)).sum())
        history.record(step, len(queries), n_proven)
        return Attempt(distances, rows, None if n_proven == len(queries) else proof[0])

    def _within_memory(self, attempt: Callable[[], Answers]) -> Answers:
        try:
            return attempt()
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
        self._known_budget = None
        return attempt()

    def _attempt(
        self, bounder: Bounder, queries: Array, k: int, count: int, eligible: Eligible | None
    ) -> Answers:
        xp, asked, size = self._device.xp, Rows.of(queries, self._metric), self._group_size(count)

        if eligible:
            eligible = Eligible(
                xp.ascontiguousarray(eligible.rows), xp.ascontiguousarray(eligible.queries), eligible.same
            )

        def answer_to(span: slice) -> Answers:
            part, own = asked[span], eligible.for_queries(span) if eligible else None
            bounds = bounder.bounds(part, size, own)
            return answer(self._rows, part, self._metric, k, bounds, smallest(bounds.values, count), own)

        step = self._budget() // self._bytes_each(count, bounder.bytes_each)
        distances, rows, proofs = zip(*map(answer_to, spans(len(asked), step)), strict=True)
        return Answers(join(distances), join(rows), join(proofs, axis=1))

    def within(self, queries: Array, radius: Radius, by_distance: bool, room: Room = ANY_ROOM) -> Pairs:
        found = self._screened_within(
            Rows.of(queries, self._metric), radii_of(queries, queries.shape[0], radius)[:, None]
        )
        return collect_pairs(found, len(queries), by_distance, room)

    def _screened_within(self, queries: Rows, radii: Array) -> Iterator[Triples]:
        xp, size = self._device.xp, self._group_size(candidates(16))
        room, n_features = budget(queries.values), queries.values.shape[1]
        for batch in spans(len(queries), room // 3 // self._bytes_each(candidates(16), 32)):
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
            values, _, scale, base, _ = self._bounder(kind).bounds(queries, size)
            # The margin covers the rounding of this threshold. A NaN in it opens every group.
            threshold = (limit - base + (abs(limit) + abs(base)) * FEW_ROUNDINGS) / scale
            askers, groups = self._device.xp.nonzero(~(values > threshold))
            if len(askers) <= values.size // 8 + WIDENING * len(queries):  # else sharper bounds may cost less
                break
        return askers, groups
