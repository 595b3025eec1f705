"""What the CUDA tests share."""

import sys

import gpuscale as gs
from tests.backends import THINNED


def on_host(call, *arguments):
    with gs.config_context(kernels="portable"):
        return call(*arguments)


def python_calls(call, *arguments):
    """How many of gpuscale's Python functions a call enters."""
    entered = []
    sys.setprofile(lambda frame, event, _: event == "call" and entered.append(frame.f_globals["__name__"]))
    try:
        call(*arguments)
    finally:
        sys.setprofile(None)
    return sum(module.startswith("gpuscale") for module in entered)


def thinned(cases):
    """All of a sweep, or every fourth case where the emulator has to be quick."""
    return list(cases)[:: 4 if THINNED else 1]
