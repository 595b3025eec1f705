"""The scalers' primitives for a sparse matrix, with the signatures and results of the dense ones.

Each is a pass or two over the stored entries. A feature that is stored for many of its samples is made dense
instead, which takes only a few times its memory, and goes to the dense kernels.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._arrays.compressed import Compressed
from .._arrays.core import Array, cast, device, dtype_in, namespace
from .._arrays.functions import add_at
from .._arrays.memory import budget, join, size, spans
from .._arrays.transfer import move, to_host
from . import dispatch
from .contracts import Affine, Terms
from .curves import Curve

# While zeros have the rest of the weight, the variance is at least 1/8 of the mean square. So it loses no
# more than three bits when it is worked out from plain sums of the values and of their squares.
_CROWDED = 7 / 8
_SLOW_TO_SORT = 1 / 16  # selecting among all of a feature's samples beats sorting this share of them


def _run(step: str, X: Compressed, *arguments: Any) -> Any:
    return dispatch.run(f"sparse_{step}", X, *arguments, work=X.values.shape[0])


def has_repeats(X: Compressed) -> bool:
    return not X.ascends and bool(_run("repeats", X))


def _dense_features(X: Compressed, axis: int, features: Array) -> Iterator[tuple[Array, Array]]:
    """Groups of these NumPy feature numbers, each with an array that has a row for each of them."""
    xp, samples = namespace(X.values), X.shape[1 - axis]
    for span in spans(len(features), budget(X.values) // (16 * samples)) if len(features) else ():
        count, slots = span.stop - span.start, np.zeros(X.shape[axis], np.int32)
        slots[features[span]] = np.arange(1, count + 1)
        block = xp.zeros((count + 1, samples), dtype=xp.float64, device=device(X.values))
        _run("gather", X, axis, move(slots, block), block)
        yield features[span], block[1:]


@np.errstate(all="ignore")
def column_sums(X: Compressed, axis: int, weights: Array | None, unit: Array | None = None) -> Array:
    """The result is NumPy, and has one part."""
    if unit is not None:
        X = X.with_values(_run("scale", X, _terms(X, gain=move(unit, X.values)), axis, "float64", None))
    total = float(X.shape[1 - axis] if weights is None else namespace(weights).sum(weights))
    sums = _run("sums", X, axis, weights)
    crowded, whole = np.flatnonzero(sums[0] > _CROWDED * total), sums[1] == 0
    sums[0], sums[1] = total - sums[1], 0.0  # the weight of what is not NaN, and the anchor
    for features, block in _dense_features(X, axis, crowded):
        parts = dispatch.run("column_sums", block, 0, weights, work=size(block))
        sums[:, features] = _as_one_part(*to_host(parts))
        sums[0, features[whole[features]]] = total  # to the last bit, as for the other features
    return sums[:, None, :]


def _as_one_part(weight: Array, anchor: Array, first: Array, second: Array, low: Array, high: Array) -> Array:
    total, low, high = weight.sum(axis=0), low.min(axis=0), high.max(axis=0)
    mean = np.where(total > 0, np.clip((weight * anchor + first).sum(axis=0) / total, low, high), 0.0)
    gap = np.where(weight > 0, anchor - mean, 0.0)
    moved = first + weight * gap
    return np.stack([total, mean, moved.sum(axis=0), (second + gap * (first + moved)).sum(axis=0), low, high])


def order_statistics(X: Compressed, axis: int, ranks: Array) -> Array:
    """The result is NumPy. Ranks that fall among a feature's zeros, as most do, need no sorting."""
    tests = (lambda x: x < 0, lambda x: x > 0, lambda x: x != x)
    negative, positive, missing = (to_host(count_where(X, test, axis)) for test in tests)
    stored, found = negative + positive, np.zeros(ranks.shape)
    zeros = X.shape[1 - axis] - stored - missing
    off_zero = (ranks < negative[:, None]) | (ranks >= (negative + zeros)[:, None])
    wanted = off_zero.any(axis=1) & (stored > 0)
    as_dense = wanted & (stored + missing > _SLOW_TO_SORT * X.shape[1 - axis])
    for features, block in _dense_features(X, axis, np.flatnonzero(as_dense)):
        found[features] = to_host(
            dispatch.run("order_statistics", block, 0, ranks[features], work=size(block))
        )
    if (wanted := wanted & ~as_dense).any():
        firsts = np.cumsum(stored * wanted) - stored
        places = firsts[:, None] + np.where(ranks < negative[:, None], ranks, ranks - zeros[:, None])
        chosen = off_zero & wanted[:, None]
        found[chosen] = to_host(_sorted_values(X, axis, wanted)[move(places[chosen], X.values)])
    return found


def count_where(X: Compressed, test: Callable[..., Array], axis: int, *bounds: Array) -> Array:
    xp, moved = (
        namespace(X.values),
        [move(np.broadcast_to(each, X.shape[axis]).copy(), X.values) for each in bounds],
    )
    zeros = xp.zeros(X.shape[axis], dtype=xp.float64, device=device(X.values))
    # Every value is first taken for a zero, and the stored ones then put that right.
    at_zero = cast(test(zeros, *moved), "float64")
    counts = at_zero * X.shape[1 - axis]
    for run in X.runs():
        places = run.indices(axis)
        passed = test(cast(run.lines.values, "float64"), *(each[places] for each in moved))
        add_at(counts, places, cast(passed, "float64") - at_zero[places])
    return cast(counts, "int64")


def _sorted_values(X: Compressed, axis: int, wanted: Array) -> Array:
    """The wanted features' values other than 0 and NaN, ordered by (feature, value)."""
    xp, wanted, kept = namespace(X.values), move(wanted, X.values), []
    for run in X.runs():
        values, features = cast(run.lines.values, "float64"), cast(run.indices(axis), "int64")
        chosen = wanted[features] & (xp.abs(values) > 0)
        kept.append((values[chosen], features[chosen]))
    values, features = map(join, zip(*kept, strict=True))
    order = xp.argsort(values, stable=False)
    return values[order[xp.argsort(features[order], stable=True)]]


def affine(X: Compressed, mapping: Affine, axis: int, dtype: str, out: Array | None) -> Compressed:
    """The map must keep 0 at 0. `out` takes the stored values."""
    if any(term is not None and term.any() for term in (mapping.terms.shift, mapping.terms.offset)):
        raise ValueError("Cannot center sparse matrices: that would fill in their zeros.")
    return X.with_values(_run("scale", X, mapping.like(X.values), axis, dtype, out))


def quantile_map(X: Compressed, curve: Curve, axis: int, dtype: str, out: Array | None) -> Compressed:
    """As in scikit-learn, only the stored values are mapped. `out` takes them."""
    xp = namespace(X.values)
    out = xp.empty_like(X.values, dtype=dtype_in(xp, dtype)) if out is None else out
    for run in X.runs():
        question = (run.lines.values, curve, 0, dtype, out[run.entries], run.indices(axis))
        dispatch.run("quantile_map", *question, work=size(X.values))
    return X.with_values(out)


def normalize(X: Compressed, norm: str, axis: int, dtype: str, out: Array | None) -> Compressed:
    """The result's lines run along `axis`, as in scikit-learn. If those of X do not, `out` is not used."""
    if X.major == axis:
        X, out = Compressed(X.in_order(1 - axis), 1 - axis), None
    unit, length = _measure(X, norm, axis)
    length = namespace(length).where(length > 0, length, 1.0)
    step = {"divisor": length} if dtype == "float64" else {"gain": 1.0 / length}  # as the dense kernels do
    return X.with_values(_run("scale", X, _terms(X, before=unit, **step), 1 - axis, dtype, out))


@np.errstate(all="ignore")
def lengths(X: Compressed, norm: str) -> Array:
    unit, length = _measure(X, norm, 1)
    return length if unit is None else length / unit


def _measure(X: Compressed, norm: str, axis: int) -> tuple[Array | None, Array]:
    return _run("lengths", Compressed(X.in_order(1 - axis)) if X.major == axis else X, norm)


def _terms(X: Compressed, **steps: Array) -> Terms:
    return Terms(move(np.zeros(1), X.values), **steps)
