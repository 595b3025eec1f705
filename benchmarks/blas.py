"""Giving each library its best OpenBLAS kernel.

A current OpenBLAS knows the processor, and any override can only slow it. The old one inside faiss does not
know new processors, and falls back on a kernel from before AVX unless it is told which to use.
"""

import os
import subprocess
import sys
from functools import cache

_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
_INHERITED = {name: os.environ[name] for name in _OVERRIDES if name in os.environ}


def kernels():
    """The kernel of each BLAS that this process has loaded, by the package that brought it."""
    from threadpoolctl import threadpool_info

    found = (each for each in threadpool_info() if each["user_api"] == "blas")
    return {
        os.path.basename(os.path.dirname(each["filepath"])).removesuffix(".libs"): each.get("architecture")
        or each["internal_api"]
        for each in found
    }


@cache
def _numpys_kernel():
    plain = {name: value for name, value in os.environ.items() if name not in _OVERRIDES}
    code = "import numpy; from benchmarks import blas; print(blas.kernels().get('numpy', ''))"
    return subprocess.check_output([sys.executable, "-c", code], env=plain, text=True).strip()


def choose_for(library):
    """Sets the environment that the next process to start will inherit."""
    for name in _OVERRIDES:
        os.environ.pop(name, None)
    if library == "faiss" and _numpys_kernel():
        os.environ.update(_INHERITED, OPENBLAS_CORETYPE=_numpys_kernel())
