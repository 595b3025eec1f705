"""What a container says about its features, which reading it as one array forgets: names and types."""

from collections.abc import Hashable
from numbers import Integral
from typing import Any

import narwhals as nw
import numpy as np

from .._arrays.core import INTEGERS, Array, dtype_name, is_instance
from .frames import Column, Table, as_table, columns, is_frame, is_number, lazy_layout, read_column
from .values import is_missing


def column_labels(X: Any, axis: int = -1) -> list[Hashable] | None:
    """The labels that X has along `axis`, whatever their type. No value is read."""
    if isinstance(X, np.ndarray | list):
        return None
    if is_instance(X, "xarray", "DataArray"):
        index = X.indexes.get(X.dims[axis]) if X.ndim > 1 and -X.ndim <= axis < X.ndim else None
        return None if index is None else index.tolist()
    if axis not in (1, -1):
        return None
    if is_instance(X, "pandas", "DataFrame") or is_instance(X, "dask.dataframe", "DataFrame"):
        return X.columns.tolist()
    if is_instance(X, "dask.dataframe", "Series") or (table := as_table(X)) is None:
        return None
    if is_frame(table):
        return list(nw.from_native(table).columns)
    labels = [label for label, _ in columns(table)]  # a series has them only if it is a Struct
    return None if labels == [None] else labels


def feature_labels(X: Any, axis: int = -1, n_features: int | None = None) -> list[Hashable] | None:
    """`column_labels`, with one for each feature: a column `e` of vectors gives "e_0", "e_1" and so on.

    `n_features`, where it is known, saves looking into the columns.
    """
    labels = column_labels(X, axis)
    if labels is None or len(labels) == n_features:
        return labels
    table = _layout(X)
    if table is None or len(set(labels)) < len(labels):
        return labels
    unpacked: list[Hashable] = []
    for label, column in columns(table):
        width = _width(column, f"column {label!r} of X")
        unpacked += [str(label)] if width == 1 else [f"{label}_{entry}" for entry in range(width)]
    return labels if len(unpacked) == len(labels) else unpacked


def _layout(X: Any) -> Table | None:
    """`as_table`, which leaves a Dask frame of numbers uncomputed."""
    layout = lazy_layout(X)
    return as_table(X) if layout is None else layout


def _width(column: Column, name: str) -> int:
    if is_number(column.dtype):
        return 1
    first = column.head(1)
    if first.null_count():
        first = column.drop_nulls().head(1)
    return int(np.prod(read_column(first, name).shape[1:]))


def integer_features(X: Any, axis: int) -> Array | bool:
    """Which features X holds as integers, although gaps or other columns made floats of them. It is slow.

    There is an answer for each column where X shows its columns, and otherwise one for all.
    """
    table = _layout(X)
    if table is not None:
        if axis != 1:
            return all(_holds_integers(column) for _, column in columns(table))
        kinds = [np.full(_width(column, "X"), _holds_integers(column)) for _, column in columns(table)]
        return np.concat(kinds)
    if not isinstance(X, list | tuple) and str(getattr(X, "dtype", None)) != "object":
        unpacked = hasattr(X, "scale_factor") or hasattr(X, "add_offset")  # netCDF's way to store floats
        return hasattr(X, "dtype") and dtype_name(X.dtype) in INTEGERS and not unpacked
    return _all_integers(X, axis)


def _holds_integers(column: Column) -> bool:
    dtype = column.dtype
    while isinstance(dtype, nw.Array | nw.List):
        dtype = dtype.inner  # type: ignore[assignment]
    return bool(dtype.is_integer() or (dtype == nw.Object and all(map(_is_integer, column.to_list()))))


def _all_integers(X: Any, axis: int) -> Array | bool:
    rows = list(X)
    if axis == 1 and all(isinstance(row, list | tuple | np.ndarray) for row in rows):
        return np.array([all(map(_is_integer, column)) for column in zip(*rows, strict=True)])
    return all(map(_is_integer, rows))


def _is_integer(value: Any) -> bool:
    """Whether it is an integer, a gap, or a vector of those."""
    if isinstance(value, Integral) or is_missing(value):
        return True
    if isinstance(value, list | tuple):
        return all(map(_is_integer, value))
    return hasattr(value, "dtype") and dtype_name(value.dtype) in INTEGERS
