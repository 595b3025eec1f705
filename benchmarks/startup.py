"""Whole jobs on a cold cache of machine code, the cost of each kernel, and growth with size."""

import argparse
import os
import subprocess
import sys
import tempfile
import tracemalloc

from benchmarks import data
from benchmarks.case import best_time

_CLASSIFY = "neighbors.KNeighborsClassifier().fit(X, y).predict(queries)"
# Each job's input, and a call that is the same for both libraries.
JOBS = {
    "classify digits": ("X, y = load_digits(return_X_y=True); queries = X", _CLASSIFY),
    "classify 2,000 among 20,000 x 64": ("X, y, queries = labelled(20_000, 2000, 64)", _CLASSIFY),
    "classify 5,000 among 100,000 x 64": ("X, y, queries = labelled(100_000, 5000, 64)", _CLASSIFY),
    "classify 20,000 among 100,000 x 64": ("X, y, queries = labelled(100_000, 20_000, 64)", _CLASSIFY),
    "classify 100,000 among 200,000 x 64": ("X, y, queries = labelled(200_000, 100_000, 64)", _CLASSIFY),
    "classify 100,000 among 200,000 x 3": ("X, y, queries = labelled(200_000, 100_000, 3)", _CLASSIFY),
    **{
        f"{name}, {rows:,} x 64": (f"X = data.normal({rows}, 64)", f"preprocessing.{name}().fit_transform(X)")
        for name in ("StandardScaler", "MinMaxScaler", "RobustScaler", "Normalizer")
        for rows in (100_000, 1_000_000)
    },
    "pairwise_distances, 3,000 x 3,000 x 64": ("X = data.normal(3000, 64)", "metrics.pairwise_distances(X)"),
    "the same in float64": ("X = data.normal(3000, 64, 'float64')", "metrics.pairwise_distances(X)"),
}
_LIBRARIES = {
    "gpuscale": "import gpuscale as neighbors, gpuscale as preprocessing, gpuscale as metrics",
    "scikit-learn": "from sklearn import metrics, neighbors, preprocessing",
}
_JOB = """
import time, numpy as np
from sklearn.datasets import load_digits
from benchmarks import data
{imports}

def labelled(*shape):
    X, queries = data.synthetic("random", *shape)
    return X, np.arange(len(X)) % 10, queries

{make}
start = time.perf_counter()
{call}
print(time.perf_counter() - start)
"""

# For each primitive: a call that runs it, and that call's work as `_kernels/policy.py` counts it.
PRIMITIVES = {
    "column_sums": ("gs.StandardScaler().fit(X)", "X.size"),
    "affine": ("scaler.transform(X)", "X.size"),
    "normalize": ("gs.Normalizer().transform(X)", "X.size"),
    "order_statistics": ("quantiles.select(X, 1, np.tile([9, 99, 199], (64, 1)) * len(X) // 200)", "X.size"),
    "distances": ("gs.pairwise_distances(X[:20], X, 'manhattan')", "20 * len(X) * 68"),
    "quantile_map": ("ranks.transform(X)", "X.size"),
    "power_map": ("powers.transform(X)", "X.size"),
    "sweep": ("gs.knn(X[:20_000] > 0, X[:100] > 0, 5, metric='jaccard')", "100 * len(X[:20_000]) * 68"),
    "nearest_in_segments": ("gs.knn(X[:, :8].reshape(-1, 50, 8), k=5)", "len(X) * 50 * 16"),
    "screen": ("gs.knn(X, X[:2000], 5)", "policy.search_work(X, Metric.named('euclidean'), len(X[:2000]))"),
}
_COST = """
import time, numpy as np, gpuscale as gs
from benchmarks import data
from benchmarks.case import best_time
from gpuscale._kernels import policy
from gpuscale._kernels.metrics import Metric
from gpuscale._ops import quantiles
X = data.normal(100_000, 64)
with gs.config_context(kernels="portable"):
    scaler, ranks, powers = (
        kind().fit(X[:1000]) for kind in (gs.StandardScaler, gs.QuantileTransformer, gs.PowerTransformer)
    )
    speed = {work} / best_time(lambda: {call})
gs.set_config(kernels="tuned")
marks = [time.perf_counter()]
for _ in range(2):
    {call}
    marks.append(time.perf_counter())
print(speed, 2 * marks[1] - marks[0] - marks[2])
"""
_IMPORT = "import time; start = time.perf_counter(); import {}; print(time.perf_counter() - start)"


def figures(code, **environment):
    """The numbers that a new process prints."""
    printed = subprocess.check_output([sys.executable, "-c", code], env=os.environ | environment)
    return [float(each) for each in printed.split()]


def job_seconds(library, make, call, cache=None):
    """The best of three processes, or of fewer if they are slow. With no `cache`, each gets an empty one."""
    code, times = _JOB.format(imports=_LIBRARIES[library], make=make, call=call), []
    while not times or (len(times) < 3 and sum(times) < 4 and not os.environ.get("GPUSCALE_BENCH_TOY")):
        with tempfile.TemporaryDirectory() as empty:
            times += figures(code, NUMBA_CACHE_DIR=cache or empty)
    return min(times)


def jobs():
    print("| job | scikit-learn, s | cold cache, s | ratio | limit, s | after `--compile`, s |")
    print("| --- " * 6 + "|")
    with tempfile.TemporaryDirectory() as warm:
        fill = [sys.executable, "-m", "gpuscale", "--compile", "float32", "float64"]
        subprocess.run(
            fill, env=os.environ | {"NUMBA_CACHE_DIR": warm}, check=True, stdout=subprocess.DEVNULL
        )
        for name, job in JOBS.items():
            theirs, cold = job_seconds("scikit-learn", *job), job_seconds("gpuscale", *job)
            limit = 2 * theirs + 0.3
            verdict = f"{limit:.2f}{' missed' if cold > limit else ''}" if theirs < 2 else ""
            loaded = job_seconds("gpuscale", *job, cache=warm)
            print(f"| {name} | {theirs:.3f} | {cold:.3f} | {theirs / cold:.2f} | {verdict} | {loaded:.3f} |")


def costs():
    for modules in ("gpuscale", "sklearn.preprocessing, sklearn.neighbors"):
        print(f"import {modules}: {min(figures(_IMPORT.format(modules))[0] for _ in range(3)):.2f} s")
    print("\n| kernel | portable work a second | first use, cold cache, s | warm cache, s |")
    print("| --- " * 4 + "|")
    for name, (call, work) in PRIMITIVES.items():
        with tempfile.TemporaryDirectory() as cache:
            code = _COST.format(call=call, work=work)
            (speed, cold), (_, warm) = (figures(code, NUMBA_CACHE_DIR=cache) for _ in range(2))
        print(f"| {name} | {speed:.1e} | {cold:.1f} | {warm:.2f} |")


def growth():
    import gpuscale as gs

    gs.set_config(kernels="tuned")
    print("| rows, queries, features | fit and search, s | extra peak MiB |\n| --- | --- | --- |")
    shapes = [
        (20_000, 2000, 32),
        (200_000, 2000, 32),
        (20_000, 20_000, 32),
        (20_000, 2000, 320),
        (200_000, 200_000, 32),
    ]
    for shape in shapes:
        X, queries = data.synthetic("random", *shape)

        def search(X=X, queries=queries):
            return gs.NearestNeighbors(10).fit(X).kneighbors(queries)

        elapsed = best_time(search)
        tracemalloc.start()
        output = sum(each.nbytes for each in search())
        peak = tracemalloc.get_traced_memory()[1] - output
        tracemalloc.stop()
        print(f"| {', '.join(f'{each:,}' for each in shape)} | {elapsed:.3g} | {peak / 2**20:.0f} |")


if __name__ == "__main__":
    tables = {table.__name__: table for table in (jobs, costs, growth)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.startup", description=__doc__)
    parser.add_argument("table", nargs="?", choices=tables, help="print this table alone")
    parser.add_argument(
        "--toy", action="store_true", help="run once on tiny inputs, to check that it all works"
    )
    arguments = parser.parse_args()
    if arguments.toy:
        os.environ["GPUSCALE_BENCH_TOY"] = "1"
    for name in [arguments.table] if arguments.table else tables:
        tables[name]()
        print()
