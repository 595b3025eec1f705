"""Adding rows to a fitted model."""

import threading
from collections.abc import Callable
from typing import Any, Self

from .._data import Storage
from .base import NeighborsBase, limit_threads

_SWAP = threading.Lock()


class Growing(NeighborsBase):
    def _add(self, X: Any, add_targets: Callable[[Self, Storage], None] | None = None) -> Self:
        """`add_targets` changes a snapshot, given the added rows."""
        if X is None:
            raise ValueError("add needs rows, but X is None.")
        while True:
            model = self._snapshot()
            more, earlier = model._read_queries(X), model._corpus
            assert more is not None
            if add_targets:
                add_targets(model, more)
            if more.shape[0] == 0:
                return self
            with limit_threads(self.n_jobs):
                model._corpus = earlier.extended(more)
            model.n_samples_fit_ += more.shape[0]
            with _SWAP:
                if (
                    self._corpus is earlier
                ):  # otherwise another thread was first, and its rows must not be lost
                    return self._become(model)
