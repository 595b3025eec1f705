"""From a Triton kernel and its kinds of argument to machine code. This needs no GPU and no C compiler."""

import re
import subprocess
import tempfile
from typing import Any, NamedTuple

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from ..contracts import KernelError

SCRATCH_POINTERS = 2  # Triton appends these to every kernel's parameters
_MOST_REGISTERS, _REGISTER_FILE = 255, 65536  # for each thread, and for a whole program

_ELEMENTS = {
    "bool": "u8",
    "float16": "fp16",
    "bfloat16": "bf16",
    "float32": "fp32",
    "float64": "fp64",
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (8, 16, 32, 64)},
}

# What the compiler is told of an argument. ("i64" or "fp64", n) is a scalar that is a multiple of n,
# (dtype, n) an array whose address is, and ("constexpr", value) a value that is compiled in.
Kind = tuple[Any, Any]


class Variant(NamedTuple):
    """Everything that decides a kernel's machine code."""

    function: Any
    kinds: tuple[Kind, ...]
    constants: tuple[tuple[str, Any], ...]
    warps: int
    stages: int
    fused: bool  # whether a product and a sum may contract to one rounding
    registers: int | None = None  # the most for each thread, unless that makes it spill

    @property
    def name(self) -> str:
        return self.function.fn.__name__


def type_name(kind: Kind) -> str:
    return kind[0] if isinstance(kind[0], str) else "*" + _ELEMENTS[kind[0].name]


def build(variant: Variant, architecture: int, shared_limit: int) -> Any:
    """Triton's compiled kernel, from its cache on disk if it is there."""
    names = variant.function.arg_names
    signature, constants, hints = dict.fromkeys(names, "constexpr"), dict(variant.constants), {}
    for position, kind in enumerate(variant.kinds):
        signature[names[position]] = type_name(kind)
        if type_name(kind) == "constexpr":
            constants[names[position]] = kind[1]
        elif kind[1] > 1:
            hints[(position,)] = [["tt.divisibility", kind[1]]]
    options = {"num_warps": variant.warps, "num_stages": variant.stages, "enable_fp_fusion": variant.fused}
    try:
        source = ASTSource(variant.function, signature, constants, hints)
        target = GPUTarget("cuda", architecture, 32)
        compiled = triton.compile(source, target, options | {"maxnreg": variant.registers})
        # Even with no limit, ptxas may spill to fit in one more program.
        if resources(compiled).get("STACK"):
            most = min(_MOST_REGISTERS, _REGISTER_FILE // (32 * variant.warps))
            compiled = triton.compile(source, target, options | {"maxnreg": most})
    except Exception as error:  # Triton and its tools raise many kinds
        raise KernelError(
            f"Triton {triton.__version__} cannot compile {variant.name} for sm_{architecture}: {error}"
        ) from error
    passed = sum(each != "constexpr" for each in signature.values())
    if fault := _launch_fault(compiled, passed, shared_limit):
        raise KernelError(f"{variant.name}, as Triton {triton.__version__} compiles it, {fault}.")
    return compiled


def resources(compiled: Any) -> dict[str, int]:
    """A thread's registers ("REG") and bytes of stack ("STACK"). Empty if Triton's tool cannot say."""
    try:
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(compiled.asm["cubin"])
            file.flush()
            command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
            report = subprocess.run(command, capture_output=True, text=True).stdout
    except (AttributeError, OSError, RuntimeError):  # a spill costs only time
        return {}
    return {name: int(count) for name, count in re.findall(r"\b(REG|STACK):(\d+)", report)}


def _launch_fault(compiled: Any, passed: int, shared_limit: int) -> str | None:
    """Why a plain launch with `passed` 64-bit arguments and null scratch pointers would go wrong."""
    metadata = compiled.metadata
    entry = re.search(r"\.entry\s+\w+\s*\(([^)]*)\)", compiled.asm["ptx"])
    widths = re.findall(r"\.param\s+\.[a-z](\d+)", entry[1]) if entry else []
    if widths != ["64"] * (passed + SCRATCH_POINTERS):
        return f"takes parameters of {widths} bits, not {passed + SCRATCH_POINTERS} of 64"
    if getattr(metadata, "global_scratch_size", 0) or getattr(metadata, "profile_scratch_size", 0):
        return "needs scratch memory"
    if metadata.shared > shared_limit:
        return f"needs {metadata.shared} bytes of shared memory, and the device has {shared_limit}"
    return None
