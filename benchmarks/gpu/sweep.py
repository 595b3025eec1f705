"""Times alternatives to the sizes in gpuscale/_kernels/cuda/tiles.py: python -m benchmarks.gpu.sweep"""

import sys
from functools import partial
from unittest.mock import patch

import gpuscale as gs
from gpuscale._kernels.contracts import KernelError
from gpuscale._kernels.cuda import tiles
from gpuscale._kernels.cuda.product import ProductBounder
from gpuscale._kernels.cuda.rows import Rows
from gpuscale._kernels.metrics import Metric

from .harness import main

# Queries, warps, stages, and the limit on registers. The first two are in use, for 128 features and for more.
_SHAPES = [
    (256, 8, 3),
    (128, 8, 3, 128),
    (128, 8, 2, 128),
    (256, 16, 3, 128),
    (256, 8, 4),
    (128, 4, 3),
    (64, 4, 3),
]
PRODUCT_TILES = [tiles.ProductTile(*shape) for shape in _SHAPES]
SETTINGS = {"MAP_AREA": (1024, 2048, 4096), "SUM_AREA": (512, 1024, 2048), "WAVES": (2, 4, 8)}


def product_speed(bench, bounder, queries, n_rows, tile):
    try:
        seconds = bench.seconds(lambda: bounder.bounds_by(tile, Rows(queries, None), 32))
    except KernelError as error:  # a tile may not fit this chip
        return str(error).splitlines()[0]
    return f"{2 * queries.size * n_rows / seconds / 1e12:.0f} TFLOP/s"


def scaling_times(bench, X, name, value):
    with patch.object(tiles, name, value):
        scaler = gs.StandardScaler().fit(X)
        calls = {"fit": scaler.fit, "transform": scaler.transform, "normalize": gs.Normalizer().transform}
        return ", ".join(
            f"{label} {bench.seconds(partial(call, X)) * 1e3:.2f} ms" for label, call in calls.items()
        )


def run(bench):
    print("| work | setting | measured |\n| --- | --- | --- |")
    for n_features in (128, 768):
        X, queries = bench.normal(2**27 // n_features, n_features), bench.normal(8192, n_features)
        bounder = ProductBounder(Rows(X, None), Metric.named("euclidean"), 8.0)
        for tile in PRODUCT_TILES:
            measure = partial(product_speed, bench, bounder, queries, len(X), tile)
            bench.row(f"bounds, {n_features} features", tile, measure=measure)
    X = bench.normal(2**23, 64)
    for name, values in SETTINGS.items():
        for value in values:
            bench.row(
                "scaling, 2 GiB", f"{name} = {value}", measure=partial(scaling_times, bench, X, name, value)
            )


if __name__ == "__main__":
    sys.exit(main(run))
