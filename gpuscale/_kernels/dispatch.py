"""The one place that chooses between the portable, CPU and CUDA kernels."""

import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from .. import _config
from .._arrays.core import Array, is_cupy
from . import policy
from .contracts import KernelError
from .cpu.loader import Variant, variant_of

_FILES = {
    "column_sums": "statistics",
    "affine": "affine",
    "normalize": "norms",
    "order_statistics": "selection",
    "distances": "distances",
    "screen": "screen",
}

_compiled: set[Variant] = set()  # these CPU kernels are in use, and take small jobs too
_failures: set[str] = set()
_record: ContextVar[list[tuple[str, str]] | None] = ContextVar("gpuscale_record", default=None)


@cache
def has_triton() -> bool:
    return find_spec("triton") is not None


def tuned_family(X: Array) -> str:
    """The kernels written for the device of X."""
    if isinstance(X, np.ndarray):
        return "cpu"
    return "cuda" if is_cupy(X) and has_triton() else "portable"


def choose(primitive: str, X: Array, work: float, arguments: tuple[Any, ...] = ()) -> str:
    """The family of kernels for a job of `work` element operations. This may load or compile them."""
    wanted = _config.current().kernels
    family = "portable" if wanted == "portable" else tuned_family(X)
    if family != "cpu" or (variant := variant_of(primitive, X, arguments)) in _compiled:
        return family
    try:
        if wanted == "tuned":
            policy.obtain(variant)
        elif not policy.obtain_if_it_pays(variant, work):
            return "portable"
    except KernelError as error:
        report_failure(error)
        return "portable"
    _compiled.add(variant)
    return family


def run(primitive: str, X: Array, *arguments: Any, work: float) -> Any:
    """Calls the chosen kernel. One that returns NotImplemented leaves the job to the portable one."""
    family = choose(primitive, X, work, arguments)
    result = NotImplemented
    if family != "portable":
        try:
            result = _kernel(family, primitive)(X, *arguments)
        except KernelError as error:
            report_failure(error)
    if result is NotImplemented:
        began = time.perf_counter()
        family, result = "portable", _kernel("portable", primitive)(X, *arguments)
        charge(primitive, X, began, arguments)
    note(primitive, family)
    return result


def charge(primitive: str, X: Array, began: float, arguments: tuple[Any, ...] = ()) -> None:
    """Counts the time since `began`, by `perf_counter`, towards the CPU kernel that could have saved it."""
    if isinstance(X, np.ndarray) and _config.current().kernels == "auto":
        policy.charge(variant_of(primitive, X, arguments), time.perf_counter() - began)


@cache
def _kernel(family: str, primitive: str) -> Callable[..., Any]:
    return getattr(import_module(f"{__package__}.{family}.{_FILES[primitive]}"), primitive)


def report_failure(error: KernelError) -> None:
    """Raises under kernels="tuned". Otherwise warns, once for each cause."""
    if _config.current().kernels == "tuned":
        raise error
    if str(error) not in _failures:
        _failures.add(str(error))
        warnings.warn(f"gpuscale takes its slower portable path: {error}", RuntimeWarning, stacklevel=2)


def note(primitive: str, family: str) -> None:
    if (record := _record.get()) is not None:
        record.append((primitive, family))


@contextmanager
def record_kernels() -> Iterator[list[tuple[str, str]]]:
    """Lists the (primitive, kernel family) pairs that run inside the block.

    >>> import gpuscale as gs
    >>> with gs.config_context(kernels="portable"), gs.record_kernels() as ran:
    ...     scaled = gs.scale([[1.0], [3.0]])
    >>> ran
    [('column_sums', 'portable'), ('affine', 'portable')]
    """
    record: list[tuple[str, str]] = []
    token = _record.set(record)
    try:
        yield record
    finally:
        _record.reset(token)
