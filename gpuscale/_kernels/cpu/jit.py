"""How kernels are compiled, and for which processor."""

import platform
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from numba import njit
from numba.core.registry import cpu_target

Function = TypeVar("Function", bound=Callable[..., Any])

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
_IS_ARM = platform.machine().lower() in ("aarch64", "arm64")
VECTOR_BYTES = 64 if "+avx512bw" in _FEATURES else 32 if "+avx2" in _FEATURES else 16
HAS_FLOAT16 = _IS_ARM or "+f16c" in _FEATURES

# No fastmath: results must round as NumPy's do. No runtime: kernels allocate nothing, and counting
# references would put an atomic operation into every call.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """An entry point from Python. It is cached on disk wherever Numba finds a writable folder."""
    compiled = njit(**_OPTIONS)(function)
    with suppress(RuntimeError):
        compiled.enable_caching()
    return compiled


def routine(function: Function) -> Function:
    """A function that only kernels call."""
    return njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def inlined(function: Function) -> Function:
    return njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)
