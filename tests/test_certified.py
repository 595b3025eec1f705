"""float32 distances from a matrix product have the bits of the exact ones."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuscale as gs
from gpuscale._kernels.metrics import Metric
from gpuscale._kernels.portable import certified, distances
from tests import oracle


def both_ways(X, queries, name):
    """The result, the exact one, and how many pairs needed the formula."""
    metric, counts = Metric.named(name), []

    def exact(*arguments):
        found = distances._by_formula(*arguments)
        counts.append(found.size)
        return found

    assert certified.suits(X, len(queries), metric, "float32")
    found = certified.distances(X, queries, metric, exact)
    return found, distances._by_formula(X, queries, metric, None, "float32"), sum(counts)


@pytest.mark.parametrize("name", ["euclidean", "sqeuclidean", "cosine", "correlation"])
@pytest.mark.parametrize("kind", oracle.KINDS)
@pytest.mark.parametrize("memory", [None, 0.05])
def test_hard_data(kind, name, memory):
    X, queries = oracle.make(kind, 300, 40, 19, "float32")
    X[3], queries[1], queries[2] = 0, 0, X[5]
    with gs.config_context(working_memory=memory):
        found, expected, _ = both_ways(X, queries, name)
    assert_array_equal(found, expected)


def test_pairs_on_a_rounding_boundary_get_the_formula():
    """Sums of two squares that lie exactly halfway between two float32 values, among rows far from them."""
    X = np.random.default_rng(0).standard_normal((200, 2)).astype(np.float32) * 3e4
    X[:20] = np.c_[np.full(20, 4096), 2 * np.arange(20) + 1]
    found, expected, n_exact = both_ways(X, np.zeros((8, 2), np.float32), "sqeuclidean")
    assert_array_equal(found, expected)
    assert 8 * 20 <= n_exact < 8 * 30


def test_ordinary_data_seldom_needs_the_formula():
    assert both_ways(*oracle.make("normal", 1000, 100, 64, "float32"), "euclidean")[2] < 100


def assert_cpu_kernel_is_exact(X, queries, name):
    with gs.config_context(kernels="tuned"):
        found = gs.pairwise_distances(queries, X, name)
    assert_array_equal(found, distances._by_formula(X, queries, Metric.named(name), None, "float32"))


@pytest.mark.parametrize("kind", oracle.KINDS)
@pytest.mark.parametrize(("n_rows", "n_queries", "n_features"), [(301, 43, 37), (130, 25, 700), (50, 7, 5)])
def test_hard_data_on_the_cpu(kind, n_rows, n_queries, n_features):
    X, queries = oracle.make(kind, n_rows, n_queries, n_features, "float32")
    X[3], queries[1], queries[2] = 0, 0, X[5]
    for name in ("euclidean", "sqeuclidean", "cosine", "correlation"):
        assert_cpu_kernel_is_exact(X, queries, name)


@pytest.mark.parametrize("offset", [3e2, 1e3, 3e3, 1e4])
def test_the_cpu_doubts_products_that_have_lost_digits(offset):
    """At these offsets, products alone would round a few pairs in a thousand, or more, the wrong way."""
    X, queries = (each + np.float32(offset) for each in oracle.make("normal", 200, 200, 200, "float32"))
    for name in ("euclidean", "cosine"):
        assert_cpu_kernel_is_exact(X, queries, name)
