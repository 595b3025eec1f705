"""Lending torch's CUDA tensors to CuPy, as far as a torch without CUDA can show it.

The tensors here are CPU tensors that lie in the emulator's memory and claim to be on a GPU. So this tests
our side of the exchange. test_device.py tests torch's, on hardware.
"""

import warnings
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuscale as gs
from gpuscale._arrays import cuda, cuda_setup
from gpuscale._arrays.workspace import Workspace
from gpuscale._scalers import tensors
from tests import oracle
from tests.cuda.emulator.memory import view
from tests.cuda.helpers import on_host, python_calls

torch = pytest.importorskip("torch")
X, QUERIES = oracle.make("normal", 400, 8, 12, "float32")
GPU = torch.device("cuda", 0)


class OnGpu(torch.Tensor):
    is_cuda, device = True, GPU

    def __dlpack__(self, **options):
        import cupy

        storage = self.untyped_storage()
        memory = cupy.cuda.UnownedMemory(storage.data_ptr(), storage.nbytes(), self, 0)
        start = cupy.cuda.MemoryPointer(memory, self.data_ptr() - storage.data_ptr())
        strides = [stride * self.itemsize for stride in self.stride()]
        return cupy.ndarray(self.shape, self.numpy().dtype, start, strides).__dlpack__(**options)


@pytest.fixture
def allocated(cupy, emulator, without, monkeypatch):
    """The tensors that torch's allocator has made."""
    made, on_cpu = [], torch.empty

    def empty(*shape, dtype=None, device=None):
        like = on_cpu(*shape, dtype=dtype)
        if device != GPU or like.nbytes == 0:
            return like.as_subclass(OnGpu) if device == GPU else like
        address = emulator.install().memory.allocate(like.nbytes, 0)
        made.append(torch.from_numpy(view(address, like.numpy().dtype, like.shape)).as_subclass(OnGpu))
        return made[-1]

    unused = {name: {"all": {"current": 0}} for name in ("reserved_bytes", "active_bytes")}
    monkeypatch.setattr(torch, "empty", empty)
    monkeypatch.setattr(
        cuda, "empty_like", lambda x, name: empty(x.shape, dtype=getattr(torch, name), device=GPU)
    )
    monkeypatch.setattr(torch.version, "cuda", "12.8")
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: SimpleNamespace(cuda_stream=0))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (2**30, 2**30))
    monkeypatch.setattr(torch.cuda, "memory_stats_as_nested_dict", lambda device: unused)
    return made


def upload(values):
    values = torch.from_numpy(values)
    return torch.empty(values.shape, dtype=values.dtype, device=GPU).copy_(values)


def is_torchs_own(tensor, allocated):
    """The very storage that torch made, and not another one around the same memory, as DLPack gives."""
    return any(tensor.untyped_storage() is each.untyped_storage() for each in allocated)


@pytest.mark.parametrize(
    "call",
    [
        lambda rows, asked: gs.knn(rows, asked, 3),
        lambda rows, asked: [
            gs.pairwise_distances(asked, rows),
            gs.StandardScaler().fit(rows).transform(asked),
        ],
        lambda rows, asked: [gs.KNeighborsRegressor(3).fit(rows, X[:, 0]).predict(asked)],
        lambda rows, asked: gs.NearestNeighbors(radius=4.0).fit(rows).radius_neighbors_flat(asked),
    ],
)
def test_results_are_tensors_that_torch_owns(allocated, call):
    with gs.record_kernels() as ran:
        found = call(upload(X), upload(QUERIES))
    assert {family for primitive, family in ran if primitive != "column_sums"} == {"cuda"}
    for each, known in zip(found, on_host(call, X, QUERIES), strict=True):
        assert is_torchs_own(each, allocated)
        assert_array_equal(each.numpy(), known)


def test_a_repeated_transform_lends_nothing(allocated, monkeypatch):
    monkeypatch.setattr(tensors, "is_plain", lambda X: True)  # a subclass is not
    monkeypatch.setattr(OnGpu, "is_cpu", False, raising=False)
    scaler = gs.StandardScaler().fit(X)
    scaler.transform(upload(X[:9]))
    lent = python_calls(scaler.transform, upload(X[:8]))
    monkeypatch.delattr(cuda, "lend")
    repeated = python_calls(scaler.transform, upload(QUERIES))
    assert repeated <= 32 < lent / 3
    found = scaler.transform(upload(QUERIES))
    assert is_torchs_own(found, allocated)
    assert_array_equal(found.numpy(), on_host(scaler.transform, QUERIES))


@pytest.mark.parametrize("part", [np.s_[1:, ::2], np.s_[::-1], np.s_[2, 3, ...]], ids=str)
def test_any_view_is_handed_back_whole(allocated, part):
    with Workspace(upload(X)) as space:
        found = [space.export(each[part]) for each in (space.array, space.array.copy())]
    for each in found:
        assert is_torchs_own(each, allocated)
        assert_array_equal(each.numpy(), X[part])


def warnings_of_lending(tensor):
    with warnings.catch_warnings(record=True, action="always") as caught:
        for _ in range(2):
            with Workspace(tensor) as space:
                assert isinstance(space.array, torch.Tensor)
    return [str(each.message) for each in caught]


@pytest.mark.parametrize(
    ("absent", "cause"), [(["cupy", "triton"], "CuPy and Triton are"), (["triton"], "Triton is")]
)
def test_without_the_extra_it_says_once_what_to_install(allocated, without, absent, cause):
    without(*absent)
    with gs.config_context(kernels="portable"):
        assert warnings_of_lending(upload(X)) == []
    [message] = warnings_of_lending(upload(X))
    assert f"{cause} not installed" in message and 'pip install "cupy-cuda12x[ctk]" triton' in message


def test_a_cupy_that_cannot_run_costs_only_speed(allocated, monkeypatch):
    def fail(x):
        raise RuntimeError('Failure finding "libnvrtc.so"')

    monkeypatch.setitem(cuda_setup.LIBRARIES, "NVRTC", fail)
    [message] = warnings_of_lending(upload(X))
    assert "NVRTC" in message and "pip install" in message


def test_another_makers_gpu_gets_no_advice(allocated, without, monkeypatch):
    without("cupy")
    monkeypatch.setattr(torch.version, "cuda", None)
    assert warnings_of_lending(upload(X)) == []


def test_zeros_with_no_memory_get_some_before_a_kernel_reads_them(allocated, monkeypatch):
    zeros = torch._efficientzerotensor(X.shape).as_subclass(OnGpu)
    monkeypatch.setattr(OnGpu, "clone", lambda self: upload(np.zeros_like(X)), raising=False)
    scaler = gs.StandardScaler().fit(X)
    scaler.transform(upload(X))  # so that there is a launch to repeat
    assert zeros.data_ptr() == 0
    assert_array_equal(np.asarray(scaler.transform(zeros).as_subclass(torch.Tensor)), scaler.transform(0 * X))
