"""Where one call computes: the way from the caller's arrays to the kernels, and back."""

from contextlib import AbstractContextManager, ExitStack
from types import TracebackType
from typing import Self

import numpy as np

from .. import _config
from . import cuda, cuda_setup, sharding
from .core import (
    Array,
    cast,
    default_float,
    dtype_name,
    held_as,
    is_cupy,
    is_jax,
    is_torch,
    is_traced,
    on_accelerator,
)
from .transfer import move, to_host

_WIDE = ("float64", "int64", "uint64")


class Workspace:
    """Lends the caller's array out as one that has kernels, and returns results in the caller's type.

    Inside the `with` block, `array` is NumPy for torch and JAX data on the host, and CuPy for their data
    on a CUDA device. It shares the caller's memory. Under kernels="portable", and for other libraries,
    it is the caller's array itself. float64 is always available there: a device that has none works on
    a copy on the host.
    """

    array: Array

    def __init__(self, origin: Array, meets_sparse: bool = False) -> None:
        """Sparse work writes to scattered places. A library that cannot then works on the host too."""
        self._meets_sparse = meets_sparse
        if is_jax(origin) and is_traced(origin):
            raise TypeError(
                "This call cannot be traced, as transform, kneighbors and the functions can. "
                "Fit and predict outside jax.jit."
            )
        self._origin = origin.detach() if is_torch(origin) else origin
        self._setting: AbstractContextManager[object] | None = None
        self._lent_to_cupy = False
        self.is_numpy = isinstance(origin, np.ndarray)
        self._has_every_dtype = self.is_numpy or is_cupy(origin)
        # Asked now, because inside the block JAX has 64 bits whatever its caller chose.
        self.default_float = "float64" if self._has_every_dtype else default_float(origin)
        self._held_as = {} if self._has_every_dtype else {name: held_as(name, origin) for name in _WIDE}

    def __enter__(self) -> Self:
        origin = self.array = self._origin
        if self._has_every_dtype:
            if not self.is_numpy:
                if (absent := cuda_setup.absent_package()) and _config.current().kernels != "portable":
                    cuda_setup.warn_of_slow_path(absent, cuda_setup.cuda_major(origin))
                self._enter(origin.device)  # CuPy allocates and launches on its current device
            return self
        lendable = _config.current().kernels != "portable" and (is_torch(origin) or is_jax(origin))
        if lendable and not on_accelerator(origin):
            self.array = to_host(origin)
        elif lendable and cuda.can_lend(origin):
            with ExitStack() as undone_on_error:
                undone_on_error.enter_context(cuda.lending(origin))
                self.array = cuda.lend(origin)
                self._setting = undone_on_error.pop_all()
            self._lent_to_cupy = True
        elif self._meets_sparse and not is_torch(origin):
            self.array = to_host(origin)
        elif is_jax(origin):
            self.array = self._enter(sharding.computing_on(origin))
        elif self._held_as["float64"] != "float64":
            self.array = to_host(origin)
        return self

    def _enter(self, setting: AbstractContextManager[Array]) -> Array:
        entered = setting.__enter__()
        self._setting = setting
        return entered

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._setting is not None:
            self._setting.__exit__(kind, error, trace)

    def adopt(self, other: Array) -> Array:
        """Another array beside `array`. It shares memory with `other` if that is on the same device."""
        other = other.detach() if is_torch(other) else other
        if self._lent_to_cupy and cuda.can_lend(other):
            other = cuda.lend(other)
        return _beside(other, self.array)

    def shares(self, out: Array) -> bool:
        """Whether `adopt` gives a view of this array, which lies beside the caller's."""
        copied_to_host = isinstance(self.array, np.ndarray) and on_accelerator(out)
        return not (copied_to_host or (is_torch(out) and out.is_neg()))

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
        return _beside(result, self._origin)


def _beside(x: Array, like: Array) -> Array:
    """`move`, without the microseconds it takes to find that two CuPy arrays share a device."""
    return x if is_cupy(x) and is_cupy(like) and x.data.device_id == like.data.device_id else move(x, like)
