"""The torch layers beside what one would write in plain torch."""

from functools import partial
from importlib import import_module

import numpy as np

from benchmarks import data
from benchmarks.case import Case


def our_layer(X):
    return import_module("gpuscale.torch").StandardScaler(X.shape[1]).update(X)


def plain_layer(X):
    import torch

    class Running(torch.nn.Module):
        """The running mean and variance of reinforcement learning libraries, in the input's precision."""

        def __init__(self):
            super().__init__()
            for name in ("count", "mean", "variance", "deviation"):
                self.register_buffer(name, X.new_zeros(() if name == "count" else X.shape[1]))

        def update(self, batch):
            variance, mean = torch.var_mean(batch, dim=0, correction=0)
            share = len(batch) / self.count.add_(len(batch))
            gap = mean - self.mean
            self.mean.addcmul_(gap, share)
            self.variance.lerp_(variance + (1 - share) * gap * gap, share)
            torch.sqrt(self.variance + 1e-8, out=self.deviation)
            return self

        def forward(self, batch):
            return (batch - self.mean) / self.deviation

    return Running().update(X)


def job(make_layer, name, X):
    import torch

    X = torch.asarray(X)
    layer, leaf, upstream = make_layer(X), X.clone().requires_grad_(), torch.ones_like(X)
    return {
        "forward": lambda: layer(X),
        "forward and backward": lambda: torch.autograd.grad(layer(leaf), leaf, upstream)[0],
        "update": lambda: layer.update(X),
        "update and forward": lambda: layer.update(X)(X),
    }[name]


def check(name, X, found):
    mean, deviation = X.mean(axis=0, dtype=float), X.std(axis=0, dtype=float)
    if name == "update":
        np.testing.assert_allclose(found.spread, deviation, rtol=1e-9)
    else:
        expected = np.ones_like(X) if "backward" in name else X - mean
        np.testing.assert_allclose(found, expected / deviation, atol=1e-6)


for n, d in ((64, 17), (4096, 256), (200_000, 128)):
    for name, passes in {
        "forward": 2,
        "forward and backward": 4,
        "update": 1,
        "update and forward": 3,
    }.items():
        Case(
            f"layers: {name}, {n:,} x {d}",
            partial(data.normal, n, d),
            {"gpuscale": partial(job, our_layer, name), "torch": partial(job, plain_layer, name)},
            check=partial(check, name),
            traffic=lambda X, passes=passes: passes * X.nbytes,
        )
