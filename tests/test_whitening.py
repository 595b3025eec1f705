"""The bound on how far whitening can move a row, and searches on data that needs all of it."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuscale as gs
from gpuscale._kernels.metrics import Metric
from gpuscale._kernels.portable.distances import distances
from gpuscale._search.whitened import Whitener
from tests import oracle

WIDTH = 9


def matrix(random, eigenvalues):
    turn = np.linalg.qr(random.standard_normal((WIDTH, WIDTH)))[0]
    return turn * eigenvalues @ turn.T


def with_a_constant_feature(random):
    samples = random.standard_normal((WIDTH, 40))
    samples[3] = 0.1
    return np.linalg.pinv(np.cov(samples))


PARAMETERS = {
    "V": lambda random: ("seuclidean", 2, {"V": 10 ** random.uniform(-8, 8, WIDTH)}),
    **{
        f"w, p={p}": lambda random, p=p: ("minkowski", p, {"w": np.r_[0, 10 ** random.uniform(-3, 3, 8)]})
        for p in (1, 2, 2.7, np.inf)
    },
    **{
        name: lambda random, make=make: ("mahalanobis", 2, {"VI": make(random)})
        for name, make in {
            "round": lambda random: matrix(random, random.uniform(1, 2, WIDTH)),
            "thin": lambda random: matrix(random, np.geomspace(1e-11, 1, WIDTH)),
            "singular": lambda random: matrix(random, np.arange(WIDTH) % 2),
            "singular in float32": lambda random: matrix(random, np.arange(WIDTH) % 2).astype("float32"),
            "lopsided": lambda random: np.eye(WIDTH) + 1e6 * (np.tri(WIDTH) - np.tri(WIDTH).T),
            "pseudo-inverse": with_a_constant_feature,
        }.items()
    },
}


def hard_rows(kind, metric, dtype, random):
    """Some rows differ from a query only along the direction that the metric sees least of."""
    X, queries = oracle.make(kind, 300, 12, WIDTH, seed=int(random.integers(99)))
    if "VI" in metric.parameters:
        blind = np.linalg.eigh(metric.array + metric.array.T)[1][:, 0]
        X[:48] = np.tile(queries, (4, 1)) + blind * random.standard_normal((48, 1)) * X.std()
    return X.astype(dtype), queries.astype(dtype)


def share_of_slack_used(name, kind, dtype, seed):
    """For the worst pair, how far beyond its exact distance it seems, as a share of what `reach` allows."""
    random = np.random.default_rng(seed)
    metric, p, arrays = PARAMETERS[name](random)
    metric = Metric.named(metric, p).with_parameters(arrays)
    X, queries = hard_rows(kind, metric, dtype, random)
    whitener = Whitener(X, metric, float(abs(X).max()))
    whitened = whitener.queries(queries)
    exact, seeming = distances(X, queries, metric), distances(whitener.rows, whitened, whitener.plain)
    askers = np.arange(len(queries)).repeat(len(X))
    reach = whitener.reach(queries[askers], whitened[askers], exact.ravel())
    return ((seeming - exact).ravel() / (reach - exact.ravel())).max()


@pytest.mark.parametrize("name", PARAMETERS)
def test_no_row_seems_further_than_its_reach(name):
    used = {
        dtype: max(share_of_slack_used(name, kind, dtype, seed) for seed, kind in enumerate(oracle.KINDS))
        for dtype in ("float32", "float64")
    }
    assert max(used.values()) <= 1
    assert max(used.values()) > 0.4, used  # so these rows would break a bound that was much tighter


@pytest.mark.backends(keep=lambda backend: backend.name in ("numpy", "numpy-cpu"))
@pytest.mark.parametrize("name", PARAMETERS)
def test_hard_rows_get_the_neighbours_of_the_formula(backend, name):
    random = np.random.default_rng(1)
    for kind, dtype in zip(oracle.KINDS, ["float32", "float64"] * 6, strict=False):
        metric, p, arrays = PARAMETERS[name](random)
        measure = Metric.named(metric, p).with_parameters(arrays)
        X, queries = hard_rows(kind, measure, dtype, random)
        table = distances(X, queries, measure)
        model = gs.NearestNeighbors(3, metric=metric, p=p, metric_params=arrays).fit(X)
        assert_array_equal(model.kneighbors(queries)[1], table.argsort(kind="stable")[:, :3])
        radii = np.sort(table)[:, 5]
        assert_array_equal(
            model.radius_neighbors_flat(queries, radii)[1], np.nonzero(table <= radii[:, None])[1]
        )


@pytest.mark.parametrize("name", ["V", "w, p=1", "round", "thin", "singular", "pseudo-inverse"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_ordinary_rows_are_proven_at_the_first_attempt(name, dtype):
    metric, p, arrays = PARAMETERS[name](np.random.default_rng(2))
    X, queries = oracle.make("far from the origin", 2000, 40, WIDTH, dtype)
    with gs.config_context(kernels="portable"), gs.record_kernels() as ran:
        gs.knn(X, queries, 5, metric=metric, p=p, metric_params=arrays)
    assert ran.count(("distances", "portable")) == 1
