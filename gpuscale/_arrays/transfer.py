"""Moving arrays between libraries and devices, without a copy where the memory can be shared."""

import warnings
from collections.abc import Hashable
from typing import Any

import numpy as np

from .core import (
    Array,
    device,
    dtype_in,
    dtype_name,
    is_cupy,
    is_jax,
    is_torch,
    is_traced,
    namespace,
    numpy_dtype,
    place,
)


def to_host(x: Array) -> Array:
    """x as a NumPy array. This waits for a GPU."""
    if isinstance(x, np.ndarray):
        return x
    if is_torch(x):
        import torch

        if x.dtype == torch.bfloat16:
            return x.detach().view(torch.int16).numpy(force=True).view(numpy_dtype("bfloat16"))
        return x.numpy(force=True)
    if is_cupy(x):
        return x.get(order="A")
    return np.asarray(x) if is_jax(x) else np.from_dlpack(x, device="cpu")


def move(x: Array, like: Array) -> Array:
    """x in the library and on the device of `like`, with its values unchanged."""
    if place(x) == place(like):
        return x
    if is_jax(like):
        return _to_jax(x, like)
    x = to_host(x)
    if isinstance(like, np.ndarray):
        return x
    if is_torch(like):
        return _to_torch(x, like)
    xp = namespace(like)
    if is_cupy(like):
        with like.device:  # blocking, because the copy may next be read on another stream
            return xp.asarray(x, blocking=True)
    if dtype_in(xp, dtype_name(x.dtype)) is None:
        x = x.astype(np.float32)
    return xp.asarray(x, device=device(like))


def _to_jax(x: Array, like: Array) -> Array:
    import jax

    target = device(like)
    if target is not None:
        x = x if is_jax(x) else to_host(x)
    elif not is_jax(x) or x.committed:
        x = to_host(x)  # the only way to an uncommitted array
    with jax.ensure_compile_time_eval():  # the copy may be kept, so it must not belong to a trace
        if target is not None or is_traced(like) or like.committed:
            return jax.device_put(x, target)
        with jax.default_device(like.device):
            return jax.device_put(x)


def _to_torch(x: Array, like: Array) -> Array:
    import torch

    if not torch.is_inference_mode_enabled():
        return _as_tensor(x).to(like.device)
    with torch.inference_mode(False):  # the copy may be kept, and later meet autograd
        return _as_tensor(x).to(like.device)


def _as_tensor(x: Array) -> Array:
    import torch

    if dtype_name(x.dtype) == "bfloat16":
        return _as_tensor(x.view(np.int16)).view(torch.bfloat16)
    if any(stride < 0 or stride % x.itemsize for stride in x.strides):
        x = x.copy()
    if x.flags.writeable:
        return torch.from_numpy(x)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # inputs are only read
        return torch.from_numpy(x)


class Replicated:
    """An array that is copied to each device at most once, and is pickled as NumPy."""

    __slots__ = ("_copies", "array")

    def __init__(self, array: Array) -> None:
        self.array = array
        self._copies: dict[Hashable, Array] = {place(array): array}

    def like(self, other: Array) -> Array:
        key = place(other)
        if key not in self._copies:
            self._copies[key] = move(self.array, other)
        return self._copies[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return Replicated, (to_host(self.array),)
