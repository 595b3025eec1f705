"""What each query has found so far.

A query's `ceiling` is its k-th smallest upper bound, kept up to date for a small k and otherwise selected now
and then. It holds every row whose lower bound is not above that. Exact distances wait as long as there is
room, since most rows drop out meanwhile.

The upper bounds of 8 bits are far too careful, so a search may guess lower ones. Lower bounds are never
guessed: every row that was dropped lies above the ceiling. So the answer is proven if, in the end, its k-th
exact score is not above the ceiling. A projection gives no upper bounds at all. Its guesses only say which
rows to work out first, and exact distances alone set its ceiling.
"""

import math

import numpy as np

from ...contracts import FEW_ROUNDINGS, NOBODY, float64_error
from ..formulas import measure, measures_singly, to_score
from ..jit import inlined, routine
from ..pointers import FLOAT, FLOAT32S, FLOATS, INT, INTS, WORDS, Pointer, Record, Struct, at, prefetch
from ..rows import gather_block, is_directional, open_matrix, prefetch_row, prepare
from ..simd import (
    WIDTH,
    at_most,
    bit_count,
    load,
    maximum,
    minimum,
    shift_in,
    splat,
    store,
)
from ..sorting import sort_pairs

# One thread's share of a search. A `slot` numbers a query within it.
Job = Struct(
    "Job",
    index=INT,
    rows=INT,
    queries=INT,
    screened=INT,  # the queries as the index sees them: projected, or as they are
    labels=INT,
    numbers=INTS,  # each slot's row in the queries
    homes=INTS,  # the node that each slot searches first
    n_slots=INT,
    first=INT,  # only leaves that start in first..last of the tree's order are searched
    last=INT,
    k=INT,  # 0 for a radius search
    radii=FLOATS,  # one for each of the queries
    span=FLOAT,  # an upper bound is taken to lie this share of the way from the lower bound to the sure one
    stretch=FLOAT,  # as in `projection`, or 0 without one
    blurs=FLOATS,  # of each query and any row together
    # Results: (queries, k) or, for a radius, up to `room` triples and each slot's whole count.
    out_distances=FLOATS,
    out_rows=INTS,
    out_queries=INTS,
    out_counts=INTS,
    unproven=INTS,  # set to 1 for a query whose guesses were too low
    room=INT,
    n_out=INT,
    allowance=INT,  # exact distances left before a coarse screen has cost more than it saves
    # For each slot.
    tracked=INT,  # upper bounds that are kept: k in whole vectors, or 0 where that is too many
    bounds=FLOATS,
    capacity=INT,
    held=INTS,  # rows: first those whose exact distance is known, in order, and then those that wait
    lowers=FLOATS,  # the distance, or the lower bound
    uppers=FLOATS,
    n_exact=INTS,
    n_held=INTS,
    review_at=INTS,  # the number of rows held at which to thin them out
    ceilings=FLOATS,
    embedded=FLOATS,
    # For each group of queries that is active in the current leaf.
    group_words=INT,
    rounded=WORDS,
    bases=FLOATS,
    slacks=FLOATS,
    terms=FLOAT32S,
    lane_labels=WORDS,
    # For `by_row`.
    n_buckets=INT,  # 0 to work out each query's rows by themselves
    buckets=WORDS,
    pairs=WORDS,
    prepared=FLOATS,  # the queries, if `embedded` has only their projections
    # Scratch.
    active=INTS,
    stack=INTS,
    scores=FLOAT32S,
    hits=INTS,
    hands=FLOATS,
    query=FLOATS,
    spare=FLOATS,
    block=FLOATS,
    spare_keys=FLOATS,
    spare_rows=INTS,
)
open_job = Job.open
_float64_error = inlined(float64_error)
_BETWEEN_REVIEWS = 128  # rows of a projected search: each review costs k exact distances


@inlined
def _schedule_review(job: Record, slot: int) -> None:
    due, held = job.capacity - WIDTH, job.n_held[slot]  # `_kth_smallest` writes past the last row
    if job.stretch:
        due = min(due, held + 12 * job.k + _BETWEEN_REVIEWS)
    elif job.k and not job.tracked:
        due = min(due, max(job.k, held * 3 // 2 + 1))
    job.review_at[slot] = due


@inlined
def reset(job: Record, slot: int) -> None:
    job.n_held[slot] = job.n_exact[slot] = 0
    if job.k:
        job.ceilings[slot] = np.inf
    else:
        job.ceilings[slot] = to_score(open_matrix(job.rows), job.radii[job.numbers[slot]])
        job.out_counts[slot] = 0
    _schedule_review(job, slot)
    for offset in range(0, job.tracked, WIDTH):
        store(job.bounds, slot * job.tracked + offset, splat(np.inf))


@inlined
def offer(job: Record, slot: int, row: int, lower: float, upper: float) -> float:
    """Takes a row whose score lies between the bounds, with no branch to mispredict. Returns the ceiling."""
    count, tracked, ceiling = job.n_held[slot], job.tracked, job.ceilings[slot]
    place = slot * job.capacity + count
    job.held[place], job.lowers[place], job.uppers[place] = row, lower, upper
    job.n_held[slot] = count = count + (lower <= ceiling)
    if tracked:  # an insertion into sorted values
        bounds, before = at(job.bounds, slot * tracked), splat(-np.inf)
        for offset in range(0, tracked, WIDTH):
            these = load(bounds, offset)
            store(bounds, offset, minimum(these, maximum(shift_in(before, these), splat(upper))))
            before = these
        job.ceilings[slot] = min(ceiling, bounds[job.k - 1])
    if count == job.review_at[slot]:
        _review(job, slot)
    return job.ceilings[slot]


@routine
def _kth_smallest(values: Pointer, count: int, k: int) -> float:
    """Tries values, in a scattered order, that lie between the best guesses so far."""
    if count < k:
        return np.inf
    too_low, enough, mask = -np.inf, np.inf, 1
    for place in range(count, count + -count % WIDTH):
        values[place] = np.inf
    while mask < count:
        mask = 2 * mask + 1
    for turn in range(mask + 1):
        place = turn * 0x9E3779B1 & mask
        guess = values[min(place, count - 1)]
        if (too_low < guess) & (guess < enough):
            reached = 0
            for offset in range(0, count, WIDTH):
                reached += bit_count(at_most(load(values, offset), splat(guess)))
            too_low, enough = (too_low, guess) if reached >= k else (guess, enough)
            if k <= reached <= k + k // 8:
                break
    return enough


@routine
def _measure_held(job: Record, slot: int, held: Pointer, count: int, out: Pointer) -> None:
    X = open_matrix(job.rows)
    single = measures_singly(X)
    step = 1 if single else WIDTH
    ahead = max(2, 256 // X.padded) if single else WIDTH
    for place in range(min(count, ahead)):
        prefetch_row(X, held[place])
    prepare(open_matrix(job.queries), job.numbers[slot], job.query)
    for first in range(0, count, step):
        for place in range(first + ahead, min(first + ahead + step, count)):
            prefetch_row(X, held[place])
        if single:
            prepare(X, held[first], job.block)
        else:
            gather_block(X, at(held, first), count - first, job.spare, job.block)
        measure(X, job.query, job.block, single, job.spare)
        for lane in range(min(step, count - first)):
            out[first + lane] = job.spare[lane]


@routine
def _drop_beaten(job: Record, slot: int) -> int:
    """Keeps the waiting rows that are not above the ceiling. Returns how many."""
    first, ceiling = slot * job.capacity, job.ceilings[slot]
    held, lowers, uppers = at(job.held, first), at(job.lowers, first), at(job.uppers, first)
    count = job.n_exact[slot]
    for place in range(count, job.n_held[slot]):
        lower = lowers[place]
        held[count], lowers[count], uppers[count] = held[place], lower, uppers[place]
        count += lower <= ceiling
    job.n_held[slot] = count
    return count - job.n_exact[slot]


@routine
def _resolve(job: Record, slot: int, up_to: float) -> int:
    """Works out the waiting rows whose upper bound is at most `up_to`. Returns how many still wait."""
    first, known = slot * job.capacity, job.n_exact[slot]
    held, keys, uppers = at(job.held, first), at(job.lowers, first), at(job.uppers, first)
    spare_rows, spare_keys = at(job.spare_rows, job.capacity), at(job.spare_keys, job.capacity)
    end, later = known, 0
    for place in range(known, job.n_held[slot]):  # the others step aside until these are sorted
        row, lower, upper = held[place], keys[place], uppers[place]
        held[end] = spare_rows[later] = row
        spare_keys[later], uppers[known + later] = lower, upper
        end, later = end + (upper <= up_to), later + (upper > up_to)
    _measure_held(job, slot, at(held, known), end - known, at(keys, known))
    return settle(job, slot, end, later)


@routine
def settle(job: Record, slot: int, end: int, later: int) -> int:
    """Takes in the rows up to `end`, whose distances have replaced their lower bounds.

    So many `later` rows have stepped aside, and come back. Returns how many of those still wait.
    """
    first, k, known = slot * job.capacity, job.k, job.n_exact[slot]
    held, keys, uppers = at(job.held, first), at(job.lowers, first), at(job.uppers, first)
    spare_rows, spare_keys = at(job.spare_rows, job.capacity), at(job.spare_keys, job.capacity)
    furthest = job.radii[job.numbers[slot]] if k == 0 else keys[k - 1] if known == k else np.inf
    highest = job.ceilings[slot] if k and not job.stretch else np.inf  # no row above it need be sorted
    job.allowance -= end - known
    X, count = open_matrix(job.rows), known
    for place in range(known, end):
        distance = keys[place]
        held[count], keys[count] = held[place], distance
        count += (distance <= furthest) & (-_above(-to_score(X, distance)) <= highest)
    if k == 0:
        for place in range(min(count, job.room - job.n_out)):
            job.out_queries[job.n_out + place], job.out_rows[job.n_out + place] = (
                job.numbers[slot],
                held[place],
            )
            job.out_distances[job.n_out + place] = keys[place]
        job.n_out, job.allowance = job.n_out + count, job.allowance + count
        job.out_counts[slot] += count
    elif count > known:
        sort_pairs(keys, held, count, job.spare_keys, job.spare_rows)
        job.n_exact[slot] = min(count, k)
    kept = job.n_exact[slot]
    for place in range(later - 1, -1, -1):  # backwards, since the upper bounds can only move up
        held[kept + place], keys[kept + place] = spare_rows[place], spare_keys[place]
        uppers[kept + place] = uppers[known + place]
    job.n_held[slot] = kept + later
    for place in range(kept):
        uppers[place] = _above(to_score(X, keys[place]))
    if k and count >= k:
        for place in range(k if job.tracked else 0):
            job.bounds[slot * job.tracked + place] = uppers[place]
        job.ceilings[slot] = min(job.ceilings[slot], _as_screened(job, slot, uppers[k - 1]))
    return _drop_beaten(job, slot)


@inlined
def _as_screened(job: Record, slot: int, score: float) -> float:
    """The highest score that the index can give to a pair whose exact score is this."""
    if not job.stretch:
        return score
    X = open_matrix(job.rows)
    error = _float64_error(X.features)
    apart = math.sqrt(2 * (score + error * (score + is_directional(X))))
    return _above((apart * job.stretch + job.blurs[job.numbers[slot]]) ** 2 / 2)


@inlined
def _above(score: float) -> float:
    """to_score rounds, and a sine need not even be monotone in its last place."""
    return score + abs(score) * FEW_ROUNDINGS


@inlined
def _count_certain(job: Record, slot: int) -> None:
    """Counts and drops the rows whose bounds put them inside the radius: they need no exact distance."""
    first, waiting = slot * job.capacity, 0
    held, lowers, uppers = at(job.held, first), at(job.lowers, first), at(job.uppers, first)
    ceiling = job.ceilings[slot]
    inside = ceiling if ceiling == np.inf else -_above(-ceiling)
    for place in range(job.n_held[slot]):
        upper = uppers[place]
        held[waiting], lowers[waiting], uppers[waiting] = held[place], lowers[place], upper
        waiting += not upper < inside
    job.out_counts[slot] += job.n_held[slot] - waiting
    job.n_out += job.n_held[slot] - waiting
    job.n_held[slot] = waiting


@routine
def thin_out(job: Record, slot: int, most: int) -> None:
    """Leaves at most `most` rows waiting. The likeliest go first, since they bring the ceiling down."""
    uppers, known = at(job.uppers, slot * job.capacity), job.n_exact[slot]
    if job.stretch:
        _resolve(job, slot, _kth_smallest(at(uppers, known), job.n_held[slot] - known, job.k + 2))
    elif job.k and not job.tracked:
        kth = _kth_smallest(uppers, job.n_held[slot], job.k)
        job.ceilings[slot] = min(job.ceilings[slot], kth)
    if job.k == 0 and job.n_out >= job.room:  # nothing more can be stored
        _count_certain(job, slot)
    waiting = _drop_beaten(job, slot)
    if waiting > most and job.k and waiting > job.k + 4:
        likeliest = job.ceilings[slot]
        if job.stretch:
            likeliest = _kth_smallest(at(uppers, job.n_exact[slot]), waiting, waiting // 4 + 1)
        waiting = _resolve(job, slot, likeliest)
    if waiting > most:
        _resolve(job, slot, np.inf)


@routine
def _review(job: Record, slot: int) -> None:
    thin_out(job, slot, (job.capacity - WIDTH - job.k) * 3 // 4)
    _schedule_review(job, slot)


@routine
def finish(job: Record, slot: int) -> None:
    k, first = job.k, slot * job.capacity
    out = job.numbers[slot] * k
    prefetch(job.out_distances, out)
    prefetch(job.out_rows, out)
    if job.n_held[slot] > job.n_exact[slot]:
        thin_out(job, slot, 0)
    is_guessed = job.span < 1 and not job.stretch and job.ceilings[slot] < np.inf
    if is_guessed and not (job.n_exact[slot] == k and job.uppers[first + k - 1] <= job.ceilings[slot]):
        job.unproven[job.numbers[slot]] = 1
    for place in range(k):  # a part of the rows may have fewer than k
        known = place < job.n_exact[slot]
        job.out_distances[out + place] = job.lowers[first + place] if known else np.inf
        job.out_rows[out + place] = job.held[first + place] if known else NOBODY
