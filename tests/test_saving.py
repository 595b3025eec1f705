"""Files give back the same model, and what they cannot hold is refused."""

import os
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

import gpuscale as gs
from gpuscale._io.files import FORMAT_VERSION
from gpuscale._io.values import CLASSES
from tests.optional import pd


def table():
    return pd.DataFrame({"höhe": np.arange(12.0) ** 2, "mass": np.arange(12.0) * 5 % 7})


# The files in tests/saved hold the models below. They are never rewritten: a new format adds a folder.
LABELS, AMOUNTS = np.array(["low", "mid", "high"]).repeat(4), np.arange(24.0).reshape(12, 2)
MODELS = {
    "StandardScaler": lambda: gs.StandardScaler(ddof=1, dtype=np.float32).fit(
        table(), sample_weight=np.arange(12) / 2
    ),
    "MinMaxScaler": lambda: gs.MinMaxScaler((-1, 1), clip=True).set_output(transform="pandas").fit(table()),
    "MaxAbsScaler": lambda: gs.MaxAbsScaler().fit(table()),
    "RobustScaler": lambda: gs.RobustScaler(with_centering=False).fit(table()),
    "Normalizer": lambda: gs.Normalizer("l1").fit(table()),
    "NearestNeighbors": lambda: gs.NearestNeighbors(p=np.inf).fit(table()),
    "KNeighborsTransformer": lambda: gs.KNeighborsTransformer(n_neighbors=2, p=3).fit(table()),
    "KNeighborsClassifier": lambda: gs.KNeighborsClassifier(3).fit(table(), LABELS, np.arange(12) + 1),
    "KNeighborsRegressor": lambda: gs.KNeighborsRegressor(weights="distance").fit(table(), AMOUNTS),
    "RadiusNeighborsClassifier": lambda: gs.RadiusNeighborsClassifier(5, outlier_label="most_frequent").fit(
        table(), LABELS
    ),
    "RadiusNeighborsRegressor": lambda: gs.RadiusNeighborsRegressor(30).fit(table(), AMOUNTS[:, 0]),
    "KNeighborsClassifierCV": lambda: gs.KNeighborsClassifierCV(
        scalers=[None, gs.RobustScaler()], n_neighbors=range(1, 3), cv=StratifiedKFold(2)
    ).fit(table(), LABELS),
    "KNeighborsRegressorCV": lambda: gs.KNeighborsRegressorCV(scalers=["minmax"], n_neighbors=[2], cv=2).fit(
        table(), AMOUNTS
    ),
    "RadiusNeighborsTransformer": lambda: gs.RadiusNeighborsTransformer(radius=20).fit(table()),
    "LocalOutlierFactor": lambda: gs.LocalOutlierFactor(3, novelty=True, contamination=0.2).fit(table()),
    "KNNImputer": lambda: gs.KNNImputer(missing_values=4.75, add_indicator=True).fit(table() + 0.75),
    "QuantileTransformer": lambda: gs.QuantileTransformer(n_quantiles=5).fit(table()),
    "PowerTransformer": lambda: gs.PowerTransformer().fit(table()),
    "Pipeline": lambda: make_pipeline(gs.StandardScaler(), "passthrough", gs.KNeighborsClassifier(1)).fit(
        table(), LABELS
    ),
}


def answers(model):
    methods = ("decision_function", "predict", "transform", "kneighbors")
    method = next(name for name in methods if hasattr(model, name))
    found = getattr(model, method)(table() + 0.75)
    return found.toarray() if scipy.sparse.issparse(found) else np.asarray(found)


def _edited(**attributes):
    scaler = gs.StandardScaler().fit(np.eye(2))
    for name, value in attributes.items():
        setattr(scaler, name, value)
    return scaler


def test_every_estimator_is_covered():
    assert (
        set(MODELS)
        == {*CLASSES, "Pipeline"}
        == {name for name in gs.__all__ if name[0].isupper()} | {"Pipeline"}
    )


@pytest.mark.parametrize("name", MODELS)
def test_round_trip(name, tmp_path):
    model = MODELS[name]()
    gs.save(model, tmp_path / "model")
    loaded = gs.load(tmp_path / "model")
    assert type(loaded) is type(model) and os.listdir(tmp_path) == ["model"]
    assert_array_equal(answers(loaded), answers(model), strict=True)
    assert_array_equal(loaded.feature_names_in_, model.feature_names_in_, strict=True)
    assert vars(model).keys() <= vars(loaded).keys()


# Format 1 has all the others.
FIRST_FORMAT = dict.fromkeys(
    [
        "RadiusNeighborsTransformer",
        "LocalOutlierFactor",
        "KNNImputer",
        "QuantileTransformer",
        "PowerTransformer",
    ],
    2,
)


@pytest.mark.parametrize(
    ("name", "version"),
    [(name, version) for name in MODELS for version in range(FIRST_FORMAT.get(name, 1), FORMAT_VERSION + 1)],
)
def test_files_of_every_format_load(name, version):
    found, wanted = (
        answers(gs.load(Path(__file__).parent / f"saved/{version}/{name}.safetensors")),
        answers(MODELS[name]()),
    )
    assert found.dtype == wanted.dtype
    if found.dtype.kind == "U":
        assert_array_equal(found, wanted)
    else:
        assert_allclose(found, wanted, rtol=4 * np.finfo(found.dtype).eps)


def _sparse_rows():
    rows = np.arange(60.0).reshape(12, 5) % 7 * (np.arange(60).reshape(12, 5) % 3 == 0)
    rows[4] = 0
    return scipy.sparse.csr_array(rows)


def test_a_file_with_sparse_rows_loads():
    loaded = gs.load(Path(__file__).parent / "saved/2/sparse-rows.safetensors")
    model, queries = gs.KNeighborsClassifier(3).fit(_sparse_rows().toarray(), LABELS), np.eye(5) * 3
    assert_array_equal(loaded.kneighbors(queries), model.kneighbors(queries))
    assert_array_equal(loaded.predict(queries), model.predict(queries), strict=True)


@pytest.mark.parametrize(
    ("rows", "metric"),
    [
        (scipy.sparse.coo_matrix(_sparse_rows()), "cosine"),
        (_sparse_rows().astype(bool).tocsc(), "manhattan"),
        (scipy.sparse.csr_array((12, 5), dtype=np.float32), "euclidean"),
        (scipy.sparse.eye_array(12, 2**22, k=2**21), "euclidean"),
        (gs.KNeighborsTransformer(n_neighbors=4).fit_transform(_sparse_rows().toarray()), "precomputed"),
    ],
)
def test_sparse_rows_stay_sparse(rows, metric, tmp_path):
    model = gs.KNeighborsRegressor(3, metric=metric).fit(rows, AMOUNTS)
    gs.save(model, tmp_path / "model")
    loaded = gs.load(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 4000
    assert_array_equal(loaded.kneighbors(), model.kneighbors())
    assert_array_equal(loaded.predict(rows), model.predict(rows), strict=True)


@pytest.mark.backends(keep=lambda backend: not backend.slow)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "bool"])
def test_rows_of_any_backend_and_order(backend, dtype, tmp_path):
    rows = np.random.default_rng(0).integers(2, size=(30, 9)).astype(dtype)
    model = gs.KNeighborsClassifier(copy=False).fit(
        backend.array(rows.T.copy()).T, backend.array(np.arange(30) % 3)
    )
    gs.save(model, tmp_path / "model")
    assert_array_equal(gs.load(tmp_path / "model").predict_proba(rows), model.predict_proba(rows))


@pytest.mark.parametrize(
    "labels", [[b"a\xff", b"b"], np.array(["é", "x"], object), np.array([1, 2], "M8[D]"), [True, False]]
)
def test_labels_survive(labels, tmp_path):
    gs.save(gs.KNeighborsClassifier(1).fit([[0], [1]], labels), tmp_path / "model")
    assert_array_equal(gs.load(tmp_path / "model").predict([[0], [1]]), np.asarray(labels), strict=True)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_an_old_file_can_be_fitted_further_and_saved_again(version, tmp_path):
    resumed = gs.load(Path(__file__).parent / f"saved/{version}/StandardScaler.safetensors")
    gs.save(resumed.partial_fit(table() + 1), tmp_path / "model")
    wanted = MODELS["StandardScaler"]().partial_fit(table() + 1)
    assert_allclose(gs.load(tmp_path / "model").scale_, wanted.scale_, rtol=1e-15)


def test_partial_fit_goes_on_and_constants_load(tmp_path):
    gs.save(gs.StandardScaler().fit(table()[:5]), tmp_path / "model")
    resumed = gs.load(tmp_path / "model").partial_fit(table()[5:])
    assert_array_equal(resumed.var_, gs.StandardScaler().fit(table()[:5]).partial_fit(table()[5:]).var_)
    gs.save(gs.MinMaxScaler.from_range(0, 4), tmp_path / "model")
    assert gs.load(tmp_path / "model").transform([[1, 2]]).tolist() == [[0.25, 0.5]]


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (
            lambda: gs.KNeighborsClassifier(weights=lambda d: d).fit(table(), LABELS),
            TypeError,
            "weights cannot be saved",
        ),
        (
            lambda: make_pipeline(PolynomialFeatures(), gs.Normalizer()).fit(table()),
            TypeError,
            "PolynomialFeatures",
        ),
        (lambda: make_pipeline(gs.StandardScaler()), NotFittedError, "StandardScaler is not fitted"),
        (lambda: _edited(scale_=[0, 1]), ValueError, "would not load: a feature's spread"),
        (lambda: _edited(n_features_in_=3), ValueError, "would not load"),
        (lambda: gs.MaxAbsScaler().fit(table()).set_params(clip="yes"), ValueError, "clip"),
    ],
)
def test_a_refusal_writes_nothing(make, error, message, tmp_path):
    with pytest.raises(error, match=message):
        gs.save(make(), tmp_path / "model")
    assert not os.listdir(tmp_path)


def test_text_labels_beyond_what_safetensors_holds_as_metadata(tmp_path):
    labels = np.array(["a" * 60_000_000, "b" * 60_000_000], object)
    gs.save(gs.KNeighborsClassifier(1).fit([[0], [1]], labels), tmp_path / "model")
    same = gs.load(tmp_path / "model").classes_ == labels
    (tmp_path / "model").unlink()
    assert same.all()
