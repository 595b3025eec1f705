"""What the two scalers for skewed data share: layouts, storages, gradients, layers and saving."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import preprocessing
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline

import gpuscale as gs
from tests.optional import pd

SCALERS = {
    "uniform": gs.QuantileTransformer(n_quantiles=20, subsample=150, random_state=0),
    "normal": gs.QuantileTransformer(n_quantiles=20, output_distribution="normal", subsample=None),
    "yeo-johnson": gs.PowerTransformer(),
    "box-cox": gs.PowerTransformer("box-cox"),
}
X = np.random.default_rng(0).gamma([0.5, 1, 3], [100, 1, 0.01], (240, 3)) + 1e-3
GAPPY = np.where(np.arange(X.size).reshape(X.shape) % 17, X, np.nan)


@pytest.fixture(params=SCALERS)
def scaler(request):
    return clone(SCALERS[request.param])


def some(*names):
    return pytest.mark.backends(keep=lambda backend: backend.name in names)


@pytest.mark.backends(keep=lambda backend: not backend.slow and "jax" not in backend.name)
def test_any_axis_and_layout(backend, scaler):
    expected = clone(scaler).fit_transform(GAPPY)
    for axis, arrange in [
        (0, lambda rows: rows.T),
        (1, lambda rows: rows.reshape(8, 5, 6, 3).transpose(0, 3, 1, 2)),
        (-1, np.asfortranarray),
    ]:
        scaled = scaler.set_params(feature_axis=axis).fit_transform(backend.array(arrange(GAPPY)))
        assert_allclose(backend.host(scaled), arrange(expected), atol=1e-12)


@some("numpy", "numpy-cpu", "torch")
@pytest.mark.parametrize(
    ("given", "wanted"), [("float32", None), ("uint8", "float16"), ("float64", "bfloat16")]
)
def test_the_result_is_the_float64_one_rounded(backend, scaler, given, wanted):
    values = (X % 200 * [1, 20, 1000] + 1).astype(given)
    expected = clone(scaler).fit_transform(values.astype(float)).astype(wanted or given)
    scaled = backend.host(scaler.set_params(dtype=wanted).fit_transform(backend.array(values)))
    assert scaled.dtype == expected.dtype
    assert_array_equal(scaled, expected)


@pytest.mark.parametrize("shape", [(70_000, 2), (2100, 40), (30, 3000)])
def test_blocks_and_threads_change_nothing(scaler, shape):
    values = np.random.default_rng(0).lognormal(size=shape)[::-1]
    with gs.config_context(kernels="tuned", threads=3):
        scaled = scaler.fit_transform(values)
        overwritten = values.copy()
        assert scaler.transform(overwritten, copy=False) is overwritten
    with gs.config_context(kernels="tuned", threads=1):
        assert_array_equal(clone(scaler).fit_transform(values), scaled)
    assert_array_equal(overwritten, scaled)
    with gs.config_context(kernels="portable"):
        assert_allclose(scaler.transform(values), scaled, atol=1e-13)


@pytest.mark.parametrize("storage", ["budget", "memmap", "zarr", "dask"])
@pytest.mark.parametrize("shape", [(240, 3), (24, 10, 3)])
def test_every_storage_gives_the_fit_of_an_array(scaler, storage, shape, tmp_path):
    given = values = GAPPY.reshape(shape)
    expected = clone(scaler).fit_transform(values)
    if storage == "memmap":
        np.save(tmp_path / "X.npy", values)
        given = np.load(tmp_path / "X.npy", mmap_mode="r")
    elif storage == "zarr":
        given = pytest.importorskip("zarr").array(values)
    elif storage == "dask":
        given = pytest.importorskip("dask.array").from_array(
            values, chunks=(len(values) // 2, *shape[1:-1], 2)
        )
    with gs.config_context(working_memory=0.007):
        assert_allclose(np.asarray(scaler.fit_transform(given)), expected, atol=1e-12)


def test_infinity_is_refused_by_name_and_the_fit_stays(scaler):
    before = scaler.fit(X).transform(X)
    with pytest.raises(ValueError, match=r"infinity.*'b'"):
        scaler.fit(pd.DataFrame({"a": [1.0] * 30, "b": [1.0] * 29 + [np.inf]}))
    assert_array_equal(scaler.transform(X), before)


def test_the_functions_take_vectors_rows_and_axes():
    ranks, powers = gs.QuantileTransformer().fit_transform(X), gs.PowerTransformer().fit_transform(X)
    assert_array_equal(gs.quantile_transform(X.T, axis=1), ranks.T)
    assert_array_equal(gs.quantile_transform(X[:, 1]), ranks[:, 1])
    assert_allclose(gs.power_transform(X.T[None], feature_axis=1)[0], powers.T, atol=1e-13)


def test_select_gives_the_scaler_of_those_features(scaler):
    frame = pd.DataFrame(X, columns=list("abc"))
    scaled = scaler.fit_transform(frame)
    assert_array_equal(scaler.select(["c", "a"]).transform(frame[["c", "a"]]), scaled[:, [2, 0]])
    assert_array_equal(
        scaler.select("b").inverse_transform(scaled[:, 1]), scaler.inverse_transform(scaled)[:, 1]
    )


def test_saving_pickling_and_converting_keep_the_map(scaler, tmp_path):
    expected = scaler.fit(GAPPY).transform(X)
    gs.save(scaler, tmp_path / "scaler")
    for copy in (gs.load(tmp_path / "scaler"), pickle.loads(pickle.dumps(scaler))):
        assert copy.get_params() == scaler.get_params()
        assert_array_equal(copy.transform(X), expected)
    theirs = gs.to_sklearn(scaler)
    assert type(theirs) is getattr(preprocessing, type(scaler).__name__)
    assert_allclose(theirs.transform(X), expected, atol=1e-10)
    assert_allclose(gs.from_sklearn(theirs).transform(X), expected, atol=1e-10)


def test_a_power_that_scikit_learn_would_flatten_is_not_converted():
    prices = 1e6 + 1e5 * X[:, 1:2]
    with pytest.raises(ValueError, match="levels off"):
        gs.to_sklearn(gs.PowerTransformer().fit(prices))


def test_lambdas_that_were_set_by_hand_are_saved(tmp_path):
    scaler = gs.PowerTransformer(standardize=False)
    scaler.lambdas_ = [0]
    gs.save(scaler, tmp_path / "scaler")
    assert_allclose(gs.load(tmp_path / "scaler").transform(X[:, 0]), np.log1p(X[:, 0]), rtol=1e-15)


def slopes(scaler, values):
    step = 1e-7 * values
    return (scaler.transform(values + step) - scaler.transform(values - step)) / (2 * step)


def test_torch_gradients(scaler):
    torch = pytest.importorskip("torch")
    scaler.fit(X[8:])
    for function, values in [(scaler.transform, X[:8]), (scaler.inverse_transform, scaler.transform(X[:8]))]:
        assert torch.autograd.gradcheck(
            function, torch.tensor(values, requires_grad=True), eps=1e-8, atol=1e-4
        )
    given = torch.tensor(GAPPY[:8], requires_grad=True)
    scaler.transform(given).nansum().backward()
    assert_allclose(given.grad, np.nan_to_num(slopes(scaler, GAPPY[:8])), rtol=1e-5)


def test_gradients_at_a_quantile_and_at_zero():
    torch = pytest.importorskip("torch")
    given = torch.tensor([-1.0, 0.0, 1.0, 5.0], requires_grad=True)
    gs.QuantileTransformer().fit([[0.0], [1.0], [5.0]]).transform(given).sum().backward()
    assert given.grad.tolist() == [0, 0.5, 0.125, 0]  # the slope on the right
    zero = torch.zeros(1, requires_grad=True)
    gs.PowerTransformer(standardize=False).fit(X[:, :1]).transform(zero).backward()
    assert zero.grad == 1
    for function in (gs.quantile_transform, gs.power_transform):
        with pytest.raises(TypeError, match="fit has no gradient"):
            function(given)


def test_jax_traces_it_without_64_bits(scaler):
    jax = pytest.importorskip("jax")
    values = X[:8].astype(np.float32)
    scaler.fit(X[8:])
    with jax.numpy_rank_promotion("raise"):
        total, gradient = jax.jit(jax.value_and_grad(lambda x: scaler.transform(x).sum()))(values)
        restored = jax.jit(jax.vmap(lambda x: scaler.inverse_transform(scaler.transform(x))))(values)
    assert_allclose(total, scaler.transform(values).sum(), rtol=1e-5)
    assert_allclose(gradient, slopes(scaler, values.astype(float)), rtol=1e-4)
    assert_allclose(restored, scaler.inverse_transform(scaler.transform(values)), rtol=1e-5)


def test_as_a_layer(scaler, tmp_path):
    torch = pytest.importorskip("torch")
    given, expected = torch.tensor(X), scaler.fit_transform(X)
    layer = gs.torch.as_module(scaler).half()
    assert_array_equal(layer(given), expected)
    assert_array_equal(layer.inverse(layer(given)), scaler.inverse_transform(expected))
    assert layer(given.clone().requires_grad_()).requires_grad

    torch.save(layer.state_dict(), tmp_path / "layer")
    other = (
        gs.QuantileTransformer(n_quantiles=25) if hasattr(scaler, "n_quantiles") else gs.PowerTransformer()
    )
    fresh = gs.torch.as_module(other.fit(X[:50] + 1))
    fresh(given)
    fresh.load_state_dict(torch.load(tmp_path / "layer", weights_only=True))
    assert_array_equal(fresh(given), expected)


@pytest.mark.parametrize("scaler", ["normal", "yeo-johnson"], indirect=True)
def test_torch_compiles_it(scaler):
    torch = pytest.importorskip("torch")
    given, expected = torch.tensor(X), scaler.fit_transform(X)
    layer = torch.compile(gs.torch.as_module(scaler), fullgraph=True, backend="eager")
    assert_allclose(layer(given), expected, atol=1e-12)
    assert_allclose(torch.compile(scaler.transform, backend="eager")(given), expected, atol=1e-12)


@pytest.mark.filterwarnings("error")
def test_the_names_score_as_the_classes_do(tmp_path):
    rows, y = load_wine(return_X_y=True)
    model = gs.KNeighborsClassifierCV(
        scalers=["quantile", "power"], n_neighbors=[3], metrics=["euclidean"], weights=["distance"], cv=3
    ).fit(rows, y)
    steps = Pipeline([("scaler", None), ("knn", gs.KNeighborsClassifier(3, weights="distance"))])
    grid = {"scaler": [preprocessing.QuantileTransformer(n_quantiles=118), preprocessing.PowerTransformer()]}
    expected = GridSearchCV(steps, grid, cv=3).fit(rows, y).cv_results_["mean_test_score"]
    assert_allclose(model.cv_results_["mean_test_score"], expected)
    gs.save(model, tmp_path / "model")
    assert_array_equal(gs.load(tmp_path / "model").predict(rows), model.predict(rows))
