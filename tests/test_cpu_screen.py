"""The CPU screen's integer arithmetic and bounds, at 8 bits and at 16.

Random rounding errors cancel, so a bound half as wide as it must be would pass every test on random data.
The bounds are therefore also tested on rows whose errors all point the same way.
"""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuscale as gs
from gpuscale._kernels import policy
from gpuscale._kernels.cpu import screen
from gpuscale._kernels.cpu.search import plan, rounding, tile
from gpuscale._kernels.metrics import Metric
from tests import oracle
from tests.test_search import check_nearest, check_within

pytestmark = pytest.mark.backends(keep=lambda backend: backend.name == "numpy-cpu")
needs_bytes = pytest.mark.skipif(not tile.HAS_BYTE_PRODUCT, reason="this processor has no 8-bit product")


@pytest.fixture(params=[pytest.param(8, marks=needs_bytes), 16])
def bits(request, monkeypatch):
    monkeypatch.setattr(screen, "_coarse_allowance", lambda *_: 10**9 if request.param == 8 else 0)


@pytest.fixture
def stages(backend, monkeypatch):
    """How each batch was screened, and the number of its queries."""
    used = []
    policy.obtain(("screen", ()))  # whose first-use check searches too

    def record(rows, metric, stage, queries, *rest, **named):
        used.append(("projected" if stage.projection else 8 if stage.allowance else 16, len(queries)))
        return plan.Plan(rows, metric, stage, queries, *rest, **named)

    monkeypatch.setattr(screen, "Plan", record)
    return used


def found_at_exactly_its_distance(X, query, metric):
    with gs.config_context(kernels="portable"):
        radius = gs.pairwise_distances(query[None], X[3:4], metric).item()
    model = gs.NearestNeighbors(metric=metric).fit(X)
    # One query takes the narrow tile, and seven the full one as well.
    return all(3 in rows for count in (1, 7) for rows in model.radius_neighbors([query] * count, radius)[1])


@pytest.mark.parametrize("metric", ["euclidean", "inner_product"])
def test_products_whose_errors_all_agree(backend, bits, metric):
    # Equal features round alike, which makes both Cauchy-Schwarz steps of the bound equalities. They are also
    # as large as the sums can hold.
    for n_features in [*range(1, 80), 127, 128, 129, 1000]:
        X = np.zeros((64, n_features))  # the zeros put the leaf's centre at the origin
        X[3] = 1
        assert found_at_exactly_its_distance(X, 3 * X[3], metric), n_features


@pytest.mark.parametrize("sizes", [(1, 1), (1, 0), (1, 0.503), (-1, -1), (1, -1)])
def test_large_neighbouring_features_do_not_saturate(backend, bits, sizes):
    X = np.zeros((64, 16))
    X[3, :2] = np.sign(sizes)
    assert found_at_exactly_its_distance(X, np.r_[sizes, np.zeros(14)], "euclidean")


@pytest.mark.parametrize(
    ("metric", "full"), [("manhattan", rounding.FULL), ("chebyshev", rounding.CHEBYSHEV_FULL)]
)
def test_differences_whose_errors_all_agree(backend, metric, full):
    X = np.zeros((64, 16))
    X[1], X[2] = full, -full  # these make the step exactly 1
    X[3] = 100.501  # rounding pushes it and the query apart by 0.998 in every feature
    assert found_at_exactly_its_distance(X, np.full(16, 50.499), metric)


@pytest.mark.parametrize("kind", oracle.KINDS)
def test_hard_data_at_each_width(backend, bits, kind):
    rng = np.random.default_rng(list(oracle.KINDS).index(kind))
    for metric in ("euclidean", "cosine", "inner_product"):
        X, queries = oracle.make(
            kind, 4500, 14, int(rng.choice([3, 13, 64, 65, 130])), rng.choice(["f4", "f8"])
        )
        queries[0] *= 1e8
        check_nearest(backend, X, queries, int(rng.choice([1, 10, 33, 150])), metric)
    check_within(backend, X, queries, "euclidean")


@needs_bytes
def test_8_bits_are_dropped_only_where_they_are_too_coarse(backend, stages):
    for kind, widths in (("normal", [8] * 7), ("shell", [8, 16, 8, 16, 16, 8, 16, 16, 16, 16])):
        X, queries = oracle.make(kind, 24_000, 20, 32)
        X = X[:20_000]  # which leaves a shell with no row at its centre, where the queries are
        model, expected = gs.NearestNeighbors().fit(X), oracle.nearest(queries, X, 5)[1]
        stages.clear()
        for _ in range(7):
            assert_array_equal(model.kneighbors(queries)[1], expected)
        assert [width for width, _ in stages] == widths


@needs_bytes
@pytest.mark.parametrize("metric", ["cosine", "correlation", "inner_product"])
def test_queries_of_zeros_slow_nothing(backend, stages, metric):
    X, queries = oracle.make("normal", 24_000, 40, 32)
    queries[3:] = 0
    check_nearest(backend, X, queries, 5, metric)
    model = gs.NearestNeighbors(metric=metric).fit(X)
    assert model.kneighbors(queries[3:], mask=np.arange(len(X)) > 6)[1][0].tolist() == [7, 8, 9, 10, 11]
    assert {width for width, _ in stages} == {8}


@needs_bytes
def test_one_odd_query_does_not_slow_the_next(backend, stages):
    X, queries = oracle.make("shell", 24_000, 1, 32)
    model = gs.NearestNeighbors().fit(X[:20_000])
    model.kneighbors(queries), model.kneighbors(X[:1])
    assert [width for width, _ in stages] == [8, 16, 8]


@needs_bytes
@pytest.mark.parametrize("k", [1, 10, 40])
def test_guessed_upper_bounds_are_checked(backend, stages, monkeypatch, k):
    monkeypatch.setattr(screen, "_coarse_allowance", lambda *_: 10**9)
    X, queries = oracle.make("normal", 3000, 60, 100)
    check_nearest(backend, X, queries, k)
    assert stages == [(8, 60)]
    monkeypatch.setattr(plan, "_CAUTION", -10.0)  # every guess is then as low as the lower bound
    check_nearest(backend, X, queries, k)
    assert len(stages) == 3


@pytest.mark.parametrize("metric", ["manhattan", "chebyshev"])
def test_sentinel_values_leave_other_rows_their_precision(backend, metric):
    X, queries = oracle.make("normal", 9000, 12, 20)
    X[::300, 0] = X[7::500, 5] = queries[0, 5] = -99999
    check_nearest(backend, X, queries, 20, metric)
    tree, is_odd = screen.CpuScreen(X, Metric.named(metric))._tree, X.min(axis=1) < -100
    for leaf in np.flatnonzero(tree.left == 0):
        assert len(set(is_odd[tree.order[tree.start[leaf] : tree.stop[leaf]]])) == 1


def test_copies_of_a_few_rows_get_leaves_of_their_own(backend):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((6, 30))[rng.integers(6, size=4000)]
    check_nearest(backend, X, X[:9] + 0.1, 10)
    tree = screen.CpuScreen(X, Metric.named("euclidean"))._tree
    assert tree.uniform[tree.left == 0].tolist() == [1] * 6


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
def test_long_rows_are_measured_row_by_row(backend, metric, monkeypatch):
    monkeypatch.setattr(plan, "_MOST_BUCKETS", 100)  # so that several rows share each
    for n_features, dtype, k in ((200, "float64", 40), (1030, "float32", 3)):
        check_nearest(
            backend, *oracle.make("ties", 700 if k == 3 else 2000, 66, n_features, dtype), k, metric
        )


def test_multiples_of_one_row_under_cosine(backend, bits):
    rng = np.random.default_rng(0)
    X = rng.standard_normal(64) * rng.uniform(1, 2, (2000, 1)) * 10.0 ** rng.choice([0, -170, 170], (2000, 1))
    queries = rng.standard_normal((20, 64))
    expected = np.argsort(gs.pairwise_distances(queries, X, "cosine"), axis=1, kind="stable")[:, :5]
    assert_array_equal(gs.NearestNeighbors(metric="cosine").fit(X).kneighbors(queries)[1], expected)


@pytest.mark.parametrize("k", [1, 40])
def test_a_few_queries_share_the_rows_between_threads(backend, k):
    with gs.config_context(threads=3):
        for kind in ("ties", "duplicates", "normal"):
            check_nearest(backend, *oracle.make(kind, 60_000, 2, 30, "float32"), k)


def test_a_deep_tree(backend):
    check_nearest(backend, *oracle.make("heavy tails", 150_000, 30, 2, "float32"), 200)
    check_within(backend, *oracle.make("normal", 100_000, 50, 3), "manhattan", by_distance=True)
