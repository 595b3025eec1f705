"""Search among so few rows that building a tree over them would take longer than meeting them all."""

import time

import numpy as np

from .._arrays.core import Array
from .._arrays.memory import budget
from .._kernels import dispatch
from .._kernels.contracts import Eligible
from .._kernels.metrics import Metric
from .._kernels.segments import SCREENED, Segments, Wanted
from .index import Index

_MOST_VALUES = 2**14  # rows x (features + 8)
_LARGEST_K = 64  # the kernel ranks by counting, which is quadratic


def suits(X: Array, metric: Metric) -> bool:
    return type(X) is np.ndarray and len(X) * (X.shape[1] + 8) <= _MOST_VALUES and metric.name in SCREENED


class SmallIndex(Index):
    """It asks the CPU's kernel for batches, with a batch of one."""

    def prepare(self) -> None:
        pass

    def batch_sizes(self, n_queries: int, k: int) -> tuple[int, int]:
        return 2**16, max(1, budget(self.X) // (128 * (k + 4)))

    def nearest(self, queries: Array, k: int, eligible: Eligible | None = None) -> tuple[Array, Array]:
        if eligible or k > _LARGEST_K:
            return super().nearest(queries, k, eligible)
        work, began = len(queries) * self.n_rows * (self.n_features + 8), time.perf_counter()
        if dispatch.choose("nearest_in_segments", self.X, work) == "cpu":
            whole = Segments(*np.array([[0], [self.n_rows], [0], [len(queries)]]))
            return dispatch.run("nearest_in_segments", self.X, queries, self.metric, whole, Wanted(k))
        found = self._escalate(self.screen(len(queries)), queries, k, None, effort=0)
        dispatch.charge("nearest_in_segments", self.X, began)
        return found
