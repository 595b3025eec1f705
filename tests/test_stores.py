"""Memory maps, Zarr and HDF5, and host data sent to a device, in blocks far smaller than the data."""

import pickle
from contextlib import ExitStack

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuscale as gs
from gpuscale._data import Storage, loans
from tests import oracle


@pytest.fixture(params=["memmap", "zarr", "hdf5"])
def store(request, tmp_path):
    budget = 0.015 if request.param == "memmap" else 0.1  # a memory map's blocks need no room to be decoded
    with ExitStack() as stack, gs.config_context(working_memory=budget):
        if request.param == "hdf5":
            file = stack.enter_context(pytest.importorskip("h5py").File(tmp_path / "data.h5", "w"))

        def make(name, values):
            if request.param == "memmap":
                stored = np.lib.format.open_memmap(tmp_path / name, "w+", values.dtype, values.shape)
            elif request.param == "zarr":
                stored = pytest.importorskip("zarr").create_array(
                    tmp_path / name, shape=values.shape, dtype=values.dtype, chunks=(500, 6)
                )
            else:
                stored = file.create_dataset(name, values.shape, values.dtype.newbyteorder())
            stored[...] = values
            return stored

        yield make


@pytest.fixture
def blocks_read(monkeypatch):
    sizes, load = [], Storage.load
    monkeypatch.setattr(
        Storage, "load", lambda *arguments: (block := load(*arguments), sizes.append(block.size))[0]
    )
    return sizes


@pytest.mark.parametrize("make", [gs.StandardScaler, gs.MinMaxScaler, gs.RobustScaler, gs.Normalizer])
def test_scalers(store, blocks_read, make):
    X, _ = oracle.make("heavy tails", 12_000, 0, 6, "float32")
    X[::7, 1], X[:, 2], X[:, 3] = np.nan, 4, np.nan
    stored, out = store("in", X), store("out", np.zeros(X.shape, np.float16))
    assert make().fit(stored).transform(stored, out=out) is out
    assert max(blocks_read) < X.size / 2
    passes = sum(blocks_read) / X.size
    assert 2 < passes <= 12 if make is gs.RobustScaler else passes == 2
    with gs.config_context(working_memory=None):
        assert_array_equal(out[...], make(dtype="float16").fit_transform(X))


@pytest.mark.parametrize("dtype", ["float64", "float32", "uint8"])
@pytest.mark.parametrize("kind", ["normal", "one outlier", "duplicates", "ties", "sorted", "tiny"])
def test_quantiles_are_exact_when_no_column_fits(kind, dtype):
    X = oracle.make(kind, 5001, 0, 3)[0]
    X = (abs(X) % 256 if dtype == "uint8" else X).astype(dtype)
    with gs.config_context(working_memory=0.015):
        scaler = gs.RobustScaler(quantile_range=(0.01, 99.99)).fit(X)
    low, median, high = np.quantile(X.astype(np.float64), [0.01 / 100, 0.5, 99.99 / 100], axis=0)
    assert_array_equal(scaler.center_, median)
    assert_array_equal(scaler.scale_, np.where(high > low, high - low, 1))


def test_search(store, blocks_read):
    X, queries = oracle.make("ties", 3000, 30, 6, "float32")
    y = np.arange(3000) % 7
    ours, plain = (gs.KNeighborsClassifier(9, copy=False).fit(rows, y) for rows in (store("rows", X), X))
    assert_array_equal(ours.kneighbors(queries), plain.kneighbors(queries))
    assert_array_equal(ours.predict(store("queries", queries)), plain.predict(queries))
    assert max(blocks_read) < X.size
    ours, plain = (
        gs.NearestNeighbors(radius=1, copy=False).fit(rows) for rows in (store("few", X[:2400]), X[:2400])
    )
    with gs.config_context(working_memory=0.09):
        for a, b in zip(
            ours.radius_neighbors_flat(queries, None, True),
            plain.radius_neighbors_flat(queries, None, True),
            strict=True,
        ):
            assert_array_equal(a, b)


def test_own_neighbours_of_a_store(store):
    X, _ = oracle.make("ties", 500, 0, 6)
    with gs.config_context(working_memory=0.02):
        assert_array_equal(gs.knn(store("rows", X), None, 1)[1], gs.knn(X, None, 1)[1])


@pytest.mark.backends(keep=lambda backend: backend.name == "strict-device" or backend.gpu)
def test_host_data_is_offloaded_in_blocks(backend):
    X, queries = oracle.make("normal", 4000, 9, 5, "float32")
    sent = []

    def offload(block):
        sent.append(block.size)
        return backend.array(block)

    with gs.config_context(offload=offload, working_memory=0.05):
        scaled, (_, rows) = gs.robust_scale(X), gs.knn(X, queries, 3)
    assert max(sent) < X.size / 2 and type(scaled) is type(rows) is np.ndarray
    assert_allclose(scaled, gs.robust_scale(X), rtol=0)
    assert_array_equal(rows, oracle.nearest(queries, X, 3)[1])


@pytest.fixture
def little_memory(monkeypatch):
    """So little that no store is copied."""
    monkeypatch.setattr(loans, "free_bytes", lambda _: 0)


def test_a_store_that_fits_is_copied(store, blocks_read):
    X, queries = oracle.make("normal", 3000, 9, 6)
    stored = store("rows", X)
    model = gs.NearestNeighbors().fit(stored)
    stored[...] = X[::-1] * 3
    blocks_read.clear()
    assert_array_equal(model.kneighbors(queries), gs.knn(X, queries, 5))
    assert_array_equal(pickle.loads(pickle.dumps(model)).kneighbors(queries), gs.knn(X, queries, 5))
    assert not blocks_read


@pytest.mark.backends(keep=lambda backend: backend.name in ("numpy", "numpy-cpu"))
@pytest.mark.parametrize("n_rows", [200, 3000], ids=["one block", "many"])
def test_a_larger_store_is_read_and_checked_by_each_search(backend, store, little_memory, n_rows):
    X, queries = oracle.make("normal", n_rows, 9, 6)
    stored = store("rows", X)
    model = gs.NearestNeighbors().fit(stored)
    model.kneighbors(queries)
    stored[...] = X = X[::-1] * 1e9  # far beyond the magnitude that the fit saw
    found = model.kneighbors(backend.array(queries * 1e9))
    assert_array_equal(list(map(backend.host, found)), gs.knn(X, queries * 1e9, 5))
    for value, message in [(np.nan, "NaN.*column 2"), (1e200, "beyond 1e")]:
        stored[n_rows - 1, 2] = value
        for search in (model.kneighbors, model.radius_neighbors):
            with pytest.raises(ValueError, match=message):
                search(queries)
    stored[...] = X * 1e-200
    with pytest.raises(ValueError, match="changed since the fit"):
        model.kneighbors(queries * 1e-200)


def test_a_store_that_was_resized_is_refused(little_memory):
    stored = pytest.importorskip("zarr").array(np.eye(8, 3))
    model = gs.NearestNeighbors().fit(stored)
    stored.resize((8, 5))
    with pytest.raises(ValueError, match=r"shape \(8, 3\) in fit, and now has \(8, 5\)"):
        model.kneighbors(np.eye(3))


def test_a_mapped_file_that_was_cut_short_is_refused(tmp_path, little_memory):
    np.save(tmp_path / "rows.npy", np.eye(9000, 3))
    model = gs.NearestNeighbors().fit(np.load(tmp_path / "rows.npy", mmap_mode="r"))
    np.save(tmp_path / "rows.npy", np.eye(3))
    with pytest.raises(ValueError, match="cut short"):
        model.kneighbors(np.eye(3))


class Rectilinear:
    """As a Zarr array whose chunks differ in size: it raises when asked for the one size."""

    def __init__(self, values):
        self._values, self.shape, self.dtype = values, values.shape, values.dtype

    def __getitem__(self, where):
        return self._values[where]

    @property
    def chunks(self):
        raise NotImplementedError


@pytest.fixture(params=["stand-in", "zarr"])
def rectilinear(request):
    X, queries = oracle.make("normal", 600, 9, 4)
    if request.param == "stand-in":
        yield Rectilinear(X), X, queries
        return
    zarr = pytest.importorskip("zarr", minversion="3.2")
    with zarr.config.set({"array.rectilinear_chunks": True}):
        stored = zarr.create_array({}, shape=X.shape, dtype=X.dtype, chunks=[[100, 200, 300], [1, 3]])
        stored[...] = X
        yield stored, X, queries


@pytest.mark.parametrize("copy", [True, False])
def test_rectilinear_chunks(rectilinear, copy):
    stored, X, queries = rectilinear
    with gs.config_context(working_memory=0.01):
        assert_array_equal(gs.minmax_scale(stored), gs.minmax_scale(X))
        model = gs.NearestNeighbors(copy=copy).fit(stored)
        assert_array_equal(model.kneighbors(queries), gs.knn(X, queries, 5))
        lazy = pytest.importorskip("dask.array").from_array(queries, 5)
        assert_array_equal(model.kneighbors(lazy)[1].compute(scheduler="sync"), gs.knn(X, queries, 5)[1])
