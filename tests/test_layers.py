"""Layers that learn during training: updates, checkpoints, ranks and export."""

import copy
import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuscale as gs
from tests.processes import loopback

torch = pytest.importorskip("torch")

ROWS = 101325 + 300 * np.random.default_rng(0).standard_normal((64, 3))
X = torch.tensor(ROWS)
OPTIONS = {
    "StandardScaler": {"ddof": 1},
    "MinMaxScaler": {"feature_range": (-1, 2), "clip": True},
    "MaxAbsScaler": {"clip": True},
}
every_kind = pytest.mark.parametrize("kind", OPTIONS)
on_torch = pytest.mark.backends(keep=lambda backend: backend.name.startswith("torch"))


def trained(kind, batches, **options):
    layer = getattr(gs.torch, kind)(3, **OPTIONS[kind] | options).to(batches[0].device)
    for batch in batches:
        layer.update(batch)
    return layer


def through_a_file(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def assert_same_state(layer, other):
    torch.testing.assert_close(layer.state_dict(), other.state_dict(), rtol=0, atol=0)


@on_torch
@every_kind
def test_updates_give_the_fit_on_all_the_data(backend, kind):
    data, fitted = backend.array(ROWS), getattr(gs, kind)(**OPTIONS[kind]).fit(ROWS)
    layer = trained(kind, [data[0], data[:0], data[1:10], data[10:].reshape(6, 9, 3)])
    assert_allclose(backend.host(layer(data * 1.001)), fitted.transform(ROWS * 1.001), atol=1e-12)
    assert torch.equal(layer(data[5]), layer(data)[5])
    assert_allclose(backend.host(layer.inverse(layer(data))), ROWS, rtol=1e-15)
    scaler = layer.to_scaler()
    assert scaler.get_params() == fitted.get_params() and scaler.n_samples_seen_ == 64
    assert_allclose(scaler.partial_fit(ROWS[:9]).scale_, fitted.partial_fit(ROWS[:9]).scale_, rtol=1e-13)


def test_images_of_integers():
    images = torch.arange(72, dtype=torch.uint8).reshape(2, 3, 4, 3)
    layer = trained("StandardScaler", images.split(1), feature_axis=1, dtype=torch.bfloat16)
    expected = gs.scale(images, feature_axis=1, ddof=1, dtype="bfloat16")
    assert torch.equal(layer(images), expected) and layer(images).dtype == torch.bfloat16


def test_a_layer_that_has_seen_nothing_changes_nothing():
    layer = gs.torch.StandardScaler(3)
    assert torch.equal(layer(X), X) and layer(X[:0]).shape == (0, 3)
    assert not torch.equal(layer.update(X)(X), X)
    assert_same_state(layer.reset_running_stats(), gs.torch.StandardScaler(3))
    with pytest.raises(ValueError, match="no statistics"):
        layer.to_scaler()


@every_kind
def test_nothing_reads_a_value_on_a_device(kind):
    """A tensor on the meta device has none, so any wait for the host would fail."""
    batch = X.to("meta").requires_grad_()
    layer = trained(kind, [batch, batch])
    layer(batch).sum().backward()
    assert batch.grad.shape == X.shape
    layer.to_empty(device="cpu").reset_running_stats()
    assert_same_state(layer.update(X), trained(kind, [X]))


@every_kind
@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_a_checkpoint_resumes_exactly_in_a_fresh_model(kind, device):
    batches = X.split(7)
    with torch.device(device):
        fresh = torch.nn.Sequential(getattr(gs.torch, kind)(3))  # its options come with the checkpoint
    saved = torch.nn.Sequential(trained(kind, batches[:4])).half().state_dict()
    fresh.load_state_dict(through_a_file(saved), assign=device == "meta")
    for batch in batches[4:]:
        fresh[0].update(batch)
    assert_same_state(fresh[0], whole := trained(kind, batches))
    assert torch.equal(fresh(X * 1.01), whole(X * 1.01))


@every_kind
def test_as_module_goes_on_from_the_fit(kind):
    scaler = getattr(gs, kind)(**OPTIONS[kind]).fit(ROWS[:30])
    made, fresh = gs.torch.as_module(scaler), getattr(gs.torch, kind)(3)
    assert type(made) is type(fresh)
    fresh.load_state_dict(made.state_dict())
    assert_array_equal(fresh(X), scaler.transform(ROWS))
    assert_allclose(fresh.update(X[30:])(X), scaler.fit_transform(ROWS), atol=1e-12)


def test_a_fit_that_no_table_holds_becomes_a_fixed_layer():
    layer = gs.torch.as_module(gs.StandardScaler().fit(ROWS * 1e200))
    assert type(layer) is gs.torch.ScalerModule
    assert_allclose(layer(X * 1e200), gs.scale(ROWS), atol=1e-12)


def test_a_checkpoint_without_statistics_maps_but_cannot_be_added_to():
    model = torch.nn.Sequential(gs.torch.MinMaxScaler(2, (-1, 1), clip=True))
    model.load_state_dict(torch.load(Path(__file__).parent / "saved/0.1.0/layers.pt"))
    again = gs.torch.MinMaxScaler(2)
    again.load_state_dict(model[0].state_dict())
    for layer in (model[0], again):
        assert layer(torch.tensor([[1.0, 50.0]])).tolist() == [[-0.5, 1]]
        with pytest.raises(ValueError, match="no fit to add to"):
            layer.update(torch.ones(2))


def test_layers_pickled_by_the_first_release_load():
    """MinMaxScaler((-1, 1), clip=True) on [[0, 10], [4, 30]], an l1 norm, and a division by 0.5."""
    model = torch.load(Path(__file__).parent / "saved/0.1.0/pickled-layers.pt", weights_only=False)
    for each in (model, copy.deepcopy(model).half()):
        assert each(torch.tensor([[1.0, 50.0]], dtype=torch.float64)).tolist() == [[-2 / 3, 4 / 3]]
    assert model.state_dict()["0.target"].tolist() == [-1, 1]


@pytest.mark.parametrize(
    ("batch", "error", "message"),
    [
        (torch.ones((2, 4)), ValueError, "4 features, but the layer is expecting 3"),
        (torch.tensor(1.0), ValueError, "out of range"),
        (torch.tensor([[1, torch.inf, 1]]), ValueError, "infinity"),
        (ROWS, TypeError, "not ndarray"),
        (X.to_sparse(), TypeError, "sparse_coo"),
        (X * 1j, TypeError, "complex128"),
    ],
)
def test_a_bad_batch_is_refused_and_loses_nothing(batch, error, message):
    layer = trained("StandardScaler", [X])
    with pytest.raises(error, match=message):
        layer.update(batch)
    assert_same_state(layer, trained("StandardScaler", [X]))


def test_bad_layers_are_refused():
    with pytest.raises(ValueError, match="num_features"):
        gs.torch.StandardScaler(0)
    with pytest.raises(ValueError, match="smaller than maximum"):
        gs.torch.MinMaxScaler(3, (1, 0))
    layer = trained("StandardScaler", [X])
    with pytest.raises(ValueError, match="takes no sparse input"):
        layer(X.to_sparse_csr())
    layer.spread = torch.ones(2, dtype=torch.float64)
    with pytest.raises(ValueError, match=r"contiguous float64 of shape \(3,\)"):
        layer.update(X)


class Policy(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale, self.linear = gs.torch.StandardScaler(3), torch.nn.Linear(3, 1)

    def forward(self, batch):
        if self.training:
            self.scale.update(batch)
        return self.linear(self.scale(batch))


def test_an_update_compiles_into_one_graph():
    torch.compiler.reset()
    eager = Policy()
    compiled = torch.compile(other := copy.deepcopy(eager), fullgraph=True, backend="aot_eager")
    poisoned = X[:32].float().index_fill(0, torch.tensor([3]), torch.inf)
    for batch in X.float().split(32):
        torch.testing.assert_close(compiled(batch), eager(batch))
        compiled(poisoned)
    assert other.scale.refused == 2
    torch.testing.assert_close(other.scale.spread, eager.scale.spread, rtol=1e-13, atol=0)


def _rank(rank, folder):
    distributed = torch.distributed
    distributed.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    shared = gs.StandardScaler().fit(np.split(ROWS, [10])[rank])
    lopsided = gs.MinMaxScaler().fit(ROWS) if rank else gs.MinMaxScaler()
    for name, scaler in (("shared", shared), ("lopsided", lopsided)):
        gs.save(gs.torch.all_reduce(scaler), folder / f"{name}{rank}")

    policy, batches = Policy(), X.float().split(8)
    if rank == 0:  # it alone loads the checkpoint
        policy.scale.load_state_dict(gs.torch.StandardScaler(3).update(X[:16].float()).state_dict())
    model = torch.nn.parallel.DistributedDataParallel(policy)
    for step, batch in enumerate(batches[2 + rank :: 2]):
        model(batch).sum().backward()
        if step != 1:
            gs.torch.all_reduce(model)
    torch.save(
        (gs.torch.all_reduce(policy).scale.state_dict(), policy.linear.weight.grad), folder / f"{rank}"
    )

    with pytest.raises(ValueError, match="started from different statistics"):
        gs.torch.all_reduce(gs.torch.as_module(gs.StandardScaler().fit(ROWS[rank::2])))
    with pytest.raises(ValueError, match="different numbers of features"):
        gs.torch.all_reduce(gs.torch.StandardScaler(1 + rank))
    distributed.destroy_process_group()


def test_two_processes_count_each_batch_once(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", loopback())
    torch.multiprocessing.spawn(_rank, (tmp_path,), nprocs=2)
    first, second = (gs.load(tmp_path / f"shared{rank}") for rank in (0, 1))
    assert_array_equal(first.scale_, second.scale_)
    assert_allclose(first.scale_, ROWS.std(axis=0), rtol=1e-14)
    assert_array_equal(gs.load(tmp_path / "lopsided0").data_max_, ROWS.max(axis=0))

    first, second = (torch.load(tmp_path / f"{rank}") for rank in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert first[0]["moments"][0].tolist() == [64] * 3
    assert_allclose(first[0]["spread"], X.float().numpy().std(axis=0, dtype=float), rtol=1e-13)


FITTED = {
    "standard": gs.StandardScaler(feature_axis=1),
    "minmax": gs.MinMaxScaler((-1, 2), clip=True, feature_axis=1),
    **{norm: gs.Normalizer(norm, feature_axis=1) for norm in ("l1", "l2", "max")},
}


@pytest.mark.parametrize("name", FITTED)
def test_float32_layers_keep_the_digits(name):
    series = (X.reshape(16, 4, 3).mT + 1e7).float()  # a float32 centre would be off by 0.002 deviations
    layer = gs.torch.as_module(copy.deepcopy(FITTED[name]).fit(series[:8]))
    narrow = gs.torch.in_float32(layer)
    assert all(buffer.dtype == torch.float32 for buffer in narrow.buffers())
    series[-1, 0, 0], series[-2] = torch.nan, series[-2] * (1e25 if name[0] == "l" else 1)
    torch.testing.assert_close(narrow(series), layer(series), rtol=0, atol=1e-6, equal_nan=True)
    if name in ("standard", "minmax"):
        torch.testing.assert_close(narrow.inverse(layer(series[:8])), series[:8], rtol=2**-23, atol=0)


def test_what_float32_cannot_hold_is_refused():
    with pytest.raises(ValueError, match="beyond the range of float32"):
        gs.torch.in_float32(gs.torch.as_module(gs.StandardScaler.from_stats(1e39, 1)))


@pytest.mark.parametrize("narrow", [False, True])
def test_onnx_export(narrow):
    onnx, runtime, _ = map(pytest.importorskip, ("onnx", "onnxruntime", "onnxscript"))
    layers = trained("MinMaxScaler", [X[:20]]), gs.torch.as_module(gs.Normalizer()), Policy()
    model, batch = torch.nn.Sequential(*layers).eval(), X.float()
    exported = gs.torch.in_float32(model) if narrow else model
    program = torch.onnx.export(exported, (batch[:4],), dynamic_shapes=[{0: "batch"}], verbose=False)
    graph = onnx.shape_inference.infer_shapes(program.model_proto).graph
    types = {each.type.tensor_type.elem_type for each in graph.value_info}
    types |= {each.data_type for each in graph.initializer}
    assert (onnx.TensorProto.DOUBLE in types) != narrow and onnx.TensorProto.FLOAT in types
    session = runtime.InferenceSession(program.model_proto.SerializeToString())
    (found,) = session.run(None, {session.get_inputs()[0].name: batch.numpy()})
    assert_allclose(found, model(batch).detach(), atol=1e-6)


def test_the_optional_modules_load_on_first_use():
    code = """
import sys, gpuscale as gs
assert not {"torch", "matplotlib", "gpuscale.plot"} & sys.modules.keys() and not hasattr(gs, "jax")
assert gs.torch.as_module and gs.plot is sys.modules["gpuscale.plot"]
"""
    pytest.importorskip("matplotlib")
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parent.parent, check=True)


def test_all_that_update_writes_stays_at_its_address():
    """A CUDA graph that has captured `update` would otherwise write to memory that was freed."""
    layer = gs.torch.StandardScaler(3)
    before = [layer._own, layer.refused, *layer.buffers()]
    layer.update(torch.ones(2, 3)).load_state_dict(layer.state_dict())
    after = [layer.reset_running_stats()._own, layer.refused, *layer.buffers()]
    assert [each.data_ptr() for each in after] == [each.data_ptr() for each in before]
