"""Backward passes on the kernels, and gradients through a function's own statistics."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuscale as gs
from gpuscale._scalers import tensors
from tests.optional import jax, jnp

torch = pytest.importorskip("torch")

ROWS = np.random.default_rng(0).standard_normal((7, 3)) * 3 + 1
WEIGHTS = np.random.default_rng(1).standard_normal(ROWS.shape)
FUNCTIONS = {
    "scale": partial(gs.scale, ddof=1),
    "uncentred rows": partial(gs.scale, with_mean=False, axis=1),
    "centred": partial(gs.scale, with_std=False),
    "minmax": partial(gs.minmax_scale, feature_range=(-1, 2)),
    "maxabs": gs.maxabs_scale,
    "robust": partial(gs.robust_scale, quantile_range=(10, 80), unit_variance=True),
}
every_function = pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)


def needing_gradients(values=ROWS, **options):
    return torch.tensor(values, requires_grad=True, **options)


def gradient_of(function, X):
    return torch.autograd.grad(function(X), X, torch.tensor(WEIGHTS).to(X))[0]


def clipping_layer():
    return gs.torch.MinMaxScaler(3, (-1, 2), clip=True).update(torch.tensor(ROWS[:4]) * 0.9)


@pytest.mark.backends(keep=lambda backend: backend.name.startswith("torch"))
def test_forward_and_backward_run_on_the_kernels(backend, monkeypatch):
    monkeypatch.setattr(tensors, "_FEW", 0)
    X, scaler = backend.array(ROWS, "float32").requires_grad_(), gs.StandardScaler().fit(ROWS)
    layer = gs.torch.as_module(scaler).to(X.device)
    for function, slope in ((layer, 1 / scaler.scale_), (scaler.inverse_transform, scaler.scale_)):
        with gs.record_kernels() as ran, torch.autograd.set_multithreading_enabled(False):
            found = gradient_of(function, X)
        assert ran == [("affine", backend.family)] * 2
        assert_array_equal(backend.host(found), (WEIGHTS.astype("float32") * slope).astype("float32"))


def test_a_clipped_value_gets_no_gradient_but_an_end_of_the_range_does():
    layer = gs.torch.MinMaxScaler(1, clip=True).update(torch.tensor([0.0, 4.0]))
    X = needing_gradients([-1.0, 0.0, 1.0, 4.0, 4.001])
    layer(X).sum().backward()
    assert X.grad.tolist() == [0, 0.25, 0.25, 0.25, 0]


def test_every_way_to_differentiate_a_layer():
    layer, X = clipping_layer(), needing_gradients()
    for function in (layer, layer.inverse):
        assert torch.autograd.gradcheck(function, X, check_forward_ad=True, check_batched_grad=True)
        assert torch.autograd.gradgradcheck(lambda x, function=function: function(x) ** 2, X)
    beside_a_transform = torch.vmap(lambda weight: layer(X) * weight)(torch.ones(2))
    assert torch.equal(beside_a_transform[1], layer(X))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_the_output_may_be_changed_in_place(dtype):
    layer, X = gs.torch.as_module(gs.StandardScaler.from_stats(0, 2)), needing_gradients(dtype=dtype)
    layer(X).relu_().sum().backward()
    assert torch.equal(X.grad, (X > 0).to(dtype) / 2)


@pytest.mark.parametrize("few", [0, 100])
def test_a_map_of_tensors_agrees_with_the_hosts_and_outlives_an_update(monkeypatch, few):
    """It is what a layer runs on a GPU."""
    monkeypatch.setattr(tensors, "_FEW", few)
    layer, X = clipping_layer(), needing_gradients()
    on_device = layer._rebuild([layer.centre, layer.spread])
    scaled, expected = on_device._map(X, False, True, None), layer(X)
    slope = gradient_of(layer, X)
    layer.update(X * 5)
    assert type(on_device) is tensors.TensorMap and torch.equal(scaled, expected)
    for each in (scaled, expected):
        assert_allclose(gradient_of(lambda _, each=each: each, X), slope, rtol=1e-15)


def test_a_buffer_that_needs_gradients_gets_them():
    layer, centre = gs.torch.StandardScaler(3), torch.zeros(3, dtype=torch.float64, requires_grad=True)
    torch.func.functional_call(layer, {"centre": centre}, torch.tensor(ROWS)).sum().backward()
    assert centre.grad.tolist() == [-7] * 3


def test_a_constant_has_no_gradient():
    X = needing_gradients()
    gs.scale(X).sum().backward()
    assert_allclose(X.grad, 0, atol=1e-15)


@every_function
def test_torch_differentiates_through_the_statistics(function):
    assert_allclose(function(needing_gradients()).detach(), function(ROWS), atol=1e-14)
    assert torch.autograd.gradcheck(function, needing_gradients(), check_forward_ad=True)
    both = torch.tensor(np.stack([ROWS, WEIGHTS]))
    assert_allclose(torch.vmap(function)(both), [function(ROWS), function(WEIGHTS)], atol=1e-14)


@every_function
def test_awkward_features_keep_their_values_and_a_finite_gradient(function):
    rows = np.column_stack([ROWS * [1e300, 1e-300, 1] + [0, 0, 1.7e9], ROWS * 0 + [0.1, 0, np.nan], ROWS])
    rows[:2, -1], rows[::2, -2], rows[1::2, -2] = np.nan, 0.1 + 0.2, 0.3
    X, expected = needing_gradients(rows), function(rows)
    scaled = function(X)
    # Near 1.7e9, a centre that differs in its last place moves the result by 2e-7.
    size = np.nanmax(abs(np.nan_to_num(expected)), axis=0).clip(1e-305)
    assert_allclose(scaled.detach()[:, 2], expected[:, 2], atol=3e-7)
    assert_allclose(
        *(np.delete(each / size, 2, 1) for each in (scaled.detach().numpy(), expected)), atol=1e-14
    )
    (scaled.nan_to_num().clamp(-9, 9) * torch.tensor(np.tile(WEIGHTS, 3))).sum().backward()
    assert X.grad.isfinite().all() and not X.grad[X.isnan()].any()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["scale", "minmax", "maxabs", "robust"])
def test_jax_has_the_same_gradient(name):
    function, rows = FUNCTIONS[name], ROWS.astype("float32")
    expected = gradient_of(function, needing_gradients(rows))
    weights = jnp.asarray(WEIGHTS, jnp.float32)
    found = jax.jit(jax.grad(lambda x: (function(x) * weights).sum()))(rows)
    assert found.dtype == jnp.float32
    assert_allclose(found, expected, rtol=1e-6)
    assert_allclose(jax.jit(function)(rows), function(rows), rtol=2**-23)


def test_a_function_compiles_into_one_graph():
    torch.compiler.reset()

    def chained(X):
        return gs.robust_scale(gs.minmax_scale(gs.scale(X) ** 3) ** 2)

    compiled = torch.compile(chained, fullgraph=True, backend="eager")
    assert_allclose(gradient_of(compiled, needing_gradients()), gradient_of(chained, needing_gradients()))


def test_a_compiled_function_checks_its_range():
    compiled = torch.compile(lambda X: gs.robust_scale(X, quantile_range=(75, 25)), backend="eager")
    with pytest.raises(ValueError, match="Invalid quantile range"):
        compiled(needing_gradients())


def test_a_function_refuses_bad_input_that_needs_gradients():
    with pytest.raises(ValueError, match=r"infinity.* column 1"):
        gs.scale(needing_gradients([[1.0, np.inf]]))
    with pytest.raises(ValueError, match="0 sample"):
        gs.scale(needing_gradients(ROWS[:0]))
    assert gs.scale(needing_gradients([1.0, 3.0])).tolist() == [-1, 1]


@pytest.mark.parametrize("kind", [gs.StandardScaler, gs.RobustScaler, gs.Normalizer])
def test_set_output_leaves_a_tensor_that_needs_gradients_as_it_is(kind):
    pandas = pytest.importorskip("pandas")
    scaler = kind().set_output(transform="pandas")
    assert scaler.fit_transform(needing_gradients()).requires_grad
    assert isinstance(scaler.fit_transform(torch.tensor(ROWS)), pandas.DataFrame)
