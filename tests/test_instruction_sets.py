"""The kernels for every instruction set: run where this processor can, and otherwise compiled and read."""

import platform

import numba
import numpy as np
import pytest
from llvmlite import binding

from gpuscale._kernels.cpu import jit
from gpuscale._kernels.cpu.instructions import INSTRUCTION_SETS, best_for
from gpuscale._kernels.cpu.search import tile
from tests.processes import run

# A processor that has no better set, and the instruction that its tile must come down to.
X86 = {
    "AVX-512 VNNI": ("cascadelake", "vpdpbusd\t%zmm"),
    "AVX-512": ("skylake-avx512", "vpmaddubsw\t%zmm"),
    "AVX-VNNI": ("alderlake", "vpdpbusd\t%ymm"),
    "AVX2": ("haswell", "vpmaddubsw\t%ymm"),
    "128-bit vectors": ("generic", None),
}
on_x86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="this is no x86 processor")
SETS = [each for each in INSTRUCTION_SETS if each.name in X86]

SEARCHES = """
import numpy as np, gpuscale as gs
from gpuscale._kernels.cpu import jit
X = np.random.default_rng(0).standard_normal((24_000, 73)).astype(np.float32)
X[:3] = [[-1] * 73, [1] * 73, [1, -1] * 36 + [0]]  # whose products are as large as the sums can hold
search = lambda metric: gs.NearestNeighbors(metric=metric).fit(X).kneighbors
searches = [
    lambda metric=metric, rows=rows: search(metric)(rows[:13], mask=X[:, 0] < 1.5)[1]
    for metric in ("euclidean", "manhattan", "chebyshev")
    for rows in (X, X.astype(np.float16))
]
scalers = [lambda: gs.minmax_scale(X), lambda: gs.normalize(X), lambda: gs.pairwise_distances(X[:7], X)]
for call in searches + scalers:
    found = []
    for kernels in ("portable", "tuned"):
        with gs.config_context(kernels=kernels):
            found.append(call())
    assert (found[0] == found[1]).all()
print(jit.INSTRUCTIONS.name)
"""


def settings_for(chosen):
    features = ",".join(f"+{name}" for name in (*chosen.needs, "f16c")) if chosen.needs else ""
    return {"NUMBA_CPU_NAME": X86[chosen.name][0], "NUMBA_CPU_FEATURES": features}


def check_tile(instruction):
    """The inner loop has one product for each of its sums, and keeps those in registers."""
    signature = (numba.types.Tuple(tile.ARGUMENTS),)
    scan = numba.njit(signature, no_cpython_wrapper=True)(lambda arguments: tile.chunk(arguments))
    blocks = scan.inspect_asm(scan.signatures[0]).split("LBB")
    loop = max(blocks, key=lambda block: block.count(instruction))
    assert loop.count(instruction) == 2 * tile.QUERIES, loop
    assert "sp)" not in loop and "[sp" not in loop, loop


@on_x86
@pytest.mark.parametrize("chosen", [each for each in SETS if each.byte_product], ids=lambda each: each.name)
def test_each_x86_tile_compiles_to_its_instruction(chosen):
    code = (
        f"from tests.test_instruction_sets import check_tile; check_tile({X86[chosen.name][1]!r}); print(1)"
    )
    assert run(code, **settings_for(chosen)) == "1\n"


def test_the_arm_tile_compiles_to_its_instruction():
    if not np._core._multiarray_umath.__cpu_features__.get("ASIMDDP"):
        pytest.skip("this processor has no sdot")
    check_tile("sdot\t")


@on_x86
@pytest.mark.parametrize("chosen", SETS, ids=lambda each: each.name)
def test_each_x86_set_gives_the_portable_answers(chosen):
    if not all(map(binding.get_host_cpu_features().get, chosen.needs)):
        pytest.skip(f"this processor has no {chosen.name}")
    if chosen == jit.INSTRUCTIONS:
        pytest.skip("all the other tests run on this set")
    assert run(SEARCHES, **settings_for(chosen)) == f"{chosen.name}\n"


def test_a_feature_that_is_listed_as_absent_is_not_used():
    assert best_for(["+avx2", "-avxvnni", "-avx512bw", "+avx512vnni"]).name == "AVX2"
