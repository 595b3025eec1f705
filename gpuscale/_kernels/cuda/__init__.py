"""The primitives as Triton kernels. Triton only compiles them: CuPy launches them, on its current stream."""

from importlib import import_module

from ..contracts import KernelError

try:
    import_module("triton")
except Exception as error:  # an installation that does not suit this system is no reason to give no answer
    raise KernelError(f"Triton is installed but cannot be imported: {error!r}") from error

import ml_dtypes  # noqa: F401  (teaches NumPy and CuPy the name "bfloat16")
