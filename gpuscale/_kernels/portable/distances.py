"""Exact distances by each metric's own formula, a tile at a time."""

import numpy as np

from ..._arrays.core import Array, cast
from ..._arrays.functions import take_rows
from ..._arrays.memory import join, spans, tile_size
from ..metrics import Metric
from . import certified


def distances(
    X: Array, queries: Array, metric: Metric, rows: Array | None = None, dtype: str = "float64"
) -> Array:
    """From each query to every row of X or, given `rows`, from query i to X[rows[i, j]]."""
    if rows is None and certified.suits(X, queries.shape[0], metric, dtype):
        return certified.distances(X, queries, metric, _by_formula)
    return _by_formula(X, queries, metric, rows, dtype)


@np.errstate(over="ignore", under="ignore")
def _by_formula(X: Array, queries: Array, metric: Metric, rows: Array | None, dtype: str) -> Array:
    n_queries, n_features = queries.shape
    width = X.shape[0] if rows is None else rows.shape[1]
    pairs = max(1, tile_size(X, metric.bytes_each) // n_features)
    batches = spans(n_queries, pairs // min(width, pairs))
    columns = []
    for part in spans(width, pairs):
        shared = metric.prepare(X[part, :])[None, :, :] if rows is None else None
        found = []
        for batch in batches:
            others = shared if rows is None else metric.prepare(take_rows(X, rows[batch, part]))
            exact = metric.between(metric.prepare(queries[batch, :])[:, None, :], others)
            found.append(cast(exact, dtype))
        columns.append(join(found))
    return join(columns, axis=1)
