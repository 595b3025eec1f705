"""Frames and series. A Struct column gives its fields, and a column of vectors gives their entries."""

import sys
from collections.abc import Hashable, Iterator
from typing import Any, TypeAlias

import narwhals as nw
import numpy as np
import scipy.sparse

from .._arrays.core import Array, is_instance
from .values import dtype_with_nan, read_values, side_by_side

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
    if _is_dask_frame(X):
        return X.compute()
    return X if is_frame(X) or nw.dependencies.is_into_series(X) else None


def _is_dask_frame(X: object) -> bool:
    return is_instance(X, "dask.dataframe", "DataFrame") or is_instance(X, "dask.dataframe", "Series")


def lazy_layout(X: Any) -> Table | None:
    """For a Dask frame or series of numbers, a table of its columns with no rows.

    Other columns show their width, or their fault, only in their values.
    """
    if not _is_dask_frame(X):
        return None
    layout = sys.modules["dask.dataframe"].utils.make_meta(X)
    return layout if all(is_number(column.dtype) for _, column in columns(layout)) else None


def as_dask_array(X: Any, name: str) -> Array:
    """A Dask frame or series that has a `lazy_layout`, with a chunk of unknown length for each partition."""
    layout = lazy_layout(X)
    assert layout is not None
    example = read_table(layout, name)
    if not all(isinstance(kind, np.dtype) for kind in (layout.dtypes if X.ndim == 2 else [layout.dtype])):
        example = example.astype(dtype_with_nan(example))  # any partition may have nulls
    return X.map_partitions(_read_partition, name, example.dtype, meta=example, enforce_metadata=False)


def _read_partition(table: Table, name: str, dtype: np.dtype[Any]) -> Array:
    return read_table(table, name).astype(dtype, copy=False)


def _omits_zeros(dtype: Any) -> bool:
    return is_instance(dtype, "pandas", "SparseDtype") and dtype.kind in "biuf" and dtype.fill_value == 0


def read_pandas(frame: Table, name: str, may_be_sparse: bool = False) -> Array:
    """A frame whose columns all leave their zeros out may become a sparse matrix, as in scikit-learn."""
    dtypes = set(frame.dtypes.tolist())  # a schema takes 20 microseconds a column
    if all(map(_is_numpy_number, dtypes)):
        # Left to itself, pandas makes objects of booleans beside numbers.
        return read_values(frame.to_numpy(np.result_type(bool, *dtypes)), name)
    if may_be_sparse and all(map(_omits_zeros, dtypes)):
        return scipy.sparse.csr_array(frame.sparse.to_coo())
    return _by_column(frame, name)


def read_table(table: Table, name: str) -> Array:
    if nw.dependencies.is_pandas_dataframe(table):
        return read_pandas(table, name)
    wrapped = nw.from_native(table, eager_only=True, allow_series=True)
    if isinstance(wrapped, nw.Series):
        if wrapped.dtype != nw.Struct:
            return read_column(wrapped, name)
    elif all(dtype.is_numeric() for dtype in wrapped.schema.values()):
        values = wrapped.to_numpy()
        if values.dtype != object:
            return read_values(values, name)
    return _by_column(table, name)


def _by_column(table: Table, name: str) -> Array:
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
    if column.dtype == nw.Boolean and column.null_count():  # NumPy would get these as objects
        column = column.cast(nw.Float64)
    values = read_values(column.to_numpy(), name)
    if isinstance(column.dtype, nw.Array) and values.ndim == 1:  # no vector was there to show the width
        return np.full((len(column), *column.dtype.shape), np.nan)
    return values


def is_number(dtype: nw.dtypes.DType) -> bool:
    return dtype.is_numeric() or dtype == nw.Boolean


def _is_numpy_number(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"
