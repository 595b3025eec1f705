"""Walking the tree with many queries at once, so that each leaf is read once for all that need it."""

from ..._arrays.core import Array
from . import tile
from .candidates import offer, open_job, reset, settle
from .formulas import measure
from .jit import inlined, kernel, routine
from .panels import BOXES_ONLY, DOT, SUM_OF_SIZES, box_floor, open_index, round_query, unit_of
from .pointers import Pointer, Record, at
from .rows import embed, gather_block, open_matrix, read_row
from .simd import WIDTH, at_most, load, lowest_bit, splat
from .tile import PANEL_ROWS, QUERIES

_CACHED_BYTES = 2**17  # of panels, which stay in the second-level cache while every query passes over them


@routine
def _scan(job: Record, index: Record, height: int, place: int, first: int, last: int) -> int:
    arguments = (
        *(at(job.rounded, place * index.width), index.width, at(job.factors, place), at(job.limits, place)),
        *(index.panels, index.biases, index.n_pairs, first, last, job.scores, job.hits),
    )
    if index.geometry <= DOT:
        return tile.products(*arguments) if height > 1 else tile.products_of_one(*arguments)
    if index.geometry == SUM_OF_SIZES:
        return tile.minima(*arguments) if height > 1 else tile.minima_of_one(*arguments)
    return tile.largest(*arguments) if height > 1 else tile.largest_of_one(*arguments)


@inlined
def _set_limit(job: Record, place: int, slot: int, per_unit: float) -> None:
    # Rounding is monotone, so a float32 score under the exact limit is also under the rounded one.
    job.limits[place] = (job.ceilings[slot] + job.slacks[place] - job.bases[place]) * per_unit


@routine
def _screen_leaf(job: Record, index: Record, leaf: int, n_rows: int, active: Pointer, count: int) -> None:
    unit = unit_of(index, leaf)
    per_unit = 1 / unit
    for place in range(count):
        query, rounded = at(job.embedded, active[place] * index.width), at(job.rounded, place * index.width)
        job.bases[place], job.slacks[place], job.factors[place] = round_query(index, leaf, query, rounded)
        _set_limit(job, place, active[place], per_unit)
    rows, origin = at(index.order, index.start[leaf]), index.first_panel[leaf]
    end = origin + (n_rows + PANEL_ROWS - 1) // PANEL_ROWS
    step = max(1, _CACHED_BYTES // (4 * PANEL_ROWS * index.n_pairs))
    for first in range(origin, end, step):
        top, last = 0, min(first + step, end)
        while top < count:
            height = QUERIES if count - top >= QUERIES else 1
            panel = _scan(job, index, height, top, first, last)
            while panel < last:
                for place in range(top, top + height):
                    hits, slot = job.hits[place - top], active[place]
                    if hits == 0:
                        continue
                    base, slack = job.bases[place], job.slacks[place]
                    while hits:
                        lane = lowest_bit(hits)
                        hits &= hits - 1
                        position = (panel - origin) * PANEL_ROWS + lane
                        score = base + unit * job.scores[(place - top) * PANEL_ROWS + lane]
                        if position < n_rows and score - slack <= job.ceilings[slot]:
                            offer(job, slot, rows[position], score - slack, score + slack)
                    _set_limit(job, place, slot, per_unit)
                panel = _scan(job, index, height, top, panel + 1, last)
            top += height


@routine
def _measure_leaf(job: Record, index: Record, leaf: int, n_rows: int, active: Pointer, count: int) -> None:
    X, rows = open_matrix(index.rows), at(index.order, index.start[leaf])
    # `settle` uses the first halves of these.
    block, found = at(job.block, WIDTH * X.padded), at(job.spare, X.padded)
    for first in range(0, n_rows, WIDTH):
        gather_block(X, at(rows, first), n_rows - first, job.spare, block)
        for place in range(count):
            slot = active[place]
            measure(X, at(job.embedded, slot * index.width), block, found)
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
    while depth:
        depth -= 3
        node, first, last = stack[depth], stack[depth + 1], stack[depth + 2]
        if index.stop[node] <= job.first or index.start[node] >= job.last:
            continue
        end = last
        for place in range(first, last):
            slot = active[end] = active[place]
            reachable = box_floor(index, node, at(job.embedded, slot * index.width)) <= job.ceilings[slot]
            end += reachable & ((job.homes[slot] != node) | (not skip_homes))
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
    """Runs a job. Returns the number of pairs that a radius search found, whether or not it had room."""
    job = open_job(address)
    index = open_index(job.index)
    for slot in range(job.n_slots):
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
    for slot in range(job.n_slots):
        settle(job, slot, True)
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
