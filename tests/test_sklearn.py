"""gpuscale as a drop-in: scikit-learn's checks, its own tests, and its meta-estimators."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn import impute, neighbors, preprocessing
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.datasets import load_wine
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import gpuscale as gs

SCALERS = [
    *(gs.StandardScaler(), gs.MinMaxScaler(), gs.MaxAbsScaler(), gs.RobustScaler(), gs.Normalizer()),
    *(gs.QuantileTransformer(), gs.PowerTransformer()),
]
NEIGHBORS = [
    *(gs.NearestNeighbors(), gs.KNeighborsTransformer(), gs.KNeighborsClassifier(), gs.KNeighborsRegressor()),
    *(
        gs.RadiusNeighborsClassifier(),
        gs.RadiusNeighborsRegressor(),
        gs.RadiusNeighborsTransformer(),
        gs.LocalOutlierFactor(),
        gs.KNNImputer(),
        gs.KNeighborsClassifier(metric="precomputed"),
    ),
]


def expected_failures(estimator):
    if getattr(estimator, "metric", None) == "precomputed":
        return {
            "check_estimators_nan_inf": "The check's queries also have the wrong width, which is named first."
        }
    return {}


@estimator_checks.parametrize_with_checks(SCALERS + NEIGHBORS, expected_failed_checks=expected_failures)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("scaler", [*SCALERS, gs.KNNImputer()], ids=str)
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_global_output_transform_pandas",
    ],
)
@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
def test_frame_checks(scaler, check):
    getattr(estimator_checks, check)(type(scaler).__name__, scaler)


@pytest.mark.parametrize(
    ("files", "chosen", "at_least"),
    [
        (
            "preprocessing/tests/test_data.py preprocessing/tests/test_common.py",
            "scal or normaliz or maxabs or fit_ or quantile or power or yeo or box_cox",
            350 if find_spec("pandas") else 350 - 18,  # eighteen of them need pandas
        ),
        ("neighbors/tests/test_neighbors.py neighbors/tests/test_graph.py", "", 470),
        ("neighbors/tests/test_lof.py neighbors/tests/test_neighbors_pipeline.py", "", 85),
        ("impute/tests/test_knn.py impute/tests/test_common.py", "test_knn or KNNImputer", 55),
    ],
    ids=["scalers", "neighbors", "outliers and pipelines", "imputer"],
)
def test_scikit_learns_own_tests(files, chosen, at_least, tmp_path):
    paths = [Path(sklearn.__file__).parent / file for file in files.split()]
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "tests.swap_into_sklearn",
        "-p",
        "no:cacheprovider",
        f"--config-file={os.devnull}",  # or pytest takes that of any project above site-packages
        f"--rootdir={tmp_path}",
        "-k",
        chosen,
    ]
    root = {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parent.parent), *sys.path])}
    run = subprocess.run(
        [*command, *paths], cwd=tmp_path, env=os.environ | root, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout[-6000:]
    assert int(re.search(r"(\d+) passed", run.stdout)[1]) >= at_least


@pytest.mark.parametrize(("metric", "raw", "scaled"), [("euclidean", 40, 53), ("manhattan", 43, 54)])
def test_wine(backend, metric, raw, scaled):
    parts = train_test_split(*load_wine(return_X_y=True), test_size=0.3, random_state=1)
    X_train, X_test, y_train = map(backend.array, parts[:3])
    for scaler, correct in [(None, raw), (gs.StandardScaler(), scaled), (gs.MinMaxScaler(), scaled)]:
        model = make_pipeline(scaler, gs.KNeighborsClassifier(1, metric=metric)).fit(X_train, y_train)
        assert (backend.host(model.predict(X_test)) == parts[3]).sum() == correct


def test_meta_estimators_give_scikit_learns_results():
    pd = pytest.importorskip("pandas")
    frame = load_wine(as_frame=True).data
    X, y = frame.drop(columns="alcohol"), frame["alcohol"]

    def results(scalers, searchers):
        columns = ColumnTransformer(
            [
                ("robust", scalers.RobustScaler(), ["proline", "ash"]),
                ("maxabs", scalers.MaxAbsScaler(), [0, 2]),
            ],
            remainder=scalers.MinMaxScaler(),
        ).set_output(transform="pandas")
        pipeline = make_pipeline(
            columns, scalers.Normalizer(), searchers.KNeighborsRegressor(weights="distance")
        )
        model = TransformedTargetRegressor(pipeline, transformer=scalers.StandardScaler())
        search = GridSearchCV(model, {"regressor__kneighborsregressor__n_neighbors": [1, 4, 9]}).fit(X, y)
        return search.cv_results_["mean_test_score"], columns.fit_transform(X)

    ours, theirs = results(gs, gs), results(preprocessing, neighbors)
    assert_allclose(ours[0], theirs[0], rtol=1e-9)
    pd.testing.assert_frame_equal(ours[1], theirs[1])


@pytest.mark.parametrize("estimator", SCALERS + NEIGHBORS[:-1], ids=str)
def test_parameters_and_attributes_are_scikit_learns(estimator):
    name = type(estimator).__name__
    theirs = getattr(preprocessing, name, None) or getattr(impute, name, None) or getattr(neighbors, name)
    assert theirs().get_params().items() <= estimator.get_params().items()
    X, y = np.arange(20.0).reshape(10, 2), np.arange(10) % 2
    theirs, ours = theirs().fit(X, y), sklearn.clone(estimator).fit(X, y)
    for attribute in (each for each in vars(theirs) if each.endswith("_") and not each.startswith("_")):
        wanted = getattr(theirs, attribute)
        if isinstance(wanted, np.ndarray):
            rtol = 1e-7 if attribute == "lambdas_" else 1e-14  # SciPy's search stops there
            assert_allclose(getattr(ours, attribute), wanted, rtol=rtol)
        else:
            assert getattr(ours, attribute) == wanted
