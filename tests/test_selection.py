"""The cross-validated estimators equal GridSearchCV over the same pipeline, and do not leak."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_wine
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder

import gpuscale as gs
from gpuscale._selection import folds
from tests.optional import pd, pl

X, Y = load_wine(return_X_y=True)
GRID = {"n_neighbors": [1, 4], "metrics": ["euclidean", "manhattan"], "weights": ["uniform", "distance"]}


@pytest.mark.parametrize(
    ("kind", "y", "scoring", "cv"),
    [
        ("Classifier", Y, None, 3),
        ("Classifier", Y.astype(str), "f1_macro", GroupKFold(2)),
        ("Classifier", Y, "neg_log_loss", 2),
        ("Classifier", Y == 1, "roc_auc", 2),
        ("Regressor", X[:, 0], None, 3),
        ("Regressor", X[:, :2], "neg_mean_absolute_error", 2),
    ],
)
def test_equals_grid_search(kind, y, scoring, cv):
    groups = np.arange(len(y)) % 7 if isinstance(cv, GroupKFold) else None
    ours = getattr(gs, f"KNeighbors{kind}CV")(scalers=[None, "robust"], cv=cv, scoring=scoring, **GRID).fit(
        X, y, groups
    )
    pipeline = Pipeline([("scaler", None), ("knn", getattr(gs, f"KNeighbors{kind}")())])
    grid = {f"knn__{name.replace('metrics', 'metric')}": values for name, values in GRID.items()}
    theirs = GridSearchCV(pipeline, grid | {"scaler": [None, gs.RobustScaler()]}, cv=cv, scoring=scoring)
    theirs.fit(X, y, groups=groups)
    assert list(ours.cv_results_) == [name.replace("knn__", "") for name in theirs.cv_results_]
    for name in (name for name in theirs.cv_results_ if "test_score" in name):
        assert_array_equal(ours.cv_results_[name], theirs.cv_results_[name], strict=True)
    assert (ours.best_index_, ours.best_score_) == (theirs.best_index_, theirs.best_score_)
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert ours.score(X[::-1] * 1.1, y) == theirs.score(X[::-1] * 1.1, y)
    weighted = get_scorer(scoring or ("accuracy" if kind == "Classifier" else "r2"))
    assert ours.score(X * 1.1, y, X[:, 1]) == weighted(theirs, X * 1.1, y, sample_weight=X[:, 1])
    assert {len(column) for column in ours.cv_results_.values()} == {16}


AVERAGED = [
    f"{name}_{average}"
    for name in ("f1", "precision", "recall")
    for average in ("macro", "micro", "weighted")
]
ANY_CLASSES = [*AVERAGED, "balanced_accuracy", "roc_auc_ovr", "roc_auc_ovr_weighted"]
VARIANTS = [(k, rule) for k in (1, 4, 9) for rule in ("uniform", "distance")]


def both_scores(labels, name, test=slice(200, None)):
    """By name, and by scikit-learn's own scorer, on noise with many ties."""
    rows = np.random.default_rng(1).integers(6, size=(len(labels), 3))
    model = gs.KNeighborsClassifier().fit(rows[:200], labels[:200])
    return (
        folds.score_variants(model, rows[test], labels[test], VARIANTS, each)
        for each in (name, get_scorer(name))
    )


@pytest.mark.parametrize(
    ("classes", "names"),
    [
        ([0, 1], [*ANY_CLASSES, "f1", "precision", "recall", "roc_auc", "roc_auc_ovo"]),
        ([1.0, 2.0], ["f1", "roc_auc"]),
        ([False, True], ["f1"]),
        (list("abcdefghi"), ANY_CLASSES),
    ],
)
def test_common_scores_skip_the_scorer_and_keep_its_bits(classes, names, monkeypatch):
    labels = np.random.default_rng(0).choice(classes, 500)
    for name in names:
        scores = both_scores(labels, name)
        with monkeypatch.context() as patch:
            patch.delattr(folds, "get_scorer")
            ours = next(scores)
        assert ours == next(scores), name


def test_odd_folds_get_scikit_learns_warnings_and_errors():
    rare = (np.arange(300) % 40 == 0).astype(int)
    for name, test, message in [
        ("precision", slice(200, None), "ill-defined"),
        ("roc_auc", slice(201, 230), "one class"),
    ]:
        scores = both_scores(rare, name, test)
        with pytest.warns(UserWarning, match=message):
            assert_array_equal(next(scores), next(scores))
    for labels, name, message in [
        (rare + 2, "f1", "pos_label"),
        (np.arange(300) % 3, "roc_auc", "multi_class"),
    ]:
        with pytest.raises(ValueError, match=message):
            next(both_scores(labels, name))


class Halved(BaseEstimator):
    """It has no `fit_transform`."""

    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return X[:, :2] / 2


def _mixed(frame):
    words = [f"tone{int(a)} shade{int(b)}" for a, b in X[:, [0, 9]]]
    columns = {
        "amount": np.where(X[:, 1] > 4, np.nan, X[:, 12]),
        "kind": [each[:6] for each in words],
        "note": words,
    }
    numbers = make_pipeline(SimpleImputer(), gs.StandardScaler())
    steps = (
        (numbers, ["amount"]),
        (OneHotEncoder(handle_unknown="ignore"), ["kind"]),
        (TfidfVectorizer(), "note"),
    )
    return (frame(columns), make_column_transformer(*steps)) if frame else (words, TfidfVectorizer())


@pytest.mark.parametrize(
    "make",
    [lambda: _mixed(pd.DataFrame), lambda: _mixed(pl.DataFrame), lambda: _mixed(None), lambda: (X, Halved())],
    ids=["pandas", "polars", "documents", "plain"],
)
def test_any_transformer_is_a_scaler(make):
    rows, transformer = make()
    ours = gs.KNeighborsClassifierCV(
        scalers=transformer, n_neighbors=[1, 4], metrics="l2", weights="uniform", cv=2
    )
    pipeline = Pipeline([("scaler", transformer), ("knn", gs.KNeighborsClassifier())])
    theirs = GridSearchCV(pipeline, {"knn__n_neighbors": [1, 4]}, cv=2).fit(rows, Y)
    assert_array_equal(
        ours.fit(rows, Y).cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"]
    )
    assert_array_equal(ours.predict(rows), theirs.predict(rows))
    assert ours.score(rows, Y) == theirs.score(rows, Y)
    for name in ("n_features_in_", "feature_names_in_"):
        assert_array_equal(getattr(ours, name, None), getattr(theirs, name, None))


@pytest.mark.backends(keep=lambda backend: not backend.slow)
def test_every_backend_chooses_alike(backend):
    found = gs.KNeighborsClassifierCV(cv=2, **GRID).fit(backend.array(X), backend.array(Y))
    plain = gs.KNeighborsClassifierCV(cv=2, **GRID).fit(X, Y)
    assert_array_equal(found.cv_results_["mean_test_score"], plain.cv_results_["mean_test_score"])
    assert_array_equal(backend.host(found.predict(backend.array(X))), plain.predict(X))


class Spy(gs.StandardScaler):
    fits = None

    def fit(self, X, y=None):
        Spy.fits.append(super().fit(X).mean_)
        return self


def test_held_out_values_reach_no_scaler_of_their_fold():
    def means(values):
        Spy.fits = []
        gs.KNeighborsClassifierCV(scalers=[Spy(copy=False)], cv=KFold(3), **GRID).fit(values, Y)
        return Spy.fits[:3]

    for fold, (_, held_out) in enumerate(KFold(3).split(X)):
        changed = X.copy()
        changed[held_out] *= 1000
        unchanged = [(a == b).all() for a, b in zip(means(X), means(changed), strict=True)]
        assert unchanged == [each == fold for each in range(3)]
    assert_array_equal(X, load_wine().data)


def test_one_search_for_each_fold_scaler_and_metric():
    with gs.record_kernels() as ran:
        model = gs.KNeighborsClassifierCV().fit(X, Y)
    assert sum(primitive == "search" for primitive, _ in ran) == 5 * 4 * 2
    assert len(model.cv_results_["params"]) == 4 * 2 * 2 * 30


@pytest.mark.parametrize(
    ("settings", "y", "message"),
    [
        ({"n_neighbors": [1, 143]}, Y, "up to 143, but the smallest training fold has 142"),
        ({}, np.r_[9, 9, Y[2:]], "Class 9 has 2 members, too few for 5 folds"),
        ({"metrics": []}, Y, "metrics is empty"),
        ({"scalers": ["standard", "zscore"]}, Y, "Unknown scaler 'zscore'"),
        ({"metrics": ["euclidean", "crow"]}, Y, "crow"),
        ({"weights": ["uniform", "heavy"]}, Y, "heavy"),
        ({"scoring": "luck"}, Y, "luck"),
    ],
)
def test_errors_come_before_any_work(settings, y, message):
    with gs.record_kernels() as ran, pytest.raises(ValueError, match=message):
        gs.KNeighborsClassifierCV(**settings).fit(X, y)
    assert not ran
