"""Statistics that stay on their device, on every kernel."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuscale as gs
from gpuscale._arrays.transfer import to_host
from gpuscale._arrays.workspace import Workspace
from gpuscale._kernels.contracts import Affine, Terms
from gpuscale._kernels.portable import running
from gpuscale._kernels.portable.running import Rule, Running
from gpuscale._ops.running import add_batch
from gpuscale._ops.scaling import apply_affine
from tests.backends import is_emulated
from tests.cuda import emulator

pytestmark = pytest.mark.backends(keep=lambda backend: not backend.name.startswith("jax"))  # it is immutable
RULES = [
    (gs.StandardScaler(ddof=1), Rule(running.AT_MEAN, running.BY_DEVIATION, 1)),
    (gs.StandardScaler(with_std=False), Rule(running.AT_MEAN, running.BY_ONE)),
    (gs.MinMaxScaler(), Rule(running.AT_LOW, running.BY_RANGE)),
    (gs.MaxAbsScaler(), Rule(running.AT_ZERO, running.BY_MAGNITUDE)),
]


def awkward_rows():
    X = np.random.default_rng(0).standard_normal((24, 11))
    X[:, 0] += 1.7e9
    X[:, 1], X[:, 2], X[::2, 3], X[1::2, 3] = 0.1, 0, 0.1 + 0.2, 0.3
    X[:8, 4] = X[1:, 5] = X[::3, 6] = np.nan
    X[:, 7] *= 1e80
    return X


def absorbed(backend, batches, rule):
    features = batches[0].shape[1]
    table = np.tile(np.array(running.NOTHING)[:, None], features)
    state = Running._make(map(backend.array, (table, table, np.zeros(features), np.ones(features), [0.0])))
    for batch in batches:
        with Workspace(backend.array(batch)) as space:
            add_batch(space.array, 1, rule, Running._make(map(space.adopt, state)))
    return Running._make(map(to_host, state))


def test_batches_give_the_statistics_of_one_fit(backend):
    X = awkward_rows()
    for scaler, rule in RULES:
        with gs.record_kernels() as ran:
            state = absorbed(backend, np.split(X, 3), rule)
        with gs.config_context(kernels="portable"):
            expected = scaler.fit(X)._vectors()
        assert ran[-1] == ("absorb", backend.family) or backend.name == "numpy-auto"
        assert_allclose(state.centre, expected.centre, rtol=1e-14)
        assert_allclose(state.spread, expected.spread, rtol=1e-14)
        assert state.centre[1] == expected.centre[1] and (state.moments[running.SAMPLES] == 24).all()
        assert_array_equal(state.own, state.moments)


def test_a_batch_that_is_summed_in_parts(backend):
    X = awkward_rows().reshape(2, 12, 11).swapaxes(1, 2)
    with gs.config_context(working_memory=0.002):
        state = absorbed(backend, [X], RULES[0][1])
    assert (state.moments[running.SAMPLES] == 24).all()
    assert_allclose(state.spread[6:], np.nanstd(X[:, 6:], axis=(0, 2), ddof=1), rtol=1e-14)


@pytest.mark.parametrize("value", [np.inf, -np.inf, -1e91])
def test_a_refused_batch_changes_only_the_count(backend, value):
    good, bad = np.split(awkward_rows(), [8, 16])[:2]
    bad[3, -1] = value
    before, after = (absorbed(backend, batches, RULES[0][1]) for batches in ([good], [good, bad]))
    assert (before.refused, after.refused) == (0, 1)
    assert (before.centre[4], before.spread[4]) == (0, 1)  # it has had no value yet
    for old, new in zip(before[:4], after[:4], strict=True):
        assert_array_equal(new, old)


def test_a_map_whose_terms_lie_on_the_device(backend):
    X, shift, divisor = map(backend.array, ([[1.0, 8.0], [3.0, 2.0]], [1.0, 2.0], [4.0, 2.0]))
    with Workspace(X) as space:
        mapping = Affine(Terms(space.adopt(shift), space.adopt(divisor), clip=(0.0, 2.0)))
        assert to_host(apply_affine(space.array, 1, "float64", None, mapping)).tolist() == [[0, 2], [0.5, 0]]


@pytest.mark.backends(keep=lambda backend: backend.name == "cupy-cuda" and is_emulated())
def test_a_batch_takes_two_launches_and_no_wait(backend):
    X, rule = backend.array(awkward_rows()[:8]), RULES[0][1]
    state = Running._make(map(backend.array, absorbed(backend, [awkward_rows()[:8]], rule)))
    with emulator.counting() as counted:
        add_batch(X, 1, rule, state)
    assert (counted.waits, counted.copies, len(counted.launches)) == ([], [], 2)
