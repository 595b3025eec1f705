"""Passes over the stored entries of a sparse matrix. `_kernels/compressed.py` builds the scalers on them."""

import numpy as np

from ..._arrays.compressed import Compressed
from ..._arrays.core import Array, cast, device, dtype_in, namespace
from ..._arrays.functions import SUM_LANES, add_at, ordered_sum, raise_at, sqrt
from ..._arrays.memory import join, spans, tile_size
from ..._arrays.transfer import to_host
from ..contracts import Terms
from . import affine, norms


def _zeros(shape: tuple[int, ...], like: Array, dtype: str = "float64") -> Array:
    xp = namespace(like)
    return xp.zeros(shape, dtype=dtype_in(xp, dtype), device=device(like))


def sparse_repeats(X: Compressed) -> bool:
    """Whether any entry is stored twice."""
    xp = namespace(X.values)
    for run in X.runs():
        keys = xp.sort(run.lines.rows() * X.lines.shape[1] + run.lines.columns, stable=False)
        if xp.any(keys[1:] == keys[:-1]):
            return True
    return False


@np.errstate(all="ignore")
def sparse_sums(X: Compressed, axis: int, weights: Array | None) -> Array:
    """Sums over each feature's stored entries, as NumPy float64 of shape (6, features).

    The six are: the weight of all of them, and of those that are NaN; the weighted sums of the others and of
    their squares; their minimum and their maximum, both with 0 taken in. Samples of weight 0 are left out.
    """
    xp, sums = namespace(X.values), _zeros((6, X.shape[axis]), X.values)
    for run in X.runs():
        values, features = cast(run.lines.values, "float64"), run.indices(axis)
        each = xp.ones_like(values) if weights is None else weights[run.indices(1 - axis)]
        add_at(sums[0], features, each)
        if xp.any(left_out := (values != values) | (each == 0)):
            add_at(sums[1], features, xp.where(left_out, each, 0.0))
            values = xp.where(left_out, 0.0, values)
        weighted = values * each
        add_at(sums[2], features, weighted)
        add_at(sums[3], features, weighted * values)
        raise_at(sums[4], features, -values)
        raise_at(sums[5], features, values)
    sums[4] = 0.0 - sums[4]
    return to_host(sums)


def sparse_gather(X: Compressed, axis: int, slots: Array, out: Array) -> None:
    """Writes each feature into the row out[slots[feature]], which holds zeros. Row 0 takes the unwanted."""
    for run in X.runs():
        wanted = slots[run.indices(axis)]
        chosen = wanted > 0
        out[wanted[chosen], run.indices(1 - axis)[chosen]] = cast(run.lines.values, "float64")[chosen]


@np.errstate(all="ignore")
def sparse_scale(X: Compressed, terms: Terms, axis: int, dtype: str, out: Array | None) -> Array:
    """The stored values, after a map that keeps 0 at 0. The terms lie beside them."""
    out = _zeros(X.values.shape, X.values, dtype) if out is None else out
    for run in X.runs():
        features = run.indices(axis)
        own = (term if term is None or term.shape[0] == 1 else term[features] for term in terms[:-1])
        out[run.entries] = cast(affine.evaluate(run.lines.values, Terms._make((*own, terms.clip)), 0), dtype)
    return out


@np.errstate(all="ignore")
def sparse_lengths(X: Compressed, norm: str) -> tuple[Array | None, Array]:
    """Each line's rescaling, or None for none, and its norm after that.

    A zero adds nothing to a sum. So entries that are dealt to the lanes of `ordered_sum` in order of index
    give the very bits that the dense line does.
    """
    xp, units, lengths = namespace(X.values), [], []
    for run in (X if norm == "max" else Compressed(X.in_order(X.major))).runs():
        for span in spans(run.lines.shape[0], tile_size(X.values, bytes_each=16 * SUM_LANES)):
            lines = run.lines[span, :]
            rows, sizes = lines.rows(), xp.abs(cast(lines.values, "float64"))
            sizes, largest = xp.where(xp.isfinite(sizes), sizes, 0.0), _zeros(lines.shape[:1], sizes)
            raise_at(largest, rows, sizes)
            unit: Array = norms._measure(largest[:, None], "max")[1]
            units.append(unit)
            if norm == "max":
                lengths.append(largest * unit)
                continue
            sizes, lanes = sizes * unit[rows], _zeros((lines.shape[0] * SUM_LANES,), sizes)
            cells = rows * SUM_LANES + lines.columns % SUM_LANES
            add_at(lanes, cells, sizes if norm == "l1" else sizes * sizes)
            total = ordered_sum(xp.reshape(lanes, (-1, SUM_LANES)))
            lengths.append(total if norm == "l1" else sqrt(total))
    return join(units), join(lengths)
