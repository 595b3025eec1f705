"""Radius search: the same answers in any budget, and never more memory than that."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuscale as gs
from gpuscale._arrays import host, memory
from gpuscale._search.index import Index
from tests import oracle
from tests.test_search import check_within, reference

MIB = 2**20
not_jax = pytest.mark.backends(keep=lambda backend: backend.name != "jax")
on_numpy = pytest.mark.backends(keep=lambda backend: backend.name in ("numpy", "numpy-cpu"))
each_family = pytest.mark.backends(keep=lambda b: b.name in ("numpy", "numpy-cpu") or b.family == "cuda")


def peak(call):
    """The result of a call, and the most bytes that it held."""
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def check_flat(backend, found, table, inside, sign=1):
    offsets, rows, distances = map(backend.host, found)
    assert_array_equal(np.diff(offsets), inside.sum(axis=1))
    assert_array_equal(rows, np.nonzero(inside)[1])
    assert_array_equal(distances, sign * table[inside])


@not_jax
@pytest.mark.parametrize("metric", ["euclidean", "inner_product", "hamming"])
def test_each_query_has_its_own_radius(backend, metric):
    X, queries = oracle.make("ties", 300, 8, 7)
    table, sign = reference(X, queries, 1, metric)[0], -1 if metric == "inner_product" else 1
    radii = np.sort(table)[np.arange(8), np.arange(8) ** 2]
    radii[3] = np.inf
    model = gs.NearestNeighbors(metric=metric).fit(backend.array(X))
    for budget in (None, 0.02):
        with gs.config_context(working_memory=budget):
            found = model.radius_neighbors_flat(backend.array(queries), backend.array(sign * radii))
        check_flat(backend, found, table, table <= radii[:, None], sign)


@on_numpy
def test_one_large_radius_costs_the_other_queries_nothing(backend, monkeypatch):
    X = np.random.default_rng(0).random((21_001, 2))
    radii, model = np.r_[np.full(1000, 0.01), 2], gs.NearestNeighbors().fit(X[:20_000])
    searched, within = [], Index.within

    def spy(*arguments):
        searched.append(int((found := within(*arguments)).counts.sum()))
        return found

    monkeypatch.setattr(Index, "within", spy)
    offsets = model.radius_neighbors_flat(X[20_000:], radii)[0]
    assert offsets[-1] - offsets[-2] == 20_000 and sum(searched) == offsets[-1] < 30_000


@each_family
@pytest.mark.parametrize("kind", ["ties", "duplicates", "shell", "far from the origin"])
def test_a_batch_that_is_only_counted_comes_out_the_same(backend, kind):
    metrics = oracle.METRICS if backend.family == "cpu" else ["euclidean"]  # its count has a short cut
    for metric in metrics:
        X, queries = oracle.make(kind, *((300, 6) if backend.slow else (1500, 30)), 14, "float32")
        with gs.config_context(working_memory=0.004 if backend.slow else 0.03):
            check_within(backend, X, queries, metric, by_distance=metric < "f")


@pytest.mark.backends(keep=lambda backend: not backend.slow)
def test_a_result_larger_than_the_budget(backend):
    X, _ = oracle.make("ties", 150, 0, 3)
    table = oracle.distances(X, X, "euclidean")
    inside = (table <= 1.5) & ~np.eye(150, dtype=bool)
    searcher, model = gs.NearestNeighbors(radius=1.5), gs.RadiusNeighborsRegressor(1.5, weights="softmax")
    searcher.fit(backend.array(X)), model.fit(backend.array(X), X[:, 0])
    wanted = backend.host(model.predict(None))
    with gs.config_context(working_memory=0.1):
        check_flat(backend, searcher.radius_neighbors_flat(), table, inside)
        assert_array_equal(searcher.radius_neighbors_graph().toarray(), inside)
        assert_array_equal(searcher.radius_neighbors_graph(mode="distance").toarray(), table * inside)
        assert_array_equal(backend.host(model.predict(None)), wanted)


def sparse_then_dense(n_rows, n_features):
    """The first queries have no neighbours, which must not make the later batches too large."""
    X, queries = oracle.make("normal", n_rows, 900, n_features)
    queries[:750] += 100
    return X, queries


@on_numpy
@pytest.mark.filterwarnings("ignore:One or more samples")
@pytest.mark.parametrize("metric", ["euclidean", "chebyshev", "hamming"])
@pytest.mark.parametrize("order", [1, -1], ids=["dense last", "dense first"])
def test_predictions_stay_within_the_budget(backend, metric, order):
    X, queries = sparse_then_dense(5000, 4)
    queries, radius = queries[::order][: 900 if metric != "hamming" else 100], 9.0
    models = [
        gs.RadiusNeighborsClassifier(radius, metric=metric, outlier_label=0).fit(X, X[:, 0] > 0),
        gs.RadiusNeighborsRegressor(radius, metric=metric, weights="distance").fit(X, X, abs(X[:, 0])),
    ]
    for model in models:
        wanted = model.predict(queries)
        with gs.config_context(working_memory=4):
            found, held = peak(lambda model=model: model.predict(queries))
        assert_array_equal(found, wanted)
        assert held < 4 * MIB


@on_numpy
@pytest.mark.parametrize("streamed", [False, True], ids=["in memory", "in a store"])
@pytest.mark.parametrize("form", ["flat", "sorted", "indices", "graph", "own rows"])
def test_listing_stays_within_the_budget_beyond_its_result(backend, form, streamed):
    X, queries = sparse_then_dense(1000 if form == "own rows" else 5000, 4)
    model = gs.NearestNeighbors(radius=9.0, copy=False).fit(X)
    call = {
        "flat": lambda: model.radius_neighbors_flat(queries),
        "sorted": lambda: model.radius_neighbors_flat(queries, sort_results=True),
        "indices": lambda: model.radius_neighbors(queries, return_distance=False),
        "graph": lambda: [(graph := model.radius_neighbors_graph(queries)).data, graph.indices],
        "own rows": model.radius_neighbors_flat,
    }[form]
    wanted = call()
    with gs.config_context(working_memory=4, offload=np.array if streamed else None):
        found, held = peak(call)
    assert all(np.array_equal(*pair) for pair in zip(found, wanted, strict=True))
    result = sum(each.nbytes for each in found)
    assert result > 5 * MIB and held < result + 4 * MIB


@pytest.mark.backends(keep=lambda backend: not backend.slow)
@pytest.mark.filterwarnings("ignore:One or more samples")
@pytest.mark.parametrize("weights", ["uniform", "distance", "softmax", lambda each: each + 1])
def test_one_query_with_more_neighbours_than_the_budget_holds(backend, weights):
    X, queries = oracle.make("normal", 200, 4, 2)
    queries[0], queries[1], queries[2] = X[150], X[7], 100
    votes, y = np.arange(200) % 7 * (np.arange(200) > 40), np.c_[X[:, 0] > 0, np.arange(200) % 5]
    rows, queries = backend.array(X), backend.array(queries)
    classifier = gs.RadiusNeighborsClassifier(9.0, weights=weights, outlier_label=0).fit(rows, y, votes)
    regressor = gs.RadiusNeighborsRegressor(9.0, weights=weights).fit(rows, X + 9, votes)

    def answers():
        found = [classifier.predict(queries), *classifier.predict_proba(queries)]
        found += regressor.radius_neighbors_flat(queries)
        return list(map(backend.host, found)), backend.host(regressor.predict(queries))

    wanted = answers()
    with gs.config_context(working_memory=0.015):
        found = answers()
    assert all(np.array_equal(*pair) for pair in zip(found[0], wanted[0], strict=True))
    assert_allclose(found[1], wanted[1], rtol=1e-14)  # the sum runs in another order


def test_crowded_rows_of_a_precomputed_matrix():
    table = oracle.distances(*[oracle.make("normal", 40, 0, 2)[0]] * 2, "euclidean")
    model = gs.NearestNeighbors(radius=2.0, metric="precomputed").fit(table)
    with gs.config_context(working_memory=0.002):
        assert_array_equal(model.radius_neighbors_graph(mode="distance").toarray(), table * (table <= 2))


@on_numpy
@pytest.mark.parametrize("stored", [False, True], ids=["in memory", "mapped"])
def test_one_crowded_query_stays_within_the_budget(backend, stored, tmp_path):
    X = np.random.default_rng(0).random((400_000, 2))
    np.save(tmp_path / "rows.npy", X)
    rows = np.load(tmp_path / "rows.npy", mmap_mode="r") if stored else X
    with gs.config_context(working_memory=2):
        model = gs.RadiusNeighborsRegressor(2.0, weights="distance", copy=False).fit(rows, X[:, 0])
        model.predict([[0.5, 2.0]])  # loads the kernels
        mean, held = peak(lambda: model.predict([[0.5, 2.0]]))
        inside = (distances := np.hypot(*(X - [0.5, 2.0]).T)) <= 2
        assert_allclose(mean, np.average(X[inside, 0], weights=1 / distances[inside]), rtol=1e-13)
        assert held < 2 * MIB
        (_, found, _), held = peak(lambda: model.radius_neighbors_flat([[0.5, 2.0]]))
    assert_array_equal(found, np.flatnonzero(inside))
    assert held < 16 * len(found) + 2 * MIB


@pytest.mark.parametrize("sharded", [False, True], ids=["rows in memory", "rows in Dask"])
def test_dask_predictions_stay_within_the_budget(sharded):
    dask = pytest.importorskip("dask")
    da = pytest.importorskip("dask.array")
    X, queries = oracle.make("normal", 5000, 200, 4)
    rows, y = (da.from_array(each, 2000) if sharded else each for each in (X, X[:, 0]))
    with dask.config.set(scheduler="sync"), gs.config_context(kernels="tuned"):
        model = gs.RadiusNeighborsRegressor(3.0).fit(rows, y)
        wanted = gs.RadiusNeighborsRegressor(3.0).fit(X, X[:, 0]).predict(queries)
        model.predict(da.from_array(queries[:9])).compute()
        with gs.config_context(working_memory=4):
            found, held = peak(lambda: model.predict(da.from_array(queries, 150)).compute())
    assert_allclose(found, wanted, rtol=0)
    assert held < 4 * MIB


@pytest.mark.backends(keep=lambda backend: backend.name == "numpy-cpu")
def test_forty_million_pairs_are_voted_on_in_the_default_budget(backend):
    X, queries = oracle.make("normal", 100_000, 8000, 16)
    model = gs.RadiusNeighborsClassifier(4.0, outlier_label=False).fit(X, X[:, 0] > 0)
    model.predict(queries[:9])
    found, held = peak(lambda: model.predict(queries))
    assert held < 256 * MIB and (found == (queries[:, 0] > 0)).mean() > 0.9


@pytest.mark.backends(keep=lambda backend: backend.name == "numpy-cpu")
@pytest.mark.parametrize("n_queries", [600, 5000])
def test_a_result_that_cannot_fit_is_refused_before_memory_is_spent(backend, monkeypatch, n_queries):
    monkeypatch.setattr(memory, "free_host_bytes", lambda: 100 * MIB)
    X = np.random.default_rng(0).random((20_000, 2))
    queries, model = np.r_[X[: n_queries - 400] + 9, X[:400]], gs.NearestNeighbors(radius=2.0).fit(X)
    model.radius_neighbors(queries[-9:])

    def refused():
        with pytest.raises(MemoryError, match=r"radius would take 1\d\d MiB, and 100 MiB is free"):
            model.radius_neighbors(queries)

    with gs.config_context(working_memory=8):
        assert peak(refused)[1] < 8 * MIB
        assert len(model.radius_neighbors_flat(queries[:-150])[1]) == 250 * 20_000  # 76 MiB


def test_a_pattern_in_the_queries_causes_no_refusal(monkeypatch):
    monkeypatch.setattr(memory, "free_host_bytes", lambda: 40 * MIB)
    X = np.random.default_rng(0).random((4096, 1))
    radii = np.where(np.arange(4096) % 128, 0, 1)
    assert gs.NearestNeighbors().fit(X).radius_neighbors_flat(X, radii)[0][-1] == 32 * 4095 + 4096


V1 = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")
V2 = ("memory.max", "memory.current", "inactive_file")


@pytest.mark.skipif(sys.platform != "linux", reason="control groups are Linux's")
@pytest.mark.parametrize(
    ("membership", "limited", "names"),
    [
        ("0::/", ".", V2),
        ("0::/pod/job", "pod", V2),
        ("5:cpu,cpuacct:/\n4:memory:/pod/job\n0::/", "memory/pod/job", V1),
        ("4:memory:/docker/hidden", "memory", V1),
    ],
)
def test_free_memory_heeds_a_containers_limit(membership, limited, names, tmp_path, monkeypatch):
    (tmp_path / "pod/job").mkdir(parents=True)
    (tmp_path / "pod/job/memory.max").write_text("max\n")
    (tmp_path / limited).mkdir(parents=True, exist_ok=True)
    limit, usage, cache = names
    for name, text in {limit: 900_000, usage: 700_000, "memory.stat": f"anon 1\n{cache} 50000"}.items():
        (tmp_path / limited / name).write_text(f"{text}\n")
    (tmp_path / "membership").write_text(membership + "\n")
    monkeypatch.setattr(host, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(host, "_MOUNT", tmp_path)
    assert memory.free_bytes(memory.HOST) == 250_000


CAPPED = """
import resource, numpy as np, psutil, gpuscale as gs
gs.set_config(kernels="tuned")
X = np.random.default_rng(0).random((6000, 2))
model = gs.NearestNeighbors(radius=2.0).fit(X)
model.radius_neighbors(X[:99])
cap = psutil.Process().memory_info().vms + 200 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
gs.set_config(working_memory=16)
try:
    model.radius_neighbors(X)
except MemoryError as error:
    print(error)
print(len(model.radius_neighbors_flat(X[:300])[1]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces this limit")
def test_a_refusal_under_a_real_limit():
    printed = subprocess.run(
        [sys.executable, "-c", CAPPED], capture_output=True, text=True, check=True
    ).stdout
    assert "within this radius would take" in printed and printed.endswith("1800000\n")
