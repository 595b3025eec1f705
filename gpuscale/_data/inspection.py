"""Checking the indices of a sparse matrix, which kernels trust."""

from functools import partial

import numpy as np

from .._arrays.compressed import Compressed
from .._arrays.core import Array, cast, device, namespace
from .._arrays.memory import spans, tile_size
from .._arrays.sparse import Csr
from .._kernels.cpu import threads


def inspect(lines: Csr, major: int) -> Compressed:
    """Notes whether the lines ascend. Those that do not may have repeats."""
    xp, starts, count = namespace(lines.values), cast(lines.starts, "int64"), lines.columns.shape[0]
    fits = starts.shape[0] == lines.shape[0] + 1 and count == lines.values.shape[0] == int(starts[-1])
    if not (fits and int(starts[0]) == 0 and bool(xp.all(starts[1:] >= starts[:-1]))):
        raise ValueError("The sparse matrix is damaged: its index pointers do not match its values.")
    pieces = spans(count, tile_size(lines.values, bytes_each=16)) if count else []
    ascends = partial(_ascends, lines.columns, starts, lines.shape[1])
    found = threads.each(ascends, pieces) if xp is np else list(map(ascends, pieces))
    return Compressed(lines, major, all(found))


def _ascends(indices: Array, starts: Array, width: int, span: slice) -> bool:
    xp, piece = namespace(indices), indices[span.start : span.stop + 1]
    if int(xp.min(piece)) < 0 or int(xp.max(piece)) >= width:
        raise ValueError("The sparse matrix is damaged: it has an index outside its shape.")
    falls = piece[1:] <= piece[:-1]
    ends = xp.asarray([span.start + 1, span.start + piece.shape[0]], device=device(starts))
    first, last = xp.searchsorted(starts, ends).tolist()
    falls[starts[first:last] - (span.start + 1)] = False  # a new line starts afresh
    return not xp.any(falls)
