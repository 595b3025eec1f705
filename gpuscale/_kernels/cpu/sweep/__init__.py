"""Kernels for the metrics that no tree or rounded product can screen. This file does not import Numba.

A sweep meets every pair, and makes each one cheap. They are compiled together, apart from the main search.
"""

import numpy as np

from ...._arrays.core import Array
from ...._arrays.sparse import Csr
from ...metrics import Metric

# Each needs its branch in `pairs.distance`.
PAIR_FORMULAS = (
    *("seuclidean", "weighted euclidean", "weighted manhattan", "mahalanobis"),
    *("nan_euclidean", "canberra", "braycurtis"),
)
SET_FORMULAS = ("jaccard", "dice")
MATCH_FORMULAS = ("hamming",)
GAP_FORMULAS = ("nan_euclidean",)
FORMULAS = PAIR_FORMULAS + SET_FORMULAS + MATCH_FORMULAS

MOST_LEVELS = 16  # with more distinct values than this, a bit for each is no faster than comparing them
_SAMPLE = 2048
_MOST_FEATURES = 2**22  # two different fractions of such counts lie further apart than their rounding


def sampled_levels(X: Array) -> Array:
    """The distinct values in a few of the rows."""
    return np.unique(X[:: max(1, X.size // _SAMPLE)])


def measures(X: Array, metric: Metric) -> bool:
    """Whether the `distances` of dense rows are worked out here."""
    return X.dtype == bool if metric.name in MATCH_FORMULAS else metric.name in FORMULAS


def may_decline(metric: Metric) -> bool:
    """Whether the main search takes over if rows that seemed to suit prove not to."""
    return metric.name in MATCH_FORMULAS


def suits(X: Array | Csr, metric: Metric) -> bool:
    """Whether a search of these rows should use these kernels, and none of the others."""
    if metric.name not in FORMULAS or X.shape[1] > _MOST_FEATURES:
        return False
    if not isinstance(X, Csr):
        is_match = metric.name in MATCH_FORMULAS
        return isinstance(X, np.ndarray) and (not is_match or len(sampled_levels(X)) <= MOST_LEVELS)
    if not isinstance(X.values, np.ndarray) or metric.name in PAIR_FORMULAS or X.shape[0] >= 2**31:
        return False
    return metric.name in SET_FORMULAS or bool(((X.values == 1) | (X.values == 0)).all())
