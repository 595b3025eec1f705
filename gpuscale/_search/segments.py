"""Searching many segments: the small ones together in one kernel, and each large one by its own index."""

import time
from collections.abc import Iterator

import numpy as np

from .._arrays.core import Array, cast, device, dtype_in, namespace, on_accelerator
from .._arrays.functions import take_rows
from .._arrays.memory import budget, join, spans, stack_rows
from .._arrays.transfer import move
from .._kernels import dispatch, policy
from .._kernels.contracts import NOBODY
from .._kernels.cpu import threads
from .._kernels.metrics import Metric
from .._kernels.segments import SCREENED, Counts, Segments, Wanted
from .given import Given, GivenIndex
from .requests import Found, Nearest
from .sparse import index_over

# Queries x rows x (features + 8) that exact distances get through in the time that one more search takes
# to start, on the host and on an accelerator, and that the CPU kernel's screen does.
_HOST_START, _DEVICE_START, _SCREEN_START = 3e5, 5e8, 5e7
# The CPU kernel also keeps up with an index, however many the queries, up to these values, or 8 times as
# many in so few rows.
_FEW_ROWS, _FEW_VALUES = 2048, 2**16
_LARGEST_K = 512  # it ranks by counting, which is quadratic


def nearest_in_segments(
    X: Array, queries: Array, metric: Metric, largest: float, segments: Segments, wanted: Wanted
) -> tuple[Array, Array]:
    """A line of distances and of positions for each query of each segment, of which there is at least one.

    X and the queries are checked, dense, and on one device with any labels. `largest` bounds X.
    """
    work = _work(segments, X.shape[1])
    kinds = _kinds(X, metric, segments, wanted.k, work)

    def together(numbers: Counts) -> tuple[Array, Array]:
        question = (queries, metric, segments.chosen(numbers), wanted)
        return dispatch.run("nearest_in_segments", X, *question, work=float(work[numbers].sum()))

    if kinds.min() == kinds.max() >= 0:
        return together(np.arange(len(kinds)))
    order = np.argsort(kinds, kind="stable")
    order = order[segments.n_queries[order] > 0]
    kinds = kinds[order]

    def parts() -> Iterator[tuple[Array, Array]]:
        large = order[kinds < 0]
        _load_screen_for(X, metric, segments.chosen(large))
        for number in large:
            yield from _alone(X, queries, metric, largest, segments.chosen(number), wanted)
        for kind in np.unique(kinds[kinds >= 0]):
            yield together(order[kinds == kind])

    distances, rows = stack_rows(parts(), segments.n_lines)
    if (np.diff(order) > 0).all():
        return distances, rows
    lines = move(np.argsort(np.repeat(order, segments.n_queries[order]), kind="stable"), X)
    return take_rows(distances, lines), take_rows(rows, lines)


def _work(segments: Segments, n_features: int) -> Array:
    return segments.n_queries * (n_features + 8.0) * segments.n_rows


def _has_gaps(metric: Metric) -> bool:
    """Whether a distance may be infinite or missing, which only an index tells from an ineligible row."""
    return metric.takes_nan or metric.runs_in_python or isinstance(metric, Given)


def _kinds(X: Array, metric: Metric, segments: Segments, k: int, work: Array) -> Counts:
    """A number for each segment. Those with the same number share a kernel call, but for those with -1."""
    n_rows, n_features = segments.n_rows, X.shape[1]
    if _has_gaps(metric) or k > _LARGEST_K:
        return np.full(len(work), -1)
    # Each thread holds a segment in float64 and in float32, and a tile of queries with their scores.
    fits = (n_rows + 48) * (12 * n_features + 384) * threads.count() <= budget(X)
    small = fits & (work <= (_DEVICE_START if on_accelerator(X) else _HOST_START))
    screened = small
    if metric.name in SCREENED:
        few = n_rows * (n_features + 8) <= np.where(n_rows <= _FEW_ROWS, 8 * _FEW_VALUES, _FEW_VALUES)
        screened = fits & (few | (work <= _SCREEN_START))
    if screened.any() and dispatch.choose("nearest_in_segments", X, float(work[screened].sum())) == "cpu":
        return np.where(screened, 0, -1)
    # The other kernels pad each segment to the longest, so they get those of about one length at a time.
    return np.where(small, np.log2(np.maximum(n_rows, 16)).astype(np.int64) // 2, -1)


def _load_screen_for(X: Array, metric: Metric, segments: Segments) -> None:
    """One long segment alone might not be worth a compile that all of them are."""
    long = segments.chosen(np.flatnonzero(segments.n_rows > _FEW_ROWS))
    if len(long.n_rows) and not _has_gaps(metric):
        typical = policy.search_work(X[: int(long.n_rows.mean()), :], metric, int(long.n_queries.mean()))
        dispatch.choose("screen", X, typical * len(long.n_rows))


def _alone(
    X: Array, queries: Array, metric: Metric, largest: float, segment: Segments, wanted: Wanted
) -> Iterator[tuple[Array, Array]]:
    xp, began = namespace(X), time.perf_counter()
    first_row, n_rows, first_query, n_queries = map(int, segment)
    own, k = slice(first_row, first_row + n_rows), min(wanted.k, n_rows - wanted.without_self)

    def nothing(count: int, places: int) -> tuple[Array, Array]:
        rows = xp.full((count, places), -1, dtype=xp.int64, device=device(X))
        return xp.full_like(rows, xp.inf, dtype=dtype_in(xp, wanted.dtype)), rows

    if k < 1:
        yield nothing(n_queries, wanted.k)
        return
    is_given = isinstance(metric, Given)
    index = GivenIndex(n_rows, X) if is_given else index_over(X[own, :], metric, largest, n_queries)
    eligible = wanted.eligible.for_rows(own) if wanted.eligible else None
    for batch in spans(n_queries, index.batch_sizes(n_queries, k + 1)[1]):
        asked = slice(first_query + batch.start, first_query + batch.stop)
        allowed = eligible.for_queries(asked) if eligible else None
        found = Found(*index.nearest(queries[asked, :], k + wanted.without_self, allowed))
        distances, rows, _ = Nearest(k).without_self(found, batch.start) if wanted.without_self else found
        if eligible:
            rows = xp.where(rows >= NOBODY if _has_gaps(metric) else distances == xp.inf, -1, rows)
        with np.errstate(over="ignore"):
            distances = cast(distances, wanted.dtype)
        if k < wanted.k:
            left = nothing(rows.shape[0], wanted.k - k)
            distances, rows = join([distances, left[0]], axis=1), join([rows, left[1]], axis=1)
        yield distances, rows
    if metric.name in SCREENED and n_rows <= _FEW_ROWS:
        dispatch.charge("nearest_in_segments", X, began)


def distances_in_segments(
    X: Array, queries: Array, metric: Metric, largest: float, segments: Segments, dtype: str
) -> Array:
    """A line of distances for each query of each segment. The segments are all of one size, and not empty."""
    n_rows, n_queries, count = int(segments.n_rows[0]), int(segments.n_queries[0]), len(segments.n_rows)
    work = count * policy.distances_work(X[:n_rows, :], metric, n_queries, dtype)
    is_tuned = metric.name in SCREENED and dispatch.choose("distances_in_segments", X, work) != "portable"
    if is_tuned or _work(segments, X.shape[1])[0] <= (_DEVICE_START if on_accelerator(X) else _HOST_START):
        return dispatch.run("distances_in_segments", X, queries, metric, segments, dtype, work=work)

    def tables() -> Iterator[list[Array]]:
        for first_row, _, first_query, _ in np.stack(segments, axis=1).tolist():
            index = index_over(X[first_row : first_row + n_rows, :], metric, largest)
            asked = queries[first_query : first_query + n_queries, :]
            for band in spans(n_queries, budget(X) // (8 * n_rows)):
                yield [index.distances(slice(None), asked[band, :], dtype)]

    return stack_rows(tables(), count * n_queries)[0]
