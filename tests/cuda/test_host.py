"""What the host does around the kernels, seen through a stand-in for CuPy: waits, launches and fallbacks."""

import operator
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuscale as gs
from gpuscale._kernels import dispatch
from gpuscale._kernels.contracts import KernelError
from gpuscale._kernels.cuda import launcher
from tests import oracle
from tests.cuda import fake_cupy
from tests.cuda.fake_cupy import counting, state

SCALERS = [gs.StandardScaler, gs.MinMaxScaler, gs.MaxAbsScaler, gs.RobustScaler, gs.Normalizer]
X, QUERIES = oracle.make("normal", 400, 4, 12, "float32")


def on_host(call):
    with gs.config_context(kernels="portable"):
        return call()


@pytest.mark.parametrize("kind", SCALERS)
def test_fit_waits_once_and_transform_never(fake, kind):
    data = fake.asarray(X[:40])
    scaler = kind().fit(data)
    with counting() as counted:
        scaler.fit(data)
        assert counted.waits == ["get"] * (2 if kind is gs.RobustScaler else 1)
    if hasattr(scaler, "partial_fit"):
        with counting() as counted:
            scaler.partial_fit(data)
            assert counted.waits == ["get"]
    for name in ("transform", "inverse_transform")[: 1 if kind is gs.Normalizer else 2]:
        method = getattr(scaler, name)
        method(data)
        state.capturing = True
        with counting() as counted:
            found = method(data)
            assert (counted.waits, len(counted.launches), counted.allocations) == ([], 1, 1)
        state.capturing = False
        assert_array_equal(found.get(), on_host(lambda method=method: method(X[:40])))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "hamming"])
def test_a_search_waits_at_most_twice(fake, metric):
    model, queries = (
        gs.NearestNeighbors(n_neighbors=3, metric=metric).fit(fake.asarray(X)),
        fake.asarray(QUERIES),
    )
    model.kneighbors(queries)
    with counting() as counted:
        rows = model.kneighbors(queries)[1]
        # Once to refuse NaN, and once to learn that every answer is proven.
        assert counted.waits == ["get", "__bool__"][: 1 if metric == "hamming" else 2]
    assert_array_equal(rows.get(), oracle.nearest(QUERIES, X, 3, metric)[1])


def test_a_radius_search_waits_as_often_for_any_number_of_queries(fake):
    model = gs.NearestNeighbors(radius=2.0).fit(fake.asarray(X))
    waits = []
    for count in (1, 1, 4):
        with counting() as counted:
            model.radius_neighbors_flat(fake.asarray(QUERIES[:count]))
            waits.append(counted.waits)
    assert waits[1] == waits[2] and len(waits[1]) <= 4


def test_estimators_stay_on_a_device_that_is_not_current(fake):
    labels, targets = np.arange(len(X)) % 3, X[:, 0].astype(float)
    with fake.cuda.Device(1):
        data, queries = fake.asarray(X), fake.asarray(QUERIES)
    calls = [
        lambda rows, asked: gs.StandardScaler().fit(rows).transform(asked),
        lambda rows, asked: gs.pairwise_distances(asked, asked),
        lambda rows, asked: gs.KNeighborsClassifier(3).fit(rows, labels).predict_proba(asked),
        lambda rows, asked: gs.KNeighborsRegressor(3, weights="distance").fit(rows, targets).predict(asked),
    ]
    for call in calls:
        found = call(data, queries)
        assert found.device.id == 1 and state.devices == [0]
        assert_allclose(found.get(), on_host(lambda call=call: call(X, QUERIES)), rtol=2**-23)


def test_a_first_use_inside_a_capture_says_what_to_do(fresh_fake):
    state.capturing = True
    with pytest.raises(RuntimeError, match="once before the capture"):
        gs.Normalizer().transform(fresh_fake.asarray(QUERIES))


@pytest.mark.parametrize("shared", [48 * 1024, 48 * 1024 + 1])
def test_large_shared_memory_is_asked_for(fresh_fake, shared):
    state.shared, state.granted = shared, {}
    gs.normalize(fresh_fake.asarray(QUERIES))
    assert set(state.granted.values()) == ({shared} if shared > 48 * 1024 else set())


def test_the_launcher_uses_only_what_cupy_has():
    real = pytest.importorskip("cupy").cuda
    for name in (
        "Module.load",
        "Module.get_function",
        "Function.ptr",
        "Stream.is_capturing",
        "runtime.is_hip",
    ):
        operator.attrgetter(name)(real)
    assert set(vars(fake_cupy.cupy.cuda.driver)) <= set(dir(real.driver))
    assert real.driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES == 8


def break_kernel(monkeypatch, name, how):
    build, call = launcher.build, fake_cupy.Function.__call__

    def refusing_build(variant, *rest):
        if variant.name == name:
            raise KernelError(f"cannot compile {name}")
        return build(variant, *rest)

    def refusing_load(module, cubin):
        raise fake_cupy.DriverError("CUDA_ERROR_INVALID_IMAGE")

    def faulty_call(function, grid, block, arguments, shared_mem):
        if function.module.variant.name != name:
            call(function, grid, block, arguments, shared_mem)
        elif how == "launch":
            raise fake_cupy.DriverError("CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES")
        else:  # it writes zeros to whatever is still unwritten
            for each in arguments:
                if isinstance(each, fake_cupy.ndarray) and set(each.values.tobytes()) == {0xF5}:
                    each.values[...] = 0

    monkeypatch.setattr(dispatch, "_failures", set())
    if how == "build":
        monkeypatch.setattr(launcher, "build", refusing_build)
    elif how == "load":
        monkeypatch.setattr(fake_cupy.Module, "load", refusing_load)
    else:
        monkeypatch.setattr(fake_cupy.Function, "__call__", faulty_call)


def search(metric):
    return lambda to: gs.NearestNeighbors(n_neighbors=2, metric=metric).fit(to(X)).kneighbors(to(QUERIES))[1]


def normalize(to):
    return gs.Normalizer().transform(to(QUERIES))


@pytest.mark.parametrize(
    ("name", "how", "call"),
    [
        ("_normalize", "build", normalize),
        ("_normalize", "load", normalize),
        ("_normalize", "launch", normalize),
        ("_normalize", "answer", normalize),
        ("_affine", "answer", lambda to: gs.minmax_scale(to(QUERIES))),
        ("_column_sums", "answer", lambda to: gs.minmax_scale(to(QUERIES))),
        ("_count_digits", "answer", lambda to: gs.robust_scale(to(QUERIES))),
        ("_distances", "answer", lambda to: gs.pairwise_distances(to(QUERIES))),
        ("_pack", "build", search("euclidean")),
        ("_product_bounds", "answer", search("euclidean")),
        ("_difference_bounds", "answer", search("manhattan")),
        ("_choose", "answer", search("manhattan")),
        ("_order", "answer", search("manhattan")),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_broken_kernel_warns_once_and_the_answer_is_still_right(fresh_fake, monkeypatch, name, how, call):
    break_kernel(monkeypatch, name, how)
    with pytest.raises(KernelError):
        call(fresh_fake.asarray)
    with gs.config_context(kernels="auto"), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = [call(fresh_fake.asarray).get() for _ in range(2)]
    cause = {
        "build": "cannot compile",
        "load": "INVALID_IMAGE",
        "launch": "RESOURCES",
        "answer": "wrong answer",
    }
    assert len(caught) == 1 and cause[how] in str(caught[0].message)
    assert_array_equal(found, [on_host(lambda: call(np.asarray))] * 2)
