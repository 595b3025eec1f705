"""Dask arrays on a real cluster of two worker processes."""

import os
import statistics
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuscale as gs
from tests import oracle

da, distributed = pytest.importorskip("dask.array"), pytest.importorskip("distributed")

X, QUERIES = oracle.make("ties", 900, 50, 6, "float32")
Y = np.arange(900) % 4 * 10
ROWS = (400, 0, 3, 497)


def chunked(values, rows=ROWS, columns=-1):
    return da.from_array(values, chunks=(rows, columns)[: values.ndim])


@pytest.fixture(scope="module", autouse=True)
def client():
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**settings) as cluster, distributed.Client(cluster) as connected:
        yield connected


@pytest.mark.parametrize(
    "make", [gs.StandardScaler, gs.MinMaxScaler, gs.MaxAbsScaler, gs.RobustScaler, gs.Normalizer]
)
@pytest.mark.parametrize("columns", [-1, 4])
def test_scalers(make, columns):
    values = oracle.make("far from the origin", 900, 0, 6)[0]
    values[400:403, 1] = np.nan
    lazy = make(dtype="float32").fit_transform(chunked(values, columns=columns))
    assert isinstance(lazy, da.Array) and lazy.dtype == np.float32
    assert_allclose(lazy.compute(), make().fit_transform(values), rtol=2**-23, atol=1e-11)


def test_weights_inliers_describe_and_unknown_chunks():
    weights, lazy = np.arange(900) % 3, chunked(X)
    scaler = gs.StandardScaler().fit(lazy, sample_weight=weights)
    assert_allclose(scaler.var_, gs.StandardScaler().fit(X, sample_weight=weights).var_, rtol=1e-14)
    assert_array_equal(scaler.inliers(lazy, 1.2).compute(), scaler.inliers(X, 1.2))
    assert_array_equal(gs.describe(lazy, new=lazy * 2)["new_outside"], (X == 2).mean(axis=0))
    assert gs.MinMaxScaler().fit(lazy[lazy[:, 0] > 0]).data_min_[0] == 1


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "hamming"])
def test_search_gives_the_indices_of_one_machine(metric):
    ours, plain = (gs.NearestNeighbors(7, metric=metric, radius=0.2).fit(rows) for rows in (chunked(X), X))
    assert_array_equal(ours.kneighbors(QUERIES), plain.kneighbors(QUERIES))
    for model in (ours, plain):
        lazy = model.kneighbors(chunked(QUERIES, (20, 0, 30), 4))[1]
        assert isinstance(lazy, da.Array)
        assert_array_equal(lazy.compute(), plain.kneighbors(QUERIES)[1])
    assert_array_equal(ours.kneighbors()[1].compute(), plain.kneighbors()[1])
    assert (
        ours.radius_neighbors_graph(chunked(QUERIES, 20)) != plain.radius_neighbors_graph(QUERIES)
    ).nnz == 0


@pytest.mark.parametrize(
    ("make", "y"),
    [
        (partial(gs.KNeighborsClassifier, weights="distance"), Y),
        (gs.KNeighborsClassifier, Y.astype(str)),
        (gs.KNeighborsRegressor, np.c_[Y, -Y] / 3),
        (partial(gs.RadiusNeighborsClassifier, 1.0, outlier_label="most_frequent"), Y),
    ],
)
def test_predictions_with_sharded_targets(make, y):
    ours, plain = make().fit(chunked(X), chunked(y, 250)), make().fit(X, y)
    assert_array_equal(ours.predict(QUERIES), plain.predict(QUERIES))
    lazy = ours.predict(chunked(QUERIES, 20))
    assert lazy.dtype == plain.predict(QUERIES).dtype
    assert_array_equal(lazy.compute(), plain.predict(QUERIES))


def _only_in_parts(client_process, block):
    assert os.getpid() != client_process or block.size == 0
    return block


def test_workers_use_the_cpu_kernels_and_keep_the_rows(client):
    lazy = chunked(X).map_blocks(partial(_only_in_parts, os.getpid()), meta=X[:0])

    def compiled():
        from gpuscale._kernels import dispatch

        return {primitive for primitive, _ in dispatch._compiled}

    with gs.config_context(kernels="tuned"):
        found = gs.NearestNeighbors().fit(lazy).kneighbors(QUERIES)[1]
        gs.StandardScaler().fit(lazy)
    assert_array_equal(found, oracle.nearest(QUERIES, X, 5)[1])
    assert {"column_sums", "nearest_in_segments"} <= set().union(*client.run(compiled).values())
    with pytest.raises(TypeError, match="Dask arrays cannot be saved"):
        gs.save(gs.NearestNeighbors().fit(lazy), os.devnull)


def _die_once(fuse, block):
    if len(block) == ROWS[-1]:
        try:
            fuse.unlink()
        except FileNotFoundError:
            return block
        os._exit(1)
    return block


def test_a_worker_killed_midway(tmp_path):
    fuse = tmp_path / "fuse"
    lazy = chunked(X).map_blocks(partial(_die_once, fuse), meta=X[:0])
    fuse.touch()
    exact = [statistics.pvariance(column.tolist()) for column in X.T]
    assert_allclose(gs.StandardScaler().fit(lazy).var_, exact, rtol=1e-14)
    assert not fuse.exists()
    model = gs.NearestNeighbors().fit(lazy)
    fuse.touch()
    assert_array_equal(model.kneighbors(QUERIES)[1], oracle.nearest(QUERIES, X, 5)[1])
    assert not fuse.exists()
