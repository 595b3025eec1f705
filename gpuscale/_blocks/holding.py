"""How a model keeps its rows from changing under it: by a copy, or by watching their owner."""

import os
from mmap import mmap

import numpy as np

from .._arrays.core import Array, is_cupy, is_torch, namespace
from .._arrays.memory import HOST, free_bytes, spans
from .._inputs import is_store
from .._kernels.cpu import threads
from .._kernels.metrics import Metric
from .._ops.search import check_values
from . import streams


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


def read_whole(store: Array, metric: Metric) -> Array:
    """A store's values, read in blocks."""
    whole = None
    for where, block in streams.blocks(store, 1, bytes_each=1):
        if whole is None:  # a store that unpacks its values may give another dtype than it names
            whole = np.empty(store.shape, block.dtype)
        if block.dtype != whole.dtype:  # masked integers come as NaN, which the copy would hide
            check_values(block, metric, metric.largest_fitted)
        whole[where] = block
    return whole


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
