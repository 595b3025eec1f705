"""Import time, first calls with a cold and a warm compile cache, and growth with size."""

import os
import subprocess
import sys
import tempfile
import tracemalloc

from benchmarks import data
from benchmarks.case import best_time

CALLS = {
    "StandardScaler.fit_transform": "gs.StandardScaler().fit_transform(X)",
    "RobustScaler.fit_transform": "gs.RobustScaler().fit_transform(X)",
    "Normalizer.transform": "gs.Normalizer().transform(X)",
    "fit and kneighbors": "gs.NearestNeighbors().fit(X).kneighbors(X[:100])",
    "pairwise_distances": "gs.pairwise_distances(X[:100], X)",
}
_FIRST_CALL = """
import time, numpy as np, gpuscale as gs
X = np.random.default_rng(0).random((50_000, 64), np.float32)
marks = [time.perf_counter()]
for _ in range(2):
    {}
    marks.append(time.perf_counter())
print(2 * marks[1] - marks[0] - marks[2])
"""
_IMPORT = "import time; start = time.perf_counter(); import {}; print(time.perf_counter() - start)"


def seconds(code, **environment):
    return float(subprocess.check_output([sys.executable, "-c", code], env=os.environ | environment))


def first_calls():
    for modules in ("gpuscale", "sklearn.preprocessing, sklearn.neighbors"):
        print(f"import {modules}: {min(seconds(_IMPORT.format(modules)) for _ in range(3)):.2f} s")
    print("\n| first call | extra seconds, cold cache | warm cache |\n| --- | --- | --- |")
    for name, call in CALLS.items():
        with tempfile.TemporaryDirectory() as cache:
            cold, warm = (seconds(_FIRST_CALL.format(call), NUMBA_CACHE_DIR=cache) for _ in range(2))
        print(f"| {name} | {cold:.1f} | {warm:.2f} |")


def growth():
    import gpuscale as gs

    print("\n| rows, queries, features | fit and search, s | extra peak MiB |\n| --- | --- | --- |")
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
    first_calls()
    growth()
