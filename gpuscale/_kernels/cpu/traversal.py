"""Walking the tree with many queries at once, so that each leaf is read once for all that need it."""

import numpy as np

from ..._arrays.core import Array
from . import tile
from .candidates import finish, offer, open_job, reset
from .formulas import measure
from .jit import inlined, kernel, routine
from .leaves import BOXES_ONLY, DOT, SUM_OF_SIZES, box_floor, open_index
from .pointers import Pointer, Record, at
from .rounding import FLOAT32_ERROR, round_queries, unit_of
from .rows import copy_row, embed, gather_block, open_matrix, prefetch_row, read_row, to_block
from .simd import WIDTH, at_most, load, lowest_bit, splat, store
from .tile import CHUNK, PANEL_ROWS, QUERIES

_TERMS = 3 * WIDTH
_PANEL_BITS = PANEL_ROWS.bit_length() - 1
_CACHED_BYTES = 2**17  # of panels, which stay in the second-level cache while every query passes over them


@routine
def _scan(job: Record, index: Record, height: int, group: int, lane: int, first: int, last: int) -> int:
    queries, terms = at(job.rounded, group * job.group_words + lane), at(job.terms, group * _TERMS + lane)
    panels, biases, steps = index.panels, index.biases, index.steps
    arguments = (queries, terms, panels, biases, steps, index.n_words, first, last, job.scores, job.hits)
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
    width, ceilings = index.width, job.query
    for lane in range(WIDTH):
        slot = slots[min(lane, count - 1)]
        copy_row(at(job.embedded, slot * width), width, at(job.spare, lane * width))
        ceilings[lane] = job.ceilings[slot] if lane < count else np.nan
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
    panel = _scan(job, index, height, group, top, first, last)
    while panel < last:
        for word in range((height * PANEL_ROWS + 63) >> 6):
            hits = job.hits[word]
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
                    ceiling = offer(
                        job, slots[lane], rows[place - origin], lower, lower + slacks[lane] + 2 * unit * own
                    )
                    terms[2 * WIDTH + lane] = (ceiling - bases[lane]) * per_unit
        panel = _scan(job, index, height, group, top, panel + 1, last)


@routine
def _screen_leaf(job: Record, index: Record, leaf: int, n_rows: int, active: Pointer, count: int) -> None:
    origin = index.first_panel[leaf]
    end = origin + (n_rows + PANEL_ROWS - 1) // PANEL_ROWS
    stride = max(1, _CACHED_BYTES // (4 * PANEL_ROWS * (index.n_words + 2)))
    for first in range(origin, end, stride):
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
                offer(job, slot, rows[first + lane], found[lane], found[lane])


@routine
def _descend(job: Record, index: Record, root: int, count: int, skip_homes: bool) -> None:
    """Searches a subtree for the slots in job.active[:count]. A node's survivors follow its parent's."""
    stack, active = job.stack, job.active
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
            n_rows = index.stop[node] - index.start[node]
            if job.k and index.uniform[node]:  # of equal rows, only the first k can be wanted
                n_rows = min(n_rows, job.k)
            if index.geometry >= BOXES_ONLY:
                _measure_leaf(job, index, node, n_rows, at(active, last), end - last)
            else:
                _screen_leaf(job, index, node, n_rows, at(active, last), end - last)


@kernel
def search(address: int) -> int:
    """Runs a job. Returns -1 if it ran out of allowance, else the pairs that a radius had, stored or not."""
    job = open_job(address)
    index = open_index(job.index)
    for slot in range(job.n_slots):
        prefetch_row(open_matrix(job.queries), job.numbers[min(slot + 8, job.n_slots - 1)])
        embed(open_matrix(job.queries), job.numbers[slot], at(job.embedded, slot * index.width))
        reset(job, slot)
    count = 0
    for slot in range(job.n_slots if job.k else 0):  # a query's own corner gives it a low ceiling early
        job.active[count] = slot
        count += 1
        if slot + 1 == job.n_slots or job.homes[slot + 1] != job.homes[slot]:
            _descend(job, index, job.homes[slot], count, False)
            count = 0
    for slot in range(job.n_slots):
        job.active[slot] = slot
    _descend(job, index, 0, job.n_slots, job.k > 0)
    if job.allowance < 0:
        return -1
    for slot in range(job.n_slots):
        finish(job, slot)
    return job.n_out


@kernel
def find_homes(
    address: int, queries: int, least: int, first: int, last: int, homes: Array, spare: Array
) -> None:
    """For each query, the deepest node on its side of every split that has at least `least` rows."""
    index, Q = open_index(address), open_matrix(queries)
    for query in range(first, last):
        read_row(Q, query, at(spare, 0))
        node = 0
        while index.left[node]:
            feature = index.feature[node]
            child = index.left[node] + (feature < 0 or spare[feature] > index.threshold[node])
            if index.stop[child] - index.start[child] < least:
                break
            node = child
        homes[query] = node
