"""Timing work on a GPU, and printing rows so that one failure does not hide the rest."""

import statistics
import sys
import time
import traceback
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec

import numpy as np


class Bench:
    def __init__(self, cupy, toy=False):
        self.cupy, self.toy, self.failures = cupy, toy, 0

    @cached_property
    def torch(self):
        """torch, if it can use the GPU. A toy run makes do with the CPU."""
        torch = find_spec("torch") and import_module("torch")
        return torch if torch and (self.toy or torch.cuda.is_available()) else None

    def tensor(self, X):
        return self.torch.from_dlpack(X if self.torch.cuda.is_available() else X.get())

    def normal(self, n_rows, n_features):
        shape = (min(n_rows, 640 if n_rows > 20_000 else 2), 8) if self.toy else (n_rows, n_features)
        return self.cupy.random.standard_normal(shape, dtype=np.float32)

    def seconds(self, call, repeats=5):
        """The median time until the device is idle, after a first call that compiles."""
        times = []
        for _ in range(1 if self.toy else 1 + repeats):
            self.cupy.cuda.Device().synchronize()
            start = time.perf_counter()
            call()
            self.cupy.cuda.Device().synchronize()
            times.append(time.perf_counter() - start)
        return statistics.median(times[1:] or times)

    def row(self, *labels, measure):
        try:
            result = measure()
            if self.toy:  # a time at this size, or on the emulator, says nothing about a GPU
                result = "ran"
        except Exception:
            traceback.print_exc()
            self.failures, result = self.failures + 1, "FAILED"
        print("|", " | ".join(map(str, (*labels, result))), "|", flush=True)
        self.cupy.get_default_memory_pool().free_all_blocks()


def main(run):
    import cupy
    import triton

    import gpuscale as gs

    name = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
    print(f"{name}, CuPy {cupy.__version__}, Triton {triton.__version__}\n")
    bench = Bench(cupy, toy="--toy" in sys.argv)
    with gs.config_context(kernels="tuned", progress=False):
        run(bench)
    return 1 if bench.failures else 0
