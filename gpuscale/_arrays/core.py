"""Namespaces, devices and dtypes. Dtypes travel between libraries by name."""

import sys
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import array_api_compat
import numpy as np

from .._compat import is_under_functorch, torch_has_modes, torch_is_faking

Array: TypeAlias = Any
Namespace: TypeAlias = Any

FLOATS = ("float16", "bfloat16", "float32", "float64")
INTEGERS = ("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
_NARROWER = {"float64": "float32", "int64": "int32", "uint64": "uint32"}


def namespace(x: Array) -> Namespace:
    # NumPy 2 follows the standard by itself, and the wrapper would cost microseconds a call.
    if isinstance(x, np.ndarray):
        return np
    if is_torch(x):  # by a plain import, which torch.compile can follow
        import array_api_compat.torch as torch_namespace

        return torch_namespace
    return array_api_compat.array_namespace(x)


def is_instance(x: object, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(x, getattr(sys.modules[module], name, ()))


def is_torch(x: object) -> bool:
    return is_instance(x, "torch", "Tensor")


def is_jax(x: object) -> bool:
    return is_instance(x, "jax", "Array")


def is_cupy(x: object) -> bool:
    return is_instance(x, "cupy", "ndarray")


def is_dask(x: object) -> bool:
    return is_instance(x, "dask.array", "Array")


def is_array(x: object) -> bool:
    """Whether x is an array in memory, on any device."""
    return not isinstance(x, np.generic) and not is_dask(x) and array_api_compat.is_array_api_obj(x)


def torch_is_compiling() -> bool:
    return "torch" in sys.modules and sys.modules["torch"].compiler.is_compiling()


def torch_is_recording() -> bool:
    """Whether torch.compile, torch.export, make_fx or fake tensors are following the program."""
    import torch

    if torch.compiler.is_compiling():
        return True
    if not torch_has_modes():
        return False
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    return torch_is_faking() or get_proxy_mode() is not None


def is_traced(x: object) -> bool:
    """Whether a compiler or autograd follows x, so that only its own library may compute on it."""
    if is_torch(x):
        import torch

        tensor: Array = x
        return bool(
            torch_is_recording()
            or tensor.is_meta
            or torch.jit.is_tracing()
            or (tensor.requires_grad and torch.is_grad_enabled())
            or is_under_functorch(tensor)
            or torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None
        )
    return is_instance(x, "jax.core", "Tracer")


def device(x: Array) -> Any:
    """The `device=` argument for arrays that will meet x."""
    if is_jax(x):  # None leaves them uncommitted, and JAX then takes them to wherever x is
        return None if is_traced(x) or not x.committed or len(x.devices()) > 1 else x.device
    return x.device


def place(x: Array) -> Hashable:
    """Equal for arrays that can be computed on together, and whose results are placed alike."""
    if isinstance(x, np.ndarray):
        return "numpy"
    if is_jax(x):
        return "jax", frozenset() if is_traced(x) or not x.committed else frozenset(x.devices())
    return namespace(x).__name__, str(x.device)


def on_accelerator(x: Array) -> bool:
    if is_torch(x):
        return bool(x.device.type != "cpu")
    if is_jax(x):
        return any(each.platform != "cpu" for each in x.devices())
    return is_cupy(x)


@lru_cache(maxsize=256, typed=True)
def _numpy_name(dtype: Any) -> str:
    return np.dtype(dtype).name


def dtype_name(dtype: Any) -> str:
    """'float32' for the float32 of any library."""
    if isinstance(dtype, str) and dtype in FLOATS:  # kept out of the cache, which torch.compile warns of
        return dtype
    return _numpy_name(dtype) if isinstance(dtype, (np.dtype, type, str)) else str(dtype).rpartition(".")[2]


def dtype_in(xp: Namespace, name: str) -> Any:
    """The dtype of that name in a namespace, or None."""
    if name == "bfloat16" and (xp is np or xp.__name__.endswith("cupy")):
        import ml_dtypes  # only now, since it takes most of a second

        return ml_dtypes.bfloat16
    return getattr(xp, name, None)


def itemsize(name: str) -> int:
    return 2 if name == "bfloat16" else np.dtype(name).itemsize


def numpy_dtype(name: str) -> Any:
    """What NumPy takes for the dtype of that name."""
    return dtype_in(np, name) if name == "bfloat16" else name


def held_as(name: str, x: Array) -> str:
    """`name`, or its 32-bit twin where the device of x has no such type."""
    if name not in _NARROWER or isinstance(x, np.ndarray) or is_cupy(x) or is_dask(x):
        return name
    if is_torch(x):
        return "float32" if name == "float64" and x.device.type == "mps" else name
    held = namespace(x).__array_namespace_info__().dtypes(device=device(x))
    return name if name in held else _NARROWER[name]


def default_float(x: Array) -> str:
    if is_torch(x):
        import torch

        return str(torch.get_default_dtype()).rpartition(".")[2]
    return held_as("float64", x) if is_array(x) else "float64"


def float_dtype(x: Array) -> str:
    """The dtype of x if it is a float, else its library's default float."""
    name = dtype_name(x.dtype)
    return name if name in FLOATS else default_float(x)


def cast(x: Array, name: str) -> Array:
    """x in the named dtype: x itself if it has that already."""
    if type(x) is np.ndarray and name != "bfloat16":
        return x.astype(name, copy=False)
    if is_cupy(x):
        from . import subnormals

        return subnormals.cast(x, name)
    xp = namespace(x)
    if name == "bfloat16" and x.dtype == xp.float64:  # some libraries go through float32, so all must
        x = xp.astype(x, xp.float32)
    return xp.astype(x, dtype_in(xp, name), copy=False)


def is_mutable(x: Array) -> bool:
    """Whether each element of x can be overwritten on its own."""
    if is_torch(x):
        import torch

        frozen = x.is_inference() and not torch.is_inference_mode_enabled()
        return not frozen and (x.is_contiguous() or not _may_overlap(x.shape, x.stride(), 1))
    if isinstance(x, np.ndarray) and not x.flags.writeable:
        return False
    if isinstance(x, np.ndarray) or is_cupy(x):
        return x.flags.c_contiguous or not _may_overlap(x.shape, x.strides, x.itemsize)
    return not (is_jax(x) or is_dask(x))


def _may_overlap(shape: Sequence[int], strides: Sequence[int], width: int) -> bool:
    """False if each axis steps clear of all that the axes with shorter strides span. Windows do not."""
    for stride, length in sorted(zip(map(abs, strides), shape, strict=True)):
        if length > 1 and stride < width:
            return True
        width += stride * (length - 1)
    return False
