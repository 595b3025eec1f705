"""KNNImputer."""

import io
import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
import sklearn.impute
from numpy.testing import assert_allclose, assert_array_equal

import gpuscale as gs
from tests import oracle
from tests.backends import FULL

ON_HOST = pytest.mark.backends(keep=lambda backend: backend.name in ("numpy", "numpy-cpu"))


def with_gaps(kind="normal", n_rows=300, width=7, share=0.25):
    X = oracle.make(kind, n_rows, 0, width)[0]
    return np.where(np.random.default_rng(1).random(X.shape) < share, np.nan, X)


def brute_force(X, queries, k):
    table, filled = oracle.distances(queries, X, "nan_euclidean"), queries.copy()
    for row, column in np.argwhere(np.isnan(queries)):
        donors = [j for j in table[row].argsort(kind="stable") if not np.isnan(table[row, j] + X[j, column])]
        filled[row, column] = X[donors[:k], column].mean() if donors else np.nanmean(X[:, column])
    return filled


@pytest.mark.parametrize("weights", ["uniform", "distance", lambda distances: np.exp(-distances)])
def test_it_agrees_with_scikit_learn(backend, weights):
    if (backend.slow and weights != "distance") or (backend.name == "jax" and not FULL):
        pytest.skip("each step is compiled")
    X = with_gaps(n_rows=120)
    X[5], X[:, 2], X[3:, 4] = np.nan, np.nan, np.nan  # an empty row, an empty column, and one with few donors
    parameters = {"weights": weights, "add_indicator": True}
    theirs, ours = sklearn.impute.KNNImputer(**parameters).fit(X), gs.KNNImputer(**parameters)
    filled = backend.host(ours.fit_transform(backend.array(X)))
    assert_allclose(filled, theirs.transform(X), rtol=1e-7)
    assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())


@ON_HOST
@pytest.mark.parametrize("kind", ["tight clusters", "ties", "duplicates", "one outlier"])
@pytest.mark.parametrize(("width", "share"), [(3, 0.5), (70, 0.1)])
def test_it_is_exact_and_ties_go_to_the_earlier_row(backend, kind, width, share):
    X = with_gaps(kind, 600, width, share) + 1e9
    X, queries = X[:570], X[570:]
    for budget in (None, 0.05):
        with gs.config_context(working_memory=budget):
            filled = gs.KNNImputer(n_neighbors=3).fit(X).transform(queries)
        assert_allclose(filled, brute_force(X, queries, 3), rtol=1e-14)  # a column's mean sums 570 values


@ON_HOST
def test_it_keeps_its_budget(backend):
    X = with_gaps(n_rows=1500)
    model = gs.KNNImputer().fit(X)
    model.transform(X[:40])
    with gs.config_context(working_memory=1):
        tracemalloc.start()
        model.transform(X)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 2**20 + X.nbytes


def test_every_storage_and_layout_gives_the_same(tmp_path):
    dask, pandas = pytest.importorskip("dask.array"), pytest.importorskip("pandas")
    X = with_gaps().astype(np.float32)
    X[:, 1] = np.nan
    np.save(tmp_path / "X.npy", X)
    model = gs.KNNImputer(add_indicator=True)
    expected = model.fit_transform(X)
    assert expected.dtype == np.float32 and expected.shape == (300, 13)
    mapped, chunked = np.load(tmp_path / "X.npy", mmap_mode="r"), dask.from_array(X, (110, 4))
    for form in (np.asfortranarray(X), np.ma.masked_invalid(X), pandas.DataFrame(X), mapped, chunked):
        filled = model.fit_transform(form)
        assert isinstance(filled, dask.Array) == (form is chunked)
        assert_array_equal(np.asarray(filled), expected)


def test_markers_integers_and_filling_in_place():
    X = with_gaps("ties")
    expected = gs.KNNImputer(add_indicator=True).fit_transform(X)
    marked = np.nan_to_num(X, nan=-1)
    for form in (marked.astype(np.int8), marked):
        model = gs.KNNImputer(missing_values=-1, add_indicator=True, copy=False)
        assert_array_equal(model.fit_transform(form), expected)
    assert_array_equal(marked, expected[:, :7])
    assert_array_equal(model.transform(np.nan_to_num(X, nan=-1)), expected)  # the donors kept their gaps


def test_a_function_sees_the_marker_and_may_give_no_distance():
    def first_feature(a, b, missing_values):
        return np.nan if missing_values in (a[0], b[0]) else abs(a[0] - b[0])

    X = [[1, 10], [-1, 99], [5, 50], [2, -1], [-1, -1]]
    filled = gs.KNNImputer(missing_values=-1, n_neighbors=1, metric=first_feature).fit_transform(X)
    assert_allclose(filled[3:], [[2, 10], [8 / 3, 53]])


def test_it_saves_and_loads():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(with_gaps(), columns=list("abcdefg")).astype("Float64")
    model = gs.KNNImputer(missing_values=pandas.NA, add_indicator=True).set_output(transform="pandas")
    expected = model.fit_transform(frame)
    gs.save(model, file := io.BytesIO())
    for twin in (gs.load(io.BytesIO(file.getvalue())), pickle.loads(pickle.dumps(model))):
        pandas.testing.assert_frame_equal(twin.transform(frame), expected)


def test_bad_input_is_refused_and_leaves_the_model_as_it_was():
    X = with_gaps()
    model = gs.KNNImputer().fit(X)
    expected = model.transform(X)
    for bad, error in (([[np.inf]], "infinity"), ([[1e200]], "beyond"), (scipy.sparse.eye(2), "Sparse")):
        with pytest.raises((TypeError, ValueError), match=error):
            model.fit(bad)
    assert_array_equal(model.transform(X), expected)
    with pytest.raises(ValueError, match="missing_values must be a number"):
        gs.KNNImputer(missing_values="?").fit(X)
    with pytest.raises(ValueError, match="weights function"):
        gs.KNNImputer(weights=lambda distances: distances[0]).fit_transform(X)


@pytest.mark.parametrize("marker", [np.nan, -1])
def test_a_fit_is_carried_to_and_from_scikit_learn(marker):
    X = np.nan_to_num(with_gaps(n_rows=60), nan=marker)
    theirs = sklearn.impute.KNNImputer(missing_values=marker, add_indicator=True).fit(X)
    ours = gs.from_sklearn(theirs)
    assert type(ours) is gs.impute.KNNImputer and type(gs.to_sklearn(ours)) is type(theirs)
    for twin in (ours, gs.to_sklearn(ours)):
        assert_allclose(twin.transform(X), theirs.transform(X))
