"""What the CUDA tests share."""

import gpuscale as gs
from tests.backends import THINNED


def on_host(call, *arguments):
    with gs.config_context(kernels="portable"):
        return call(*arguments)


def thinned(cases):
    """All of a sweep, or every fourth case where the emulator has to be quick."""
    return list(cases)[:: 4 if THINNED else 1]
