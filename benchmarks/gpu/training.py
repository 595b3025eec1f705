"""What a training step uses, beside plain torch and plain CuPy: python -m benchmarks.gpu.training"""

import sys
from functools import partial

import gpuscale as gs
from benchmarks.layers import plain_layer

from .harness import main


def compared(bench, ours, in_torch=None, in_cupy=None, on=()):
    """Our time, and how many times as long each peer takes. They all take the CuPy arrays in `on`."""
    seconds = bench.seconds(partial(ours, *on))
    peers = {"CuPy": partial(in_cupy, *on)} if in_cupy else {}
    if in_torch and bench.torch:
        peers["torch"] = partial(in_torch, *map(bench.tensor, on))
    ratios = (f"{bench.seconds(call, repeats=1) / seconds:.1f}x {name}" for name, call in peers.items())
    return ", ".join([f"{seconds * 1e3:.3f} ms", *ratios])


def _cupy_nearest(bench, queries, X, k, hidden=None):
    scores = (X * X).sum(axis=-1)[..., None, :] - 2 * queries @ X.swapaxes(-1, -2)
    return (scores if hidden is None else bench.cupy.where(hidden, float("inf"), scores)).argsort()[..., :k]


def batched(bench, n_clouds, n_points, n_features):
    n_clouds, n_points = (2, 20) if bench.toy else (n_clouds, n_points)
    clouds = bench.cupy.random.standard_normal((n_clouds, n_points, n_features), dtype="float32")
    return compared(
        bench,
        lambda X: gs.knn(X, X, 16),
        lambda X: bench.torch.cdist(X, X).topk(16, largest=False),
        lambda X: _cupy_nearest(bench, X, X, 16),
        [clouds],
    )


def filtered(bench):
    """Each query's own group is its nearest tenth of the rows."""
    X = bench.normal(200_000, 128)
    groups = bench.cupy.arange(len(X)) % 10
    X += bench.cupy.random.standard_normal((10, X.shape[1]), dtype="float32")[groups]
    asked, model = slice(2 if bench.toy else 2048), gs.NearestNeighbors(n_neighbors=10).fit(X)

    def ours(X, groups):
        return model.kneighbors(X[asked], groups=groups, query_groups=groups[asked], match="different")

    def in_torch(X, groups):
        distances = bench.torch.cdist(X[asked], X).masked_fill_(groups[asked, None] == groups, float("inf"))
        return distances.topk(10, largest=False)

    def in_cupy(X, groups):
        return _cupy_nearest(bench, X[asked], X, 10, groups[asked, None] == groups)

    cost = bench.seconds(lambda: ours(X, groups)) / bench.seconds(lambda: model.kneighbors(X[asked]))
    return f"{compared(bench, ours, in_torch, in_cupy, [X, groups])}, {cost:.2f} of an unfiltered search"


def update(bench, n_rows, n_features):
    if not bench.torch:
        return "no torch with CUDA"
    batch = bench.normal(n_rows, n_features)
    X = bench.tensor(batch)
    layer, plain = gs.torch.StandardScaler(X.shape[1]).to(X.device), plain_layer(X)
    return compared(
        bench, lambda _: layer.update(X), plain.update, lambda X: (X.mean(axis=0), X.var(axis=0)), [batch]
    )


def quantile_map(bench):
    """The peers only look each value up, with no interpolation."""
    X = bench.normal(10**6, 64)
    scaler = gs.QuantileTransformer(n_quantiles=min(1000, len(X))).fit(X)
    return compared(
        bench,
        lambda X, _: scaler.transform(X),
        lambda X, table: bench.torch.searchsorted(table, X.T.contiguous()) / table.shape[1],
        lambda X, table: [
            bench.cupy.searchsorted(*each) / len(each[0]) for each in zip(table, X.T, strict=True)
        ],
        [X, bench.cupy.asarray(scaler.quantiles_.T, "float32", order="C")],
    )


def power_map(bench):
    X = bench.normal(10**6, 64)
    scaler = gs.PowerTransformer(standardize=False).fit(X[:10_000])

    def yeo_johnson(xp, X, power):
        power = xp.where(X >= 0, power, 2 - power)
        return xp.sign(X) * xp.expm1(power * xp.log1p(abs(X))) / power

    return compared(
        bench,
        lambda X, _: scaler.transform(X),
        partial(yeo_johnson, bench.torch),
        partial(yeo_johnson, bench.cupy),
        [X, bench.cupy.asarray(scaler.lambdas_, "float32")],
    )


def fitting(bench, scaler):
    return compared(bench, scaler.fit, on=[bench.normal(10**6, 64)[: 40 if bench.toy else None]])


def run(bench):
    def row(work, measure, *arguments):
        bench.row(work, measure=partial(measure, bench, *arguments))

    print("| work | measured |\n| --- | --- |")
    row("filtered, 200,000 x 128, 2,048 queries", filtered)
    for shape in ((32, 1024, 3), (32, 1024, 64), (512, 64, 3)):
        row("batched, {} clouds of {:,} x {}".format(*shape), batched, *shape)
    for shape in ((4096, 256), (10**6, 128)):
        row("a layer's update, {:,} x {}".format(*shape), update, *shape)
    row("QuantileTransformer.transform, 1M x 64", quantile_map)
    row("PowerTransformer.transform, 1M x 64", power_map)
    row(
        "QuantileTransformer.fit, 1M x 64",
        fitting,
        gs.QuantileTransformer(n_quantiles=20 if bench.toy else 1000),
    )
    row("PowerTransformer.fit, 1M x 64", fitting, gs.PowerTransformer())


if __name__ == "__main__":
    sys.exit(main(run))
