"""Each recipe in docs/recipes.md gives what the other library does with its own search."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
from numpy.testing import assert_array_equal
from sklearn.cluster import DBSCAN

ROOT = Path(__file__).parent.parent
SETUP, *RECIPES = re.findall(r"```python\n(.*?)```", (ROOT / "docs/recipes.md").read_text(), re.DOTALL)

# UMAP and scanpy compile for a minute. So they run as plain Python, in a process of their own, and UMAP's
# layout is cut short. gpuscale's kernels cannot run that way.
UNCOMPILED = """
import functools, umap
gs.set_config(kernels="portable")
umap.UMAP = functools.partial(umap.UMAP, n_epochs=3)
"""
GRAPH_CHECKS = """
assert embedding.shape == (178, 2) and np.isfinite(embedding).all()
assert abs(mapper.graph_ - umap.UMAP(n_neighbors=15).fit(X).graph_).max() < 1e-4
other = umap.UMAP(n_neighbors=15, precomputed_knn=gs.knn(X, X, 15, metric="l1")[::-1]).fit(X)
assert abs(mapper.graph_ - other.graph_).max() > 0.1, "UMAP ignored the neighbours that it was given"
own = sc.pp.neighbors(sc.AnnData(X), n_neighbors=15, use_rep="X", copy=True)
assert abs(cells.obsp["connectivities"] - own.obsp["connectivities"]).max() < 1e-4
"""


@pytest.mark.skipif(not (find_spec("umap") and find_spec("scanpy")), reason="needs umap-learn and scanpy")
def test_umap_and_scanpy():
    script = "\n".join([SETUP, UNCOMPILED, *RECIPES[:2], GRAPH_CHECKS])
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr[-3000:]


def follow(position):
    names = {}
    exec(SETUP + RECIPES[position], names)
    return SimpleNamespace(**names)


def test_smote():
    smote = pytest.importorskip("imblearn.over_sampling").SMOTE(random_state=0)
    made = follow(2)
    assert_array_equal(made.X_balanced, smote.fit_resample(made.X, made.y)[0])


def test_dbscan():
    made = follow(3)
    assert_array_equal(made.clusters, DBSCAN(eps=2.2).fit_predict(made.X))
    assert made.clusters.max() > 0


def test_near_duplicates():
    made = follow(4)
    assert_array_equal(made.distinct, made.X)
    assert len(RECIPES) == 5, "a new recipe needs a test"
