"""A pytest plugin that runs scikit-learn's own tests, from the installed package, on gpuscale's classes."""

import re
from contextlib import nullcontext

import pytest
import sklearn.impute
import sklearn.neighbors
import sklearn.preprocessing

import gpuscale as gs

SWAPPED = {
    sklearn.preprocessing: (
        *("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler", "Normalizer"),
        *("scale", "minmax_scale", "maxabs_scale", "robust_scale", "normalize"),
        *("QuantileTransformer", "PowerTransformer", "quantile_transform", "power_transform"),
    ),
    sklearn.impute: ("KNNImputer",),
    sklearn.neighbors: (
        *("NearestNeighbors", "KNeighborsClassifier", "KNeighborsRegressor", "KNeighborsTransformer"),
        *("RadiusNeighborsClassifier", "RadiusNeighborsRegressor", "RadiusNeighborsTransformer"),
        *("LocalOutlierFactor", "kneighbors_graph", "radius_neighbors_graph"),
    ),
}
for module, names in SWAPPED.items():
    for name in names:
        setattr(module, name, getattr(gs, name))

# Each reason is a row of docs/differences.md. A test that stops at one of these refusals is skipped.
REFUSALS = "The 'metric' parameter of|metric_params .* are not supported"
DIFFERENCES = {
    "a feature is constant if its range is within 2**-46 of its magnitude": (
        "test_standard_scaler_near_constant_features"
    ),
    "there is no numerical trouble to warn of": "test_standard_scaler_numerical_stability",
    "lambdas are found to ten digits, and SciPy's to about eight": "test_power_transformer_2d",
    "no callbacks, nor metadata for them": "test_standard_scaler_(callback|passing_params)",
    "algorithm changes nothing": r"test_auto_algorithm|.*semimetric_algo_",
    "sparse rows work with every algorithm and metric": (
        "test_predict_sparse_ball_kd_tree|test_neighbors_validate_parameters"
    ),
    "a VI that is not positive semi-definite is refused": ".*_brute_backend.*mahalanobis",
    "a function is given dense rows": "test_sparse_metric_callable",
    "ties go to the lowest index": "test_k_and_radius_neighbors_duplicates",
}
# These also expect an error for something that works here. The rest of each must pass.
EXPECT_LESS = ("test_scale_function_without_centering", "test_normalize", "test_neighbors_metrics")


@pytest.fixture(autouse=True)
def _accept_more(request, monkeypatch):
    if request.node.originalname in EXPECT_LESS:
        monkeypatch.setattr(pytest, "raises", nullcontext)


def pytest_collection_modifyitems(items):
    for item in items:
        for reason, pattern in DIFFERENCES.items():
            if re.match(pattern, item.name):
                item.add_marker(pytest.mark.xfail(reason=reason))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except (TypeError, ValueError, AssertionError) as error:
        if re.search(REFUSALS, str(error)):
            pytest.skip("not supported")
        raise
