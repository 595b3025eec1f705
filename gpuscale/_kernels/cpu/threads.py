"""One pool of threads for all kernels. Numba's own layers do not survive a fork or a second caller."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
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
def _libraries(kind: str) -> list[LibController]:
    return ThreadpoolController().select(user_api=kind).lib_controllers


_blas_users: list[None] = []
_blas_threads: list[int] = []  # as they were before the first of those
_blas_lock = threading.Lock()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keeps BLAS to the calling thread. Its own would go on spinning on cores that a kernel needs."""
    with _blas_lock:
        if not _blas_users:
            _blas_threads[:] = [each.get_num_threads() for each in _libraries("blas")]
            for each in _libraries("blas"):
                each.set_num_threads(1)
        _blas_users.append(None)
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users.pop()
            for each, before in zip(_libraries("blas"), () if _blas_users else _blas_threads, strict=False):
                each.set_num_threads(before)


@cache
def _cores() -> int:
    """The cores this process may use. joblib and Dask give each worker its share through OMP_NUM_THREADS."""
    share = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()  # the rest is for nested loops
    return min(int(share), cpu_count()) if share.isdigit() and int(share) > 0 else cpu_count()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
    os.register_at_fork(after_in_child=_cores.cache_clear)
    os.register_at_fork(
        before=_blas_lock.acquire, after_in_parent=_blas_lock.release, after_in_child=_blas_lock.release
    )


def count() -> int:
    chosen = _config.current().threads
    if chosen is not None:
        return chosen
    loading = sys.modules.get("torch.utils.data")
    if loading and loading.get_worker_info():
        return 1
    # `threadpool_limits` lowers the limit of every OpenMP runtime, and scikit-learn has loaded one.
    return min(
        _cores(), max((runtime.get_num_threads() for runtime in _libraries("openmp")), default=_cores())
    )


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
