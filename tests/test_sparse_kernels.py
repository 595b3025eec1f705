"""The kernels on stored entries, against those on the dense form."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuscale as gs
from gpuscale._arrays.sparse import Csr
from gpuscale._data.inspection import inspect
from gpuscale._kernels import dispatch
from gpuscale._kernels.cpu.sparse import FORMULAS
from gpuscale._kernels.metrics import Metric
from gpuscale._kernels.portable.distances import distances
from gpuscale._ops import moments, quantiles, scaling

VALUES = {
    "normal": lambda A: A,
    "counts": np.round,
    "tiny": lambda A: abs(A) * 1e-160,
    "far from zero": lambda A: A + 1e8 * (A != 0),
    "flags": lambda A: A != 0,
}


def check_search(X, queries, metric, k):
    table, rows, asked = distances(X, queries, metric), Csr.of_dense(X), Csr.of_dense(queries)
    with gs.config_context(kernels="tuned"):
        screen = dispatch.run("sparse_screen", rows, metric, work=1)
        assert_array_equal(dispatch.run("sparse_distances", rows, asked, metric, "float64", work=1), table)
    found = screen.nearest(asked, k, 0)
    assert_array_equal(found.rows, np.argsort(table, axis=1, kind="stable")[:, :k])
    assert_array_equal(found.distances, np.sort(table)[:, :k])
    radii = found.distances[:, -1].copy()
    hits, inside = screen.within(asked, radii, False), table <= radii[:, None]
    assert_array_equal(hits.counts, inside.sum(axis=1))
    assert_array_equal(hits.rows, np.nonzero(inside)[1])


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize("values", VALUES)
def test_the_search_gives_the_dense_forms_bits(name, values):
    rng = np.random.default_rng(0)
    for n_rows, width, share in ((1, 1, 1), (300, 70, 1), (7, 300, 0.01), (40_000, 5, 1)):
        A = rng.standard_normal((n_rows + 9, width))
        A = VALUES[values](A * (rng.random(A.shape) < share * rng.random(width) ** 4))
        A[n_rows] = A[0]
        check_search(A[:n_rows], A[n_rows:], Metric.named(name), min(n_rows, 5))


def test_hits_keep_their_order_when_threads_run_out_of_room():
    X = np.random.default_rng(0).random((70_000, 1)) < 0.9  # three runs of rows, most of them tied
    with gs.config_context(threads=3):
        check_search(X, X[:70], Metric.named("manhattan"), 1)


def test_tiny_queries_times_huge_rows_keep_their_rounding_covered():
    rng = np.random.default_rng(0)
    X = rng.permuted(np.tile(rng.random(70) * 1e140, (300, 1)), axis=1)  # all but tied
    check_search(X, np.full((1, 70), 1e-315), Metric.named("inner_product"), 5)


@pytest.mark.parametrize(
    ("kernels", "name", "width"),
    [("portable", "cosine", 2), ("tuned", "chebyshev", 2), ("tuned", "cosine", 2**31)],
)
def test_what_the_kernels_cannot_do_is_left_to_the_caller(kernels, name, width):
    X, metric = Csr(np.ones(1), np.zeros(1, int), np.arange(2), (1, width)), Metric.named(name)
    with gs.config_context(kernels=kernels), gs.record_kernels() as ran:
        assert dispatch.run("sparse_screen", X, metric, work=1e15) is NotImplemented
        assert dispatch.run("sparse_distances", X, X, metric, "float64", work=1e15) is NotImplemented
    assert ran == []


@pytest.mark.parametrize("kernels", ["portable", "tuned"])
@pytest.mark.parametrize("major", [0, 1])
def test_work_in_many_pieces_equals_that_on_the_dense_form(kernels, major):
    rng = np.random.default_rng(0)
    A = rng.standard_normal((20_000, 100)) * (rng.random((20_000, 100)) < np.linspace(0, 1, 100) ** 3)
    X = inspect(Csr.of_dense(A.T if major else A), major)
    ranks = np.tile([0, 40, 5000, 19_999], (100, 1))
    with gs.config_context(kernels=kernels, working_memory=4):
        found = moments.measure(X, 1)
        assert_array_equal(quantiles.select(X, 1, ranks), np.sort(A, axis=0)[ranks[0]].T)
        unit = scaling.apply_norm(X, 1, "float64", None, "l2").lines.dense()
        assert_array_equal(unit, scaling.apply_norm(A, 1, "float64", None, "l2"))
    assert_array_equal([found.weight, found.low, found.high], [[len(A)] * 100, A.min(axis=0), A.max(axis=0)])
    columns = A.T.copy()  # NumPy sums these pairwise
    assert_allclose(found.mean, columns.mean(axis=1), rtol=0, atol=1e-14)
    assert_allclose(found.spread()[0], columns.var(axis=1), rtol=1e-13)
