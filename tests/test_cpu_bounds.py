"""The CPU screen's bound, on rows whose rounding errors all point the same way.

Random errors cancel, so a bound half as wide as it must be would pass every test on random data.
"""

import numpy as np
import pytest

import gpuscale as gs
from gpuscale._kernels.cpu import panels

FEATURES = 16


def one_leaf(step_count, inner):
    """Rows with centre 0 and a step of exactly 1: two far ones set the reach, and zeros the centre."""
    X = np.zeros((64, FEATURES))
    X[1, 0], X[2, 0] = step_count, -step_count
    X[3] = inner
    return X


def found_at_exactly_its_distance(X, query, metric):
    with gs.config_context(kernels="portable"):
        radius = gs.pairwise_distances(query[None], X[3:4], metric).item()
    with gs.config_context(kernels="tuned"):
        return 3 in gs.NearestNeighbors(metric=metric).fit(X).radius_neighbors(query[None], radius)[1][0]


@pytest.mark.parametrize("metric", ["euclidean", "inner_product"])
def test_products(metric):
    # The row and the query both lose 0.499 in every feature, and both are as long as they can be.
    signs = np.r_[np.ones(FEATURES - 1), 0]
    size = np.floor(panels._FULL / np.sqrt(FEATURES - 1)) - 1 + 0.499
    row = query = signs * size
    query = query + np.r_[np.zeros(FEATURES - 1), np.sqrt(panels._FULL**2 - row @ row)]
    assert found_at_exactly_its_distance(one_leaf(panels._FULL, row), query, metric)


@pytest.mark.parametrize(
    ("metric", "full"), [("manhattan", panels._FULL), ("chebyshev", panels._CHEBYSHEV_FULL)]
)
def test_differences(metric, full):
    # Rounding pushes the row and the query apart by 0.998 in every feature.
    assert found_at_exactly_its_distance(one_leaf(full, 100.501), np.full(FEATURES, 50.499), metric)
