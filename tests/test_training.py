"""Scalers inside torch and JAX programs."""

import copy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuscale as gs
from tests.optional import jax, jnp
from tests.processes import needs_fork

torch = pytest.importorskip("torch")
import gpuscale.torch  # noqa: E402

PRESSURE = (101325 + 300 * np.random.default_rng(0).standard_normal((64, 3))).astype(np.float32)
SCALERS = {
    "standard": gs.StandardScaler,
    "minmax": lambda: gs.MinMaxScaler((-1, 2), clip=True),
    "maxabs": gs.MaxAbsScaler,
    "robust": gs.RobustScaler,
    "normalizer": gs.Normalizer,
}
every_scaler = pytest.mark.parametrize(
    "scaler", [make().fit(PRESSURE) for make in SCALERS.values()], ids=SCALERS
)


def methods(scaler):
    return [getattr(scaler, name) for name in ("transform", "inverse_transform") if hasattr(scaler, name)]


@every_scaler
def test_torch_gradients(scaler):
    X = torch.tensor(PRESSURE[:4], dtype=torch.float64, requires_grad=True)
    for method in methods(scaler):
        assert torch.autograd.gradcheck(method, X, eps=1e-2, atol=1e-10, check_forward_ad=True)
        assert_allclose(torch.vmap(method)(X.detach()), method(X.detach()), rtol=1e-15)


def test_a_zero_row_has_a_finite_gradient():
    X = torch.zeros((1, 3), requires_grad=True)
    gs.normalize(X).sum().backward()
    assert (
        X.grad.isfinite().all()
        and jnp.isfinite(jax.grad(lambda x: gs.normalize(x).sum())(jnp.zeros((1, 3)))).all()
    )


def test_writing_in_place_is_seen_by_autograd():
    X, weight = torch.ones((2, 1)), torch.ones(1, requires_grad=True)
    loss = (X * weight).sum()
    gs.StandardScaler.from_stats(3, 1, copy=False).transform(X)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@every_scaler
def test_jax_transformations(scaler):
    X = jnp.asarray(PRESSURE)
    for method in methods(scaler):
        for transformed in (jax.jit(method), jax.vmap(method), jax.jit(jax.vmap(method))):
            assert transformed(X).dtype == jnp.float32
            assert_allclose(transformed(X), method(PRESSURE), rtol=2**-23, atol=1e-15)
        tensor = torch.tensor(PRESSURE, requires_grad=True)
        method(tensor)[:, 0].sum().backward()
        assert_allclose(
            jax.jit(jax.grad(lambda x, method=method: method(x)[:, 0].sum()))(X), tensor.grad, rtol=1e-6
        )


@every_scaler
def test_torch_compile_needs_one_graph(scaler):
    torch.compiler.reset()
    X, module = torch.tensor(PRESSURE), gpuscale.torch.as_module(scaler)
    for function in (*methods(scaler), module):
        compiled = torch.compile(
            lambda x, function=function: function(x) * 2, fullgraph=True, backend="aot_eager"
        )
        assert_allclose(compiled(X), function(X) * 2, rtol=2**-23)


def test_a_compiled_transform_follows_a_new_fit():
    torch.compiler.reset()
    scaler = gs.StandardScaler().fit([[0.0], [2.0]])
    compiled = torch.compile(lambda x: scaler.transform(x), fullgraph=True, backend="aot_eager")
    assert compiled(torch.tensor([[3.0]])) == 2
    scaler.fit([[0.0], [6.0]])
    assert compiled(torch.tensor([[3.0]])) == 0


@every_scaler
def test_module_keeps_its_precision_and_exports(scaler):
    X, exact = torch.tensor(PRESSURE), scaler.transform(PRESSURE)
    model = torch.nn.Sequential(gpuscale.torch.as_module(scaler))
    for cast in (model.half, model.bfloat16, lambda: model.to("cpu", torch.float16), model.share_memory):
        with torch.autocast("cpu"):
            assert_array_equal(copy.deepcopy(cast())(X), exact)
    for strict in (False, True):
        assert_allclose(torch.export.export(model, (X,), strict=strict).module()(X), exact, rtol=2**-23)
    assert all(
        buffer.is_meta and buffer.dtype == torch.float64 for buffer in model.to("meta", torch.half).buffers()
    )


def test_module_state():
    fitted, X = gs.StandardScaler().fit(PRESSURE), torch.tensor(PRESSURE)
    module = gpuscale.torch.as_module(gs.StandardScaler.from_stats([0] * 3, [1] * 3))
    assert_array_equal(module(X), PRESSURE)
    module.load_state_dict(gpuscale.torch.as_module(fitted).state_dict())
    assert_array_equal(module(X), fitted.transform(PRESSURE))
    assert_allclose(module.inverse(module(X)), PRESSURE, rtol=2**-23)


def layer(scaler):
    return gpuscale.torch.as_module(scaler)


def both_ways(module, X):
    """The output from the kernels, once it is seen to be that of the traced path too."""
    found = module(X)
    assert_array_equal(module(X.clone().requires_grad_()).detach(), found)
    return found.tolist()


@pytest.mark.parametrize("assign", [False, True])
def test_the_state_dict_holds_the_whole_map(assign):
    X = torch.tensor([[1.0, 9.0], [-4.0, 2.0]], dtype=torch.float64)
    module = layer(gs.MinMaxScaler.from_range([0, 0], [1, 1]))
    assert both_ways(module, X) == X.tolist()
    saved = gs.MinMaxScaler.from_range([0, 0], [4, 8], feature_range=(-1, 1), clip=True, feature_axis=0)
    module.load_state_dict(layer(saved).state_dict(), assign=assign)
    assert both_ways(module, X) == [[-0.5, 1], [-1, -0.5]]
    assert both_ways(module.inverse, X * 0) == [[2, 2], [4, 4]]
    assert repr(module) == (
        "ScalerModule(features=2, feature_axis=0, centre=[0, 0], spread=[4, 8], "
        "target=(-1.0, 1.0), clip=(-1.0, 1.0))"
    )
    module.load_state_dict(layer(gs.StandardScaler.from_stats([0, 0], [1, 1])).state_dict(), assign=assign)
    assert both_ways(module, X) == X.tolist()


def test_the_state_dict_holds_the_norm():
    module = layer(gs.Normalizer())
    module.load_state_dict(layer(gs.Normalizer("l1", feature_axis=0)).state_dict())
    assert both_ways(module, torch.tensor([[1.0], [3.0]])) == [[0.25], [0.75]]
    assert repr(module) == "ScalerModule(feature_axis=0, norm='l1')"


def test_a_checkpoint_of_the_first_release_loads():
    """Release 0.1.0 wrote it from MinMaxScaler((-1, 1), clip=True) on [[0, 10], [4, 30]], and l1."""
    blank = gs.MinMaxScaler.from_range([0, 0], [1, 1], feature_range=(-1, 1), clip=True)
    model = torch.nn.Sequential(layer(blank), layer(gs.Normalizer("l1")))
    model.load_state_dict(torch.load(Path(__file__).parent / "saved/0.1.0/layers.pt"))
    assert model(torch.tensor([[1.0, 50.0]], dtype=torch.float64)).tolist() == [[-1 / 3, 2 / 3]]


def test_a_state_dict_with_a_hole_is_refused():
    module = layer(gs.MinMaxScaler.from_range(0, 1))
    state = module.state_dict()
    del state["clip"]
    with pytest.raises(RuntimeError, match=r"Missing key.*clip"):
        module.load_state_dict(state)


def test_a_buffer_of_the_wrong_length_is_refused():
    module = layer(gs.StandardScaler().fit(PRESSURE))
    module.centre = module.spread = torch.ones(2, dtype=torch.float64)
    with pytest.raises(ValueError, match="width is 3"):
        module(torch.tensor(PRESSURE))


@pytest.mark.backends(keep=lambda backend: backend.name.startswith("torch"))
def test_what_inference_mode_leaves_behind_can_be_trained_through(backend):
    scaler, X = gs.StandardScaler(copy=False).fit([[0.0], [4.0]]), backend.array([[6.0]])
    with torch.inference_mode():
        module, frozen = layer(scaler).to(X.device), X.clone()
        assert scaler.transform(X, copy=True) == module(X) == 2
    assert scaler.transform(frozen) == 2 and frozen == 6
    for function in (scaler.transform, module) if X.is_cpu else (scaler.transform,):
        assert torch.autograd.grad(function(X.requires_grad_()).sum(), X)[0] == 0.5


@every_scaler
@pytest.mark.parametrize("mode", ["real", "fake", "symbolic", "pre_dispatch"])
def test_make_fx_records_the_steps(scaler, mode):
    from torch.fx.experimental.proxy_tensor import make_fx

    scaler, X = copy.deepcopy(scaler), torch.tensor(PRESSURE)
    options = {"pre_dispatch": True} if mode == "pre_dispatch" else {"tracing_mode": mode}
    for function in (layer(scaler), *methods(scaler)):
        recorded = make_fx(partial(_call, function), _allow_non_fake_inputs=True, **options)(X[:8])
        assert_allclose(recorded(X[8:16]), function(X[8:16]), rtol=2**-23)
        assert type(function(X.clone().requires_grad_())) is torch.Tensor


def _call(function, X):
    return function(X)


def test_tensors_that_share_memory_but_no_storage():
    rows = np.arange(4000.0).reshape(-1, 2)
    wanted, (X, out) = rows[:-1] * 2, map(torch.from_numpy, (rows[:-1], rows[1:]))
    with gs.config_context(kernels="portable", working_memory=0.01):
        assert_array_equal(gs.StandardScaler.from_stats(0, 0.5).transform(X, out=out), wanted)


def test_fit_batches_on_a_data_loader():
    dataset = torch.utils.data.TensorDataset(torch.tensor(PRESSURE), torch.arange(64))
    scaler = gs.StandardScaler().fit_batches(torch.utils.data.DataLoader(dataset, batch_size=10))
    assert_allclose(scaler.var_, PRESSURE.var(axis=0, dtype=np.float64), rtol=1e-14)
    with pytest.raises(ValueError, match="infinity"):
        scaler.fit_batches([np.ones((2, 3)), np.full((2, 3), np.inf)])
    assert scaler.n_samples_seen_ == 64


class ScaledRows(torch.utils.data.Dataset):
    def __init__(self):
        self.scaler, self.search = gs.StandardScaler().fit(PRESSURE), gs.NearestNeighbors(1).fit(PRESSURE)

    def __len__(self):
        return 4

    def __getitem__(self, row):
        from gpuscale._kernels.cpu import threads

        with gs.config_context(kernels="tuned"):
            X = PRESSURE[row : row + 1]
            return self.scaler.transform(X)[0], self.search.kneighbors(X)[1].item(), threads.count()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("start", [pytest.param("fork", marks=needs_fork), "spawn"])
def test_data_loader_workers_use_one_thread_each(start):
    dataset = ScaledRows()
    dataset[0]
    loader = torch.utils.data.DataLoader(
        dataset, 4, num_workers=1, multiprocessing_context=start, timeout=200
    )
    ((scaled, rows, threads),) = loader
    assert_array_equal(scaled, dataset.scaler.transform(PRESSURE[:4]))
    assert rows.tolist() == [0, 1, 2, 3] and threads.tolist() == [1] * 4


def test_a_lazily_negated_tensor_is_read_and_written_with_its_sign():
    def negated():
        return torch.tensor([[1 + 2j], [3 + 4j]]).conj().imag

    scaler, out = gs.StandardScaler.from_stats(1, 1), negated()
    assert scaler.transform(negated(), out=out) is out and out.tolist() == [[-3], [-5]]
