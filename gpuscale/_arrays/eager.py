"""Keeps torch.compile out of code that only works on real values."""

import inspect
import sys
from collections.abc import Callable
from functools import wraps
from itertools import product
from typing import Any, ParamSpec, TypeVar

_COMPILER = "torch._dynamo"  # loaded by the first torch.compile
_MAPS = ("transform", "inverse_transform")
_FROM_MIXINS = ("fit_transform", "score")  # which a class may leave to scikit-learn

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def eagerly(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`torch.compiler.disable`, without importing torch: the graph ends at the call, and resumes after it."""
    disabled: list[Callable[Arguments, Result]] = []

    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        # Asking whether it is compiling is not enough: it skips some frames, and still enters their callees.
        if not disabled:
            if _COMPILER not in sys.modules:
                return function(*arguments, **keywords)
            disabled.append(sys.modules["torch"].compiler.disable(function))
        return disabled[0](*arguments, **keywords)

    # The compiler counts recompilations for each code object, and would soon give up on a shared one.
    call.__code__ = call.__code__.replace(co_name=function.__name__)
    return wraps(function)(call)


def keep_methods_eager(module: dict[str, Any]) -> None:
    """Applies `eagerly` to the public methods of the classes that a module exports, given its globals.

    A class that can `_trace` keeps its maps. This cannot be done as each class is defined, because
    scikit-learn then still has to wrap some methods, and its wrapper must be on the inside.
    """
    exported = [module[name] for name in module["__all__"] if inspect.isclass(module[name])]
    bases = {base for kind in exported for base in kind.__mro__ if base.__module__.startswith("gpuscale.")}
    for kind in bases:
        for name, member in list(vars(kind).items()):
            if name[0] == "_" or (name in _MAPS and _serves_a_traceable(kind, exported)):
                continue
            if inspect.isfunction(member):
                setattr(kind, name, eagerly(member))
            elif inspect.isfunction(getattr(member, "fn", None)):  # scikit-learn's `available_if` holds it
                member.fn = eagerly(member.fn)
    for kind, name in product(exported, _FROM_MIXINS):
        owner = next((base for base in kind.__mro__ if name in vars(base)), None)
        if owner is not None and owner not in bases and inspect.isfunction(vars(owner)[name]):
            setattr(kind, name, eagerly(vars(owner)[name]))


def _serves_a_traceable(base: type, exported: list[type]) -> bool:
    return any(issubclass(kind, base) and hasattr(kind, "_trace") for kind in exported)
