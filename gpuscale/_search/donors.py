"""Finding, for each missing value, the nearest rows that have one in its column."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from .._arrays.core import Array, cast, namespace
from .._arrays.functions import pick, take_rows
from .._arrays.memory import budget, join, spans, stack_rows
from .._arrays.transfer import move, to_host
from .._kernels import dispatch
from .._progress import Progress
from .checks import check_values
from .corpus import Corpus
from .index import Index, first_k

# From the (gaps, k) distances and values of the donors, and the gaps' columns, to the value for each gap.
# A place with no donor has an infinite distance, and any value.
Estimate: TypeAlias = Callable[[Array, Array, Array], Array]

_BATCH_PAIRS = 2**29  # so that a batch takes under a second in the kernel
_TILE_PAIRS = 2**18


class Donors(Corpus):
    """Dense rows in memory, with NaN for each missing value."""

    def fill(self, X: Array, wanted: Array, k: int, estimate: Estimate, dtype: str) -> Array:
        """X, with its NaN replaced in the `wanted` columns, which a NumPy mask gives, and 0 in the others."""
        check_values(X, self.metric, self.metric.largest)
        index, k = self._index(X, 0, self.rows), min(k, self.shape[0])
        step = min(budget(X) // (128 * (k + 2) * X.shape[1]), max(64, _BATCH_PAIRS // self.shape[0]))

        def batches() -> Iterator[list[Array]]:
            with Progress(X.shape[0], "rows") as progress:
                for span in spans(X.shape[0], step):
                    yield [cast(_filled(index, X[span, :], wanted, k, estimate), dtype)]
                    progress.advance(span.stop - span.start)

        return stack_rows(batches(), X.shape[0])[0]


def _filled(index: Index, X: Array, wanted: Array, k: int, estimate: Estimate) -> Array:
    xp, X = namespace(X), cast(X, "float64")
    gaps = to_host(xp.isnan(X)) & wanted
    if (receivers := np.flatnonzero(gaps.any(axis=1))).size:
        askers, columns = np.nonzero(gaps[receivers])
        distances, rows = _nearest_donors(index, take_rows(X, move(receivers, X)), askers, columns, k)
        columns = move(columns, X)
        places = xp.where(distances < xp.inf, rows, 0) * X.shape[1] + columns[:, None]
        values = estimate(distances, cast(take_rows(xp.reshape(index.X, (-1,)), places), "float64"), columns)
        numbers = move(np.maximum(np.cumsum(gaps) - 1, 0).reshape(gaps.shape), X)
        X = xp.where(move(gaps, X), take_rows(values, numbers), X)
    return xp.where(move(wanted, X)[None, :], X, 0.0)


def _nearest_donors(index: Index, queries: Array, askers: Array, columns: Array, k: int) -> list[Array]:
    """Gap i lies at queries[askers[i], columns[i]]. Both are NumPy, and the askers ascend."""
    screen = index.screen(queries.shape[0])
    if screen is not None and hasattr(screen, "donors"):
        dispatch.note("search", screen.family)
        return screen.donors(queries, askers, columns, k)
    pairs = min(budget(queries) // 128, _TILE_PAIRS if isinstance(queries, np.ndarray) else 2**26)
    width = min(index.n_rows, max(k, pairs // max(16, queries.shape[1])))
    runs, starts = spans(index.n_rows, width), np.searchsorted(askers, np.arange(queries.shape[0] + 1))

    def batches() -> Iterator[tuple[Array, Array]]:
        first = 0
        while first < queries.shape[0]:  # as many queries as have a tile's worth of gaps
            last = max(first + 1, int(np.searchsorted(starts, starts[first] + pairs // width, "right")) - 1)
            gaps = slice(starts[first], starts[last])
            own = move(askers[gaps] - first, queries), move(columns[gaps], queries)
            yield _scan(index, runs, queries[first:last, :], *own, k)
            first = last

    return stack_rows(batches(), len(askers))


def _scan(
    index: Index, runs: list[slice], queries: Array, askers: Array, columns: Array, k: int
) -> tuple[Array, Array]:
    """Each distance is worked out once, however many gaps its query has."""
    xp = namespace(queries)
    best: list[Array] = []
    rows: list[Array] = []
    for run in runs:
        table = take_rows(index.distances(run, queries), askers)
        lacks = xp.isnan(table) | xp.isnan(take_rows(index.X[run, :].T, columns))
        distances, places = first_k(xp.where(lacks, xp.inf, table), k)
        distances, chosen = first_k(join([*best, distances], axis=1), k)  # ties go to the earlier run
        best, rows = [distances], [pick(join([*rows, places + run.start], axis=1), chosen)]
    return best[0], rows[0]
