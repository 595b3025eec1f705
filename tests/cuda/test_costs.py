"""What a warm search costs in launches, waits and exact distances. These counts do not vary."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.stats import ncx2

import gpuscale as gs
from gpuscale._kernels.cuda import launcher
from gpuscale._kernels.cuda.bounds import gaps
from gpuscale._kernels.cuda.history import History
from gpuscale._kernels.cuda.product import ProductBounder
from gpuscale._kernels.cuda.rows import Rows
from gpuscale._kernels.cuda.screen import candidates
from gpuscale._kernels.metrics import Metric
from tests import oracle
from tests.cuda.helpers import on_host

X, QUERIES = oracle.make("normal", 2000, 4, 12, "float32")


def warm(emulator, call, *arguments, **options):
    """The result and the Activity of a second call."""
    call(*arguments, **options)
    with emulator.counting() as counted:
        return call(*arguments, **options), counted


@pytest.mark.parametrize(
    ("metric", "k", "n_rows", "launches"),
    [
        ("euclidean", 32, 2000, 6),
        ("inner_product", 3, 2000, 7),
        ("manhattan", 3, 2000, 6),
        ("cosine", 32, 40_000, 8),  # the most: so many groups are first narrowed to runs
    ],
)
def test_kneighbors_waits_once(cupy, emulator, metric, k, n_rows, launches):
    rows = np.random.default_rng(0).standard_normal((n_rows, 12), "float32")
    model = gs.NearestNeighbors(n_neighbors=k, metric=metric).fit(cupy.asarray(rows))
    found, counted = warm(emulator, model.kneighbors, cupy.asarray(QUERIES))
    assert (len(counted.launches), len(counted.waits)) == (launches, 1)
    assert (counted.copies, counted.memory_queries) == (["download"], [])
    assert_array_equal(found[1].get(), oracle.nearest(QUERIES, rows, k, metric)[1])


@pytest.mark.parametrize(
    ("method", "weights", "n_classes", "launches"),
    [("predict", "uniform", 3, 8), ("predict", "distance", 500, 9)],
)
def test_predict_waits_once_and_uploads_nothing(cupy, emulator, method, weights, n_classes, launches):
    y, queries = np.arange(len(X)) % n_classes * 7, np.r_[QUERIES, X[:1]]
    model = gs.KNeighborsClassifier(12, weights=weights)
    expected = on_host(lambda: getattr(model.fit(X, y), method)(queries))
    found, counted = warm(emulator, getattr(model.fit(cupy.asarray(X), y), method), cupy.asarray(queries))
    assert (len(counted.launches), len(counted.waits), counted.copies) == (launches, 1, ["download"])
    assert_array_equal(found.get(), expected)
    model.classes_[:] += 1
    assert_array_equal(model.predict(cupy.asarray(queries)).get(), expected + 1)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
@pytest.mark.parametrize(("value", "fault"), [(np.nan, "NaN"), (-np.inf, "infinity"), (2e300, "beyond")])
def test_the_one_wait_still_refuses_bad_queries(cupy, metric, value, fault):
    model, queries = gs.NearestNeighbors(metric=metric).fit(cupy.asarray(X)), QUERIES.astype(float)
    queries[2, 11] = value
    with pytest.raises(ValueError, match=f"{fault}.*column 11"):
        model.kneighbors(cupy.asarray(queries))


def test_a_search_asks_again_what_is_free_once_memory_runs_out(cupy, emulator):
    model = gs.NearestNeighbors().fit(cupy.asarray(X))
    model.kneighbors(queries := cupy.asarray(QUERIES))
    allocate, refusals = cupy.cuda.get_allocator(), [cupy.cuda.memory.OutOfMemoryError(1, 1)]

    def refuse_once(size):
        if refusals:
            raise refusals.pop()
        return allocate(size)

    with cupy.cuda.using_allocator(refuse_once), emulator.counting() as counted:
        rows = model.kneighbors(queries)[1]
    assert len(counted.memory_queries) == 1
    assert_array_equal(rows.get(), oracle.nearest(QUERIES, X, 5)[1])


def test_few_rows_get_an_exact_distance(cupy, monkeypatch):
    rows, queries = oracle.make("normal", 4000, 16, 128, "float32")
    model = gs.NearestNeighbors(n_neighbors=10).fit(cupy.asarray(rows))
    model.kneighbors(cupy.asarray(queries))
    launch, measured = launcher.launch, []

    def watched(kernel, programs, *arguments, **options):
        named = dict(zip(kernel.arg_names, arguments, strict=False))
        if "fewest" in named:  # the rows that it measures are listed in `labels`
            named["labels"].fill(-1)
            measured.append(named["labels"])
        launch(kernel, programs, *arguments, **options)

    monkeypatch.setattr(launcher, "launch", watched)
    model.kneighbors(cupy.asarray(queries))
    assert [(each.get() >= 0).sum(axis=1).tolist() for each in measured] == [[18] * 16]


@pytest.mark.parametrize("kernels", ["tuned", "portable"])
def test_a_few_queries_sort_few_distances(cupy, monkeypatch, kernels):
    rows, sorted_widths, argsort = oracle.make("normal", 9001, 1, 12, "float32")[0], [0], cupy.argsort

    def watched(values, *arguments, **options):
        sorted_widths.append(values.shape[-1])
        return argsort(values, *arguments, **options)

    monkeypatch.setattr(cupy, "argsort", watched)
    with gs.config_context(kernels=kernels):
        found = gs.knn(cupy.asarray(rows), cupy.asarray(np.r_[QUERIES[1:], rows[-1:]]), 3)[1]
    assert 0 < max(sorted_widths) < 160 if kernels == "portable" else sorted_widths == [0]
    assert_array_equal(found.get(), oracle.nearest(np.r_[QUERIES[1:], rows[-1:]], rows, 3)[1])


@pytest.mark.parametrize("n_features", [1536, 3072])
def test_wide_gaussian_queries_seldom_escalate(cupy, n_features):
    """The bounds' error is measured on a few rows, and the best scores of a million are simulated."""
    (rows, queries), metric = oracle.make("normal", 64, 2, n_features, "float32"), Metric.named("euclidean")
    bounder = ProductBounder(Rows(cupy.asarray(rows), None), metric, 8.0)
    found = gaps(bounder.bounds(Rows(cupy.asarray(queries), None), 16), rows, queries, metric)
    error = found.max() * (oracle.distances(queries, rows, "sqeuclidean") / 2).max()
    shares = np.random.default_rng(0).exponential(size=(2000, 64)).cumsum(axis=1) / 1e6

    def escalating(count):
        kth, left_out = ncx2.ppf(shares[:, [9, count]].T, n_features, n_features) / 2
        return np.mean(left_out - error <= kth)

    count = candidates(10, bounder.slack)
    print(f"{escalating(count):.1%} escalate with {count} groups, and {escalating(18):.1%} with 18")
    assert count <= 40 and escalating(count) <= 0.02 < escalating(18)


def dominant_column(n_rows, n_queries):
    rows, queries = oracle.make("normal", n_rows, n_queries, 16, "float32")
    for each in (rows, queries):
        each[:, 0] = np.sign(each[:, 0]) * 1e4
    return rows, queries


@pytest.mark.parametrize("data", ["tight clusters", "dominant column"])
def test_a_product_that_keeps_failing_is_skipped(cupy, emulator, data):
    rows, queries = (
        oracle.make(data, 2400, 16, 16, "float32") if "tight" in data else dominant_column(2400, 16)
    )
    asked, model = cupy.asarray(queries), gs.NearestNeighbors(n_neighbors=3)
    model.fit(cupy.asarray(rows)).kneighbors(asked)
    model.fit(cupy.asarray(rows))
    batches = []
    for _ in range(2):
        with emulator.counting() as counted:
            found = model.kneighbors(asked)[1]
        assert_array_equal(found.get(), oracle.nearest(queries, rows, 3)[1])
        batches.append((counted.launches.count("_product_bounds"), len(counted.launches), len(counted.waits)))
    assert batches[0][0] == 2 and batches[1] == (0, 6, 1)


def test_a_skipped_step_gets_another_chance():
    history, firsts = History(3), []
    history.record(0, 100, 0)
    for _ in range(34):
        history.start_batch()
        firsts.append(history.first)
        history.record(history.first, 100, 100)
    assert firsts == [1] * 31 + [0] * 3


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_a_filter_that_hides_the_nearest_tenth_needs_no_second_attempt(cupy, emulator, metric):
    groups = np.arange(len(X)) % 10
    rows = (X + 20 * np.eye(12)[groups]).astype("float32")
    model = gs.NearestNeighbors(metric=metric).fit(cupy.asarray(rows))
    options = {"groups": groups, "query_groups": groups[:4], "match": "different"}
    found, counted = warm(emulator, model.kneighbors, cupy.asarray(rows[:4]), **options)
    assert counted.launches.count("_answer") == 1
    table = np.where(groups == groups[:4, None], np.inf, oracle.distances(rows[:4], rows, metric))
    assert_array_equal(found[1].get(), np.argsort(table, axis=1, kind="stable")[:, :5])
