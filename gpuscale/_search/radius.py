"""Radius search inside the memory budget.

Nobody knows beforehand how many neighbours a batch of queries has. A batch that outgrows its room is
therefore only counted, and is then searched again in pieces that the counts show to fit. A single query that
has too many, called a crowd here, gets them from one run of rows at a time.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count

import numpy as np

from .._arrays.core import Array, device, is_jax, itemsize, namespace
from .._arrays.memory import aligned_empty, budget, fits, join, require
from .._arrays.transfer import move, to_host
from .._progress import Progress
from .batches import Search
from .requests import Found, Within

PAIR_BYTES = 256  # of the budget, for one pair: finding and sorting it take up to half, and tiles the rest
_WHAT = "The neighbours within this radius"
_SAMPLE = 32

Columns = Callable[[Found], Sequence[Array]]  # the arrays of a result, with an element for each pair


def listed(
    search: Search, request: Within, batches: Iterable[tuple[int, Found]], can_scan: bool
) -> Iterator[tuple[int, Found]]:
    """`batches`, with each one that was only counted replaced by its pieces.

    If the caller `can_scan` a crowd with `Search.scan`, that stays a bare count. Otherwise it is held whole.
    """
    for first, found in batches:
        if found.rows is not None:
            yield first, found
            continue
        for span, pairs in _cuts(to_host(found.counts), request.room.pairs):
            if pairs > 2 * request.room.pairs:  # the room allows for tiles of many queries
                if can_scan:
                    yield first + span.start, Found(None, None, found.counts[span])
                    continue
                require(pairs * PAIR_BYTES // 2, found.counts, "The neighbours of one query")
            fitting = request.with_room(max(pairs, request.room.pairs), pairs / (span.stop - span.start))
            span = slice(first + span.start, first + span.stop)
            yield from listed(search, request, [(span.start, search.answer(fitting, span))], can_scan)


def _cuts(counts: Array, most: int) -> Iterator[tuple[slice, int]]:
    """Runs of queries, and their pairs: at most `most`, unless a single query has more."""
    ends = np.cumsum(counts)
    start = before = 0
    while start < len(ends):
        stop = max(start + 1, int(np.searchsorted(ends, before + most, side="right")))
        yield slice(start, stop), int(ends[stop - 1]) - before
        start, before = stop, int(ends[stop - 1])


def gather(
    search: Search, request: Within, columns: Columns, dtypes: Sequence[str], like: Array
) -> list[Array]:
    """Every query's count, and then each of the columns, whose dtypes are given, beside `like`.

    Joining pieces holds them twice. A result too large for that is counted first, so that it can be refused
    or be written in place.
    """
    bytes_each, room = sum(map(itemsize, dtypes)), budget(like) * 3 // 4
    pieces: list[list[Array]] = []
    total = 0

    def pieces_of(batches: Iterable[tuple[int, Found]]) -> Iterator[list[Array]]:
        for first, found in listed(search, request, batches, can_scan=not request.by_distance):
            for part in [found] if found.rows is not None else _as_one_query(search.scan(request, first)):
                yield [move(each, like) for each in (part.counts, *columns(part))]

    batches = search.batches(request)
    for first, found in batches:
        total += found.n_pairs
        if total * bytes_each > room:
            break
        require(2 * total * bytes_each, like, _WHAT)
        pieces += pieces_of([(first, found)])
    else:
        return [join(parts) for parts in zip(*pieces, strict=True)]
    batches.close()

    working = min(budget(like), total * PAIR_BYTES)
    require(total * bytes_each + working, like, _WHAT)
    counted = [(first, found)]
    for first, found in search.batches(request.with_room(0), counted[0][0] + counted[0][1].n_queries):
        counted.append((first, found))
        total += found.n_pairs
        require(total * bytes_each + working, like, _WHAT)

    def all_pieces() -> Iterator[list[Array]]:
        while pieces:
            yield pieces.pop(0)
        with Progress(search.n_queries - counted[0][0], "queries") as progress:
            for piece in pieces_of(counted):
                yield piece
                progress.advance(piece[0].shape[0])

    return _filled(all_pieces(), total, dtypes, like)


def _as_one_query(parts: Iterable[Found]) -> Iterator[Found]:
    """The parts of a crowd with no counts of their own, and then an empty part that has their total."""
    total: Array = 0
    for part in parts:
        total = part.counts + total
        yield part._replace(counts=total[:0])
    yield Found(part.distances[:0], part.rows[:0], total)


def _filled(pieces: Iterable[Sequence[Array]], total: int, dtypes: Sequence[str], like: Array) -> list[Array]:
    """`total` may be too large, since it counts rows that were then dropped as their own neighbours."""
    xp = namespace(like)
    on_host = xp is np or is_jax(like)  # JAX arrays cannot be written to
    wholes = [
        aligned_empty((total,), name)
        if on_host
        else xp.empty((total,), dtype=getattr(xp, name), device=device(like))
        for name in dtypes
    ]
    counts, end = [], 0
    for some, *parts in pieces:
        start, end = end, end + parts[0].shape[0]
        if end > total:
            raise ValueError("The rows or the queries changed during the search.")
        counts.append(some)
        for whole, part in zip(wholes, parts, strict=True):
            whole[start:end] = move(part, whole)
    return [join(counts), *(move(whole[:end], like) for whole in wholes)]


def refuse_if_hopeless(search: Search, request: Within, n_rows: int, bytes_each: int, like: Array) -> None:
    """Spares the wait for a count of every pair, if a few queries show a result far beyond memory."""
    if search.n_queries < 32 * _SAMPLE or fits(search.n_queries * n_rows * bytes_each // 4, like):
        return
    # A step with no small factor, so that the sample does not keep time with a pattern in the queries.
    step = next(each for each in count(search.n_queries // _SAMPLE) if math.gcd(each, 30030) == 1)
    span = slice(0, search.n_queries, step)
    counts = np.sort(
        to_host(search.source.answer(request.with_room(0).for_queries(span), search.load(span)).counts)
    )
    # Leaving out the densest few keeps one unusual query from speaking for thousands.
    estimate = int(bytes_each * search.n_queries * counts[:-3].sum() / len(counts))
    if not fits(estimate // 4, like):
        require(estimate, like, _WHAT)
