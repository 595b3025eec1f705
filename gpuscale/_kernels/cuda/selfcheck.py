"""Before a kernel's first use on a device, it answers a small question whose answer the host knows."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import triton

from ..._arrays.core import FLOATS, Array
from ..._arrays.cuda import is_out_of_memory
from ..._arrays.transfer import to_host
from ..contracts import KernelError
from . import launcher

Upload = Callable[[Array], Array]


def require(question: Callable[..., bool], like: Array, *settings: Hashable) -> None:
    """Raises KernelError unless question(upload, *settings) holds on the device of `like`. It asks once."""
    device, key = launcher.device_of(like), (question, settings)
    if key not in device.verdicts:
        if device.is_capturing():
            raise RuntimeError(
                "gpuscale checks each kernel on first use, which a CUDA graph cannot capture. "
                "Make the same call once before the capture starts."
            )
        device.verdicts[key] = _fault(question, device, settings)
    if fault := device.verdicts[key]:
        raise KernelError(fault)


def _fault(question: Callable[..., bool], device: launcher.Device, settings: tuple[Any, ...]) -> str | None:
    try:
        with np.errstate(all="ignore"):
            if question(device.xp.asarray, *settings):
                return None
        cause = "gave a wrong answer"
    except KernelError as error:
        return str(error)
    except RuntimeError as error:  # the base of CuPy's driver and runtime errors
        if is_out_of_memory(error):  # which says nothing about the kernel
            raise
        cause = f"raised {error!r}"
    name = question.__module__.rpartition(".")[2]
    where = f"sm_{device.architecture} with Triton {triton.__version__}"
    return f"The CUDA {name} kernel {cause} in its check on {where}."


def numbers(shape: tuple[int, ...], dtype: np.dtype[Any], seed: int = 0) -> Array:
    """Fixed values that fill the dtype's mantissa, so that a change in rounding shows."""
    values = np.random.default_rng(seed).standard_normal(shape) * 20
    if dtype.kind == "b":
        return values > 0
    return (values if dtype.name in FLOATS or dtype.kind == "i" else abs(values)).astype(dtype)


def agrees(found: Array, expected: Array, tolerance: float = 0.0) -> bool:
    found, expected = to_host(found).astype(np.float64), expected.astype(np.float64)
    return found.shape == expected.shape and np.allclose(found, expected, tolerance, 0.0, equal_nan=True)
