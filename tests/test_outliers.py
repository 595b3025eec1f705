"""LocalOutlierFactor follows its definition, on every backend and storage."""

import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neighbors

import gpuscale as gs
from tests.optional import da

RANDOM = np.random.default_rng(0)
X, NEW = RANDOM.standard_t(3, (90, 4)), RANDOM.standard_t(3, (11, 4))


def by_definition(rows, new, k):
    """The scores of the rows and of new ones, from float64 differences."""

    def nearest(distances):
        order = distances.argsort(kind="stable")[:, :k]
        return np.take_along_axis(distances, order, 1), order

    def density(distances, order):
        return 1 / np.maximum(distances, own[0][order, -1]).mean(axis=1)

    rows = rows.astype(float)
    own = nearest(np.linalg.norm(rows[:, None] - rows, axis=2) + np.diag([np.inf] * len(rows)))
    other = nearest(np.linalg.norm(new[:, None] - rows, axis=2))
    return [-density(*own)[found[1]].mean(axis=1) / density(*found) for found in (own, other)]


def test_float32_rows_far_from_the_origin(backend):
    rows, new = (np.float32(each + 1000) for each in (X, NEW))
    fitted, unseen = by_definition(rows, new, 7)
    labels = gs.LocalOutlierFactor(7).fit_predict(backend.array(rows))
    assert_array_equal(backend.host(labels), np.where(fitted < -1.5, -1, 1))
    model, new = gs.LocalOutlierFactor(7, novelty=True).fit(backend.array(rows)), backend.array(new)
    assert_allclose(model.negative_outlier_factor_, fitted, rtol=1e-9, strict=True)
    assert_allclose(backend.host(model.score_samples(new)), np.float32(unseen), rtol=2e-7, strict=True)
    assert_allclose(backend.host(model.decision_function(new)), unseen + 1.5, rtol=2e-7)
    assert_array_equal(backend.host(model.predict(new)), np.where(unseen < -1.5, -1, 1))
    assert_array_equal(model.predict(), backend.host(labels))


@pytest.mark.parametrize("unit", [1e-200, 1e-12, 1e200])
def test_the_unit_does_not_matter(unit):
    found = gs.LocalOutlierFactor(7).fit(X * unit).negative_outlier_factor_
    assert_allclose(found, by_definition(X, NEW, 7)[0], rtol=1e-5)


def test_duplicates_score_as_in_scikit_learn():
    rows = np.concat([X, np.zeros((9, 4))])
    with pytest.warns(UserWarning, match="Duplicate values"):
        ours, theirs = (each.LocalOutlierFactor(5, algorithm="kd_tree").fit(rows) for each in (gs, neighbors))
    assert_allclose(ours.negative_outlier_factor_, theirs.negative_outlier_factor_, rtol=1e-12)
    assert_allclose(gs.LocalOutlierFactor(2).fit(np.ones((5, 2))).negative_outlier_factor_, -1)


@pytest.mark.parametrize("memory", [None, 0.005])
@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array, lambda X: da.from_array(X, (50, 4))])
def test_storage_and_budget_change_no_bit(store, memory):
    plain = gs.LocalOutlierFactor(7, novelty=True, contamination=0.1).fit(X)
    with gs.config_context(working_memory=memory):
        model = gs.LocalOutlierFactor(7, novelty=True, contamination=0.1).fit(store(X))
    assert_array_equal(model.negative_outlier_factor_, plain.negative_outlier_factor_)
    assert_array_equal(pickle.loads(pickle.dumps(model)).score_samples(store(NEW)), plain.score_samples(NEW))
    assert_array_equal(model.predict(store(NEW)), plain.predict(NEW))


def test_neighbour_lists_are_not_held_past_the_budget():
    rows = np.random.default_rng(0).random((4000, 2))
    gs.LocalOutlierFactor().fit(rows[:500])  # for its imports
    tracemalloc.start()
    with gs.config_context(working_memory=2, kernels="portable"):
        gs.LocalOutlierFactor(100).fit(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * 2**20  # the lists take 6 MiB


def test_one_search_serves_a_fit():
    with gs.record_kernels() as ran:
        gs.LocalOutlierFactor().fit_predict(X)
    assert sum(primitive == "search" for primitive, _ in ran) == 1


def test_refusals_leave_the_model_as_it_was():
    model = gs.LocalOutlierFactor(novelty=True).fit(X)
    before = model.score_samples(NEW)
    with pytest.raises(ValueError, match="n_samples_fit = 1"):
        model.fit(X[:1])
    with pytest.raises(ValueError, match="needs a distance"):
        model.set_params(metric="inner_product").fit(X)
    with pytest.raises(TypeError, match="negative_outlier_factor_"):
        model.score_samples(None)
    assert_array_equal(model.score_samples(NEW), before)


def test_rows_cannot_be_added_since_every_score_would_change():
    grown = gs.NearestNeighbors().fit(X[:50]).add(X[50:])
    model = gs.LocalOutlierFactor().fit(grown)
    assert_array_equal(
        model.negative_outlier_factor_, gs.LocalOutlierFactor().fit(X).negative_outlier_factor_
    )
    assert not hasattr(model, "add")


def test_gaps():
    rows = X.copy()
    rows[::7, 0] = np.nan
    ours, theirs = (each.LocalOutlierFactor(metric="nan_euclidean", novelty=True) for each in (gs, neighbors))
    assert_allclose(ours.fit(rows).negative_outlier_factor_, theirs.fit(rows).negative_outlier_factor_)
    rows[3] = np.nan
    for call in (ours.predict, ours.fit):
        with pytest.raises(ValueError, match="Row 3 has a finite distance to fewer"):
            call(rows)
