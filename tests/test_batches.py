"""Batches of clouds and ragged segments give what a loop of single searches gives."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import gpuscale as gs
from gpuscale._arrays.transfer import to_host
from gpuscale._arrays.workspace import Workspace
from gpuscale._kernels.contracts import Eligible
from gpuscale._kernels.metrics import Metric
from gpuscale._kernels.portable.distances import distances as portable_distances
from gpuscale._kernels.segments import Segments, Wanted
from gpuscale._search import segments as search
from tests import oracle

quick = pytest.mark.backends(keep=lambda backend: not backend.slow or backend.name == "cupy-cuda")


def normal(*shape, seed=0, dtype="float32"):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def by_loop(X, queries, metric, cut, wanted):
    """Ranks the portable distances, which define the result to the bit."""
    lines = []
    for first_row, n_rows, first_query, n_queries in zip(*cut, strict=True):
        rows, asked = slice(first_row, first_row + n_rows), slice(first_query, first_query + n_queries)
        table = np.full((n_queries, n_rows + wanted.k), np.inf)
        if n_rows and n_queries:
            table[:, :n_rows] = portable_distances(X[rows], queries[asked], metric)
        if wanted.eligible:
            table[:, :n_rows][~wanted.eligible.for_rows(rows).for_queries(asked).allows()] = np.inf
        if wanted.without_self:
            np.fill_diagonal(table, np.inf)
        order = np.argsort(table, axis=1, kind="stable")[:, : wanted.k]
        found = np.take_along_axis(table, order, axis=1)
        lines.append((found, np.where(found < np.inf, order, -1)))
    return [np.concat(each) for each in zip(*lines, strict=True)]


def check_cpu_kernel(X, queries, name, k):
    from gpuscale._kernels.cpu.segments import nearest_in_segments

    question = (
        X,
        queries,
        Metric.named(name),
        Segments(*np.array([[0], [len(X)], [0], [len(queries)]])),
        Wanted(k),
    )
    for found, expected in zip(nearest_in_segments(*question), by_loop(*question), strict=True):
        assert_array_equal(found, expected, err_msg=f"{name}, k={k}")


@pytest.mark.parametrize("kind", oracle.KINDS)
def test_the_cpu_screen_loses_no_neighbour(kind):
    for n_features, dtype, k in [
        (3, "float32", 16),
        (3, "float64", 1),
        (17, "float64", 5),
        (64, "float32", 7),
    ]:
        X, queries = oracle.make(kind, 301, 37, n_features, dtype)
        for name in (*oracle.METRICS, "hamming"):
            check_cpu_kernel(X, queries, name, k)


@pytest.mark.parametrize("name", oracle.METRICS)
@pytest.mark.parametrize("n_features", [2, 9, 200])
def test_the_cpu_screen_allows_for_float32_rounding(name, n_features):
    """The rows differ by less than float32 can tell, in a cluster that lies away from the screen's centre."""
    rng = np.random.default_rng(n_features)
    for spread, away in [(1e-7, 1.0), (1e-6, 1e-5), (1e-4, 1e-3)]:
        place = rng.standard_normal(n_features)
        X = place + spread * rng.standard_normal((200, n_features))
        X[[0, 100, -1]] = -place
        check_cpu_kernel(X, place + away * rng.standard_normal((40, n_features)), name, 2)
    # Here the centre is the query, so that only the sum's own rounding is left to allow for.
    X = np.array([rng.permutation(place) for _ in range(200)]) * (1 + 1e-9 * rng.random((200, 1)))
    X[[0, 100, -1]] = 0
    check_cpu_kernel(X, np.full((1, n_features), 1e-12), name, 5)


@pytest.mark.parametrize("size", [1e-45, 1e-38, 1e-22, 1e-19, 1e17, 1e19, 2e38, 1e60])
def test_the_cpu_screen_outside_the_range_of_float32(size):
    X, queries = oracle.make("normal", 100, 33, 3)
    for name in ("euclidean", "manhattan", "chebyshev", "inner_product"):
        check_cpu_kernel(X * size, queries * size, name, 3)
        check_cpu_kernel(X * size, queries, name, 3)


def test_the_cpu_screen_with_rows_that_have_no_direction():
    X, queries = abs(normal(90, 4)), normal(40, 4, seed=1)
    X[5::7] = queries[::9] = 0
    for k in (3, 20):
        check_cpu_kernel(X, queries, "cosine", k)


@quick
@pytest.mark.parametrize(
    ("without_self", "same"), [(False, None), (True, None), (False, True), (True, False)]
)
@pytest.mark.parametrize("indexed", [False, True])
def test_ragged_segments(backend, without_self, same, indexed, monkeypatch):
    if indexed:  # the longest segment then gets an index of its own
        for name in ("_HOST_START", "_DEVICE_START", "_SCREEN_START", "_FEW_ROWS", "_FEW_VALUES"):
            monkeypatch.setattr(search, name, 2 if name != "_FEW_ROWS" else 20)
    rng, metric = np.random.default_rng(0), Metric.named("euclidean")
    n_rows = np.array([7, 0, 70, 1, 3, 12])
    n_queries = n_rows if without_self else np.array([2, 3, 9, 0, 5, 4])
    cut = Segments(np.cumsum(n_rows) - n_rows, n_rows, np.cumsum(n_queries) - n_queries, n_queries)
    X = rng.integers(4, size=(n_rows.sum(), 3)).astype(np.float32)
    queries = X if without_self else normal(n_queries.sum(), 3)
    labels = rng.integers(-1, 3, len(X), np.int32), rng.integers(3, size=len(queries), dtype=np.int32)
    wanted = Wanted(4, "float64", without_self, None if same is None else Eligible(*labels, same))
    expected = by_loop(X, queries, metric, cut, wanted)
    with Workspace(backend.array(X)) as space:
        if same is not None:
            wanted = wanted._replace(eligible=Eligible(*map(space.adopt, labels), same))
        found = search.nearest_in_segments(space.array, space.adopt(queries), metric, 4.0, cut, wanted)
        for each, right in zip(found, expected, strict=True):
            assert_array_equal(to_host(each), right)


def test_a_batch_is_one_kernel_call(backend):
    X, queries = normal(3, 16, 3), normal(3, 5, 3, seed=1)
    with gs.record_kernels() as ran:
        distances, rows = map(backend.host, gs.knn(backend.array(X), backend.array(queries), 4))
        table = backend.host(gs.pairwise_distances(backend.array(queries), backend.array(X)))
    searches = [each for each in ran if each[0] != "column_sums"]
    assert searches == [("nearest_in_segments", backend.family), ("distances_in_segments", backend.family)]
    assert distances.dtype == table.dtype == np.float32 and rows.dtype == np.int64
    for cloud in range(3):
        expected = oracle.nearest(queries[cloud], X[cloud], 4)
        assert_array_equal(rows[cloud], expected[1])
        assert_array_equal(distances[cloud], expected[0].astype(np.float32))
        assert_array_equal(table[cloud], oracle.distances(queries[cloud], X[cloud], "euclidean").astype("f4"))


def each_alone(function, batch, *arrays):
    """`function` on each member of a batch. `arrays` are pairs of an array and its trailing dimensions."""
    wide = [None if x is None else np.broadcast_to(x, batch + x.shape[-count:]) for x, count in arrays]
    with gs.config_context(kernels="portable"):
        found = [function(*(None if x is None else x[at] for x in wide)) for at in np.ndindex(batch)]
    return [np.reshape(part, batch + part[0].shape) for part in zip(*found, strict=True)]


on_the_host = pytest.mark.backends(
    keep=lambda backend: backend.name in ("numpy", "numpy-cpu", "torch", "jax-cpu")
)


@on_the_host
@pytest.mark.parametrize(
    ("rows", "asked"),
    [((2, 1), (3,)), ((), (2, 3)), ((3,), ()), ((1, 1), (2,)), ((2, 2), None), ((1,), None)],
)
def test_leading_dimensions_broadcast(backend, rows, asked):
    X, queries = normal(*rows, 11, 3), None if asked is None else normal(*asked, 6, 3, seed=1)
    batch, given = np.broadcast_shapes(rows, asked or ()), None if asked is None else backend.array(queries)
    expected = each_alone(lambda x, q: gs.knn(x, q, 3, metric="inner_product"), batch, (X, 2), (queries, 2))
    for found, right in zip(
        gs.knn(backend.array(X), given, 3, metric="inner_product"), expected, strict=True
    ):
        assert_array_equal(backend.host(found), right, strict=True)
    (table,) = each_alone(lambda x, q: [gs.pairwise_distances(x, q)], batch, (X, 2), (queries, 2))
    assert_array_equal(backend.host(gs.pairwise_distances(backend.array(X), given)), table, strict=True)


@on_the_host
@pytest.mark.parametrize(
    ("metric", "parameters"),
    [
        *(
            (name, {})
            for name in ("cosine", "haversine", "minkowski", "canberra", "nan_euclidean", "precomputed")
        ),
        ("seuclidean", {"V": [1, 3]}),
        (lambda a, b, w: w * abs(a - b).sum(), {"w": 2}),
    ],
)
def test_any_metric_takes_a_batch(backend, metric, parameters):
    X = abs(normal(2, 9, 9 if metric == "precomputed" else 2, dtype="float64"))

    def both(x):
        found = gs.knn(x, k=3, metric=metric, p=3, metric_params=parameters)
        return *found, gs.pairwise_distances(x, None, metric, p=3, **parameters)

    for found, right in zip(both(backend.array(X)), each_alone(both, (2,), (X, 2)), strict=True):
        assert_allclose(backend.host(found), right, rtol=1e-14)


@on_the_host
@pytest.mark.parametrize(
    ("rows", "labels", "asked"), [((2,), (2,), (2,)), ((), (2,), (2,)), ((), (), (2,)), ((2,), (), None)]
)
@pytest.mark.parametrize("match", ["same", "different"])
def test_filters_follow_the_batch(backend, rows, labels, asked, match):
    rng = np.random.default_rng(0)
    X, queries = normal(*rows, 40, 3), None if asked is None else normal(*asked, 7, 3, seed=1)
    mask, groups = rng.random((*labels, 40)) < 0.8, np.array(["a", "b"])[rng.integers(2, size=(*labels, 40))]
    query_groups = None if asked is None else np.array(["a", "b"])[rng.integers(2, size=7)]

    def nearest(x, q, mask, groups, query_groups):
        return gs.knn(x, q, 3, mask=mask, groups=groups, query_groups=query_groups, match=match)

    expected = each_alone(nearest, (2,), (X, 2), (queries, 2), (mask, 1), (groups, 1), (query_groups, 1))
    given = (None if each is None else backend.array(each) for each in (X, queries, mask))
    for found, right in zip(nearest(*given, groups, query_groups), expected, strict=True):
        assert_array_equal(backend.host(found), right)


@pytest.mark.parametrize("kernels", ["portable", "tuned"])
@pytest.mark.parametrize(("threads", "working_memory"), [(1, None), (3, None), (2, 0.01)])
def test_threads_and_budget_change_nothing(kernels, threads, working_memory):
    X = np.moveaxis(normal(5, 3, 150), 1, 2)  # as a network with channels first holds its clouds
    expected = each_alone(lambda x: (*gs.knn(x, k=40), gs.pairwise_distances(x)), (5,), (X, 2))
    with gs.config_context(kernels=kernels, threads=threads, working_memory=working_memory):
        for found, right in zip((*gs.knn(X, k=40), gs.pairwise_distances(X)), expected, strict=True):
            assert_array_equal(found, right)


def test_long_clouds_get_an_index_each():
    X = normal(2, 7000, 3)
    with gs.config_context(kernels="portable"), gs.record_kernels() as ran:
        rows = gs.knn(X, k=2)[1]
        assert_array_equal(rows[1], gs.knn(X[1], k=2)[1])
    assert ("screen", "portable") in ran and "nearest_in_segments" not in dict(ran)


def test_sparse_rows_meet_a_batch_of_queries():
    X, queries = normal(12, 4).clip(0), normal(2, 3, 4, seed=1)
    assert_array_equal(gs.knn(scipy.sparse.csr_array(X), queries, 2)[1], gs.knn(X, queries, 2)[1])
    assert_array_equal(
        gs.pairwise_distances(scipy.sparse.csr_array(X), queries), gs.pairwise_distances(X, queries)
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X: gs.knn(X, X[:2]), r"do not broadcast: X \(3, 6, 2\), queries \(2, 6, 2\)"),
        (lambda X: gs.knn(X, k=6), "n_neighbors < n_samples_fit"),
        (lambda X: gs.knn(X, X[..., :1]), "Incompatible dimension"),
        (lambda X: gs.knn(X, X * np.nan), "NaN"),
        (lambda X: gs.knn(X[:, :0], X), "0 sample"),
        (lambda X: gs.knn(X, mask=np.ones((3, 5), bool)), "mask must have 6 entries"),
        (
            lambda X: gs.knn(X, X, 3, mask=np.arange(6) < [[6], [2], [1]]),
            r"Query 0 of batch \[1\] has 2 eligible",
        ),
        (lambda X: gs.pairwise_distances(X, metric="seuclidean"), "must be given for a batch"),
    ],
)
def test_bad_batches_are_refused_by_name(call, message):
    with pytest.raises(ValueError, match=message):
        call(normal(3, 6, 2))


@pytest.mark.parametrize("shape", [(0, 3), (2, 0, 3), (0, 4, 3)])
def test_no_queries_give_empty_results(backend, shape):
    X, queries = backend.array(normal(6, 3)), backend.array(normal(*shape))
    found = map(backend.host, (*gs.knn(X, queries, 2), gs.pairwise_distances(queries, X)))
    kinds = [(2, "float32"), (2, "int64"), (6, "float32")]
    assert [(each.shape, each.dtype) for each in found] == [((*shape[:-1], k), dtype) for k, dtype in kinds]
