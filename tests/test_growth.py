"""`add` gives the model of one fit on everything."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError

import gpuscale as gs
from gpuscale._data import runs
from tests import oracle

EDGES = [300, 301, 340, 345, 346]
X, QUERIES = oracle.make("ties", EDGES[-1], 9, 6, "float32")
Y = np.r_[np.arange(300) % 3 * 10, 5, np.arange(45) % 2 * 40]  # new classes, among and after the old


@pytest.fixture(autouse=True)
def short_runs_stay_apart(monkeypatch):
    monkeypatch.setattr(runs, "_SMALL", 0)


def grown(model, *arrays, convert=np.asarray):
    model.fit(*(convert(each[: EDGES[0]]) for each in arrays))
    for start, stop in pairwise(EDGES):
        assert model.add(*(convert(each[start:stop]) for each in arrays)) is model
    return model


def test_each_backend(backend):
    whole = gs.KNeighborsClassifier(7, weights="distance").fit(X, Y)
    model = grown(gs.KNeighborsClassifier(7, weights="distance"), X, Y, convert=backend.array)
    assert len(model._corpus.rows.runs()) > 2
    assert (model.n_samples_fit_, model.classes_.tolist()) == (len(X), [0, 5, 10, 20, 40])
    assert_array_equal(backend.host(model.predict(backend.array(QUERIES))), whole.predict(QUERIES))
    if not backend.slow:
        for found, expected in zip(model.kneighbors(), whole.kneighbors(), strict=True):
            assert_array_equal(backend.host(found), expected)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (gs.KNeighborsRegressor(metric="cosine"), np.c_[Y, -Y] / 7),
        (gs.KNeighborsClassifier(), np.c_[Y, -Y]),
        (gs.KNeighborsClassifier(), Y.astype(str)),
        (gs.RadiusNeighborsClassifier(1.0, outlier_label="most_frequent"), Y),
        (gs.RadiusNeighborsRegressor(3.0), Y),
    ],
)
def test_predictions_saves_and_pickles(model, y, tmp_path):
    weights = np.arange(len(X)) % 5 * 1.0 + (np.arange(len(X)) != 300)  # one step has only a weight of 0
    expected = model.fit(X, y, weights).predict(QUERIES)
    gs.save(grown(model, X, y, weights), tmp_path / "model")
    for twin in (model, gs.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(twin.predict(QUERIES), expected)


def test_rows_without_a_weight_count_once():
    model = gs.KNeighborsRegressor(3).fit([[0.0]], [0.0]).add([[1.0]], [6.0], [2.0]).add([[2.0]], [4.0])
    assert model.predict([[0.0]]).tolist() == [4.0]


@pytest.mark.parametrize("first", ["sparse", "dense", "map", "dask"])
@pytest.mark.parametrize("later", ["sparse", "dense", "dask"])
def test_every_storage(first, later, tmp_path):
    def stored(kind, rows):
        if kind == "map":
            np.save(tmp_path / "X.npy", rows)
            return np.load(tmp_path / "X.npy", mmap_mode="r")
        if kind == "dask":
            return pytest.importorskip("dask.array").from_array(rows, (200, -1))
        return scipy.sparse.csr_array(rows) if kind == "sparse" else rows

    whole = gs.NearestNeighbors(radius=1.5).fit(X)
    with gs.config_context(working_memory=0.01 if first == "map" else None):
        model = gs.NearestNeighbors(radius=1.5, copy=False).fit(stored(first, X[:300]))
        for start, stop in pairwise(EDGES):
            model.add(stored(later, X[start:stop]))
        assert_array_equal(model.kneighbors(QUERIES)[1], whole.kneighbors(QUERIES)[1])
    assert_array_equal(model.kneighbors()[1], whole.kneighbors()[1])
    assert (model.radius_neighbors_graph(QUERIES) != whole.radius_neighbors_graph(QUERIES)).nnz == 0
    if first != "dask":
        gs.save(model, tmp_path / "model")
        assert_array_equal(gs.load(tmp_path / "model").kneighbors()[1], whole.kneighbors()[1])


def test_wider_and_larger_values_are_kept():
    model = gs.NearestNeighbors(n_neighbors=1).fit(np.zeros((9, 1), np.uint8)).add([[-0.1]]).add([[1e200]])
    distances, rows = model.kneighbors(np.array([[-1.0], [3e200]]))
    assert (distances.tolist(), rows.tolist()) == ([[0.9], [3e200 - 1e200]], [[9], [10]])


def test_added_rows_are_copied():
    more = np.array([[5.0]])
    model = gs.NearestNeighbors(n_neighbors=1, copy=False).fit(np.zeros((9, 1))).add(more)
    more[:] = 0
    assert model.kneighbors([[5.0]])[0].tolist() == [[0.0]]


def test_a_borrowed_tensor_may_move_after_an_add():
    rows = pytest.importorskip("torch").tensor(X[:300])
    model = gs.NearestNeighbors(copy=False).fit(rows).add(X[300:])
    rows.share_memory_()
    assert_array_equal(model.kneighbors(QUERIES)[1], oracle.nearest(QUERIES, X, 5)[1])


def test_earlier_rows_are_seldom_copied_or_indexed_again():
    model, copied = gs.NearestNeighbors().fit(np.zeros((5000, 2))), 0
    [index] = model._corpus._indexes.values()
    for _ in range(1000):
        held = model.add([[1.0, 2.0]])._corpus.rows.runs()
        copied += held[-1][1].shape[0]
        assert len(held) <= 7
    assert copied < 20 * 1000 and index in model._corpus._indexes.values()


@pytest.mark.parametrize(
    ("more", "y", "message"),
    [
        ([[np.nan] * 6], [7], "NaN"),
        ([[0.0] * 5], [7], "5 features"),
        ([[0.0] * 6], [7, 8], "inconsistent numbers"),
        ([[0.0] * 6], [[7, 8]], "2 outputs"),
        ([[0.0] * 6], ["seven"], "labels such as"),
        ([[0.0] * 6], [0.5], "continuous"),
        ([[0.0] * 6], None, "requires y"),
        (None, [7], "X is None"),
    ],
)
def test_a_refused_add_changes_nothing(more, y, message):
    model = gs.KNeighborsClassifier().fit(X, Y)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.add(more, y)
    assert pickle.dumps(model) == before


def test_models_that_cannot_grow():
    with pytest.raises(NotFittedError):
        gs.NearestNeighbors().add(X)
    with pytest.raises(ValueError, match="precomputed"):
        gs.NearestNeighbors(metric="precomputed").fit(np.eye(3)).add(np.eye(3))


def test_threads_lose_no_rows():
    model = gs.KNeighborsRegressor(1).fit([[-1.0]], [-1.0])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda value: model.add([[value]], [value]), np.arange(200.0)))
    assert_array_equal(model.predict(np.arange(200.0)[:, None]), np.arange(200.0))
