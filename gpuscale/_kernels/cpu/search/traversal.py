"""Walking the tree with many queries at once, so that each leaf is read once for all that need it."""

import numpy as np

from ...._arrays.core import Array
from ..jit import inlined, kernel, routine
from ..pointers import Pointer, Record, at
from ..rows import (
    INNER_PRODUCT,
    embed,
    is_directional,
    open_matrix,
    prefetch_row,
    prepare,
    read_row,
)
from ..simd import (
    WIDTH,
    absolute,
    load,
    max_of,
    maximum,
    splat,
)
from .by_row import measure_waiting
from .candidates import finish, open_job, reset
from .filtering import may_allow, open_labels
from .leaves import box_floor, open_index
from .scanning import offer_first, search_leaf

_NO_HOME = -1  # for a query from which every row is equally far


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
            search_leaf(job, index, node, at(active, last), end - last)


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
            offer_first(job, slot, index.order, index.stop[0], False, -np.inf)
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
