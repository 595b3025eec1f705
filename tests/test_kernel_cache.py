"""The machine code on disk: never stale, never mixed up, and never needed."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import gpuscale as gs
from tests.processes import run

PACKAGE = Path(gs.__file__).parent
# Prints 3.0, 1.0 and whether anything was compiled.
SCALE = """
import sys, numpy as np, gpuscale as gs
from numba.core import event
scaler = gs.MaxAbsScaler(dtype="float64").fit([[1.0]])
with gs.config_context(kernels="tuned"), event.install_recorder("numba:compile") as compiles:
    for dtype in sys.argv[1:] or ["float64"]:
        print(*scaler.transform(np.array([[3], [1]], dtype)).ravel(), end=" ")
print("compiled" if compiles.buffer else "loaded")
"""


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("filled")
    assert run(SCALE, NUMBA_CACHE_DIR=folder) == "3.0 1.0 compiled\n"
    return folder


@pytest.fixture
def installed(tmp_path):
    """A folder with a copy of the package. A process that starts there imports the copy."""
    shutil.copytree(PACKAGE, tmp_path / "site/gpuscale", ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path / "site"


# An upgrade that changes no kernel's own file.
UPGRADE = """
with open("gpuscale/_kernels/cpu/pointers.py", "a") as source:
    source.write("# A newer release.\\n")
"""


def test_a_change_to_a_file_that_a_kernel_calls_into_is_compiled(installed):
    assert run(SCALE, cwd=installed, NUMBA_CACHE_DIR="") == "3.0 1.0 compiled\n"
    assert run(SCALE, cwd=installed, NUMBA_CACHE_DIR="") == "3.0 1.0 loaded\n"
    run(UPGRADE, cwd=installed)
    assert run(SCALE, cwd=installed, NUMBA_CACHE_DIR="") == "3.0 1.0 compiled\n"


def test_a_process_that_is_upgraded_while_it_runs_stores_nothing(installed, tmp_path):
    code = "import gpuscale\n" + UPGRADE + SCALE
    assert run(code, cwd=installed, NUMBA_CACHE_DIR=tmp_path / "cache") == "3.0 1.0 compiled\n"
    assert not files_in(tmp_path / "cache")


def test_the_key_covers_every_file_that_the_kernels_import():
    from gpuscale._kernels.cpu import cache

    code = """
import importlib, pkgutil, sys, types
sys.modules["gpuscale"] = bare = types.ModuleType("gpuscale")  # skips __init__, which imports everything
bare.__path__ = [sys.argv[1]]
for found in pkgutil.walk_packages([sys.argv[1] + "/_kernels/cpu"], "gpuscale._kernels.cpu."):
    importlib.import_module(found.name)
print(*(module.__file__ for name, module in sys.modules.items() if name.startswith("gpuscale.")), sep="\\n")
"""
    imported = set(map(Path, run(code, PACKAGE).splitlines()))
    assert PACKAGE / "_kernels/cpu/simd.py" in imported
    assert imported <= {path for pattern in cache.SOURCES for path in PACKAGE.glob(pattern)}


def test_two_processes_that_compile_at_once_keep_their_dtypes_apart(tmp_path):
    # Each moves its first file into place only when both are ready to. Then one writes its first file
    # last, and the other its second.
    in_step = """
import os, sys, time
from pathlib import Path
replace, moves, flags = os.replace, [], Path(os.environ["FLAGS"])
me, other = ("int64", "float64") if sys.argv[1] == "int64" else ("float64", "int64")

def wait_for(flag):
    while not ((flags / flag).exists() or (flags / f"{other} ended").exists()):
        time.sleep(0.01)

def replace_in_step(source, target):
    moves.append(target)
    (flags / f"{me} before {len(moves)}").touch()
    if len(moves) == 1:
        wait_for(f"{other} before {1 if me == 'int64' else 2}")
    elif me == "int64":
        wait_for(f"{other} ended")
    replace(source, target)

import atexit, numba, gpuscale
atexit.register((flags / f"{me} ended").touch)
os.replace = replace_in_step
"""
    places = {"NUMBA_CACHE_DIR": tmp_path / "cache", "FLAGS": tmp_path}
    with ThreadPoolExecutor(2) as pool:
        printed = list(pool.map(lambda dtype: run(in_step + SCALE, dtype, **places), ["int64", "float64"]))
    assert printed == ["3.0 1.0 compiled\n"] * 2
    assert run(SCALE, "float64", "int64", **places) == "3.0 1.0 3.0 1.0 loaded\n"


DAMAGE = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "one bit": lambda content: content[:999] + bytes([content[999] ^ 1]) + content[1000:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_a_miss_and_is_replaced(filled, tmp_path, damage):
    folder = shutil.copytree(filled, tmp_path / "cache")
    for path in files_in(folder):
        if len(content := path.read_bytes()) > 1000:
            path.write_bytes(DAMAGE[damage](content))
    assert run(SCALE, NUMBA_CACHE_DIR=folder) == "3.0 1.0 compiled\n"
    assert run(SCALE, NUMBA_CACHE_DIR=folder) == "3.0 1.0 loaded\n"


def test_a_full_disk_costs_only_the_cache(tmp_path):
    pytest.importorskip("resource")
    full = "import gpuscale, numba, resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))"
    assert run(full + SCALE, NUMBA_CACHE_DIR=tmp_path, PYTHONDONTWRITEBYTECODE=1) == "3.0 1.0 compiled\n"
    assert all(path.stat().st_size < 4096 for path in files_in(tmp_path))  # no half-written file is left


def test_a_package_that_cannot_be_written_to_uses_the_users_cache(installed, tmp_path):
    (installed / "gpuscale/_kernels/cpu/__pycache__").touch()  # even root cannot make a folder here
    places = {"cwd": installed, "NUMBA_CACHE_DIR": "", "XDG_CACHE_HOME": tmp_path / "user"}
    assert run(SCALE, **places) == "3.0 1.0 compiled\n"
    assert run(SCALE, **places) == "3.0 1.0 loaded\n"
    assert files_in(tmp_path / "user")
