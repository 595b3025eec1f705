"""Whether this machine has what the CUDA kernels need, and what to install if not."""

import sys
import warnings
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec

from .core import Array, is_cupy, is_torch

# CuPy loads these only when it first needs them. Each comes with work that does.
LIBRARIES: dict[str, Callable[[Array], Array]] = {"NVRTC": lambda x: x + x, "cuBLAS": lambda x: x @ x}


def first_line(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0]


def missing_library(*names: str) -> str | None:
    """Why CuPy cannot use one of the named LIBRARIES on its current device, or None."""
    import cupy

    x = cupy.zeros((2, 2))
    for name in names:
        try:
            LIBRARIES[name](x)
        except (ImportError, OSError, RuntimeError, cupy.cuda.compiler.CompileException) as error:
            return f"CuPy cannot use CUDA's {name} library ({first_line(error)})"
    return None


def install_command(cuda_major: int) -> str:
    """What the cuda12 and cuda13 extras install."""
    return f'pip install "cupy-cuda{cuda_major}x[ctk]" triton'


@cache
def absent_package() -> str | None:
    absent = [name for name in ("CuPy", "Triton") if find_spec(name.lower()) is None]
    return f"{' and '.join(absent)} {'are' if absent[1:] else 'is'} not installed" if absent else None


def cuda_major(x: Array) -> int | None:
    """The CUDA release that the library of a GPU array is built for. None for another maker's GPU."""
    if is_torch(x):
        version = sys.modules["torch"].version.cuda
        return int(version.partition(".")[0]) if version else None
    if is_cupy(x):
        runtime = sys.modules["cupy"].cuda.runtime
        return None if runtime.is_hip else runtime.runtimeGetVersion() // 1000
    return next((major for major in (13, 12) if find_spec(f"jax_cuda{major}_plugin")), None)


@cache
def warn_of_slow_path(cause: str, cuda_major: int | None) -> None:
    """Once, and only where installing something would help."""
    if sys.platform == "linux" and cuda_major in (12, 13):
        warnings.warn(
            f"gpuscale takes its slower portable path on this GPU: {cause}. "
            f"For its CUDA kernels: {install_command(cuda_major)}",
            RuntimeWarning,
            stacklevel=2,
        )
