"""QuantileTransformer and quantile_transform."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import ndtri
from sklearn import preprocessing

import gpuscale as gs

quick = pytest.mark.backends(keep=lambda backend: not backend.slow)
on_numpy = pytest.mark.backends(keep=lambda backend: backend.name in ("numpy", "numpy-cpu"))
each_kernel = pytest.mark.backends(keep=lambda backend: backend.name in ("numpy", "numpy-cpu", "cupy-cuda"))


@pytest.fixture(autouse=True)
def scikit_learn_fits_as_in_1_9(monkeypatch):
    """From 1.10 on it draws its sample with replacement, and does not interpolate between values."""
    from sklearn.preprocessing import _data

    resample, percentile = _data.resample, np.nanpercentile
    monkeypatch.setattr(_data, "resample", lambda X, replace, **rest: resample(X, replace=False, **rest))
    monkeypatch.setattr(np, "nanpercentile", lambda *given, method=None, **rest: percentile(*given, **rest))


def table(n_rows, seed=0):
    """Smooth, tied, mostly zero and constant columns, two of them with gaps."""
    rng = np.random.default_rng(seed)
    columns = [rng.lognormal(0, 2, n_rows), rng.normal(size=n_rows), rng.poisson(2, n_rows)]
    X = np.stack([*columns, rng.exponential(size=n_rows) * (rng.random(n_rows) < 0.3), np.full(n_rows, 7)], 1)
    X[::7, 0] = X[3::11, 2] = np.nan
    return X


@pytest.mark.parametrize("distribution", ["uniform", "normal"])
def test_equals_scikit_learn(backend, distribution):
    X, new = table(120), table(120, seed=1) * 1.5
    new[:40] = X[:40]
    options = {"n_quantiles": 30, "output_distribution": distribution, "subsample": 90, "random_state": 3}
    theirs = preprocessing.QuantileTransformer(**options).fit(X)
    with gs.record_kernels() as ran:
        ours = gs.QuantileTransformer(**options).fit(backend.array(X))
        scaled = backend.host(ours.transform(backend.array(new)))
    assert ("quantile_map", backend.family) in ran
    assert_array_equal(ours.quantiles_, theirs.quantiles_)
    assert_allclose(scaled, theirs.transform(new), rtol=1e-13, atol=1e-13)
    restored = backend.host(ours.inverse_transform(backend.array(scaled * 1.1)))
    assert_allclose(restored, theirs.inverse_transform(scaled * 1.1), rtol=1e-11, atol=1e-13)


@on_numpy
@pytest.mark.parametrize("n_quantiles", [1, 2, 3, 6, 7, 8, 62, 63, 1000])
def test_any_number_of_quantiles(backend, n_quantiles):
    X, new = table(1100), table(300, seed=1) * 1.5
    ours, theirs = (each.QuantileTransformer(n_quantiles=n_quantiles).fit(X) for each in (gs, preprocessing))
    assert_allclose(ours.transform(new), theirs.transform(new), atol=1e-15)
    shares = np.tile(np.linspace(-0.1, 1.1, 50)[:, None], 5)
    assert_allclose(ours.inverse_transform(shares), theirs.inverse_transform(shares), rtol=1e-11, atol=1e-13)


@quick
def test_uniform_results_have_the_same_bits_everywhere(backend):
    X = table(3000)
    scaler = gs.QuantileTransformer().fit(X)
    with gs.config_context(kernels="portable"):
        expected = scaler.transform(X)
    assert_array_equal(backend.host(scaler.transform(backend.array(X))), expected)
    assert_array_equal(backend.host(scaler.transform(backend.array(X[5:6]))), expected[5:6])


@each_kernel
def test_the_normal_quantile_is_right_out_to_the_tails(backend):
    scaler = gs.QuantileTransformer(output_distribution="normal").fit([[0.0], [1.0]])
    shares = np.r_[np.geomspace(1e-7, 0.5, 400), 1 - np.geomspace(1e-7, 0.5, 400), 0.075, 0.925]
    assert_allclose(backend.host(scaler.transform(backend.array(shares))), ndtri(shares), rtol=3e-15)


@each_kernel
@pytest.mark.parametrize("unit", [1e-310, 1e-9, 1.0, 4e307])
def test_the_result_does_not_depend_on_the_unit(backend, unit):
    """scikit-learn sends everything within 1e-7 of the least value to the end of the normal."""
    X = np.array([[-4.0], [-3], [3], [3.5], [4]]) * unit
    scaler = gs.QuantileTransformer(output_distribution="normal").fit(X)
    scaled = backend.host(scaler.transform(backend.array(np.r_[X[1:4], [[0.0]]])))
    assert_allclose(scaled[:, 0], ndtri([0.25, 0.5, 0.75, 0.375]), atol=1e-12)
    assert_allclose(backend.host(scaler.inverse_transform(backend.array(scaled[:3]))), X[1:4], rtol=1e-12)


@each_kernel
def test_ends_gaps_and_an_outlier(backend):
    X = np.c_[np.r_[np.arange(49.0), 1e18], np.full(50, np.nan)]
    scaler = gs.QuantileTransformer().fit(X)
    ends = backend.array([[-np.inf, 1], [np.inf, 1], [np.nan, 1]])
    assert_array_equal(backend.host(scaler.transform(ends)), [[0, np.nan], [1, np.nan], [np.nan, np.nan]])
    assert_array_equal(backend.host(scaler.inverse_transform(ends))[:, 0], [0, 1e18, np.nan])
    knots = backend.array(scaler.quantiles_)
    assert_array_equal(backend.host(scaler.inverse_transform(scaler.transform(knots))), scaler.quantiles_)


@on_numpy
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_ends_of_the_normal_come_back_exactly(backend, dtype):
    X = np.array([[-1e6], [0], [1], [1e9]])
    scaler = gs.QuantileTransformer(output_distribution="normal", dtype=dtype).fit(X)
    assert_array_equal(scaler.inverse_transform(scaler.transform(X[[0, -1]])), X[[0, -1]])


def test_a_sample_without_a_seed_is_fair_and_follows_numpys():
    X = np.arange(50_000.0)[:, None]
    fits = []
    for seed in (0, 0, 1):
        np.random.seed(seed)
        fits.append(gs.QuantileTransformer(n_quantiles=11, subsample=5000).fit(X).quantiles_[:, 0])
    assert (fits[0] == fits[1]).all() and (fits[0] != fits[2]).any()
    assert_allclose(fits[0], np.linspace(0, 50_000, 11), atol=1500)


@pytest.mark.backends(keep=lambda backend: backend.name in ("numpy", "numpy-cpu", "torch", "cupy-cuda"))
@pytest.mark.parametrize(
    ("layout", "stored_only", "subsample"), [("csr", False, 40), ("csc", True, 40), ("csr", True, None)]
)
@pytest.mark.filterwarnings("ignore:Sparse")
def test_sparse_equals_scikit_learn(backend, layout, stored_only, subsample):
    X = np.c_[table(100) if stored_only else abs(table(100)), np.zeros(100)]
    given = matrix = scipy.sparse.csr_array(X).asformat(layout)
    if backend.name == "torch":
        given = getattr(backend.array(X), f"to_sparse_{layout}")()
    elif backend.gpu:
        given = getattr(pytest.importorskip("cupyx.scipy.sparse"), f"{layout}_matrix")(matrix)
    options = {
        "n_quantiles": 20,
        "ignore_implicit_zeros": stored_only,
        "subsample": subsample,
        "random_state": 0,
    }
    ours, theirs = (
        gs.QuantileTransformer(**options).fit(given),
        preprocessing.QuantileTransformer(**options).fit(matrix),
    )
    assert_allclose(ours.quantiles_, theirs.quantiles_, rtol=1e-15)

    def dense(result):
        return (
            result.to_dense().numpy()
            if backend.name == "torch"
            else (result.get() if backend.gpu else result).toarray()
        )

    scaled, expected = ours.transform(given), theirs.transform(matrix)
    assert_allclose(dense(scaled), expected.toarray(), atol=1e-15)
    assert_allclose(
        dense(ours.inverse_transform(scaled)), theirs.inverse_transform(expected).toarray(), atol=1e-13
    )


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_many_features_are_fitted_within_the_budget(form):
    X = np.random.default_rng(0).poisson(0.5, (200, 400)) * np.arange(1.0, 401)
    given = form(X)
    with gs.config_context(working_memory=0.5):
        tracemalloc.start()
        scaler = gs.QuantileTransformer().fit(given)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert_array_equal(scaler.quantiles_, np.percentile(X, scaler.references_ * 100, axis=0))
    assert peak < 3 * X.nbytes  # the quantiles take as much as X, and so does a sparse matrix by columns


def test_a_refused_sparse_matrix_is_left_whole():
    scaler = gs.QuantileTransformer(copy=False).fit(np.eye(3))
    matrix = scipy.sparse.csr_array(np.diag([0.5, 2.0, -1.0]))
    with pytest.raises(ValueError, match="non-negative"):
        scaler.transform(matrix)
    assert matrix.data.tolist() == [0.5, 2, -1]


def test_edits_are_followed_and_checked():
    scaler = gs.QuantileTransformer().fit([[0.0], [1.0], [2.0]])
    assert scaler.transform([[1.0]]) == 0.5
    scaler.quantiles_[1:] *= 2
    assert scaler.transform([[1.0]]) == 0.25
    assert scaler.set_params(output_distribution="normal").transform([[2.0]]) == 0
    for name, value, message in [
        ("quantiles_", [[2], [1], [3]], "ascend"),
        ("quantiles_", [[0], [np.nan], [3]], "ascend"),
        ("quantiles_", [[0], [1]], "a row for each"),
        ("quantiles_", np.zeros((3, 2)), "n_features_in_ is 1"),
        ("references_", [0, 0.1, 1], "even steps"),
    ]:
        broken = gs.QuantileTransformer().fit([[0.0], [1.0], [2.0]])
        setattr(broken, name, value)
        with pytest.raises(ValueError, match=message):
            broken.transform([[1.0]])


@pytest.mark.filterwarnings("error")
def test_only_a_chosen_number_of_quantiles_is_warned_of():
    assert gs.QuantileTransformer().fit(np.eye(3)).n_quantiles_ == 3
    with pytest.warns(UserWarning, match="n_quantiles is set to n_samples"):
        gs.QuantileTransformer(n_quantiles=10).fit(np.eye(3))
