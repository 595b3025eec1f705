"""What users may do to a fitted scaler: edit it, set its parameters, and refit it while it is in use."""

import pickle
import sys
import tracemalloc
from functools import partial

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


FRAME = {"a": [0.0, 4.0, 9.0], "b": [1.0, np.nan, 3.0], "c": [2.0, 10.0, -1.0]}


@pytest.mark.parametrize("make", [gs.StandardScaler, gs.MinMaxScaler, gs.MaxAbsScaler, gs.RobustScaler])
def test_a_selection_is_the_fit_on_those_features(make, tmp_path):
    frame = pd.DataFrame(FRAME)
    scaler, part = make().fit(frame), frame[["c", "a"]]
    for features in (["c", "a"], [-1, 0], np.array([2, 0]), part.columns, slice(None, None, -2)):
        chosen, expected = scaler.select(features), make().fit(part)
        assert_array_equal(chosen.transform(part), expected.transform(part))
        assert_array_equal(getattr(chosen, "n_samples_seen_", 3), 3, strict=True)
    gs.save(chosen, tmp_path / "chosen")
    chosen = gs.load(tmp_path / "chosen")
    if hasattr(chosen, "partial_fit"):
        assert_array_equal(chosen.partial_fit(part * 3).scale_, expected.partial_fit(part * 3).scale_)
    forecast = scaler.transform(frame)[:, 2]
    for features in ("c", 2, [False, False, True]):
        np.testing.assert_allclose(scaler.select(features).inverse_transform(forecast), FRAME["c"])
    assert scaler.n_features_in_ == 3


def test_a_selection_of_constants():
    assert gs.MinMaxScaler.from_range(0, 4).select([7, 2]).transform([[1, 2]]).tolist() == [[0.25, 0.5]]
    assert gs.StandardScaler.from_stats([1, 2], 2).select(1).transform([4]).tolist() == [1]


@pytest.mark.parametrize(
    ("features", "message"),
    [
        *(("d", "No features are named 'd'"), (3, "out of range"), ([], "at least one")),
        *(([True, False], "mask has 2 entries"), (1.0, "not by 1.0"), ([True, 1], "not by True")),
    ],
)
def test_a_bad_selection_is_refused(features, message):
    with pytest.raises((ValueError, TypeError), match=message):
        gs.StandardScaler().fit(pd.DataFrame(FRAME)).select(features)


def test_what_has_no_selection():
    for scaler, message in [
        (gs.StandardScaler(), "not fitted"),
        (gs.StandardScaler().fit(X), "without feature names"),
    ]:
        with pytest.raises(ValueError, match=message):
            scaler.select("a")
    with pytest.raises(TypeError, match="norm of all the features"):
        gs.Normalizer().fit(X).select(0)


def test_fit_batches_takes_a_key():
    batches = [{"rows": row[None], "label": 0} for row in X]
    for given, key in [(batches, "rows"), (batches, lambda batch: batch["rows"]), ([(0, X)], 1)]:
        assert gs.StandardScaler().fit_batches(given, key=key).mean_.tolist() == [2, 3, 6]
    for key in (None, "row"):
        with pytest.raises(ValueError, match=r"keys \['rows', 'label'\]"):
            gs.StandardScaler().fit_batches(batches, key=key)


def test_series_of_many_lengths_leave_little_behind():
    scaler = gs.StandardScaler.from_stats(np.arange(2000), 2, feature_axis=1)
    with gs.config_context(kernels="tuned"):
        scaler.transform(np.zeros((1, 2000, 1)))
        tracemalloc.start()
        try:
            for length in (*range(2, 64), 2):
                assert (scaler.transform(np.zeros((1, 2000, length))).T[..., 0] == -np.arange(2000) / 2).all()
            held = tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()
    assert held < 5 * 2**20  # a table for each length would take 123 MiB


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("norm", ["l1", "l2", "max"])
def test_a_normalizers_fit_transform_makes_one_pass_and_still_refuses_infinity(norm, order):
    rows, scaler = np.array(np.arange(-30.0, 30).reshape(20, 3), order=order), gs.Normalizer(norm)
    rows[4] = 0
    with gs.config_context(kernels="tuned"):
        with gs.record_kernels() as ran:
            scaled = scaler.fit_transform(rows)
        assert ran == [("normalize", "cpu")] and scaler.n_features_in_ == 3
        assert_array_equal(scaled, gs.normalize(rows, norm))
        rows[17, :2] = np.nan, -np.inf
        for each in (scaler, gs.Normalizer(norm, copy=False)):
            with pytest.raises(ValueError, match=r"infinity.* column 1"):
                each.fit_transform(rows[:, :2].copy(order) if each.copy else rows)
    assert scaler.n_features_in_ == 3 and rows[0, 0] == -30


@pytest.mark.backends(keep=lambda backend: backend.name == "cupy-cuda")
@pytest.mark.parametrize("make", [gs.StandardScaler, partial(gs.QuantileTransformer, n_quantiles=2)])
def test_later_calls_on_a_gpu_take_a_shorter_way_to_the_same_result(backend, make):
    scaler = make().fit(X)
    for rows in (X, X + 1, X - 1):
        assert_array_equal(backend.host(scaler.transform(backend.array(rows))), scaler.transform(rows))
