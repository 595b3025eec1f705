"""The error for a name that one of scikit-learn's modules has, and its namesake here does not."""

from importlib import import_module
from typing import NoReturn


def refuse_name(module: str, name: str) -> NoReturn:
    """A module's `__getattr__`. Only an ImportError gets its message through `from module import name`."""
    theirs = module.replace("gpuscale", "sklearn")
    # IterativeImputer is listed only once it has been enabled.
    if name in import_module(theirs).__all__ or (theirs, name) == ("sklearn.impute", "IterativeImputer"):
        raise ImportError(
            f"{module} has no {name}. Use `from {theirs} import {name}`, which works beside gpuscale.",
            name=module,
        )
    raise AttributeError(f"module {module!r} has no attribute {name!r}")
