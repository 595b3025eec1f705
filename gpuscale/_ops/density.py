"""The local outlier factor of Breunig, Kriegel, Ng and Sander: how much denser a row's neighbours lie.

A row's *radius* is the distance to its k-th neighbour. The *reach* to a neighbour is the distance, or that
neighbour's radius if it is more. A row's *density* is 1 over its mean reach, and its *factor* is the mean
density of its neighbours over its own. Each of the three needs the one before it for all rows.

`distances` are (rows, k) float64, nearest first. `radii` and `densities` are those of the same neighbours.
"""

import numpy as np

from .._arrays.core import Array, namespace
from .._arrays.functions import divide, ordered_sum


def _mean(values: Array) -> Array:
    return divide(ordered_sum(values), values.shape[1])


def radius(distances: Array) -> Array:
    """A copy, since a view would keep all the distances alive."""
    return namespace(distances).asarray(distances[:, -1], copy=True)


def mean_reach(distances: Array, radii: Array) -> Array:
    return _mean(namespace(distances).maximum(distances, radii))


def mean_density(distances: Array, densities: Array) -> Array:
    return _mean(densities)


def slack(radii: Array) -> float:
    """What is added to a mean reach, so that more than k equal rows have a finite density.

    It is scikit-learn's 1e-10, unless the data is in so small a unit that this would drown the distances.
    """
    return float(np.clip(1e-7 * (radii.max() or 1.0), 1e-300, 1e-10))


def labels(scores: Array, offset: float) -> Array:
    xp = namespace(scores)
    return 1 - 2 * xp.astype(scores < offset, xp.int64)
