"""The array libraries and kernels that the tests run on."""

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
    slow: bool = False  # each new shape is compiled or interpreted, so sweeps are thinned out

    def missing(self):
        """Why it cannot run here, or None."""
        absent = [module for module in self.needs if find_spec(module) is None]
        if absent:
            return f"{', '.join(absent)} not installed"
        if self.gpu and not has_gpu():
            return "no CUDA device"
        if self.name == "torch-cuda" and not import_module("torch").cuda.is_available():
            return "this torch has no CUDA"
        if self.name == "cuda-interpreted" and has_gpu():
            return "the real kernels run instead"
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


def has_gpu():
    if find_spec("cupy") is None:
        return False
    import cupy

    try:
        return cupy.cuda.runtime.getDeviceCount() > 0
    except cupy.cuda.runtime.CUDARuntimeError:
        return False


def _numpy():
    return np.empty(0)


def _strict(device):
    def example():
        import array_api_strict as xp

        return xp.empty(0, device=xp.Device(device))

    return example


def _torch(device):
    return lambda: import_module("torch").empty(0, device=device)


def _jax():
    return import_module("jax.numpy").empty(0)


def _jax_x64():
    return import_module("jax").enable_x64(True)


def _cupy():
    return import_module("cupy").empty(0)


def _interpreted():
    return import_module("tests.cuda.interpreter").interpreted()


HALF = ("float16", "bfloat16")
BACKENDS = [
    Backend("numpy", "portable", "portable", _numpy),
    Backend("numpy-cpu", "tuned", "cpu", _numpy),
    Backend("strict", "portable", "portable", _strict("CPU_DEVICE"), ("array_api_strict",), lacks=HALF),
    Backend("strict-device", "auto", "portable", _strict("device1"), ("array_api_strict",), lacks=HALF),
    Backend("torch", "portable", "portable", _torch("cpu"), ("torch",)),
    Backend("torch-cpu", "tuned", "cpu", _torch("cpu"), ("torch",)),
    Backend("jax", "portable", "portable", _jax, ("jax",), context=_jax_x64, slow=True),
    Backend("jax-cpu", "tuned", "cpu", _jax, ("jax",), context=_jax_x64),
    Backend("cuda-interpreted", "tuned", "cuda", _numpy, ("triton",), context=_interpreted, slow=True),
    Backend("cupy", "portable", "portable", _cupy, ("cupy",), gpu=True),
    Backend("cupy-cuda", "tuned", "cuda", _cupy, ("cupy", "triton"), gpu=True),
    Backend("torch-cuda", "tuned", "cuda", _torch("cuda"), ("cupy", "triton", "torch"), gpu=True),
]
