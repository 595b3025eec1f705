"""The `backend` fixture: every array library and kernel family that this machine has."""

import hashlib
import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent

# Numba does not notice a change to a file that a cached kernel only calls into.
_kernels = b"".join(
    path.read_bytes()
    for path in sorted((ROOT / "gpuscale/_kernels").glob("**/*.py"))
    if "cuda" not in path.parts
)
os.environ.setdefault(
    "NUMBA_CACHE_DIR", str(ROOT / ".pytest_cache/numba" / hashlib.sha256(_kernels).hexdigest()[:12])
)
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

from tests.backends import BACKENDS, has_gpu  # noqa: E402

# Triton reads this when it is first imported.
os.environ.setdefault("TRITON_INTERPRET", "0" if has_gpu() else "1")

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
    return [
        f"backends in: {', '.join(b.name for b in AVAILABLE)}",
        f"backends out: {', '.join(out) or 'none'}",
    ]


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("backends")
        chosen = [backend for backend in AVAILABLE if marker is None or marker.kwargs["keep"](backend)]
        metafunc.parametrize("backend", chosen, ids=lambda backend: backend.name, indirect=True)


@pytest.fixture
def backend(request):
    with request.param.active() as active:
        yield active
