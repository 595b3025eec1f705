"""Where one call computes: the way from the caller's arrays to the kernels, and back."""

from contextlib import ExitStack
from types import TracebackType
from typing import Self

import numpy as np

from .. import _config
from . import cuda
from .core import (
    Array,
    cast,
    default_float,
    dtype_name,
    held_as,
    is_jax,
    is_torch,
    on_accelerator,
)
from .transfer import move, to_host


class Workspace:
    """Lends the caller's array out as one that has kernels, and returns results in the caller's type.

    Inside the `with` block, `array` is NumPy for torch and JAX data on the host, and CuPy for their data
    on a CUDA device. It shares the caller's memory. Under kernels="portable", and for other libraries,
    it is the caller's array itself. float64 is always available there: a device that has none works on
    a copy on the host.
    """

    array: Array

    def __init__(self, origin: Array) -> None:
        self._origin = origin.detach() if is_torch(origin) else origin
        self._exits = ExitStack()
        self._lent_to_cupy = False
        self.is_numpy = isinstance(origin, np.ndarray)
        self.default_float = default_float(origin)
        self._held_as = {name: held_as(name, origin) for name in ("float64", "int64", "uint64")}

    def __enter__(self) -> Self:
        origin = self.array = self._origin
        if isinstance(origin, np.ndarray):
            return self
        lendable = _config.current().kernels != "portable" and (is_torch(origin) or is_jax(origin))
        if lendable and not on_accelerator(origin):
            self.array = to_host(origin)
        elif lendable and cuda.can_lend(origin):
            self._exits.enter_context(cuda.on_stream_of(origin))
            self.array = cuda.lend(origin)
            self._lent_to_cupy = True
        elif is_jax(origin):
            import jax

            self._exits.enter_context(jax.enable_x64(True))
        elif self._held_as["float64"] != "float64":
            self.array = to_host(origin)
        else:
            self._exits.enter_context(cuda.on_stream_of(origin))
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._exits.close()

    def adopt(self, other: Array) -> Array:
        """Another array beside `array`. It shares memory with `other` if that is on the same device."""
        other = other.detach() if is_torch(other) else other
        if self._lent_to_cupy and cuda.can_lend(other):
            other = cuda.lend(other)
        return move(other, self.array)

    def shares(self, out: Array) -> bool:
        """Whether `adopt` gives a view of this array, which lies beside the caller's."""
        return not (isinstance(self.array, np.ndarray) and on_accelerator(out))

    def empty_like(self, dtype: str) -> Array | None:
        """An output from the caller's own allocator, where a CUDA graph needs that; otherwise None."""
        return cuda.empty_like(self._origin, dtype) if self._lent_to_cupy and is_torch(self._origin) else None

    def held_as(self, dtype: str) -> str:
        """The dtype that the caller gets for a result of this one."""
        return self._held_as.get(dtype, dtype)

    def export(self, result: Array, dtype: str | None = None) -> Array:
        """A result in the caller's array type and on the caller's device."""
        name = self.held_as(dtype or dtype_name(result.dtype))
        if name != dtype_name(result.dtype):
            with np.errstate(over="ignore"):
                result = cast(result, name)
        if self._lent_to_cupy and not isinstance(result, np.ndarray):
            return cuda.hand_back(result, self._origin)
        return move(result, self._origin)
