"""Device memory: a stretch of host memory, with a table that tells c/memory.c which bytes may be touched."""

import ctypes
import mmap

import numpy as np

from . import native

_PAGE = 512  # CuPy's pool hands out multiples of this
_ARENA_BYTES = 2**38  # addresses are never used twice, and only those in use take memory
_MAP_NORESERVE = 0x4000
_PAGE_ENTRY = np.dtype([("usable_bytes", np.uint16), ("device", np.uint16)])


def _reserve(size):
    return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)


def _round_up(size, unit):
    return -(-size // unit) * unit


def view(address, dtype, shape):
    """Device memory as a NumPy array."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(address), dtype).reshape(shape)


class Memory:
    def __init__(self):
        self._arena = _reserve(_ARENA_BYTES)
        self._pages = np.frombuffer(_reserve(_ARENA_BYTES // _PAGE * _PAGE_ENTRY.itemsize), _PAGE_ENTRY)
        self._start, self._used = np.frombuffer(self._arena, np.uint8).ctypes.data, 0
        self._allocations = {}  # address: (size, device)
        shared = {"arena_start": self._start, "arena_bytes": _ARENA_BYTES, "pages": self._pages.ctypes.data}
        for name, value in shared.items():
            ctypes.c_uint64.in_dll(native.library(), name).value = value

    def used(self, device):
        return sum(size for size, owner in list(self._allocations.values()) if owner == device)

    def allocate(self, size, device):
        taken = _round_up(size + 1, mmap.PAGESIZE)
        self._used += taken
        address = self._start + self._used - taken
        self._allocations[address] = size, device
        self._entries(address, size + 1)["device"] = device
        self.hand_out(address, size)
        return address

    def hand_out(self, address, size):
        """Fills `size` bytes with junk and lets kernels touch them, but not the byte after."""
        ctypes.memset(address, native.JUNK, size)
        usable = self._entries(address, size + 1)["usable_bytes"]
        usable[:-1], usable[-1] = _PAGE, size % _PAGE

    def free(self, address):
        size, _ = self._allocations.pop(address)
        self._entries(address, size)["usable_bytes"] = 0
        self._arena.madvise(mmap.MADV_DONTNEED, address - self._start, _round_up(size, mmap.PAGESIZE))

    def device_of(self, address):
        """None for the host."""
        return (
            int(self._entries(address, 1)["device"][0]) if 0 <= address - self._start < self._used else None
        )

    def _entries(self, address, size):
        first = (address - self._start) // _PAGE
        return self._pages[first : first + _round_up(size, _PAGE) // _PAGE]
