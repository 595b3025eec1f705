"""The demo and a real search, on CuPy arrays."""

import sys
from contextlib import nullcontext

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import load_digits

import gpuscale as gs
from benchmarks import data
from gpuscale.__main__ import main
from tests.backends import FULL
from tests.cuda.helpers import on_host


def demo(monkeypatch, capsys, *arguments):
    monkeypatch.setattr(sys, "argv", ["gpuscale", *arguments])
    with gs.config_context(), gs.record_kernels() as ran:
        main()
    return capsys.readouterr().out, {family for _, family in ran}


@pytest.mark.parametrize(("kernels", "family"), [("portable", "portable"), ("tuned", "cuda")])
def test_the_demo_prints_the_wine_table(monkeypatch, capsys, kernels, family):
    printed, families = demo(monkeypatch, capsys, "--backend", "cupy", "--kernels", kernels)
    assert "unscaled       40 (74%)    43 (80%)\n  standard       53 (98%)   54 (100%)" in printed
    assert family in families and families <= {family, "portable"}
    expected, _ = demo(monkeypatch, capsys, "--kernels", "portable")
    assert printed.partition("Wine:")[2] == expected.partition("Wine:")[2]


def fashion():
    if not data.FASHION.exists() and not FULL:
        pytest.skip("Debian's dataset-fashion-mnist is not installed")
    return data.fashion_mnist("train", "images")[:3000], data.fashion_mnist("t10k", "images")[:50]


def digits():
    images = load_digits().data.astype(np.uint8)
    return images[50:], images[:50]


@pytest.mark.parametrize("images", [fashion, digits])
@pytest.mark.parametrize(("kernels", "family"), [("portable", "portable"), ("tuned", "cuda")])
def test_images_get_the_neighbours_that_they_get_on_the_cpu(cupy, images, kernels, family):
    rows, queries = images()
    with gs.config_context(kernels=kernels), gs.record_kernels() as ran:
        found = gs.knn(cupy.asarray(rows), cupy.asarray(queries), 10)
    assert ("search", family) in ran
    for each, known in zip(found, on_host(gs.knn, rows, queries, 10), strict=True):
        assert_array_equal(each.get(), known)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("backwards", [False, True])
def test_the_order_of_blocks_and_warps_changes_nothing(cupy, emulator, metric, backwards):
    def scale_and_search(rows, queries):
        for scaler in (gs.RobustScaler(), gs.MinMaxScaler(), gs.Normalizer()):
            rows, queries = scaler.fit_transform(rows), scaler.transform(queries)
        return gs.knn(rows, queries, 3, metric=metric)

    with emulator.backwards() if backwards else nullcontext():
        found = scale_and_search(*map(cupy.asarray, digits()))
    for each, known in zip(found, on_host(scale_and_search, *digits()), strict=True):
        assert_array_equal(each.get(), known)
