"""The sweep's first-use check, which calls each of its kernels."""

from collections.abc import Iterator

import numpy as np

from ...._arrays.core import Array
from ...._arrays.sparse import Csr
from ...metrics import Metric
from ...portable import distances as portable
from . import screen


def answers() -> Iterator[bool]:
    """Whether each result has the bits of the portable one."""
    random, k = np.random.default_rng(0), 3
    values, weights = random.standard_normal((281, 75)), random.random(75)
    gappy, flags = np.where(random.random(values.shape) < 0.2, np.nan, values), values > 0.5
    cases = [
        (values, Metric.named("seuclidean").with_parameters({"V": weights})),
        (values, Metric.named("mahalanobis").with_parameters({"VI": np.cov(values.T)})),
        *((values, Metric.named(name).with_parameters({"w": weights})) for name in ("l1", "l2")),
        *((values, Metric.named(name)) for name in ("canberra", "braycurtis")),
        (gappy, Metric.named("nan_euclidean")),
        *((flags, Metric.named(name)) for name in ("hamming", "dice")),
        (values > 2, Metric.named("jaccard")),
    ]
    for rows, metric in cases:
        X: Array = rows[5:]
        queries: Array = rows[:5]
        table = portable.distances(X, queries, metric)
        yield np.array_equal(screen.distances(X, queries, metric, None, "float64"), table)
        if rows is cases[-1][0]:
            X, queries = Csr.of_dense(X), Csr.of_dense(queries)
        if built := screen.sweep(X, metric):
            found, order = built.nearest(queries, k, 0), np.argsort(table, axis=1, kind="stable")[:, :k]
            yield np.array_equal(found.rows, order) and np.array_equal(found.distances, np.sort(table)[:, :k])
