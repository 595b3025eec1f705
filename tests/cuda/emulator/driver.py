"""CUDA's driver: loading kernels and launching them. The methods have CuPy's names for them."""

import ctypes
import math
from dataclasses import dataclass
from functools import partial

from . import native, ptx
from .assembler import Program, assemble
from .native import Space
from .runtime import MOST_SHARED

_MOST_THREADS = 1024
_MOST_THREADS_ATTRIBUTE, _DYNAMIC_SHARED_ATTRIBUTE = 0, 8


class Fault(BaseException):
    """A kernel, or its launch, broke a rule. It is no Exception, so that no fallback can hide it."""


class DriverError(RuntimeError):
    """In place of CuPy's, which asks the real driver for the name of its code."""

    def __init__(self, status):
        names = {200: "CUDA_ERROR_INVALID_IMAGE", 701: "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES"}
        super().__init__(names[status])


@dataclass
class _Kernel:
    name: str
    program: Program
    device: int
    shared_limit: int = 48 * 1024


class Driver:
    def __init__(self, machine):
        self._machine, self._modules, self._kernels = machine, {}, {}
        self._ptx_of = {}

    def _remember(self, cubin, source):
        """Triton hands over machine code, which runs here as the PTX that it was made from."""
        self._ptx_of[cubin] = source

    def moduleLoadData(self, image):
        source = self._ptx_of[image] if image.startswith(b"\x7fELF") else image.decode()
        self._modules[handle := self._machine.new_handle()] = source, self._machine.current.device
        return handle

    def moduleUnload(self, module):
        del self._modules[module]

    def moduleGetFunction(self, module, name):
        source, device = self._modules[module]
        try:
            program = assemble(ptx.parse(source), name)
        except NotImplementedError as error:
            raise Fault(f"{name}: {error}") from error
        self._kernels[handle := self._machine.new_handle()] = _Kernel(name, program, device)
        return handle

    def funcGetAttribute(self, attribute, kernel):
        return {_MOST_THREADS_ATTRIBUTE: _MOST_THREADS}[attribute]

    def funcSetAttribute(self, kernel, attribute, value):
        if attribute != _DYNAMIC_SHARED_ATTRIBUTE or value > MOST_SHARED:
            raise Fault(f"attribute {attribute} cannot be set to {value}")
        self._kernels[kernel].shared_limit = value

    def launchKernel(self, handle, *settings):
        grid, block, (shared, stream, pointers, _) = settings[:3], settings[3:6], settings[6:]
        kernel = self._kernels[handle]
        self._check(kernel, grid, block, shared)
        parameters = ctypes.create_string_buffer(kernel.program.sizes[Space.PARAMETERS])
        for number, (offset, size) in enumerate(kernel.program.parameters):
            value = ctypes.c_void_p.from_address(pointers + 8 * number).value
            ctypes.memmove(ctypes.byref(parameters, offset), value, size)
        self._machine.record("launches", kernel.name)
        self._machine.queue(stream, partial(self._run, kernel, grid, block, shared, parameters))

    def _check(self, kernel, grid, block, shared):
        threads = math.prod(block)
        faults = {
            "was loaded for another device": kernel.device != self._machine.current.device,
            f"cannot have a grid of {grid}": min(grid) < 1 or grid[0] >= 2**31 or max(grid[1:]) >= 2**16,
            f"cannot have a block of {block}": not 0 < threads <= _MOST_THREADS
            or kernel.program.threads not in (None, threads),
            f"has not asked for {shared} bytes of shared memory": shared > kernel.shared_limit,
        }
        for fault, present in faults.items():
            if present:
                raise Fault(f"{kernel.name} {fault}")

    def _run(self, kernel, grid, block, shared, parameters):
        program, sizes = kernel.program, kernel.program.sizes
        launch = native.Launch(
            *map(ctypes.addressof, (program.instructions, program.literals, parameters, program.constants)),
            *(program.n_registers, len(program.literals), sizes[Space.SHARED] + shared),
            *(sizes[Space.LOCAL], sizes[Space.PARAMETERS], sizes[Space.CONSTANTS]),
            *(grid, block, kernel.device, self._machine.backwards),
        )
        position = native.library().run_launch(ctypes.byref(launch))
        if position >= 0:
            message = (ctypes.c_char * 200).in_dll(native.library(), "fault_message").value.decode()
            raise Fault(f"{kernel.name}: {message}, at `{program.texts[position]}`")
