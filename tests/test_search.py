"""Every path finds the neighbours of a float64 brute force, and all paths find the same ones."""

from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuscale as gs
from gpuscale._kernels.metrics import Metric
from gpuscale._search import small
from tests import oracle

quick = pytest.mark.backends(keep=lambda backend: not backend.slow)
# One backend for each family of kernels: the sweeps test those, and other tests the libraries.
each_family = pytest.mark.backends(keep=lambda b: b.name in ("numpy", "numpy-cpu") or b.family == "cuda")


def reference(X, queries, k, metric, p=2):
    """Every distance by the portable formula, with no screen, after a check against the oracle."""
    with gs.config_context(kernels="portable"):
        table = gs.pairwise_distances(queries.astype(np.float64), X.astype(np.float64), metric, p=p)
    table = -table if metric == "inner_product" else table
    plain = oracle.distances(queries, X, metric, p)
    # Directions are rounded before they are compared, and products may cancel.
    slack = {"cosine": 1e-15, "correlation": 1e-15, "inner_product": 1e-14 * abs(plain).max()}.get(metric, 0)
    assert_allclose(table, plain, rtol=1e-13, atol=slack)
    rows = np.argsort(table, axis=1, kind="stable")[:, :k]
    return table, rows


def check_nearest(backend, X, queries, k, metric="euclidean", p=2):
    if backend.family == "cpu" and small.suits(X, Metric.named(metric, p)):  # which must suit the tree too
        with mock.patch.object(small, "_MOST_VALUES", 0):
            check_nearest(backend, X, queries, k, metric, p)
    table, rows = reference(X, queries, k, metric, p)
    model = gs.NearestNeighbors(n_neighbors=k, metric=metric, p=p)
    with gs.record_kernels() as ran:
        found = model.fit(backend.array(X)).kneighbors(backend.array(queries))
    distances, indices = map(backend.host, found)
    assert_array_equal(indices, rows)
    expected = np.take_along_axis(table, rows, axis=1) * (-1 if metric == "inner_product" else 1)
    if metric in ("minkowski", "haversine"):
        assert_allclose(distances, expected, rtol=8 * np.finfo(distances.dtype).eps)
    else:
        assert_array_equal(distances, expected.astype(distances.dtype))
    return ran


def check_within(backend, X, queries, metric, by_distance=False):
    table, _ = reference(X, queries, 1, metric)
    radius = np.sort(table, axis=None)[table.size // 50]  # exactly some pair's distance
    sign = -1 if metric == "inner_product" else 1
    model = gs.NearestNeighbors(metric=metric).fit(backend.array(X))
    offsets, rows, distances = map(
        backend.host, model.radius_neighbors_flat(backend.array(queries), sign * radius, by_distance)
    )
    askers, expected = np.nonzero(table <= radius)
    if by_distance:
        expected = expected[np.lexsort((table[askers, expected], askers))]
    assert_array_equal(np.diff(offsets), (table <= radius).sum(axis=1))
    assert_array_equal(rows, expected)
    assert_array_equal(distances, (sign * table[askers, expected]).astype(distances.dtype))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_each_backend_screens_with_its_own_kernel(backend, metric):
    ran = check_nearest(backend, *oracle.make("normal", 700, 20, 21, "float32"), 5, metric)
    assert {family for primitive, family in ran if primitive == "search"} == {backend.family}


def test_each_backend_searches_a_radius(backend):
    check_within(backend, *oracle.make("ties", 400, 12, 6, "float32"), "euclidean", by_distance=True)


@each_family
@pytest.mark.parametrize("metric", oracle.METRICS)
@pytest.mark.parametrize("kind", oracle.KINDS)
def test_nearest_on_hard_data(backend, kind, metric):
    rng = np.random.default_rng([list(oracle.KINDS).index(kind), oracle.METRICS.index(metric)])
    for trial in range(1 if backend.slow else 4):
        n_features = int(rng.choice([2, 3, 7, 16, 33, 70]))
        n_rows, n_queries = (
            (int(rng.integers(300, 600)), 6) if backend.slow else (int(rng.integers(300, 5000)), 23)
        )
        X, queries = oracle.make(
            kind, n_rows, n_queries, n_features, rng.choice(["float32", "float64"]), trial
        )
        queries[0], queries[1] = X[7], queries[1] * 1e4
        check_nearest(backend, X, queries, int(rng.choice([1, 4, 17])), metric)


@each_family
@pytest.mark.parametrize("kind", oracle.KINDS)
def test_radius_on_hard_data(backend, kind):
    rng = np.random.default_rng(list(oracle.KINDS).index(kind))
    for metric in rng.permutation(oracle.METRICS)[: 2 if backend.slow else None]:
        shape = (300, 6) if backend.slow else (3000, 30)
        data = oracle.make(kind, *shape, int(rng.choice([2, 5, 40])), rng.choice(["float32", "float64"]))
        check_within(backend, *data, str(metric), by_distance=bool(rng.integers(2)))


@pytest.mark.parametrize(
    ("metric", "p"), [("minkowski", 3), ("minkowski", 1.5), ("minkowski", 0.5), ("hamming", 2)]
)
@pytest.mark.backends(keep=lambda backend: backend.name != "jax")
def test_other_metrics(backend, metric, p):
    check_nearest(
        backend, *oracle.make("ties" if metric == "hamming" else "normal", 500, 9, 11), 6, metric, p
    )


def test_haversine(backend):
    rng = np.random.default_rng(0)
    places = rng.uniform([-np.pi / 2, -np.pi], [np.pi / 2, np.pi], (820, 2))
    places[:100] = places[-1] + 1e-9 * rng.standard_normal((100, 2))  # within centimetres
    check_nearest(backend, places[:800], places[800:], 5, "haversine")


@each_family
@pytest.mark.parametrize("n_rows", [1, 2, 15, 16, 17, 255, 256, 257])
def test_sizes_around_tile_edges(backend, n_rows):
    X, queries = oracle.make("normal", n_rows, 7, 9, "float32")
    for k in {1, min(5, n_rows), n_rows}:
        check_nearest(backend, X, queries, k)


@quick
def test_k_is_not_capped(backend):
    check_nearest(backend, *oracle.make("ties", 7000, 3, 5, "float32"), 2049)


@pytest.mark.backends(keep=lambda backend: backend.name != "jax")
@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "int8", "int16", "uint16", "int32", "int64", "float16", "bfloat16"]
)
def test_every_dtype(backend, dtype):
    values = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 120, (410, 19))
    values = values * (2 if dtype == "uint8" else 1) - (60 if dtype.startswith(("int", "float")) else 0)
    check_nearest(backend, values[:400].astype(dtype), values[400:].astype(dtype), 3)


@quick
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "hamming"])
def test_answers_do_not_depend_on_batch_budget_threads_or_k(backend, metric):
    X, queries = (backend.array(each) for each in oracle.make("ties", 3000, 60, 6, "float32"))
    model = gs.NearestNeighbors(n_neighbors=10, metric=metric).fit(X)
    rows = backend.host(model.kneighbors(queries)[1])
    assert_array_equal(backend.host(model.kneighbors(queries[7:8, :])[1]), rows[7:8])
    assert_array_equal(backend.host(model.kneighbors(queries, 5)[1]), rows[:, :5])
    assert_array_equal(backend.host(gs.knn(X, queries[:2, :], 10, metric=metric)[1]), rows[:2])
    for settings in ({"working_memory": 0.25}, {"threads": 1}, {"threads": 5}):
        with gs.config_context(**settings):
            assert_array_equal(backend.host(model.fit(X).kneighbors(queries)[1]), rows)


@pytest.mark.backends(keep=lambda backend: backend.name == "numpy-cpu")
@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_mostly_zero_rows_are_searched_as_sparse_ones(backend, metric):
    rng = np.random.default_rng(0)
    X = (rng.random((7006, 300)) * (rng.random((7006, 300)) < 0.002)).astype(np.float32)
    X, queries = X[6:], X[:6]
    assert ("sparse_screen", "cpu") in check_nearest(backend, X, queries, 30, metric)
    check_within(backend, X, queries, metric)
    assert ("screen", "cpu") in check_nearest(backend, X, queries + 1, 30, metric)
    X[1:100] = X[111:200] = 1  # rows that the first look misses
    assert ("sparse_screen", "cpu") not in check_nearest(backend, X, queries, 30, metric)


@pytest.mark.backends(keep=lambda backend: backend.name == "jax")
def test_jax_compiles_little_for_a_new_number_of_queries(backend, caplog):
    import jax

    X, queries = oracle.make("normal", 500, 30, 7)
    model, compiles = gs.NearestNeighbors().fit(backend.array(X)), []
    for count in (29, 23):
        caplog.clear()
        with jax.log_compiles():
            rows = model.kneighbors(backend.array(queries[:count]))[1]
        assert_array_equal(rows, oracle.nearest(queries[:count], X, 5)[1])
        compiles.append(sum("XLA compilation" in message for message in caplog.messages))
    assert 0 < compiles[1] <= 10  # to check and pad the queries, and to trim the answer
