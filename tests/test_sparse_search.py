"""Sparse rows and queries get the neighbours, and the very distances, of their dense form."""

import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neighbors
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import gpuscale as gs
from gpuscale._arrays.transfer import to_host
from tests.optional import da, torch

WITH_KERNEL = ["euclidean", "sqeuclidean", "manhattan", "cosine", "inner_product"]
METRICS = [*WITH_KERNEL, "chebyshev", "minkowski", "correlation", "hamming"]
on_scipy = pytest.mark.backends(keep=lambda backend: backend.name.startswith("numpy"))
on_any_csr = pytest.mark.backends(keep=lambda backend: backend.name.startswith(("numpy", "torch", "cupy")))
pytestmark = pytest.mark.filterwarnings("ignore:Sparse:UserWarning")


def table(n_rows, n_features=700, kind="real", seed=0):
    """Some columns are frequent and most are rare. One row is empty, and two are equal."""
    rng = np.random.default_rng(seed)
    values = rng.standard_normal((n_rows, n_features)) * (
        rng.random((n_rows, n_features)) < 0.8 / np.arange(1, n_features + 1)
    )
    values[1], values[2] = 0, values[3]
    return {"real": values, "binary": (values != 0).astype(np.uint8), "single": np.float32(values)}[kind]


def sparse_of(backend, values):
    X = sp.csr_array(values)
    if backend.name.startswith("numpy"):
        return X
    parts = [backend.array(each) for each in (X.data, X.indices, X.indptr)]
    if backend.name.startswith("torch"):
        return torch.sparse_csr_tensor(*parts[::-1], X.shape)
    import cupyx.scipy.sparse

    return cupyx.scipy.sparse.csr_matrix(tuple(parts), shape=X.shape)


def dense_answer(call, *arguments, **options):
    with gs.config_context(kernels="portable", working_memory=None):
        return call(*arguments, **options)


def assert_same(found, expected, metric="euclidean"):
    for each, known in zip(found, expected, strict=True):
        assert_allclose(to_host(each), known, rtol=1e-14 if metric == "minkowski" else 0, strict=True)


@on_scipy
@pytest.mark.parametrize("kind", ["real", "binary", "single"])
@pytest.mark.parametrize("metric", METRICS)
def test_every_metric_in_every_pairing(backend, metric, kind):
    X, queries = table(200, kind=kind), table(9, kind=kind, seed=1)
    model = gs.NearestNeighbors(7, metric=metric, p=3)

    def answers(rows, asked, radii):
        model.fit(rows)
        within = model.radius_neighbors_flat(asked, radii)
        return [*model.kneighbors(asked), *within, gs.pairwise_distances(asked, rows, metric, p=3)]

    radii = dense_answer(gs.knn, X.astype(float), queries, 7, metric=metric, p=3)[0][:, -1]
    radii = radii * (1 + 1e-9 * (metric == "minkowski"))
    expected = dense_answer(answers, X, queries, radii)
    for rows, asked in [
        (sp.csr_array(X), sp.coo_matrix(queries)),
        (sp.csc_matrix(X), queries),
        (X, sp.csr_array(queries)),
    ]:
        assert_same(answers(rows, asked, radii), expected, metric)


@on_any_csr
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "chebyshev"])
def test_each_librarys_matrices_are_searched_on_their_device(backend, metric):
    X, queries = table(90, 600), table(6, 600, seed=1)
    model = gs.NearestNeighbors(4, metric=metric, radius=1.0)

    def answers(rows, asked):
        return [*model.fit(rows).kneighbors(asked), *model.kneighbors(), *model.radius_neighbors_flat(asked)]

    expected = dense_answer(answers, X, queries)
    for asked in (sparse_of(backend, queries), backend.array(queries)):
        assert_same(map(backend.host, answers(sparse_of(backend, X), asked)), expected)
    assert_same(model.kneighbors(sp.csr_array(queries)), expected[:2])
    assert_same(pickle.loads(pickle.dumps(model)).kneighbors(queries), expected[:2])


@on_scipy
@pytest.mark.parametrize("metric", ["euclidean", "chebyshev", "correlation"])
def test_a_small_budget_and_one_long_row_change_nothing(backend, metric):
    X = table(60, 1500)
    X[17] = 1
    model = gs.NearestNeighbors(25, metric=metric, radius=np.inf)

    def answers(rows):
        return [*model.fit(rows).kneighbors(rows[10:20]), *model.radius_neighbors_flat(rows[16:19])]

    with gs.config_context(working_memory=0.3):
        assert_same(answers(sp.csr_array(X)), dense_answer(answers, X))


@pytest.mark.parametrize("metric", WITH_KERNEL)
def test_the_inverted_index_runs_and_spans_several_runs_of_rows(metric):
    X, queries = table(70_000, 40, "binary"), table(5, 40, "binary", seed=1)
    with gs.config_context(kernels="tuned"), gs.record_kernels() as ran:
        found = gs.knn(sp.csr_array(X), sp.csr_array(queries), 30, metric=metric)
    assert ("sparse_screen", "cpu") in ran
    assert_same(found, dense_answer(gs.knn, X, queries, 30, metric=metric))


@on_scipy
def test_a_messy_matrix_is_read_and_left_as_it_is(backend):
    data, columns, starts = [1.0, 0.0, 2.0, 3.0, 5.0, -5.0, 4.0], [2, 1, 0, 2, 1, 1, 0], [0, 4, 6, 7]
    for width in (np.int32, np.int64):
        X = sp.csr_array((data, np.array(columns, width), np.array(starts, width)), shape=(3, 3))
        assert_same(gs.knn(X, X, 3), dense_answer(gs.knn, X.toarray(), X.toarray(), 3))
        assert (X.data.tolist(), X.indices.tolist()) == (data, columns)


def test_changing_the_matrix_after_fit_changes_nothing():
    X = sp.csr_array(table(30))
    model = gs.NearestNeighbors(3).fit(X)
    before = model.kneighbors()
    X.data[:], X.indices[:] = 1, 0
    assert_same(model.kneighbors(), before)


@on_scipy
@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_extreme_magnitudes(backend, scale):
    X = table(30, 50) * scale
    assert_same(gs.knn(sp.csr_array(X), None, 3), dense_answer(gs.knn, X, None, 3), "minkowski")


@pytest.mark.parametrize(("bad", "message"), [(np.nan, "NaN.*column 5"), (np.inf, "infinity.*column 5")])
def test_a_value_with_no_distance_is_named(bad, message):
    X, good = table(8, 9), sp.csr_array(table(8, 9))
    X[4, 5] = bad
    for rows, queries in [(sp.csr_array(X), good), (good, sp.csr_array(X))]:
        with pytest.raises(ValueError, match=message):
            gs.knn(rows, queries, 1)


@on_scipy
def test_nothing_stored_at_all(backend):
    distances, rows = gs.knn(sp.csr_array((6, 1000)), sp.csr_array((5, 1000)), 2, metric="cosine")
    assert_array_equal(distances, 1)
    assert_array_equal(rows, [[0, 1]] * 5)


@pytest.mark.parametrize(("kernels", "n_rows"), [("tuned", 1_000_000), ("portable", 3000)])
def test_memory_follows_the_stored_entries(kernels, n_rows):
    rng = np.random.default_rng(0)
    columns = np.sort(rng.integers(2**20, size=(n_rows, 4)) + 2**20 * np.arange(4)).ravel()
    X = sp.csr_array((rng.random(len(columns)), columns, np.arange(n_rows + 1) * 4), shape=(n_rows, 2**22))
    with gs.config_context(kernels=kernels):
        gs.knn(X[:10], X[:10], 1)  # compiles
        tracemalloc.start()
        model = gs.NearestNeighbors(2).fit(X)
        distances, rows = model.kneighbors(X[:20])
        held, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert_array_equal(rows[:, 0], np.arange(20))
    assert_allclose(
        distances, neighbors.NearestNeighbors(n_neighbors=2).fit(X).kneighbors(X[:20])[0], atol=1e-7
    )
    assert held < 80 * len(columns) and peak - held < 256 * 2**20


@on_scipy
@pytest.mark.parametrize(
    "make",
    [
        lambda: gs.KNeighborsClassifier(weights="distance"),
        lambda: gs.KNeighborsRegressor(),
        lambda: gs.RadiusNeighborsRegressor(50.0),
        lambda: gs.KNeighborsClassifierCV(scalers=[None], n_neighbors=[1, 3], cv=2),
    ],
)
def test_predictions(backend, make):
    X, queries, y = table(60, 40), table(7, 40, seed=1), np.arange(60) % 3
    found = make().fit(sp.csr_array(X), y).predict(sp.csr_array(queries))
    assert_array_equal(found, dense_answer(lambda: make().fit(X, y).predict(queries)))


def test_queries_of_any_library_against_sparse_rows(backend):
    X, queries = table(40, 30), table(6, 30, seed=1)

    def answers(rows, asked):
        model = gs.NearestNeighbors(3, radius=2.0).fit(rows)
        return [
            *model.kneighbors(asked),
            *model.radius_neighbors_flat(asked),
            gs.pairwise_distances(asked, rows),
        ]

    found = answers(sp.csr_array(X), backend.array(queries))
    assert_same(map(backend.host, found), dense_answer(answers, X, queries))


def test_the_default_grid_of_scalers_keeps_zeros(tmp_path):
    X, y = abs(table(60, 8)) * np.arange(1, 9), np.arange(60) % 2
    sparse, dense = (
        gs.KNeighborsRegressorCV(n_neighbors=[30], cv=2).fit(each, y) for each in (sp.csr_array(X), X)
    )
    assert_allclose(sparse.cv_results_["mean_test_score"], dense.cv_results_["mean_test_score"], atol=1e-9)
    gs.save(sparse, tmp_path / "model")
    assert_array_equal(gs.load(tmp_path / "model").predict(sp.csr_array(X)), sparse.predict(sp.csr_array(X)))


def test_dask_queries_against_sparse_rows():
    X, queries = table(40, 30), table(10, 30, seed=1)
    found = gs.knn(sp.csr_array(X), da.from_array(queries, (4, 30)), 3)
    assert_same([each.compute() for each in found], gs.knn(X, queries, 3))


def test_sparse_multilabel_targets():
    X, y = table(30, 10), table(30, 4, "binary", seed=2)
    assert_array_equal(*(gs.KNeighborsClassifier().fit(X, each).predict(X) for each in (sp.csr_array(y), y)))


def test_one_hot_columns_from_a_default_column_transformer():
    rng = np.random.default_rng(0)
    X = np.c_[rng.integers(30, size=(300, 2)), rng.standard_normal(300)]
    encoder = ColumnTransformer([("kinds", OneHotEncoder(), [0, 1]), ("size", gs.StandardScaler(), [2])])
    assert sp.issparse(encoder.fit_transform(X))
    ours, theirs = (
        make_pipeline(encoder, each.KNeighborsRegressor()).fit(X, X[:, 2]) for each in (gs, neighbors)
    )
    assert_allclose(ours.predict(X), theirs.predict(X))


class TestGraphsAsPrecomputedDistances:
    X, queries = (
        np.random.default_rng(seed).standard_normal((count, 4)) for seed, count in [(0, 80), (1, 9)]
    )
    labels = np.arange(80) % 3

    @on_any_csr
    def test_a_graph_gives_the_neighbours_that_it_lists(self, backend):
        transformer = gs.KNeighborsTransformer(n_neighbors=6).fit(self.X)
        fitted, asked = (
            sparse_of(backend, transformer.transform(each).sorted_indices())
            for each in (self.X, self.queries)
        )
        model = gs.NearestNeighbors(6, metric="precomputed").fit(fitted)
        assert_same(map(backend.host, model.kneighbors(asked)), gs.knn(self.X, self.queries, 6))
        assert_same(map(backend.host, model.kneighbors()), gs.knn(self.X, None, 6))

    def test_a_pipeline_predicts_as_without_the_graph(self):
        steps = gs.KNeighborsTransformer(), gs.KNeighborsClassifier(metric="precomputed", weights="distance")
        found = make_pipeline(*steps).fit(self.X, self.labels).predict_proba(self.queries)
        direct = gs.KNeighborsClassifier(weights="distance").fit(self.X, self.labels)
        assert_array_equal(found, direct.predict_proba(self.queries))

    def test_an_absent_entry_is_no_neighbour_and_a_stored_zero_is_one(self):
        graph = sp.csr_array(([0.0, 2.0, 1.0, 3.0], [1, 2, 0, 2], [0, 2, 3, 4]), shape=(3, 3))
        model = gs.NearestNeighbors(1, metric="precomputed", radius=2.5).fit(graph)
        assert_array_equal(model.kneighbors(graph), [[[0], [1], [3]], [[1], [0], [2]]])
        offsets, rows, distances = model.radius_neighbors_flat(graph)
        assert (offsets.tolist(), rows.tolist(), distances.tolist()) == ([0, 2, 3, 3], [1, 2, 0], [0, 2, 1])
        with pytest.raises(ValueError, match=r"2 neighbors per samples are required.*only 1"):
            model.kneighbors(graph, 2)
        with pytest.raises(ValueError, match="Negative values"):
            model.kneighbors(-graph)
