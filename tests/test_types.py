"""What a type checker makes of a user's script."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

import gpuscale as gs
from gpuscale import _types
from gpuscale._config import Settings
from gpuscale._io.values import CLASSES
from gpuscale._scalers.names import SCALERS


@pytest.fixture(scope="module")
def mypy(tmp_path_factory):
    """Checks a script in an empty project. mypy takes what is on PYTHONPATH for an installed package."""
    pytest.importorskip("mypy")
    site, project = tmp_path_factory.mktemp("site"), tmp_path_factory.mktemp("project")
    shutil.copytree(Path(gs.__file__).parent, site / "gpuscale", ignore=shutil.ignore_patterns("__pycache__"))

    def check(script):
        (project / "script.py").write_text(script)
        # Under --strict, an ignore comment with no such error to ignore is an error itself.
        command = [sys.executable, "-m", "mypy", "--strict", "--config-file=", "script.py"]
        environment = os.environ | {"PYTHONPATH": str(site)}
        run = subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True)
        assert run.returncode == 0, run.stdout + run.stderr

    return check


@pytest.mark.parametrize(("name", "needs"), [("plain", []), ("libraries", ["jax", "polars", "torch"])])
def test_mistakes_are_refused_and_all_else_passes(name, needs, mypy):
    for library in needs:
        pytest.importorskip(library)
    mypy((Path(__file__).parent / "typed" / f"{name}.py").read_text())


def test_every_public_attribute_is_known(mypy):
    """The inherited ones are declared by hand, in _bases.pyi."""
    lines = ["import gpuscale as gs"]
    for name, kind in CLASSES.items():
        model = kind().fit([[row % 7, row] for row in range(20)], [0, 1] * 10)
        public = [each for each in dir(model) if each[0] != "_" and hasattr(model, each)]
        lines += [f"gs.{name}().{each}" for each in public] + [f"{name}: gs.{name} = gs.load('model')"]
    mypy("\n".join(lines))


def test_the_literals_list_what_is_accepted():
    assert set(get_args(_types.ScalerName)) == set(SCALERS)
    assert Settings.__annotations__.keys() == gs.get_config().keys()
