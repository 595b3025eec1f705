"""Sharing CUDA memory and streams between CuPy and the other libraries."""

from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, NamedTuple

from . import cuda_setup
from .core import Array, dtype_in, dtype_name, is_jax, is_torch, namespace

# The torch device whose current stream and allocator CuPy is using in this thread, if there is one.
_torch_device: ContextVar[Any] = ContextVar("gpuscale_torch_device", default=None)
_can_lend: dict[Hashable, bool] = {}  # for each device of torch or JAX


def _is_on_one_gpu(x: Array) -> bool:
    if is_torch(x):
        return bool(x.is_cuda)
    return is_jax(x) and [each.platform for each in x.devices()] == ["gpu"]


def can_lend(x: Array) -> bool:
    """Whether x is a torch or JAX array on one CUDA device, and CuPy can run the kernels on it."""
    if not _is_on_one_gpu(x):
        return False
    if x.device not in _can_lend:
        obstacle = cuda_setup.absent_package() or _why_cupy_fails(x)
        _can_lend[x.device] = obstacle is None
        if obstacle:
            cuda_setup.warn_of_slow_path(obstacle, cuda_setup.cuda_major(x))
    return _can_lend[x.device]


def is_out_of_memory(error: Exception) -> bool:
    """CuPy and torch each have an error of this name, and torch's is a RuntimeError."""
    return type(error).__name__ == "OutOfMemoryError"


def _why_cupy_fails(x: Array) -> str | None:
    """CuPy may be built for a newer driver than this one, or have been installed without its libraries."""
    try:
        with lending(x):
            return cuda_setup.missing_library("NVRTC")
    except (AttributeError, ImportError, RuntimeError) as error:
        if is_out_of_memory(error):  # which says nothing about CuPy
            raise
        return f"CuPy cannot run here ({cuda_setup.first_line(error)})"


def lending(x: Array) -> AbstractContextManager[None]:
    """The setting in which CuPy can work on an array that `can_lend`."""
    return _as_torch(x.device) if is_torch(x) else _beside_jax(x)


class _Stream(NamedTuple):
    """A handle under the CUDA stream protocol, which only the newest torch follows itself."""

    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


def stream_of(handle: int) -> Any:
    """Another library's stream as CuPy's."""
    import cupy

    return cupy.cuda.Stream.from_external(_Stream(handle))


@contextmanager
def _as_torch(device: Any) -> Iterator[None]:
    """CuPy takes torch's stream, and its allocator too, whose cache may hold all the free memory."""
    import cupy
    import torch

    stream = stream_of(torch.cuda.current_stream(device).cuda_stream)
    token = _torch_device.set(device)
    allocator = cupy.cuda.using_allocator(partial(_allocate, device))
    try:  # torch keeps its own idea of the current device, and exports tensors only from that one
        with torch.cuda.device(device), cupy.cuda.Device(device.index), stream, allocator:
            yield
    finally:
        _torch_device.reset(token)


@cache
def _torch_memory() -> type:
    import cupy

    class TorchMemory(cupy.cuda.UnownedMemory):
        """A tensor's bytes, as CuPy's allocators return memory."""

        def __init__(self, tensor: Array, device_number: int) -> None:
            super().__init__(tensor.data_ptr(), tensor.numel(), tensor, device_number)
            self.tensor = tensor

    return TorchMemory


def _allocate(device: Any, size: int) -> Any:
    import cupy
    import torch

    tensor = torch.empty(size, dtype=torch.uint8, device=device)
    return cupy.cuda.MemoryPointer(_torch_memory()(tensor, device.index), 0)


@contextmanager
def _beside_jax(x: Array) -> Iterator[None]:
    import cupy

    with cupy.cuda.Device(x.device.local_hardware_id):
        try:
            yield
        except MemoryError as error:
            # Results cannot go straight into JAX's memory, since it allows no write to an array.
            raise MemoryError(
                f"{error} gpuscale needs GPU memory outside JAX's, and JAX takes 75% of it when it starts. "
                "Set XLA_PYTHON_CLIENT_PREALLOCATE=false, or a lower XLA_PYTHON_CLIENT_MEM_FRACTION."
            ) from error
        finally:  # JAX knows nothing of CuPy's stream, and may reuse the memory of x as soon as x is dropped
            cupy.cuda.get_current_stream().synchronize()


def lend(x: Array) -> Array:
    import cupy

    if not is_torch(x):
        return cupy.from_dlpack(x)
    import torch

    dtype_in(cupy, dtype_name(x.dtype))  # CuPy takes bfloat16 only once that is imported
    x = x.resolve_neg()  # DLPack would drop a lazy negation
    if not x.data_ptr():  # the zeros that autograd may pass to a backward pass have no memory
        x = x.clone()
    if x.device == _torch_device.get():
        return cupy.from_dlpack(x.__dlpack__(stream=-1))  # one stream needs no event to order it
    with torch.cuda.device(x.device):
        return cupy.from_dlpack(x)


def hand_back(result: Array, like: Array) -> Array:
    """A CuPy array in the library of `like`, inside `lending(like)`."""
    xp = namespace(like)
    if result.size == 0:  # its null pointer belongs to no device
        return xp.empty(result.shape, dtype=dtype_in(xp, dtype_name(result.dtype)), device=like.device)
    if is_torch(like):
        return _owned_by_torch(result, like)
    # JAX takes no strided views. It copies, because CuPy's pool could reuse memory that JAX is still reading.
    shared = xp.from_dlpack(result if result.flags.c_contiguous else result.copy(order="C"))
    return shared.copy().block_until_ready()


def _owned_by_torch(result: Array, like: Array) -> Array:
    """A tensor on torch's own storage. Through DLPack, `record_stream` would not protect it."""
    if not isinstance(result.data.mem, _torch_memory()) or min(result.strides, default=0) < 0:
        result = result.copy()
    memory, width = result.data.mem, result.itemsize
    tensor = like.new_empty(0, dtype=dtype_in(namespace(like), dtype_name(result.dtype)))
    strides = [stride // width for stride in result.strides]
    offset = (result.data.ptr - memory.ptr) // width
    return tensor.set_(memory.tensor.untyped_storage(), offset, result.shape, strides)


def empty_like(x: Array, dtype: str) -> Array:
    xp = namespace(x)
    return xp.empty_like(x, dtype=dtype_in(xp, dtype))


def free_bytes(x: Array) -> int:
    """Memory that can still be allocated on the device of a CuPy array or CUDA tensor."""
    device = x.device if is_torch(x) else _torch_device.get()
    if device is not None:
        import torch

        statistics = torch.cuda.memory_stats_as_nested_dict(device)
        reserved, used = (statistics[name]["all"]["current"] for name in ("reserved_bytes", "active_bytes"))
        return int(torch.cuda.mem_get_info(device)[0] + reserved - used)
    import cupy

    with x.device:  # each device has its own pool
        return int(x.device.mem_info[0] + cupy.get_default_memory_pool().free_bytes())
