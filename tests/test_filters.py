"""Masks and groups give the neighbours of a brute force over the eligible rows."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import gpuscale as gs
from gpuscale._search import grouped
from tests import oracle
from tests.test_search import each_family, reference


def expected(X, queries, k, metric="euclidean", mask=None, groups=None, query_groups=None, match=None):
    table = reference(X, X if queries is None else queries, k, metric)[0]
    allowed = np.ones(table.shape, bool) if queries is not None else ~np.eye(len(X), dtype=bool)
    if mask is not None:
        allowed &= mask
    if groups is not None:
        asked = groups if query_groups is None else query_groups
        allowed &= (asked[:, None] == groups) == (match == "same")
    return np.argsort(np.where(allowed, table, np.inf), axis=1, kind="stable")[:, :k]


def filters_for(X, n_queries, seed=0):
    """The groups are slabs, so that a query's own may be all that is near it, or none of it."""
    rng = np.random.default_rng(seed)
    mask, groups = rng.random(len(X)) < 0.6, X[:, 0].argsort().argsort() * 5 // len(X)
    asked = {"groups": groups, "query_groups": rng.integers(5, size=n_queries)}
    return [{"mask": mask}, asked | {"match": "same"}, asked | {"match": "different", "mask": mask}]


def test_each_backend_filters(backend):
    X, queries = oracle.make("normal", 700, 11, 20, "float32")
    model = gs.NearestNeighbors(n_neighbors=4).fit(backend.array(X))
    for filters in filters_for(X, len(queries)):
        given = {name: each if name == "match" else backend.array(each) for name, each in filters.items()}
        with gs.record_kernels() as ran:
            rows = backend.host(model.kneighbors(backend.array(queries), **given)[1])
        assert_array_equal(rows, expected(X, queries, 4, **filters))
        assert "search" in dict(ran)


@each_family
@pytest.mark.parametrize("kind", ["ties", "duplicates", "tight clusters", "sorted"])
def test_hard_data(backend, kind):
    n_rows = 600 if backend.gpu else 5000
    for metric, n_features, k in (
        ("euclidean", 3, 7),
        ("cosine", 70, 40),
        ("manhattan", 9, 1),
        ("hamming", 6, 3),
    ):
        X, queries = oracle.make(kind, n_rows, 19, n_features)
        model = gs.NearestNeighbors(n_neighbors=k, metric=metric).fit(backend.array(X))
        for filters in filters_for(X, len(queries)):
            rows = backend.host(model.kneighbors(backend.array(queries), **filters)[1])
            assert_array_equal(rows, expected(X, queries, k, metric, **filters))


@each_family
@pytest.mark.parametrize("match", ["same", "different"])
def test_without_queries_each_row_has_its_own_group(backend, match):
    X = oracle.make("ties", 600, 0, 4)[0]
    filters = {"groups": np.arange(600) % 100, "match": match, "mask": np.arange(600) >= 100}
    rows = gs.NearestNeighbors(n_neighbors=4).fit(backend.array(X)).kneighbors(**filters)[1]
    assert_array_equal(backend.host(rows), expected(X, None, 4, **filters))


@pytest.mark.backends(keep=lambda backend: backend.name in ("numpy", "numpy-cpu", "torch", "strict"))
@pytest.mark.parametrize("metric", ["euclidean", "hamming"])
def test_many_small_groups_are_searched_one_by_one(backend, metric, monkeypatch):
    monkeypatch.setattr(grouped, "_START", 0)
    X = oracle.make("ties", 2000, 0, 16)[0]
    groups = np.random.default_rng(0).permutation(2000) % 100
    filters = {"groups": groups, "match": "same", "mask": np.arange(2000) % 7 > 0}
    with gs.record_kernels() as ran:
        rows = gs.knn(backend.array(X), k=4, metric=metric, **filters)[1]
    assert_array_equal(backend.host(rows), expected(X, None, 4, metric, **filters))
    assert "search" not in dict(ran)


@pytest.mark.parametrize("kernels", ["portable", "tuned"])
@pytest.mark.parametrize("storage", ["sparse", "map", "dask", "precomputed", "graph", "added"])
def test_every_storage(storage, kernels, tmp_path):
    X, queries = oracle.make("ties", 900, 30, 12)
    X, settings = X[X[:, 0].argsort()], {}  # so that some parts have no row of a query's group
    rows, asked = X, queries
    if storage == "sparse":
        rows = scipy.sparse.csr_array(X)
    elif storage == "map":
        np.save(tmp_path / "X.npy", X)
        rows, settings = np.load(tmp_path / "X.npy", mmap_mode="r"), {"copy": False}
    elif storage == "dask":
        rows, asked = (
            pytest.importorskip("dask.array").from_array(x, (len(x) // 3, -1)) for x in (X, queries)
        )
    elif storage in ("precomputed", "graph"):
        rows, asked, settings = (
            gs.pairwise_distances(X),
            gs.pairwise_distances(queries, X),
            {"metric": "precomputed"},
        )
        asked = scipy.sparse.csr_array(asked + 1) if storage == "graph" else asked
    with gs.config_context(kernels=kernels, working_memory=0.05):
        model = gs.NearestNeighbors(n_neighbors=6, **settings)
        model = model.fit(rows[:800]).add(rows[800:]) if storage == "added" else model.fit(rows)
        for filters in filters_for(X, len(queries)):
            assert_array_equal(model.kneighbors(asked, **filters)[1], expected(X, queries, 6, **filters))


@pytest.mark.parametrize(
    ("groups", "asked"),
    [
        (["b", "a", "b", "c"], ["b"]),
        (np.array(["b", "a", "b", "c"], object), ["b"]),
        ([-7, 2**40, -7, 3], [-7]),
        (np.array([2**63 + 1, 2**63, 2**63 + 1, 0], np.uint64), np.array([2**63 + 1], np.uint64)),
        (np.array([-128, 127, -128, 0], np.int8), [-128.0]),
        ([True, False, True, False], [1]),
    ],
)
def test_groups_of_any_kind(groups, asked):
    model = gs.NearestNeighbors(n_neighbors=2).fit([[0.0], [1.0], [2.0], [3.0]])
    for match, rows in (("same", [0, 2]), ("different", [1, 3])):
        assert model.kneighbors([[0.0]], groups=groups, query_groups=asked, match=match)[1].tolist() == [rows]


def test_a_row_at_an_infinite_distance_comes_before_one_left_out():
    model = gs.NearestNeighbors(n_neighbors=2, metric=lambda a, b: np.inf if b[0] > 1 else 1.0)
    distances, rows = model.fit([[0.0], [1.0], [2.0]]).kneighbors([[0.0]], mask=[False, True, True])
    assert (distances.tolist(), rows.tolist()) == ([[1.0, np.inf]], [[1, 2]])


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"groups": [0, 0, 1, 2], "query_groups": [0, 1], "match": "same"}, "Query 1 has 1 eligible rows"),
        ({"groups": [0, 0, 0, 2], "query_groups": [7, 0], "match": "different"}, "Query 1 has 1 eligible"),
        ({"mask": [True, False, False, False]}, "Query 0 has 1 eligible rows.*1 more"),
        ({"mask": [0, 1, 2, 3]}, "boolean for each row"),
        ({"mask": [True] * 3}, "each of the 4 rows"),
        ({"groups": [0, 0, 1, 1], "match": "same"}, "query_groups must give"),
        ({"groups": [0, 0, 1, 1], "query_groups": [0, 1]}, "match must be"),
        ({"match": "same"}, "need groups"),
        ({"groups": [0, 0, 1, np.nan], "query_groups": [0, 0], "match": "same"}, "groups .*missing"),
        ({"groups": [0, 0, 1, 1], "query_groups": ["0", "1"], "match": "different"}, "never match"),
    ],
)
def test_errors_name_the_cause(filters, message):
    with pytest.raises((ValueError, TypeError), match=message):
        gs.NearestNeighbors(n_neighbors=2).fit(np.eye(4)).kneighbors(np.eye(4)[:2], **filters)


def test_a_row_does_not_count_as_eligible_for_itself():
    with pytest.raises(ValueError, match="Query 3 has 1 eligible"):
        gs.NearestNeighbors(n_neighbors=2).fit(np.eye(5)).kneighbors(groups=[0, 0, 0, 1, 1], match="same")
