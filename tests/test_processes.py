"""Threads, forks, interrupts, progress bars, memory, and what gets imported."""

import io
import multiprocessing
import os
import pickle
import platform
import signal
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_limits

import gpuscale as gs
from gpuscale import _progress
from gpuscale._kernels.cpu import threads
from tests import oracle
from tests.processes import needs_fork, needs_signals, run


@pytest.fixture(scope="module")
def searched():
    X, queries = oracle.make("normal", 20_000, 400, 24, "float32")
    with gs.config_context(kernels="tuned"):
        model = gs.NearestNeighbors().fit(X)
        return model, queries, model.kneighbors(queries)[1]


def tuned_rows(model, queries):
    with gs.config_context(kernels="tuned"):
        return model.kneighbors(queries)[1]


def test_several_threads_share_a_model(searched):
    model, queries, rows = searched
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(lambda start: tuned_rows(model, queries[start::8]) - rows[start::8], range(8)):
            assert not found.any()


def test_threadpoolctl_limits_the_threads(monkeypatch):
    monkeypatch.setattr(threads, "_cores", lambda: 8)
    for limit in (1, 3):
        with threadpool_limits(limit):
            assert threads.count() == limit
            with gs.config_context(threads=2):
                assert threads.count() == 2


def test_a_list_in_omp_num_threads_limits_the_threads():
    assert (
        run("from gpuscale._kernels.cpu import threads; print(threads.count())", OMP_NUM_THREADS="1,1")
        == "1\n"
    )


def test_settings_stay_in_their_thread():
    with gs.config_context(kernels="portable"), ThreadPoolExecutor(1) as pool:
        assert pool.submit(gs.get_config).result()["kernels"] == "auto"


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_search(searched):
    model, queries, rows = searched
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_array_equal(tuned_rows(model, queries), rows)
    )
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


@needs_signals
def test_an_interrupt_stops_the_search_between_jobs(searched, monkeypatch):
    from gpuscale._kernels.cpu import screen

    model, queries, rows = searched
    search, calls = screen.search, []

    def interrupted(address):
        if not calls:
            os.kill(os.getpid(), signal.SIGINT)
        calls.append(address)
        return search(address)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt), gs.config_context(threads=2):
        patch.setattr(screen, "search", interrupted)
        tuned_rows(model, np.tile(queries, (100, 1)))
    assert len(calls) < 10
    assert_array_equal(tuned_rows(model, queries), rows)


@pytest.mark.parametrize(
    ("setting", "terminal", "slow", "shown"),
    [
        ("auto", True, True, True),
        ("auto", False, True, False),
        ("auto", True, False, False),
        (False, True, True, False),
        (True, False, False, True),
    ],
)
def test_progress(searched, monkeypatch, setting, terminal, slow, shown):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(_progress, "_QUIET_SECONDS", 0 if slow else np.inf)
    with gs.config_context(progress=setting, working_memory=0.05):
        searched[0].kneighbors(searched[1])
    assert ("400/400" in stream.getvalue()) == shown


def peak_mib(call):
    call()  # compiling allocates too
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kernels", ["portable", "tuned"])
def test_memory_stays_in_the_budget(kernels):
    X = np.random.default_rng(0).integers(256, size=(120_000, 128), dtype=np.uint8)  # 117 MiB as float64
    with gs.config_context(kernels=kernels, working_memory=8):
        assert peak_mib(lambda: gs.StandardScaler().fit(X)) < 8
        assert peak_mib(lambda: gs.RobustScaler().fit(X)) < 8
        scaler = gs.StandardScaler(dtype="float16").fit(X)
        assert peak_mib(lambda: scaler.transform(X)) < 8 + X.size * 2 / 2**20
        model = gs.NearestNeighbors().fit(X[:40_000])
        assert peak_mib(lambda: model.kneighbors(X[:600])) < 8


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators have other habits")
def test_a_new_process_reuses_the_memory_of_its_tiles(monkeypatch):
    monkeypatch.delenv("MALLOC_TRIM_THRESHOLD_", raising=False)  # starting a Dask cluster leaves this set
    code = """
import resource, numpy as np, gpuscale as gs
gs.set_config(kernels="portable")
X = np.ones((2000, 64), np.float32)
before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
gs.pairwise_distances(X[:200], X)
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""
    assert int(run(code)) < 20_000  # pages; faulting in every tile anew takes over 100,000


def test_small_input_imports_no_compiler_and_no_other_backend():
    code = """
import sys, gpuscale as gs
from sklearn.datasets import load_wine
gs.KNeighborsClassifierCV().fit(*load_wine(return_X_y=True))
heavy = {"numba", "torch", "jax", "cupy", "triton", "dask", "matplotlib", "ml_dtypes"}
print(sorted(heavy & sys.modules.keys()))
"""
    assert run(code) == "[]\n"


def test_a_pickle_opens_where_its_backend_is_absent(tmp_path):
    import torch
    from sklearn.pipeline import make_pipeline

    X = torch.tensor([[0.0], [1.0], [9.0]], dtype=torch.bfloat16)
    with gs.config_context(kernels="portable"):
        model = make_pipeline(gs.StandardScaler(), gs.KNeighborsClassifier(1)).fit(X, torch.tensor([4, 4, 7]))
        model.predict(X)
    (tmp_path / "model").write_bytes(pickle.dumps(model))
    code = "import sys, pickle; m = pickle.load(open(sys.argv[1], 'rb'))\n"
    code += "print(m.predict([[8]]), 'torch' in sys.modules)"
    assert run(code, tmp_path / "model") == "[7] False\n"


@pytest.mark.parametrize("backend_name", ["numpy", "torch"])
def test_the_demo(tmp_path, backend_name):
    command = [
        sys.executable,
        "-m",
        "gpuscale",
        "--backend",
        backend_name,
        "--plot",
        tmp_path / "regions.png",
    ]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "40 (74%)" in printed and "53 (98%)" in printed and "proline makes up 99.8%" in printed
    assert (tmp_path / "regions.png").read_bytes().startswith(b"\x89PNG")


def test_bfloat16_works_before_anything_has_imported_it(tmp_path):
    gs.save(gs.NearestNeighbors(1).fit(np.array([[0], [4]], "bfloat16")), tmp_path / "model")
    start = "import sys, numpy as np, gpuscale as gs; "
    assert run(start + "print(gs.load(sys.argv[1]).kneighbors([[3]])[1])", tmp_path / "model") == "[[1]]\n"
    scale = (
        "gs.set_config(kernels='tuned'); print(gs.scale(np.ones((9, 2))[:, ::-1], dtype='bfloat16').dtype)"
    )
    assert run(start + scale) == "bfloat16\n"
