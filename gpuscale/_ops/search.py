"""The search driver: checks queries and answers them in batches, for every metric and kind of storage."""

import time
from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np

from .._arrays.core import FLOATS, Array, dtype_name
from .._arrays.memory import HOST, budget, size, spans
from .._kernels.cpu import threads
from .._kernels.metrics import Metric
from .._progress import Progress
from .index import Index
from .moments import Moments, measure
from .requests import Found, Request

_BATCH_SECONDS = 0.5  # short enough for a lively progress bar


class Source(Protocol):
    """Rows to search among."""

    def batch_sizes(self, n_queries: int, k: int) -> tuple[int, int]:
        """Queries in the first batch, and in the largest."""

    def answer(self, request: Request, queries: Array) -> Found: ...


class InMemory:
    def __init__(self, index: Index) -> None:
        self.batch_sizes = index.batch_sizes
        self._index = index

    def answer(self, request: Request, queries: Array) -> Found:
        return request.ask(self._index, queries)


def batches(
    source: Source,
    request: Request,
    load: Callable[[slice], Array],
    n_queries: int,
    first_own_row: int | None = None,
    scratch_bytes: int = 0,
) -> Iterator[Found]:
    """The answers, in order, to the queries that `load` fetches. The caller needs `scratch_bytes` for each.

    With `first_own_row`, the queries are the rows from there on, and none is its own neighbour.
    """
    asked = request if first_own_row is None else request.with_self()
    count, limit = source.batch_sizes(n_queries, asked.k)
    if scratch_bytes:
        limit = min(limit, max(1, budget(HOST) // scratch_bytes))
    start = 0
    with Progress(n_queries, "queries") as progress:
        while start < n_queries:
            began = time.monotonic()
            count, left = min(count, limit), n_queries - start
            count = left if left <= min(limit, count * 3 // 2) else count
            queries = load(slice(start, start + count))
            found = source.answer(asked, queries)
            yield found if first_own_row is None else request.without_self(found, first_own_row + start)
            start += count
            progress.advance(count)
            if start < n_queries:
                if found.counts is not None:  # only now is the size of a radius answer known
                    limit = min(limit, max(1, budget(queries) * count // (64 * size(found.rows) + 1)))
                count = int(count * min(16.0, max(1.0, _BATCH_SECONDS / (time.monotonic() - began + 1e-9))))


def check_values(X: Array, metric: Metric, limit: float) -> float:
    """Refuses rows that have no distance. Returns a bound on their magnitude."""
    name = dtype_name(X.dtype)
    if name not in FLOATS and limit > 2.0**64 and metric.name != "precomputed":
        return 2.0**64
    if isinstance(X, np.ndarray) and name in (
        "float32",
        "float64",
    ):  # NumPy is as fast, and needs no compiler
        ends = threads.each(lambda span: (X[span].min(), X[span].max()), spans(len(X), 2**19 // X.shape[1]))
        low, high = float(np.min(ends)), float(np.max(ends))
        if max(-low, high) <= min(limit, 1e308) and (low >= 0 or metric.name != "precomputed"):
            return max(-low, high)
    return check_moments(measure(X, 1), metric, limit)


def check_moments(moments: Moments, metric: Metric, limit: float) -> float:
    """`check_values`, given the rows' statistics."""
    sizes = np.maximum(-moments.low, moments.high)
    unit = " radians" if metric.name == "haversine" else ""
    faults = {
        "NaN, and a missing value has no distance. Impute or drop it first": moments.weight < moments.samples,
        "infinity": sizes == np.inf,
        f"a value beyond {limit:g}{unit}, the limit for {metric.name} distances": sizes > limit,
    }
    for fault, columns in faults.items():
        if columns.any():
            raise ValueError(f"Input X contains {fault} (column {columns.argmax()}).")
    if metric.name == "precomputed" and moments.low.min() < 0:
        raise ValueError("Negative values in data passed as precomputed distances.")
    return float(sizes.max())
