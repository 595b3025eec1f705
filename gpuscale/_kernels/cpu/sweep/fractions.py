"""Each pair's distance as a fraction, for four queries and a run of rows at a time.

Hamming, Jaccard and Dice follow from the size of each row's set and the size of what two sets share. For
nan_euclidean the fraction is a sum of squares over the number of shared features. A search compares fractions
by multiplying, and divides only for the few that may be among the nearest.

Rows lie in panels of eight, with a vector for each 64 bits or each feature, so no sum crosses the lanes.
"""

from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ..jit import inlined, routine
from ..pointers import FLOATS, INT, INTS, WORDS, Pointer, Record, Struct, at, call
from ..simd import (
    LANES,
    VECTOR,
    WIDTH,
    Lanes,
    broadcast,
    if_number,
    load,
    maximum,
    multiply_add,
    splat,
    store,
)

TOGETHER = 4  # queries whose counts stay in registers
RUN = 256  # rows that stay in the cache while every query of a job passes over them
BITS, LISTS, GAPS = range(3)  # how the rows are held

Form: TypeAlias = tuple[float, float, float, float, float, float]

# Rows and queries. Both are padded with zeros, to whole panels and by TOGETHER rows.
Sides = Struct(
    "SweepSides",
    kind=INT,
    features=INT,
    # The top and then the bottom of the fraction, as factors of 1, both sets' sizes, and what they share.
    form=FLOATS,
    sizes=FLOATS,
    query_sizes=FLOATS,
    # BITS, and for GAPS which features are present.
    n_words=INT,
    words=INTS,
    query_words=INTS,
    # GAPS.
    values=FLOATS,
    query_values=FLOATS,
    # LISTS. Each stored entry of a query has the list of the rows that have its column.
    listed=WORDS,
    entry_starts=INTS,  # for each query
    cursors=INTS,  # how far each entry's list has been read
    list_stops=INTS,
    shares=FLOATS,  # what each entry counts for
)
open_sides = Sides.open


@intrinsic
def _shared_bits(_: Any, queries: Any, panel: Any, n_words: Any) -> Any:
    """For each of TOGETHER consecutive queries, how many bits it shares with each row of a panel."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        queries, panel, n_words = arguments
        words, narrow = ir.VectorType(n_words.type, WIDTH), ir.VectorType(ir.IntType(32), WIDTH)
        totals = [cgutils.alloca_once_value(builder, words(None)) for _ in range(TOGETHER)]
        with cgutils.for_range(builder, n_words) as loop:
            place = builder.gep(panel, [builder.mul(loop.index, n_words.type(WIDTH))])
            rows = builder.load(builder.bitcast(place, words.as_pointer()), align=8, typ=words)
            for member, total in enumerate(totals):
                offset = builder.add(builder.mul(n_words, n_words.type(member)), loop.index)
                both = builder.and_(rows, broadcast(builder, builder.load(builder.gep(queries, [offset]))))
                counts = call(builder, f"llvm.ctpop.v{WIDTH}i64", words, both)
                builder.store(builder.add(builder.load(total), counts), total)
        # AVX2 converts only 32-bit integers.
        found = [builder.sitofp(builder.trunc(builder.load(total), narrow), VECTOR) for total in totals]
        return context.make_tuple(builder, signature.return_type, found)

    return types.UniTuple(LANES, TOGETHER)(INTS, INTS, INT), generate


@inlined
def _form_of(sides: Record) -> Form:
    return sides.form[0], sides.form[1], sides.form[2], sides.form[3], sides.form[4], sides.form[5]


@inlined
def _write(form: Form, sizes: Lanes, shared: Lanes, tops: Pointer, cell: int) -> None:
    top = multiply_add(shared, splat(form[2]), multiply_add(sizes, splat(form[1]), splat(form[0])))
    bottom = multiply_add(shared, splat(form[5]), multiply_add(sizes, splat(form[4]), splat(form[3])))
    store(tops, cell, top)
    store(tops, TOGETHER * RUN + cell, maximum(bottom, splat(1.0)))  # two empty sets are 0 / 1 apart


@routine
def _from_bits(sides: Record, query: int, first: int, count: int, tops: Pointer) -> None:
    form, n_words, words, row_sizes = _form_of(sides), sides.n_words, sides.words, sides.sizes
    asked, own = at(sides.query_words, query * n_words), at(sides.query_sizes, query)
    for place in range(0, count, WIDTH):
        a, b, c, d = _shared_bits(asked, at(words, (first + place) * n_words), n_words)
        sizes = load(row_sizes, first + place)
        _write(form, sizes + splat(own[0]), a, tops, place)
        _write(form, sizes + splat(own[1]), b, tops, RUN + place)
        _write(form, sizes + splat(own[2]), c, tops, 2 * RUN + place)
        _write(form, sizes + splat(own[3]), d, tops, 3 * RUN + place)


@routine
def _from_lists(sides: Record, query: int, first: int, count: int, tops: Pointer) -> None:
    """For one query, whose runs must come in order."""
    listed, cursors, form = sides.listed, sides.cursors, _form_of(sides)
    for place in range(0, count, WIDTH):
        store(tops, place, splat(0.0))
    for entry in range(sides.entry_starts[query], sides.entry_starts[query + 1]):
        cursor, stop, share = cursors[entry], sides.list_stops[entry], sides.shares[entry]
        while cursor < stop and listed[cursor] < first + count:
            tops[listed[cursor] - first] += share
            cursor += 1
        cursors[entry] = cursor
    own = splat(sides.query_sizes[query])
    for place in range(0, count, WIDTH):
        _write(form, load(sides.sizes, first + place) + own, load(tops, place), tops, place)


@inlined
def _add_square(total: Lanes, value: float, rows: Lanes) -> Lanes:
    difference = splat(value) - rows
    return if_number(difference, multiply_add(difference, difference, total), total)


@inlined
def _write_four(out: Pointer, lanes: tuple[Lanes, Lanes, Lanes, Lanes]) -> None:
    store(out, 0, lanes[0])
    store(out, RUN, lanes[1])
    store(out, 2 * RUN, lanes[2])
    store(out, 3 * RUN, lanes[3])


@routine
def _from_gaps(sides: Record, query: int, first: int, count: int, tops: Pointer) -> None:
    """The squares are summed in the fastest order, so their last bits are not those of the exact distance."""
    features, n_words = sides.features, sides.n_words
    asked, present = at(sides.query_values, query * features), at(sides.query_words, query * n_words)
    for place in range(0, count, WIDTH):
        panel = at(sides.values, (first + place) * features)
        a = b = c = d = splat(0.0)
        for feature in range(features):
            rows, own = load(panel, feature * WIDTH), at(asked, feature)
            a, b = _add_square(a, own[0], rows), _add_square(b, own[features], rows)
            c, d = _add_square(c, own[2 * features], rows), _add_square(d, own[3 * features], rows)
        _write_four(at(tops, place), (a, b, c, d))
        shared = _shared_bits(present, at(sides.words, (first + place) * n_words), n_words)
        _write_four(at(tops, TOGETHER * RUN + place), shared)


@routine
def fill_fractions(sides: Record, query: int, members: int, first: int, count: int, tops: Pointer) -> None:
    """Writes RUN tops for each of TOGETHER queries, and then as many bottoms. Only `members` are wanted."""
    if sides.kind == BITS:
        _from_bits(sides, query, first, count, tops)
    elif sides.kind == GAPS:
        _from_gaps(sides, query, first, count, tops)
    else:
        for member in range(members):
            _from_lists(sides, query + member, first, count, at(tops, member * RUN))
