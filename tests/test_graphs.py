"""The one-call graphs and the radius transformer give scikit-learn's graphs."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neighbors

import gpuscale as gs
from tests.optional import pd

X = np.random.default_rng(0).random((30, 3))
CALLS = pytest.mark.parametrize(("name", "size"), [("kneighbors_graph", 3), ("radius_neighbors_graph", 0.4)])


def assert_same_graph(found, wanted):
    assert type(found) is type(wanted)
    found, wanted = found.sorted_indices(), wanted.sorted_indices()
    assert_array_equal(found.indptr, wanted.indptr)
    assert_array_equal(found.indices, wanted.indices)
    assert_allclose(found.data, wanted.data, rtol=1e-14)


@CALLS
@pytest.mark.parametrize("mode", ["connectivity", "distance"])
@pytest.mark.parametrize("include_self", [False, True, "auto"])
@pytest.mark.filterwarnings("error")
def test_every_form_of_rows(name, size, mode, include_self):
    settings = {"mode": mode, "include_self": include_self, "p": 1}
    wanted = getattr(neighbors, name)(X, size, **settings)
    models = [each.NearestNeighbors(p=1.0).fit(X) for each in (gs, neighbors)]
    models.append(gs.NearestNeighbors(p=1).fit(X[:20]).add(X[20:]))
    for rows in (X, X.tolist(), scipy.sparse.csc_array(X), *models, pd.DataFrame(X, columns=list("abc"))):
        assert_same_graph(getattr(gs, name)(rows, size, **settings), wanted)


@pytest.mark.backends(keep=lambda backend: not backend.slow)
def test_every_backend(backend):
    wanted = neighbors.RadiusNeighborsTransformer(radius=0.4).fit_transform(X)
    found = gs.RadiusNeighborsTransformer(radius=0.4).fit_transform(backend.array(X))
    assert_array_equal(found.indices, wanted.indices)  # nearest first
    assert_same_graph(
        gs.radius_neighbors_graph(backend.array(X), 0.4, mode="distance", include_self=True), wanted
    )
    assert_same_graph(gs.kneighbors_graph(backend.array(X), 3), neighbors.kneighbors_graph(X, 3))


@CALLS
def test_refusals(name, size):
    with pytest.raises(ValueError, match="the model given as X has 'cosine'"):
        getattr(gs, name)(gs.NearestNeighbors(metric="cosine").fit(X), size)
    with pytest.raises(ValueError, match="include_self must be"):
        getattr(gs, name)(X, size, include_self="no")
