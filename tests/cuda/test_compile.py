"""The kernels compile, and the compiled code is what the launcher and the proofs assume.

`python -m tests.cuda.compile_all` does the same for every configuration, which takes minutes.
"""

import re
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import triton

from gpuscale._kernels import cuda
from gpuscale._kernels.contracts import KernelError
from gpuscale._kernels.cuda import compiler, statistics, tiles
from gpuscale._kernels.cuda.product import ProductBounder
from gpuscale._kernels.metrics import Metric
from tests.cuda import compile_all


def compiled(architecture, work):
    reports = compile_all.compile_for(architecture, work)
    assert not [report for report in reports if report["faults"]]
    return reports


def test_every_kernel_compiles_for_the_h100():
    source = "".join(path.read_text() for path in Path(cuda.__file__).parent.glob("*.py"))
    kernels = {report["kernel"] for report in compiled(90, compile_all.one_of_each)}
    assert kernels == set(re.findall(r"launcher\.launch\(\s*(\w+)", source))


@pytest.mark.parametrize("architecture", [80, 86, 90, 100])
def test_the_product_compiles_and_fits(architecture):
    reports = compiled(architecture, compile_all.products_only)
    fitting = [report["programs"] for report in reports if report["kernel"] == "_product_bounds"]
    assert len(fitting) == 2 and min(fitting) >= 1


@pytest.mark.parametrize(
    ("tile", "fault"),
    [((128, 8, 2, 128), "waits for every load"), ((128, 8, 3), "leaves the tensor cores short of queries")],
)
def test_a_worse_tile_is_seen_to_be_worse(monkeypatch, tile, fault):
    monkeypatch.setitem(tiles.ALONE, 90, tiles.ProductTile(*tile))
    reports = compile_all.compile_for(90, compile_all.products_only)
    assert [each for report in reports for each in report["faults"]] == [fault]


def loop_of(name, work):
    [variant] = [each for each in compile_all.variants_of(90, work) if each.name == name]
    return (
        dict(variant.constants),
        variant.warps,
        compile_all.longest_loop(compiler.build(variant, 90, 2**20)),
    )


def test_the_statistics_take_few_instructions_and_load_ahead():
    X = compile_all.ones((64, 64), "float32")
    constants, warps, loop = loop_of("_column_sums", lambda: statistics.column_sums(X, 1, None))
    elements = constants["UNROLL"] * constants["ROWS"] * constants["COLUMNS"] // (32 * warps)
    assert 6 < len(loop) / elements <= 14
    assert loop[: loop.index("DADD")].count("LDG") >= 4


def test_a_filter_adds_little_to_the_product():
    """A multiprocessor issues four warps' instructions a cycle, and its tensor cores do 4,096 operations."""

    def cycles(same):
        work = partial(compile_all.bound, ProductBounder, Metric.named("euclidean"), 128, 256, 32, same=same)
        constants, warps, loop = loop_of("_product_bounds", work)
        return 2 * constants["QUERIES"] * 128 * 128 / 4096 + len(loop) * warps / 4

    assert cycles(None) < cycles(False) < 1.3 * cycles(None)


@triton.jit
def _nothing(number):
    pass


@pytest.mark.parametrize(
    ("parameters", "scratch", "shared", "fault"),
    [
        (["u64"] * 2, 0, 0, "parameters"),
        (["u64", "u32", "u64"], 0, 0, "parameters"),
        (["u64"] * 3, 128, 0, "scratch"),
        (["u64"] * 3, 0, 1025, "shared memory"),
    ],
)
def test_code_that_a_plain_launch_would_misuse_is_refused(monkeypatch, parameters, scratch, shared, fault):
    ptx = f".visible .entry f({', '.join(f'.param .{each} p' for each in parameters)})"
    metadata = SimpleNamespace(global_scratch_size=scratch, shared=shared)
    monkeypatch.setattr(compiler, "ASTSource", lambda *arguments: None)
    monkeypatch.setattr(
        triton,
        "compile",
        lambda *arguments: SimpleNamespace(asm={"ptx": ptx, "cubin": b""}, metadata=metadata),
    )
    with pytest.raises(KernelError, match=fault):
        compiler.build(compiler.Variant(_nothing, (("i64", 1),), (), 4, 1, False), 90, 1024)
