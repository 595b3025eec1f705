"""The host's time for a small `transform`, beside that for a CuPy ufunc.

python -m benchmarks.gpu.host_time
python -m tests.cuda.emulator benchmarks.gpu.host_time    with no GPU: kernels are then launched, but not run
"""

import sys
import timeit
from contextlib import nullcontext
from functools import partial
from unittest.mock import patch

import gpuscale as gs

from .harness import main


def microseconds(bench, call):
    calls = 1 if bench.toy else 500  # too few to fill the launch queue
    call()
    call()
    emulator = sys.modules.get("tests.cuda.emulator")
    is_emulated = emulator and not emulator.has_gpu()
    with (
        patch.object(emulator.install(), "queue", lambda stream, work: None) if is_emulated else nullcontext()
    ):
        times = timeit.repeat(call, bench.cupy.cuda.Device().synchronize, number=calls, repeat=5)
    return min(times) / calls * 1e6


def small_transform(bench, lend=lambda X: X):
    X = bench.normal(256, 64)
    ours = microseconds(bench, partial(gs.StandardScaler().fit(X).transform, lend(X)))
    return (
        f"{ours:.1f} microseconds, {ours / microseconds(bench, partial(bench.cupy.negative, X)):.1f}x a ufunc"
    )


def run(bench):
    print("| input | target | measured |\n| --- | --- | --- |")
    bench.row("CuPy", "5x a ufunc", measure=partial(small_transform, bench))
    if bench.torch:
        bench.row("torch", "5x a ufunc", measure=partial(small_transform, bench, bench.tensor))


if __name__ == "__main__":
    sys.exit(main(run))
