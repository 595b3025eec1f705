"""Input as users hold it gives the clean result, and bad input gets an error that loses nothing."""

import pickle
from decimal import Decimal

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import gpuscale as gs
from tests.optional import jnp, pa, pd, pl

CLEAN = np.array([[1, 0.5, 1], [np.nan, 1.5, 0], [4, 3.5, 1], [6, 2, np.nan]])
COLUMNS = {"a": [1, None, 4, 6], "b": [0.5, 1.5, 3.5, 2.0], "c": [True, False, True, None]}
FORMS = {
    "lists": lambda: CLEAN.tolist(),
    "lists with None": lambda: [list(row) for row in zip(*COLUMNS.values(), strict=True)],
    "masked": lambda: np.ma.array(np.nan_to_num(CLEAN, nan=np.inf), mask=np.isnan(CLEAN)),
    "matrix": lambda: CLEAN.view(np.matrix),
    "long double": lambda: CLEAN.astype(np.longdouble),
    "pandas nullable": lambda: pd.DataFrame(COLUMNS).astype({"a": "Int16", "b": "float32", "c": "boolean"}),
    "pandas objects": lambda: pd.DataFrame(COLUMNS | {"b": list(map(Decimal, COLUMNS["b"]))}, dtype=object),
    "pandas arrow": lambda: pa.table(COLUMNS).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda: pl.DataFrame(COLUMNS),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_give_the_clean_result(form):
    found = gs.StandardScaler().fit_transform(FORMS[form]())
    assert type(found) is np.ndarray
    assert_array_equal(found, gs.StandardScaler().fit_transform(CLEAN))


def test_masked_integers_are_missing():
    assert gs.StandardScaler().fit(np.ma.masked_equal([[1], [-99], [3]], -99)).mean_ == 2


@pytest.mark.parametrize(
    "make", [gs.StandardScaler, gs.MinMaxScaler, gs.RobustScaler, gs.Normalizer, gs.NearestNeighbors]
)
@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ([[1, 2], [3, np.inf]], "infinity.*column 1"),
        ([[1, "two"]], "column 1 of X holds the string 'two'"),
        (lambda: pd.DataFrame({"n": [1], "city": ["Oslo"]}), "column 'city'"),
        (lambda: pl.DataFrame({"n": [1], "city": ["Oslo"]}), "column 'city'"),
        (
            lambda: pd.DataFrame({"n": [1], "day": pd.to_datetime(["2020-01-01"])}),
            "column 'day'.*real numbers",
        ),
        (np.ones((2, 2), "m8[s]"), "real numbers.*timedelta"),
        (np.array([[np.timedelta64(1, "D"), 1.5]], object), "column 0.*timedelta"),
        (np.ones((2, 2), complex), "Complex"),
        (np.ones((0, 2)), "0 sample"),
        (np.ones(2), "Reshape"),
        (scipy.sparse.eye(2, format="csr", dtype=complex), "Complex"),
        (lambda: pl.LazyFrame({"n": [1]}), "Collect"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named_and_changes_nothing(make, bad, message):
    bad = bad() if callable(bad) else bad
    model = make().fit(np.arange(18.0).reshape(6, 3))
    before = pickle.dumps(model)
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(bad)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.ones((2, 3)),), "has 3 features"),
        (([[1, np.inf]],), "infinity"),
        ((np.ones((2, 2)), None, [1, -1]), r"negative value \(row 1\)"),
        ((np.ones((2, 2)), None, [1, 1e307]), "between 1e-100 and 1e100"),
        ((np.ones((2, 2)), None, [1]), "one for each row"),
    ],
)
def test_a_refused_batch_leaves_the_fit(arguments, message):
    scaler = gs.StandardScaler().fit([[0, 0], [2, 4]])
    with pytest.raises(ValueError, match=message):
        scaler.partial_fit(*arguments)
    assert scaler.partial_fit([[1, 2]]).mean_.tolist() == [1, 2] and scaler.n_samples_seen_ == 3


@pytest.mark.parametrize("names", [[0, 1], ["a", "b"]])
@pytest.mark.parametrize("method", ["transform", "inverse_transform", "partial_fit", "inliers", "kneighbors"])
def test_reordered_columns_are_refused(names, method):
    frame = pd.DataFrame(np.arange(12.0).reshape(6, 2), columns=names)
    model = (gs.NearestNeighbors if method == "kneighbors" else gs.StandardScaler)().fit(frame)
    with pytest.raises(ValueError, match="order"):
        getattr(model, method)(frame[names[::-1]])


def test_targets_are_scaled_as_vectors(backend):
    y = backend.array([1.0, 3.0, 5.0])
    scaler = gs.MinMaxScaler().fit(y[:, None])
    assert backend.host(scaler.transform(y)).tolist() == [0, 0.5, 1]
    assert backend.host(scaler.inverse_transform(scaler.transform(y))).tolist() == [1, 3, 5]
    with pytest.raises(ValueError, match="Reshape"):
        gs.MinMaxScaler().fit(np.ones((2, 3))).transform(y)


def test_known_constants():
    images = np.full((2, 3, 4, 4), 255, np.uint8)
    unit = gs.MinMaxScaler.from_range(0, 255, dtype="float16").transform(images)
    assert unit.dtype == np.float16 and (unit == 1).all()
    imagenet = gs.StandardScaler.from_stats([0.485, 0.456, 0.406], [0.229, 0.224, 0.225], feature_axis=1)
    assert_allclose(imagenet.transform(np.ones((1, 3, 2, 2)))[0, :, 0, 0], [2.2489, 2.4286, 2.64], rtol=1e-4)
    with pytest.raises(ValueError, match="made from constants"):
        imagenet.partial_fit(images)
    with pytest.raises(ValueError, match="same length"):
        gs.StandardScaler.from_stats([0, 1], [1, 2, 3])


def test_the_inverse_of_a_16_bit_output_has_room():
    scaler = gs.StandardScaler(dtype="float16").fit([[101000.0], [102000.0]])
    assert scaler.inverse_transform(scaler.transform([[102000.0]])).tolist() == [[102000]]


def test_ddof_matches_pandas():
    assert_allclose(gs.StandardScaler(ddof=1).fit(CLEAN).scale_, pd.DataFrame(CLEAN).std(), rtol=1e-15)


def test_copy_false_never_writes_where_it_must_not():
    frozen, repeated = (
        np.array([[1.0], [3.0]]),
        np.lib.stride_tricks.as_strided(np.array([2.0]), (3, 1), (0, 8)),
    )
    frozen.setflags(write=False)
    scaler = gs.StandardScaler(copy=False).fit([[0.0], [2.0]])
    assert scaler.transform(frozen).tolist() == [[0], [2]] and frozen.tolist() == [[1], [3]]
    assert scaler.transform(repeated).tolist() == [[1]] * 3


@pytest.mark.parametrize(
    ("out", "message"), [(np.empty((3, 1)), "shape"), (np.empty((2, 1), int), "dtype"), ([[0], [0]], "array")]
)
def test_bad_out(out, message):
    with pytest.raises(ValueError, match=message):
        gs.StandardScaler.from_stats(0, 1).transform(np.ones((2, 1)), out=out)


def test_a_device_without_float64_is_still_exact():
    xp = pytest.importorskip("array_api_strict")
    X = xp.asarray([[2**24], [2**24 + 2]], dtype=xp.float32, device=xp.Device("no_float64"))
    scaled, (distances, _) = gs.scale(X), gs.knn(X, None, 1)
    assert scaled.device == distances.device == X.device
    assert np.from_dlpack(scaled, device="cpu").tolist() == [[-1], [1]]
    assert np.from_dlpack(distances, device="cpu").tolist() == [[2], [2]]


@pytest.mark.parametrize("kernels", ["auto", "portable"])
def test_jax_in_its_default_32_bits_is_still_exact(kernels):
    X = jnp.array([[2**24], [2**24 + 2]])
    with gs.config_context(kernels=kernels):
        scaled, model = gs.scale(X), gs.KNeighborsClassifier(1).fit(X, [2**40, 5])
        assert scaled.dtype == jnp.float32 and scaled.tolist() == [[-1], [1]]
        assert model.kneighbors(X)[1].dtype == jnp.int32
        assert model.predict(X).tolist() == [2**40, 5]


@pytest.mark.parametrize(
    "settings",
    [{"kernels": "fast"}, {"working_memory": 0}, {"progress": "yes"}, {"threads": 1.5}, {"offload": "cuda"}],
)
def test_bad_settings(settings):
    before = gs.get_config()
    with pytest.raises(ValueError, match=next(iter(settings))):
        gs.set_config(**settings)
    assert gs.get_config() == before
