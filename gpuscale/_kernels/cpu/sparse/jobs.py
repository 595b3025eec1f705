"""Sharing the lines of a matrix out among the threads."""

from collections.abc import Callable
from typing import TypeAlias, TypeVar

import numpy as np

from ...._arrays.compressed import Compressed
from ...._arrays.core import Array
from .. import threads
from ..elements import for_kernel

Result = TypeVar("Result")
Lines: TypeAlias = tuple[Array, Array, Array, int, int]  # values, indices, starts, and a range of lines
JOB_ENTRIES = 2**18


def frozen(array: Array, dtype: type | None = None) -> Array:
    """Numba compiles anew for each layout, and for read-only arrays. So kernels get only the one kind."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


def over_lines(X: Compressed, job: Callable[[Lines], Result], entries: int = JOB_ENTRIES) -> list[Result]:
    """Each job has about so many entries, however many threads there are."""
    values, indices, starts = frozen(for_kernel(X.values)), frozen(X.lines.columns), X.lines.starts
    starts, n_jobs = frozen(starts, np.int64), max(1, round(len(values) / entries))
    edges = [
        0,
        *np.searchsorted(starts, np.arange(1, n_jobs) * len(values) // n_jobs).tolist(),
        len(starts) - 1,
    ]
    return threads.each(lambda at: job((values, indices, starts, edges[at], edges[at + 1])), range(n_jobs))
