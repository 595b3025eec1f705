"""Each kernel against its portable definition, on and around its tile edges."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuscale as gs
from gpuscale._arrays.transfer import to_host
from gpuscale._kernels.contracts import Affine, Terms
from gpuscale._kernels.cuda import affine, distances, norms, ranking, selection
from gpuscale._kernels.cuda.selfcheck import numbers
from gpuscale._kernels.metrics import Metric, Minkowski
from gpuscale._kernels.portable import affine as portable_affine
from gpuscale._kernels.portable import distances as portable_distances
from gpuscale._kernels.portable import norms as portable_norms
from gpuscale._kernels.portable import selection as portable_selection
from gpuscale._ops.moments import measure
from tests import oracle

pytestmark = pytest.mark.backends(keep=lambda backend: backend.name == "cupy-cuda")

# (shape in memory, view of it, axis of the features)
LAYOUTS = {
    **{f"{n}x{d}": ((n, d), lambda X: X, 1) for n, d in [(1, 1), (511, 3), (512, 4), (129, 5), (127, 16)]},
    **{f"{n}x{d}": ((n, d), lambda X: X, 1) for n, d in [(33, 17), (31, 63), (32, 64), (17, 65), (2049, 1)]},
    "many bands": ((300, 32), lambda X: X, 1),
    "fortran": ((17, 65), lambda X: X.T, 1),
    "reversed": ((40, 12), lambda X: X[::-2, ::-3], 1),
    "unaligned": ((16, 32), lambda X: X[:, 1:17], 1),
    "nchw": ((2, 3, 8, 8), lambda X: X, 1),
    "nhwc": ((2, 3, 5, 7), lambda X: X, 3),
    "cropped": ((2, 3, 6, 7), lambda X: X[:, :, 1:4, 2:], 1),
    "features first": ((3, 2, 9), lambda X: X, 0),
}
DTYPES = ["bool", "uint8", "int8", "int16", "uint32", "int64", "uint64", "float16", "bfloat16", "float64"]
CASES = [(layout, "float32") for layout in LAYOUTS] + [("33x17", dtype) for dtype in DTYPES]


@pytest.fixture(params=CASES, ids=" ".join)
def case(request, backend):
    """(host view, device view, axis, output dtype)"""
    (shape, view, axis), dtype = LAYOUTS[request.param[0]], request.param[1]
    values = numbers(shape, np.dtype(dtype), seed=2)
    if "float" in dtype:
        values.flat[3::11] = np.nan
    return view(values), view(backend.array(values)), axis, dtype if "float" in dtype else "float32"


def assert_same(found, expected):
    found = to_host(found)
    assert found.dtype == expected.dtype
    assert_array_equal(found.astype(np.float64), expected.astype(np.float64))


def test_affine(case):
    values, X, axis, dtype = case
    mapping = Affine(Terms(*numbers((4, values.shape[axis]), np.dtype(float)), clip=(-50.1, 60.1)))
    expected = portable_affine.affine(values, mapping, axis, dtype, None)
    assert_same(affine.affine(X, mapping, axis, dtype, X if X.dtype == dtype else None), expected)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_affine_rounds_once_to_float16_and_through_float32_to_bfloat16(backend, dtype):
    halfway = 1 + np.array([2.0**-11, 2.0**-8, 3 * 2.0**-8])  # of float16 and of bfloat16
    values = np.r_[halfway, halfway + 2.0**-40, 65520, 1e-8, 3.4e38, 1e300, np.inf, np.nan][:, None] * [1, -1]
    mapping = Affine(Terms(np.zeros(1), gain=np.ones(1)))
    with np.errstate(over="ignore"):
        expected = (values if dtype == "float16" else values.astype(np.float32)).astype(dtype)
    assert_same(affine.affine(backend.array(values), mapping, 1, dtype, None), expected)


def test_normalize(case):
    values, X, axis, dtype = case
    expected = portable_norms.normalize(values, "l2", axis, dtype, None)
    assert_same(norms.normalize(X, "l2", axis, dtype, X if X.dtype == dtype else None), expected)


@pytest.mark.parametrize("norm", ["l1", "l2", "max"])
def test_normalize_extreme_rows(backend, norm):
    values = numbers((5, 70), np.dtype(float)) * np.array([[1], [0], [1e300], [1e-310], [1]])
    values[4, :2] = np.inf, np.nan
    expected = portable_norms.normalize(values, norm, 1, "float64", None)
    assert_same(norms.normalize(backend.array(values), norm, 1, "float64", None), expected)


def check_moments(backend, values, X, axis, weights=None):
    with gs.record_kernels() as ran:
        found = measure(X, axis, None if weights is None else backend.array(weights))
    assert ran == [("column_sums", "cuda")]
    with gs.config_context(kernels="portable"):
        expected = measure(values, axis, weights)
    assert_array_equal([found.low, found.high], [expected.low, expected.high])
    assert_allclose([found.weight, found.spread()[0]], [expected.weight, expected.spread()[0]], rtol=1e-13)
    assert_allclose(found.mean, expected.mean, rtol=1e-15, atol=1e-13)


def test_column_sums(backend, case):
    values, X, axis, _ = case
    check_moments(backend, values, X, axis)
    if values.ndim > 2 or values.shape[1] in (17, 32):
        check_moments(backend, values, X, axis, np.arange(values.shape[axis == 0]) % 4 / 3)


def test_a_light_outlier_does_not_become_the_anchor(backend):
    values, weights = numbers((100, 33), np.dtype(float)), np.ones(100)
    values[:16], weights[:16] = 1e12, 1e-40
    check_moments(backend, values, backend.array(values), 1, weights)


def check_order_statistics(values, X, axis):
    present = np.moveaxis(values == values, axis, 0).reshape(values.shape[axis], -1).sum(axis=1)
    ranks = (np.maximum(present - 1, 0)[:, None] * [0, 0.5, 0.5, 1]).astype(np.int64)
    assert_same(
        selection.order_statistics(X, axis, ranks), portable_selection.order_statistics(values, axis, ranks)
    )


def test_order_statistics(case):
    check_order_statistics(*case[:3])


def test_order_statistics_of_a_long_column(backend):
    values = numbers((2**15, 1), np.dtype("float32"))
    values[:5, 0] = -np.inf, np.inf, -0.0, 1e-45, np.nan
    check_order_statistics(values, backend.array(values), 1)


def test_order_statistics_within_a_small_budget(backend):
    values = np.round(numbers((9, 5), np.dtype("float32")) / 20)
    values[:, 2] = np.nan
    with gs.config_context(working_memory=0.02):
        check_order_statistics(values, backend.array(values), 1)


@pytest.mark.parametrize("name", [*oracle.METRICS, "hamming"])
def test_distances(backend, name):
    shapes = [(5, 17, 33), (4, 16, 32), (3, 15, 65), (1, 33, 16), (2, 129, 3), (2, 3, 1), (2, 3, 5)]
    for n_queries, n_rows, n_features in shapes[: 7 if name in ("euclidean", "correlation") else 1]:
        X, queries = oracle.make("ties" if name == "hamming" else "normal", n_rows, n_queries, n_features)
        X[0], X[1] = 0, queries[0]
        for rows in (None, np.random.default_rng(0).integers(n_rows, size=(n_queries, 65))):
            chosen = None if rows is None else backend.array(rows)
            found = distances.distances(backend.array(X), backend.array(queries), Metric.named(name), chosen)
            assert_same(found, portable_distances.distances(X, queries, Metric.named(name), rows))


@pytest.mark.parametrize("p", [2.0, 100.0, 1024.0, 2.5])
def test_minkowski_beyond_the_range_of_its_powers(backend, p):
    X, metric = (
        numbers((5, 7), np.dtype(float)) * [[0], [1], [1e200], [1e-200], [1e-3]],
        Minkowski(p),
    )
    found = to_host(distances.distances(backend.array(X), backend.array(X[:2]), metric))
    assert_allclose(found, portable_distances.distances(X, X[:2], metric), rtol=8 * 2.0**-52)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("n_lines", "width", "count"),
    [(1, 1, 1), (3, 511, 16), (4, 512, 512), (5, 641, 17), (2, 2049, 15), (2, 2100, 90), (1, 66000, 9)],
)
def test_smallest(backend, dtype, n_lines, width, count):
    values = numbers((n_lines, width), np.dtype(dtype))
    values[0] = np.round(values[0] / 50)  # ties, and zeros of both signs
    values[-1, -1], values[-1, 0] = -np.inf, np.inf
    columns = np.argsort(values, axis=1, kind="stable")[:, :count]
    chosen = ranking.smallest(backend.array(values), count)
    assert_same(chosen.labels, np.sort(columns, axis=1))
    assert_same(chosen.cuts, np.c_[np.sort(values), [np.inf] * n_lines][:, count])
    if dtype == "float64" and count < 256:
        ordered, labels = ranking.in_order(*chosen[:2])
        assert_same(labels, columns)
        assert_same(ordered, np.take_along_axis(values, columns, axis=1))


def test_a_long_answer_is_sorted(backend):
    values = np.round(numbers((2, 4097), np.dtype(float)))
    chosen = backend.array(values), backend.array(np.tile(np.arange(4097), (2, 1)))
    assert_same(ranking.in_order(*chosen)[1], np.argsort(values, axis=1, kind="stable"))
