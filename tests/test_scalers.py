"""Every scaler against plain float64 formulas, on every backend, dtype and layout."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuscale as gs

quick = pytest.mark.backends(keep=lambda backend: not backend.slow)
host_kernels = pytest.mark.backends(keep=lambda backend: backend.name in ("numpy", "numpy-cpu"))


def _or_one(spread):
    return np.where(spread == 0, 1, spread)


def _quantile(X, q):
    return np.nanquantile(X, q, axis=0)


def _unit(X, order):
    return X / _or_one(np.linalg.norm(np.nan_to_num(X), order, axis=1, keepdims=True))


FORMULAS = {
    "standard": (gs.StandardScaler, lambda X: (X - np.nanmean(X, 0)) / _or_one(np.nanstd(X, 0))),
    "minmax": (gs.MinMaxScaler, lambda X: (X - np.nanmin(X, 0)) / _or_one(np.nanmax(X, 0) - np.nanmin(X, 0))),
    "maxabs": (gs.MaxAbsScaler, lambda X: X / _or_one(np.nanmax(abs(X), 0))),
    "robust": (
        gs.RobustScaler,
        lambda X: (X - _quantile(X, 0.5)) / _or_one(_quantile(X, 0.75) - _quantile(X, 0.25)),
    ),
    "l2": (gs.Normalizer, lambda X: _unit(X, 2)),
    "l1": (lambda **given: gs.Normalizer("l1", **given), lambda X: _unit(X, 1)),
    "max": (lambda **given: gs.Normalizer("max", **given), lambda X: _unit(X, np.inf)),
}
AFFINE = ["standard", "minmax", "maxabs", "robust"]
PRIMITIVES = {"robust": {"column_sums", "order_statistics", "affine"}} | {
    name: {"column_sums", "normalize"} for name in ("l1", "l2", "max")
}


def data(shape, dtype="float32", seed=0, gaps=True):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal(shape) * 9 + 40
    if gaps and dtype.startswith(("float", "bfloat")):
        X[rng.random(shape) < 0.05] = np.nan
    return X.astype(dtype)


def expected(name, X, axis=-1):
    moved = np.moveaxis(X.astype(np.float64), axis, -1)
    return np.moveaxis(FORMULAS[name][1](moved.reshape(-1, moved.shape[-1])).reshape(moved.shape), -1, axis)


def assert_rounded_once(found, exact):
    """Within a unit in the last place, beyond the float64 error of the oracle's own statistics."""
    import ml_dtypes

    info = ml_dtypes.finfo(found.dtype)
    assert_allclose(
        found.astype(np.float64), exact, rtol=float(info.eps), atol=max(2e-13, float(info.smallest_subnormal))
    )


@pytest.mark.parametrize("name", FORMULAS)
def test_matches_float64_with_the_backends_own_kernels(backend, name):
    X = data((301, 13))
    with gs.record_kernels() as ran:
        found = backend.host(FORMULAS[name][0]().fit_transform(backend.array(X)))
    assert found.dtype == np.float32
    assert_rounded_once(found, expected(name, X))
    assert set(ran) == {(each, backend.family) for each in PRIMITIVES.get(name, {"column_sums", "affine"})}


@quick
@pytest.mark.parametrize("name", ["standard", "robust", "l2"])
@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16", "uint8", "int64", "bool"])
def test_dtypes(backend, name, dtype):
    X = data((70, 9), dtype) if dtype != "bool" else data((70, 9), gaps=False) > 40
    found = backend.host(FORMULAS[name][0]().fit_transform(backend.array(X)))
    default = "float32" if backend.name.startswith("torch") else "float64"
    assert found.dtype.name == (dtype if "float" in dtype else default)
    assert_rounded_once(found, expected(name, X))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_images_scale_per_channel_into_16_bits(backend, dtype):
    if dtype in backend.lacks:
        with pytest.raises(ValueError, match="not available"):
            gs.StandardScaler(dtype=dtype).fit_transform(backend.array([[1.0], [2.0]]))
        return
    X = data((5, 3, 9, 11), "uint8")
    found = backend.host(gs.StandardScaler(feature_axis=1, dtype=dtype).fit_transform(backend.array(X)))
    assert found.dtype.name == dtype
    assert_rounded_once(found, expected("standard", X, 1))


def _layouts(X):
    yield X
    yield np.asfortranarray(X)
    yield np.repeat(X, 2, axis=0)[::2]
    yield np.ascontiguousarray(X[::-1, ..., ::-1])[::-1, ..., ::-1]
    yield np.moveaxis(np.ascontiguousarray(np.moveaxis(X, 1, -1)), -1, 1)
    yield X.astype(X.dtype.newbyteorder())
    yield np.frombuffer(b"\0" + X.tobytes(), X.dtype, offset=1).reshape(X.shape)


@host_kernels
@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((n, d), -1) for n, d in [(3, 1), (9, 2), (1003, 5), (300, 8), (517, 33), (70, 131), (11, 2100)]]
    + [((9, 700), 0), ((6, 3, 4, 5), 1), ((4, 3, 9, 9), 1), ((7, 50, 6), -1), ((3, 70, 300), 1)],
)
def test_shapes_and_layouts(backend, name, shape, axis):
    X = data(shape, gaps=shape[0] > 8)
    exact = expected(name, X, axis)
    for variant in _layouts(X):
        assert_rounded_once(FORMULAS[name][0](feature_axis=axis).fit_transform(variant), exact)


@pytest.mark.parametrize("name", ["standard", "robust", "l2"])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [(400_003, 7), (1100, 2300)])
def test_large_input_on_several_threads(name, order, shape):
    X = np.asarray(data(shape), order=order)
    with gs.config_context(threads=3, kernels="tuned"), gs.record_kernels() as ran:
        found = FORMULAS[name][0]().fit_transform(X)
    assert {family for _, family in ran} == {"cpu"}
    assert_allclose(found, expected(name, X), rtol=2**-23, atol=1e-11)
    with gs.config_context(threads=1, kernels="tuned"):
        assert_array_equal(FORMULAS[name][0]().fit_transform(X), found)


@pytest.mark.backends(keep=lambda backend: backend.name != "jax")
@pytest.mark.parametrize("name", ["standard", "minmax", "l2", "l1"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_rows_output_is_the_same_in_any_batch_and_kernel(backend, name, dtype):
    X = data((90, 75), dtype)
    with gs.config_context(kernels="portable"):
        scaler = FORMULAS[name][0]().fit(X)
        alone = np.concat([scaler.transform(X[row : row + 1]) for row in range(len(X))])
    assert_array_equal(backend.host(scaler.transform(backend.array(X))), alone)
    assert_array_equal(backend.host(scaler.transform(backend.array(X.T.copy()).T)), alone)


@host_kernels
def test_float16_is_rounded_once(backend):
    just_above_a_tie = 1 + 2.0**-11 + 2.0**-40  # float32 would first round this down to the tie
    scaler = gs.StandardScaler.from_stats(0, 1, dtype="float16")
    assert scaler.transform(np.full((9, 1), just_above_a_tie)).tolist() == [[1 + 2.0**-10]] * 9


@quick
@pytest.mark.parametrize("name", AFFINE)
def test_inverse_and_non_finite_values(backend, name):
    X = data((50, 4), "float64")
    scaler = FORMULAS[name][0]().fit(backend.array(X))
    X[0, :2] = np.inf, -np.inf
    scaled = scaler.transform(backend.array(X))
    assert backend.host(scaled)[0, :2].tolist() == [np.inf, -np.inf]
    assert_allclose(backend.host(scaler.inverse_transform(scaled)), X, rtol=1e-14)


def test_normalizer_leaves_non_finite_values_and_zero_rows(backend):
    X = [[3, np.nan, 4], [np.inf, 0, -2], [0, 0, 0]]
    found = backend.host(gs.normalize(backend.array(X, "float64")))
    assert_array_equal(found, [[0.6, np.nan, 0.8], [np.inf, 0, -1], [0, 0, 0]])


@pytest.mark.parametrize("order", ["C", "F"])
def test_weights_equal_repeats(backend, order):
    X, repeats = data((203, 5), "float64"), np.random.default_rng(1).integers(4, size=203)
    X[repeats == 0] = 1e30
    scaler = gs.StandardScaler().fit(
        backend.array(np.asarray(X, order=order)), sample_weight=backend.array(repeats)
    )
    repeated = np.repeat(X, repeats, axis=0)
    assert_allclose(scaler.mean_, np.nanmean(repeated, axis=0), rtol=1e-14)
    assert_allclose(scaler.var_, np.nanvar(repeated, axis=0), rtol=1e-13)
    assert_array_equal(scaler.n_samples_seen_, (repeated == repeated).sum(axis=0))


@quick
@pytest.mark.parametrize("make", [gs.StandardScaler, gs.MinMaxScaler, gs.MaxAbsScaler])
def test_parts_merge_to_the_whole_far_from_the_origin(backend, make):
    X = data((300, 3), "float64") + 1.7e12
    whole, parts = make().fit(X), [backend.array(part) for part in np.split(X, [1, 120])]
    stepwise = make()
    for part in parts:
        stepwise.partial_fit(part)
    first = make().fit(parts[0])
    merged = first.merge(make().fit(parts[1]).merge(make().fit(parts[2])))
    for scaler in (stepwise, merged, make().fit(X[:5]).fit_batches((part, None) for part in parts)):
        assert_allclose(scaler.scale_, whole.scale_, rtol=1e-14)
        assert_array_equal(scaler.n_samples_seen_, whole.n_samples_seen_)
    assert np.max(first.n_samples_seen_) == 1
    if make is gs.StandardScaler:
        assert_allclose(whole.var_, np.nanvar(X - 1.7e12, axis=0), rtol=1e-14)


@pytest.mark.backends(keep=lambda backend: not backend.name.startswith("jax"))
@pytest.mark.parametrize("name", ["standard", "l2"])
def test_in_place_and_out(backend, name):
    X = data((40, 6))
    scaler = FORMULAS[name][0]().fit(X)
    exact, given = scaler.transform(X), backend.array(X)
    out = backend.array(np.zeros((40, 6)))
    assert scaler.transform(given, out=out) is out
    assert_rounded_once(backend.host(out), expected(name, X))
    assert_array_equal(backend.host(given), X)
    assert scaler.set_params(copy=False).transform(given) is given
    assert_array_equal(backend.host(given), exact)


@host_kernels
def test_out_may_overlap_the_input(backend):
    buffer = data((3001, 100), gaps=False)
    scaler = gs.StandardScaler().fit(buffer)
    exact = scaler.transform(buffer[:-1])
    with gs.config_context(working_memory=0.1):
        assert_array_equal(scaler.transform(buffer[:-1], out=buffer[1:]), exact)


def scaled(backend, scaler, column, dtype):
    return backend.host(scaler.fit_transform(backend.array(np.array(column)[:, None], dtype)))[:, 0].tolist()


@pytest.mark.parametrize(
    ("make", "column", "dtype", "right"),
    [
        (gs.StandardScaler, [2**24, 2**24 + 2], "float32", [-1, 1]),
        (gs.StandardScaler, [1e-200, 3e-200], "float64", [-1, 1]),
        (gs.StandardScaler, [-(2.0**1023), 2.0**1023], "float64", [-1, 1]),
        (gs.StandardScaler, [0.1] * 1000, "float64", [0] * 1000),
        (gs.MinMaxScaler, [-40000, 0, 40000], "float16", [0, 0.5, 1]),
        (gs.MinMaxScaler, [2.0**-24, 2.0**-23, 3 * 2.0**-24], "float32", [0, 0.5, 1]),
        (gs.MinMaxScaler, [-1.5e308, 0, 1.5e308], "float64", [0, 0.5, 1]),
        (lambda: gs.MinMaxScaler((2, 5)), [7, 7], "float32", [2, 2]),
        (gs.MaxAbsScaler, [-128, 64], "int8", [-1, 0.5]),
        (gs.RobustScaler, [1, 2, 3, 4], "float64", [-1, -1 / 3, 1 / 3, 1]),
        (gs.RobustScaler, [-1.5e308, -1.5e308, 1.5e308, 1.5e308], "float64", [-0.5, -0.5, 0.5, 0.5]),
    ],
)
def test_columns_that_others_get_wrong(backend, make, column, dtype, right):
    assert_allclose(
        scaled(backend, make(), column, dtype), right, rtol=3e-16 if "e-200" in str(column) else 0
    )


@quick
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("ends", [(0, 1), (-1, 0), (-1, 1), (0, 255)])
def test_minmax_reaches_its_ends_exactly(backend, dtype, ends):
    found = backend.host(
        gs.MinMaxScaler(ends).fit_transform(backend.array(data((40, 200), dtype, gaps=False)))
    )
    assert set(found.min(axis=0)) == {ends[0]} and set(found.max(axis=0)) == {ends[1]}


def test_minmax_never_passes_its_ends():
    for low, high in np.sort(np.random.default_rng(0).standard_normal((200, 2)), axis=1):
        found = gs.minmax_scale([0.0, 7.0], (low, high))
        assert found[0] == low and high - 1e-15 <= found[1] <= high


@pytest.mark.parametrize(
    ("factor", "dtype"),
    [(100, "float16"), (1e20, "float32"), (1e-8, "float32"), (1e200, "float64"), (1e-200, "float64")],
)
def test_normalizer_at_any_magnitude(backend, factor, dtype):
    found = backend.host(gs.Normalizer().transform(backend.array([[3 * factor, 4 * factor]], dtype)))
    assert_rounded_once(found, np.array([[0.6, 0.8]]))


def test_partial_fit_recovers_from_a_batch_of_nan(backend):
    scalers = gs.StandardScaler(), gs.MinMaxScaler()
    for scaler in scalers:
        scaler.partial_fit(backend.array([[np.nan], [np.nan]])).partial_fit(backend.array([[1.0], [3.0]]))
    assert (scalers[0].mean_, scalers[0].var_, scalers[1].data_min_, scalers[1].data_max_) == (2, 1, 1, 3)


def test_robust_on_more_rows_than_float32_can_count():
    column = np.arange(2**24 + 1, dtype=np.float32)[::-1, None]
    scaler = gs.RobustScaler().fit(column)
    assert (scaler.center_, scaler.scale_) == (2**23, 2**23)


def test_clip(backend):
    scaler = gs.MinMaxScaler.from_range(0, 4, clip=True)
    assert_array_equal(
        backend.host(scaler.transform(backend.array([[-1, 1, 9, np.nan]]))), [[0, 0.25, 1, np.nan]]
    )


def test_inliers_on_wine(backend):
    from sklearn.datasets import load_wine

    X = backend.array(load_wine().data)
    assert (~backend.host(gs.StandardScaler().fit(X).inliers(X, threshold=2.0))).sum() == 57


@pytest.mark.parametrize("where", ["host", "backend"])
def test_parameters_are_prepared_and_copied_once(backend, where):
    X = data((20, 3))
    scaler = gs.StandardScaler().fit(X if where == "host" else backend.array(X))

    def copies():
        """What the kernels have made of the parameters. Every family keeps that in the same place."""
        assert_rounded_once(backend.host(scaler.transform(backend.array(X))), expected("standard", X))
        (mapping,) = scaler._fixed().mappings.values()
        (copy,) = mapping.copies.values()
        return copy

    first = copies()
    assert copies() is first
    scaler.set_params(ddof=1)  # which changes nothing until the next fit
    assert copies() is first
    assert_rounded_once(scaler.transform(X), expected("standard", X))


@pytest.mark.parametrize("norm", ["l1", "l2", "max"])
@pytest.mark.parametrize("axis", [0, 1])
def test_normalize_keeps_small_entries_beside_huge_ones(backend, norm, axis):
    powers = np.array([125, 120.5, 150, 210, 211, 250, 300, -130, -20])
    X = 10.0 ** np.c_[powers, np.maximum(powers - 275, -300), np.maximum(powers - 300, -305)]
    X[0, 1] = 1e-150
    given = backend.array(X if axis == 1 else X.T.copy())
    found = backend.host(gs.normalize(given, norm, axis=axis))
    assert_array_equal(found if axis == 1 else found.T, X / X[:, :1])


@quick
@pytest.mark.parametrize("name", ["standard", "l2"])
def test_overlapping_windows_are_not_overwritten(backend, name):
    series = data(40, "float64", gaps=False)
    given = backend.array(series)
    if hasattr(given, "unfold"):
        windows = given.unfold(0, 5, 2)
    elif hasattr(given, "strides"):
        tricks = sys.modules[type(given).__module__.partition(".")[0]].lib.stride_tricks
        windows = tricks.as_strided(given, (18, 5), (16, 8))
    else:
        pytest.skip("this library has no overlapping views")
    exact = expected(name, np.lib.stride_tricks.sliding_window_view(series, 5)[::2])
    scaler = FORMULAS[name][0](copy=False).fit(windows)
    assert_rounded_once(backend.host(scaler.transform(windows)), exact)
    assert_array_equal(backend.host(given), series)
    with pytest.raises(ValueError, match="can be written to"):
        scaler.transform(backend.array(exact), out=windows)


@pytest.mark.backends(keep=lambda backend: not backend.name.startswith("jax"))
def test_a_view_with_gaps_is_still_overwritten(backend):
    whole = backend.array(np.arange(12.0).reshape(3, 4))
    gs.StandardScaler.from_stats(0, 0.5, copy=False).transform(whole[::2, 1::2])
    assert backend.host(whole).tolist() == [[0, 2, 2, 6], [4, 5, 6, 7], [8, 18, 10, 22]]


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_set_output_gives_a_frame_from_any_device(backend, library, dtype):
    frames = pytest.importorskip(library)
    X = backend.array([[0, 4], [1, 2], [2, 0]], dtype)
    scaler = gs.MinMaxScaler().set_output(transform=library)
    for frame in (scaler.fit_transform(X), scaler.transform(X)):
        assert type(frame) is frames.DataFrame and list(frame.columns) == ["x0", "x1"]
        assert_array_equal(frame.to_numpy(), np.float32([[0, 1], [0.5, 0.5], [1, 0]]), strict=True)


def test_set_output_refuses_what_is_no_table():
    pytest.importorskip("pandas")
    with pytest.raises(ValueError, match="a column for each feature"):
        gs.MinMaxScaler(feature_axis=0).set_output(transform="pandas").fit_transform(np.eye(2))
