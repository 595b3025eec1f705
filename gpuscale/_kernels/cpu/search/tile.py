"""The inner loop: integer scores of a few queries against panels of rows, held in registers.

A panel is laid out as [word][row], where a 32-bit word holds two 16-bit features or four 8-bit ones.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from ..jit import INSTRUCTIONS, VECTOR_BYTES
from ..pointers import FLOAT32S, INT, INTS, WORDS, call
from ..simd import I32, WIDTH, broadcast
from .filtering import DIFFERENT, UNFILTERED

_LANES = VECTOR_BYTES // 4
_VECTORS = 2
PANEL_ROWS = _LANES * _VECTORS
QUERIES = INSTRUCTIONS.queries
HAS_BYTE_PRODUCT = INSTRUCTIONS.byte_product is not None
HAS_NARROW_SUMS = INSTRUCTIONS.widening is not None
_KEEPS_SCORES = QUERIES == 8  # with only 16 registers, scores go to memory as soon as they are made
CHUNK = 64 if HAS_NARROW_SUMS else 2**17  # 8-bit features whose products fit one sum
ARGUMENTS = (
    WORDS,
    FLOAT32S,
    WORDS,
    FLOAT32S,
    FLOAT32S,
    INT,
    INT,
    INT,
    FLOAT32S,
    INTS,
    INT,
    WORDS,
    WORDS,
)  # of a scanner

_I64 = ir.IntType(64)
_SUMS, _SCORES = ir.VectorType(I32, _LANES), ir.VectorType(ir.FloatType(), _LANES)
_PAIRS, _WIDE = ir.VectorType(ir.IntType(16), 2 * _LANES), ir.VectorType(I32, 2 * _LANES)

_BYTES, _FLAGS = ir.VectorType(ir.IntType(8), VECTOR_BYTES), ir.VectorType(cgutils.bool_t, _LANES)


def _halves(builder: Any, wide: Any) -> list[Any]:
    return [builder.shuffle_vector(wide, wide, _SUMS(list(range(first, 2 * _LANES, 2)))) for first in (0, 1)]


def _multiply_pairs(builder: Any, a: Any, b: Any) -> Any:
    """x86 does all of this in one pmaddwd."""
    return builder.add(*_halves(builder, builder.mul(builder.sext(a, _WIDE), builder.sext(b, _WIDE))))


def _pairwise(builder: Any, name: str, *operands: Any) -> Any:
    return call(builder, f"llvm.{name}.v{2 * _LANES}i16", _PAIRS, *operands)


def _add_products(builder: Any, sums: Any, query: Any, rows: Any) -> Any:
    return builder.add(sums, _multiply_pairs(builder, query, rows))


def _add_byte_products(builder: Any, sums: Any, query: Any, rows: Any) -> Any:
    """The sums wrap around on the way, and only their final values have to fit."""
    name = str(INSTRUCTIONS.byte_product)
    # LLVM has long declared the bytes of x86's 32-bit product as words, and still accepts that.
    as_words = not HAS_NARROW_SUMS and ".x86." in name
    factors = [builder.bitcast(each, _SUMS if as_words else _BYTES) for each in (rows, query)]
    if HAS_NARROW_SUMS:
        return builder.add(sums, call(builder, name, _PAIRS, *factors))
    return call(builder, name, _SUMS, sums, *factors)


def _add_minima(builder: Any, sums: Any, query: Any, rows: Any) -> Any:
    """|q - x| = q + x - 2 min(q, x), and the sums of q and of x are known beforehand."""
    return builder.add(sums, _multiply_pairs(builder, _pairwise(builder, "smin", query, rows), _PAIRS(-2)))


def _keep_largest(builder: Any, largest: Any, query: Any, rows: Any) -> Any:
    return _pairwise(
        builder, "smax", largest, _pairwise(builder, "abs", builder.sub(query, rows), cgutils.false_bit)
    )


def no_unrolling(module: Any) -> Any:
    rule = module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.disable")])
    loop = ir.MDValue(module, [], name=str(len(module.metadata)))
    loop.operands = (loop, rule)  # LLVM knows a loop's node by its reference to itself
    return loop


class _Tile:
    """Writes the code that scans panels for `height` queries."""

    def __init__(self, builder: Any, height: int, arguments: Any) -> None:
        self.builder, self.height = builder, height
        self.queries, self.terms, self.panels, self.biases, self.steps, self.n_words = arguments[:6]
        self.first, self.last, self.scores, self.hits, self.match, self.labels, self.lane_labels = arguments[
            6:
        ]
        self.cells = [(i, j) for i in range(height) for j in range(_VECTORS)]

    def times(self, value: Any, factor: int, plus: int = 0) -> Any:
        return self.builder.add(self.builder.mul(value, _I64(factor)), _I64(plus))

    def address(self, memory: Any, index: Any, kind: Any) -> Any:
        cell = self.builder.gep(memory, [_I64(index) if isinstance(index, int) else index])
        return self.builder.bitcast(cell, kind.as_pointer())

    def read(self, memory: Any, index: Any, kind: Any) -> Any:
        return self.builder.load(self.address(memory, index, kind), align=4, typ=kind)

    def word(self, number: Any, i: int) -> Any:
        if INSTRUCTIONS.picks_lanes and self.height > 1:  # one load serves a vector's worth of queries
            words = self.read(self.queries, self.times(number, WIDTH, i - i % _LANES), _SUMS)
            return self.builder.bitcast(self.builder.shuffle_vector(words, words, _SUMS(i % _LANES)), _PAIRS)
        word = self.read(self.queries, self.times(number, WIDTH, i), I32)
        return self.builder.bitcast(broadcast(self.builder, word, _LANES), _PAIRS)

    def accumulate(
        self, step: Callable[..., Any], starts: list[Any], panel: Any, first: Any, last: Any
    ) -> list[Any]:
        """Runs `step` over some words, from each query's start. Returns a sum for each cell."""
        builder = self.builder
        values = builder.gep(self.panels, [self.times(builder.mul(panel, self.n_words), PANEL_ROWS)])
        sums = [cgutils.alloca_once_value(builder, starts[i]) for i, _ in self.cells]
        builder.assume(builder.icmp_signed("<", first, last))
        with cgutils.for_range(builder, last, start=first) as word:
            offsets = (self.times(word.index, PANEL_ROWS, _LANES * j) for j in range(_VECTORS))
            rows = [self.read(values, offset, _PAIRS) for offset in offsets]
            for i in range(self.height):
                part = self.word(word.index, i)
                for total, vector in zip(sums[i * _VECTORS :], rows, strict=False):
                    builder.store(step(builder, builder.load(total), part, vector), total)
            body = builder.block
        # Unrolled, its remainders would cost more than short rows take.
        body.terminator.set_metadata("llvm.loop", no_unrolling(builder.module))
        return list(map(builder.load, sums))

    def products(self, panel: Any) -> list[Any]:
        return self.accumulate(_add_products, [_SUMS(0)] * self.height, panel, _I64(0), self.n_words)

    def minima(self, panel: Any) -> list[Any]:
        return self.accumulate(_add_minima, [_SUMS(0)] * self.height, panel, _I64(0), self.n_words)

    def largest(self, panel: Any) -> list[Any]:
        found = self.accumulate(_keep_largest, [_PAIRS(0)] * self.height, panel, _I64(0), self.n_words)
        halves = (_halves(self.builder, self.builder.sext(each, _WIDE)) for each in found)
        return [call(self.builder, f"llvm.smax.v{_LANES}i32", _SUMS, *pair) for pair in halves]

    def chunk(self, panel: Any, number: Any = None) -> list[Any]:
        builder, number = self.builder, number or _I64(0)
        first = self.times(number, CHUNK // 4)
        last = call(builder, "llvm.smin.i64", _I64, builder.add(first, _I64(CHUNK // 4)), self.n_words)
        starts = [self.word(builder.add(self.n_words, number), i) for i in range(self.height)]
        if INSTRUCTIONS.widening is None:
            starts = [builder.bitcast(each, _SUMS) for each in starts]
            return self.accumulate(_add_byte_products, starts, panel, _I64(0), self.n_words)
        found = self.accumulate(_add_byte_products, starts, panel, first, last)
        return [call(builder, INSTRUCTIONS.widening, _SUMS, each, _PAIRS(1)) for each in found]

    def chunks(self, panel: Any) -> list[Any]:
        """The registers are full, so the chunks are added up in the memory of the scores."""
        builder = self.builder
        totals = [self.address(self.scores, cell * _LANES, _SUMS) for cell in range(len(self.cells))]
        for total, part in zip(totals, self.chunk(panel), strict=True):
            builder.store(part, total)
        self.forget()
        count = builder.sdiv(builder.add(self.n_words, _I64(CHUNK // 4 - 1)), _I64(CHUNK // 4))
        with cgutils.for_range(builder, count, start=_I64(1)) as loop:
            for total, part in zip(totals, self.chunk(panel, loop.index), strict=True):
                builder.store(builder.add(builder.load(total), part), total)
            self.forget()
        return list(map(builder.load, totals))

    def forget(self) -> None:
        """Keeps LLVM from holding memory in registers across this point, and then spilling it."""
        self.builder.fence("seq_cst", "singlethread")

    def term(self, i: int, which: int) -> Any:
        return broadcast(self.builder, self.read(self.terms, WIDTH * which + i, _SCORES.element), _LANES)

    def scan(self, integer_sums: Callable[["_Tile", Any], list[Any]]) -> Any:
        builder = self.builder
        stopped_at, done = cgutils.alloca_once_value(builder, self.last), builder.append_basic_block()
        with cgutils.for_range(builder, self.last, start=self.first) as panel:
            sums = integer_sums(self, panel.index)
            self.forget()
            any_under, scores = _FLAGS(0), []
            for i in range(self.height):
                scores += [self.score(panel.index, i, j, sums[i * _VECTORS + j]) for j in range(_VECTORS)]
                lower = builder.select(builder.fcmp_ordered("<", *scores[-2:]), *scores[-2:])
                any_under = builder.or_(any_under, builder.fcmp_ordered("<=", lower, self.term(i, 2)))
                if not _KEEPS_SCORES:
                    self.write(scores[-2:], i * _VECTORS)
                    self.forget()
            with builder.if_then(builder.icmp_unsigned("!=", self.bits(any_under), _I64(0)), likely=False):
                self.write(scores if _KEEPS_SCORES else [], 0)
                any_left = builder.icmp_unsigned("!=", self.report(panel.index), _I64(0))
                with builder.if_then(any_left):
                    builder.store(panel.index, stopped_at)
                    builder.branch(done)
        builder.branch(done)
        builder.position_at_end(done)
        return builder.load(stopped_at)

    def score(self, panel: Any, i: int, j: int, total: Any) -> Any:
        inner = self.multiply_add(self.builder.sitofp(total, _SCORES), self.term(i, 0), self.term(i, 1))
        place = self.times(panel, PANEL_ROWS, _LANES * j)
        return self.multiply_add(
            inner, self.read(self.steps, place, _SCORES), self.read(self.biases, place, _SCORES)
        )

    def write(self, scores: list[Any], first_cell: int) -> None:
        for cell, score in enumerate(scores, first_cell):
            self.builder.store(score, self.address(self.scores, cell * _LANES, _SCORES))

    def multiply_add(self, *operands: Any) -> Any:
        return call(self.builder, f"llvm.fmuladd.v{_LANES}f32", _SCORES, *operands)

    def bits(self, flags: Any) -> Any:
        return self.builder.zext(self.builder.bitcast(flags, ir.IntType(_LANES)), _I64)

    def packed(self, flags: list[Any]) -> list[Any]:
        """A vector of flags for each cell, as 64-bit words."""
        builder, words = self.builder, [_I64(0)] * -(-self.height * PANEL_ROWS // 64)
        for cell, each in enumerate(flags):
            word, shift = divmod(cell * _LANES, 64)
            words[word] = builder.or_(words[word], builder.shl(self.bits(each), _I64(shift)))
        return words

    def eligible(self, panel: Any) -> list[Any]:
        builder = self.builder
        rows = [
            self.read(self.labels, self.times(panel, PANEL_ROWS, _LANES * j), _SUMS) for j in range(_VECTORS)
        ]
        asked = [broadcast(builder, self.read(self.lane_labels, i, I32), _LANES) for i in range(self.height)]
        equal = self.packed([builder.icmp_signed("==", rows[j], asked[i]) for i, j in self.cells])
        unmasked = self.packed([builder.icmp_signed(">=", rows[j], _SUMS(0)) for _, j in self.cells])
        flip = builder.sext(builder.icmp_signed("==", self.match, _I64(DIFFERENT)), _I64)
        return [builder.and_(builder.xor(a, flip), b) for a, b in zip(equal, unmasked, strict=True)]

    def report(self, panel: Any) -> Any:
        """Writes the hits. Returns a number that is 0 if the filter leaves none."""
        builder = self.builder
        scores = (self.read(self.scores, cell * _LANES, _SCORES) for cell in range(len(self.cells)))
        under = [
            builder.fcmp_ordered("<=", each, self.term(i, 2))
            for each, (i, _) in zip(scores, self.cells, strict=True)
        ]
        words = [cgutils.alloca_once_value(builder, each) for each in self.packed(under)]
        with builder.if_then(builder.icmp_signed("!=", self.match, _I64(UNFILTERED))):
            for word, allowed in zip(words, self.eligible(panel), strict=True):
                builder.store(builder.and_(builder.load(word), allowed), word)
        found = list(map(builder.load, words))
        for place, word in enumerate(found):
            builder.store(word, builder.gep(self.hits, [_I64(place)]))
        return reduce(builder.or_, found)


def _scanners(integer_sums: Callable[[_Tile, Any], list[Any]]) -> list[Any]:
    """One for a full tile of queries, and one for a single query."""

    def scanner(height: int) -> Any:
        @intrinsic
        def scan(_: Any, arguments: Any) -> Any:
            """Takes (queries, terms, panels, biases, steps, n_words, first, last, scores, hits), and then a
            filter's (match, rows' labels, queries' labels).

            The queries' words, and their terms (factor, minus margin, limit), come in rows of eight. Returns
            the first panel in first..last where an eligible score is at most its query's limit, or `last`.
            That panel's scores are written out as [query][row], and a bit for each into `hits`.
            """
            if tuple(arguments) != ARGUMENTS:
                return None

            def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                return _Tile(builder, height, cgutils.unpack_tuple(builder, values[0])).scan(integer_sums)

            return INT(arguments), generate

        return scan

    return [scanner(QUERIES), scanner(1)]


products, products_of_one = _scanners(_Tile.products)
chunk, chunk_of_one = _scanners(_Tile.chunk if HAS_BYTE_PRODUCT else _Tile.products)
chunks, chunks_of_one = _scanners(_Tile.chunks) if HAS_NARROW_SUMS else (chunk, chunk_of_one)
minima, minima_of_one = _scanners(_Tile.minima)
largest, largest_of_one = _scanners(_Tile.largest)
