"""The instruction sets that the search has code for. This file does not import Numba."""

from collections.abc import Collection
from typing import NamedTuple


class InstructionSet(NamedTuple):
    name: str
    needs: tuple[str, ...]  # LLVM's names for the processor's features
    vector_bytes: int
    queries: int  # in a tile: their sums, two vectors of rows and a query fill the registers
    # LLVM's name for the product of bytes. No generic code reliably becomes one: without it, 16 bits serve.
    byte_product: str | None = None
    # None if that product adds groups of four into 32 bits. Otherwise it adds pairs into 16 bits, and this
    # names the product of 16-bit values that widens them.
    widening: str | None = None
    has_signed_rows: bool = False  # x86 multiplies unsigned bytes by signed ones
    picks_lanes: bool = False  # whether a product can take one lane of a register, in place of a broadcast

    @property
    def byte_rate(self) -> int:
        """Roughly, the products of bytes in a cycle."""
        return self.vector_bytes * (1 if self.widening else 2)


# The first that a processor has is used.
INSTRUCTION_SETS = (
    InstructionSet("AVX-512 VNNI", ("avx512bw", "avx512vnni"), 64, 8, "llvm.x86.avx512.vpdpbusd.512"),
    InstructionSet(
        "AVX-512", ("avx512bw",), 64, 8, "llvm.x86.avx512.pmaddubs.w.512", "llvm.x86.avx512.pmaddw.d.512"
    ),
    InstructionSet("AVX-VNNI", ("avx2", "avxvnni"), 32, 6, "llvm.x86.avx512.vpdpbusd.256"),
    InstructionSet("AVX2", ("avx2",), 32, 6, "llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx2.pmadd.wd"),
    InstructionSet(
        "ARM dot product", ("dotprod",), 16, 8, "llvm.aarch64.neon.sdot.v4i32.v16i8",
        has_signed_rows=True, picks_lanes=True,
    ),
    InstructionSet("128-bit vectors", (), 16, 6),
)  # fmt: skip


def best_for(features: Collection[str]) -> InstructionSet:
    """`features` are as LLVM lists them, with a plus before those that are present."""
    return next(each for each in INSTRUCTION_SETS if all(f"+{name}" in features for name in each.needs))
