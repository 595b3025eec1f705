"""Whatever happens to the compiler, the call gets its answer."""

import platform

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuscale as gs
from tests import oracle
from tests.processes import needs_fork, needs_signals, run

START = """
import os, signal, sys, threading, time, warnings, numpy as np, gpuscale as gs
scaler = gs.MaxAbsScaler().fit([[2.0]])

def tuned(dtype="float64"):
    with gs.config_context(kernels="tuned"), gs.record_kernels() as ran:
        return scaler.transform(np.array([[3]], dtype)).item(), ran[0][1]

def press_ctrl_c():
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(0.2)
"""

BREAKAGES = {
    "no Numba": "sys.modules['numba'] = None",
    "no JIT": "os.environ['NUMBA_DISABLE_JIT'] = '1'",
    "no LLVM": "import numba, llvmlite.binding; llvmlite.binding.parse_assembly = None",
}


@pytest.mark.parametrize("breakage", BREAKAGES)
def test_a_broken_compiler_costs_one_warning(tmp_path, breakage):
    code = """
from gpuscale._kernels import policy
policy.COSTS = dict.fromkeys(policy.COSTS, policy.Cost(1.0, 0.0))  # every job is long
X = np.tile([[0.0], [4.0]], (50, 1))
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for _ in range(2):
        print(gs.scale(X)[1].item(), gs.knn(X, X[:5] + 1, 1)[0].max(), end=" ")
print([each.category.__name__ for each in caught], "portable" in str(caught[0].message))
try:
    tuned()
except RuntimeError as error:
    print(type(error).__name__)
"""
    printed = run(START + BREAKAGES[breakage] + code, NUMBA_CACHE_DIR=tmp_path)
    assert printed == "1.0 1.0 1.0 1.0 ['RuntimeWarning'] True\nKernelError\n"


ROWS = oracle.make("normal", 700, 0, 20)[0]
# For each primitive: one of its kernels, and a call that needs it.
KERNELS = {
    "column_sums": ("statistics._add_up", lambda: gs.MinMaxScaler().fit(ROWS).data_max_),
    "affine": ("affine._map", lambda: gs.maxabs_scale(ROWS)),
    "normalize": ("norms._normalize", lambda: gs.normalize(ROWS)),
    "order_statistics": ("selection._gather", lambda: gs.RobustScaler().fit(ROWS).center_),
    "distances": ("distances._fill", lambda: gs.pairwise_distances(ROWS[:9], ROWS)),
    "screen": ("screen._sort_each", lambda: gs.knn(ROWS, ROWS[:9], 3)[1]),
}


@pytest.mark.parametrize("primitive", KERNELS)
def test_a_kernel_that_answers_wrongly_is_not_used(monkeypatch, primitive):
    from gpuscale._kernels import policy
    from gpuscale._kernels.cpu import loader

    name, call = KERNELS[primitive]
    with gs.config_context(kernels="portable"):
        expected = call()
    monkeypatch.setattr(f"gpuscale._kernels.cpu.{name}", lambda *arguments: None)
    monkeypatch.setattr(loader, "_verdicts", {})
    monkeypatch.setitem(policy.COSTS, primitive, policy.Cost(1.0, 0.0))
    with pytest.warns(RuntimeWarning, match=f"{primitive} kernel gave a wrong answer"):
        assert_array_equal(call(), expected)
    with gs.config_context(kernels="tuned"), pytest.raises(RuntimeError, match="wrong answer"):
        call()


@needs_fork
@pytest.mark.parametrize("compiling", ["tuned", "lambda: numba.njit(lambda: 1)()"], ids=["ours", "another"])
def test_a_fork_while_another_thread_compiles(tmp_path, compiling):
    code = f"""
import numba
from numba.core import event
started = threading.Event()

class Slowly(event.Listener):
    def on_start(self, _):
        if not started.is_set():
            started.set()
            time.sleep(0.5)

    def on_end(self, _):
        pass

event.register("numba:compile", Slowly())
threading.Thread(target={compiling}).start()
started.wait()
if os.fork() == 0:
    signal.alarm(120)
    print(*tuned("float32"), flush=True)
    os._exit(0)
print(os.wait()[1])
"""
    assert run(START + code, NUMBA_CACHE_DIR=tmp_path) == "1.5 cpu\n0\n"


MOMENTS = {
    "importing": """
class Finder:
    def find_spec(self, name, *_):
        if name == "numba.core.boxing" and not pressed:
            pressed.append(press_ctrl_c())

sys.meta_path.insert(0, Finder())
""",
    "generating code": """
from numba.core.codegen import CPUCodeLibrary
hook = CPUCodeLibrary._object_compiled_hook.__func__

def interrupted_hook(cls, module, code):  # LLVM calls this through ctypes, which drops exceptions
    if "_map" in module.name and not pressed:
        pressed.append(1)
        press_ctrl_c()
    hook(cls, module, code)

from numba.core.registry import cpu_target
cpu_target.target_context.codegen()._engine.set_object_cache(
    lambda *given: interrupted_hook(CPUCodeLibrary, *given), CPUCodeLibrary._object_getbuffer_hook
)
""",
}


@needs_signals
@pytest.mark.parametrize("moment", MOMENTS)
def test_ctrl_c_stops_the_call_and_no_later_one(tmp_path, moment):
    code = """
try:
    tuned()
except KeyboardInterrupt:
    print("stopped", *tuned())
"""
    printed = run(START + "pressed = []" + MOMENTS[moment] + code, NUMBA_CACHE_DIR=tmp_path)
    assert printed == "stopped 1.5 cpu\n"


def test_a_slow_metric_is_cut_into_short_jobs(monkeypatch):
    """Ctrl-C is seen between jobs."""
    from gpuscale._kernels.cpu import screen

    X, sizes = np.zeros((200_000, 128), np.uint8), []

    def noted(plan, chunk, *rest):
        sizes.append(chunk.stop - chunk.start)
        raise KeyboardInterrupt

    with gs.config_context(kernels="tuned", threads=1):
        model = gs.NearestNeighbors(p=1.5).fit(X)
        monkeypatch.setattr(screen.Plan, "job", noted)
        with pytest.raises(KeyboardInterrupt):
            model.kneighbors(X[:500])
    assert sizes[0] * X.size < 5e7  # powers: a fraction of a second


def test_no_call_finds_half_of_its_kernels_missing():
    code = """
X = np.random.default_rng(0).random((3000, 20))
frozen = np.ones(6000)[::2]
frozen.flags.writeable = False
gs.set_config(kernels="tuned")
gs.NearestNeighbors().fit(X), gs.knn(X[:99]), gs.pairwise_distances(X[:9]), gs.normalize(X)
gs.RobustScaler().fit_transform(X.T), gs.StandardScaler().fit(X, sample_weight=np.ones(3000))
from numba.core import event
with event.install_recorder("numba:compiler_lock") as waits:
    for rows in (X, X[:5], X[::-2], np.asfortranarray(X)):
        model = gs.NearestNeighbors(np.int32(2), metric="cosine").fit(rows)
        model.kneighbors(), model.radius_neighbors(X[:3], 0.1, sort_results=np.True_)
        gs.pairwise_distances(rows[:9].astype("float32"), metric="hamming")
        gs.RobustScaler().fit_transform(rows), gs.normalize(rows, "l1")
        gs.MinMaxScaler((0, 2), clip=True).fit_transform(rows)
        gs.StandardScaler().fit(rows, sample_weight=frozen[: len(rows)])
print(len(waits.buffer))
"""
    assert run(START + code) == "0\n"


def test_a_thread_that_outlives_the_main_one_gets_its_answer():
    code = """
def late():
    threading.main_thread().join()
    with gs.config_context(threads=2):
        print(gs.knn(np.arange(2e6)[:, None], [[7.0]], 1)[1].item())

threading.Thread(target=late).start()
"""
    assert run(START + code) == "7\n"


# The features that select each width, and a processor that has no others.
def test_the_target_is_llvms_and_not_the_systems():
    """They differ when Python for x86 runs on an ARM system."""
    if platform.machine() not in ("x86_64", "AMD64"):
        pytest.skip("this is no x86 processor")
    code = "import platform, numba; platform.machine = lambda: 'ARM64'\n"
    code += "from gpuscale._kernels.cpu import jit; print(jit.HAS_FLOAT16)"
    assert run(code, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="") == "False\n"
