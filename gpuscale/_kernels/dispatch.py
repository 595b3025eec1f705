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
from .._arrays.compressed import Compressed
from .._arrays.core import Array, is_cupy
from .._arrays.sparse import Csr
from . import policy
from .contracts import KernelError
from .cpu import sparse
from .cpu.loader import Variant, variant_of
from .metrics import Metric

_VOTING = ("winners", "label_totals", "inverse_distances")
_FILES = {
    "column_sums": "statistics",
    "affine": "affine",
    "normalize": "norms",
    "normalize_and_vouch": "norms",  # for NumPy alone
    "absorb": "running",
    "order_statistics": "selection",
    "quantile_map": "quantiles",
    "power_map": "powers",
    "power_sums": "powers",
    "distances": "distances",
    "screen": "screen",
    "nearest_in_segments": "segments",
    "distances_in_segments": "segments",
    "smallest": "ranking",
    **dict.fromkeys(_VOTING, "voting"),
    "lengths": "norms",  # this and the next have portable kernels alone
    "count_where": "counting",
    **dict.fromkeys(sparse.SCALING_PASSES, "sparse.scaling"),
    "sparse_sums": "sparse.statistics",
    "sweep": "sweep.screen",  # for rows that `sweep.suits`, once `choose` has said "cpu"
    "sparse_screen": "sparse.screen",
    "sparse_distances": "sparse.screen",
}
_FUNCTIONS = {"smallest": "first_k", "sparse_screen": "screen", "sparse_distances": "distances"}
_NO_PORTABLE_TWIN = ("sparse_screen", "sparse_distances")  # their callers fall back on dense blocks
_STEPS = ("smallest", *_VOTING)  # parts of another primitive's job: never recorded, and with no CPU kernel

_compiled: set[Variant] = set()  # these CPU kernels are in use, and take small jobs too
_failures: set[str] = set()
_record: ContextVar[list[tuple[str, str]] | None] = ContextVar("gpuscale_record", default=None)


@cache
def has_triton() -> bool:
    return find_spec("triton") is not None


def tuned_family(X: Array | Csr | Compressed) -> str:
    """The kernels written for the device of X."""
    if isinstance(X, np.ndarray):
        return "cpu"
    if isinstance(X, Csr | Compressed):
        return "cpu" if sparse.suits(X) else "portable"
    return "cuda" if is_cupy(X) and has_triton() else "portable"


def choose(primitive: str, X: Array | Csr, work: float, arguments: tuple[Any, ...] = ()) -> str:
    """The family of kernels for a job of `work` element operations. This may load or compile them."""
    wanted = _config.current().kernels
    family = "portable" if wanted == "portable" else tuned_family(X)
    if family != "cpu":
        return family
    if primitive in _STEPS or (primitive in _NO_PORTABLE_TWIN and not _has_sparse_formula(arguments)):
        return "portable"
    if (variant := variant_of(primitive, X, arguments)) in _compiled:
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


def _has_sparse_formula(arguments: tuple[Any, ...]) -> bool:
    return all(each.name in sparse.FORMULAS for each in arguments if isinstance(each, Metric))


def run(primitive: str, X: Array | Csr, *arguments: Any, work: float = 0.0) -> Any:
    """Calls the chosen kernel. One that returns NotImplemented leaves the job to the portable one.

    Where there is no portable one, this returns NotImplemented in turn.
    """
    if type(X) is Compressed and primitive not in sparse.SCALING_PASSES:
        return _for_compressed(primitive)(X, *arguments)
    family = choose(primitive, X, work, arguments)
    result = NotImplemented
    if family != "portable":
        try:
            result = _kernel(family, primitive)(X, *arguments)
        except KernelError as error:
            report_failure(error)
    if result is NotImplemented:
        if primitive in _NO_PORTABLE_TWIN:
            return result
        began = time.perf_counter()
        family, result = "portable", _kernel("portable", primitive)(X, *arguments)
        charge(primitive, X, began, arguments)
    note(primitive, family)
    return result


def run_portable(primitive: str, X: Array | Compressed, *arguments: Any) -> Any:
    """For what only the portable kernels can do. It is neither recorded nor charged."""
    kernel = _for_compressed(primitive) if type(X) is Compressed else _kernel("portable", primitive)
    return kernel(X, *arguments)


def charge(primitive: str, X: Array | Csr, began: float, arguments: tuple[Any, ...] = ()) -> None:
    """Counts the time since `began`, by `perf_counter`, towards the CPU kernel that could have saved it."""
    if primitive not in _STEPS and tuned_family(X) == "cpu" and _config.current().kernels == "auto":
        policy.charge(variant_of(primitive, X, arguments), time.perf_counter() - began)


@cache
def _kernel(family: str, primitive: str) -> Callable[..., Any]:
    file = (
        _FILES[primitive].partition(".")[0] if family == "portable" else _FILES[primitive]
    )  # no folders there
    module = import_module(f"{__package__}.{family}.{file}")
    return getattr(module, _FUNCTIONS.get(primitive, primitive))


def _for_compressed(primitive: str) -> Callable[..., Any]:
    from . import compressed  # which sends its own steps back here

    return getattr(compressed, primitive)


def report_failure(error: KernelError) -> None:
    """Raises under kernels="tuned". Otherwise warns, once for each cause."""
    if _config.current().kernels == "tuned":
        raise error
    if str(error) not in _failures:
        _failures.add(str(error))
        warnings.warn(f"gpuscale takes its slower portable path: {error}", RuntimeWarning, stacklevel=2)


def note(primitive: str, family: str) -> None:
    if (record := _record.get()) is not None and primitive not in _STEPS:
        record.append((primitive.removesuffix("_and_vouch"), family))


@contextmanager
def record_kernels() -> Iterator[list[tuple[str, str]]]:
    """Lists the (primitive, kernel family) pairs that run inside the block.

    >>> import gpuscale as gs
    >>> with gs.config_context(kernels="portable"), gs.record_kernels() as ran:
    ...     scaled = gs.scale([[1.0], [3.0]])
    >>> ran
    [('column_sums', 'portable'), ('affine', 'portable')]

    Yields
    ------
    list of (str, str)
        It grows as kernels run.
    """
    record: list[tuple[str, str]] = []
    token = _record.set(record)
    try:
        yield record
    finally:
        _record.reset(token)
