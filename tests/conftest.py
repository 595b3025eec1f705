"""The `backend` fixture: every array library and kernel family that this machine has."""

import os
import signal

import pytest

from tests.backends import BACKENDS, has_gpu, is_emulated
from tests.cuda import emulator
from tests.fresh import as_a_new_process

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the test processes share one GPU
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job and its children ignore Ctrl-C
if is_emulated():
    emulator.install()

REQUIRED = os.environ.get("GPUSCALE_TEST_BACKENDS", "").replace(",", " ").split()
MISSING = {backend.name: backend.missing() for backend in BACKENDS}
AVAILABLE = [backend for backend in BACKENDS if MISSING[backend.name] is None]


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "backends(keep): run only on the backends for which keep(backend) is true"
    )
    faults = [f"{name} ({MISSING.get(name, 'unknown name')})" for name in REQUIRED if MISSING.get(name, True)]
    if faults:
        raise pytest.UsageError(f"GPUSCALE_TEST_BACKENDS requires {', '.join(faults)}")


def pytest_report_header():
    out = [f"{name} ({reason})" for name, reason in MISSING.items() if reason]
    cuda = "a GPU" if has_gpu() else "the emulator, not a GPU" if is_emulated() else "nothing"
    return [
        f"backends in: {', '.join(b.name for b in AVAILABLE)}",
        f"backends out: {', '.join(out) or 'none'}",
        f"CUDA runs on: {cuda}",
    ]


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("backends")
        chosen = [backend for backend in AVAILABLE if marker is None or marker.kwargs["keep"](backend)]
        metafunc.parametrize("backend", chosen, ids=lambda backend: backend.name, indirect=True)


@pytest.fixture(autouse=True)
def independent_of_earlier_tests():
    with as_a_new_process():
        yield


@pytest.fixture
def backend(request):
    with request.param.active() as active:
        yield active
