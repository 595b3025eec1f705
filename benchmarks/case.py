"""One row of the matrix, and how it is timed inside a library's own process."""

import gc
import os
import time
import tracemalloc
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

CASES = {}


@dataclass(frozen=True)
class Case:
    name: str
    make: Callable  # () -> the input
    # "library" or "library variant" -> function of the input that returns the call to time. Ours comes first.
    contenders: dict
    target: float = 1.0  # times the fastest peer
    check: Callable | None = None  # (input, our result)
    traffic: Callable | None = None  # input -> bytes that must be read and written
    flops: Callable | None = None  # input -> operations of a brute-force matrix product
    topic: str = ""  # the table that it goes into, if that is not its group's
    is_fair: bool = True  # whether it counts towards its group's mean

    @property
    def group(self):
        return self.name.partition(":")[0]

    def __post_init__(self):
        assert self.name not in CASES, self.name
        CASES[self.name] = self


def load_cases():
    """A module in this folder adds its rows by being imported."""
    for path in sorted(Path(__file__).parent.glob("[!_]*.py")):
        import_module(f"benchmarks.{path.stem}")
    return CASES


def best_time(call):
    """The least of several runs after a first one, or the first alone if that takes seconds."""
    toy, times = os.environ.get("GPUSCALE_BENCH_TOY"), []
    while not times or not (
        toy or sum(times) > 2 or (len(times) > 3 and sum(times[1:]) > 0.3) or len(times) > 3000
    ):
        started = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - started)
        del result
    return min(times)


def measure(name, contender):
    warnings.simplefilter("ignore")
    case = load_cases()[name]
    given = case.make()
    call = case.contenders[contender](given)
    found = {}
    if contender == next(iter(case.contenders)):
        with import_module("gpuscale").config_context(kernels="tuned"):
            result = call()  # compiles, so that the times are those of a process that has got up to speed
        if case.check:
            case.check(given, result)
        del result
        tracemalloc.start()
        call()
        found["peak"] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        found |= {key: count(given) for key in ("traffic", "flops") if (count := getattr(case, key))}
    gc.collect()
    return found | {"seconds": best_time(call)}


def machine_limits():
    """Bytes a second for a copy on all cores, counting reads and writes, and float32 operations a second."""
    from concurrent.futures import ThreadPoolExecutor

    import numpy as np

    from benchmarks.data import rows

    cores = os.cpu_count()
    source, square = (
        np.ones((cores, rows(2**28 // cores)), np.uint8),
        np.ones((rows(3000), rows(3000)), np.float32),
    )
    target = source.copy()
    with ThreadPoolExecutor(cores) as pool:
        copy = best_time(lambda: list(pool.map(np.copyto, target, source)))
    return 2 * source.nbytes / copy, 2 * len(square) ** 3 / best_time(lambda: square @ square)
