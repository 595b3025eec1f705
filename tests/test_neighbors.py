"""The neighbours estimators: predictions, results' forms, and the cases that others get wrong."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neighbors

import gpuscale as gs
from tests import oracle

quick = pytest.mark.backends(keep=lambda backend: not backend.slow)
not_jax = pytest.mark.backends(keep=lambda backend: backend.name != "jax")


def column(backend, values, dtype="float64"):
    return backend.array(np.array(values)[:, None], dtype)


@quick
@pytest.mark.parametrize("weights", ["uniform", "distance", lambda distances: 1 / (1 + distances)])
@pytest.mark.parametrize("outputs", [(), (2,)])
@pytest.mark.parametrize("kind", ["KNeighbors", "RadiusNeighbors"])
def test_predictions_are_scikit_learns(backend, kind, outputs, weights):
    X, queries = oracle.make("normal", 300, 25, 3)
    queries[0] = X[0]
    rng, size = np.random.default_rng(0), 4 if kind == "KNeighbors" else 1.9
    for role, y in [
        ("Classifier", 3 * rng.integers(20, size=(300, *outputs))),
        ("Regressor", rng.random((300, *outputs))),
    ]:
        theirs = getattr(neighbors, kind + role)(size, weights=weights, algorithm="kd_tree").fit(X, y)
        ours = getattr(gs, kind + role)(size, weights=weights).fit(backend.array(X), backend.array(y))
        assert_allclose(
            backend.host(ours.predict(backend.array(queries))), theirs.predict(queries), rtol=1e-13
        )
        if role == "Classifier":
            found, wanted = ours.predict_proba(backend.array(queries)), theirs.predict_proba(queries)
            for a, b in zip(found, wanted, strict=True) if outputs else [(found, wanted)]:
                assert_allclose(backend.host(a), b, rtol=8 * np.finfo(backend.host(a).dtype).eps)
        if role == "Regressor" or not outputs:
            assert_allclose(
                ours.score(backend.array(queries), y[:25]), theirs.score(queries, y[:25]), rtol=1e-12
            )


@not_jax
@pytest.mark.parametrize("n_classes", [3, 40])
def test_a_tied_vote_goes_to_the_smallest_label(backend, n_classes):
    y = np.r_[2, 1, np.arange(n_classes)]
    model = gs.KNeighborsClassifier(2).fit(column(backend, np.arange(len(y))), y)
    assert backend.host(model.predict(column(backend, [0]))).tolist() == [1]


def test_host_labels_and_strings(backend):
    X = column(backend, [0, 1, 10])
    predicted = gs.KNeighborsClassifier(1).fit(X, ["b", "b", "a"]).predict(X)
    assert type(predicted) is np.ndarray and predicted.tolist() == ["b", "b", "a"]
    assert backend.host(gs.KNeighborsClassifier(1).fit(X, [True, True, False]).predict(X)).tolist() == [
        1,
        1,
        0,
    ]


@quick
def test_softmax_does_not_overflow(backend):
    X = backend.array([[200, 0], [199, 0], [0, 1]], "float16")
    model = gs.KNeighborsClassifier(3, metric="inner_product", weights="softmax", temperature=200).fit(
        X, [0, 1, 2]
    )
    shares = np.exp([0.0, -1, -200])
    assert_allclose(
        backend.host(model.predict_proba(X[:1, :]))[0], shares / shares.sum(), rtol=1e-6, atol=1e-40
    )
    assert backend.host(model.set_params(temperature=0.01).predict_proba(X[:1, :])).tolist() == [[1, 0, 0]]


@quick
@pytest.mark.parametrize(
    "make",
    [
        lambda **given: gs.KNeighborsRegressor(3, **given),
        lambda **given: gs.RadiusNeighborsRegressor(2.0, **given),
    ],
)
def test_vote_weight_multiplies_votes(backend, make):
    X, y = column(backend, [0, 1, 2, 50]), [10.0, 20.0, 40.0, 0.0]
    assert backend.host(make().fit(X, y, vote_weight=[2, 1, 1, 9]).predict(X[:1, :])).tolist() == [20]
    # A row of weight 0 does not take the vote by being at distance 0.
    assert backend.host(make(weights="distance").fit(X, y, [0, 1, 2, 9]).predict(X[:1, :])).tolist() == [30]


def test_score_by_k_searches_once():
    X, queries = oracle.make("normal", 400, 90, 4)
    y, truth = (X[:, 0] > 0).astype(int), (queries[:, 0] > 0).astype(int)
    model = gs.KNeighborsClassifier().fit(X, y)
    with gs.record_kernels() as ran:
        scores = model.score_by_k(queries, truth, [1, 7, 30])
    assert [primitive for primitive, _ in ran].count("search") == 1
    assert scores == {k: gs.KNeighborsClassifier(k).fit(X, y).score(queries, truth) for k in (1, 7, 30)}


@not_jax
def test_close_points_far_from_the_origin(backend):
    distances, _ = gs.knn(column(backend, 20000 + np.arange(300), "float32"), None, 1)
    assert set(backend.host(distances).ravel()) == {1}
    X = np.random.default_rng(0).standard_normal((500, 20))
    X[:, 3] += 1.7e9
    assert_array_equal(
        backend.host(gs.knn(backend.array(X), backend.array(X[:9]), 5)[1]), oracle.nearest(X[:9], X, 5)[1]
    )


@quick
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation", "manhattan"])
def test_a_copy_is_at_distance_zero(backend, metric):
    X, _ = oracle.make("far from the origin", 300, 0, 40, "float32")
    X, y = backend.array(X), np.linspace(0, 1, 300)
    assert_array_equal(
        backend.host(gs.KNeighborsRegressor(weights="distance", metric=metric).fit(X, y).predict(X)), y
    )
    _, rows, distances = gs.NearestNeighbors(radius=0, metric=metric).fit(X).radius_neighbors_flat(X)
    assert backend.host(rows).tolist() == list(range(300)) and not backend.host(distances).any()


@not_jax
def test_a_row_is_never_its_own_neighbour(backend):
    model = gs.NearestNeighbors(radius=0).fit(column(backend, [0, 0, 0, 5, 9]))
    assert backend.host(model.kneighbors(n_neighbors=1)[1]).ravel().tolist() == [1, 0, 0, 4, 3]
    assert backend.host(model.kneighbors(n_neighbors=2)[1])[:3].tolist() == [[1, 2], [0, 2], [0, 1]]
    found = model.radius_neighbors(return_distance=False)
    assert [backend.host(each).tolist() for each in found] == [[1, 2], [0, 2], [0, 1], [], []]


@not_jax
@pytest.mark.parametrize(
    ("rows", "query", "dtype", "settings", "order", "distances"),
    [
        ([[250]], [10], "uint8", {}, [0], [240]),
        (
            [[1, 3e-4], [1, 2e-4], [1, 1e-4]],
            [1, 0],
            "float32",
            {"metric": "cosine"},
            [2, 1, 0],
            [5e-9, 2e-8, 4.5e-8],
        ),
        (
            [[0, 0], [-1, 0], [0, 3], [2, 0]],
            [1, 0],
            "float32",
            {"metric": "cosine"},
            [3, 0, 2, 1],
            [0, 1, 1, 2],
        ),
        ([[1, 2], [0, 0]], [0, 0], "float32", {"metric": "cosine"}, [0, 1], [1, 1]),
        (
            [[3000], [2000], [1000]],
            [0],
            "float32",
            {"metric": "minkowski", "p": 100},
            [2, 1, 0],
            [1000, 2000, 3000],
        ),
        ([[3e200, 4e200], [1e200, 0]], [0, 0], "float64", {}, [1, 0], [1e200, 5e200]),
        ([[3e-200, 4e-200], [1e-200, 0]], [0, 0], "float64", {}, [1, 0], [1e-200, 5e-200]),
    ],
)
def test_distances_that_others_get_wrong(backend, rows, query, dtype, settings, order, distances):
    model = gs.NearestNeighbors(len(rows), **settings).fit(backend.array(rows, dtype))
    found = model.kneighbors(backend.array([query], dtype))
    assert backend.host(found[1]).tolist() == [order]
    assert_allclose(backend.host(found[0])[0], distances, rtol=3e-7)


@not_jax
@pytest.mark.parametrize("metric", ["cosine", "correlation"])
def test_zero_rows_among_many(backend, metric):
    from tests.test_search import check_nearest

    X, queries = oracle.make("normal", 600, 6, 4)
    X, queries = abs(X) * [1, 2, 3, 9], -abs(queries) * [1, 2, 3, 9]  # most rows are over 1 away
    X[[5, 300]] = queries[0] = 0
    check_nearest(backend, X, queries, 4, metric)
    table = backend.host(
        gs.pairwise_distances(backend.array(queries, "float32"), backend.array(X, "float32"), metric)
    )
    assert (table[0] == 1).all() and (table[:, 5] == 1).all()


@quick
def test_layouts_and_other_backends(backend):
    X, queries = oracle.make("normal", 400, 10, 12, "float32")
    rows = oracle.nearest(queries, X, 3)[1]
    wide = backend.array(np.repeat(X, 2, axis=1))
    for variant in (backend.array(X.T.copy()).T, wide[:, ::2], X[::-1].copy()[::-1]):
        model = gs.NearestNeighbors(3, copy=False).fit(variant)
        assert_array_equal(backend.host(model.kneighbors(backend.array(queries.T.copy()).T)[1]), rows)
        assert type(model.kneighbors(queries)[1]) is np.ndarray


@not_jax
@pytest.mark.parametrize(
    "metric", ["euclidean", "sqeuclidean", "cosine", "correlation", "manhattan", "inner_product"]
)
@pytest.mark.parametrize("kind", ["far from the origin", "tight clusters", "duplicates"])
def test_pairwise_distances(backend, kind, metric):
    X, _ = oracle.make(kind, 70 if backend.slow else 333, 0, 65, "float32")
    found = backend.host(gs.pairwise_distances(backend.array(X), metric=metric))
    exact = oracle.distances(X, X, metric) * (-1 if metric == "inner_product" else 1)
    assert found.dtype == np.float32
    assert_allclose(found, exact, rtol=2**-23)
    assert_array_equal(found, found.T)
    with gs.config_context(kernels="portable"):
        assert_array_equal(found, gs.pairwise_distances(X, metric=metric))


def test_precomputed(backend):
    X, queries = oracle.make("ties", 60, 5, 3)
    model = gs.NearestNeighbors(4, metric="precomputed").fit(
        backend.array(oracle.distances(X, X, "manhattan"))
    )
    found = model.kneighbors(backend.array(oracle.distances(queries, X, "manhattan")), return_distance=False)
    assert_array_equal(backend.host(found), oracle.nearest(queries, X, 4, "manhattan")[1])


@pytest.mark.parametrize(
    ("settings", "queries", "message"),
    [
        ({}, [[0, np.nan]], r"NaN.*column 1"),
        ({}, [[np.inf, 0]], r"infinity.*column 0"),
        ({}, [[1e200, 0]], "beyond 1e\\+150"),
        ({"metric": "haversine"}, [[48, 170]], "beyond 64 radians"),
        ({}, [[0, 0, 0]], "has 3 features"),
        ({"n_neighbors": 9}, [[0, 0]], "n_neighbors = 9, n_samples_fit = 8"),
        ({"metric": "nearness"}, [[0, 0]], "nearness"),
        ({"metric": "inner_product", "weights": "distance"}, [[0, 0]], "softmax"),
    ],
)
@quick
def test_errors_name_the_cause(backend, settings, queries, message):
    with pytest.raises(ValueError, match=message):
        model = gs.KNeighborsClassifier(**settings).fit(backend.array(np.eye(8, 2)), np.arange(8))
        model.predict(backend.array(queries, "float64"))


def test_an_output_too_large_is_refused_with_its_size():
    X = np.random.default_rng(0).random((400_000, 1), np.float32)
    with pytest.raises(MemoryError, match=r"596\.0 GiB"):
        gs.pairwise_distances(X)
    model = gs.NearestNeighbors().fit(X)
    with pytest.raises(MemoryError, match=r"1,788\.1 GiB"):
        model.kneighbors(X, len(X))
    with pytest.raises(MemoryError, match="within this radius would take"):
        model.radius_neighbors(X, 1.0)


def test_precision_switches_change_nothing():
    jax, torch = pytest.importorskip("jax"), pytest.importorskip("torch")

    X, queries = oracle.make("shell", 900, 10, 32, "float32")
    rows = oracle.nearest(queries, X, 5)[1]
    torch.set_float32_matmul_precision("medium")
    try:
        with (
            gs.config_context(kernels="portable"),
            torch.autocast("cpu"),
            jax.default_matmul_precision("bfloat16"),
        ):
            for convert in (torch.asarray, jax.numpy.asarray):
                distances, found = gs.knn(convert(X), convert(queries), 5)
                assert_array_equal(np.asarray(found), rows)
                assert np.asarray(distances).dtype == np.float32
    finally:
        torch.set_float32_matmul_precision("highest")


def test_a_warning_points_at_the_callers_line():
    with pytest.warns(UserWarning) as caught:
        gs.RadiusNeighborsRegressor(0.1).fit([[0.0]], [1.0]).predict([[5.0]])
        gs.KNeighborsClassifier(1).fit([[0.0]], [[1]])
    assert [each.filename for each in caught] == [__file__] * 2
