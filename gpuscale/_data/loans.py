"""Memory that belongs to someone else: copying it, keeping clear of it, and watching it."""

import os
from mmap import mmap

import numpy as np

from .._arrays.core import Array, is_cupy, is_torch, namespace
from .._arrays.memory import HOST, free_bytes, spans
from .._inputs import is_store
from .._kernels.cpu import threads


def mapped_file(X: object) -> Array | None:
    """The memory map that X is, or is a view of."""
    whole = None
    while isinstance(X, np.ndarray):
        whole = X if is_store(X) else whole
        X = X.base
    return whole


def can_spare(size: int) -> bool:
    """Whether a model may keep this many more bytes on the host."""
    return size <= free_bytes(HOST) // 4


def private(X: Array) -> Array:
    """X, copied unless nobody can change it.

    A read-only flag proves nothing, since another view of the same memory need not have it.
    """
    if is_cupy(X):
        return X.copy(order="C")
    if not isinstance(X, np.ndarray):
        return namespace(X).asarray(X, copy=True)
    owner: object = X
    while isinstance(owner, np.ndarray) and not owner.flags.writeable:
        owner = owner.base
    if isinstance(owner, bytes):
        return X.view()
    copy = np.empty(X.shape, X.dtype)
    block = 2**22 if X.flags.c_contiguous else 2**19  # a transposition must fit the cache
    threads.each(lambda span: np.copyto(copy[span], X[span]), spans(len(X), block // copy.strides[0]))
    return copy


def apart_from(X: Array, out: Array) -> Array:
    """X, copied if writing `out` could change a value of it before that is read."""
    if not (isinstance(X, np.ndarray) or is_cupy(X) or is_torch(X)):
        return X
    layouts = _layout(X), _layout(out)
    if layouts[0] == layouts[1]:
        return X
    first, second = (_reach(*layout, X.shape) for layout in layouts)
    if first[0] < second[1] and second[0] < first[1]:
        return X.clone() if is_torch(X) else X.copy()
    return X


def _layout(x: Array) -> tuple[int, tuple[int, ...], int]:
    """The address, the strides and an element's width, in bytes."""
    if is_torch(x):
        return x.data_ptr(), tuple(stride * x.itemsize for stride in x.stride()), x.itemsize
    return x.data.ptr if is_cupy(x) else x.ctypes.data, x.strides, x.itemsize


def _reach(address: int, strides: tuple[int, ...], width: int, shape: tuple[int, ...]) -> tuple[int, int]:
    steps = [stride * (length - 1) for stride, length in zip(strides, shape, strict=True)]
    back, forth = sum(min(step, 0) for step in steps), sum(max(step, 0) for step in steps)
    return address + back, address + forth + width


class Loan:
    """Rows whose memory belongs to someone else."""

    def __init__(self, rows: Array, sealed: bool = False) -> None:
        """`sealed` says that the rest of the model lies in the same file, so that none of it may change."""
        self.rows = rows.detach() if is_torch(rows) else rows
        self._shape = tuple(rows.shape)
        self._memory = _memory_of(self.rows)
        self._file = mapped_file(rows)
        self._stamp = _stamp(self._file) if sealed else None

    def check(self) -> None:
        """Refuses rows that can no longer be read, or that would not go with the rest of the model."""
        if tuple(self.rows.shape) != self._shape:
            raise ValueError(f"X had shape {self._shape} in fit, and now has {self.rows.shape}. Fit again.")
        if self._memory and _memory_of(self.rows)[1] < self._memory[1]:
            raise ValueError("The tensor that this model was fitted on has lost its memory. Fit again.")
        file = self._file
        if file is None:
            return
        if self._stamp and (now := _stamp(file)) and now[0] == self._stamp[0] and now != self._stamp:
            raise ValueError(f"{file.filename} was overwritten while this model mapped it. Load it again.")
        if isinstance(file.base, mmap) and file.base.size() < file.offset + file.nbytes:
            raise ValueError(f"{file.filename} was cut short while this model mapped it. Fit again.")

    def has_moved(self) -> bool:
        """`share_memory_` moves a tensor's values, and frees the memory that views of it still point to."""
        return _memory_of(self.rows) != self._memory


def _memory_of(rows: Array) -> tuple[int, ...]:
    """A tensor's address, and the size of its storage."""
    return (rows.data_ptr(), rows.untyped_storage().nbytes()) if is_torch(rows) else ()


def _stamp(file: Array) -> tuple[int, int, int] | None:
    """Which file has this name, and its state. A map outlives a name that is removed or given to another."""
    try:
        status = os.stat(file.filename)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
