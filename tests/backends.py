"""The array libraries and kernels that the tests run on."""

import os
from collections.abc import Callable
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec

import ml_dtypes  # noqa: F401  (teaches NumPy the name "bfloat16")
import numpy as np

import gpuscale as gs
from gpuscale._arrays.core import dtype_name, is_array, place
from gpuscale._arrays.transfer import move, to_host
from tests.cuda import emulator
from tests.cuda.emulator import has_gpu
from tests.fresh import as_a_new_process

FULL = bool(os.environ.get("GPUSCALE_TEST_FULL"))  # run the emulator's sweeps in full


@dataclass(frozen=True)
class Backend:
    name: str
    kernels: str  # the setting
    family: str  # the kernels that must then run
    example: Callable  # makes an array of this library, on this device
    needs: tuple = ()
    gpu: bool = False
    context: Callable = nullcontext
    lacks: tuple = ()  # dtypes
    slow: bool = False  # each new shape is compiled, so sweeps are thinned out

    def missing(self):
        """Why it cannot run here, or None."""
        absent = [module for module in self.needs if find_spec(module) is None]
        if absent:
            return f"{', '.join(absent)} not installed"
        if self.gpu and not has_cupy():
            return f"no CUDA device, and {why_no_cupy()}"
        if self.name == "torch-cuda" and not (has_gpu() and import_module("torch").cuda.is_available()):
            return "this torch has no CUDA"
        if self.name == "jax-cuda" and not (has_gpu() and import_module("jax").default_backend() == "gpu"):
            return "this JAX has no CUDA"
        return None

    @contextmanager
    def active(self):
        with ExitStack() as stack:
            stack.enter_context(gs.config_context(kernels=self.kernels))
            stack.enter_context(self.context())
            yield self

    def array(self, values, dtype=None):
        """A fresh array of this backend. Skips the test if it has no such dtype."""
        import pytest

        values = np.array(values, dtype=dtype)
        if values.dtype.name in self.lacks:
            pytest.skip(f"{self.name} has no {values.dtype}")
        if self.name.startswith("jax") and values.itemsize == 8:
            import jax

            with jax.enable_x64(True):
                return move(values, self.example())
        return move(values, self.example())

    def host(self, array):
        """A result as NumPy, once it is seen to be of this backend."""
        assert is_array(array) and place(array) == place(self.example()), f"{type(array)} is not {self.name}"
        return to_host(array)

    def dtype(self, array):
        return dtype_name(array.dtype)


def why_no_cupy():
    """Why CuPy can run neither on a GPU nor on the emulator, or None."""
    return None if has_gpu() else emulator.why_not()


def has_cupy():
    return why_no_cupy() is None


def is_emulated():
    return has_cupy() and not has_gpu()


def _numpy():
    return np.empty(0)


def _strict(device):
    def example():
        import array_api_strict as xp

        return xp.empty(0, device=xp.Device(device))

    return example


def _torch(device):
    return lambda: import_module("torch").empty(0, device=device)


def _jax(platform):
    return lambda: import_module("jax.numpy").empty(0, device=import_module("jax").devices(platform)[0])


def _jax_x64():
    return import_module("jax").enable_x64(True)


def _cupy():
    return import_module("cupy").empty(0)


THINNED = is_emulated() and not FULL
HALF = ("float16", "bfloat16")
BACKENDS = [
    Backend("numpy", "portable", "portable", _numpy),
    Backend("numpy-cpu", "tuned", "cpu", _numpy),
    # The default setting. It starts on the portable path, and moves to each kernel after a few calls.
    Backend("numpy-auto", "auto", "portable", _numpy, context=lambda: as_a_new_process(seconds_a_call=1.0)),
    Backend("strict", "portable", "portable", _strict("CPU_DEVICE"), ("array_api_strict",), lacks=HALF),
    Backend("strict-device", "auto", "portable", _strict("device1"), ("array_api_strict",), lacks=HALF),
    Backend("torch", "portable", "portable", _torch("cpu"), ("torch",)),
    Backend("torch-cpu", "tuned", "cpu", _torch("cpu"), ("torch",)),
    Backend("jax", "portable", "portable", _jax("cpu"), ("jax",), context=_jax_x64, slow=True),
    Backend("jax-cpu", "tuned", "cpu", _jax("cpu"), ("jax",), context=_jax_x64),
    Backend("cupy", "portable", "portable", _cupy, ("cupy",), gpu=True, slow=THINNED),
    Backend("cupy-cuda", "tuned", "cuda", _cupy, ("cupy", "triton"), gpu=True, slow=THINNED),
    Backend("torch-cuda", "tuned", "cuda", _torch("cuda"), ("cupy", "triton", "torch"), gpu=True),
    Backend("jax-cuda", "tuned", "cuda", _jax("gpu"), ("cupy", "triton", "jax"), gpu=True, context=_jax_x64),
]
