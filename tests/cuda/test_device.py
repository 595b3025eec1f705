"""Streams, graphs, devices, sizes and rounding. Some of these only a real GPU can show."""

from importlib.util import find_spec

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuscale as gs
from gpuscale._arrays.transfer import to_host
from gpuscale._kernels.cuda import launcher, packing
from gpuscale._kernels.cuda.bounds import gaps
from gpuscale._kernels.cuda.product import ProductBounder
from gpuscale._kernels.cuda.rows import Rows
from gpuscale._kernels.metrics import Metric
from tests import oracle
from tests.backends import has_gpu
from tests.cuda.helpers import on_host, thinned

needs_hardware = pytest.mark.skipif(not has_gpu(), reason="needs a real GPU")
X, QUERIES = oracle.make("normal", 5000, 256, 64, "float32")


@pytest.fixture
def torch(cupy):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this torch has no CUDA")
    return torch


@needs_hardware
def test_work_follows_the_current_cupy_stream(cupy):
    scaler, source = gs.StandardScaler().fit(X), cupy.asarray(QUERIES)
    scaler.transform(source)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        data, slow = cupy.zeros_like(source), cupy.ones(2**27)
        scaler.transform(data)  # so that the pool of this stream has room for an output
        for _ in range(100):  # on any other stream, the kernel would run before `data` is filled
            cupy.sin(slow, out=slow)
        data[...] = source
        found = scaler.transform(data)
        assert not stream.done, "transform waited for the stream"
        assert_array_equal(found.get(), on_host(scaler.transform, QUERIES))


def test_work_follows_the_current_torch_stream(torch):
    scaler, source = gs.StandardScaler().fit(X), torch.asarray(QUERIES, device="cuda")
    scaler.transform(source)
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        data, slow = torch.zeros_like(source), torch.ones(2**27, dtype=torch.float64, device="cuda")
        for _ in range(100):
            slow.sin_()
        found = scaler.transform(data.copy_(source))
        assert not stream.query(), "transform waited for the stream"
        assert_array_equal(to_host(found), on_host(scaler.transform, QUERIES))


@pytest.mark.parametrize("kind", [gs.StandardScaler, gs.Normalizer])
def test_a_cupy_graph_replays_transform(cupy, kind):
    scaler = kind().fit(X)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        data = cupy.zeros(QUERIES.shape, np.float32)
        scaler.transform(data)
        stream.begin_capture()
        found = scaler.transform(data)
        graph = stream.end_capture()
        data.set(QUERIES)
        graph.launch(stream)
        assert_array_equal(found.get(), on_host(scaler.transform, QUERIES))


def test_a_torch_graph_replays_transform_and_its_inverse(torch):
    scaler, data = gs.MinMaxScaler().fit(X), torch.zeros(QUERIES.shape, device="cuda")

    def there_and_back(values):
        return scaler.inverse_transform(scaler.transform(values))

    there_and_back(data)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        found = there_and_back(data)
    data.copy_(torch.asarray(QUERIES))
    graph.replay()
    assert_array_equal(to_host(found), on_host(there_and_back, QUERIES))


def test_a_torch_search_allocates_from_torch(cupy, torch):
    before = cupy.get_default_memory_pool().total_bytes()
    rows = gs.knn(torch.asarray(X, device="cuda"), torch.asarray(QUERIES, device="cuda"), 5)[1]
    assert cupy.get_default_memory_pool().total_bytes() == before
    assert_array_equal(to_host(rows), on_host(gs.knn, X, QUERIES, 5)[1])


def test_record_stream_protects_a_search_result(torch):
    """Its memory must not be handed out again while another stream still reads it."""
    rows = gs.knn(torch.asarray(X, device="cuda"), torch.asarray(QUERIES, device="cuda"), 5)[1]
    address, slow = rows.data_ptr(), torch.ones(2**27, dtype=torch.float64, device="cuda")
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        for _ in range(100):
            slow.sin_()
    rows.record_stream(stream)
    del rows
    fresh = [torch.empty((len(QUERIES), 5), dtype=torch.int64, device="cuda") for _ in range(200)]
    assert not stream.query() and address not in [each.data_ptr() for each in fresh]


@pytest.mark.skipif(not find_spec("jax"), reason="jax not installed")
def test_jax_arrays_reach_the_kernels(cupy):
    import jax.numpy as jnp

    data = jnp.asarray(X)
    if data.device.platform != "gpu":
        pytest.skip("this JAX has no CUDA")
    with gs.record_kernels() as ran:
        rows = gs.knn(data, jnp.asarray(QUERIES), 5)[1]
    assert {family for _, family in ran} == {"cuda"} and rows.device == data.device
    assert_array_equal(rows, on_host(gs.knn, X, QUERIES, 5)[1])


def test_a_device_that_is_not_current(cupy, second_device):
    with second_device:
        data, queries = cupy.asarray(X), cupy.asarray(QUERIES)
    rows = gs.knn(gs.normalize(data), queries, 5)[1]
    assert rows.device.id == 1 and cupy.cuda.Device().id == 0
    assert_array_equal(rows.get(), on_host(lambda: gs.knn(gs.normalize(X), QUERIES, 5))[1])


@needs_hardware
def test_more_than_2_to_the_31_elements(cupy):
    if cupy.cuda.Device().mem_info[0] < 16 * 2**30:
        pytest.skip("under 16 GiB free")
    n_rows = 2**25 + 77
    data = cupy.zeros((n_rows, 64), np.uint8)
    data[:, 0] = cupy.arange(n_rows) % 251
    data[-1, 1:] = 200
    scaler = gs.MinMaxScaler(dtype="float16").fit(data)
    assert_array_equal(scaler.data_max_, [250] + [200] * 63)
    assert_array_equal(scaler.transform(data)[-2:, 1:].get(), [[0] * 63, [1] * 63])
    assert_allclose(gs.StandardScaler().fit(data).mean_[1:], 200 / n_rows, rtol=1e-12)
    assert gs.RobustScaler().fit(data).center_[0] == np.median(np.arange(n_rows) % 251)
    distances, rows = gs.NearestNeighbors(n_neighbors=1).fit(data).kneighbors(data[-1:])
    assert (distances.item(), rows.item()) == (0, n_rows - 1)


@needs_hardware
@pytest.mark.parametrize("n_features", [16, 128, 4096])
@pytest.mark.parametrize("n_queries", [16, 128])
def test_tensor_cores_round_within_the_allowance(cupy, n_features, n_queries):
    """Positive float16 values lose nothing in packing, and make every truncation err one way."""
    rng = np.random.default_rng(0)
    shape = (128, n_features)
    rows, queries = (rng.uniform(1, 2, shape) * 2.0 ** rng.integers(-6, 7, shape) for _ in range(2))
    rows, queries = rows.astype(np.float16), queries[:n_queries].astype(np.float16)
    metric = Metric.named("inner_product")
    bounder = ProductBounder(Rows(cupy.asarray(np.repeat(rows, 16, axis=0)), None), metric, 128.0)
    bounder._packed.weights.fill(0)  # which leaves the bare products
    values, _, scale, *_ = bounder.bounds(Rows(cupy.asarray(queries), None), 16)
    rows, queries = rows.astype(float), queries.astype(float)
    errors = abs(values.get().astype(float) * -scale - queries @ rows.T)
    sizes = np.outer(np.linalg.norm(queries, axis=1), np.linalg.norm(rows, axis=1))
    share = (errors / sizes).max() / packing.accumulation_error(n_features)
    print(f"sm_{launcher.device_of(values).architecture} uses {share:.1%} of the allowance")
    assert share < 1


@pytest.mark.parametrize("kind", thinned(oracle.KINDS))
def test_bounds_hold_on_full_tiles(cupy, kind):
    rows, queries = oracle.make(kind, 3000, 200, 128, "float32")
    metric = Metric.named("euclidean")
    bounder = ProductBounder(Rows(cupy.asarray(rows), None), metric, float(abs(rows).max()))
    found = bounder.bounds(Rows(cupy.asarray(queries), None), 16)
    assert (gaps(found, rows, queries, metric) >= 0).all()


@pytest.mark.parametrize(
    ("kind", "metric", "n_features"),
    thinned([(kind, "euclidean", 48) for kind in oracle.KINDS])
    + thinned([("normal", metric, 24) for metric in oracle.METRICS[1:]])
    + [("normal", "euclidean", n_features) for n_features in (3, 200)],
)
def test_neighbours_are_those_of_the_host(cupy, kind, metric, n_features):
    rows, queries = oracle.make(kind, *((100_000, 150) if has_gpu() else (4000, 40)), n_features, "float32")
    model = gs.NearestNeighbors(n_neighbors=10, metric=metric)
    found = model.fit(cupy.asarray(rows)).kneighbors(cupy.asarray(queries))
    expected = on_host(lambda: model.fit(rows).kneighbors(queries[::10]))
    for on_device, known in zip(found, expected, strict=True):
        assert_array_equal(on_device.get()[::10], known)
