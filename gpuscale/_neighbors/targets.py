"""Reading labels and regression targets."""

import warnings
from functools import partial
from typing import Any

import narwhals as nw
import numpy as np
from scipy.sparse import issparse
from sklearn.exceptions import DataConversionWarning

from .._arrays.core import FLOATS, Array, cast, dtype_name, is_array, is_dask, namespace
from .._arrays.transfer import Replicated, move, to_host
from .._arrays.workspace import Workspace
from .._blocks import reduce
from .._inputs import is_frame, read


def as_labels(y: Any) -> Array:
    """y as an array that may hold text."""
    if issparse(y):
        raise TypeError("Sparse input is not supported: y must be dense. Convert it with .toarray().")
    if np.ma.is_masked(y):
        raise ValueError("Input y contains NaN: it has masked entries.")
    if is_dask(y) and np.isnan(y.shape).any():
        return y.copy().compute_chunk_sizes()
    if is_dask(y) or (is_array(y) and not isinstance(y, np.ndarray)):
        return read(y, "y") if is_array(y) else y
    if is_frame(y) or nw.dependencies.is_into_series(y):
        y = y.to_numpy()
    y = np.asarray(y)
    if y.dtype != object:
        return y if y.dtype.isnative else y.astype(y.dtype.newbyteorder("="))
    values = y.ravel().tolist()
    kinds = set(map(type, values))
    if all(issubclass(kind, str) for kind in kinds):
        return y
    if any(value is None or type(value).__name__ == "NAType" or value != value for value in values):
        raise ValueError("Input y contains NaN: a label is missing.")
    numbers = np.array(values)
    if numbers.dtype.kind not in "biuf" or numbers.size != y.size:
        raise ValueError(f"Unknown label type: y mixes {sorted(kind.__name__ for kind in kinds)}.")
    return numbers.reshape(y.shape)


def check_shape(y: Array, n_rows: int) -> None:
    if len(y.shape) not in (1, 2) or 0 in y.shape[1:]:
        raise ValueError(
            f"y should be a 1d array, or 2d with a column for each output, not of shape {tuple(y.shape)}."
        )
    if y.shape[0] != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: [{n_rows}, {y.shape[0]}]"
        )


def encode_labels(y: Array) -> tuple[list[Array], Replicated | Array]:
    """Each output's sorted classes, as NumPy, and the (rows, outputs) table of positions in them."""
    if y.ndim == 2 and y.shape[1] == 1:
        message = "A column-vector y was passed when a 1d array was expected. Pass y.ravel() instead."
        warnings.warn(message, DataConversionWarning, stacklevel=4)
    y = y[:, None] if y.ndim == 1 else y
    if is_dask(y):
        import dask.array

        found = dask.compute(*(dask.array.unique(y[:, output]) for output in range(y.shape[1])))
        classes = [_checked_classes(to_host(each)) for each in found]
        meta = namespace(y._meta).empty((0, 0), dtype=np.int64)
        return classes, y.rechunk({1: -1}).map_blocks(partial(_positions, classes), meta=meta)
    with Workspace(y) as space:
        xp = namespace(space.array)
        columns = (space.array[:, output] for output in range(y.shape[1]))
        classes = [_checked_classes(np.sort(to_host(xp.unique_values(column)))) for column in columns]
        return classes, Replicated(_positions(classes, space.array))


def _checked_classes(classes: Array) -> Array:
    if classes.dtype.kind == "c":
        raise ValueError("Complex data not supported as labels.")
    if dtype_name(classes.dtype) in FLOATS:
        values = classes.astype(np.float64)
        if not np.isfinite(values).all():
            raise ValueError(f"Input y contains {'NaN' if np.isnan(values).any() else 'infinity'}.")
        if (values != np.floor(values)).any():
            raise ValueError(
                "Unknown label type: continuous. A classifier needs classes; use a regressor for amounts."
            )
    return classes


def _positions(classes: list[Array], y: Array) -> Array:
    xp = namespace(y)
    columns = []
    for output, known in enumerate(classes):
        known, column = move(known, y), y[:, output]
        if xp is not np:  # not every library can search among booleans or unsigned integers
            wide = "float64" if dtype_name(y.dtype) in FLOATS else "int64"
            known, column = xp.astype(known, getattr(xp, wide)), xp.astype(column, getattr(xp, wide))
        columns.append(cast(xp.searchsorted(known, column), "int64"))
    return xp.stack(columns, axis=1)


def encode_amounts(y: Array) -> Replicated | Array:
    """The (rows, outputs) table of regression targets, in float64."""
    y = y[:, None] if y.ndim == 1 else y
    moments = reduce.measure(y, 1)
    if (moments.weight < moments.samples).any() or np.isinf([moments.low, moments.high]).any():
        raise ValueError(
            f"Input y contains {'NaN' if (moments.weight < moments.samples).any() else 'infinity'}."
        )
    if is_dask(y):
        return y.astype(np.float64)
    with Workspace(y) as space:
        xp = namespace(space.array)
        return Replicated(xp.astype(space.array, xp.float64))
