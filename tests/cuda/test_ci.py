"""`ci/gpu` and its benchmarks, piece by piece. `ci/rehearse` runs the whole."""

import os
import runpy
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import numpy as np
import pytest

import gpuscale as gs
from benchmarks.gpu import floors, targets, training
from benchmarks.gpu.harness import Bench
from gpuscale._kernels.cuda.packing import pack
from gpuscale._kernels.cuda.rows import Rows
from gpuscale._kernels.metrics import Metric

SCRIPT = Path(__file__).parents[2] / "ci/gpu"


@pytest.mark.parametrize(("module", "n_rows"), [(targets, 13), (training, 10)])
def test_a_toy_run_gives_no_figure(cupy, capsys, module, n_rows):
    module.run(bench := Bench(cupy, toy=True))
    printed = capsys.readouterr()
    assert not bench.failures, printed.err
    results = [line.split("|")[-2] for line in printed.out.splitlines()[2:]]
    assert set(results) == {" ran "} and len(results) >= n_rows


def test_the_floors_leave_room_for_the_targets(capsys):
    """A share of the copy bandwidth leaves less by its terms, and there one pass is nearly all the work."""
    for _, goal, steps, seconds, _ in floors.targets():
        assert seconds is None or seconds / floors.floor(steps) >= (1.15 if "copy" in goal else 1.25)
    floors.main()
    assert capsys.readouterr().out.strip() in (SCRIPT.parents[1] / "docs/gpu.md").read_text()


@pytest.mark.parametrize(("n_rows", "p"), [(2000, 1), (40_000, 2)])
def test_the_floors_count_the_launches_of_a_search(cupy, emulator, n_rows, p):
    X = cupy.asarray(np.random.default_rng(0).standard_normal((n_rows, 12), "float32"))
    model = gs.NearestNeighbors(n_neighbors=32, p=p).fit(X)
    model.kneighbors(X[:4])
    with emulator.counting() as counted:
        model.kneighbors(X[:4])
    assert len(counted.launches) == sum(step.launches for step in floors.search(n_rows, 12, 4, p, k=32))


def test_one_query_is_credited_with_the_bytes_that_it_reads(cupy):
    rows = Rows(cupy.ones((1280, 100), np.float32), None)
    packed = pack(rows, cupy.zeros(100), 1.0, Metric.named("euclidean"), as_queries=False)
    assert floors.screened_bytes(1280, 100) == packed.halves.nbytes + packed.own.nbytes


def test_it_says_what_to_bring_before_anything_else(tmp_path):
    venv.create(tmp_path / "bare")
    for name in ("ci/gpu", "pyproject.toml"):  # as in a copy of the tree, there is no build/gpu-wheels
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(SCRIPT.parents[1] / name, tmp_path / name)
    command = [tmp_path / "bare/bin/python", tmp_path / "ci/gpu"]
    done = subprocess.run(command, capture_output=True, text=True, env={})
    to_install, to_bring = done.stderr.splitlines()
    assert done.returncode == 1 and not done.stdout
    assert "cupy, triton" in to_install and "array_api_compat" in to_bring and "build/gpu-wheels" in to_bring


def test_it_fails_where_it_finds_no_gpu():
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([sys.executable, SCRIPT], capture_output=True, text=True, env=environment)
    assert done.returncode == 1 and "no CUDA device" in done.stderr


def test_a_step_that_fails_or_hangs_does_not_hide_the_next(capfd):
    planned = [
        ("fails", 60, ["-c", "raise SystemExit(1)"]),
        ("hangs", 0, ["-c", "import time; time.sleep(600)"]),
        ("works", 60, ["-c", ""]),
    ]
    assert runpy.run_path(str(SCRIPT))["run_steps"](planned, None) == 1
    assert [line[:10].strip() for line in capfd.readouterr().out.splitlines()[-3:]] == [
        "FAILED",
        "TIMED OUT",
        "passed",
    ]


def test_only_missing_wheels_are_unpacked(tmp_path):
    for name in ("numpy", "not_installed"):
        with zipfile.ZipFile(tmp_path / f"{name}-1.0-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{name}.py", "")
    runpy.run_path(str(SCRIPT))["unpack_missing"](tmp_path, tmp_path / "target")
    assert [path.name for path in (tmp_path / "target").iterdir()] == ["not_installed.py"]
