"""Which of these tests can run depends on whether Triton is installed, and whether it is interpreting."""

from importlib.util import find_spec

import pytest

from tests.backends import has_gpu

collect_ignore_glob = [] if find_spec("triton") else ["*.py"]


def _fake(fresh):
    if has_gpu():
        pytest.skip("the real CuPy and kernels run instead")
    from tests.cuda import fake_cupy

    with fake_cupy.installed(fresh) as cupy:
        yield cupy


@pytest.fixture
def fake():
    """The stand-in for CuPy."""
    yield from _fake(fresh=False)


@pytest.fixture
def fresh_fake():
    """The same, with devices on which no kernel has been loaded or checked."""
    yield from _fake(fresh=True)
