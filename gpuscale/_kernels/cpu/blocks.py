"""Mapping any array through small float64 blocks that have a row for each feature.

The curves take several times as long as these copies. In return their kernels know one dtype and one layout,
and work through one feature's table at a time while it is in the nearest cache.
"""

from collections.abc import Callable

import numpy as np

from ..._arrays.core import Array, cast
from ..._arrays.memory import empty_like_host, spans, tiles
from . import threads

_BLOCK = 2**15  # elements, which stay in the second cache
_SAMPLES = 2040  # rows of this length are an odd number of cache lines apart, and do not evict each other
_TASK = 8  # neighbouring blocks share cache lines and pages, so one thread takes up to this many


def map_blocks(
    change: Callable[[Array, int], None], X: Array, axis: int, dtype: str, out: Array | None
) -> Array:
    """change(block, its first feature) overwrites a C-ordered block of shape (features, samples)."""
    out = empty_like_host(X, dtype) if out is None else out
    order = (axis, *range(axis), *range(axis + 1, X.ndim))
    source, target = X.transpose(order), out.transpose(order)

    @np.errstate(over="ignore")
    def run(pieces: list[tuple[slice, ...]]) -> None:
        for piece in pieces:
            block = source[piece].astype(np.float64, order="C")
            change(block.reshape(len(block), -1), piece[0].start)
            target[piece] = cast(block, dtype) if dtype == "bfloat16" else block

    if X.size <= _BLOCK:
        run([(slice(0, None),)])
        return out
    length = min(X.size // len(source), max(_SAMPLES, _BLOCK // len(source) // _SAMPLES * _SAMPLES))
    groups = spans(len(source), _BLOCK // length)
    pieces = [(features, *samples) for samples in tiles(source.shape[1:], length) for features in groups]
    tasks = spans(len(pieces), min(_TASK, len(pieces) // (4 * threads.count())))
    threads.each(run, [pieces[task] for task in tasks])
    return out
