"""From what users hold to arrays of real numbers, or to an error that names the cause."""

from decimal import Decimal
from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np
from scipy.sparse import issparse

from ._arrays.core import FLOATS, INTEGERS, Array, dtype_name, is_array, is_dask, is_torch
from ._arrays.transfer import to_host

_REAL = frozenset(FLOATS + INTEGERS)


def is_frame(X: object) -> bool:
    return not isinstance(X, np.ndarray) and nw.dependencies.is_into_dataframe(X)


def is_store(X: object) -> bool:
    """Whether X is read by slicing, as Zarr and HDF5 arrays and memory maps are."""
    if isinstance(X, np.ndarray):
        return isinstance(X, np.memmap) and X.filename is not None
    sliceable = isinstance(getattr(X, "dtype", None), np.dtype) and hasattr(X, "__getitem__")
    return sliceable and hasattr(X, "shape") and not (is_array(X) or is_dask(X) or _is_wrapper(X))


def _is_wrapper(X: object) -> bool:
    return isinstance(X, np.generic) or hasattr(X, "to_numpy") or issparse(X)


def read(X: Any, name: str = "X") -> Array:
    """X as an array, a store or a Dask array of real numbers. It is copied only if it has to be."""
    if type(X) is np.ndarray:
        return X if X.dtype.isnative and dtype_name(X.dtype) in _REAL else _as_real(X, name)
    if _is_sparse(X):
        raise TypeError(f"Sparse input is not supported: {name} must be dense. Convert it with .toarray().")
    if isinstance(X, np.ma.MaskedArray):
        return _fill_masked(X, name)
    if nw.dependencies.is_pandas_dataframe(X) and all(map(_is_numpy_number, set(X.dtypes.tolist()))):
        return read(X.to_numpy(), name)  # a schema takes 20 microseconds a column
    if is_frame(X):
        return _read_frame(nw.from_native(X, eager_only=True), name)
    if nw.dependencies.is_into_series(X):
        return _read_column(nw.from_native(X, series_only=True), name)
    if is_dask(X) and np.isnan(X.shape).any():
        X = X.copy().compute_chunk_sizes()
    if is_dask(X) or is_store(X) or (is_array(X) and not isinstance(X, np.ndarray)):
        if dtype_name(X.dtype) not in _REAL:
            raise _not_real(X.dtype, name)
        return X
    if hasattr(X, "collect"):
        raise TypeError(f"{name} is a lazy frame. Collect it first.")
    return read(np.asarray(X), name)


def _is_sparse(X: Any) -> bool:
    if is_torch(X):
        return str(X.layout) != "torch.strided"
    return issparse(X) or hasattr(X, "todense")


def _not_real(dtype: Any, name: str) -> ValueError:
    if "complex" in str(dtype):
        return ValueError(f"Complex data not supported: {name} has dtype {dtype}.")
    return ValueError(f"{name} must hold real numbers, but has dtype {dtype}.")


def _as_real(X: Array, name: str) -> Array:
    if X.dtype.kind in "OUST":
        return _from_objects(X, name)
    if X.dtype.kind not in "biuf":
        raise _not_real(X.dtype, name)
    return X.astype(np.float64 if X.itemsize > 8 else X.dtype.newbyteorder("="))


def _from_objects(X: Array, name: str) -> Array:
    values = X.ravel().tolist()
    odd = {kind for kind in set(map(type, values)) if not issubclass(kind, Real | Decimal | np.bool_)}
    if odd & {str} and X.dtype.kind != "O":  # NumPy turned the numbers of a mixed list into text too
        values.sort(key=_looks_numeric)
        X = X == values[0]
        raise _not_a_number(values[0], int(X.argmax()), X.shape, name)
    for position, value in enumerate(values if odd else ()):
        if value is None or type(value).__name__ == "NAType":
            values[position] = np.nan
        elif type(value) in odd:
            raise _not_a_number(value, position, X.shape, name)
    return np.array(values, np.float64).reshape(X.shape)


def _looks_numeric(text: str) -> bool:
    return text.lstrip("+-")[:1].isdigit()


def _not_a_number(value: Any, position: int, shape: tuple[int, ...], name: str) -> Exception:
    where = f"column {position % shape[-1]} of {name}" if len(shape) > 1 else name
    if isinstance(value, str | bytes):
        return ValueError(
            f"Text is not supported: {where} holds the string {value!r}. Encode or convert it first."
        )
    if isinstance(value, complex):
        return ValueError(f"Complex data not supported: {where} holds {value!r}.")
    # scikit-learn's checks look for the wording of float()'s own error.
    return TypeError(
        f"In {where}: float() argument must be a string or a real number, not {type(value).__name__!r}."
    )


def _fill_masked(X: Array, name: str) -> Array:
    values = read(np.asarray(X.filled(0)), name)
    if not np.ma.is_masked(X):
        return values
    dtype = values.dtype if dtype_name(values.dtype) in FLOATS else np.dtype(np.float64)
    return np.where(X.mask, dtype.type(np.nan), values)


def _is_numpy_number(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "iuf"


def _is_number(dtype: Any) -> bool:
    return bool(dtype.is_numeric() or dtype == nw.Boolean)


def _read_frame(frame: Any, name: str) -> Array:
    if all(map(_is_number, set(frame.schema.values()))):
        values = frame.to_numpy()
        if values.dtype != object:
            return read(values, name)
    columns = [_read_column(column, f"column {column.name!r} of {name}") for column in frame.iter_columns()]
    return np.stack(columns).T


def _read_column(column: Any, name: str) -> Array:
    if column.dtype in (nw.Categorical, nw.Enum):
        raise ValueError(f"Categories are not supported: {name} is categorical. Encode it first.")
    return read(column.to_numpy(), name)


def check_not_empty(X: Array, axis: int, owner: str) -> None:
    """In scikit-learn's words, which its checks and its users' tests look for."""
    if 0 in X.shape:
        what = "feature(s)" if X.shape[axis] == 0 else "sample(s)"
        raise ValueError(
            f"Found array with 0 {what} (shape={tuple(X.shape)}) while a minimum of 1 is required by {owner}."
        )


def wrong_dimensions(X: Array) -> ValueError:
    if len(X.shape) > 2:
        return ValueError(
            f"Expected 2D array, got {len(X.shape)} dimensions. Reshape your data to (rows, features)."
        )
    return ValueError(
        f"Expected 2D array, got {'1D' if X.shape else 'scalar'} array instead. Reshape your data with "
        "reshape(-1, 1) if it is one feature, or reshape(1, -1) if it is one sample."
    )


def read_matrix(X: Any, owner: str) -> Array:
    X = read(X)
    if len(X.shape) != 2:
        raise wrong_dimensions(X)
    check_not_empty(X, 1, owner)
    return X


def read_host(values: Any, name: str) -> Array:
    """A small input, such as weights or constants, as NumPy float64."""
    values = read(values, name)
    return np.array(to_host(values) if is_array(values) else values, np.float64)


def read_weights(sample_weight: Any, count: int) -> Array:
    """`count` checked weights, as NumPy float64."""
    weights = read_host(sample_weight, "sample_weight")
    if weights.ndim == 0:
        weights = np.full(count, weights)
    if weights.shape != (count,):
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(count,)}: one for each row.")
    faults = {"NaN or infinity": ~np.isfinite(weights), "a negative value": weights < 0}
    for fault, rows in faults.items():
        if rows.any():
            raise ValueError(f"sample_weight contains {fault} (row {rows.argmax()}).")
    if not weights.any():
        raise ValueError("Sample weights must contain at least one non-zero number.")
    if not 1e-100 < weights.max() < 1e100:  # beyond this, weighted squares leave float64's range
        raise ValueError(
            f"The largest sample_weight must lie between 1e-100 and 1e100, not {weights.max():g}."
        )
    return weights
