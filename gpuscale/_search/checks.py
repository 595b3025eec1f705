"""Refusing rows that have no distance."""

import numpy as np

from .._arrays.core import FLOATS, Array, dtype_name, is_jax, namespace
from .._arrays.memory import spans
from .._arrays.sparse import Csr
from .._arrays.workspace import Workspace
from .._data import Storage
from .._kernels.cpu import threads
from .._kernels.metrics import Metric
from .._ops.moments import measure

_LARGEST_INTEGER = 2.0**64
_BLOCK = 2**19  # values that stay in the cache between their minimum and their maximum
_MISSING = (
    "NaN, and a missing value has no distance. Fill it in with KNNImputer, or use metric='nan_euclidean'"
)


class _Refused(ValueError):
    def __init__(self, fault: str, column: int) -> None:
        super().__init__(fault, column)

    def __str__(self) -> str:
        return "Input X contains {} (column {}).".format(*self.args)


def check_stored(data: Storage, metric: Metric, limit: float) -> float:
    if not data.in_memory:
        return data.fold(1, lambda X, _: check_values(X, metric, limit), lambda parts: max(parts))
    with Workspace(data.anchor) as space:
        return check_values(data.rows(slice(None), space), metric, limit)


def check_values(X: Array | Csr, metric: Metric, limit: float) -> float:
    """Returns a bound on the magnitude of the values, which must be at most `limit`."""
    if isinstance(X, Csr):
        return _check_entries(X, metric, limit)
    name = dtype_name(X.dtype)
    if name not in FLOATS and limit > _LARGEST_INTEGER and metric.smallest < -_LARGEST_INTEGER:
        return _LARGEST_INTEGER
    if name in ("float32", "float64") and (isinstance(X, np.ndarray) or is_jax(X)):
        low, high = _ends(X, metric.takes_nan)
        if max(-low, high) <= min(limit, 1e308) and low >= metric.smallest:
            return max(-low, high)
    moments = measure(X, 1)
    sizes = np.where(moments.weight > 0, np.maximum(-moments.low, moments.high), 0.0)
    faults = {
        _MISSING: (moments.weight < moments.samples) & (not metric.takes_nan),
        "infinity": sizes == np.inf,
        f"a value beyond {limit:g}{metric.unit}, the limit for {metric.name} distances": sizes > limit,
    }
    for fault, columns in faults.items():
        if columns.any():
            raise _Refused(fault, int(columns.argmax()))
    if moments.low.min() < metric.smallest:
        raise ValueError(f"Negative values in data passed to {metric.name} distance matrix.")
    return float(sizes.max())


def _ends(X: Array, skips_nan: bool) -> tuple[float, float]:
    """The extremes. NumPy is as fast as a kernel here, and JAX compiles far less than for all the moments."""
    if is_jax(X):  # whose extremes may pass over a NaN
        return (float(X.min()), float(X.max())) if (X == X).all() else (np.nan, np.nan)
    least, most = (np.fmin.reduce, np.fmax.reduce) if skips_nan else (np.minimum.reduce, np.maximum.reduce)
    if X.size <= _BLOCK:
        return float(least(X, None)), float(most(X, None))
    ends = threads.each(
        lambda span: (least(X[span], None), most(X[span], None)), spans(len(X), _BLOCK // X.shape[1])
    )
    return float(least(ends, None)), float(most(ends, None))


def _check_entries(X: Csr, metric: Metric, limit: float) -> float:
    if X.values.shape[0] == 0:
        return 0.0
    try:
        return check_values(X.values[:, None], metric, limit)
    except _Refused as refusal:
        xp = namespace(X.values)
        sizes = xp.where(X.values == X.values, abs(X.values), 0.0 if metric.takes_nan else xp.inf)
        raise _Refused(refusal.args[0], int(X.columns[xp.argmax(sizes)])) from None
