"""Measures each target that was set for an H100: python -m benchmarks.gpu.targets"""

import sys
from functools import cache, partial

import gpuscale as gs

from .floors import FOUR_GB, screened_bytes
from .harness import main
from .host_time import small_transform


@cache
def copy_bandwidth(bench):
    """Bytes read plus bytes written, a second."""
    X = bench.normal(*FOUR_GB)
    out = bench.cupy.empty_like(X)
    return 2 * X.nbytes / bench.seconds(lambda: bench.cupy.copyto(out, X))


def of_copy(bench, n_bytes, seconds):
    return f"{seconds * 1e3:.2f} ms, {n_bytes / seconds / copy_bandwidth(bench):.0%}"


def scaling(bench, kind, method):
    X = bench.normal(*FOUR_GB)
    seconds = bench.seconds(partial(getattr(kind().fit(X), method), X))
    return of_copy(bench, X.nbytes * (1 if method == "fit" else 2), seconds)


def robust(bench):
    X = bench.normal(10_000_000, 64)
    ours = bench.seconds(lambda: gs.RobustScaler().fit(X))
    theirs = bench.seconds(lambda: bench.cupy.quantile(X, [0.25, 0.5, 0.75], axis=0), repeats=1)
    return f"{ours * 1e3:.2f} ms, {theirs / ours:.1f}x"


def torch_seconds(bench, X, queries, p):
    torch, rows, asked = bench.torch, bench.tensor(X), bench.tensor(queries)
    chunks = asked.split(max(1, 2**30 // len(rows)))
    return bench.seconds(lambda: [torch.cdist(each, rows, p=p).topk(10, largest=False) for each in chunks], 1)


def search(bench, n_rows, n_features, n_queries, p=2, against_torch=False):
    X, queries = bench.normal(n_rows, n_features), bench.normal(n_queries, n_features)
    model = gs.NearestNeighbors(n_neighbors=10, p=p).fit(X)
    seconds = bench.seconds(lambda: model.kneighbors(queries))
    if n_queries == 1:
        return of_copy(bench, screened_bytes(*X.shape), seconds)
    result = f"{seconds * 1e3:.2f} ms, {2 * X.size * len(queries) / seconds / 1e12:.0f} TFLOP/s"
    if against_torch and bench.torch:
        return f"{result}, {torch_seconds(bench, X, queries, p) / seconds:.1f}x"
    return result + (", no torch with CUDA to compare" if against_torch else "")


def run(bench):
    def row(work, target, measure, *arguments, **options):
        bench.row(work, target, measure=partial(measure, bench, *arguments, **options))

    print("| work | target | measured |\n| --- | --- | --- |")
    row("device copy, 4 GB", "", lambda bench: f"{copy_bandwidth(bench) / 1e9:.0f} GB/s")
    for kind in (gs.StandardScaler, gs.MinMaxScaler, gs.Normalizer):
        for method in ("transform",) if kind is gs.Normalizer else ("fit", "transform"):
            row(f"{kind.__name__}.{method}, 4 GB", "85% of copy", scaling, kind, method)
    row("Euclidean, 1M x 128, 10,000 queries", "250 TFLOP/s, 8x torch", search, 10**6, 128, 10**4, 2, True)
    row("Euclidean, 10M x 128, 10,000 queries", "450 TFLOP/s", search, 10**7, 128, 10**4)
    row("Euclidean, 100,000 x 128, 16,384 queries", "1.5 ms", search, 10**5, 128, 16_384)
    row("Euclidean, 10M x 128, one query", "80% of copy, for the bytes read", search, 10**7, 128, 1)
    row("transform, 256 x 64, host time", "30 microseconds, 5x a ufunc", small_transform)
    if bench.torch:
        row("the same for a tensor", "5x a ufunc", small_transform, bench.tensor)
    row("Manhattan, 1M x 64, 1,000 queries", "10x torch", search, 10**6, 64, 1000, 1, True)
    row("RobustScaler.fit, 10M x 64", "10x cupy.quantile", robust)


if __name__ == "__main__":
    sys.exit(main(run))
