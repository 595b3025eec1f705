"""A machine that lacks something says what, and how to get it."""

import subprocess
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import gpuscale as gs
from gpuscale._arrays import cuda, cuda_setup

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("major", [12, 13])
def test_the_extras_bring_cupys_libraries_as_the_advice_does(major):
    extra = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    names = [each.partition(">")[0] for each in extra[f"cuda{major}"]]
    assert names == [f"cupy-cuda{major}x[ctk]", "triton"]
    assert cuda_setup.install_command(major).replace('"', "").split()[2:] == names


# The real module fails as it would for a user, once its library cannot be found.
_WITHOUT = """
import runpy, sys
from cuda import pathfinder
from tests.cuda import emulator

def find(name, real=pathfinder.load_nvidia_dynamic_lib):
    if name == "{0}":
        raise pathfinder.DynamicLibNotFoundError('Failure finding "lib{0}.so"')
    return real(name)

pathfinder.load_nvidia_dynamic_lib = find
emulator.libraries.STAND_INS.clear()
emulator.install()
sys.argv[1:] = ["--backend", "cupy"]
runpy.run_module("gpuscale", run_name="__main__")
"""


@pytest.mark.parametrize("library", ["NVRTC", "cuBLAS"])
def test_the_demo_names_a_missing_library(emulator, library):
    command = [sys.executable, "-c", _WITHOUT.format(library.lower())]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 2, done.stderr
    assert f"cannot use CUDA's {library} library" in done.stderr and "cuda13 extra" in done.stderr


def test_cupy_without_triton_is_told_once(cupy, without):
    without("triton")
    with pytest.warns(RuntimeWarning, match=r"Triton is not installed.*pip install .* triton") as caught:
        for _ in range(2):
            gs.normalize(cupy.ones((2, 2)))
    assert len(caught) == 1


def test_jax_is_told_the_cuda_of_its_plugin(monkeypatch):
    monkeypatch.setattr(cuda_setup, "find_spec", lambda name: name == "jax_cuda12_plugin" or find_spec(name))
    assert cuda_setup.cuda_major(pytest.importorskip("jax.numpy").ones(1)) == 12


def test_running_out_of_memory_beside_jax_names_the_setting(cupy):
    on_first_gpu = SimpleNamespace(device=SimpleNamespace(local_hardware_id=0))
    with pytest.raises(MemoryError, match=r"Out of memory.*PREALLOCATE=false"), cuda.lending(on_first_gpu):
        cupy.empty(2**42, np.uint8)
