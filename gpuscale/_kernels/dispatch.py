"""The one place that chooses between the portable, CPU and CUDA kernels."""

import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from .. import _config
from .._arrays.core import Array, is_cupy
from .contracts import KernelError

# Each primitive's file, and the work below which NumPy answers so fast that no compiler is worth waiting for.
PRIMITIVES = {
    "column_sums": ("statistics", 500_000),
    "affine": ("affine", 500_000),
    "normalize": ("norms", 500_000),
    "order_statistics": ("selection", 500_000),
    "distances": ("distances", 2_000_000),
    "screen": ("screen", 20_000_000),
}

_compiled: set[Hashable] = set()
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


def choose(primitive: str, X: Array, work: int, variant: Hashable = None) -> str:
    """The family of kernels for a job of `work` element operations.

    `variant` is whatever makes the CPU kernel compile anew. Once compiled, it takes small jobs too.
    """
    wanted = _config.current().kernels
    family = "portable" if wanted == "portable" else tuned_family(X)
    if family == "cpu" and wanted == "auto" and work < PRIMITIVES[primitive][1]:
        return family if (primitive, variant) in _compiled else "portable"
    return family


def run(primitive: str, X: Array, *arguments: Any, work: int, variant: Hashable = None) -> Any:
    """Calls the chosen kernel. One that returns NotImplemented leaves the job to the portable one."""
    family = choose(primitive, X, work, variant)
    result = NotImplemented
    if family != "portable":
        try:
            result = _kernel(family, primitive)(X, *arguments)
        except KernelError as error:
            report_failure(error)
    if result is NotImplemented:
        family, result = "portable", _kernel("portable", primitive)(X, *arguments)
    elif family == "cpu":
        _compiled.add((primitive, variant))
    note(primitive, family)
    return result


@cache
def _kernel(family: str, primitive: str) -> Callable[..., Any]:
    return getattr(import_module(f"{__package__}.{family}.{PRIMITIVES[primitive][0]}"), primitive)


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
