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
    x = to_host(x)
    if isinstance(like, np.ndarray):
        return x
    if is_torch(like):
        return _as_tensor(x).to(like.device)
    xp = namespace(like)
    if is_cupy(like):
        with like.device:  # blocking, because the copy may next be read on another stream
            return xp.asarray(x, blocking=True)
    if is_jax(like):
        import jax

        return jax.device_put(x, device(like))
    if dtype_in(xp, dtype_name(x.dtype)) is None:
        x = x.astype(np.float32)
    return xp.asarray(x, device=device(like))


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
