"""The metrics with parameters, on sets, on ratios and on rows with gaps, through every way of asking."""

import io
import pickle
import platform
import tracemalloc
from functools import partial

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise_distances
from sklearn.model_selection import cross_val_score

import gpuscale as gs
from gpuscale._kernels.metrics import Metric
from tests import oracle
from tests.backends import FULL
from tests.processes import run

WIDTH = 11
_random = np.random.default_rng(0)
W = np.r_[0.0, _random.random(WIDTH - 1)]
VI = np.linalg.inv(np.cov(_random.standard_normal((WIDTH, 30))))
CASES = {
    "seuclidean": ("seuclidean", 2, {"V": W + 0.1}),
    "mahalanobis": ("mahalanobis", 2, {"VI": VI}),
    **{f"w, p={p}": ("minkowski", p, {"w": W}) for p in (0.5, 1, 2, 3, np.inf)},
    **{name: (name, 2, {}) for name in (*oracle.MORE_METRICS, "hamming")},
}
ON_SETS = ("jaccard", "dice", "hamming")
ON_HOST = pytest.mark.backends(keep=lambda backend: backend.name in ("numpy", "numpy-cpu"))


def rows_for(metric, n_rows=600, n_queries=13, width=WIDTH):
    X, queries = oracle.make("far from the origin" if "eu" in metric else "normal", n_rows, n_queries, width)
    if metric == "nan_euclidean":
        X, queries = (np.where(each % 0.01 < 0.003, np.nan, each) for each in (X, queries))
    return (X > 0.3, queries > 0.3) if metric in ON_SETS else (X, queries)


def by_definition(queries, X, metric, p=2, arrays=None):
    with gs.config_context(kernels="portable"):
        return gs.pairwise_distances(queries, X, metric, p=p, **arrays or {})


@pytest.mark.parametrize("case", CASES)
def test_the_formulas_are_those_of_scipy_and_scikit_learn(case):
    metric, p, arrays = CASES[case]
    X, queries = rows_for(metric)
    if metric == "nan_euclidean":
        expected = pairwise_distances(queries - 1000, X - 1000, metric)
    else:
        expected = cdist(queries, X, metric, **arrays, **({"p": p} if metric == "minkowski" else {}))
    assert_allclose(by_definition(queries, X, metric, p, arrays), expected, rtol=1e-11)


@pytest.mark.parametrize("case", CASES)
def test_every_backend_finds_the_same_neighbours(backend, case):
    few = ("mahalanobis", "jaccard", "nan_euclidean") if FULL or backend.name != "jax" else ("jaccard",)
    if backend.slow and case not in few:
        pytest.skip("each step is compiled")
    metric, p, arrays = CASES[case]
    X, queries = rows_for(metric)
    table, rounding = by_definition(queries, X, metric, p, arrays), 1e-14 if p in (0.5, 3) else 0
    model = gs.NearestNeighbors(metric=metric, p=p, metric_params=arrays).fit(backend.array(X))
    distances, rows = map(backend.host, model.kneighbors(backend.array(queries)))
    assert_array_equal(rows, table.argsort(kind="stable")[:, :5])
    assert_allclose(distances, np.sort(table)[:, :5].astype(distances.dtype), rtol=rounding)
    if not backend.slow:
        radii = np.sort(table)[:, 7] * (1 + rounding)
        inside = backend.host(model.radius_neighbors_flat(backend.array(queries), radii)[1])
        assert_array_equal(inside, np.nonzero(table <= radii[:, None])[1])
        found = gs.pairwise_distances(backend.array(queries), backend.array(X), metric, p=p, **arrays)
        assert_allclose(backend.host(found), table.astype(distances.dtype), rtol=rounding)


@ON_HOST
@pytest.mark.parametrize("case", CASES)
def test_filters_sparse_rows_and_a_small_budget_change_nothing(backend, case):
    metric, p, arrays = CASES[case]
    X, queries = rows_for(metric)
    table = by_definition(queries, X, metric, p, arrays)
    model = gs.NearestNeighbors(metric=metric, p=p, metric_params=arrays)
    groups, asked, mask = np.arange(600) % 40, np.arange(13), np.arange(600) % 3 > 0
    for match in ("same", "different"):
        allowed = mask & ((groups == asked[:, None]) == (match == "same"))
        rows = model.fit(X[:590]).add(X[590:]).kneighbors(
            queries, 9, mask=mask, groups=groups, query_groups=asked, match=match
        )[1]  # fmt: skip
        assert_array_equal(rows, np.where(allowed, table, np.nan).argsort(kind="stable")[:, :9])
    sparse = model.fit(scipy.sparse.csr_array(X)).kneighbors(scipy.sparse.csr_array(queries))[1]
    assert_array_equal(sparse, table.argsort(kind="stable")[:, :5])
    radii = np.sort(table)[np.arange(13), np.arange(13) ** 2 * 4] * (1 + 1e-14)
    with gs.config_context(working_memory=0.1):
        inside = model.fit(X).radius_neighbors_flat(queries, radii)[1]
    assert_array_equal(inside, np.nonzero(table <= radii[:, None])[1])


@pytest.mark.parametrize("case", ["mahalanobis", "w, p=1", "jaccard", "canberra", "nan_euclidean"])
def test_chunks_stores_and_batches_change_nothing(case, tmp_path):
    dask = pytest.importorskip("dask.array")
    metric, p, arrays = CASES[case]
    X, queries = rows_for(metric)
    X[7] = queries[3] = X[7] * (np.nan if metric == "nan_euclidean" else 0)
    np.save(tmp_path / "X.npy", X)
    search = partial(gs.knn, k=5, metric=metric, p=p, metric_params=arrays)
    expected = search(X, queries)
    with gs.config_context(working_memory=0.1):
        for form in (dask.from_array(X, (250, -1)), np.load(tmp_path / "X.npy", mmap_mode="r")):
            assert_array_equal(search(form, queries), expected)
    for kernels in ("portable", "tuned"):
        with gs.config_context(kernels=kernels):
            batched = search(np.stack([X[:40], X[40:80]]), np.stack([queries, queries]))
        assert_array_equal([each[0] for each in batched], search(X[:40], queries))


@pytest.mark.parametrize("metric", ON_SETS)
@pytest.mark.parametrize(("width", "share"), [(1, 0.5), (64, 0.5), (65, 0.1), (300, 0.01)])
def test_bits_and_lists_count_exactly(metric, width, share):
    """Empty rows and ties are common here. The last queries hold values that no row has."""
    random = np.random.default_rng(width)
    X, flags = random.random((531, width)) < share, random.random((9, width)) < share
    for queries in (flags, flags * random.choice([1, 2, 0.5], flags.shape)):
        table = oracle.distances(queries, X, metric)
        for form in (np.asarray, np.asfortranarray, np.float32, scipy.sparse.csr_array):
            with gs.config_context(kernels="tuned"), gs.record_kernels() as ran:
                model = gs.NearestNeighbors(metric=metric).fit(form(X))
                rows = model.kneighbors(queries, 40)[1]
                inside = model.radius_neighbors_flat(queries, np.median(table))[1]
                assert_allclose(gs.pairwise_distances(queries * 1.0, form(X), metric), table, rtol=0)
            assert ("sweep", "cpu") in ran and ("search", "cpu") in ran
            assert_array_equal(rows, table.argsort(kind="stable")[:, :40])
            assert_array_equal(inside, np.nonzero(table <= np.median(table))[1])


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="this is no x86 processor")
def test_the_sweep_needs_no_instruction_that_counts_bits():
    code = "from gpuscale._kernels.cpu.sweep.selfcheck import answers; print(set(answers()))"
    assert run(code, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="") == "{True}\n"


@pytest.mark.parametrize("rare", [[], [7], range(5, 40), [2**53, 2**53 + 1]])
def test_hamming_on_categories_finds_values_that_a_sample_misses(rare):
    X, queries = (each.astype(np.int64) for each in oracle.make("ties", 1500, 9, 45))
    X[701, : len(rare)] = rare
    queries[0], queries[1, :2] = X[701], 2**53
    with gs.config_context(kernels="tuned"):
        found = gs.knn(X, queries, 6, metric="hamming")
    for ours, expected in zip(found, oracle.nearest(queries, X, 6, "hamming"), strict=True):
        assert_array_equal(ours, expected)


@pytest.mark.parametrize("scale", [1.0, 1e-160])
def test_the_limit_on_sums_across_gaps_allows_for_their_order(scale):
    """Every row holds the same values in another order, so their distances differ by rounding alone."""
    random = np.random.default_rng(0)
    for width in (40, 300):
        X = random.permuted(np.tile(random.standard_normal(width) * scale, (900, 1)), axis=1)
        queries = np.zeros((5, width))
        table = by_definition(queries, X, "nan_euclidean")
        assert scale < 1 or len(np.unique(table)) > 1
        with gs.config_context(kernels="tuned"):
            for k in (1, 30, 200, 600):
                rows = gs.knn(X, queries, k, metric="nan_euclidean")[1]
                assert_array_equal(rows, table.argsort(kind="stable")[:, :k])


@ON_HOST
def test_rows_that_share_no_feature_come_last(backend):
    X = np.tile([[np.nan, 1.0], [np.nan, np.nan], [4.0, np.nan]], (2, 1))
    queries = np.tile([[1.0, np.nan]], (5, 1))
    assert_array_equal(gs.pairwise_distances(queries, X, "nan_euclidean")[0, :3], [np.nan, np.nan, 18**0.5])
    distances, rows = gs.knn(X, queries, 4, metric="nan_euclidean")
    assert rows[0].tolist() == [2, 5, 0, 1] and distances[0].tolist() == [18**0.5] * 2 + [np.inf] * 2
    assert gs.knn(X, queries, 3, metric="nan_euclidean", mask=np.arange(6) > 2)[1][0].tolist() == [5, 3, 4]


@ON_HOST
def test_zero_over_zero_is_no_distance(backend):
    X = np.array([[0.0, 0.0], [1.0, -2.0], [-1.0, 2.0]])
    for metric in ("jaccard", "dice", "canberra", "braycurtis"):
        assert_array_equal(np.diag(gs.pairwise_distances(X, metric=metric)), 0)
    assert gs.pairwise_distances(X, metric="braycurtis")[1, 2] == np.inf


def test_the_error_for_nan_names_both_ways_out():
    with pytest.raises(ValueError, match=r"NaN.*KNNImputer.*nan_euclidean.*column 1"):
        gs.NearestNeighbors().fit([[0.0, np.nan]])
    for form in (np.array, scipy.sparse.csr_array):
        with pytest.raises(ValueError, match=r"infinity \(column 1"):
            gs.NearestNeighbors(metric="nan_euclidean").fit(form([[np.nan, np.inf]]))


@pytest.mark.parametrize(
    ("metric", "arrays", "message"),
    [
        ("seuclidean", {}, "needs the parameter 'V'"),
        ("mahalanobis", {"V": np.eye(2)}, r"\['V'\] are not supported"),
        ("cosine", {"w": [1, 1]}, "not supported"),
        ("seuclidean", {"V": [1, 0]}, "is 0 for column 1"),
        ("seuclidean", {"V": [1, np.nan]}, "NaN"),
        ("minkowski", {"w": [1, -1]}, "negative"),
        ("minkowski", {"w": [1, 1, 1]}, "X has 2 features"),
        ("minkowski", {"w": ["1", "2"]}, "real numbers"),
        ("mahalanobis", {"VI": np.ones((2, 3))}, "square matrix"),
        ("mahalanobis", {"VI": [[1, 2], [2, 1]]}, "positive semi-definite"),
        ("mahalanobis", {"VI": [[0, 1], [1, 0]]}, "positive semi-definite"),
        ("mahalanobis", {"VI": -np.eye(2)}, "positive semi-definite"),
    ],
)
def test_bad_parameters_are_refused(metric, arrays, message):
    with pytest.raises(ValueError, match=message):
        gs.NearestNeighbors(metric=metric, metric_params=arrays).fit(np.eye(2))


@pytest.mark.parametrize("case", [name for name, case in CASES.items() if case[2]])
def test_parameters_are_copied_saved_and_cross_validated(case):
    metric, p, arrays = CASES[case]
    (X, queries), given = rows_for(metric, 90), {key: value.copy() for key, value in arrays.items()}
    y = np.arange(90) % 3
    model = gs.KNeighborsClassifier(metric=metric, p=p, metric_params=given).fit(X, y)
    expected = gs.knn(X, queries, 5, metric=metric, p=p, metric_params=arrays)
    assert_array_equal(expected[1], oracle.nearest(queries, X, 5, metric, p, **arrays)[1])
    assert model.effective_metric_ == metric and arrays.keys() <= model.effective_metric_params_.keys()
    grid = {"scalers": None, "n_neighbors": 5, "weights": "uniform", "metrics": [metric, "cosine"]}
    search = gs.KNeighborsClassifierCV(**grid, p=p, metric_params=arrays).fit(X, y)
    assert search.cv_results_["mean_test_score"][0] == pytest.approx(cross_val_score(model, X, y).mean())
    for value in given.values():
        value[:] = 1
    gs.save(search, io.BytesIO())
    gs.save(model, file := io.BytesIO())
    for twin in (model, gs.load(io.BytesIO(file.getvalue())), pickle.loads(pickle.dumps(model))):
        assert_array_equal(twin.kneighbors(queries), expected)


def test_a_parameter_may_come_from_a_frame():
    frame = pytest.importorskip("pandas").DataFrame(oracle.make("normal", 20, 0, 3)[0])
    model = gs.NearestNeighbors(metric="seuclidean", metric_params={"V": frame.var()}).fit(frame)
    gs.save(model, file := io.BytesIO())
    assert_array_equal(gs.load(io.BytesIO(file.getvalue())).kneighbors(), model.kneighbors())


@ON_HOST
@pytest.mark.parametrize("case", ["mahalanobis", "jaccard", "nan_euclidean"])
def test_no_queries_get_no_neighbours(backend, case):
    metric, p, arrays = CASES[case]
    X = rows_for(metric)[0]
    model = gs.NearestNeighbors(metric=metric, p=p, metric_params=arrays).fit(X)
    assert model.kneighbors(X[:0])[1].shape == (0, 5) and len(model.radius_neighbors(X[:0])[1]) == 0
    assert gs.pairwise_distances(X[:0], X, metric, **arrays).shape == (0, 600)


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis"])
def test_a_sets_own_distances_estimate_their_parameter(metric):
    X = oracle.make("normal", 40, 0, 4)[0]
    assert_allclose(gs.pairwise_distances(X, metric=metric), pairwise_distances(X, metric=metric), rtol=1e-12)
    with pytest.raises(ValueError, match="needs the parameter"):
        gs.pairwise_distances(X, X[:3], metric)


@pytest.mark.parametrize("case", [name for name in CASES if name not in ON_SETS])
def test_the_slopes_are_the_derivatives(case):
    name, p, arrays = CASES[case]
    metric = Metric.named(name, p).with_parameters(arrays)
    (a, b), step = rows_for(name, 13), 1e-6 * np.random.default_rng(1).standard_normal((13, WIDTH))
    by_a, by_b = metric.slopes(a, b)
    for slopes, move in ((by_a, (step, 0)), (by_b, (0, step))):
        change = metric.between(a + move[0], b + move[1]) - metric.between(a - move[0], b - move[1])
        assert_allclose(2 * (slopes * step).sum(axis=1), change, rtol=1e-4, atol=1e-11)
    assert np.isfinite(metric.slopes(a, a)).all()


@pytest.mark.parametrize("case", ["mahalanobis", "jaccard", "nan_euclidean"])
def test_a_search_keeps_its_budget(case):
    metric, p, arrays = CASES[case]
    X, queries = rows_for(metric, 3000, 3000)
    with gs.config_context(kernels="tuned", working_memory=2):
        model = gs.NearestNeighbors(1, metric=metric, p=p, metric_params=arrays).fit(X)
        model.kneighbors(queries[:50])
        tracemalloc.start()
        model.kneighbors(queries)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 2 * 2**20
