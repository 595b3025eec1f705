"""Storage and metrics each have one home, so that adding one touches only the files that the docs name."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuscale as gs
from gpuscale._arrays.functions import ordered_sum
from gpuscale._kernels import metrics
from tests import oracle

PACKAGE = Path(gs.__file__).parent


def files_that_match(pattern):
    sources = PACKAGE.rglob("*.py")
    return {path.relative_to(PACKAGE).as_posix() for path in sources if re.search(pattern, path.read_text())}


def test_only_the_lowest_layers_ask_where_data_lies():
    asking = files_that_match(r"\b(is_dask|is_store|is_sparse|issparse)\(")
    assert asking and not {
        name for name in asking if not name.startswith(("_arrays", "_inputs", "_data", "_io"))
    }


def test_only_the_kernels_lists_compare_a_metrics_name():
    assert files_that_match(r"\.name (not )?in (sparse\.)?FORMULAS")
    assert not files_that_match(r"""metric\.name (==|!=|in|not in) ["(]""")


@dataclass(frozen=True)
class Quartic(metrics.Metric, listed=False):
    name = "quartic"

    def between(self, a, b):
        squares = (a - b) * (a - b)
        return ordered_sum(squares * squares)


def test_a_new_metric_needs_only_its_class(backend, monkeypatch):
    """No kernel lists it, so none may take it for a formula that it knows."""
    monkeypatch.setitem(metrics.KINDS, "quartic", Quartic)
    X, queries = oracle.make("normal", 400, 8, 5)
    expected = ((queries[:, None] - X) ** 4).sum(axis=2)
    rows, asked = backend.array(X), backend.array(queries)
    assert_allclose(backend.host(gs.pairwise_distances(asked, rows, "quartic")), expected, rtol=1e-14)
    assert_array_equal(backend.host(gs.knn(rows, asked, 3, metric="quartic")[1]), expected.argsort()[:, :3])


def test_a_formula_that_is_listed_but_not_written_fails_on_the_cpu(monkeypatch):
    from gpuscale._kernels.cpu import distances, rows

    for module in (rows, distances):
        monkeypatch.setattr(module, "FORMULAS", (*rows.FORMULAS, "quartic"))
    for dtype in ("float32", "float64"):
        assert np.isnan(distances.distances(np.eye(3), np.eye(3), Quartic(), None, dtype)).all()


@pytest.mark.backends(keep=lambda backend: backend.name == "cupy-cuda")
def test_a_formula_that_is_listed_but_not_written_fails_on_cuda(backend, monkeypatch):
    from gpuscale._kernels.contracts import KernelError
    from gpuscale._kernels.cuda import distances

    monkeypatch.setitem(distances.FORMULAS, "quartic", "quartic")
    with pytest.raises(KernelError, match="cannot compile"):
        distances.distances(backend.array(np.eye(3)), backend.array(np.eye(3)), Quartic())
