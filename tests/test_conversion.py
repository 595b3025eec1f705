"""A converted model answers as the original does, and what its twin cannot express is refused."""

import io
import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import clone, impute, neighbors, preprocessing
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline, make_union

import gpuscale as gs
from gpuscale._io.values import CLASSES
from tests.optional import pd

WINE, CULTIVAR = load_wine(return_X_y=True)
X, Y, NEW = WINE[::2, :5], CULTIVAR[::2], WINE[1::2, :5]
X, NEW = (each + np.random.default_rng(0).normal(0, 1e-3, each.shape) for each in (X, NEW))  # so no ties
MODELS = [
    (preprocessing.StandardScaler(), Y),
    (preprocessing.StandardScaler(with_std=False), Y),
    (preprocessing.StandardScaler(with_mean=False, with_std=False), Y),
    (preprocessing.MinMaxScaler((-1, 2), clip=True), Y),
    (preprocessing.MaxAbsScaler(), Y),
    (preprocessing.RobustScaler(with_centering=False, unit_variance=True), Y),
    (preprocessing.QuantileTransformer(n_quantiles=20, output_distribution="normal"), Y),
    (preprocessing.PowerTransformer(), Y),
    (preprocessing.PowerTransformer("box-cox", standardize=False), Y),
    (preprocessing.Normalizer("l1"), Y),
    (impute.KNNImputer(weights="distance"), Y),
    (neighbors.NearestNeighbors(metric="cosine"), Y),
    (neighbors.NearestNeighbors(metric="seuclidean", metric_params={"V": X.var(axis=0)}), Y),
    (neighbors.NearestNeighbors(p=1, metric_params={"w": X.var(axis=0)}), Y),
    (neighbors.KNeighborsTransformer(p=3), Y),
    (neighbors.RadiusNeighborsTransformer(radius=9, metric="l1"), Y),
    (neighbors.KNeighborsClassifier(weights="distance"), np.array(list("cab"))[Y]),
    (neighbors.KNeighborsClassifier(), np.c_[Y * 2, Y > 0]),
    (neighbors.RadiusNeighborsClassifier(3, outlier_label="most_frequent"), Y),
    (neighbors.KNeighborsRegressor(p=1), X[:, :1]),
    (neighbors.RadiusNeighborsRegressor(40), X[:, 0]),
    (neighbors.LocalOutlierFactor(novelty=True, contamination=0.1), Y),
]


def answer(model, rows=NEW):
    methods = ("decision_function", "predict", "transform", "kneighbors")
    found = getattr(model, next(name for name in methods if hasattr(model, name)))(rows)
    return found.toarray() if scipy.sparse.issparse(found) else np.asarray(found)


def assert_answers_alike(found, wanted, rows=NEW):
    found, wanted = answer(found, rows), answer(wanted, rows)
    if wanted.dtype.kind == "f":
        assert_allclose(found, wanted, rtol=1e-9, atol=1e-12, strict=True)
    else:
        assert_array_equal(found, wanted, strict=True)


def test_every_twin_is_covered():
    assert {type(model).__name__ for model, _ in MODELS} == {name for name in CLASSES if name[-2:] != "CV"}


@pytest.mark.parametrize(("model", "y"), MODELS, ids=[type(model).__name__ for model, _ in MODELS])
@pytest.mark.filterwarnings("error", "ignore:.*LocalOutlierFactor was fitted:UserWarning:sklearn")
def test_there_and_back(model, y):
    rows, new = (pd.DataFrame(each, columns=list("abcde")) for each in (X, NEW))
    original = clone(model).fit(rows, y)
    ours = gs.from_sklearn(original)
    gs.save(ours, file := io.BytesIO())
    back = gs.to_sklearn(gs.load(io.BytesIO(file.getvalue())))
    assert type(ours) is CLASSES[type(model).__name__] and type(back) is type(model)
    assert repr(back) == repr(model) and list(back.feature_names_in_) == list("abcde")
    assert_answers_alike(ours, original, new)
    assert_answers_alike(back, original, new)


def test_a_scaler_in_production_moves_to_the_device(backend):
    theirs = preprocessing.MinMaxScaler().fit(X.astype(np.float32))
    found = gs.from_sklearn(theirs).transform(backend.array(NEW, np.float32))
    assert_allclose(backend.host(found), theirs.transform(NEW.astype(np.float32)), atol=1e-6, strict=True)


@pytest.mark.parametrize("name", ["StandardScaler", "MinMaxScaler", "MaxAbsScaler"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning:sklearn")
def test_partial_fit_goes_on_in_the_other_library(name):
    first = X.copy()
    first[::3, 0], first[:, 1] = np.nan, 0.1
    whole = getattr(gs, name)().fit(np.concat([first, NEW]))
    assert_answers_alike(gs.to_sklearn(getattr(gs, name)().fit(first)).partial_fit(NEW), whole)
    first[:, 2] = np.nan
    ours = gs.from_sklearn(getattr(preprocessing, name)().fit(first)).partial_fit(NEW)
    assert_answers_alike(ours, whole.fit(np.concat([first, NEW])))
    assert_array_equal(ours.n_samples_seen_, whole.n_samples_seen_)


def test_the_map_in_use_wins_over_the_data_it_came_from():
    narrow = preprocessing.MinMaxScaler().fit(X * [1, 1e-20, 1, 1, 1])  # it takes that column for a constant
    edited = preprocessing.MinMaxScaler().fit(X)
    edited.min_[0] = 7
    by_hand = preprocessing.MinMaxScaler(), preprocessing.StandardScaler()
    by_hand[0].scale_, by_hand[0].min_, by_hand[1].mean_, by_hand[1].scale_ = X[:4]
    outliers = neighbors.LocalOutlierFactor(novelty=True).fit(X)
    outliers.offset_ = -1.1
    for theirs in (narrow, edited, *by_hand, outliers):
        assert_answers_alike(gs.from_sklearn(theirs), theirs)
    for ours in (
        gs.StandardScaler.from_stats(3, 2),
        gs.MinMaxScaler.from_range(0, X[0], feature_range=[1, 3]),
    ):
        assert_answers_alike(gs.to_sklearn(ours), ours)


@pytest.mark.parametrize("marker", [np.nan, -1])
def test_an_imputer_keeps_its_gaps_though_they_were_filled_in_place(marker):
    rows, new = (np.where(np.arange(each.size).reshape(each.shape) % 7, each, marker) for each in (X, NEW))
    wanted = impute.KNNImputer(missing_values=marker, add_indicator=True).fit(rows.copy())
    theirs = clone(wanted).set_params(copy=False)
    theirs.fit_transform(rows)
    ours = gs.from_sklearn(theirs).set_params(copy=True)
    assert_answers_alike(ours, wanted, new)
    assert_answers_alike(gs.to_sklearn(ours), wanted, new)


def test_steps_are_converted_at_any_depth_and_the_rest_are_shared():
    columns = make_column_transformer(
        (make_union(preprocessing.MaxAbsScaler(), PCA(1)), [0, 1]),
        (preprocessing.MinMaxScaler(), []),
        ("drop", [2]),
        remainder=preprocessing.RobustScaler(),
    )
    pipeline = make_pipeline(columns, "passthrough", PCA(3), neighbors.KNeighborsRegressor())
    theirs = TransformedTargetRegressor(pipeline, transformer=preprocessing.StandardScaler()).fit(X, X[:, 2])
    ours = gs.from_sklearn(theirs)
    back = gs.to_sklearn(ours)
    for model, count in [(theirs, 0), (ours, 5), (back, 0)]:
        assert sum(type(each) in CLASSES.values() for each in model.get_params().values()) >= count
        assert (b"gpuscale" in pickle.dumps(model)) == bool(count)
        assert_answers_alike(model, theirs)
        assert model.regressor_[2] is theirs.regressor_[2]
    assert type(ours.regressor_[0].named_transformers_["featureunion"]["maxabsscaler"]) is gs.MaxAbsScaler
    assert_answers_alike(ours.fit(NEW, NEW[:, 2]), back.fit(NEW, NEW[:, 2]), X)


def test_frames_stay_frames_and_sparse_rows_sparse():
    scaler = gs.from_sklearn(preprocessing.StandardScaler().set_output(transform="pandas").fit(X))
    assert isinstance(gs.to_sklearn(scaler).transform(NEW), pd.DataFrame)
    ours = gs.KNeighborsClassifier().fit(scipy.sparse.csr_array(X), Y)
    assert scipy.sparse.issparse(gs.to_sklearn(ours)._fit_X)
    assert_answers_alike(gs.from_sklearn(gs.to_sklearn(ours)), ours)


def test_a_cross_validated_model_reaches_onnx():
    skl2onnx, runtime = pytest.importorskip("skl2onnx"), pytest.importorskip("onnxruntime")
    rows, new = X.astype(np.float32), NEW.astype(np.float32)
    ours = gs.KNeighborsClassifierCV(scalers="standard", n_neighbors=[3, 5], cv=2).fit(rows, Y)
    session = runtime.InferenceSession(skl2onnx.to_onnx(gs.to_sklearn(ours), rows[:1]).SerializeToString())
    assert_array_equal(session.run(None, {"X": new})[0], ours.predict(new))


class Derived(gs.StandardScaler):
    pass


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gs.StandardScaler(ddof=1).fit(X), r"set_params\(ddof=0\)"),
        (lambda: gs.MaxAbsScaler(dtype=np.dtype(float)).fit(X), "no dtype"),
        (lambda: gs.RobustScaler(feature_axis=0).fit(X), "no feature_axis"),
        (lambda: gs.MinMaxScaler().fit([[-1e308], [1e308]]), "too wide"),
        (lambda: gs.KNeighborsClassifier(weights="softmax").fit(X, Y), "softmax"),
        (lambda: gs.NearestNeighbors(metric="inner_product").fit(X), "inner_product"),
        (lambda: gs.KNeighborsClassifier().fit(X, Y, vote_weight=Y + 1), "vote_weight"),
        (lambda: gs.NearestNeighbors().fit(X).set_params(p=1), "changed since"),
        (lambda: make_pipeline(Derived()).fit(X), "no such class"),
    ],
)
def test_what_scikit_learn_cannot_express_is_refused(make, message):
    with pytest.raises(ValueError, match=f"cannot be converted.*{message}"):
        gs.to_sklearn(make())


def test_other_refusals():
    with pytest.raises(ValueError, match=r"cannot be converted.*yule"):
        gs.from_sklearn(neighbors.NearestNeighbors(metric="yule").fit(X > 3))
    with pytest.raises(TypeError, match="PCA cannot be converted"):
        gs.from_sklearn(PCA().fit(X))
    with pytest.raises(NotFittedError):
        gs.from_sklearn(make_pipeline(preprocessing.StandardScaler()))
