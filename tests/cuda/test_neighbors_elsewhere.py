"""Neighbours models and cross-validation, on a GPU that is not the current one."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuscale as gs
from tests import oracle

X, QUERIES = oracle.make("normal", 60, 6, 3)
LABELS = np.arange(60) % 3
GRID = {
    "scalers": [None, "minmax"],
    "n_neighbors": [1, 3],
    "metrics": ["l2"],
    "weights": ["distance"],
    "cv": 2,
}


@pytest.fixture(params=["portable", "tuned"])
def elsewhere(request, cupy, second_device):
    """Puts an array on the second device, and leaves the first one current."""

    def put(values):
        with second_device:
            return cupy.asarray(values)

    with gs.config_context(kernels=request.param):
        yield put
    assert cupy.cuda.Device().id == 0


def fetched(array):
    assert array.device.id == 1
    return array.get()


@pytest.mark.parametrize(
    ("kind", "scoring"),
    [
        (gs.KNeighborsClassifierCV, None),
        (gs.KNeighborsClassifierCV, "neg_log_loss"),
        (gs.KNeighborsRegressorCV, None),
    ],
)
def test_cross_validation(elsewhere, kind, scoring):
    found = kind(scoring=scoring, **GRID).fit(elsewhere(X), elsewhere(LABELS))
    with gs.config_context(kernels="portable"):
        wanted = kind(scoring=scoring, **GRID).fit(X, LABELS)
    assert_array_equal(found.cv_results_["mean_test_score"], wanted.cv_results_["mean_test_score"])
    assert_array_equal(fetched(found.predict(elsewhere(QUERIES))), wanted.predict(QUERIES))
    truth = LABELS[:6], np.arange(6.0) + 1
    assert found.score(elsewhere(QUERIES), *map(elsewhere, truth)) == wanted.score(QUERIES, *truth)


@pytest.mark.parametrize("budget", [None, 0.004], ids=["whole", "in pieces"])
def test_radius_search(elsewhere, budget):
    model = gs.RadiusNeighborsClassifier(9.0, outlier_label="most_frequent", copy=False)
    with gs.config_context(kernels="portable"):
        model.fit(X, LABELS, X[:, 0] ** 2)
        wanted = [model.predict(QUERIES), *model.radius_neighbors_flat(QUERIES, np.arange(6.0))]
        graph = model.radius_neighbors_graph(radius=0.5)
    with gs.config_context(working_memory=budget):
        model.fit(*map(elsewhere, (X, LABELS, X[:, 0] ** 2)))
        asked = elsewhere(QUERIES)
        found = [model.predict(asked), *model.radius_neighbors_flat(asked, elsewhere(np.arange(6.0)))]
        assert all(np.array_equal(fetched(a), b) for a, b in zip(found, wanted, strict=True))
        assert_array_equal(model.predict(QUERIES), wanted[0])
    assert (model.radius_neighbors_graph(radius=0.5) != graph).nnz == 0


def test_queries_on_another_device_than_the_rows(elsewhere, cupy):
    model = gs.KNeighborsRegressor(1).fit(elsewhere(X), elsewhere(X[:, 0]))
    wanted = X[oracle.nearest(QUERIES, X, 1)[1][:, 0], 0]
    for each in (model, pickle.loads(pickle.dumps(model))):
        found = each.predict(cupy.asarray(QUERIES))
        assert found.device.id == 0 and found.get().tolist() == wanted.tolist()


def test_dask_chunks(elsewhere):
    dask, da = pytest.importorskip("dask"), pytest.importorskip("dask.array")
    with dask.config.set(scheduler="sync"):
        rows, queries = (
            da.from_array(each, 25).map_blocks(elsewhere, meta=elsewhere(each[:0])) for each in (X, QUERIES)
        )
        found = gs.KNeighborsClassifier(1).fit(rows, LABELS).predict(queries).to_delayed()[0].compute()
    assert_array_equal(fetched(found), LABELS[oracle.nearest(QUERIES, X, 1)[1][:, 0]])
