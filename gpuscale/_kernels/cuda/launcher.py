"""Running kernels. `device_of` is the only way from the kernels' host code to a GPU."""

from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import numpy as np

from ..._arrays.core import Array
from ..contracts import KernelError
from ..repeats import Repeat
from .compiler import SCRATCH_POINTERS, Kind, Variant, build

_NULLS = (np.uint64(0),) * SCRATCH_POINTERS
_DEFAULT_SHARED = 48 * 1024  # a kernel must ask for more than this
_MOST_PROGRAMS = 2**31 - 1


class Hinted(int):
    """A stride or length whose alignment is compiled in, which lets a kernel use wide loads."""

    kind: Kind

    def __init__(self, value: int) -> None:
        self.kind = ("constexpr", 1) if value == 1 else ("i64", alignment(value))


def alignment(length: int) -> int:
    return 16 if length % 16 == 0 else 4 if length % 4 == 0 else 1


def steps(X: Array) -> list[Hinted]:
    """The strides of X in elements."""
    return [Hinted(stride // X.itemsize) for stride in X.strides]


def blocks(length: int, size: int) -> int:
    return -(-length // size)


class Device:
    """One GPU. It must be CuPy's current device while it is used, which a Workspace sees to."""

    def __init__(self, number: int) -> None:
        import cupy

        self.xp = cupy
        if cupy.cuda.runtime.is_hip:
            raise KernelError("The kernels are for NVIDIA GPUs, and this CuPy is built for ROCm.")
        device = cupy.cuda.Device(number)
        self.architecture = int(device.compute_capability)
        self.processors: int = device.attributes["MultiProcessorCount"]
        self.shared_limit: int = device.attributes["MaxSharedMemoryPerBlockOptin"]
        self.verdicts: dict[Hashable, str | None] = {}  # of the first-use checks
        self._loaded: dict[Variant, Callable[..., None]] = {}

    def is_capturing(self) -> bool:
        return self.xp.cuda.get_current_stream().is_capturing()

    def synchronize(self) -> None:
        self.xp.cuda.get_current_stream().synchronize()

    def run(self, variant: Variant, programs: int, values: list[Any]) -> Repeat:
        start = self._loaded.get(variant)
        if start is None:
            start = self._loaded[variant] = self._load(variant)
        start(programs, values)
        return Repeat(start, programs, values[2:])

    def _load(self, variant: Variant) -> Callable[..., None]:
        cuda = self.xp.cuda
        compiled = build(variant, self.architecture, self.shared_limit)
        threads, shared = (32 * compiled.metadata.num_warps,), compiled.metadata.shared
        try:
            module = cuda.Module()
            module.load(compiled.asm["cubin"])
            function = module.get_function(compiled.metadata.name)  # which keeps its module loaded
            if shared > _DEFAULT_SHARED:
                attribute = cuda.driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                cuda.driver.funcSetAttribute(function.ptr, attribute, shared)
        except cuda.driver.CUDADriverError as error:
            raise KernelError(f"The CUDA driver cannot load {variant.name}: {error}") from error
        return lambda programs, values, stream=None: function(
            (programs,), threads, (*values, *_NULLS), shared, stream
        )


_device = cache(Device)


def device_of(X: Array) -> Device:
    return _device(X.data.device_id)


def empty(like: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    return device_of(like).xp.empty(shape, dtype)


def launch(
    function: Any,
    programs: int,
    *arguments: Any,
    warps: int = 4,
    stages: int = 1,
    fused: bool = False,
    registers: int | None = None,
    **constants: Any,
) -> Repeat | None:
    """Queues `programs` copies of a kernel on the device of the first argument.

    Every integer arrives as int64, so offsets cannot overflow, and every float as float64.
    """
    if programs == 0:  # CuPy would launch one
        return None
    if programs > _MOST_PROGRAMS:
        raise KernelError(f"This input needs more than {_MOST_PROGRAMS} thread blocks.")
    device = device_of(arguments[0])
    kinds: list[Kind] = []
    values: list[Any] = []
    for each in arguments:
        if isinstance(each, int):
            kinds.append(each.kind if isinstance(each, Hinted) else ("i64", 1))
            if kinds[-1][0] == "i64":
                values.append(np.int64(each))
        elif isinstance(each, float):
            kinds.append(("fp64", 1))
            values.append(np.float64(each))
        elif each is None:
            kinds.append(("constexpr", None))
        else:
            kinds.append((each.dtype, 1 if each.data.ptr % 16 else 16))
            values.append(each)
    variant = Variant(function, tuple(kinds), tuple(constants.items()), warps, stages, fused, registers)
    return device.run(variant, programs, values)
