"""The last exact distances of a job, row by row.

Fetching a long row from memory takes several times as long as its distance does. Many of a job's queries
want the same rows, so all the waiting pairs are sorted by row, and each row is fetched once.
"""

from ..formulas import measure
from ..jit import inlined, routine
from ..pointers import Record, at, prefetch
from ..rows import is_directional, open_matrix, prefetch_row, prepare
from .candidates import settle, thin_out

_REREAD_FEATURES = 1024
_AHEAD = 6  # pairs between asking for a row and reading it


@inlined
def _sort_waiting(job: Record, n_rows: int) -> int:
    """Lists the places of the waiting rows in `pairs`, by buckets of consecutive rows. Returns how many."""
    buckets, shift = job.buckets, 0
    while (n_rows - 1) >> shift >= job.n_buckets:
        shift += 1
    for bucket in range(job.n_buckets):
        buckets[bucket] = 0
    for slot in range(job.n_slots):
        thin_out(job, slot, job.capacity)
        for place in range(slot * job.capacity + job.n_exact[slot], slot * job.capacity + job.n_held[slot]):
            buckets[job.held[place] >> shift] += 1
    total = 0
    for bucket in range(job.n_buckets):
        buckets[bucket], total = total, total + buckets[bucket]
    for slot in range(job.n_slots):
        for place in range(slot * job.capacity + job.n_exact[slot], slot * job.capacity + job.n_held[slot]):
            bucket = job.held[place] >> shift
            job.pairs[buckets[bucket]] = place
            buckets[bucket] += 1
    return total


@routine
def measure_waiting(job: Record, n_rows: int) -> None:
    """Leaves no row waiting, unless there are more than the allowance. The metric `measures_singly`."""
    X, total, row = open_matrix(job.rows), _sort_waiting(job, n_rows), -1
    if total > job.allowance:
        job.allowance = -1
        return
    Q, queries = open_matrix(job.queries), job.prepared if job.stretch else job.embedded
    # Narrow values take less of the cache as they were given, and are quickly widened again.
    rereads = Q.column_stride <= 4 and X.features >= _REREAD_FEATURES and not is_directional(Q)
    for slot in range(job.n_slots if job.stretch and not rereads else 0):
        prepare(Q, job.numbers[slot], at(queries, slot * X.padded))
    coming = -1
    for pair in range(total):
        prefetch(job.held, job.pairs[min(pair + 3 * _AHEAD, total - 1)])
        ahead, place = job.held[job.pairs[min(pair + _AHEAD, total - 1)]], job.pairs[pair]
        if ahead != coming:
            coming = ahead
            prefetch_row(X, coming)
        if job.held[place] != row:
            row = job.held[place]
            prepare(X, row, job.block)
        slot = place // job.capacity
        if rereads:
            prepare(Q, job.numbers[slot], job.query)
        measure(X, job.query if rereads else at(queries, slot * X.padded), job.block, True, job.spare)
        job.lowers[place] = job.spare[0]
    for slot in range(job.n_slots):
        settle(job, slot, job.n_held[slot], 0)
