"""A kernel that cannot be built, loaded or launched, or that answers wrongly, costs only speed."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuscale as gs
from gpuscale._kernels import dispatch
from gpuscale._kernels.contracts import KernelError
from gpuscale._kernels.cuda import launcher
from tests import oracle
from tests.cuda.helpers import on_host

X, QUERIES = oracle.make("normal", 400, 4, 12, "float32")
_INVALID_IMAGE, _OUT_OF_RESOURCES = 200, 701  # CUDA's error codes


def break_kernel(monkeypatch, name, how):
    import cupy

    build, run = launcher.build, launcher.Device.run

    def refusing_build(variant, *rest):
        if variant.name == name:
            raise KernelError(f"cannot compile {name}")
        return build(variant, *rest)

    class RefusingModule:
        def load(self, cubin):
            raise cupy.cuda.driver.CUDADriverError(_INVALID_IMAGE)

    def faulty_run(device, variant, programs, values):
        if variant.name == name and how == "launch":
            raise cupy.cuda.driver.CUDADriverError(_OUT_OF_RESOURCES)
        arrays = [each for each in values if isinstance(each, cupy.ndarray) and variant.name == name]
        before = [each.get().tobytes() for each in arrays]
        run(device, variant, programs, values)
        for each, held in zip(arrays, before, strict=True):
            if each.get().tobytes() != held:  # it writes zeros in place of its answer
                each.fill(0)

    monkeypatch.setattr(dispatch, "_failures", set())
    if how == "build":
        monkeypatch.setattr(launcher, "build", refusing_build)
    elif how == "load":
        monkeypatch.setattr(cupy.cuda, "Module", RefusingModule)
    else:
        monkeypatch.setattr(launcher.Device, "run", faulty_run)


def search(metric):
    return lambda to: gs.NearestNeighbors(n_neighbors=2, metric=metric).fit(to(X)).kneighbors(to(QUERIES))[1]


def normalize(to):
    return gs.Normalizer().transform(to(QUERIES))


@pytest.mark.parametrize(
    ("name", "how", "call"),
    [
        ("_normalize", "build", normalize),
        ("_normalize", "load", normalize),
        ("_normalize", "launch", normalize),
        ("_normalize", "answer", normalize),
        ("_affine", "answer", lambda to: gs.minmax_scale(to(QUERIES))),
        ("_column_sums", "answer", lambda to: gs.minmax_scale(to(QUERIES))),
        ("_count_digits", "answer", lambda to: gs.robust_scale(to(QUERIES))),
        ("_distances", "answer", lambda to: gs.pairwise_distances(to(QUERIES))),
        ("_pack", "build", search("euclidean")),
        ("_product_bounds", "answer", search("euclidean")),
        ("_difference_bounds", "answer", search("manhattan")),
        ("_choose", "answer", search("manhattan")),
        ("_row_bounds", "answer", search("euclidean")),
        ("_answer", "answer", search("euclidean")),
        ("_order", "answer", search("hamming")),
        (
            "_winners",
            "answer",
            lambda to: gs.KNeighborsClassifier().fit(to(X), X[:, 0] > 0).predict(to(QUERIES)),
        ),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_broken_kernel_warns_once_and_the_answer_is_still_right(cupy, fresh, monkeypatch, name, how, call):
    break_kernel(monkeypatch, name, how)
    with pytest.raises(KernelError):
        call(cupy.asarray)
    with gs.config_context(kernels="auto"), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = [call(cupy.asarray).get() for _ in range(2)]
    cause = {
        "build": "cannot compile",
        "load": "INVALID_IMAGE",
        "launch": "RESOURCES",
        "answer": "wrong answer",
    }
    assert len(caught) == 1 and cause[how] in str(caught[0].message)
    assert_array_equal(found, [on_host(lambda: call(np.asarray))] * 2)
