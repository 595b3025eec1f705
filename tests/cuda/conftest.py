"""These tests need Triton, and CuPy on a GPU or on the emulator."""

from functools import cache
from importlib.util import find_spec

import pytest

import gpuscale as gs
from gpuscale._arrays import cuda, cuda_setup
from tests.backends import has_cupy, is_emulated

# The run's header gives the reason, under "backends out".
collect_ignore_glob = [] if find_spec("triton") and has_cupy() else ["*.py"]


@pytest.fixture
def cupy():
    import cupy

    with gs.config_context(kernels="tuned"):
        yield cupy
    cupy.get_default_memory_pool().free_all_blocks()


@pytest.fixture
def emulator():
    """For what a real GPU does not tell, or would not survive."""
    if not is_emulated():
        pytest.skip("needs the emulator")
    from tests.cuda import emulator

    return emulator


@pytest.fixture
def second_device(cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("one CUDA device")
    return cupy.cuda.Device(1)


@pytest.fixture
def fresh(monkeypatch):
    """Devices on which no kernel has been loaded or checked."""
    from gpuscale._kernels.cuda import launcher

    monkeypatch.setattr(launcher, "_device", cache(launcher.Device))


@pytest.fixture
def without(monkeypatch):
    """Makes the search for the named packages fail, in a process that has warned of nothing yet."""
    for name in ("absent_package", "warn_of_slow_path"):
        monkeypatch.setattr(cuda_setup, name, cache(getattr(cuda_setup, name).__wrapped__))
    monkeypatch.setattr(cuda, "_can_lend", {})
    return lambda *names: monkeypatch.setattr(cuda_setup, "find_spec", lambda name: name not in names or None)
