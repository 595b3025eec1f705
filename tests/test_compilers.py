"""Search under jit, vmap and torch.compile, and estimators that end a graph cleanly."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuscale as gs
from gpuscale._arrays.eager import eagerly
from gpuscale._kernels import dispatch
from tests.optional import jax, jnp, torch

RANDOM = np.random.default_rng(0)
X, QUERIES = (RANDOM.standard_normal(shape).astype(np.float32) for shape in ((3, 20, 4), (3, 5, 4)))
MASK, GROUPS = RANDOM.random((3, 20)) < 0.8, np.arange(20) % 3


def everything(X, queries, mask, groups):
    return (
        *gs.knn(X, queries, 2, metric="cosine", mask=mask),
        *gs.knn(X, k=3, groups=groups, match="different"),
        gs.pairwise_distances(queries, X, "minkowski", p=1),
    )


def assert_same(found, expected):
    for each, right in zip(found, expected, strict=True):
        assert_array_equal(each, right)


@pytest.fixture
def families(monkeypatch):
    """The kernel families that the batched search has run on, in any thread."""
    seen = set()
    monkeypatch.setattr(
        dispatch, "note", lambda name, family: name == "nearest_in_segments" and seen.add(family)
    )
    with gs.config_context(kernels="tuned"):
        yield seen


def test_jax_jit_and_vmap(families):
    expected, given = everything(X, QUERIES, MASK, GROUPS), list(map(jnp.asarray, (X, QUERIES, MASK, GROUPS)))
    mapped = jax.vmap(everything, (0, 0, 0, None))
    for transformed in (jax.jit(everything), mapped, jax.jit(mapped)):
        families.clear()
        found = transformed(*given)
        assert_same(found, expected)
        assert families == {"cpu"} and [each.dtype for each in found[:2]] == [jnp.float32, jnp.int32]
    text = np.array(list("abc"))[GROUPS]
    over_masks = jax.vmap(lambda mask: everything(X[0], given[1][0], mask, text)[:2])
    assert_same(over_masks(given[2]), gs.knn(X[:1], QUERIES[0], 2, metric="cosine", mask=MASK))


def test_jax_keeps_64_bits_where_it_calls_back_on_another_thread():
    rows = RANDOM.standard_normal((64, 256, 32))  # enough work for JAX to leave it to its own threads
    with gs.config_context(kernels="tuned"), jax.enable_x64(True):
        expected, search = gs.knn(rows, k=3), jax.jit(lambda x: gs.knn(x @ jnp.eye(32), k=3))
        for _ in range(3):
            assert_same(search(jnp.asarray(rows)), expected)


def test_jax_jit_still_checks_shapes_and_values():
    with pytest.raises(ValueError, match="n_neighbors"):
        jax.jit(lambda x: gs.knn(x, k=20)).trace(jnp.asarray(X))
    with pytest.raises(Exception, match="contains NaN"):
        jax.block_until_ready(jax.jit(gs.knn)(jnp.asarray(X * np.nan)))
    jax.effects_barrier()


def test_torch_vmap(families):
    expected, given = (
        everything(X, QUERIES, MASK, GROUPS),
        list(map(torch.tensor, (X, QUERIES, MASK, GROUPS))),
    )
    families.clear()
    assert_same(torch.vmap(everything, (1, 0, 0, None))(given[0].transpose(0, 1), *given[1:]), expected)
    assert families == {"cpu"}
    model = gs.NearestNeighbors().fit(X[0])
    assert_same(torch.vmap(model.kneighbors)(given[1]), gs.knn(X[0], QUERIES))


@pytest.mark.parametrize("mapped", [False, True])
def test_torch_compile_needs_one_graph(families, mapped):
    torch.compiler.reset()
    function = torch.vmap(everything, (0, 0, 0, None)) if mapped else everything
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager", dynamic=not mapped)
    outcomes = []
    for call in (everything, compiled):
        families.clear()
        leaves = [torch.tensor(each, requires_grad=True) for each in (X, QUERIES)]
        found = call(*leaves, torch.tensor(MASK), torch.tensor(GROUPS))
        slopes = torch.autograd.grad(sum(each.sum() for each in found[::2]), leaves)
        outcomes.append([each.detach() for each in (*found, *slopes)])
    torch.testing.assert_close(*outcomes)
    assert families == {"cpu"}


def test_the_operator_keeps_to_what_it_tells_the_compiler():
    from gpuscale._neighbors import compiled  # noqa: F401

    rows, variances = torch.tensor(X, requires_grad=True), torch.ones(4, dtype=torch.float64)
    for arguments in [
        (rows, None, None, None, None, variances, "V", "seuclidean", 2.0, 2, None, None),
        (torch.ones(2, 2), None, None, None, None, None, "", "precomputed", 2.0, 0, None, None),
    ]:
        checks = ("test_schema", "test_autograd_registration", "test_faketensor")
        torch.library.opcheck(torch.ops.gpuscale.distances.default, arguments, test_utils=checks)


def test_export_make_fx_and_meta():
    from torch.fx.experimental.proxy_tensor import make_fx

    class Graph(torch.nn.Module):
        def forward(self, x):
            return gs.knn(x, k=2, metric="minkowski", metric_params={"w": [1, 2, 3, 0.1]})

    first, second = torch.tensor(X[0]), torch.tensor(X[1])
    for recorded in (torch.export.export(Graph(), (first,)).module(), make_fx(Graph())(first)):
        assert_same(recorded(second), Graph()(second))
    assert_same(torch.jit.trace(Graph(), first)(second), Graph()(second))
    with pytest.raises(TypeError, match="can be recorded"):
        make_fx(lambda x: gs.NearestNeighbors().fit(X[0]).kneighbors(x))(first)
    assert gs.pairwise_distances(torch.empty(2, 7, 3, device="meta")).shape == (2, 7, 7)


def test_estimators_end_the_graph_and_are_not_entered():
    torch.compiler.reset()
    graphs, labels, scaler, model = [], torch.tensor(GROUPS), gs.StandardScaler(), gs.KNeighborsClassifier(3)

    def step(x):
        x = scaler.fit_transform(x + 1) * 2
        model.fit(x, labels)
        own = gs.knn(x, k=1, metric=lambda a, b: abs(a - b).sum())[0]
        return model.predict_proba(x) + model.kneighbors(x)[0] + own + model.score(x, labels)

    def keep(graph, _):
        graphs.append(graph)
        return graph

    rows = torch.tensor(X[0], requires_grad=True)
    assert torch.equal(torch.compile(step, backend=keep)(rows), step(rows))
    steps = [node.target for graph in graphs for node in graph.graph.nodes if node.op.startswith("call")]
    assert {each.__name__ for each in steps} == {"add", "mul"}


def test_every_method_that_takes_data_is_kept_from_the_compiler():
    missed, wrapper = [], inspect.getfile(eagerly)
    for kind in filter(inspect.isclass, (getattr(gs, name) for name in gs.__all__)):
        for name, method in inspect.getmembers(kind, inspect.isfunction):
            if name[0] == "_" or (name in ("transform", "inverse_transform") and hasattr(kind, "_trace")):
                continue
            method = getattr(inspect.getattr_static(kind, name), "fn", method)
            if "X" in inspect.signature(method).parameters and method.__code__.co_filename != wrapper:
                missed.append(f"{kind.__name__}.{name}")
    assert not missed
