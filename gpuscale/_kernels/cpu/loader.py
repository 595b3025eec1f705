"""Makes the CPU kernels ready: imports Numba, loads or compiles them, and checks them.

That happens on a thread of its own while the caller waits. Python raises Ctrl-C in the main thread alone, so
it can never leave an import or LLVM half done. This file does not import Numba.
"""

import logging  # noqa: F401  (its fork handler must come after ours, since a compile takes its lock)
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass
from importlib import import_module
from typing import Any, TypeAlias, TypeVar

from ..._arrays.core import Array
from ..contracts import KernelError
from ..metrics import Metric
from . import cache, sweep
from .sparse import SCALING_PASSES

Result = TypeVar("Result")
# A primitive, and whatever makes its kernels compile anew. A variant's kernels become ready together.
Variant: TypeAlias = tuple[str, tuple[Any, ...]]


def variant_of(primitive: str, X: Array, arguments: tuple[Any, ...]) -> Variant:
    """The second part is what the primitive's question in `selfcheck` takes."""
    if primitive in ("affine", "normalize", "normalize_and_vouch"):
        return primitive.partition("_")[0], (X.dtype, arguments[2])  # and the dtype of the result
    if primitive == "column_sums":
        return primitive, (X.dtype, arguments[1] is not None)  # and whether there are weights
    if primitive == "distances" and any(isinstance(m, Metric) and sweep.measures(X, m) for m in arguments):
        return "sweep", ()
    if primitive == "distances_in_segments":
        return "distances", ()
    if primitive in SCALING_PASSES:
        return "sparse_scaling", (X.dtype, X.lines.columns.dtype)
    return primitive, (X.dtype,) if primitive == "order_statistics" else ()


class _Stopped(BaseException):
    """A kernel is not on disk and may not be compiled, or nobody waits for it. Numba lets this through."""


@dataclass
class _Order:
    may_compile: bool
    abandoned: bool = False


_order: ContextVar[_Order | None] = ContextVar("gpuscale_order", default=None)
_lock = threading.Lock()
_verdicts: dict[Variant, str | None] = {}  # the fault, or None if the variant is ready
_unusable: str | None = None  # a fault that rules out every variant that is not ready yet


def is_busy() -> bool:
    return _lock.locked()


def has_started() -> bool:
    """Whether Numba's start-up is paid for."""
    return bool(_verdicts)


def name_of(variant: Variant) -> str:
    return "-".join(map(str, (variant[0], *variant[1])))


def seems_on_disk(variant: Variant) -> bool:
    """A quick hint. Only Numba can tell whether the code is for this processor."""
    return cache.read(f"{name_of(variant)}.checked") is not None


def prepare(variant: Variant, may_compile: bool) -> bool:
    """Whether the variant is now ready. Raises KernelError if it never will be."""
    if variant not in _verdicts:
        try:
            on_own_thread(lambda: _examine(variant), may_compile)
        except _Stopped:
            return False
    if fault := _verdicts[variant]:
        raise KernelError(fault)
    return True


def _examine(variant: Variant) -> None:
    global _unusable
    if variant in _verdicts:  # another thread got there first
        return
    try:
        selfcheck = import_module(f"{__package__}.selfcheck")
    except Exception as error:
        _unusable = _describe(error)
        raise KernelError(_unusable) from error
    try:
        right = selfcheck.passes(*variant)  # calls every kernel of the variant, which loads or compiles it
    except Exception as error:
        _verdicts[variant] = fault = _describe(error)
        raise KernelError(fault) from error
    _verdicts[variant] = None if right else f"The CPU {variant[0]} kernel gave a wrong answer in its check."
    if right and not cache.has_lost_an_entry and not seems_on_disk(variant):
        cache.write(f"{name_of(variant)}.checked", b"")


def _describe(error: BaseException) -> str:
    """It names no kernel, so that one cause gives one warning."""
    first_line = str(error).strip().partition("\n")[0]
    return f"The CPU kernels cannot be built ({type(error).__name__}: {first_line})."


def on_own_thread(task: Callable[[], Result], may_compile: bool = True) -> Result:
    """Runs a task that may use Numba's compiler. If it fails in any way, this raises KernelError."""
    if _order.get() is not None:
        return task()
    if _unusable:
        raise KernelError(_unusable)
    order, outcome = _Order(may_compile), Future[Result]()

    def work() -> None:
        _order.set(order)
        try:
            with _lock:
                if _unusable:
                    raise KernelError(_unusable)
                result = task()
            outcome.set_result(result)
        except (KernelError, _Stopped) as error:
            outcome.set_exception(error)
        except BaseException as error:
            failure = KernelError(_describe(error))
            failure.__cause__ = error
            outcome.set_exception(failure)

    try:
        try:
            threading.Thread(target=work, name="gpuscale-compiler", daemon=False).start()
        except RuntimeError as error:  # Python is exiting, or there are no threads left
            raise KernelError(_describe(error)) from error
        return outcome.result()
    finally:
        order.abandoned = True  # after Ctrl-C, the process must not wait long for this thread to exit


def before_compiling() -> None:
    """The compiler calls this wherever it can stop cleanly."""
    order = _order.get()
    if order is not None and (order.abandoned or not order.may_compile):
        raise _Stopped


_held_over_fork = ExitStack()


def _before_fork() -> None:
    """Waits for any compile, ours or not: a child would inherit its locks without its thread."""
    _held_over_fork.enter_context(_lock)
    if numbas := getattr(sys.modules.get("numba.core.compiler_lock"), "global_compiler_lock", None):
        _held_over_fork.enter_context(numbas)


def _after_fork() -> None:
    _held_over_fork.pop_all().close()


def _after_fork_in_child() -> None:
    global _unusable
    _after_fork()
    if is_busy():  # Ctrl-C cut the wait short
        _unusable = "This process was forked in the middle of a compile."


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)
