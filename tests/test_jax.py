"""JAX's own rules: where results are placed, and its strict settings."""

from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuscale as gs
from tests.processes import run

jax, jnp = pytest.importorskip("jax"), pytest.importorskip("jax.numpy")

X = np.random.default_rng(0).standard_normal((8, 4)).astype(np.float32)


def test_fitting_under_jit_is_refused_by_name():
    with pytest.raises(TypeError, match="Fit and predict outside"):
        jax.jit(gs.StandardScaler().fit)(jnp.ones((3, 2)))


@pytest.mark.parametrize("kernels", ["portable", "tuned"])
@pytest.mark.parametrize("make", [lambda: gs.MinMaxScaler((1, 3)), gs.RobustScaler, gs.Normalizer])
def test_strict_promotion(kernels, make):
    wanted = make().fit_transform(X)
    with (
        gs.config_context(kernels=kernels),
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
    ):
        scaler = make().fit(jnp.asarray(X))
        for transform in (scaler.transform, jax.jit(scaler.transform), jax.vmap(scaler.transform)):
            assert_allclose(transform(jnp.asarray(X)), wanted, rtol=2**-23)


def test_no_tracer_is_kept_when_jit_closes_over_the_input():
    scaler, constant = gs.StandardScaler().fit(X), jnp.asarray(X)
    with gs.config_context(kernels="portable"):
        inside = jax.jit(lambda: scaler.transform(constant))()
        assert_allclose(inside, scaler.transform(constant), rtol=2**-23)


def _placements():
    from jax.sharding import AxisType, NamedSharding, PartitionSpec

    yield jnp.asarray(X)
    yield jax.device_put(X, jax.devices()[1])
    with jax.default_device(jax.devices()[1]):
        uncommitted_elsewhere = jnp.asarray(X)
    yield uncommitted_elsewhere
    for kind, spec in [(AxisType.Auto, (None, "part")), (AxisType.Explicit, ("part", None))]:
        mesh = jax.make_mesh((2,), ("part",), (kind,), devices=jax.devices()[2:])
        yield jax.device_put(X, NamedSharding(mesh, PartitionSpec(*spec)))


def _check_placements(kernels):
    """Runs in a process of its own, because JAX fixes its number of devices when it starts."""
    scalers = [gs.StandardScaler().fit(X), gs.Normalizer()]
    wanted = [scaler.transform(X) for scaler in scalers]
    placements = list(_placements())
    for given in placements:
        for scaler, values in zip(scalers, wanted, strict=True):
            with gs.config_context(kernels=kernels, working_memory=0.0004):
                found = scaler.transform(given)
            assert found.sharding == given.sharding and found.committed == given.committed, given.sharding
            assert_array_equal(found, values)
    for setting in (nullcontext, partial(jax.set_mesh, given.sharding.mesh)):
        with setting(), gs.config_context(kernels=kernels):
            assert_array_equal(gs.MinMaxScaler().fit_transform(given), gs.minmax_scale(X))
    return len(placements)


@pytest.mark.parametrize("kernels", ["portable", "tuned"])
def test_results_are_placed_as_the_input_is(kernels):
    code = f"import tests.test_jax as t; print(t._check_placements({kernels!r}))"
    checked = run(code, cwd=Path(__file__).parent.parent, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES=4)
    assert int(checked) == 5
