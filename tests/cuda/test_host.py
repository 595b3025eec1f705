"""What the host does around the kernels: waits, launches, devices, and casts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuscale as gs
from gpuscale._arrays.core import cast
from tests import oracle
from tests.cuda.helpers import on_host, python_calls

SCALERS = [gs.StandardScaler, gs.MinMaxScaler, gs.MaxAbsScaler, gs.RobustScaler, gs.Normalizer]
X, QUERIES = oracle.make("normal", 400, 4, 12, "float32")


@pytest.mark.parametrize("kind", SCALERS)
def test_fit_waits_once_and_transform_never(cupy, emulator, kind):
    data = cupy.asarray(X[:40])
    scaler = kind().fit(data)
    with emulator.counting() as counted:
        scaler.fit(data)
    assert len(counted.waits) == (2 if kind is gs.RobustScaler else 1)
    if hasattr(scaler, "partial_fit"):
        with emulator.counting() as counted:
            scaler.partial_fit(data)
        assert len(counted.waits) == 1
    for name in ("transform", "inverse_transform")[: 1 if kind is gs.Normalizer else 2]:
        method = getattr(scaler, name)
        method(data)
        with emulator.counting() as counted:
            found = method(data)
        assert (counted.waits, counted.copies) == ([], [])
        assert (len(counted.launches), counted.allocations) == (1, [data.nbytes])
        assert_array_equal(found.get(), on_host(method, X[:40]))


def test_a_repeated_transform_takes_a_short_way(cupy):
    scaler, data = gs.StandardScaler().fit(X), cupy.asarray(X)
    scaler.transform(data[:40])
    first, repeated = (python_calls(scaler.transform, each) for each in (data[:80], data[80:160]))
    assert repeated <= 24 < first / 2


def test_only_a_like_array_takes_the_short_way(cupy, second_device):
    scaler, data = gs.StandardScaler().fit(X), cupy.asarray(X)
    with second_device:
        elsewhere = cupy.asarray(X[:12])
    shifted = data.ravel()[1:145].reshape(12, 12)
    for each in (
        data[:12],
        data[12:24],
        data[:12].T,
        data[:24:2],
        shifted,
        data[:12].astype(float),
        elsewhere,
    ):
        for method in (scaler.transform, scaler.inverse_transform):
            assert_array_equal(method(each).get(), on_host(method, each.get()))
    with gs.config_context(kernels="portable"), gs.record_kernels() as ran:
        scaler.transform(data[:12])
    assert ran == [("affine", "portable")]


def test_a_radius_search_waits_as_often_for_any_number_of_queries(cupy, emulator):
    model = gs.NearestNeighbors(radius=4.0).fit(cupy.asarray(X))
    waits = []
    for queries in map(cupy.asarray, (QUERIES[:1], QUERIES[:1], QUERIES)):
        with emulator.counting() as counted:
            model.radius_neighbors_flat(queries)
        waits.append(counted.waits)
    assert waits[1] == waits[2] and len(waits[1]) <= 5


LABELS, TARGETS = np.arange(len(X)) % 3, X[:, 0].astype(float)


@pytest.mark.parametrize(
    "call",
    [
        lambda rows, asked: gs.StandardScaler().fit(rows).transform(asked),
        lambda rows, asked: gs.RobustScaler().fit(rows).inverse_transform(asked),
        lambda rows, asked: gs.pairwise_distances(asked, asked),
        lambda rows, asked: gs.KNeighborsClassifier(3).fit(rows, LABELS).predict_proba(asked),
        lambda rows, asked: gs.KNeighborsRegressor(3, weights="distance").fit(rows, TARGETS).predict(asked),
        lambda rows, asked: gs.RadiusNeighborsRegressor(9.0).fit(rows, TARGETS).predict(asked),
        lambda rows, asked: gs.NearestNeighbors(radius=4.0).fit(rows).radius_neighbors_flat(asked)[1],
    ],
)
@pytest.mark.parametrize("kernels", ["portable", "tuned"])
def test_estimators_stay_on_a_device_that_is_not_current(cupy, second_device, kernels, call):
    with second_device:
        data, queries = cupy.asarray(X), cupy.asarray(QUERIES)
    with gs.config_context(kernels=kernels):
        found = call(data, queries)
    assert found.device == second_device and cupy.cuda.Device().id == 0
    assert_allclose(found.get(), on_host(call, X, QUERIES), rtol=2**-23)


def test_a_first_use_inside_a_capture_says_what_to_do(cupy, fresh):
    data = cupy.asarray(QUERIES)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        try:
            with pytest.raises(RuntimeError, match="once before the capture"):
                gs.Normalizer().transform(data)
        finally:
            stream.end_capture()


def test_casts_keep_every_float32(cupy):
    rng = np.random.default_rng(0)
    bits = rng.integers(2**32, size=6000, dtype=np.uint32)
    bits[:2000] &= 0x80FFFFFF  # subnormal, or just above
    narrow = np.r_[bits.view(np.float32), np.float32([0, -0.0, np.inf, -np.inf, np.nan])]
    with np.errstate(all="ignore"):
        wide = narrow.astype(np.float64)
        halfway = (wide + np.nextafter(narrow, np.float32(0))) / 2
        values = np.r_[wide, halfway, np.nextafter(halfway, 0), wide * 1e10, wide * rng.random(len(wide))]
        expected = values.astype(np.float32)
    assert_array_equal(cast(cupy.asarray(narrow), "float64").get(), wide)
    found = cast(cupy.asarray(values), "float32").get()
    assert_array_equal(found, expected)
    assert_array_equal(np.signbit(found), np.signbit(expected))
    brief = cast(cupy.asarray(values), "bfloat16")
    with np.errstate(all="ignore"):
        assert_array_equal(cast(brief, "float64").get(), expected.astype("bfloat16").astype(float))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_subnormal_distances_survive(cupy, metric):
    rows, queries = X * np.float32(1e-41), QUERIES * np.float32(1e-41)
    model = gs.KNeighborsRegressor(3, metric=metric)
    expected = on_host(lambda: [*model.fit(rows, rows[:, 0]).kneighbors(queries), model.predict(queries)])
    model.fit(cupy.asarray(rows), cupy.asarray(rows[:, 0]))
    found = [*model.kneighbors(cupy.asarray(queries)), model.predict(cupy.asarray(queries))]
    assert expected[0].all()
    for each, known in zip(found, expected, strict=True):
        assert_array_equal(each.get(), known)
