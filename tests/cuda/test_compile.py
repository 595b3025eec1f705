"""The kernels compile, and the compiled code is what the launcher and the proofs assume.

`python -m tests.cuda.compile_all` does the same for every configuration, which takes minutes.
"""

import json
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import triton
import triton.language as tl

from gpuscale._kernels import cuda
from gpuscale._kernels.contracts import KernelError
from gpuscale._kernels.cuda import compiler, launcher
from tests.cuda.interpreter import interpreted


def compiled(*arguments):
    # Triton cannot compile in a process that interprets.
    command = [sys.executable, "-m", "tests.cuda.compile_all", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.returncode == 0, done.stdout + done.stderr
    return {json.loads(line)["kernel"] for line in done.stdout.splitlines()}


def test_every_kernel_compiles_for_the_h100():
    source = "".join(path.read_text() for path in Path(cuda.__file__).parent.glob("*.py"))
    assert compiled("90", "--quick") == set(re.findall(r"launcher\.launch\(\s*(\w+)", source))


def test_the_product_compiles_for_the_other_architectures():
    assert "_product_bounds" in compiled("80", "86", "100", "--products")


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
        compiler.build(compiler.Variant(_one_too_far, (("i64", 1),), (), 4, 1, False), 90, 1024)


@triton.jit
def _one_too_far(X, ACCESS: tl.constexpr):
    at = X + tl.arange(0, 4)
    if ACCESS == "load":
        tl.load(at)
    elif ACCESS == "store":
        tl.store(at, 0)
    else:
        tl.atomic_add(at, 1)


@pytest.mark.skipif(not triton.knobs.runtime.interpret, reason="the real kernels run instead")
@pytest.mark.parametrize("access", ["load", "store", "atomic"])
def test_the_bounds_guard_catches_one_element_too_many(access):
    with interpreted():
        launcher.launch(_one_too_far, 1, np.zeros(4, np.int32), ACCESS=access)
        with pytest.raises(Exception, match="out of bounds"):
            launcher.launch(_one_too_far, 1, np.zeros(4, np.int32)[:3], ACCESS=access)
