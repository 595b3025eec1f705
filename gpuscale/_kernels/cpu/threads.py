"""One pool of threads for all kernels. Numba's own layers do not survive a fork or a second caller."""

import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import TypeVar

from joblib import cpu_count
from threadpoolctl import LibController, ThreadpoolController  # type: ignore[import-untyped]

from ... import _config

Item = TypeVar("Item")
Result = TypeVar("Result")


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max_workers=1024, thread_name_prefix="gpuscale")  # started only as needed


@cache
def _openmp_runtimes() -> list[LibController]:
    return ThreadpoolController().select(user_api="openmp").lib_controllers


@cache
def _cores() -> int:
    """The cores this process may use. joblib and Dask give each worker its share through OMP_NUM_THREADS."""
    share = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()  # the rest is for nested loops
    return min(int(share), cpu_count()) if share.isdigit() and int(share) > 0 else cpu_count()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
    os.register_at_fork(after_in_child=_cores.cache_clear)


def count() -> int:
    chosen = _config.current().threads
    if chosen is not None:
        return chosen
    loading = sys.modules.get("torch.utils.data")
    if loading and loading.get_worker_info():
        return 1
    # `threadpool_limits` lowers the limit of every OpenMP runtime, and scikit-learn has loaded one.
    return min(_cores(), max((runtime.get_num_threads() for runtime in _openmp_runtimes()), default=_cores()))


def each(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`map` on all threads, this one included, so that Ctrl-C is seen between items."""
    if len(items) == 1 or count() == 1:
        return [function(item) for item in items]
    waiting = list(enumerate(items))[::-1]
    results: dict[int, Result] = {}

    def work() -> None:
        while True:
            try:
                position, item = waiting.pop()
            except IndexError:
                return
            results[position] = function(item)

    helpers = []
    try:
        with suppress(RuntimeError):  # the pool takes no work once the main thread has ended
            for _ in range(min(count(), len(items)) - 1):
                helpers.append(_pool().submit(work))
        work()
    finally:
        waiting.clear()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    return [results[position] for position in range(len(items))]
