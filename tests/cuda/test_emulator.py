"""The emulator computes what NumPy does, and catches the faults that are planted here."""

import numpy as np
import pytest
import triton
import triton.language as tl
from numpy.testing import assert_allclose, assert_array_equal

from gpuscale._kernels.cuda import launcher
from tests.cuda.emulator.driver import Fault

pytestmark = pytest.mark.usefixtures("emulator")


def kernel(body):
    """A kernel in PTX. It has an array's address in %array, and its thread's element of that in %own."""
    import cupy

    module = cupy.cuda.Module()
    module.load(
        f"""
        .extern .shared .align 4 .b8 dynamic[];
        .visible .entry planted(.param .u64 array) {{
            .reg .b64 %array, %own; .reg .b32 %thread, %r<4>; .reg .pred %p;
            ld.param.u64 %array, [array];
            mov.u32 %thread, %tid.x;
            mad.wide.u32 %own, %thread, 4, %array;
            {body}
        }}""".encode()
    )
    return module.get_function("planted")


def run(body, array, threads=64, blocks=1, shared=256):
    kernel(body)((blocks,), (threads,), (array,), shared)
    return array.get()


@triton.jit
def _touch_four(X, out, ACCESS: tl.constexpr):
    at = X + tl.arange(0, 4)
    if ACCESS == "load":
        tl.store(out + tl.arange(0, 4), tl.load(at))
    elif ACCESS == "store":
        tl.store(at, 0)
    else:
        tl.atomic_add(at, 1)


@pytest.mark.parametrize("access", ["load", "store", "atomic"])
@pytest.mark.parametrize("length", [4, 128, 5000])
def test_an_overrun_of_one_element_is_caught(cupy, access, length):
    X, out = cupy.zeros(length, np.int32), cupy.zeros(4, np.int32)
    launcher.launch(_touch_four, 1, X[-4:], out, ACCESS=access)
    with pytest.raises(Fault, match="out of bounds"):
        launcher.launch(_touch_four, 1, X[-3:], out, ACCESS=access)


@triton.jit
def _copy_from(X, start, out):
    tl.store(out + tl.arange(0, 512), tl.load(X + start + tl.arange(0, 512)))


def test_a_misaligned_load_is_caught(cupy):
    X, out, start = cupy.arange(600, dtype=np.float32), cupy.zeros(512, np.float32), launcher.Hinted(2)
    launcher.launch(_copy_from, 1, X, start, out)
    assert_array_equal(out.get(), np.arange(2, 514))
    start.kind = ("i64", 16)  # an untrue hint, which makes the compiler load four values at once
    with pytest.raises(Fault, match=r"misaligned address.*ld\.global\.v4"):
        launcher.launch(_copy_from, 1, X, start, out)


# Two warps swap their thread numbers through shared memory, and then clear it.
SWAP = """
    shl.b32 %r0, %thread, 2;  xor.b32 %r1, %r0, 128;
    st.shared.u32 [%r0], %thread;  {}
    ld.shared.u32 %r2, [%r1];  {}
    st.shared.u32 [%r0], 99;
    st.global.u32 [%own], %r2;
"""


@pytest.mark.parametrize("missing", [0, 1], ids=["before the read", "before the next write"])
@pytest.mark.parametrize("backwards", [False, True])
def test_a_missing_barrier_is_caught(cupy, emulator, monkeypatch, missing, backwards):
    monkeypatch.setattr(emulator.install(), "backwards", backwards)
    barriers = ["bar.sync 0;"] * 2
    assert_array_equal(run(SWAP.format(*barriers), cupy.zeros(64, np.int32)), np.arange(64) ^ 32)
    barriers[missing] = ""
    with pytest.raises(Fault, match="missing barrier"):
        run(SWAP.format(*barriers), cupy.zeros(64, np.int32))


@pytest.mark.parametrize("wait", ["cp.async.wait_group 0;", ""])
def test_an_asynchronous_copy_lands_only_when_it_is_waited_for(cupy, wait):
    body = f"""
        shl.b32 %r0, %thread, 2;  cp.async.ca.shared.global [%r0], [%own], 4;  cp.async.commit_group;  {wait}
        ld.shared.u32 %r1, [%r0];  st.global.u32 [%own], %r1;
    """
    assert (run(body, cupy.arange(64, dtype=np.int32)) == np.arange(64)).all() == bool(wait)


def test_blocks_and_warps_run_backwards(cupy, emulator):
    last_to_write = (
        "mad.lo.s32 %r0, %ctaid.x, 100, %thread;  shr.u32 %r0, %r0, 5;  st.global.u32 [%array], %r0;"
    )
    assert run(last_to_write, cupy.zeros(1, np.int32), blocks=3) == 263 // 32
    with emulator.backwards():
        assert run(last_to_write, cupy.zeros(1, np.int32), blocks=3) == 0


def test_lanes_that_part_meet_again_at_a_shuffle(cupy):
    body = """
        mov.u32 %r0, %thread;  setp.lt.u32 %p, %thread, 7;  @%p bra aside;
        together: shfl.sync.bfly.b32 %r1, %r0, 31, 31, -1;  st.global.u32 [%own], %r1;  ret;
        aside: add.s32 %r0, %r0, 100;  bra together;
    """
    expected = np.arange(32) + 100 * (np.arange(32) < 7)
    assert_array_equal(run(body, cupy.zeros(32, np.int32), threads=32), expected[::-1])


@pytest.mark.parametrize(
    ("body", "settings", "fault"),
    [
        ("sad.u32 %r0, %r1, %r2, %r3;", {}, "does not know `sad.u32"),
        ("add.sat.s32 %r0, %r1, %r2;", {}, "does not know `add.sat"),
        ("mov.u32 %r0, %clock;", {}, "does not know `mov"),
        ("ld.shared.u32 %r0, [dynamic+256];", {}, "out of bounds.*shared"),
        ("ld.global.u32 %r0, [%array+-4];", {}, "out of bounds"),
        ("", {"shared": 48 * 1024 + 1}, "has not asked"),
        ("", {"threads": 1025}, "block"),
        ("trap;", {}, "trapped"),
    ],
)
def test_what_is_unknown_or_not_allowed_is_an_error(cupy, body, settings, fault):
    with pytest.raises(Fault, match=fault):
        run(body, cupy.zeros(64, np.int32), **settings)


def test_each_device_keeps_to_its_own_memory_and_kernels(cupy, second_device):
    write = kernel("st.global.u32 [%array], 1;")
    with second_device:
        elsewhere = cupy.zeros(1, np.int32)
        with pytest.raises(Fault, match="loaded for another device"):
            write((1,), (1,), (elsewhere,))
    with pytest.raises(Fault, match="on another device"):
        write((1,), (1,), (elsewhere,))


def test_launches_copies_and_waits_are_counted(cupy, emulator):
    with emulator.counting() as counted:
        x = cupy.asarray(np.arange(5.0))
        assert (x + x).get().sum() == 20
        cupy.cuda.Device().synchronize()  # nothing is left to wait for
    assert counted.launches == ["cupy_add__float64_float64_float64"]
    assert (counted.copies, len(counted.waits), counted.allocations) == (["upload", "download"], 1, [40, 40])


def test_fresh_memory_holds_junk(cupy):
    cupy.zeros(100)  # which the pool hands out again
    assert set(cupy.empty(100).get().tobytes()) == {0xF5}


EXACT = ["add", "subtract", "multiply", "minimum", "maximum", "less", "floor_divide"]


@pytest.mark.parametrize(
    "dtype", ["int8", "uint16", "int32", "uint64", "int64", "float16", "float32", "float64"]
)
def test_arithmetic_is_numpys(cupy, dtype):
    rng = np.random.default_rng(0)
    if "int" in dtype:
        limits, names = np.iinfo(dtype), [*EXACT, "bitwise_xor", "remainder"]
        a, b = rng.integers(limits.min, limits.max, (2, 300), dtype) >> rng.integers(7, size=300, dtype=dtype)
        b[b == 0] = 1
    else:
        a, b = (rng.standard_normal((2, 300)) * 10).astype(dtype)
        a[:3], names = (np.nan, np.inf, -0.0), [*EXACT[:-1], "divide", "copysign"]
    for name in names:
        found = getattr(cupy, name)(cupy.asarray(a), cupy.asarray(b)).get()
        assert_array_equal(found, getattr(np, name)(a, b), err_msg=name)


@pytest.mark.parametrize("name", ["sin", "exp", "log", "cbrt", "arctan"])
def test_library_functions_are_close_to_numpys(cupy, name):
    values = np.r_[np.random.default_rng(0).uniform(0, 50, 100), 1e-300, 1e22 if name == "sin" else 1]
    assert_allclose(getattr(cupy, name)(cupy.asarray(values)).get(), getattr(np, name)(values), rtol=2.0**-50)
