"""Screening on principal directions: its bound, when it is chosen, and that it changes no answer."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuscale as gs
from gpuscale._kernels.cpu import screen
from gpuscale._kernels.cpu.rows import as_matrix
from gpuscale._kernels.cpu.search import projection
from gpuscale._kernels.metrics import Metric
from tests import oracle
from tests.test_cpu_screen import needs_bytes, stages  # noqa: F401
from tests.test_filters import expected, filters_for
from tests.test_search import reference

pytestmark = [pytest.mark.backends(keep=lambda backend: backend.name == "numpy-cpu"), needs_bytes]


def near_a_subspace(n_rows, n_features, rank=12, noise=0.02):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, rank)) @ rng.standard_normal((rank, n_features))
    return (X + noise * rng.standard_normal(X.shape) + 5).astype(np.float32)


def random_projection(n_features, width, stretch=1.0, scale=1.0):
    """It lengthens one direction by `stretch`, as directions that are not orthonormal may."""
    directions = np.linalg.qr(np.random.default_rng(0).standard_normal((n_features, width)))[0]
    directions[:, 0] *= stretch
    space = projection.Space(np.zeros(n_features), scale)
    return projection.Projection(space, directions.astype(np.float32)), directions


def test_no_pair_comes_out_further_than_the_bound(backend):
    mapping, directions = random_projection(64, 8, stretch=1.5, scale=0.25)
    rng = np.random.default_rng(1)
    for offset in (0.0, 1e6):  # first the stretch is all that matters, and then the blur
        X = offset * rng.standard_normal(64) + rng.standard_normal((300, 1)) * directions[:, 0]
        points, blurs = mapping(as_matrix(X, projection.PLAIN), len(X))
        apart, stretched = (
            oracle.distances(points, points, "euclidean"),
            oracle.distances(X, X, "euclidean") * mapping.stretch,
        )
        assert (apart <= stretched + blurs + blurs[:, None]).all()
        assert (apart > (stretched if offset else 0.9999 * stretched)).any()


@pytest.mark.parametrize("kind", oracle.KINDS)
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine"])
def test_any_projection_gives_the_exact_answer(backend, kind, metric, monkeypatch):
    monkeypatch.setattr(projection, "screen_cycles", lambda *_: 1e12)  # so that it never gives up
    X, queries = oracle.make(kind, 2500, 11, 16)
    queries[0] *= 1e30
    X[5] = queries[1] = 0
    built = screen.CpuScreen(X, Metric.named(metric))
    built.project(random_projection(16, 15, scale=1 / np.median(abs(X[0])).clip(1e-30))[0])
    for k in (1, 40):
        assert_array_equal(built.nearest(queries, k, 0).rows, reference(X, queries, k, metric)[1])


def test_a_projection_that_loses_nothing_keeps_its_ties(backend, monkeypatch):
    # Here a pair's projected distance is its true one but for float32's rounding, which only the blur covers.
    monkeypatch.setattr(projection, "screen_cycles", lambda *_: 1e12)
    X, queries = (each + 1e5 for each in oracle.make("ties", 3000, 40, 8))
    built = screen.CpuScreen(X, projection.PLAIN)
    built.project(random_projection(8, 8)[0])
    assert_array_equal(built.nearest(queries, 9, 0).rows, oracle.nearest(queries, X, 9)[1])


@pytest.mark.parametrize(("noise", "last"), [(0.02, "projected"), (30.0, 8)])
def test_it_is_chosen_where_it_pays(backend, stages, monkeypatch, noise, last):  # noqa: F811
    monkeypatch.setattr(projection, "worth_trying", lambda *counts: counts[2] > 100)
    X, queries = np.split(near_a_subspace(14_000, 256, noise=noise), [12_000])
    model = gs.NearestNeighbors().fit(X)
    few = model.kneighbors(queries[:20])
    assert stages == [(8, 20)]
    for found, plain in zip(model.kneighbors(queries), few, strict=True):
        assert_array_equal(found[:20], plain)
    for filters in filters_for(X, 8)[1:]:
        assert_array_equal(
            model.kneighbors(queries[:8], **filters)[1], expected(X, queries[:8], 5, **filters)
        )
    model.kneighbors(queries[:1])
    assert stages[-1] == (last, 1)
