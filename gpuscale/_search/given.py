"""Distances that the caller has worked out. Each query is a row of them, so there is nothing to measure."""

import math
from collections.abc import Iterator

import numpy as np

from .._arrays.core import Array, cast, namespace
from .._arrays.functions import arange, pick
from .._arrays.memory import budget, join, spans
from .._arrays.sparse import Csr
from .._kernels.contracts import Eligible, Radius, Triples
from .._kernels.metrics import Metric
from .._kernels.portable.ranking import radii_of
from .index import Index, first_k


class Given(Metric):
    """It has no formula, and only says what such distances may be."""

    name, smallest, largest = "precomputed", 0.0, math.inf

    def query_width(self, shape: tuple[int, ...]) -> int:
        return shape[0]


class GivenIndex(Index):
    """In a sparse graph, a row that has no entry is not a neighbour."""

    def __init__(self, n_rows: int, like: Array) -> None:
        super().__init__(np.empty((n_rows, 0)), Given(), math.inf, n_queries=0)
        self.n_features, self._like = n_rows, like

    @property
    def anchor(self) -> Array:
        return self._like

    def batch_sizes(self, n_queries: int, k: int) -> tuple[int, int]:
        limit = super().batch_sizes(n_queries, k)[1]
        return max(16, 2**24 // self.n_rows), limit

    def _charge(self, began: float) -> None:
        """No kernel would be faster."""

    def distances(self, span: slice, queries: Array, dtype: str = "float64") -> Array:
        return cast(queries[:, span], dtype)

    def _scan_nearest(self, queries: Array | Csr, k: int, eligible: Eligible | None) -> tuple[Array, Array]:
        if not isinstance(queries, Csr):
            return super()._scan_nearest(queries, k, eligible)
        xp, lengths = namespace(self.anchor), queries.starts[1:] - queries.starts[:-1]
        if (fewest := int(xp.min(lengths))) < k:
            raise ValueError(
                f"{k} neighbors per samples are required, but some samples have only {fewest}. "
                "Decrease the value of n_neighbors or compute more neighbors."
            )
        longest, found = int(xp.max(lengths)), []
        for batch in spans(queries.shape[0], budget(self.anchor) // (128 * longest)):
            part, slots = queries[batch, :], arange(longest, lengths)
            present = slots < lengths[batch, None]
            entries = xp.where(present, part.starts[:-1, None] + slots, 0)
            if eligible:
                present = present & eligible.for_queries(batch).allows(cast(part.columns[entries], "int64"))
                _check_stored(present, k)
            distances, chosen = first_k(xp.where(present, cast(part.values[entries], "float64"), xp.inf), k)
            found.append((distances, cast(part.columns[pick(entries, chosen)], "int64")))
        distances, rows = map(join, zip(*found, strict=True))
        return distances, rows

    def _scan_within(self, queries: Array | Csr, radius: Radius) -> Iterator[Triples]:
        if not isinstance(queries, Csr):
            yield from super()._scan_within(queries, radius)
            return
        radii = radii_of(self.anchor, queries.shape[0], radius)
        for batch in queries.row_spans(budget(self.anchor) // 256):
            part = queries[batch, :]
            askers, distances = part.rows() + batch.start, cast(part.values, "float64")
            inside = distances <= radii[askers]
            yield askers[inside], cast(part.columns[inside], "int64"), distances[inside]


def _check_stored(present: Array, k: int) -> None:
    xp = namespace(present)
    if (fewest := int(xp.min(xp.count_nonzero(present, axis=1)))) < k:
        raise ValueError(
            f"{k} neighbors per sample are required, but the graph has only {fewest} eligible ones for some."
        )
