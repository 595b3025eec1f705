"""Two H100s on the CPU, for the real CuPy and Triton's real PTX. README.md says how, and what is left out."""

import os
import platform
import shutil
import sys
from contextlib import contextmanager
from functools import cache, wraps
from importlib.util import find_spec
from unittest.mock import patch

from . import hooks, libraries, native
from .machine import Activity, Machine


@cache
def has_gpu():
    """Whether CuPy finds a real one. Asking does not import enough of CuPy to be in the emulator's way."""
    if find_spec("cupy") is None:
        return False
    from cupy_backends.cuda.api import runtime

    try:
        return runtime.getDeviceCount() > 0
    except runtime.CUDARuntimeError:
        return False


def why_not():
    """Why the emulator cannot run on this machine, or None."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return "the emulator needs x86-64 Linux"
    if find_spec("cupy") is None:
        return "cupy not installed"
    if shutil.which(native.compiler()) is None:
        return "the emulator needs a C compiler"
    return None


@cache
def install():
    """Puts the emulator under CuPy, for the rest of this process, and returns its Machine."""
    if "cupy" in sys.modules:
        raise RuntimeError("The emulator must be installed before CuPy is imported.")
    has_gpu()  # while the answer is still the real one
    # CuPy then hands the driver PTX, and leaves out CUB, which is machine code.
    os.environ.update(CUPY_COMPILE_WITH_PTX="1", CUPY_ACCELERATORS="")
    from cupy_backends.cuda.api import runtime

    from .driver import Driver, DriverError
    from .runtime import Runtime

    machine = Machine()
    _replace_all(runtime, Runtime(machine))
    hooks.replace(runtime, "_ensure_context", lambda: None)
    from cupy_backends.cuda.api import driver

    _replace_all(driver, emulated := Driver(machine))
    driver.CUDADriverError = DriverError
    libraries.replace_before_import(machine)
    _watch_allocations(machine)
    libraries.replace_thrust(machine)
    if find_spec("triton"):
        _watch_triton(emulated)
    return machine


def _replace_all(module, emulated):
    for name in dir(emulated):
        if not name.startswith("_"):
            hooks.replace(module, name, getattr(emulated, name))


def _watch_allocations(machine):
    """CuPy's pool rounds sizes up and reuses memory, which would hide overruns and unwritten results."""
    import cupy

    def allocate(size):
        pointer = cupy.get_default_memory_pool().malloc(size and size + 1)
        if size:
            machine.record("allocations", size)
            machine.memory.hand_out(pointer.ptr, size)
        return pointer

    cupy.cuda.set_allocator(allocate)


def _watch_triton(driver):
    import triton

    @wraps(compile_kernel := triton.compile)
    def compile_and_remember(*arguments, **options):
        compiled = compile_kernel(*arguments, **options)
        driver._remember(compiled.asm["cubin"], compiled.asm["ptx"])
        return compiled

    triton.compile = compile_and_remember


@contextmanager
def counting():
    """The Activity inside the block, which starts with the device idle."""
    install().wait("the start of a count")
    with patch.object(install(), "activity", Activity()) as activity:
        yield activity


def backwards():
    """Inside the block, a grid's blocks and a block's warps run from the last to the first."""
    return patch.object(install(), "backwards", True)
