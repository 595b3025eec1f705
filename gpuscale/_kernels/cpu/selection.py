"""Order statistics: columns are gathered into rows, and NumPy's vector selection runs on every thread."""

import numpy as np

from ..._arrays.core import Array
from ..._arrays.memory import along, budget, spans
from ..portable.selection import select_in_place
from . import threads
from .jit import kernel
from .layout import TASK, dense
from .pointers import at, prefetch

_CACHE_LINE = 64


def order_statistics(X: Array, axis: int, ranks: Array) -> Array:
    features = X.shape[axis]
    samples = X.size // features
    # Selection is vectorised for 32 and 64 bits only.
    selected_as = X.dtype if X.itemsize >= 4 else np.dtype(np.float32)
    fitting = max(1, budget(X) * 7 // 8 // (samples * (X.itemsize + (4 if X.itemsize < 4 else 0))))
    workers = min(threads.count(), fitting, max(1, X.size // (TASK // 16)))
    view = dense(X, axis)
    interleaved = view is not None and view.inner == 1
    group = max(TASK // 4 // samples, _CACHE_LINE // X.itemsize if interleaved else 1)
    group = min(group, fitting // workers, -(-features // workers))
    groups = spans(features, group)
    found = np.empty(ranks.shape)

    def select(worker: int) -> None:
        # Rows an odd number of cache lines apart do not evict each other while they are filled.
        lines = -(-samples * X.itemsize // _CACHE_LINE) | 1
        buffer = np.empty((group, lines * _CACHE_LINE // X.itemsize), X.dtype)
        for columns in groups[worker::workers]:
            gathered = buffer[: columns.stop - columns.start]
            if view is not None and interleaved:
                bits = f"u{X.itemsize}"
                _gather(view.flat.view(bits), features, columns.start, samples, gathered.view(bits))
            else:
                source = np.moveaxis(X[along(axis, X.ndim, columns)], axis, 0)
                gathered[:, :samples].reshape(source.shape, copy=False)[...] = source
            found[columns] = select_in_place(
                gathered[:, :samples].astype(selected_as, copy=False), ranks[columns]
            )

    threads.each(select, range(workers))
    return found


@kernel
def _gather(x: Array, features: int, first: int, samples: int, out: Array) -> None:
    for top in range(0, samples, 16):
        count = min(16, samples - top)
        for column in range(len(out)):
            source, target = at(x, top * features + first + column), at(out, column * out.shape[1] + top)
            prefetch(source, (32 + column % 16) * features)
            for row in range(count):
                target[row] = source[row * features]
