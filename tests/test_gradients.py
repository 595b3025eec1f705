"""Distances carry gradients in torch and JAX."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import gpuscale as gs
from gpuscale._kernels.metrics import Metric
from gpuscale._search.gradients import gradient
from tests.optional import da, jax, jnp

torch = pytest.importorskip("torch")

WEIGHTS = np.array([0.5, 2.0, 1.0])
DIFFERENTIABLE = {
    **{name: (name, {}) for name in ("euclidean", "sqeuclidean", "manhattan", "chebyshev", "cosine")},
    **{name: (name, {}) for name in ("correlation", "inner_product", "haversine", "minkowski", "canberra")},
    **{name: (name, {}) for name in ("braycurtis", "nan_euclidean")},
    "seuclidean": ("seuclidean", {"V": WEIGHTS}),
    "mahalanobis": ("mahalanobis", {"VI": np.diag(WEIGHTS) + 0.2}),
    "weighted": ("minkowski", {"w": WEIGHTS}),
}
every_metric = pytest.mark.parametrize(("metric", "parameters"), DIFFERENTIABLE.values(), ids=DIFFERENTIABLE)


def normal(*shape, seed=0, dtype="float64"):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def leaf(values):
    return torch.tensor(values, requires_grad=True)


def gradients(function, *arrays):
    """Of a fixed mixture of the function's results."""
    leaves = list(map(leaf, arrays))
    found = function(*leaves)
    found.backward(torch.tensor(normal(*found.shape, seed=9)).to(found.dtype))
    return [each.grad.numpy() for each in leaves]


def by_formula(X, queries):
    return (queries[..., :, None, :].double() - X[..., None, :, :].double()).norm(dim=-1)


@every_metric
def test_gradcheck(metric, parameters):
    width = 2 if metric == "haversine" else 3

    def both(X, queries):
        nearest = gs.knn(X, queries, 2, metric=metric, p=3, metric_params=parameters)[0]
        return nearest, gs.pairwise_distances(queries, X, metric, p=3, **parameters)

    assert torch.autograd.gradcheck(both, (leaf(normal(4, width)), leaf(normal(2, width, seed=1))))


@pytest.mark.parametrize(
    ("rows", "asked"), [((2,), (2,)), ((2, 1), (2,)), ((), (2,)), ((2,), ()), ((2,), None)]
)
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_gradcheck_of_batches(rows, asked, metric):
    def both(X, queries=None):
        return gs.knn(X, queries, 2, metric=metric)[0], gs.pairwise_distances(X, queries, metric)

    inputs = [normal(*rows, 4, 3), *([] if asked is None else [normal(*asked, 3, 3, seed=1)])]
    assert torch.autograd.gradcheck(both, tuple(map(leaf, inputs)), fast_mode=True)


def test_precomputed_distances_pass_their_gradient_back():
    def both(table):
        return gs.knn(table, k=2, metric="precomputed")[0], gs.pairwise_distances(table, None, "precomputed")

    for shape in ((4, 4), (2, 3, 3)):
        assert torch.autograd.gradcheck(both, leaf(1 + abs(normal(*shape))), fast_mode=True)


@every_metric
def test_at_distance_zero_the_gradient_is_zero(metric, parameters):
    X = normal(3, 2 if metric == "haversine" else 3, dtype="float32")
    options = {"metric": metric, "p": 0.5}
    found = [
        *gradients(lambda a, b: gs.knn(a, b, 1, **options, metric_params=parameters)[0], X, X),
        *gradients(lambda a: gs.pairwise_distances(a, **options, **parameters).diagonal(), X),
    ]
    assert all(each.any() == (metric == "inner_product") and np.isfinite(each).all() for each in found)


def test_a_row_without_a_direction_has_no_gradient():
    by_rows, by_queries = gradients(
        lambda a, b: gs.pairwise_distances(a, b, "cosine"), np.zeros((2, 3)), normal(2, 3)
    )
    assert not by_rows.any() and abs(by_queries).max() < 1e-15


@pytest.mark.parametrize("metric", ["hamming", "jaccard", lambda a, b: abs(a - b).sum()])
def test_a_metric_without_a_derivative_raises_when_one_is_asked_for(metric):
    X = leaf((normal(5, 3) > 0) * 1.0)
    for distances in (gs.knn(X, k=2, metric=metric)[0], gs.pairwise_distances(X, metric=metric)):
        with pytest.raises(TypeError, match="has no derivative"):
            distances.sum().backward()


def test_a_sparse_tensor_is_refused_its_gradient():
    with pytest.raises(TypeError, match="sparse tensor"):
        gs.knn(leaf(normal(5, 3)).to_sparse(), k=2)[0].sum().backward()


def test_a_second_derivative_is_refused_and_never_zero():
    X = leaf(normal(5, 3))
    (first,) = torch.autograd.grad(gs.knn(X, k=2)[0].sum(), X, create_graph=True)
    with pytest.raises(NotImplementedError, match="second derivative"):
        first.square().sum().backward()
    with pytest.raises(NotImplementedError, match="reverse mode"):
        torch.func.jvp(gs.pairwise_distances, (X,), (X,))


@pytest.mark.backends(keep=lambda backend: backend.name.startswith("torch"))
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_values_and_indices_are_the_exact_ones(backend, dtype):
    X = backend.array(normal(30, 3), dtype)
    distances, rows = gs.knn(followed := X.clone().requires_grad_(), k=3)
    assert all(map(torch.equal, (distances, rows), gs.knn(X, k=3))) and not rows.requires_grad
    distances.sum().backward()
    plain = X.double().requires_grad_()
    by_formula(plain, plain).gather(1, rows).sum().backward()
    assert followed.grad.dtype == X.dtype
    assert_allclose(followed.grad.double().cpu(), plain.grad.cpu(), atol=8 * torch.finfo(X.dtype).eps)


@pytest.mark.parametrize("size", [1.0, 1e-160, 1e160])
@pytest.mark.parametrize("working_memory", [None, 0.002])
def test_close_rows_far_from_the_origin_keep_their_gradient(size, working_memory):
    centres = 1e6 * normal(2, 3)
    X, queries = (
        centres[[0, 1] * 6] + 1e-3 * normal(12, 3),
        centres[[0, 1, 1] * 3] + 1e-3 * normal(9, 3, seed=1),
    )
    size = 2.0 ** round(np.log2(size))
    for ours, formula in [
        (lambda x, q: gs.pairwise_distances(q, x), by_formula),
        (lambda x, q: gs.knn(x, q, 8)[0], lambda x, q: by_formula(x, q).sort().values[:, :8]),
    ]:
        with gs.config_context(working_memory=working_memory):
            found = gradients(ours, X * size, queries * size)
        for each, expected in zip(found, gradients(formula, X, queries), strict=True):
            assert_allclose(each, expected, atol=1e-10)


def test_the_backward_pass_keeps_to_the_budget():
    X, queries = leaf(normal(4000, 64, dtype="float32")), leaf(normal(200, 64, dtype="float32"))
    with gs.config_context(working_memory=1):
        losses = [gs.knn(X, queries, 50)[0].sum(), gs.pairwise_distances(queries, X, "cosine").sum()]
    for loss in losses:
        tracemalloc.start()
        loss.backward()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert 0 < peak - X.nbytes - queries.nbytes < 2**20


def test_results_may_be_changed_in_place_but_inputs_may_not():
    X = leaf(normal(5, 3))
    gs.pairwise_distances(X).fill_diagonal_(torch.inf).min(dim=1).values.sum().backward()
    assert_allclose(X.grad, torch.autograd.grad(gs.knn(X, k=1)[0].sum(), X)[0], atol=1e-14)
    bank = X.detach().clone()
    distances = gs.knn(bank, X, 2)[0]
    bank += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        distances.sum().backward()


@pytest.mark.parametrize(
    "kind", [np.asarray, torch.tensor, scipy.sparse.csr_array, lambda X: da.from_array(X, 100)]
)
def test_kneighbors_has_a_gradient_whatever_holds_the_rows(kind):
    X, queries, groups = normal(300, 256), normal(4, 256, seed=1), np.arange(303) % 2
    more = queries[:3] + 0.1
    filters = {"groups": groups, "query_groups": [0, 1, 0, 1], "match": "same"}
    (expected,) = gradients(lambda q: gs.knn(np.concat([X, more]), q, 3, **filters)[0], queries)
    model = gs.NearestNeighbors(n_neighbors=3).fit(kind(X)).add(more)
    (found,) = gradients(lambda q: model.kneighbors(q, **filters)[0], queries)
    assert_allclose(found, expected, rtol=1e-13)
    assert not model.kneighbors(leaf(queries), return_distance=False).requires_grad
    assert model.kneighbors_graph(leaf(queries), mode="distance").nnz == 12


def test_no_queries_give_a_gradient_of_zero():
    by_rows, by_queries = gradients(lambda x, q: gs.knn(x, q, 2)[0], normal(4, 3), normal(0, 3))
    assert_array_equal(by_rows, np.zeros((4, 3)), strict=True)
    assert by_queries.shape == (0, 3)


def test_torch_func():
    X, queries = torch.tensor(normal(3, 6, 2)), torch.tensor(normal(4, 2, seed=1))
    for ours, formula in [
        (lambda x, q: gs.pairwise_distances(q, x), by_formula),
        (lambda x, q: gs.knn(x, q, 2)[0], lambda x, q: by_formula(x, q).sort().values[..., :2]),
    ]:
        for transform in (
            lambda f: torch.vmap(torch.func.grad(lambda x, q: f(x, q).sum(), (0, 1)), (0, None)),
            lambda f: torch.func.grad(lambda x, q: torch.vmap(f, (1, None))(x, q).square().sum(), (0, 1)),
            lambda f: torch.func.jacrev(f, (0, 1)),
        ):
            for found, expected in zip(
                transform(ours)(X, queries), transform(formula)(X, queries), strict=True
            ):
                assert_allclose(found, expected, atol=1e-13)


@pytest.mark.parametrize(
    ("kernels", "dtype"), [("tuned", "float32"), ("tuned", "float64"), ("portable", "float32")]
)
def test_jax_gives_the_gradients_that_torch_does(kernels, dtype):
    X, queries = normal(2, 6, 3, dtype=dtype), normal(4, 3, seed=1, dtype=dtype)
    model = gs.NearestNeighbors(n_neighbors=2).fit(X[0])

    def loss(x, q):
        nearest = gs.knn(x, q, 2)[0].sum() + gs.knn(x, k=1, metric="cosine")[0].sum()
        return nearest + (gs.pairwise_distances(q, x) ** 2).sum() + model.kneighbors(q)[0].sum()

    each = [torch.func.grad(loss, (0, 1))(torch.tensor(x), torch.tensor(queries)) for x in X]
    expected = np.stack([by_rows for by_rows, _ in each]), np.stack([by_queries for _, by_queries in each])
    tolerance = {"atol": 200 * np.finfo(dtype).eps}
    with gs.config_context(kernels=kernels), jax.enable_x64(dtype == "float64"):
        X, queries = jnp.asarray(X), jnp.asarray(queries)
        slopes = jax.grad(loss, (0, 1))
        ways = [(jax.jit(jax.vmap(slopes, (0, None)))(X, queries), expected)]
        if kernels == "tuned":
            ways.append((slopes(X[0], queries), each[0]))
            summed = jax.grad(lambda x, q: jax.vmap(loss, (0, None))(x, q).sum(), (0, 1))
            ways.append((jax.jit(summed)(X, queries), (expected[0], expected[1].sum(axis=0))))
        for found, right in ways:
            assert found[0].dtype == dtype
            assert_allclose(found[0], right[0], **tolerance)
            assert_allclose(found[1], right[1], **tolerance)


def test_a_triplet_loss_on_mined_negatives_trains_an_embedding():
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(400) % 4
    X = 3 * torch.randn(
        400, 12, generator=generator
    )  # the classes differ in two features, and the rest is noise
    X[:, :2] = torch.tensor([[1.0, 1], [1, -1], [-1, 1], [-1, -1]])[labels] + X[:, :2] / 10
    weights = (torch.randn(12, 4, generator=generator) / 4).requires_grad_()

    def accuracy():
        embedded = (X @ weights).detach()
        return gs.KNeighborsClassifier().fit(embedded[:300], labels[:300]).score(embedded[300:], labels[300:])

    before = accuracy()
    for step in range(60):
        batch = slice(step % 3 * 100, step % 3 * 100 + 100)
        embedded, own = X[batch] @ weights, labels[batch]
        positive = gs.knn(embedded, k=3, groups=own, match="same")[0]
        negative = gs.knn(embedded, k=3, groups=own, match="different")[0]
        (slope,) = torch.autograd.grad(torch.relu(positive - negative + 1).mean(), weights)
        weights = (weights - 0.1 * slope).detach().requires_grad_()
    assert before < 0.5 and accuracy() > 0.95


@pytest.mark.backends(keep=lambda backend: backend.name in ("cupy-cuda", "torch", "strict"))
def test_the_backward_pass_on_the_arrays_that_a_device_lends(backend):
    X, queries, metric = normal(2, 6, 3), normal(4, 3, seed=1), Metric.named("cosine")
    queries[0] = X[0, 0] + 1e-9  # too close for a matrix product
    for rows in (None, gs.knn(X, queries, 2)[1]):
        weights = normal(2, 4, 6 if rows is None else 2)
        for own, other, is_query in ((X, queries, False), (queries, X, True)):
            given = [None if each is None else backend.array(each) for each in (own, other, weights, rows)]
            found = backend.host(gradient(metric, *given[:2], is_query, *given[2:]))
            assert_allclose(found, gradient(metric, own, other, is_query, weights, rows), atol=1e-13)
