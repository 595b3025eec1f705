"""Exact distances: float64, by direct differences, summed in one fixed order."""

from collections.abc import Callable

import numpy as np

from ..._arrays.core import Array, cast, namespace
from ..._arrays.functions import divide, ordered_sum, sqrt, take_rows
from ..._arrays.memory import join, spans, tile_size
from ..._arrays.transfer import move, to_host
from ..metrics import Metric

# A sum of powers outside these has overflowed or lost digits.
SMALLEST_SUM, LARGEST_SUM = 1e-280, 1e300
LARGEST_WHOLE_POWER = 1024


@np.errstate(over="ignore", under="ignore")
def distances(
    X: Array, queries: Array, metric: Metric, rows: Array | None = None, dtype: str = "float64"
) -> Array:
    """From each query to every row of X or, given `rows`, from query i to X[rows[i, j]]."""
    n_queries, n_features = queries.shape
    width = X.shape[0] if rows is None else rows.shape[1]
    pairs = max(1, tile_size(X, bytes_each=24) // n_features)
    batches = spans(n_queries, pairs // min(width, pairs))
    columns = []
    for part in spans(width, pairs):
        shared = prepare(X[part, :], metric)[None, :, :] if rows is None else None
        found = []
        for batch in batches:
            others = shared if rows is None else prepare(take_rows(X, rows[batch, part]), metric)
            exact = _FORMULAS[metric.name](prepare(queries[batch, :], metric)[:, None, :], others, metric)
            found.append(cast(exact, dtype))
        columns.append(join(found))
    return join(columns, axis=1)


def prepare(rows: Array, metric: Metric) -> Array:
    """Rows in float64. For cosine and correlation they get length 1, or stay all zero."""
    xp = namespace(rows)
    rows = cast(rows, "float64")
    if metric.name == "correlation":
        rows = rows - rows[..., :1]  # makes a constant row exactly zero, and a distant one small
        rows = rows - divide(ordered_sum(rows), rows.shape[-1])[..., None]
    if metric.name in ("cosine", "correlation"):
        # Dividing by the largest entry avoids overflow, and makes multiples of one row equal.
        largest = xp.max(xp.abs(rows), axis=-1, keepdims=True)
        rows = divide(rows, xp.where(largest > 0, largest, 1.0))
        length = sqrt(ordered_sum(rows * rows))[..., None]
        rows = rows * (1.0 / xp.where(length > 0, length, 1.0))
    return rows


def embed(rows: Array, metric: Metric) -> Array:
    """Rows in the float64 space where `metric.geometry` applies."""
    rows = prepare(rows, metric)
    if metric.name != "haversine":
        return rows
    xp = namespace(rows)
    latitude, longitude = rows[:, 0], rows[:, 1]
    ring = xp.cos(latitude)
    return xp.stack([ring * xp.cos(longitude), ring * xp.sin(longitude), xp.sin(latitude)], axis=1)


def _squared(a: Array, b: Array, metric: Metric) -> Array:
    differences = a - b
    return ordered_sum(differences * differences)


def _chebyshev(a: Array, b: Array, metric: Metric) -> Array:
    return namespace(a).max(abs(a - b), axis=-1)


def _cosine(a: Array, b: Array, metric: Metric) -> Array:
    # 1 - a.b cancels for close rows, and the differences are inexact for orthogonal ones.
    xp = namespace(a)
    product = ordered_sum(a * b)
    return xp.where(product > 0.5, _squared(a, b, metric) * 0.5, 1.0 - xp.where(product < -1, -1.0, product))


def _power(x: Array, p: float) -> Array:
    """x**p, by repeated squaring for a whole p: that is exact on small integers, so their ties stay ties."""
    if not p.is_integer() or p > LARGEST_WHOLE_POWER:
        return x**p
    result = x
    for bit in f"{int(p):b}"[1:]:
        result = result * result * x if bit == "1" else result * result
    return result


def _minkowski(a: Array, b: Array, metric: Metric) -> Array:
    xp, p = namespace(a), metric.p
    sizes = abs(a - b)
    total = ordered_sum(_power(sizes, p))
    largest = xp.max(sizes, axis=-1)
    safe = ((total > SMALLEST_SUM) & (total < LARGEST_SUM)) | (largest == 0)
    if xp.all(safe):
        return total ** (1 / p)
    rescaled = ordered_sum(_power(divide(sizes, xp.where(safe, 1.0, largest)[..., None]), p))
    return xp.where(safe, total ** (1 / p), rescaled ** (1 / p) * largest)


def _hamming(a: Array, b: Array, metric: Metric) -> Array:
    return divide(cast(namespace(a).count_nonzero(a != b, axis=-1), "float64"), a.shape[-1])


def _haversine(a: Array, b: Array, metric: Metric) -> Array:
    xp = namespace(a)
    north, east = xp.sin((a[..., 0] - b[..., 0]) * 0.5), xp.sin((a[..., 1] - b[..., 1]) * 0.5)
    haversine = north * north + xp.cos(a[..., 0]) * xp.cos(b[..., 0]) * (east * east)
    return 2.0 * xp.asin(sqrt(xp.where(haversine > 1, 1.0, xp.where(haversine < 0, 0.0, haversine))))


def _call(a: Array, b: Array, metric: Metric) -> Array:
    function = metric.function
    assert function is not None
    lefts, rights = np.broadcast_arrays(to_host(a), to_host(b))
    found = np.array([list(map(function, *pair)) for pair in zip(lefts, rights, strict=True)], np.float64)
    if np.isnan(found).any():
        raise ValueError("The metric function returned NaN.")
    return move(found, a)


_FORMULAS: dict[str, Callable[[Array, Array, Metric], Array]] = {
    "euclidean": lambda a, b, metric: sqrt(_squared(a, b, metric)),
    "sqeuclidean": _squared,
    "cosine": _cosine,
    "correlation": _cosine,
    "haversine": _haversine,
    "inner_product": lambda a, b, metric: -ordered_sum(a * b),
    "manhattan": lambda a, b, metric: ordered_sum(abs(a - b)),
    "chebyshev": _chebyshev,
    "minkowski": _minkowski,
    "hamming": _hamming,
    "callable": _call,
}
