"""The layers import downwards only, and every example in the docs runs."""

import ast
import doctest
import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LAYERS = [
    *("_config", "_progress", "_arrays", "_inputs", "_kernels", "_ops", "_blocks", "_estimator"),
    *("_scalers _neighbors", "_selection _explore", "_io", "torch plot __init__", "__main__"),
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names.split()}
SOURCES = sorted((ROOT / "gpuscale").rglob("*.py"))


def test_imports_point_downwards():
    upward = []
    for path in SOURCES:
        parts = path.relative_to(ROOT / "gpuscale").with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts):
                targets = [node.module.split(".")[0]] if node.module else [alias.name for alias in node.names]
                upward += [
                    (parts, name) for name in targets if name != parts[0] and LEVEL[name] >= LEVEL[parts[0]]
                ]
    assert not upward


@pytest.mark.parametrize(
    "path", [path for path in SOURCES if ">>> " in path.read_text()], ids=lambda path: path.stem
)
def test_docstring_examples(path):
    module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
    result = doctest.testmod(module)
    assert result.attempted and not result.failed


PAGES = [
    page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```python" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_in_the_docs(page, tmp_path, monkeypatch):
    """A page's examples share their names. One that follows a "needs" comment runs only where that is met."""
    from tests.backends import has_gpu

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    names = {"__name__": "example"}
    for needs, code in re.findall(
        r"(?:<!-- needs (.*?) -->\n)?```python\n(.*?)```", page.read_text(), re.DOTALL
    ):
        example = compile(code, page.name, "exec")
        needs = needs or ("a GPU" if re.search(r"cupy|cuda", code) else "")
        if not needs or (needs == "a GPU" and has_gpu()):
            exec(example, names)


def test_the_benchmarks_run_at_toy_size(tmp_path):
    from benchmarks.case import load_cases
    from benchmarks.chart import HEADLINES

    assert HEADLINES.keys() <= load_cases().keys()
    rows = "MinMax fit_transform, 1,000,000 x 64 C|hamming|radius predict"
    command = [sys.executable, "-m", "benchmarks", rows, "--toy", "--chart", tmp_path / "chart.png"]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert len(re.findall(r"^\| (scalers|neighbors): ", printed, re.MULTILINE)) == 3
    assert (tmp_path / "chart.png").exists()
