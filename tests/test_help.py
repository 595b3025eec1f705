"""`help()` names every parameter of every public call, and its result."""

import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import gpuscale as gs
from gpuscale._config import Settings

RETURNS_NOTHING = {"save", "set_config", "config_context"}
TORCH_HOOKS = {"extra_repr"}


def public_calls(module):
    for name in module.__all__:
        yield name, (exported := getattr(module, name))
        for method, call in inspect.getmembers(exported, inspect.isroutine) if name[0].isupper() else ():
            if method[0] != "_" and method not in TORCH_HOOKS and call.__module__.startswith("gpuscale."):
                yield f"{name}.{method}", call


def faults(name, call):
    sections = dict(re.findall(r"^(\w+)\n-+\n(.*?)(?:\n\n|\Z)", call.__doc__ or "", re.MULTILINE | re.DOTALL))
    explained = re.findall(r"^(\S.*?)(?: : .*)?\n    \S", sections.get("Parameters", ""), re.MULTILINE)
    found = [each.lstrip("*") for names in explained for each in names.split(", ")]
    wanted = Settings.__annotations__ if name == "set_config" else inspect.signature(call).parameters
    if sorted(found) != sorted(set(wanted) - {"self"}):
        yield f"{name} explains {found}, but takes {list(wanted)}"
    result = sections.get("Returns") or sections.get("Yields")
    if not (result or inspect.isclass(call) or name in RETURNS_NOTHING):
        yield f"{name} does not say what it returns"
    if result in ("result", "predictions", "probabilities", "graph", "axes", "distances, indices"):
        yield f"{name} refers to an entry that its glossary lacks"


@pytest.mark.parametrize(("name", "needs"), [("", "numpy"), (".plot", "matplotlib"), (".torch", "torch")])
def test_parameters_and_results_are_documented(name, needs):
    pytest.importorskip(needs)
    calls = dict(public_calls(importlib.import_module(f"gpuscale{name}")))
    assert calls and not [fault for each in calls.items() for fault in faults(*each)]


def test_a_name_means_what_it_does_in_its_own_package():
    assert (
        "scales in place" in gs.StandardScaler.__doc__ and "keeps a reference" in gs.NearestNeighbors.__doc__
    )
    assert "None stands for the scaler's own" in gs.StandardScaler.transform.__doc__


def test_the_package_imports_without_docstrings():
    command = [sys.executable, "-OO", "-c", "import gpuscale; assert gpuscale.scale.__doc__ is None"]
    subprocess.run(command, cwd=Path(__file__).parent.parent, check=True)
