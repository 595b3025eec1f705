"""When a CPU kernel is worth waiting for, under kernels="auto".

A job that is long by itself gets its kernel at once. Short jobs take the portable path, and their time is
added up, so that a loop gets the kernel once it has lost about as much time as the wait will take.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from .._arrays.core import Array
from .._progress import announce
from .cpu import loader
from .cpu.loader import Variant
from .metrics import Metric
from .portable import certified, tree


class Cost(NamedTuple):
    portable_speed: float  # units of work a second
    compile_seconds: float


# `python -m benchmarks.startup costs` measures these. Being off by a factor of two does little harm.
COSTS = {
    "column_sums": Cost(4e8, 1.2),
    "affine": Cost(7e8, 0.6),
    "normalize": Cost(3e8, 2.2),
    "absorb": Cost(2e7, 1.0),  # in features
    "order_statistics": Cost(3e8, 0.3),
    "quantile_map": Cost(2e7, 1.5),
    "power_map": Cost(6e7, 1.0),
    "power_sums": Cost(1e8, 0.7),
    "distances": Cost(6e8, 2.8),
    "screen": Cost(2.5e10, 8.0),
    "sweep": Cost(4e8, 3.5),  # in the work of `distances`
    "nearest_in_segments": Cost(2e9, 4.5),
    "sparse_scaling": Cost(5e7, 2.0),  # all the passes of the scalers, in stored entries
    "sparse_distances": Cost(6e8, 1.0),
    "sparse_screen": Cost(2e10, 3.0),
}
START_SECONDS = 0.4  # to import and start Numba
LOAD_SECONDS = 0.05  # to load one variant from disk, and check it
# Short jobs must have taken this long before they pay for any compile. A script that is over in a few
# seconds would not earn it back.
PATIENCE_SECONDS = 4.0

# A portable search, in multiples of the time of one pair in a matrix product.
_PACKING_A_ROW = 100
_PAIR_BY_GEOMETRY = {"euclidean": 1, "dot": 1, "manhattan": 7, "chebyshev": 7, None: 30}


@dataclass(slots=True)
class _Account:
    spent: float = 0.0  # seconds on the portable path
    looked_on_disk: bool = False


_accounts: defaultdict[Variant, _Account] = defaultdict(_Account)


def distances_work(X: Array, metric: Metric, n_queries: int, dtype: str) -> float:
    """The work of every portable distance. A matrix product does about forty features in the time of one."""
    n_rows, n_features = X.shape
    each = 1 / 40 if certified.suits(X, n_queries, metric, dtype) else metric.work_each(n_features)
    return n_queries * n_rows * (n_features * each + 4)


def pair_work(n_rows: int, n_features: int, metric: Metric, n_queries: int) -> float:
    """The work of a portable search that screens every pair."""
    return n_rows * (n_features + 8) * (_PACKING_A_ROW + n_queries * _PAIR_BY_GEOMETRY[metric.geometry])


def search_work(X: Array, metric: Metric, n_queries: int) -> float:
    """The work of a portable search."""
    n_rows, n_features = X.shape
    work = pair_work(n_rows, n_features, metric, n_queries)
    if not tree.suits(X, metric):
        return work
    # A tree's time depends on the data. If it is much more than this, the clock will show that.
    seconds = n_rows * tree.SECONDS_A_ROW + n_queries * tree.SECONDS_A_QUERY
    return min(work, seconds * COSTS["screen"].portable_speed)


def charge(variant: Variant, seconds: float) -> None:
    _accounts[variant].spent += seconds


def obtain(variant: Variant) -> None:
    """Makes a variant ready, however long that takes."""
    if not loader.prepare(variant, may_compile=False):
        announce(
            f"compiling a kernel ({variant[0]}). `python -m gpuscale --compile` does this ahead of time."
        )
        loader.prepare(variant, may_compile=True)


def obtain_if_it_pays(variant: Variant, work: float) -> bool:
    """Whether the variant is now ready."""
    account, cost = _accounts[variant], COSTS[variant[0]]
    job = work / cost.portable_speed
    if job + account.spent < LOAD_SECONDS:
        return False
    start = 0.0 if loader.has_started() else START_SECONDS
    compiling = start + cost.compile_seconds
    if job < compiling and loader.is_busy():  # this job would be over before another thread's compile
        return False
    if job >= compiling or account.spent >= max(compiling, PATIENCE_SECONDS):
        obtain(variant)
        return True
    if account.looked_on_disk or job + account.spent < start + LOAD_SECONDS:
        return False
    ready = loader.seems_on_disk(variant) and loader.prepare(variant, may_compile=False)
    account.looked_on_disk = True
    return ready
