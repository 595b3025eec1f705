"""The launcher by itself, which is the first thing to try on a GPU."""

import numpy as np
import pytest
import triton
import triton.language as tl
from numpy.testing import assert_array_equal

from gpuscale._kernels.cuda import launcher


@triton.jit
def _echo(out, large, absent, unit, aligned, fraction, source, SIZE: tl.constexpr):
    at = out + tl.program_id(0) * SIZE + tl.arange(0, SIZE)
    tl.static_assert(absent is None)
    tl.store(at, large + unit + aligned + fraction + tl.load(source + tl.arange(0, SIZE)))


@pytest.mark.parametrize("offset", [0, 1])
def test_every_kind_of_argument_arrives(cupy, offset):
    out, source = cupy.zeros((3, 256)), np.arange(257, dtype=np.float32)
    scalars = -(2**40), None, launcher.Hinted(1), launcher.Hinted(32), 2.0**-10
    launcher.launch(_echo, 3, out, *scalars, cupy.asarray(source)[offset:], SIZE=256)
    assert_array_equal(out.get(), np.tile(33 - 2**40 + 2.0**-10 + offset + np.arange(256), (3, 1)))


@triton.jit
def _multiply(left, right, out):
    cells = tl.arange(0, 128)[:, None] * 128 + tl.arange(0, 128)[None, :]
    tl.store(out + cells, tl.dot(tl.load(left + cells), tl.load(right + cells)))


def test_a_tensor_core_product_with_large_shared_memory(cupy):
    left, right = np.random.default_rng(0).integers(-9, 9, (2, 128, 128)).astype(np.float16)
    out = cupy.zeros((128, 128), np.float32)
    launcher.launch(_multiply, 1, cupy.asarray(left), cupy.asarray(right), out, warps=8)
    assert_array_equal(out.get(), left.astype(float) @ right.astype(float))
