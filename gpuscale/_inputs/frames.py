"""Frames and series. A Struct column gives its fields, and a column of vectors gives their entries."""

import sys
from collections.abc import Hashable, Iterator
from typing import Any, TypeAlias

import narwhals as nw
import numpy as np

from .._arrays.core import Array, is_instance
from .values import read_values, side_by_side

Table: TypeAlias = Any  # a frame or a series that is in memory, and of a library that narwhals knows
Column: TypeAlias = nw.Series[Any]


def is_frame(X: object) -> bool:
    return not isinstance(X, np.ndarray) and nw.dependencies.is_into_dataframe(X)


def as_table(X: Any) -> Table | None:
    """X as a Table, or None if it is no kind of frame or series. A Dask frame is computed."""
    if isinstance(X, nw.DataFrame | nw.Series):
        return X.to_native()
    if is_instance(X, "pyarrow", "RecordBatch"):
        return sys.modules["pyarrow"].Table.from_batches([X])
    if is_instance(X, "pyarrow", "Array"):
        return sys.modules["pyarrow"].chunked_array([X])
    if is_instance(X, "dask.dataframe", "DataFrame") or is_instance(X, "dask.dataframe", "Series"):
        return X.compute()
    return X if is_frame(X) or nw.dependencies.is_into_series(X) else None


def read_table(table: Table, name: str) -> Array:
    if nw.dependencies.is_pandas_dataframe(table) and all(map(_is_numpy_number, set(table.dtypes.tolist()))):
        return read_values(table.to_numpy(), name)  # a schema takes 20 microseconds a column
    wrapped = nw.from_native(table, eager_only=True, allow_series=True)
    if isinstance(wrapped, nw.Series):
        if wrapped.dtype != nw.Struct:
            return read_column(wrapped, name)
    elif all(map(is_number, wrapped.schema.values())):
        values = wrapped.to_numpy()
        if values.dtype != object:
            return read_values(values, name)
    return side_by_side(
        [read_column(column, f"column {label!r} of {name}") for label, column in columns(table)]
    )


def columns(table: Table) -> Iterator[tuple[Hashable, Column]]:
    """Each column with its label. The field `a` of a Struct column `s` is a column "s.a"."""
    wrapped = nw.from_native(table, eager_only=True, allow_series=True)
    if isinstance(wrapped, nw.Series):
        yield from _fields(None, wrapped)
    else:
        for label in wrapped.columns:
            yield from _fields(label, wrapped.get_column(label))


def _fields(label: Hashable, column: Column) -> Iterator[tuple[Hashable, Column]]:
    if not isinstance(column.dtype, nw.Struct):
        yield label, column
        return
    for field in column.dtype.fields:
        inner = field.name if label is None else f"{label}.{field.name}"
        yield from _fields(inner, column.alias("struct").struct.field(field.name))


def read_column(column: Column, name: str) -> Array:
    """One number or one vector for each row."""
    if column.dtype in (nw.Categorical, nw.Enum):
        raise ValueError(f"Categories are not supported: {name} is categorical. Encode it first.")
    values = read_values(column.to_numpy(), name)
    if isinstance(column.dtype, nw.Array) and values.ndim == 1:  # no vector was there to show the width
        return np.full((len(column), *column.dtype.shape), np.nan)
    return values


def is_number(dtype: nw.dtypes.DType) -> bool:
    return dtype.is_numeric() or dtype == nw.Boolean


def _is_numpy_number(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "iuf"
