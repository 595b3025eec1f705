"""CUDA's runtime: devices, memory, streams and graphs. The methods have CuPy's names for them."""

import ctypes

from cupy_backends.cuda.api import runtime

from .machine import N_DEVICES

MOST_SHARED = 227 * 1024
_CAPABILITY_MAJOR = 75  # an attribute that CuPy has no Python name for
_ATTRIBUTES = {  # those of an H100
    runtime.cudaDevAttrMultiProcessorCount: 132,
    _CAPABILITY_MAJOR: 9,
    runtime.cudaDevAttrMaxSharedMemoryPerBlockOptin: MOST_SHARED,
    runtime.cudaDevAttrMaxSharedMemoryPerBlock: 48 * 1024,
    runtime.cudaDevAttrMaxThreadsPerBlock: 1024,
    runtime.cudaDevAttrWarpSize: 32,
}
_OUT_OF_MEMORY, _INVALID_DEVICE = 2, 101  # CUDA's error codes
_HOST, _DEVICE = 0, 2  # and its kinds of memory


class Runtime:
    """What is not here still goes to the real runtime, which raises since it finds no driver."""

    def __init__(self, machine):
        self._machine, self._pinned, self._graphs = machine, {}, {}

    def getDeviceCount(self):
        return N_DEVICES

    def getDevice(self):
        return self._machine.current.device

    def setDevice(self, device):
        if not 0 <= device < N_DEVICES:
            raise runtime.CUDARuntimeError(_INVALID_DEVICE)
        self._machine.current.device = device

    def deviceGetAttribute(self, attribute, device):
        return _ATTRIBUTES.get(attribute, 0)

    def getDeviceProperties(self, device):
        return {"name": b"Emulator (not a GPU)", "warpSize": 32}

    def deviceCanAccessPeer(self, device, peer):
        return 0

    def driverGetVersion(self):
        return 1000 * runtime._getCUDAMajorVersion()

    def _free_bytes(self):
        return max(0, self._machine.capacity - self._machine.memory.used(self.getDevice()))

    def memGetInfo(self):
        self._machine.record("memory_queries", free := self._free_bytes())
        return free, self._machine.capacity

    def malloc(self, size):
        if size > self._free_bytes():
            raise runtime.CUDARuntimeError(_OUT_OF_MEMORY)
        return self._machine.memory.allocate(size, self.getDevice())

    def free(self, address):
        self._machine.memory.free(address)

    def hostAlloc(self, size, flags):
        buffer = ctypes.create_string_buffer(size)
        self._pinned[ctypes.addressof(buffer)] = buffer
        return ctypes.addressof(buffer)

    def freeHost(self, address):
        del self._pinned[address]

    def pointerGetMemoryType(self, address):
        return _HOST if self._machine.memory.device_of(address) is None else _DEVICE

    def pointerGetAttributes(self, address):
        device = self._machine.memory.device_of(address) or 0
        return runtime.PointerAttributes(device, address, 0, self.pointerGetMemoryType(address))

    def memcpyAsync(self, target, source, size, kind, stream):
        to_host, from_host = (self.pointerGetMemoryType(each) == _HOST for each in (target, source))
        self._machine.record("copies", "download" if to_host else "upload" if from_host else "on device")
        self._machine.queue(stream, lambda: ctypes.memmove(target, source, size))

    def memcpy(self, target, source, size, kind):
        self.memcpyAsync(target, source, size, kind, 0)
        if _HOST in map(self.pointerGetMemoryType, (target, source)):
            self._machine.wait("memcpy")

    def memcpyPeerAsync(self, target, target_device, source, source_device, size, stream=0):
        self.memcpyAsync(target, source, size, None, stream)

    def memsetAsync(self, target, value, size, stream=0):
        self._machine.queue(stream, lambda: ctypes.memset(target, value, size))

    def deviceSynchronize(self):
        self._machine.wait("deviceSynchronize")

    def streamSynchronize(self, stream):
        self._machine.wait("streamSynchronize")

    def eventSynchronize(self, event):
        self._machine.wait("eventSynchronize")

    def streamBeginCapture(self, stream, mode=None):
        self._machine.captures[stream] = []

    def streamIsCapturing(self, stream):
        return stream in self._machine.captures

    def streamEndCapture(self, stream):
        self._graphs[graph := self._new_handle()] = self._machine.captures.pop(stream)
        return graph

    def graphInstantiate(self, graph):
        return graph

    def graphLaunch(self, graph, stream):
        for work in self._graphs[graph]:
            self._machine.queue(stream, work)

    def _new_handle(self, *settings):
        return self._machine.new_handle()

    def _is_done(self, handle):
        return 0

    def _nothing(self, *arguments):
        """All work is done by the time anything could wait for it."""

    runtimeGetVersion = driverGetVersion
    memcpyPeer, memset = memcpyPeerAsync, memsetAsync
    eventCreateWithFlags = streamCreateWithFlags = streamCreateWithPriority = _new_handle
    eventQuery = streamQuery = _is_done
    eventRecord = eventDestroy = streamWaitEvent = streamDestroy = graphDestroy = graphExecDestroy = _nothing
