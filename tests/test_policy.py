"""When kernels="auto" waits for a CPU kernel. No test here reads the clock."""

import io
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuscale as gs
from gpuscale._kernels import policy
from gpuscale._kernels.cpu import loader, precompile
from tests import oracle
from tests.fresh import as_a_new_process
from tests.processes import run

X, QUERIES = oracle.make("normal", 600, 40, 20)
CALLS = {
    "column_sums": lambda: gs.MinMaxScaler().fit(X).data_max_,
    "affine": lambda: gs.maxabs_scale(X),
    "normalize": lambda: gs.normalize(X),
    "order_statistics": lambda: gs.RobustScaler().fit(X).center_,
    "distances": lambda: gs.pairwise_distances(QUERIES, X),
    "screen": lambda: gs.knn(X, QUERIES, 3)[1],
    "screen, in a radius": lambda: gs.NearestNeighbors().fit(X).radius_neighbors_flat(QUERIES, 5.0)[1],
    "screen, with no portable one": lambda: gs.knn(X, QUERIES, 3, metric="hamming")[1],
    "sweep": lambda: gs.knn(X > 0, QUERIES > 0, 3, metric="hamming")[1],
}


def uses_kernel(primitive, call):
    with gs.record_kernels() as ran:
        call()
    return (primitive, "cpu") in ran


def make_the_job_take(monkeypatch, primitive, work, seconds):
    monkeypatch.setitem(
        policy.COSTS, primitive, policy.COSTS[primitive]._replace(portable_speed=work / seconds)
    )


def test_modest_jobs_on_a_cold_cache_import_no_compiler(tmp_path):
    code = """
import sys, numpy as np, gpuscale as gs
from sklearn.datasets import load_digits
X, y = load_digits(return_X_y=True)
gs.KNeighborsClassifier().fit(X, y).predict(X)
X = np.random.default_rng(0).random((20_000, 64))
gs.scale(X), gs.robust_scale(X), gs.normalize(X), gs.pairwise_distances(X[:20], X), gs.knn(X, X[:500], 5)
gs.NearestNeighbors().fit(X[:, :3]).kneighbors()
print("numba" in sys.modules)
"""
    assert run(code, NUMBA_CACHE_DIR=tmp_path) == "False\n"


@pytest.mark.parametrize("name", CALLS)
def test_a_loop_gets_its_kernel_once_it_has_paid_for_it(name):
    primitive, call = name.partition(",")[0], CALLS[name]
    wait = max(policy.PATIENCE_SECONDS, policy.START_SECONDS + policy.COSTS[primitive].compile_seconds)
    with as_a_new_process(seconds_a_call=wait / 9):
        before = call()
        used = [uses_kernel(primitive, call) for _ in range(12)]
        assert not any(used[:3]) and all(used[9:])
        assert_array_equal(call(), before)


def test_the_portable_paths_time_is_counted():
    code = """
import gpuscale as gs
from gpuscale._kernels import policy
gs.normalize([[1.0]])
with gs.config_context(kernels="portable"):
    gs.scale([[1.0]])
print(*(variant[0] for variant, account in policy._accounts.items() if account.spent > 0))
"""
    assert run(code) == "normalize\n"


@pytest.mark.parametrize(
    ("seconds", "on_disk", "used"),
    [(0.1, False, False), (0.1, True, False), (0.6, False, False), (0.6, True, True), (60, False, True)],
)
def test_one_job_waits_only_for_what_it_outweighs(monkeypatch, seconds, on_disk, used):
    with gs.config_context(kernels="tuned"):
        gs.normalize(X)  # so that there is something to load
    make_the_job_take(monkeypatch, "normalize", X.size, seconds)
    with as_a_new_process(on_disk=on_disk):
        assert uses_kernel("normalize", CALLS["normalize"]) == used
        assert uses_kernel("normalize", lambda: gs.normalize(X[:1])) == used


def test_a_job_in_many_pieces_counts_as_a_whole(monkeypatch):
    make_the_job_take(monkeypatch, "distances", len(QUERIES) * X.size, 30)
    with as_a_new_process(), gs.config_context(working_memory=0.005), gs.record_kernels() as ran:
        CALLS["distances"]()
    assert ran == [("distances", "cpu")] * len(QUERIES)


def test_a_short_job_does_not_queue_behind_another_threads_compile():
    with as_a_new_process(seconds_a_call=100), loader._lock:
        assert not any(uses_kernel("normalize", CALLS["normalize"]) for _ in range(3))


def test_code_for_another_processor_is_not_taken_as_leave_to_compile(tmp_path):
    code = """
import sys, numpy as np, gpuscale as gs
from gpuscale._kernels import policy
policy.COSTS["affine"] = policy.Cost(1.0, 1e9)  # worth loading, and never worth compiling
scaler = gs.MaxAbsScaler().fit([[2.0]])
with gs.config_context(kernels=sys.argv[1]), gs.record_kernels() as ran:
    print(scaler.transform([[3.0]]).item(), ran[0][1])
"""
    assert run(code, "tuned", NUMBA_CACHE_DIR=tmp_path) == "1.5 cpu\n"
    assert run(code, "auto", NUMBA_CACHE_DIR=tmp_path) == "1.5 cpu\n"
    assert run(code, "auto", NUMBA_CACHE_DIR=tmp_path, NUMBA_CPU_NAME="generic") == "1.5 portable\n"


@pytest.mark.parametrize(
    ("progress", "terminal", "on_disk", "said"),
    [
        ("auto", True, False, True),
        ("auto", False, False, False),
        ("auto", True, True, False),
        (False, True, False, False),
    ],
)
def test_a_compile_is_announced_on_a_terminal(monkeypatch, progress, terminal, on_disk, said):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(loader, "prepare", lambda variant, may_compile: may_compile or on_disk)
    with gs.config_context(progress=progress):
        policy.obtain(("screen", ()))
    assert ("compiling" in stream.getvalue()) == said


def test_nothing_is_left_to_compile_after_filling_the_cache():
    subprocess.run([sys.executable, "-m", "gpuscale", "--compile", "float32"], check=True)
    code = """
import numpy as np, gpuscale as gs
from numba.core import event
X = np.random.default_rng(0).random((900, 5), np.float32)
with gs.config_context(kernels="tuned"), event.install_recorder("numba:compile") as compiles:
    gs.robust_scale(X), gs.normalize(X), gs.StandardScaler().fit(X, sample_weight=X[:, 0])
    gs.pairwise_distances(X), gs.NearestNeighbors().fit(X).radius_neighbors()
print(len(compiles.buffer))
"""
    assert run(code) == "0\n"


def test_filling_the_cache_covers_what_integers_are_scaled_to():
    wanted = {("affine", (np.dtype("uint8"), result)) for result in ("float16", "float32", "float64")}
    assert wanted <= set(precompile.variants(["uint8", "float16"]))


def test_filling_a_cache_that_cannot_be_written_is_an_error(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "file"))
    monkeypatch.setattr(loader, "prepare", lambda variant, may_compile: True)
    with pytest.raises(RuntimeError, match="NUMBA_CACHE_DIR"):
        precompile.fill_cache()
