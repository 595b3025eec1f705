"""Reading labels and regression targets."""

from collections.abc import Collection
from decimal import Decimal
from numbers import Number
from typing import Any

import narwhals as nw
import numpy as np
from scipy.sparse import issparse

from .._arrays.core import Array, is_array, is_dask
from .._arrays.transfer import to_host
from .frames import as_table
from .reading import read
from .stores import is_store


def as_labels(y: Any) -> Array:
    """y as an array of numbers, text or other sortable objects. On the host, none is missing."""
    if issparse(y):
        y = y.toarray()  # a model holds a label for every row and output in any case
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
