"""The affine map, fused with the cast and the clip."""

import math
from functools import partial

import numpy as np

from ..._arrays.core import Array, dtype_name
from ..._arrays.memory import MIB, spans
from ..contracts import Affine
from . import threads
from .elements import supported
from .jit import inlined, kernel, routine
from .layout import LONG_RUN, TASK, Dense, map_dense
from .pointers import Pointer, at
from .simd import WIDTH, Lanes, load, load_some, maximum, minimum, splat, store, store_some

_DIVIDE, _GAIN, _OFFSET, _CLIP = 1, 2, 4, 8
# Each length of a short series has its own table. A map keeps this much of them, or else just the newest.
_TABLE_BYTES = 4 * MIB


def affine(X: Array, mapping: Affine, axis: int, dtype: str, out: Array | None) -> Array:
    terms = mapping.terms
    if terms.before is not None or terms.after is not None or not supported(dtype_name(X.dtype), dtype):
        return NotImplemented
    if (
        out is None
        and X.size < 2**14
        and X.flags.carray
        and dtype in ("float32", "float64")
        and X.dtype == dtype
    ):
        out, flat = np.empty_like(X), X.ravel()  # a batch in a training loop, where each microsecond shows
        flat.setflags(write=False)
        _fill(
            mapping,
            Dense(flat, math.prod(X.shape[:axis]), X.shape[axis], math.prod(X.shape[axis + 1 :])),
            out.ravel(),
        )
        return out
    return map_dense(partial(_fill, mapping), X, axis, dtype, out)


def _fill(mapping: Affine, view: Dense, out: Array) -> None:
    flat, _, features, inner = view
    run = inner if inner >= LONG_RUN else 0
    key, plans = (features, 1 if run else inner), mapping.copies.get("cpu", {})
    if (plan := plans.get(key)) is None:
        plan = _plan(mapping, *key)
        has_room = sum(each[0].nbytes for each in (plan, *plans.values())) <= _TABLE_BYTES
        mapping.copies["cpu"] = (plans if has_room else {}) | {key: plan}  # other threads read the old dict
    table, steps, low, high = plan

    def map_span(span: slice) -> None:
        _map(flat, out, span.start, span.stop, table, run, features, steps, low, high, np.empty(4 * WIDTH))

    if flat.size <= TASK // 4:
        map_span(slice(0, flat.size))
    else:
        threads.each(map_span, spans(flat.size, min(TASK, -(-flat.size // threads.count()))))


def _plan(mapping: Affine, features: int, inner: int) -> tuple[Array, int, float, float]:
    """The four terms of consecutive elements: whole periods of them, and one vector more to wrap around."""
    terms = mapping.terms
    period = features * inner * (WIDTH // (features * inner) + 1)
    table = np.empty((4, period + WIDTH))
    steps = 0 if terms.clip is None else _CLIP
    for row, step in enumerate((0, _DIVIDE, _GAIN, _OFFSET)):
        if (term := terms[row]) is not None:  # a row that is never read is never paged in
            table[row, :period].reshape(-1, features, inner)[...] = np.asarray(term)[:, None]
            table[row, period:] = table[row, :WIDTH]
            steps |= step
    low, high = terms.clip or (0.0, 0.0)
    return table, steps, float(low), float(high)


@inlined
def _evaluate(values: Lanes, terms: Pointer, pitch: int, steps: int, low: float, high: float) -> Lanes:
    values = values - load(terms, 0)
    if steps & _DIVIDE:
        values = values / load(terms, pitch)
    if steps & _GAIN:
        values = values * load(terms, 2 * pitch)
    if steps & _OFFSET:
        values = values + load(terms, 3 * pitch)
    if steps & _CLIP:
        values = minimum(splat(high), maximum(splat(low), values))
    return values


@routine
def _map_span(
    x: Array,
    out: Array,
    start: int,
    stop: int,
    table: Pointer,
    pitch: int,
    period: int,
    steps: int,
    low: float,
    high: float,
) -> None:
    phase = start % period if period > WIDTH else 0
    whole = stop - (stop - start) % WIDTH
    for index in range(start, whole, WIDTH):
        store(out, index, _evaluate(load(x, index), at(table, phase), pitch, steps, low, high))
        phase += WIDTH
        phase -= period if phase >= period else 0
    if whole < stop:
        values = load_some(x, whole, stop - whole, 0.0)
        store_some(out, whole, stop - whole, _evaluate(values, at(table, phase), pitch, steps, low, high))


@kernel
def _map(
    x: Array,
    out: Array,
    start: int,
    stop: int,
    table: Array,
    run: int,
    features: int,
    steps: int,
    low: float,
    high: float,
    one_feature: Array,
) -> None:
    """`run` is the length of one feature's runs, or 0 if the table has an entry for each element."""
    pitch = table.shape[1]
    if run == 0:
        _map_span(x, out, start, stop, at(table, 0), pitch, pitch - WIDTH, steps, low, high)
        return
    for number in range(start // run, (stop - 1) // run + 1):
        for term in range(4):
            store(one_feature, term * WIDTH, splat(table[term, number % features]))
        first, last = max(start, number * run), min(stop, (number + 1) * run)
        _map_span(x, out, first, last, at(one_feature, 0), WIDTH, WIDTH, steps, low, high)
