"""PowerTransformer and power_transform."""

import decimal
from decimal import Decimal

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import preprocessing

import gpuscale as gs

each_kernel = pytest.mark.backends(keep=lambda backend: backend.name in ("numpy", "numpy-cpu", "cupy-cuda"))
on_numpy = pytest.mark.backends(keep=lambda backend: backend.name in ("numpy", "numpy-cpu"))


def table(n_rows, method, seed=0):
    rng = np.random.default_rng(seed)
    columns = [rng.lognormal(0, 2, n_rows), rng.normal(size=n_rows), -rng.gamma(2, 3, n_rows) - 1]
    X = np.stack([*columns, rng.poisson(2, n_rows), rng.beta(5, 1, n_rows), rng.random(n_rows) < 0.2], 1)
    X[::7, 0] = np.nan
    return abs(X) + 0.01 if method == "box-cox" else X


def exactly(x, method, power):
    """The standardised values and the log-likelihood, by the textbook formulas in 150 digits."""
    with decimal.localcontext(prec=150):
        shift, power = int(method == "yeo-johnson"), Decimal(power)
        logs = [(abs(Decimal(float(each))) + shift).ln() * (-1 if each < 0 else 1) for each in x]
        powers = [power - 2 * int(each < 0) for each in x]
        y = np.array([((p * t).exp() - 1) / p for p, t in zip(powers, logs, strict=True)])
        variance = ((y - y.mean()) ** 2).mean()
        return ((y - y.mean()) / variance.sqrt()).astype(float), power * sum(logs) - len(
            x
        ) * variance.ln() / 2


@pytest.mark.parametrize(("method", "standardize"), [("yeo-johnson", True), ("box-cox", False)])
def test_equals_scikit_learn(backend, method, standardize):
    X, new = table(100, method), table(100, method, seed=1)
    new[::3] *= 1.2 if method == "box-cox" else -0.5  # also the side of 0 that the fit never saw
    theirs = preprocessing.PowerTransformer(method, standardize=standardize).fit(X)
    with gs.record_kernels() as ran:
        ours = gs.PowerTransformer(method, standardize=standardize).fit(backend.array(X))
    assert {("power_map", backend.family), ("power_sums", backend.family)} <= set(ran)
    assert_allclose(ours.lambdas_, theirs.lambdas_, rtol=1e-6, atol=1e-7)  # the tolerance of SciPy's search
    scaled = ours.transform(backend.array(new))
    assert_allclose(backend.host(scaled), theirs.transform(new), rtol=1e-5, atol=1e-6)
    assert_allclose(backend.host(ours.inverse_transform(scaled)), new, rtol=1e-9, atol=1e-13)


NOISE = np.random.default_rng(0).gamma(2, size=24)
HARD = {
    "years": ("box-cox", 2020 - 8 * NOISE),
    "prices": ("yeo-johnson", 1e6 + 1e5 * NOISE),
    "debts": ("yeo-johnson", -1e6 - 1e5 * NOISE),
    "tiny": ("yeo-johnson", 1e-12 * NOISE),
    "hundreds of decades": ("box-cox", 10.0 ** (60 * NOISE - 200)),
    "an outlier": ("yeo-johnson", np.r_[NOISE - 1, 1e15]),
    "nearly a logarithm": ("box-cox", np.exp(np.linspace(-3, 3, 24) + 1e-6 * NOISE)),
}


@on_numpy
@pytest.mark.parametrize(("method", "x"), HARD.values(), ids=HARD)
def test_hard_columns_get_the_best_power_and_keep_their_digits(backend, method, x):
    scaler = gs.PowerTransformer(method).fit(x[:, None])
    (power,) = scaler.lambdas_
    expected, best = exactly(x, method, power)
    assert_allclose(scaler.transform(x), expected, atol=1e-13)
    step = 1e-7 / np.ptp(np.sign(x) * np.log1p(abs(x)) if method == "yeo-johnson" else np.log(x))
    assert best > max(exactly(x, method, power + each)[1] for each in (step, -step))
    assert_allclose(scaler.inverse_transform(expected), x, rtol=1e-10)


@on_numpy
def test_a_power_at_scipys_limit_is_scikit_learns(backend):
    years = HARD["years"][1][:, None]
    ours, theirs = (each.PowerTransformer().fit(years) for each in (gs, preprocessing))
    assert_allclose(ours.lambdas_, theirs.lambdas_, rtol=1e-6)
    assert_allclose(
        ours.transform(years)[:, 0], exactly(years[:, 0], "yeo-johnson", ours.lambdas_[0])[0], atol=1e-13
    )
    assert_allclose(ours._scaler.mean_, theirs._scaler.mean_, rtol=1e-3)


@on_numpy
@pytest.mark.parametrize(
    "x",
    [1.7e9 + NOISE, 1e300 * (NOISE - 2), 1e-305 * NOISE, np.r_[np.zeros(999), 1], 1e305 * NOISE],
    ids=range(5),
)
def test_extreme_columns_come_out_standardised(backend, x):
    scaled = gs.power_transform(x)
    assert_allclose([scaled.mean(), scaled.std()], [0, 1], atol=1e-12)
    assert_array_equal(np.argsort(scaled, stable=True), np.argsort(x, stable=True))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("method", ["yeo-johnson", "box-cox"])
def test_a_plain_power_fits_its_dtype_and_keeps_values_apart(dtype, method):
    X = np.stack([HARD["years"][1], HARD["prices"][1]], 1).astype(dtype)
    scaler = gs.PowerTransformer(method, standardize=False)
    scaled = scaler.fit_transform(X)
    assert scaled.dtype == dtype and np.isfinite(scaled**2).all()
    assert_allclose(scaler.inverse_transform(scaled), X, rtol=4 * np.finfo(dtype).eps ** 0.5)


@each_kernel
@pytest.mark.parametrize("power", [-1.5, 0, 0.01, 1, 2, 3])
def test_the_curves_are_right_over_the_whole_range(backend, power):
    from scipy.special import boxcox, boxcox1p

    sizes = np.r_[np.geomspace(1e-90, 1e90, 150), np.linspace(0.5, 1.5, 101), np.inf, np.nan]
    for method, x, expected in [
        ("box-cox", np.r_[sizes, 1e-310], boxcox(np.r_[sizes, 1e-310], power)),
        (
            "yeo-johnson",
            np.r_[sizes, 0, -sizes],
            np.r_[boxcox1p(sizes, power), 0, -boxcox1p(sizes, 2 - power)],
        ),
    ]:
        scaler = gs.PowerTransformer(method, standardize=False)
        scaler.lambdas_ = [power]
        # The last place of a logarithm of 200 is multiplied by the power.
        assert_allclose(backend.host(scaler.transform(backend.array(x))), expected, rtol=3e-13)


@on_numpy
@pytest.mark.parametrize("method", ["yeo-johnson", "box-cox"])
def test_a_constant_feature_is_shifted_but_not_stretched(backend, method):
    scaler = gs.PowerTransformer(method).fit([[0.1 + 0.2, 1e6], [0.3, 1e6], [0.3, 1e6]])
    assert scaler.lambdas_.tolist() == [1, 1]
    assert_allclose(scaler.transform([[0.31, 1e6], [0.3, 1e6 + 2]]), [[0.01, 0], [0, 2]], atol=1e-15)


def test_a_feature_with_no_values_gives_nan():
    scaler = gs.PowerTransformer().fit([[np.nan, 1], [np.nan, 2], [np.nan, 5]])
    assert np.isnan(scaler.transform([[1.0, 1.0]])).tolist() == [[True, False]]


def test_box_cox_refuses_before_it_overwrites(tmp_path):
    X = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.float64, (4000, 2))
    X[:] = np.arange(1, 8001).reshape(4000, 2)
    scaler = gs.PowerTransformer("box-cox", copy=False).fit(X)
    X[-1, 1] = 0
    for given in (X, np.array(X)):
        with gs.config_context(working_memory=0.01), pytest.raises(ValueError, match="column 1 is not"):
            scaler.transform(given)
        assert given[0].tolist() == [1, 2]


@on_numpy
def test_a_value_that_the_curve_never_reaches_is_warned_of(backend):
    scaler = gs.PowerTransformer("box-cox", standardize=False)
    scaler.lambdas_ = [0.5, -0.5]
    with pytest.warns(UserWarning, match="column 1"):
        assert_allclose(scaler.inverse_transform([[2.0, 2.5], [-2.0, 1.0]]), [[4, np.nan], [0, 4]])


def test_statistics_are_not_used_for_another_power():
    X = table(50, "box-cox")
    changed, edited = gs.PowerTransformer().fit(X).set_params(method="box-cox"), gs.PowerTransformer().fit(X)
    edited.lambdas_[0] = 0
    for scaler in (
        changed,
        edited,
        gs.PowerTransformer(standardize=False).fit(X).set_params(standardize=True),
    ):
        with pytest.raises(ValueError, match="Fit again"):
            scaler.transform(X)
