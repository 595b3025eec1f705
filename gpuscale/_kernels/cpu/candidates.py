"""What each query has found so far.

A query keeps the k smallest upper bounds in a heap, whose top is its `ceiling`, and every row whose lower
bound is not above that. Exact distances wait until the end, when only about k rows are left.
"""

import numpy as np

from .formulas import measure, to_score
from .jit import inlined, routine
from .pointers import FLOAT, FLOAT32S, FLOATS, INT, INT16S, INTS, Pointer, Record, Struct, at
from .rows import gather_block, open_matrix, prefetch_row, prepare
from .simd import WIDTH
from .sorting import sort_pairs

# One thread's share of a search. A `slot` numbers a query within it.
Job = Struct(
    "Job",
    index=INT,
    rows=INT,
    queries=INT,
    numbers=INTS,  # each slot's row in the queries
    homes=INTS,  # the node that each slot searches first
    n_slots=INT,
    first=INT,  # only leaves that start in first..last of the tree's order are searched
    last=INT,
    k=INT,  # 0 for a radius search
    radius=FLOAT,
    # Results: (queries, k) or, for a radius, up to `room` triples.
    out_distances=FLOATS,
    out_rows=INTS,
    out_queries=INTS,
    room=INT,
    n_out=INT,
    # For each slot.
    capacity=INT,
    heaps=FLOATS,
    lowers=FLOATS,
    held=INTS,
    n_held=INTS,
    ceilings=FLOATS,
    embedded=FLOATS,
    # For each query that is active in the current leaf.
    rounded=INT16S,
    bases=FLOATS,
    slacks=FLOATS,
    factors=FLOAT32S,
    limits=FLOAT32S,
    # Scratch.
    active=INTS,
    stack=INTS,
    scores=FLOAT32S,
    hits=INTS,
    query=FLOATS,
    spare=FLOATS,
    block=FLOATS,
    spare_keys=FLOATS,
    spare_rows=INTS,
)
open_job = Job.open


@inlined
def reset(job: Record, slot: int) -> None:
    job.n_held[slot] = 0
    job.ceilings[slot] = np.inf if job.k else to_score(open_matrix(job.rows), job.radius)
    heap = at(job.heaps, slot * (job.k + 1))
    for place in range(job.k):
        heap[place] = np.inf
    heap[job.k] = -np.inf  # so that the last parent can always compare two children


@inlined
def offer(job: Record, slot: int, row: int, lower: float, upper: float) -> None:
    """Takes a row whose score lies between the bounds."""
    k, count = job.k, job.n_held[slot]
    job.lowers[slot * job.capacity + count], job.held[slot * job.capacity + count] = lower, row
    job.n_held[slot] = count + 1
    if k and upper < job.ceilings[slot]:
        heap = at(job.heaps, slot * (k + 1))
        place, child = 0, 1
        while child < k:
            child += heap[child + 1] > heap[child]
            if heap[child] <= upper:
                break
            heap[place], place, child = heap[child], child, 2 * child + 1
        heap[place] = upper
        job.ceilings[slot] = heap[0]
    if count + 1 == job.capacity:
        settle(job, slot, False)


@routine
def _measure_held(job: Record, slot: int, held: Pointer, count: int, out: Pointer) -> None:
    X = open_matrix(job.rows)
    for place in range(min(count, WIDTH)):
        prefetch_row(X, held[place])
    prepare(open_matrix(job.queries), job.numbers[slot], job.query)
    for first in range(0, count, WIDTH):
        for place in range(first + WIDTH, min(first + 2 * WIDTH, count)):
            prefetch_row(X, held[place])
        gather_block(X, at(held, first), count - first, job.spare, job.block)
        measure(X, job.query, job.block, at(out, first))


@routine
def settle(job: Record, slot: int, final: bool) -> None:
    """Makes room among a query's rows, by exact distances if bounds cannot. `final` writes its answer."""
    k, ceiling = job.k, job.ceilings[slot]
    keys, held = at(job.lowers, slot * job.capacity), at(job.held, slot * job.capacity)
    count = 0
    for place in range(job.n_held[slot]):
        keys[count], held[count] = keys[place], held[place]
        count += keys[place] <= ceiling
    job.n_held[slot] = count
    if k and not final and 2 * count < job.capacity + k:
        return
    _measure_held(job, slot, held, count, keys)
    query = job.numbers[slot]
    if k == 0:
        for place in range(count):
            if keys[place] <= job.radius:
                if job.n_out < job.room:
                    job.out_queries[job.n_out], job.out_rows[job.n_out] = query, held[place]
                    job.out_distances[job.n_out] = keys[place]
                job.n_out += 1
        job.n_held[slot] = 0
        return
    sort_pairs(keys, held, count, job.spare_keys, job.spare_rows)
    if final:
        for place in range(k):  # a part of the rows may have fewer than k
            job.out_distances[query * k + place] = keys[place] if place < count else np.inf
            job.out_rows[query * k + place] = held[place] if place < count else 2**62
        return
    heap = at(job.heaps, slot * (k + 1))
    for place in range(k):  # descending order is a heap
        heap[k - 1 - place] = keys[place] = to_score(open_matrix(job.rows), keys[place])
    # to_score rounds, and a sine need not even be monotone in its last place.
    job.n_held[slot], job.ceilings[slot] = k, heap[0] + abs(heap[0]) * 2.0**-50
    for place in range(k):
        heap[place] += abs(heap[place]) * 2.0**-50
