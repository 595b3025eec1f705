"""Searching one leaf, for all the queries that need it."""

import numpy as np

from ...contracts import FEW_ROUNDINGS
from ..formulas import measure
from ..jit import inlined, routine
from ..pointers import Pointer, Record, at, prefetch
from ..rows import (
    copy_row,
    gather_block,
    open_matrix,
    to_block,
)
from ..simd import (
    WIDTH,
    absolute,
    at_most,
    if_less,
    load,
    lowest_bit,
    min_of,
    minimum,
    splat,
    store,
)
from . import tile
from .candidates import offer
from .filtering import UNFILTERED, allows, open_labels, where_allowed
from .leaves import BOXES_ONLY, DOT, SUM_OF_SIZES, box_floor
from .rounding import FLOAT32_ERROR, round_queries, unit_of
from .tile import CHUNK, PANEL_ROWS, QUERIES

HANDS, _SEED_WORDS = 32, 2**13  # for `_seed_ceilings`, and the words of the rows that it reads
_TERMS = 3 * WIDTH
_PANEL_BITS = PANEL_ROWS.bit_length() - 1
_HIT_WORDS = -(-QUERIES * PANEL_ROWS // 64)
_CACHED_BYTES = 2**17  # of panels, which stay in the second-level cache while every query passes over them


@inlined
def _labels_by_place(job: Record, index: Record, leaf: int) -> Pointer:
    """The labels of a leaf's rows, lined up with its panels."""
    return at(open_labels(job.labels).in_order, index.start[leaf] - index.first_panel[leaf] * PANEL_ROWS)


@routine
def _scan(
    job: Record, index: Record, labels: Pointer, height: int, group: int, lane: int, first: int, last: int
) -> int:
    queries, terms = at(job.rounded, group * job.group_words + lane), at(job.terms, group * _TERMS + lane)
    panels, biases, steps = index.panels, index.biases, index.steps
    arguments = (
        queries, terms, panels, biases, steps, index.n_words, first, last, job.scores, job.hits,
        open_labels(job.labels).match, labels, at(job.lane_labels, group * WIDTH + lane),
    )  # fmt: skip
    if index.coarse and index.features <= CHUNK:
        return tile.chunk(arguments) if height > 1 else tile.chunk_of_one(arguments)
    if index.coarse:
        return tile.chunks(arguments) if height > 1 else tile.chunks_of_one(arguments)
    if index.geometry <= DOT:
        return tile.products(arguments) if height > 1 else tile.products_of_one(arguments)
    if index.geometry == SUM_OF_SIZES:
        return tile.minima(arguments) if height > 1 else tile.minima_of_one(arguments)
    return tile.largest(arguments) if height > 1 else tile.largest_of_one(arguments)


@routine
def _round_group(job: Record, index: Record, leaf: int, group: int, slots: Pointer, count: int) -> None:
    """Readies up to QUERIES queries for a leaf. A lane with no query gets a limit that nothing is under."""
    width, ceilings, labels = index.width, job.query, open_labels(job.labels)
    for lane in range(WIDTH):
        slot = slots[min(lane, count - 1)]
        copy_row(at(job.embedded, slot * width), width, at(job.spare, lane * width))
        ceilings[lane] = job.ceilings[slot] if lane < count else np.nan
        if labels.match != UNFILTERED:
            job.lane_labels[group * WIDTH + lane] = labels.of_queries[job.numbers[slot]]
    to_block(job.spare, width, job.block)
    base, slack, factor, margin = round_queries(
        index, leaf, job.block, at(job.rounded, group * job.group_words)
    )
    store(job.bases, group * WIDTH, base - slack)
    store(job.slacks, group * WIDTH, slack + slack)
    store(job.terms, group * _TERMS, factor)
    store(job.terms, group * _TERMS + WIDTH, splat(0.0) - margin)
    # Rounding is monotone, so a float32 score under the exact limit is also under the rounded one.
    limits = (load(ceilings, 0) - (base - slack)) * splat(1 / unit_of(index, leaf))
    store(job.terms, group * _TERMS + 2 * WIDTH, limits)


@routine
def _seed_ceilings(
    job: Record,
    index: Record,
    leaf: int,
    slots: Pointer,
    group: int,
    top: int,
    height: int,
    count: int,
    last: int,
) -> None:
    """Gives `count` queries a first ceiling, from the leaf's panels up to `last`.

    With none, the first rows would all be offered one by one, only to be beaten. So the rows are dealt to a
    few hands, and each keeps its least upper bound. The k-th smallest of those has k rows under it.
    """
    unit, terms, hands = unit_of(index, leaf), at(job.terms, group * _TERMS + top), job.hands
    match, labels = open_labels(job.labels).match, _labels_by_place(job, index, leaf)
    for cell in range(0, count * HANDS, WIDTH):
        store(hands, cell, splat(np.inf))
    panel = _scan(job, index, labels, height, group, top, index.first_panel[leaf], last)
    while panel < last:
        for row in range(0, PANEL_ROWS, WIDTH):
            place = panel * PANEL_ROWS + row
            own, steps = splat(FLOAT32_ERROR) * absolute(load(index.biases, place)), load(index.steps, place)
            for lane in range(count):
                width = (own - steps * splat(terms[WIDTH + lane])) * splat(2 * job.span)
                cell = lane * HANDS + place % HANDS
                uppers = load(job.scores, lane * PANEL_ROWS + row) + width
                if match != UNFILTERED:
                    uppers = where_allowed(
                        match, load(labels, place), job.lane_labels[group * WIDTH + top + lane], uppers
                    )
                store(hands, cell, minimum(uppers, load(hands, cell)))
        panel = _scan(job, index, labels, height, group, top, panel + 1, last)
    for lane in range(count):
        base, slack = job.bases[group * WIDTH + top + lane], job.slacks[group * WIDTH + top + lane]
        kth = unit * _kth_of_hands(at(hands, lane * HANDS), job.k)
        upper = base + kth + job.span * slack + FEW_ROUNDINGS * (abs(base) + abs(kth) + slack)
        ceiling = job.ceilings[slots[top + lane]] = min(job.ceilings[slots[top + lane]], upper)
        terms[2 * WIDTH + lane] = (ceiling - base) / unit


@inlined
def _kth_of_hands(hands: Pointer, k: int) -> float:
    """By counting, which has no branch to mispredict."""
    least = splat(np.inf)
    for first in range(0, HANDS, WIDTH):
        own, above = load(hands, first), splat(0.0)
        for rival in range(HANDS):
            above = if_less(own, splat(hands[rival]), above + splat(1.0), above)
        least = minimum(if_less(splat(HANDS - k), above, splat(np.inf), own), least)
    return min_of(least)


@inlined
def _screen_panels(
    job: Record,
    index: Record,
    leaf: int,
    n_rows: int,
    slots: Pointer,
    group: int,
    top: int,
    height: int,
    first: int,
    last: int,
) -> None:
    unit, origin = unit_of(index, leaf), index.first_panel[leaf] * PANEL_ROWS
    per_unit, rows, terms = 1 / unit, at(index.order, index.start[leaf]), at(job.terms, group * _TERMS)
    bases, slacks = at(job.bases, group * WIDTH), at(job.slacks, group * WIDTH)
    labels = _labels_by_place(job, index, leaf)
    panel = _scan(job, index, labels, height, group, top, first, last)
    while panel < last:
        words = 0
        for word in range(_HIT_WORDS):  # a branch for each word would seldom be predicted
            words |= ((job.hits[word] != 0) & (64 * word < height * PANEL_ROWS)) << word
        while words:
            word = lowest_bit(words)
            hits, words = job.hits[word], words & (words - 1)
            while hits:
                cell = 64 * word + lowest_bit(hits)
                hits &= hits - 1
                lane, place = top + (cell >> _PANEL_BITS), panel * PANEL_ROWS + (cell & PANEL_ROWS - 1)
                if place - origin < n_rows:
                    lower = bases[lane] + unit * job.scores[cell]
                    own = (
                        FLOAT32_ERROR * abs(index.biases[place])
                        - np.float64(index.steps[place]) * terms[WIDTH + lane]
                    )
                    upper = lower + job.span * (slacks[lane] + 2 * unit * own)
                    ceiling = offer(job, slots[lane], rows[place - origin], lower, upper)
                    terms[2 * WIDTH + lane] = (ceiling - bases[lane]) * per_unit
        panel = _scan(job, index, labels, height, group, top, panel + 1, last)


@routine
def _screen_leaf(job: Record, index: Record, leaf: int, n_rows: int, active: Pointer, count: int) -> None:
    origin = index.first_panel[leaf]
    end = origin + (n_rows + PANEL_ROWS - 1) // PANEL_ROWS
    stride = max(1, _CACHED_BYTES // (4 * PANEL_ROWS * (index.n_words + 2)))
    may_seed = not job.stretch and 0 < 4 * job.k <= 3 * HANDS and n_rows >= 2 * HANDS
    seen = min(end, origin + max(256, _SEED_WORDS // index.n_words) // PANEL_ROWS)
    for first in range(origin, end, stride):
        for place in range(
            (first - origin) * PANEL_ROWS, min(n_rows, (first + stride - origin) * PANEL_ROWS), WIDTH
        ):
            prefetch(index.order, index.start[leaf] + place)  # a hit should not wait for its row's number
        for group in range((count + QUERIES - 1) // QUERIES):
            slots, members = at(active, group * QUERIES), min(QUERIES, count - group * QUERIES)
            if job.allowance < 0:
                return
            if first == origin:
                _round_group(job, index, leaf, group, slots, members)
            height = QUERIES if 2 * members > QUERIES else 1
            for top in range(0, members, height):
                if first == origin and may_seed and job.ceilings[slots[top]] == np.inf:
                    _seed_ceilings(
                        job, index, leaf, slots, group, top, height, min(height, members - top), seen
                    )
                _screen_panels(
                    job, index, leaf, n_rows, slots, group, top, height, first, min(first + stride, end)
                )


@routine
def _measure_leaf(job: Record, index: Record, leaf: int, n_rows: int, active: Pointer, count: int) -> None:
    X, rows = open_matrix(index.rows), at(index.order, index.start[leaf])
    labels = open_labels(job.labels)
    block, found = at(job.block, WIDTH * X.padded), at(job.query, X.padded)  # `offer` may use the first parts
    for first in range(0, n_rows, WIDTH):
        gather_block(X, at(rows, first), n_rows - first, job.spare, block)
        for place in range(count):
            slot = active[place]
            measure(X, at(job.embedded, slot * index.width), block, False, found)
            hits = at_most(load(found, 0), splat(job.ceilings[slot])) & (
                (1 << min(WIDTH, n_rows - first)) - 1
            )
            while hits:
                lane = lowest_bit(hits)
                hits &= hits - 1
                row = rows[first + lane]
                if labels.match == UNFILTERED or allows(labels, labels.of_rows[row], job.numbers[slot]):
                    offer(job, slot, row, found[lane], found[lane])


@routine
def offer_first(job: Record, slot: int, rows: Pointer, count: int, are_listed: bool, lower: float) -> None:
    """Of rows that tie, only the first k that are eligible can be wanted. Unlisted ones count up from 0."""
    labels, left = open_labels(job.labels), job.k
    for place in range(count):
        row = rows[place] if are_listed else place
        if labels.match == UNFILTERED or allows(labels, labels.of_rows[row], job.numbers[slot]):
            offer(job, slot, row, lower, np.inf)
            left -= 1
            if left == 0:
                return


@inlined
def search_leaf(job: Record, index: Record, leaf: int, active: Pointer, count: int) -> None:
    n_rows = index.stop[leaf] - index.start[leaf]
    if job.k and index.uniform[leaf]:
        if open_labels(job.labels).match != UNFILTERED:
            for place in range(count):
                floor = box_floor(index, leaf, at(job.embedded, active[place] * index.width))
                offer_first(job, active[place], at(index.order, index.start[leaf]), n_rows, True, floor)
            return
        n_rows = min(n_rows, job.k)  # of equal rows, only the first k can be wanted
    if index.geometry >= BOXES_ONLY:
        _measure_leaf(job, index, leaf, n_rows, active, count)
    else:
        _screen_leaf(job, index, leaf, n_rows, active, count)
