"""What users may do to a fitted scaler: edit it, set its parameters, and refit it while it is in use."""

import pickle
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuscale as gs
from tests.optional import pd

X = np.array([[0.0, 1.0, 2.0], [4.0, 5.0, 10.0]])
ATTRIBUTES = [
    *((gs.StandardScaler, "mean_"), (gs.StandardScaler, "scale_"), (gs.MaxAbsScaler, "scale_")),
    *((gs.MinMaxScaler, "data_min_"), (gs.MinMaxScaler, "data_max_"), (gs.RobustScaler, "center_")),
]


def test_edited_attributes_and_parameters_take_effect():
    scaler = gs.StandardScaler().fit([[0.0], [4.0]])
    assert scaler.transform([[4.0]]) == 1
    scaler.scale_[0] = 1
    assert scaler.transform([[4.0]]) == 2
    assert scaler.set_params(with_mean=False).transform([[4.0]]) == 4
    by_hand = gs.StandardScaler()
    by_hand.mean_, by_hand.scale_ = [1, 2], np.float32([2, 4])
    assert by_hand.transform([[3, 6]]).tolist() == [[1, 1]]
    ranged = gs.MinMaxScaler([0, 1]).fit(X)
    assert ranged.transform(X).max() == 1
    ranged.feature_range[1] = 5
    assert ranged.transform(X).max() == 5


@pytest.mark.parametrize(("make", "name"), ATTRIBUTES)
def test_an_array_of_any_backend_can_be_assigned(backend, make, name):
    ours, plain = make().fit(X), make().fit(X)
    ours.transform(backend.array(X))
    setattr(ours, name, backend.array([-1, 2, 3], "float32"))
    getattr(plain, name)[:] = [-1, 2, 3]
    assert_array_equal(backend.host(ours.transform(backend.array(X))), plain.transform(X))
    assert_array_equal(getattr(pickle.loads(pickle.dumps(ours)), name), getattr(plain, name), strict=True)


@pytest.mark.parametrize(("make", "name"), ATTRIBUTES)
@pytest.mark.parametrize("length", [0, 2, 4])
def test_an_attribute_of_the_wrong_length_is_refused(make, name, length):
    scaler = make().fit(X)
    scaler.transform(X)
    setattr(scaler, name, np.ones(length))
    for method in (scaler.transform, scaler.inverse_transform):
        with pytest.raises(ValueError, match=f"{name} has {length} values, but n_features_in_ is 3"):
            method(X)


@pytest.mark.parametrize("width", [2, 5000])
def test_an_edited_width_is_refused(backend, width):
    scaler = gs.StandardScaler().fit(X)
    scaler.n_features_in_ = width
    for method in (scaler.transform, scaler.inliers, scaler.partial_fit):
        with pytest.raises(ValueError, match=r"mean_ has 3 values|expecting 3 features"):
            method(backend.array(np.ones((2, width))))


def test_attributes_set_by_hand_must_agree():
    scaler = gs.StandardScaler()
    scaler.mean_, scaler.scale_ = [1, 2], [1, 2, 3]
    with pytest.raises(ValueError, match="scale_ has 3 values, but mean_ has 2"):
        scaler.transform(X)
    with pytest.raises(ValueError, match="mean_ holds the string"):
        scaler.mean_ = ["one"]


@pytest.mark.parametrize(
    ("make", "parameters", "message"),
    [
        (gs.MinMaxScaler, {"feature_range": (5, 1)}, "must be smaller than maximum"),
        (gs.MinMaxScaler, {"feature_range": (0, np.inf)}, "two finite numbers"),
        (gs.MaxAbsScaler, {"clip": "no"}, "'clip' parameter"),
        (gs.StandardScaler, {"with_std": None}, "'with_std' parameter"),
        (gs.StandardScaler, {"dtype": "int8"}, "dtype must be one of"),
        (gs.RobustScaler, {"feature_axis": 1.0}, "'feature_axis' parameter"),
        (gs.Normalizer, {"norm": "l3"}, "'norm' parameter"),
        (gs.Normalizer, {"copy": "False"}, "'copy' parameter"),
    ],
)
def test_parameters_set_after_fit_are_checked_when_used(make, parameters, message):
    scaler = make().fit(X)
    before, good = scaler.transform(X), scaler.get_params()
    scaler.set_params(**parameters)
    for _ in range(2):
        with pytest.raises(ValueError, match=message):
            scaler.transform(X)
    assert_array_equal(scaler.set_params(**good).transform(X), before)


def _between_lines(action, run):
    """Calls `action` before every line of gpuscale that `run` executes, as another thread might."""

    def follow(frame, event, _):
        if not frame.f_globals.get("__name__", "").startswith(("gpuscale._scalers", "gpuscale._estimator")):
            return None
        action()  # Python does not trace what a trace function calls
        return follow

    previous = sys.gettrace()
    sys.settrace(follow)
    try:
        return run()
    finally:
        sys.settrace(previous)


REFITS = [
    *((make, "fit") for make in (gs.StandardScaler, gs.MinMaxScaler, gs.MaxAbsScaler, gs.RobustScaler)),
    (gs.StandardScaler, "partial_fit"),
    (gs.MinMaxScaler, "fit_batches"),
]


@pytest.mark.parametrize(("make", "method"), REFITS)
def test_a_transform_during_a_refit_is_the_old_or_the_new(make, method):
    scaler, seen = make().fit(X), set()
    old, other = scaler.transform(X).tobytes(), X * 3 + 1
    _between_lines(
        lambda: seen.add(scaler.transform(X).tobytes()),
        lambda: getattr(scaler, method)([other] if method == "fit_batches" else other),
    )
    new = scaler.transform(X).tobytes()
    assert old != new and seen | {new} == {old, new}


@pytest.mark.parametrize("make", [gs.StandardScaler, gs.MinMaxScaler, gs.RobustScaler])
def test_a_refit_during_a_transform_gives_the_old_answer_or_the_new(make):
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    reordered, old = frame[["c", "b", "a"]], make().fit_transform(frame)
    outcomes = set()
    for moment in range(1, 400, 3):
        scaler, lines = make().fit(frame), iter(range(10**6))

        def refit_once(scaler=scaler, lines=lines, moment=moment):
            if next(lines) == moment:
                scaler.fit(reordered)

        try:
            assert_array_equal(_between_lines(refit_once, lambda scaler=scaler: scaler.transform(frame)), old)
            outcomes.add("old")
        except ValueError as error:
            assert "same order" in str(error)
            outcomes.add("new")
    assert outcomes == {"old", "new"}
