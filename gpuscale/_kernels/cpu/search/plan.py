"""How one batch of a search is shared out among threads."""

import math
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np

from ...._arrays.core import Array
from ...._arrays.memory import HOST, budget, spans
from ...contracts import Eligible
from ...metrics import Metric, is_whole_power
from .. import threads
from ..pointers import Packed
from ..rows import as_matrix
from ..simd import WIDTH, padded
from .candidates import Job
from .filtering import Arranged, labels_of
from .projection import PLAIN, Projection
from .scanning import HANDS
from .tile import PANEL_ROWS, QUERIES
from .traversal import find_homes
from .tree import Tree

_MOST_TRACKED = 32  # keeping k bounds sorted takes time in k
_MOST_SLOTS = 1024 // QUERIES * QUERIES
_CACHED = 2**23  # bytes of a job's slots
# Queries x rows x features in one call of the kernel, by whether they are screened: a fraction of a second.
_JOB_WORK = {True: 4e10, False: 1e10}
_THREAD_WORK = 2e6  # less than this does not pay for waking a thread
# Rounding errors mostly cancel, and their sum is about 1 / sqrt(2 * features) of its bound. A guess at an
# upper bound allows this many times 1 / sqrt(features), which is nearly six standard deviations.
_CAUTION = 4.0
_LONG_ROW, _MOST_BUCKETS = 192, 2**16  # features from which exact distances go `by_row`, and its buckets


@dataclass(eq=False)
class Stage:
    """One way to screen the rows."""

    tree: Tree
    index: Packed
    width: int  # the features that it screens
    allowance: int | None = None  # if it is coarse, the exact distances for each query that it pays for
    projection: Projection | None = None
    blur: float = 0.0  # the most of any projected row
    _arranged: Arranged | None = None

    def labels(self, eligible: Eligible | None) -> Packed:
        arranged = self._arranged  # every batch of a search has the same
        if eligible and (arranged is None or arranged.labels is not eligible.rows):
            arranged = self._arranged = Arranged(eligible.rows, self.tree)
        return labels_of(eligible, arranged)


def _pair_cost(metric: Metric) -> int:
    """The time of one pair, in screened pairs. A power that is not whole is a call for each feature."""
    if metric.geometry:
        return 1
    return 30 if is_whole_power(metric.p) else 300


class Plan:
    """Chunks of nearby queries and, if those are too few, parts of the rows."""

    def __init__(
        self, rows: Packed, metric: Metric, stage: Stage, queries: Array, k: int,
        eligible: Eligible | None, may_guess: bool,
    ) -> None:  # fmt: skip
        """A k of 0 is for a radius. With `may_guess`, some queries may end up `unproven`."""
        self._rows, self._stage, self._k, self._labels = rows, stage, k, stage.labels(eligible)
        (n_queries, n_features), n_rows = queries.shape, len(stage.tree.order)
        self._queries = self._screened = as_matrix(queries, metric)
        self._blurs: Array = 0
        self.unproven = np.zeros(n_queries, np.int64)
        self._width, self._depth = padded(stage.width), len(stage.tree.levels) + 2
        self._exact_width = padded(n_features)
        self._tracked, self._span = padded(k) if k <= _MOST_TRACKED else 0, 1.0
        self._capacity = padded(3 * k + 56)
        if stage.projection:
            projected, blurs = stage.projection(self._queries, n_queries)
            self._screened, self._blurs = as_matrix(projected, PLAIN), blurs + stage.blur
            self._tracked, self._span, self._capacity = 0, 0.5, padded(24 * k + 1024)
        elif (
            stage.allowance is not None
        ):  # wider bounds leave more rows waiting, the more so with many features
            self._capacity = padded(min(32, 5 + n_features // 48) * k + 128 + n_features // 4)
            if k and may_guess:
                self._span = min(1.0, (1 + _CAUTION / math.sqrt(n_features)) / 2)
        is_long = n_features >= _LONG_ROW and metric.geometry in ("euclidean", "dot")
        self._n_buckets = min(n_rows, _MOST_BUCKETS) if is_long and k and n_queries >= 8 * QUERIES else 0
        self._order_queries(n_queries)
        self._share_out(
            n_queries, n_rows, n_rows * (stage.width + 8) * _pair_cost(metric), bool(metric.geometry)
        )
        self.caught = [0]  # the pairs that each job of a radius search has found

    def _share_out(self, n_queries: int, n_rows: int, work: float, is_screened: bool) -> None:
        # A screen needs many queries to pay for reading a leaf. Without one, a single query can take long.
        fewest, k = 16 * QUERIES if is_screened else 1, self._k
        workers = int(min(threads.count(), 1 + n_queries * (work + 5e3 * k) // _THREAD_WORK))
        slot_bytes = 8 * self._tracked + 28 * self._capacity + 10 * self._exact_width + 8 * self._depth
        cached = math.inf if self._n_buckets else _CACHED // slot_bytes  # sharing rows gains more
        most = int(
            min(
                _MOST_SLOTS // (2 if self._n_buckets and not self._stage.projection else 1),
                max(fewest, min(_JOB_WORK[is_screened] // work, cached)),
                budget(HOST) // (2 * workers * slot_bytes) or 1,
            )
        )
        few = (
            n_queries <= min(most, 2 * QUERIES * workers) and work > _THREAD_WORK and 8 * k * workers < n_rows
        )
        n_parts, sharers = (workers, 1) if few else (1, workers)
        n_chunks = -(-n_queries // most)
        size = -(-n_queries // (n_chunks + -n_chunks % sharers))
        self.workers = workers
        self.chunks = spans(n_queries, size + -size % QUERIES if size > QUERIES else size)
        self.parts = list(pairwise(n_rows * part // n_parts for part in range(n_parts + 1)))
        self.jobs = list(product(self.chunks, range(n_parts)))

    def _order_queries(self, count: int) -> None:
        grown, homes = self._stage.tree, np.empty(count, np.int64)
        addresses = self._stage.index.address, self._queries.address, self._screened.address

        def locate(span: slice) -> None:
            find_homes(*addresses, int(self._k), span.start, span.stop, homes, np.empty(self._exact_width))

        threads.each(locate, spans(count, 2**20 // (self._exact_width + 64)))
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
        slots, width, capacity, stage = chunk.stop - chunk.start, self._width, self._capacity, self._stage
        groups, widest = -(-slots // QUERIES), max(width, self._exact_width)
        return Job.pack(
            index=stage.index,
            rows=self._rows,
            queries=self._queries,
            screened=self._screened,
            labels=self._labels,
            numbers=self.numbers[chunk],
            homes=self._homes[chunk],
            n_slots=slots,
            first=self.parts[part][0],
            last=self.parts[part][1],
            k=self._k,
            radii=radii,
            span=self._span,
            stretch=stage.projection.stretch if stage.projection else 0.0,
            blurs=self._blurs,
            out_distances=distances,
            out_rows=rows,
            out_queries=askers,
            out_counts=counts,
            unproven=self.unproven,
            room=len(rows),
            n_out=0,
            # The odd query among a few may take more than its share.
            allowance=2**62 if stage.allowance is None else (stage.allowance + 3 * self._k) * max(slots, 16),
            tracked=self._tracked,
            bounds=slots * self._tracked,
            capacity=capacity,
            **dict.fromkeys(("held", "lowers", "uppers"), slots * capacity),
            **dict.fromkeys(("n_exact", "n_held", "review_at", "ceilings"), slots),
            **dict.fromkeys(("bases", "slacks", "lane_labels"), groups * WIDTH),
            embedded=slots * width,
            group_words=WIDTH * width // 2,
            rounded=groups * WIDTH * width // 2,
            terms=groups * 3 * WIDTH,
            n_buckets=self._n_buckets,
            buckets=self._n_buckets,
            pairs=slots * capacity if self._n_buckets else 0,
            prepared=slots * self._exact_width if stage.projection else 0,
            active=slots * self._depth,
            stack=6 * self._depth,
            scores=QUERIES * PANEL_ROWS,
            hits=QUERIES,
            hands=QUERIES * HANDS,
            query=2 * widest,
            spare=WIDTH * widest,
            block=2 * WIDTH * widest,
            spare_keys=2 * capacity,
            spare_rows=2 * capacity,
        )
