"""The bounds are bounds, and awkward data needs no full scan."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuscale as gs
from gpuscale._arrays.transfer import to_host
from gpuscale._kernels.cuda.answers import answer
from gpuscale._kernels.cuda.bounds import are_tight, example_filter, gaps, of_every_row
from gpuscale._kernels.cuda.difference import DifferenceBounder
from gpuscale._kernels.cuda.product import ProductBounder
from gpuscale._kernels.cuda.ranking import smallest
from gpuscale._kernels.cuda.rows import Rows
from gpuscale._kernels.cuda.screen import CudaScreen
from gpuscale._kernels.metrics import Metric
from tests import oracle

pytestmark = pytest.mark.backends(keep=lambda backend: backend.name == "cupy-cuda")


def check_bounds(backend, kind, name, X, queries, size, slack=np.inf, same=None):
    metric = Metric.named(name)
    rows, asked = (Rows.of(backend.array(each), metric) for each in (X, queries))
    eligible, uploaded = example_filter(backend.array, len(X), len(queries), same)
    if eligible:  # one group has no eligible row
        eligible.rows[:size] = uploaded.rows[:size] = -1
    found = kind(rows, metric, float(abs(X).max())).bounds(asked, size, uploaded)
    assert are_tight(gaps(found, X, queries, metric, eligible), slack)
    if found.of_rows:
        assert are_tight(gaps(of_every_row(found, len(X)), X, queries, metric), slack)


@pytest.mark.parametrize("same", [False, True])
@pytest.mark.parametrize(("kind", "slack"), [(ProductBounder, 2e-3), (DifferenceBounder, 1e-5)])
def test_bounds_are_those_of_the_eligible_rows(backend, kind, slack, same):
    check_bounds(backend, kind, "euclidean", *oracle.make("normal", 300, 5, 16, "float32"), 16, slack, same)


@pytest.mark.parametrize("n_features", [128, 130])
def test_the_largest_tile_filters(backend, n_features):
    data = oracle.make("normal", 400, 257, n_features, "float32")
    check_bounds(backend, ProductBounder, "euclidean", *data, 32, slack=2e-3, same=False)


@pytest.mark.parametrize("data", oracle.KINDS)
def test_bounds_hold_for_every_pair(backend, data):
    X, queries = oracle.make(data, 24, 12, 16, "float32")
    queries[0], queries[1], queries[2], X[5] = X[7], queries[1] * 1e4, 0, 0
    X = np.repeat(X, 16, axis=0)  # so that a group's bound is one row's
    for name in ("euclidean", "cosine", "inner_product"):
        check_bounds(backend, ProductBounder, name, X, queries, 16)
    for name in ("euclidean", "cosine", "manhattan", "chebyshev"):
        check_bounds(backend, DifferenceBounder, name, X, queries, 16)


@pytest.mark.parametrize(("loss", "slack"), [(2.0**-11 - 2.0**-22, 2.0**-9), (2.0**-12, 2.0**-15)])
def test_bounds_hold_when_every_rounding_errs_one_way(backend, loss, slack):
    """The second loss uses 96% of the allowance."""
    X = np.full((16, 16), 1 + loss, "float32")
    check_bounds(backend, ProductBounder, "inner_product", X, X[:2], 16, slack)


@pytest.mark.parametrize("apart", [1, 16], ids=["in one group", "in many"])
def test_the_floor_is_the_bound_of_the_first_row_left_out(backend, apart):
    """Twelve rows lie close to the query, each further than the one before, and nine get a distance."""
    (X, _), metric = oracle.make("normal", 400, 1, 16, "float32"), Metric.named("sqeuclidean")
    X[: 12 * apart : apart] = np.arange(12)[:, None] / 100
    rows, asked = Rows(backend.array(X), None), Rows(backend.array(X[:1]), None)
    bounds = ProductBounder(rows, metric, 8.0).bounds(asked, 16)
    found = answer(rows, asked, metric, 3, bounds, smallest(bounds.values, 9), None)
    floor, last = to_host(found.proof)[:, 0]
    assert last == to_host(found.distances)[0, 2] == (X[2 * apart].astype(float) ** 2).sum()
    assert 0.95 < floor / ((X[9 * apart].astype(float) ** 2).sum() / 2) < 1


@pytest.mark.parametrize(
    ("row_scale", "query_scale", "dtype"),
    [
        (1, 1e30, "float32"),
        (1e30, 1, "float32"),
        (1e-40, 1e-40, "float32"),
        (1e-9, 1e-30, "float32"),
        (1e140, 1e140, "float64"),
        (1e-170, 1e-170, "float64"),
        (1e-90, 1e140, "float64"),
    ],
)
@pytest.mark.parametrize("kind", [ProductBounder, DifferenceBounder])
def test_bounds_hold_at_the_ends_of_the_range(backend, kind, row_scale, query_scale, dtype):
    X, queries = oracle.make("normal", 32, 3, 16)
    X, queries = (X * row_scale).astype(dtype), (queries * query_scale).astype(dtype)
    check_bounds(backend, kind, "sqeuclidean", X, queries, 16)


@pytest.mark.parametrize(
    ("n_rows", "n_queries", "n_features", "size"),
    [(127, 15, 17, 16), (128, 16, 64, 32), (129, 17, 128, 128), (257, 33, 129, 32), (1200, 129, 32, 128)],
)
def test_product_tile_edges(backend, n_rows, n_queries, n_features, size):
    data = oracle.make("normal", n_rows, n_queries, n_features, "float32")
    check_bounds(backend, ProductBounder, "euclidean", *data, size, slack=2e-3)


@pytest.mark.parametrize(("n_rows", "n_queries", "size"), [(511, 15, 16), (512, 16, 32), (513, 17, 128)])
def test_difference_tile_edges(backend, n_rows, n_queries, size):
    X, queries = oracle.make("normal", n_rows, n_queries, 3)
    for asked in (queries, queries.astype("float32")):
        check_bounds(backend, DifferenceBounder, "manhattan", X.astype("float32"), asked, size, slack=1e-6)


@pytest.mark.parametrize(
    ("data", "query_scale", "effort"),
    [("normal", 1, 0), ("one outlier", 1, 0), ("normal", 1e4, 0), ("tiny", 1, 0), ("tight clusters", 1, 2)],
)
def test_awkward_data_is_proven_by_a_screen(backend, data, query_scale, effort):
    X, queries = oracle.make(data, 2400, 4, 16, "float32")
    queries, metric = queries * np.float32(query_scale), Metric.named("euclidean")
    screen = CudaScreen(backend.array(X), metric, float(abs(X).max()))
    _, rows, floor = screen.nearest(backend.array(queries), 3, effort)
    assert floor is None
    assert_array_equal(to_host(rows), oracle.nearest(queries, X, 3)[1])


@pytest.mark.parametrize("metric", ["euclidean", "hamming"])
def test_ties_within_a_small_budget(backend, metric):
    X, queries = oracle.make("duplicates", 300, 3, 8, "float32")
    table = oracle.distances(queries, X, metric)
    with gs.config_context(working_memory=0.008):
        model = gs.NearestNeighbors(metric=metric).fit(backend.array(X))
        rows = model.kneighbors(backend.array(queries), 20)[1]
        everyone = model.radius_neighbors_flat(backend.array(queries[:1]), np.inf)[1]
    assert_array_equal(to_host(rows), np.argsort(table, axis=1, kind="stable")[:, :20])
    assert_array_equal(to_host(everyone), np.arange(300))
