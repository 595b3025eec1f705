"""The CUDA kernels on NumPy arrays, in Triton's interpreter, with every memory access checked."""

from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from threading import Lock
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import triton.language as tl
from numpy.lib.array_utils import byte_bounds
from triton.runtime import interpreter

from gpuscale._kernels import dispatch
from gpuscale._kernels.cuda import distances, launcher
from gpuscale._kernels.cuda.compiler import type_name

_one_at_a_time = Lock()  # the interpreter keeps its state in globals
_arguments = []  # the byte ranges that the running kernel may touch


def _dirty(make):
    """Fresh device memory holds anything, so a kernel that leaves some unwritten must fail."""

    def allocate(*arguments, **options):
        array = make(*arguments, **options)
        array[...] = np.array(0xF5F5F5F5F5F5F5F5, np.uint64)[None].view(array.dtype)[0]
        return array

    return allocate


class HostArrays:
    """Stands in for the cupy module."""

    empty, empty_like = staticmethod(_dirty(np.empty)), staticmethod(_dirty(np.empty_like))

    def __getattr__(self, name):
        return getattr(np, name)


class HostDevice:
    """What the kernels' host code asks of a `launcher.Device`, apart from running them."""

    xp = HostArrays()
    processors = 1

    def __init__(self, architecture=90):
        self.architecture, self.verdicts = architecture, {}

    @staticmethod
    def address(array):
        return array.ctypes.data

    def is_capturing(self):
        return False

    def synchronize(self):
        pass


class InterpretedDevice(HostDevice):
    def run(self, variant, programs, values):
        _prepare_interpreter()
        passed = iter(values)
        arguments = [
            kind[1] if type_name(kind) == "constexpr" else _tensor(kind, next(passed))
            for kind in variant.kinds
        ]
        with _one_at_a_time, np.errstate(all="ignore"), _patched_once():
            _arguments[:] = [byte_bounds(each) for each in values if isinstance(each, np.ndarray)]
            variant.function[(programs,)](*arguments, **dict(variant.constants))


def _tensor(kind, value):
    """An argument with the type that the compiled kernel has for it."""
    dtype = tl.str_to_ty(type_name(kind), None)
    data = np.array([value.ctypes.data], np.uint64) if dtype.is_ptr() else np.array([value])
    assert kind[1] == 1 or int(data[0]) % kind[1] == 0, "an alignment hint is untrue"
    return tl.tensor(interpreter.TensorHandle(data, dtype), dtype)


@contextmanager
def _patched_once():
    """The interpreter patches the language again for each device function, which takes most of its time."""
    patch_language, scopes = interpreter._patch_lang, []

    def once(function):
        if not scopes:
            scopes.append(patch_language(_BOTH_MODULES))
        return scopes[0]

    def convert(argument):
        return argument

    with patch.multiple(interpreter, _patch_lang=once, _implicit_cvt=convert):
        yield


_BOTH_MODULES = SimpleNamespace(__globals__={"tl": tl, "core": tl.core})


def _guarded(access, pointers_at, mask_at):
    def checked(builder, *arguments, **options):
        pointers = arguments[pointers_at]
        live = pointers.data[np.broadcast_to(arguments[mask_at].data, pointers.data.shape).astype(bool)]
        if live.size:
            width = max(1, pointers.get_element_ty().primitive_bitwidth // 8)
            low, high = int(live.min()), int(live.max()) + width
            if not any(start <= low and high <= stop for start, stop in _arguments):
                raise IndexError(f"{access.__name__} is out of bounds")
        return access(builder, *arguments, **options)

    return checked


def _elementwise(function):
    def apply(*tensors):
        data = function(*(each.handle.data for each in tensors))
        return tl.tensor(interpreter.TensorHandle(data, tl.float64), tensors[0].type)

    return apply


def _by_name(look_up):
    known = {}

    def remembered(dtype):
        name = dtype.scalar.name
        if name not in known:
            known[name] = look_up(dtype)
        return known[name]

    return remembered


@cache
def _prepare_interpreter():
    builder = interpreter.InterpreterBuilder
    builder.create_masked_load = _guarded(builder.create_masked_load, 0, 1)
    builder.create_masked_store = _guarded(builder.create_masked_store, 0, 2)
    builder.create_atomic_rmw = _guarded(builder.create_atomic_rmw, 1, 3)
    # These two only save time: the overflow checks are dropped anyway outside Triton's debug mode.
    shared = interpreter.interpreter_builder
    shared.options = replace(shared.options, sanitize_overflow=False)
    interpreter._get_np_dtype = _by_name(interpreter._get_np_dtype)
    patch_tensor = interpreter._patch_lang_tensor

    def with_index(tensor, scope):  # Triton 3.6 calls int() on a 1-D array, which NumPy 2.4 refuses
        patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    interpreter._patch_lang_tensor = with_index
    # The interpreter has no libdevice.
    distances.libdevice.pow, distances.libdevice.asin = _elementwise(np.power), _elementwise(np.arcsin)


SHARED = InterpretedDevice()  # so that each first-use check runs only once


@contextmanager
def interpreted(device=SHARED):
    """Sends NumPy arrays to the CUDA kernels, on a device that stands in for a GPU."""
    with (
        patch.object(dispatch, "tuned_family", lambda X: "cuda" if isinstance(X, np.ndarray) else "portable"),
        patch.object(launcher, "device_of", lambda X: device),
    ):
        yield device
