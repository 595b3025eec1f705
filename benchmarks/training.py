"""Search inside a training step, beside `torch.cdist` and `topk`."""

from functools import partial
from importlib import import_module

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import gpuscale as gs
from benchmarks import data
from benchmarks.case import Case
from tests import oracle


def clouds(count, n, d):
    """Two batches of point clouds."""
    n = data.rows(n)
    count = min(count, 4) if data.rows(1000) < 1000 else count
    return [np.random.default_rng(seed).standard_normal((count, n, d), np.float32) for seed in (0, 1)]


def on_tensors(function, given):
    return partial(function, *map(import_module("torch").from_numpy, given))


def with_cdist(X, queries, k):
    table = import_module("torch").cdist(queries, X)
    return table.min(dim=-1, keepdim=True) if k == 1 else table.topk(k, largest=False)


def in_a_loop(X, queries, k):
    return [gs.knn(rows, asked, k) for rows, asked in zip(X, queries, strict=True)]


def check(k, given, result):
    assert_array_equal(result[1][-1, :20], oracle.nearest(given[1][-1, :20], given[0][-1], k)[1])


def add(count, n, d, k, peers, target):
    Case(
        f"training: {count} clouds of {n:,} x {d}, k={k}",
        partial(clouds, count, n, d),
        {
            name: partial(on_tensors, partial(call, k=k))
            for name, call in {"gpuscale": gs.knn, **peers}.items()
        },
        target,
        partial(check, k),
    )


for shape in ((512, 64, 3), (32, 1024, 3), (32, 1024, 64)):
    add(*shape, 16, {"torch": with_cdist}, 2)
# On either side of the sizes at which each cloud gets an index.
for shape in ((8, 5000, 3), (4, 50_000, 3), (8, 2048, 64), (8, 2048, 512), (8, 4096, 64)):
    add(*shape, 16, {"loop": in_a_loop}, 0.95)


def chamfer(nearest, a, b):
    a, b = a.detach().requires_grad_(), b.detach().requires_grad_()
    (nearest(a, b, 1)[0].mean() + nearest(b, a, 1)[0].mean()).backward()
    return a.grad, b.grad


def chamfer_by_one_table(a, b):
    a, b = a.detach().requires_grad_(), b.detach().requires_grad_()
    table = import_module("torch").cdist(a, b)
    (table.min(dim=1).values.mean() + table.min(dim=2).values.mean()).backward()
    return a.grad, b.grad


def check_chamfer(given, result):
    expected = on_tensors(chamfer_by_one_table, [each[:1].astype(np.float64) for each in given])()
    assert_allclose(result[0][:1] * len(given[0]), expected[0], atol=1e-7)


Case(
    "training: Chamfer loss, forward and backward, 32 clouds of 1,024 x 3",
    partial(clouds, 32, 1024, 3),
    {
        "gpuscale": partial(on_tensors, partial(chamfer, gs.knn)),
        "torch": partial(on_tensors, chamfer_by_one_table),
    },
    2,
    check_chamfer,
)


def contrastive(distances, a, b):
    a, b = a.detach().requires_grad_(), b.detach().requires_grad_()
    distances(a, b).neg().logsumexp(dim=-1).mean().backward()
    return a.grad, b.grad


Case(
    "training: all distances, forward and backward, 1,024 x 1,024 x 128",
    lambda: [each[0] for each in clouds(1, 1024, 128)],
    {
        "gpuscale": partial(on_tensors, partial(contrastive, gs.pairwise_distances)),
        "torch": lambda given: on_tensors(partial(contrastive, import_module("torch").cdist), given),
    },
)


def _pairwise(module, given):
    return partial(import_module(module).pairwise_distances, *given)


for d in (100, 300, 1000):
    for dtype in ("float32", "float64"):
        Case(
            f"training: pairwise_distances 4,000 x 3,000 x {d}, {dtype}",
            partial(data.synthetic, "random", 4000, 3000, d, dtype),
            {"gpuscale": partial(_pairwise, "gpuscale"), "sklearn": partial(_pairwise, "sklearn.metrics")},
            1.5,
        )
