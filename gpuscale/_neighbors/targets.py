"""Reading labels and regression targets."""

import warnings
from collections.abc import Collection
from decimal import Decimal
from functools import partial
from numbers import Number
from typing import Any

import narwhals as nw
import numpy as np
from scipy.sparse import issparse
from sklearn.exceptions import DataConversionWarning

from .._arrays.core import FLOATS, Array, cast, dtype_name, is_array, is_dask, namespace
from .._arrays.transfer import Replicated, move, to_host
from .._arrays.workspace import Workspace
from .._blocks import reduce
from .._inputs import is_store, read
from .._inputs.frames import as_table


def as_labels(y: Any) -> Array:
    """y as an array of numbers, text or other sortable objects. On the host, none is missing."""
    if issparse(y):
        raise TypeError("Sparse input is not supported: y must be dense. Convert it with .toarray().")
    if is_dask(y):
        return y.copy().compute_chunk_sizes() if np.isnan(y.shape).any() else y
    if is_array(y) and not isinstance(y, np.ndarray):
        return read(y, "y")
    y = _from_list(y) if isinstance(y, list | tuple) else _from_container(y)
    if y.dtype.kind in "OT":
        return _from_objects(y.astype(object, copy=False))
    if y.dtype.kind in "fmM" and np.isnan(y).any():
        raise _missing()
    return y if y.dtype.isnative else y.astype(y.dtype.newbyteorder("="))


def _missing() -> ValueError:
    return ValueError("Input y contains NaN: a label is missing.")


def _is_missing(value: object) -> bool:
    return value is None or value is np.ma.masked or type(value).__name__ == "NAType" or value != value


def _from_container(y: object) -> Array:
    if is_store(y):
        y = y[...]  # type: ignore[index]
    if np.ma.is_masked(y):
        raise ValueError("Input y contains NaN: it has masked entries.")
    table = None if isinstance(y, np.ndarray) else as_table(y)
    if table is None:
        return np.asarray(y)
    if not (nw.dependencies.is_pyarrow_table(table) or nw.dependencies.is_pyarrow_chunked_array(table)):
        return table.to_numpy()
    # Asked first, since Arrow would turn a missing category into a real one.
    if any(column.null_count for column in getattr(table, "columns", [table])):
        raise _missing()
    return np.asarray(table)


def _from_list(y: Collection[Any]) -> Array:
    if any(not issubclass(kind, Number | str | list) for kind in set(map(type, y))):
        y = [_from_container(to_host(each)) if is_array(each) else each for each in y]
    labels = np.asarray(y)
    # NumPy turns everything in a list that has text into text, NaN too.
    if labels.dtype.kind in "US" and any(map(_is_missing, np.array(y, object).flat)):
        raise _missing()
    return labels


def _from_objects(y: Array) -> Array:
    values = y.ravel().tolist()
    kinds = set(map(type, values))
    if all(issubclass(kind, str) for kind in kinds):
        return y
    if y.ndim == 1 and kinds <= {list, tuple, np.ndarray}:  # a column that holds each row's outputs
        return as_labels(values)
    names = sorted(kind.__name__ for kind in kinds)
    if any(issubclass(kind, Collection) and kind not in (str, bytes, type(np.ma.masked)) for kind in kinds):
        raise ValueError(f"Unknown label type: y holds {names}, and a label must be one value.")
    if any(map(_is_missing, values)):
        raise _missing()
    if all(issubclass(kind, Number | np.bool_) for kind in kinds):
        numbers = np.array(values, np.float64 if Decimal in kinds else None)
        if numbers.dtype.kind in "biuf":
            return numbers.reshape(y.shape)
    elif len(kinds) == 1:  # such as intervals or dates
        try:
            sorted(set(values))
        except TypeError:
            raise ValueError(f"Unknown label type: y holds {names}, which cannot be sorted.") from None
        return y
    raise ValueError(f"Unknown label type: y mixes {names}.")


def are_objects(labels: Array) -> bool:
    """Whether these labels are neither numbers nor text, so that scikit-learn's own tools refuse them."""
    return labels.dtype == object and not isinstance(labels.flat[0], str)


def numbered(labels: Array, classes: Array) -> Array:
    """Each label's position in `classes`, or -1."""
    positions = {label: position for position, label in enumerate(classes)}
    return np.array([positions.get(label, -1) for label in labels.flat]).reshape(labels.shape)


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
        return Replicated(xp.asarray(cast(space.array, "float64"), copy=True))
