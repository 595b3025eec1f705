"""A cupy module on NumPy and the interpreter, as strict as the real one, that counts waits for the device.

With it, the real launcher and every CuPy branch of the shared code run where there is no GPU.
"""

import sys
from contextlib import contextmanager, nullcontext
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType, SimpleNamespace
from unittest.mock import patch

import array_api_compat
import numpy as np

import gpuscale as gs
from gpuscale._kernels.cuda import launcher
from gpuscale._kernels.cuda.compiler import SCRATCH_POINTERS
from tests.cuda.interpreter import SHARED, HostArrays

# In CuPy these read a size back, or run Thrust, which waits for the stream.
_WAITING = {"nonzero", "sort", "argsort", "argpartition", "bincount", "repeat", "quantile", "unique_values"}
_READING = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__"}
_OPERATORS = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"]
_METHODS = [
    *(f"__{side}{name}__" for name in _OPERATORS for side in ("", "r", "i")),
    *(f"__{name}__" for name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert")),
    *("__len__", "__getitem__", "__setitem__", "__dlpack__", "__dlpack_device__"),
    *["astype", "copy", "fill", "max", "min", "reshape", "sum", "take"],
    *_READING,
]
# The real namespaces, where they are installed, say which functions there are.
_REAL = [import_module(name) for name in ("cupy", "array_api_compat.cupy")] if find_spec("cupy") else None

state = SimpleNamespace(
    waits=[], launches=[], allocations=0, devices=[0], capturing=False, shared=0, granted={}
)


def _wait(cause):
    assert not state.capturing, f"{cause} cannot be captured"
    state.waits.append(cause)


class Device:
    compute_capability = "90"
    mem_info = (2**33, 2**34)

    def __init__(self, number=None):
        self.id = state.devices[-1] if number is None else number
        self.attributes = {"MultiProcessorCount": 1, "MaxSharedMemoryPerBlockOptin": 227 * 1024}

    def __enter__(self):
        state.devices.append(self.id)

    def __exit__(self, *error):
        state.devices.pop()

    def __repr__(self):
        return f"<CUDA Device {self.id}>"

    def synchronize(self):
        _wait("synchronize")


class ndarray:
    __array_ufunc__ = None

    def __init__(self, values, device=None):
        self.values, self.device = values, device or Device()
        self.data = SimpleNamespace(ptr=values.ctypes.data, device_id=self.device.id)

    def __getattr__(self, name):
        if name not in ("shape", "dtype", "ndim", "size", "strides", "itemsize", "nbytes", "flags", "T"):
            raise AttributeError(name)
        return ndarray(self.values.T, self.device) if name == "T" else getattr(self.values, name)

    def __array__(self, *arguments, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_namespace__(self, api_version=None):
        return NAMESPACE

    def get(self, order="C"):
        _wait("get")
        return self.values.copy(order)


def _unwrap(argument):
    if isinstance(argument, list | tuple):
        return type(argument)(map(_unwrap, argument))
    assert not isinstance(argument, np.ndarray), "CuPy takes no NumPy operands"
    if isinstance(argument, ndarray):
        assert argument.device.id == state.devices[-1], "this array is not on the current device"
        return argument.values
    return argument


def _wrap(result):
    if isinstance(result, list | tuple):
        return type(result)(map(_wrap, result))
    return ndarray(np.asarray(result)) if isinstance(result, np.ndarray | np.generic) else result


def _on_device(function, name):
    def call(
        *arguments, device=None, **options
    ):  # array-api-compat allocates on the current device regardless
        only_views = name in ("__len__", "__dlpack__", "__dlpack_device__") or (
            name == "__getitem__" and not any(isinstance(each, ndarray) for each in _index(arguments[1]))
        )
        with arguments[0].device if only_views else nullcontext():
            masked = name.endswith("etitem__") and any(_is_mask(each) for each in _index(arguments[1]))
            if name in _WAITING or name in _READING or masked:
                _wait(name)
            state.allocations += name in ("empty", "empty_like", "zeros", "full")
            return _wrap(
                function(*_unwrap(arguments), **{key: _unwrap(each) for key, each in options.items()})
            )

    return call


def _index(key):
    return key if isinstance(key, tuple) else (key,)


def _is_mask(key):
    return isinstance(key, ndarray) and key.dtype == bool


for _name in _METHODS:
    setattr(ndarray, _name, _on_device(getattr(np.ndarray, _name), _name))


class _Namespace(ModuleType):
    def __init__(self, name, real):
        super().__init__(name)
        self._real = real

    def __getattr__(self, name):
        if self._real is not None:
            getattr(self._real, name)
        found = getattr(HostArrays(), name)
        return _on_device(found, name) if callable(found) and not isinstance(found, type) else found

    @staticmethod
    def asarray(values, dtype=None, blocking=False, device=None, copy=None):
        if blocking:
            _wait("upload")
        return ndarray(np.array(values.values if isinstance(values, ndarray) else values, dtype))


class DriverError(RuntimeError):
    pass


class Module:
    def load(self, cubin):
        self.variant, self.shared = cubin

    def get_function(self, name):
        assert name == self.variant.name
        return Function(self)


class Function:
    def __init__(self, module):
        self.module, self.ptr, self.device = module, id(self), state.devices[-1]

    def __call__(self, grid, block, arguments, shared_mem=0):
        variant = self.module.variant
        assert self.device == state.devices[-1], "the kernel was loaded for another device"
        assert type(grid) is tuple and block == (32 * variant.warps,)
        assert shared_mem == self.module.shared <= state.granted.get(self.ptr, 48 * 1024)
        values, scratch = arguments[:-SCRATCH_POINTERS], arguments[-SCRATCH_POINTERS:]
        assert all(type(each) is np.uint64 and each == 0 for each in scratch)
        assert all(type(each) in (ndarray, np.int64, np.float64) for each in values)
        state.launches.append(variant.name)
        SHARED.run(variant, *grid, list(_unwrap(values)))


def _grant(function, attribute, size):
    assert attribute == 8
    state.granted[function] = size


def _build(variant, architecture, shared_limit):
    metadata = SimpleNamespace(name=variant.name, num_warps=variant.warps, shared=state.shared)
    return SimpleNamespace(asm={"cubin": (variant, state.shared)}, metadata=metadata)


def _normal(size, dtype):
    return ndarray(np.random.default_rng(size).standard_normal(size).astype(dtype))


NAMESPACE = _Namespace("array_api_compat.cupy", _REAL and _REAL[1])
cupy = _Namespace("cupy", _REAL and _REAL[0])
cupy.ndarray = ndarray
cupy.random = SimpleNamespace(standard_normal=_normal)
cupy.get_default_memory_pool = lambda: SimpleNamespace(free_bytes=lambda: 0, free_all_blocks=lambda: None)
cupy.cuda = SimpleNamespace(
    Device=Device,
    Module=Module,
    get_current_stream=lambda: SimpleNamespace(
        is_capturing=lambda: state.capturing, synchronize=lambda: _wait("synchronize")
    ),
    runtime=SimpleNamespace(is_hip=False),
    driver=SimpleNamespace(
        CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES=8,
        CUDADriverError=DriverError,
        funcSetAttribute=_grant,
    ),
)
_devices = cache(launcher.Device)


@contextmanager
def installed(fresh=False):
    """Makes this module `cupy`. Unless `fresh`, its devices remember their kernels and checks."""
    find_namespace, before = array_api_compat.array_namespace, sys.modules.get("cupy")
    state.capturing, state.shared = False, 0
    sys.modules["cupy"] = cupy
    try:
        with (
            gs.config_context(kernels="tuned"),
            patch.multiple(launcher, build=_build, _device=cache(launcher.Device) if fresh else _devices),
            patch.object(
                array_api_compat,
                "array_namespace",
                lambda x: NAMESPACE if isinstance(x, ndarray) else find_namespace(x),
            ),
        ):
            yield cupy
    finally:
        del sys.modules["cupy"]
        if before is not None:
            sys.modules["cupy"] = before


@contextmanager
def counting():
    """The waits, launches and allocations inside the block."""
    state.waits, state.launches, state.allocations = [], [], 0
    yield state
