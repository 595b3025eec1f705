"""The portable path's k-d tree, which small jobs would never reach by themselves."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuscale as gs
from gpuscale._kernels.portable import screen, tree
from tests import oracle
from tests.test_search import check_nearest, check_within

pytestmark = pytest.mark.backends(keep=lambda backend: backend.name == "numpy")
METRICS = [metric for metric in oracle.METRICS if metric != "inner_product"]


@pytest.fixture
def only_the_tree(monkeypatch):
    asked = []
    monkeypatch.setattr(tree.TreeScreen, "_delegate", lambda self, n_queries: asked.append(n_queries))
    yield
    assert asked


@pytest.mark.parametrize("kind", oracle.KINDS)
def test_hard_data(backend, only_the_tree, kind):
    rng = np.random.default_rng(list(oracle.KINDS).index(kind))
    for metric in METRICS:
        X, queries = oracle.make(kind, 1500, 20, int(rng.choice([2, 3, 8, 15])), rng.choice(["f4", "f8"]))
        queries[0], queries[1] = X[7], queries[1] * 1e4
        check_nearest(backend, X, queries, int(rng.choice([1, 4, 17])), metric)
        check_within(backend, X, queries, metric, by_distance=bool(rng.integers(2)))


@pytest.mark.parametrize("p", [0.5, 1.5, 3, 8, 100])
@pytest.mark.parametrize("size", [1e-60, 1e-40, 1.0, 1e28])
def test_powers_that_underflow_or_overflow(backend, only_the_tree, p, size):
    X, queries = (size * each for each in oracle.make("normal", 900, 9, 3))
    queries[0] = 1e200
    table = gs.pairwise_distances(queries, X, "minkowski", p=p)
    model = gs.NearestNeighbors(metric="minkowski", p=p).fit(X)
    assert_array_equal(model.kneighbors(queries)[1], np.argsort(table, kind="stable")[:, :5])
    radius = np.sort(table[1])[40]
    assert_array_equal(model.radius_neighbors_flat(queries, radius)[1], np.nonzero(table <= radius)[1])


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "haversine"])
@pytest.mark.parametrize("radius", [0.0, 1e-9, 1.0, 100.0])
def test_radii_from_nothing_to_everything(backend, only_the_tree, metric, radius):
    X = np.random.default_rng(0).uniform(-1.5, 1.5, (600, 2))
    X[:50], X[50:100], X[100] = X[-1], X[-1] + 1e-10 * X[50:100], 0
    queries = np.r_[X[-3:], X[100:101], [[9.0, 9.0]]]
    found = gs.NearestNeighbors(metric=metric).fit(X).radius_neighbors_flat(queries, radius)[1]
    assert_array_equal(found, np.nonzero(gs.pairwise_distances(queries, X, metric) <= radius)[1])


def test_many_queries_with_few_features_never_score_every_pair(backend, monkeypatch):
    X = oracle.make("normal", 30_000, 0, 3)[0]
    monkeypatch.setattr(screen.ProductScreen, "_scores", None)
    rows = gs.NearestNeighbors().fit(X).kneighbors(X)[1]
    assert_array_equal(rows[:20], oracle.nearest(X[:20], X, 5)[1])


def test_a_few_queries_build_no_tree(backend, monkeypatch):
    monkeypatch.setattr(tree, "KDTree", None)
    check_nearest(backend, *oracle.make("normal", 30_000, 20, 3), 5)


def test_a_radius_for_each_query(backend, only_the_tree):
    X, queries = oracle.make("normal", 900, 4, 3)
    radii = np.array([0.3, 0.0, np.inf, 1.0])
    found = gs.NearestNeighbors().fit(X).radius_neighbors_flat(queries, radii)[1]
    assert_array_equal(found, np.nonzero(gs.pairwise_distances(queries, X) <= radii[:, None])[1])


@pytest.mark.parametrize(("trial_seconds", "used"), [(0.0, True), (100.0, False)])
def test_with_more_features_the_tree_is_used_only_if_it_wins_a_trial(
    backend, monkeypatch, trial_seconds, used
):
    asked, candidates = [], tree.TreeScreen._candidates
    monkeypatch.setattr(tree, "time", SimpleNamespace(thread_time=iter([0.0, trial_seconds]).__next__))
    monkeypatch.setattr(tree.TreeScreen, "_candidates", lambda *given: asked.append(1) or candidates(*given))
    X = oracle.make("normal", 4000, 0, 12)[0]
    assert_array_equal(gs.knn(X, X, 3)[1][:20], oracle.nearest(X[:20], X, 3)[1])
    assert bool(asked) == used
