"""`ci/gpu` and its benchmarks, as far as they can run without a GPU."""

import os
import runpy
import subprocess
import sys
import zipfile
from importlib import import_module
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "ci/gpu"


@pytest.mark.parametrize(("name", "n_rows"), [("targets", 13), ("sweep", 5)])
def test_the_benchmarks_run_at_toy_sizes(fake, capsys, name, n_rows):
    pytest.importorskip("torch")
    bench = import_module("benchmarks.gpu.harness").Bench(fake, toy=True)
    import_module(f"benchmarks.gpu.{name}").run(bench)
    printed = capsys.readouterr()
    assert not bench.failures, printed.err
    assert len(printed.out.splitlines()) == 2 + n_rows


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
