"""Whatever wraps a scikit-learn class gives the same results around gpuscale's."""

import inspect
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import (
    calibration,
    cluster,
    compose,
    ensemble,
    feature_selection,
    frozen,
    inspection,
    linear_model,
    manifold,
    model_selection,
    multiclass,
    multioutput,
    neighbors,
    pipeline,
    preprocessing,
    semi_supervised,
)
from sklearn.datasets import load_wine
from sklearn.metrics import get_scorer
from sklearn.pipeline import make_pipeline
from sklearn.utils import all_estimators

import gpuscale as gs

import_module("sklearn.experimental.enable_halving_search_cv")
import_module("sklearn.experimental.enable_iterative_imputer")
from sklearn.impute import IterativeImputer  # noqa: E402

WINE, CLASS = load_wine(return_X_y=True)
RNG = np.random.default_rng(0)
X = RNG.standard_normal((90, 4))  # no two distances tie
LABEL, AMOUNT = np.digitize(X[:, 0] + 0.5 * RNG.standard_normal(90), [-0.5, 0.5]), X[:, 0] * X[:, 1]
BINARY, WEIGHT = LABEL == 1, RNG.uniform(0.1, 2, 90)
LABELS, AMOUNTS = np.c_[BINARY, X[:, 1] > 0].astype(int), np.c_[AMOUNT, X[:, 2]]
QUERIES = X[:30] + 0.1 * RNG.standard_normal((30, 4))
THEIRS = SimpleNamespace(**vars(preprocessing) | vars(neighbors))


def first_feature(model):
    return np.arange(model.n_features_in_, 0, -1.0)


# For each meta-estimator: how to put it around a classifier c, a regressor r or a scaler s, and its y.
WRAPPERS = {
    "AdaBoostClassifier": (lambda c, r, s: ensemble.AdaBoostClassifier(c, n_estimators=3), LABEL),
    "AdaBoostRegressor": (lambda c, r, s: ensemble.AdaBoostRegressor(r, n_estimators=3), AMOUNT),
    "BaggingClassifier": (lambda c, r, s: ensemble.BaggingClassifier(c, 4, oob_score=True), LABEL),
    "BaggingRegressor": (lambda c, r, s: ensemble.BaggingRegressor(r, 4, max_features=3), AMOUNT),
    "CalibratedClassifierCV": (lambda c, r, s: calibration.CalibratedClassifierCV(c, cv=2), LABEL),
    "ClassifierChain": (lambda c, r, s: multioutput.ClassifierChain(c), LABELS),
    "ColumnTransformer": (lambda c, r, s: compose.ColumnTransformer([("s", s, [0, 2])]), LABEL),
    "FeatureUnion": (lambda c, r, s: pipeline.FeatureUnion([("s", s), ("x", "passthrough")]), LABEL),
    "FixedThresholdClassifier": (
        lambda c, r, s: model_selection.FixedThresholdClassifier(c, threshold=0.3),
        BINARY,
    ),
    "FrozenEstimator": (lambda c, r, s: frozen.FrozenEstimator(c.fit(X, LABEL)), LABEL),
    "GradientBoostingClassifier": (
        lambda c, r, s: ensemble.GradientBoostingClassifier(init=c, n_estimators=2),
        LABEL,
    ),
    "GradientBoostingRegressor": (
        lambda c, r, s: ensemble.GradientBoostingRegressor(init=r, n_estimators=2),
        AMOUNT,
    ),
    "GridSearchCV": (lambda c, r, s: model_selection.GridSearchCV(c, {"p": [1, 2]}, cv=2), LABEL),
    "HalvingGridSearchCV": (
        lambda c, r, s: model_selection.HalvingGridSearchCV(r, {"p": [1, 2]}, cv=2, min_resources=60),
        AMOUNT,
    ),
    "HalvingRandomSearchCV": (
        lambda c, r, s: model_selection.HalvingRandomSearchCV(r, {"p": [1, 2]}, cv=2, min_resources=60),
        AMOUNT,
    ),
    "IterativeImputer": (lambda c, r, s: IterativeImputer(r, max_iter=2), LABEL),
    "MultiOutputClassifier": (lambda c, r, s: multioutput.MultiOutputClassifier(c), LABELS),
    "MultiOutputRegressor": (lambda c, r, s: multioutput.MultiOutputRegressor(r), AMOUNTS),
    "OneVsOneClassifier": (lambda c, r, s: multiclass.OneVsOneClassifier(c), LABEL),
    "OneVsRestClassifier": (lambda c, r, s: multiclass.OneVsRestClassifier(c), LABEL),
    "OutputCodeClassifier": (lambda c, r, s: multiclass.OutputCodeClassifier(c), LABEL),
    "Pipeline": (lambda c, r, s: make_pipeline(s, c), LABEL),
    "RANSACRegressor": (
        lambda c, r, s: linear_model.RANSACRegressor(r, min_samples=50, max_trials=3),
        AMOUNT,
    ),
    "RFE": (lambda c, r, s: feature_selection.RFE(c, importance_getter=first_feature), LABEL),
    "RFECV": (lambda c, r, s: feature_selection.RFECV(c, cv=2, importance_getter=first_feature), LABEL),
    "RandomizedSearchCV": (
        lambda c, r, s: model_selection.RandomizedSearchCV(r, {"p": [1, 2, 3]}, n_iter=2, cv=2),
        AMOUNT,
    ),
    "RegressorChain": (lambda c, r, s: multioutput.RegressorChain(r), AMOUNTS),
    "SelectFromModel": (
        lambda c, r, s: feature_selection.SelectFromModel(c, importance_getter=first_feature),
        LABEL,
    ),
    "SelfTrainingClassifier": (
        lambda c, r, s: semi_supervised.SelfTrainingClassifier(c, threshold=0.61, max_iter=2),
        np.where(np.arange(90) % 4, LABEL, -1),
    ),
    "SequentialFeatureSelector": (
        lambda c, r, s: feature_selection.SequentialFeatureSelector(r, cv=2),
        AMOUNT,
    ),
    "StackingClassifier": (lambda c, r, s: ensemble.StackingClassifier([("c", c)], cv=2), LABEL),
    "StackingRegressor": (lambda c, r, s: ensemble.StackingRegressor([("r", r)], cv=2), AMOUNT),
    "TransformedTargetRegressor": (
        lambda c, r, s: compose.TransformedTargetRegressor(r, transformer=s),
        AMOUNT,
    ),
    "TunedThresholdClassifierCV": (
        lambda c, r, s: model_selection.TunedThresholdClassifierCV(c, cv=2, thresholds=7),
        BINARY,
    ),
    "VotingClassifier": (lambda c, r, s: ensemble.VotingClassifier([("c", c)], voting="soft"), LABEL),
    "VotingRegressor": (lambda c, r, s: ensemble.VotingRegressor([("r", r)]), AMOUNT),
}
# What they raise around scikit-learn's own models, whose fit takes no weights.
NEED_WEIGHTS = {"AdaBoostClassifier"}


@pytest.fixture(params=[False, True], ids=["plain", "routing"])
def routing(request):
    with sklearn.config_context(enable_metadata_routing=request.param):
        yield request.param


def test_every_meta_estimator_is_covered():
    slots = {"estimator", "estimators", "regressor", "steps", "transformers", "transformer_list"}
    assert {
        name for name, kind in all_estimators() if slots & set(inspect.signature(kind).parameters)
    } <= set(WRAPPERS)


def outcome(library, name, kind, routing, weighted):
    """What the wrapper answers, by method, or the type of its error."""
    wrap, y = WRAPPERS[name]
    size = 5 if kind == "KNeighbors" else 4.0
    scaler = library.StandardScaler()
    models = [getattr(library, kind + role)(size) for role in ("Classifier", "Regressor")]
    if routing:
        scaler.set_fit_request(sample_weight=True)
        models = [model.set_score_request(sample_weight=True) for model in models]
    model = wrap(*models, scaler)
    if "random_state" in model.get_params(deep=False):
        model.set_params(random_state=0)
    holes = name == "IterativeImputer"
    rows, queries = (np.where(np.eye(*each.shape) * holes, np.nan, each) for each in (X, QUERIES))
    try:
        model.fit(rows, y, **{"sample_weight": WEIGHT} if weighted else {})
    except (TypeError, ValueError, NotImplementedError) as error:
        return type(error)
    methods = [each for each in ("predict", "predict_proba", "transform") if hasattr(model, each)]
    found = {method: getattr(model, method)(queries) for method in methods}
    return found | ({"score": model.score(queries, y[:30])} if hasattr(model, "score") else {})


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("weighted", [False, True], ids=["unweighted", "weighted"])
@pytest.mark.parametrize("kind", ["KNeighbors", "RadiusNeighbors"])
@pytest.mark.parametrize("name", WRAPPERS)
def test_meta_estimators(name, kind, routing, weighted):
    ours, theirs = (outcome(library, name, kind, routing, weighted) for library in (gs, THEIRS))
    if isinstance(theirs, type):
        assert ours is theirs and (weighted or name in NEED_WEIGHTS)
        return
    assert theirs and ours.keys() == theirs.keys()
    for method in theirs:
        assert_allclose(ours[method], theirs[method], rtol=1e-9, atol=1e-12, equal_nan=False, err_msg=method)


@pytest.mark.parametrize("k", [5, 25])
def test_bagging_on_wine(k):
    ours, theirs = (
        ensemble.BaggingClassifier(library.KNeighborsClassifier(k), random_state=0).fit(WINE, CLASS)
        for library in (gs, neighbors)
    )
    assert_array_equal(ours.predict_proba(WINE), theirs.predict_proba(WINE))


def test_weights_requested_by_the_scaler_alone():
    def scores(library):
        model = library.KNeighborsClassifier()
        scorer = get_scorer("accuracy").set_score_request(sample_weight=False)
        steps = make_pipeline(library.StandardScaler().set_fit_request(sample_weight=True), model)
        return model_selection.cross_val_score(
            steps, X, LABEL, scoring=scorer, params={"sample_weight": WEIGHT}, error_score="raise"
        )

    with sklearn.config_context(enable_metadata_routing=True):
        assert_array_equal(scores(gs), scores(THEIRS))


def test_vote_weight_is_routed_on_request():
    with sklearn.config_context(enable_metadata_routing=True):
        routed = make_pipeline(gs.KNeighborsRegressor().set_fit_request(vote_weight=True))
        routed.fit(X, AMOUNT, vote_weight=WEIGHT)
    rows = gs.knn(X, QUERIES, 5)[1]
    assert_allclose(routed.predict(QUERIES), np.average(AMOUNT[rows], axis=1, weights=WEIGHT[rows]))


@pytest.mark.parametrize("splitter", [model_selection.GroupKFold(2), model_selection.KFold(2)], ids=str)
def test_cross_validated_estimators_nest_as_grid_search_does(routing, splitter):
    groups = np.arange(90) % 6
    ours = gs.KNeighborsRegressorCV(
        scalers=[None], n_neighbors=[1, 3, 9], metrics=["l2"], weights=["uniform"], cv=splitter
    )
    theirs = model_selection.GridSearchCV(
        neighbors.KNeighborsRegressor(), {"n_neighbors": [1, 3, 9]}, cv=splitter
    )
    inner = {"groups": groups} if isinstance(splitter, model_selection.GroupKFold) else {}
    given = {"params": {"groups": groups}} if routing else {"groups": groups, "params": inner}
    found, wanted = (
        model_selection.cross_val_score(
            each if not routing else make_pipeline(each), X, AMOUNT, cv=model_selection.GroupKFold(3), **given
        )
        for each in (ours, theirs)
    )
    assert_allclose(found, wanted, rtol=1e-12, equal_nan=False)


USES = {
    "cross_val_predict": lambda m: model_selection.cross_val_predict(m, X, LABEL, method="predict_proba"),
    "learning_curve": lambda m: model_selection.learning_curve(m, X, LABEL, train_sizes=[0.5, 1.0], cv=2)[2],
    "validation_curve": lambda m: model_selection.validation_curve(
        m, X, LABEL, param_name="p", param_range=[1, 2], cv=2
    ),
    "permutation_test_score": lambda m: model_selection.permutation_test_score(m, X, LABEL, n_permutations=2)[
        1
    ],
    "permutation_importance": lambda m: inspection.permutation_importance(
        m.fit(X, LABEL), X, LABEL, n_repeats=1, random_state=0, sample_weight=WEIGHT
    )["importances"],
    "partial_dependence": lambda m: inspection.partial_dependence(m.fit(X, LABEL), X, [0], grid_resolution=3)[
        "average"
    ],
    "kneighbors_graph": lambda m: neighbors.kneighbors_graph(m.fit(X, LABEL), 3, mode="distance"),
    "kneighbors_graph with self": lambda m: neighbors.kneighbors_graph(m.fit(X, LABEL), 3, include_self=True),
    "a model as X": lambda m: neighbors.NearestNeighbors().fit(m.fit(X, LABEL)).kneighbors(QUERIES),
    "a model as gpuscale's X": lambda m: gs.NearestNeighbors().fit(m.fit(X, LABEL)).kneighbors(QUERIES),
}


@pytest.mark.parametrize("name", USES)
def test_functions_that_take_a_model(name, routing):
    found, wanted = (USES[name](library.KNeighborsClassifier()) for library in (gs, neighbors))
    if scipy.sparse.issparse(wanted):
        found, wanted = found.toarray(), wanted.toarray()
    assert_allclose(found, wanted, rtol=1e-12, equal_nan=False)


@pytest.mark.parametrize("include_self", [False, True])
def test_radius_neighbors_graph_takes_a_model(include_self):
    found, wanted = (
        neighbors.radius_neighbors_graph(library.NearestNeighbors().fit(X), 1.2, include_self=include_self)
        for library in (gs, neighbors)
    )
    assert_array_equal(found.toarray(), wanted.toarray())


@pytest.mark.parametrize(
    "last", [cluster.DBSCAN(1.0, metric="precomputed"), manifold.Isomap(metric="precomputed")], ids=str
)
def test_the_transformers_graph_feeds_others(last):
    method = "fit_predict" if hasattr(last, "fit_predict") else "fit_transform"
    found, wanted = (
        getattr(make_pipeline(library.KNeighborsTransformer(n_neighbors=8), last), method)(X)
        for library in (gs, neighbors)
    )
    assert_allclose(abs(found), abs(wanted), atol=1e-9)


@pytest.mark.parametrize("name", [name for name in gs.__all__ if isinstance(vars(THEIRS).get(name), type)])
def test_each_class_is_an_instance_of_its_twin(name):
    assert isinstance(getattr(gs, name)(), getattr(THEIRS, name))


@pytest.mark.parametrize(
    ("sampler", "slot", "model"),
    [
        ("under_sampling.CondensedNearestNeighbour", "n_neighbors", "KNeighborsClassifier"),
        ("under_sampling.OneSidedSelection", "n_neighbors", "KNeighborsClassifier"),
        ("under_sampling.NeighbourhoodCleaningRule", "n_neighbors", "KNeighborsClassifier"),
        ("under_sampling.NeighbourhoodCleaningRule", "n_neighbors", "NearestNeighbors"),
        ("under_sampling.EditedNearestNeighbours", "n_neighbors", "NearestNeighbors"),
        ("under_sampling.NearMiss", "n_neighbors", "NearestNeighbors"),
        ("over_sampling.SMOTE", "k_neighbors", "NearestNeighbors"),
    ],
)
def test_imbalanced_learn(sampler, slot, model):
    module, name = sampler.split(".")
    kind = getattr(pytest.importorskip(f"imblearn.{module}"), name)
    settings = {"random_state": 0} if "random_state" in kind().get_params() else {}
    if name == "NeighbourhoodCleaningRule":  # its first stage would fit a classifier without labels
        settings["edited_nearest_neighbours"] = import_module(f"imblearn.{module}").EditedNearestNeighbours()
    ours, theirs = (
        kind(**{slot: getattr(library, model)(n_neighbors=3)}, **settings).fit_resample(X, BINARY * 1)
        for library in (gs, neighbors)
    )
    assert len(theirs[1]) != len(X)
    assert_array_equal(ours[0], theirs[0])
    assert_array_equal(ours[1], theirs[1])
