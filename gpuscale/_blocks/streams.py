"""Data that is read one block at a time: stores, and host arrays on their way to a device."""

from collections.abc import Iterator

import numpy as np

from .. import _config
from .._arrays.core import Array
from .._arrays.memory import HOST, budget, size, tiles
from .._arrays.transfer import move
from .._inputs import is_store, read
from .._progress import Progress

Where = tuple[slice, ...]


def is_streamed(data: Array) -> bool:
    if type(data) is np.ndarray:
        return _config.current().offload is not None
    return is_store(data)


def block_size(data: Array, bytes_each: int) -> int:
    """Elements in one block. A memory map is read in place, and other stores hold a decoded copy too."""
    copies = 0 if isinstance(data, np.ndarray) and _config.current().offload is None else 2
    return max(1, budget(HOST) // (bytes_each + copies * data.dtype.itemsize))


def blocks(data: Array, axis: int, bytes_each: int) -> Iterator[tuple[Where, Array]]:
    """Pieces with all of `axis`, as NumPy arrays. The caller needs `bytes_each` for each element."""
    limit = block_size(data, bytes_each)
    band = _chunk_rows(data) * size(data) // max(1, data.shape[0])
    limit -= limit % band if 0 < band <= limit else 0  # whole chunks, so that none is decoded twice
    with Progress(size(data), "values") as progress:
        for where in tiles(data.shape, limit, whole=axis):
            block = load(data, where)
            yield where, block
            progress.advance(block.size)


def _chunk_rows(data: Array) -> int:
    """The rows in each of a store's chunks, or 0 if it has none or they vary."""
    try:
        rows = (getattr(data, "chunks", None) or (0,))[0]
    except NotImplementedError:  # Zarr's answer for rectilinear chunks
        return 0
    return rows if isinstance(rows, int) else 0


def load(data: Array, where: Where) -> Array:
    block = data[where]
    return read(block if isinstance(block, np.ma.MaskedArray) else np.asarray(block))


def offloaded(block: Array, beside: Array = HOST) -> Array:
    """A host block on the device that the `offload` setting sends it to, or else beside another array."""
    offload = _config.current().offload
    return move(block, beside) if offload is None else offload(block)
