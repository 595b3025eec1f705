"""What the two ways to screen have in common: one lower bound for each query and group of rows."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from ..._arrays.core import Array
from ..._arrays.transfer import to_host
from ..metrics import Metric
from ..portable.distances import distances
from . import selfcheck
from .rows import Rows

GROUP_SIZES = (16, 32, 128)


class Bounds(NamedTuple):
    """No row of group g scores below values[q, g] * scale + base[q] against query q."""

    values: Array  # (queries, groups), never NaN
    scale: float
    base: Array  # (queries, 1) float64; minus infinity where nothing is known


class Bounder(Protocol):
    bytes_each: int  # of a bound

    def bounds(self, queries: Rows, size: int) -> Bounds:
        """For groups of `size` consecutive rows, one of GROUP_SIZES."""


def example(n_features: int, dtypes: tuple[np.dtype[Any], np.dtype[Any]]) -> tuple[Array, Array]:
    """Rows and queries for a first-use check. No value is as large as 128."""
    return selfcheck.numbers((139, n_features), dtypes[0]), selfcheck.numbers((3, n_features), dtypes[1], 1)


def gaps(found: Bounds, X: Array, queries: Array, metric: Metric, size: int) -> Array:
    """How far each bound lies below its group's true score, as a share of the largest score."""
    scores = metric.to_score(distances(X, queries, metric))
    lowest = np.minimum.reduceat(scores, np.arange(0, len(X), size), axis=1)
    bounds = to_host(found.values).astype(np.float64) * found.scale + to_host(found.base)
    return (lowest - bounds) / (abs(scores).max() or 1.0)


def are_tight(gaps: Array, slack: float) -> bool:
    return bool(((gaps >= 0) & (gaps <= slack)).all())
