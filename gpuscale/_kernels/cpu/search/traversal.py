"""Walking the tree with many queries at once, so that each leaf is read once for all that need it."""

import numpy as np

from ...._arrays.core import Array
from ..formulas import measure
from ..jit import inlined, kernel, routine
from ..pointers import Pointer, Record, at, prefetch
from ..rows import (
    INNER_PRODUCT,
    copy_row,
    embed,
    gather_block,
    is_directional,
    open_matrix,
    prefetch_row,
    prepare,
    read_row,
    to_block,
)
from ..simd import WIDTH, absolute, at_most, load, lowest_bit, max_of, maximum, splat, store
from . import tile
from .by_row import measure_waiting
from .candidates import finish, offer, open_job, reset
from .filtering import UNFILTERED, allows, may_allow, open_labels
from .leaves import BOXES_ONLY, DOT, SUM_OF_SIZES, box_floor, open_index
from .rounding import FLOAT32_ERROR, round_queries, unit_of
from .tile import CHUNK, PANEL_ROWS, QUERIES

_NO_HOME = -1  # for a query from which every row is equally far
_TERMS = 3 * WIDTH
_PANEL_BITS = PANEL_ROWS.bit_length() - 1
_HIT_WORDS = -(-QUERIES * PANEL_ROWS // 64)
_CACHED_BYTES = 2**17  # of panels, which stay in the second-level cache while every query passes over them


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
    labels = at(open_labels(job.labels).in_order, index.start[leaf] - origin)  # lined up with the panels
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
def _offer_first(job: Record, slot: int, rows: Pointer, count: int, are_listed: bool, lower: float) -> None:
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
def _search_leaf(job: Record, index: Record, leaf: int, active: Pointer, count: int) -> None:
    n_rows = index.stop[leaf] - index.start[leaf]
    if job.k and index.uniform[leaf]:
        if open_labels(job.labels).match != UNFILTERED:
            for place in range(count):
                floor = box_floor(index, leaf, at(job.embedded, active[place] * index.width))
                _offer_first(job, active[place], at(index.order, index.start[leaf]), n_rows, True, floor)
            return
        n_rows = min(n_rows, job.k)  # of equal rows, only the first k can be wanted
    if index.geometry >= BOXES_ONLY:
        _measure_leaf(job, index, leaf, n_rows, active, count)
    else:
        _screen_leaf(job, index, leaf, n_rows, active, count)


@routine
def _descend(job: Record, index: Record, root: int, count: int, skip_homes: bool) -> None:
    """Searches a subtree for the slots in job.active[:count]. A node's survivors follow its parent's."""
    stack, active, labels = job.stack, job.active, open_labels(job.labels)
    stack[0], stack[1], stack[2], depth = root, 0, count, 3
    while depth and job.allowance >= 0:
        depth -= 3
        node, first, last = stack[depth], stack[depth + 1], stack[depth + 2]
        if index.stop[node] <= job.first or index.start[node] >= job.last:
            continue
        end = last
        for place in range(first, last):
            slot = active[end] = active[place]
            home = job.homes[slot]
            if home == _NO_HOME or not may_allow(labels, node, job.numbers[slot]):
                continue
            if index.start[node] <= index.start[home] < index.stop[node] and node <= home:  # on the way home
                end += node != home or not skip_homes
            else:
                end += box_floor(index, node, at(job.embedded, slot * index.width)) <= job.ceilings[slot]
        left = index.left[node]
        if end > last and left:
            query = at(job.embedded, active[(last + end) // 2] * index.width)
            right_first = box_floor(index, left + 1, query) < box_floor(index, left, query)
            stack[depth], stack[depth + 1], stack[depth + 2] = left + (not right_first), last, end
            stack[depth + 3], stack[depth + 4], stack[depth + 5] = left + right_first, last, end
            depth += 6
        elif end > last and index.start[node] >= job.first:
            _search_leaf(job, index, node, at(active, last), end - last)


@kernel
def search(address: int) -> int:
    """Runs a job. Returns -1 if it ran out of allowance, else the pairs that a radius had, stored or not."""
    job = open_job(address)
    index = open_index(job.index)
    for slot in range(job.n_slots):
        prefetch_row(open_matrix(job.screened), job.numbers[min(slot + 8, job.n_slots - 1)])
        embed(open_matrix(job.screened), job.numbers[slot], at(job.embedded, slot * index.width))
        reset(job, slot)
        if job.homes[slot] == _NO_HOME and job.first == 0:
            _offer_first(job, slot, index.order, index.stop[0], False, -np.inf)
    count = 0
    for slot in range(job.n_slots if job.k else 0):  # a query's own corner gives it a low ceiling early
        job.active[count] = slot
        count += 1
        if slot + 1 == job.n_slots or job.homes[slot + 1] != job.homes[slot]:
            _descend(job, index, max(0, job.homes[slot]), count, False)
            count = 0
    for slot in range(job.n_slots):
        job.active[slot] = slot
    _descend(job, index, 0, job.n_slots, job.k > 0)
    if job.n_buckets and job.allowance >= 0:
        measure_waiting(job, index.stop[0])
    if job.allowance < 0:
        return -1
    for slot in range(job.n_slots):
        finish(job, slot)
    return job.n_out


@inlined
def _ties_with_all(Q: Record, query: int, spare: Pointer) -> bool:
    """Whether the query is all zeros, for a metric that then gives every row the same distance."""
    if not (is_directional(Q) or Q.formula == INNER_PRODUCT):
        return False
    prepare(Q, query, spare)
    sizes = splat(0.0)
    for offset in range(0, Q.padded, WIDTH):
        sizes = maximum(absolute(load(spare, offset)), sizes)
    return max_of(sizes) == 0


@kernel
def find_homes(
    address: int, queries: int, screened: int, least: int, first: int, last: int, homes: Array, spare: Array
) -> None:
    """For each query, the deepest node on its side of every split that has at least `least` rows."""
    index = open_index(address)
    for query in range(first, last):
        if least and _ties_with_all(open_matrix(queries), query, at(spare, 0)):
            homes[query] = _NO_HOME
            continue
        read_row(open_matrix(screened), query, at(spare, 0))
        node = 0
        while index.left[node]:
            feature = index.feature[node]
            child = index.left[node] + (feature < 0 or spare[feature] > index.threshold[node])
            if index.stop[child] - index.start[child] < least:
                break
            node = child
        homes[query] = node
