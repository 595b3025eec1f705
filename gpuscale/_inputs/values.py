"""Lists, objects and masked arrays as NumPy arrays of real numbers, with NaN for what is missing."""

from collections import deque
from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from .._arrays.core import FLOATS, INTEGERS, Array, cast, dtype_name, is_array, is_dask, is_instance
from .._arrays.transfer import to_host

REAL = frozenset(FLOATS + INTEGERS)


def read_values(X: Any, name: str) -> Array:
    """Anything that is held in memory and has no column names."""
    if type(X) is not np.ndarray:
        if isinstance(X, np.ma.MaskedArray):
            return _fill_masked(X, name)
        if isinstance(X, list | tuple):
            return _from_list(X, name)
        if isinstance(X, deque):
            return _from_list(list(X), name)
        if is_dask(X):
            return read_values(X.compute(), name)
        if is_masked_tensor(X):
            X = fill_masked_tensor(X)
        X = np.asarray(to_host(X) if is_array(X) else X)
    if X.dtype.isnative and dtype_name(X.dtype) in REAL:
        return X
    if X.dtype.kind in "OUST":
        return _from_objects(X, name)
    if X.dtype.kind not in "biuf":
        raise not_real(X.dtype, name)
    return X.astype(np.float64 if X.itemsize > 8 else X.dtype.newbyteorder("="))


def not_real(dtype: object, name: str) -> ValueError:
    if "complex" in str(dtype):
        return ValueError(f"Complex data not supported: {name} has dtype {dtype}.")
    return ValueError(f"{name} must hold real numbers, but has dtype {dtype}.")


def dtype_with_nan(values: Array) -> np.dtype[Any]:
    return values.dtype if dtype_name(values.dtype) in FLOATS else np.dtype(np.float64)


def side_by_side(columns: Sequence[Array]) -> Array:
    """One matrix from columns of numbers and columns of vectors."""
    blocks = [column.reshape(len(column), int(np.prod(column.shape[1:]))) for column in columns]
    if len(blocks) == 1:
        return blocks[0]
    # NumPy finds no common type for bfloat16 and most others.
    blocks = [cast(block, "float32") if dtype_name(block.dtype) == "bfloat16" else block for block in blocks]
    if all(column.ndim == 1 for column in columns):  # copying is fastest in the order that they lie in
        return np.concat([block.T for block in blocks]).T
    return np.concat(blocks, axis=1)


def is_missing(value: object) -> bool:
    if isinstance(value, float | np.floating):
        return bool(value != value)
    return value is None or value is np.ma.masked or type(value).__name__ == "NAType"


def is_masked_tensor(X: object) -> bool:
    return is_instance(X, "torch.masked", "MaskedTensor")


def fill_masked_tensor(X: Array) -> Array:
    values = X.get_data()
    if not (values.is_floating_point() or values.is_complex()):
        values = values.double()
    return values.masked_fill(~X.get_mask(), np.nan)


def _fill_masked(X: Array, name: str) -> Array:
    values = read_values(np.asarray(X.filled(0)), name)
    if not np.ma.is_masked(X):
        return values
    return np.where(X.mask, dtype_with_nan(values).type(np.nan), values)


def _from_list(items: Sequence[Any], name: str) -> Array:
    if _holds_foreign_arrays(items):
        return _stack(items, name)
    try:
        values = np.asarray(items)
    except (ValueError, TypeError, RuntimeError):  # ragged, or a number is held in a tensor
        return _stack(items, name)
    return read_values(values, name)


def _holds_foreign_arrays(items: Sequence[Any]) -> bool:
    """Whether nested lists hold arrays that NumPy cannot read, or whose masks it would drop."""
    kinds = set(map(type, items))
    if any(_is_vector(kind) for kind in kinds - {list, tuple, np.ndarray}):
        return True
    if not items or not kinds <= {list, tuple} or not items[0] or not _is_vector(type(items[0][0])):
        return False
    return any(map(_holds_foreign_arrays, items))


def _is_vector(kind: type) -> bool:
    return issubclass(kind, list | tuple) or (hasattr(kind, "shape") and not issubclass(kind, np.generic))


def _stack(vectors: Sequence[Any], name: str) -> Array:
    """One row for each vector. A missing vector becomes a row of NaN."""
    if set(map(type, vectors)) == {np.ndarray} and len({vector.shape for vector in vectors}) == 1:
        stacked = np.array(vectors)
        if dtype_name(stacked.dtype) in REAL:
            return read_values(stacked, name)
    present = [row for row, vector in enumerate(vectors) if not is_missing(vector)]
    rows = [read_values(vectors[row], f"row {row} of {name}") for row in present]
    for row, values in zip(present, rows, strict=True):
        if values.shape != rows[0].shape:
            raise ValueError(
                f"The vectors in {name} are ragged: row {row} has {_extent(values)}, "
                f"but row {present[0]} has {_extent(rows[0])}."
            )
    stacked = read_values(np.array(rows), name)
    if len(present) == len(vectors):
        return stacked
    filled = np.full((len(vectors), *stacked.shape[1:]), np.nan, dtype_with_nan(stacked))
    filled[present] = stacked
    return filled


def _extent(values: Array) -> str:
    return f"length {len(values)}" if values.ndim == 1 else f"shape {values.shape}"


def _from_objects(X: Array, name: str) -> Array:
    values = X.ravel().tolist()
    odd = {kind for kind in set(map(type, values)) if not _is_number(kind)}
    if X.ndim == 1 and any(map(_is_vector, odd)):
        return _stack(values, name)
    if X.ndim == 2 and any(map(_is_vector, odd)):
        return side_by_side(
            [_from_objects(column, f"column {at} of {name}") for at, column in enumerate(X.T)]
        )
    if odd & {str} and X.dtype.kind != "O":  # NumPy turned the numbers of a mixed list into text too
        values.sort(key=_looks_numeric)
        X = X == values[0]
        raise _not_a_number(values[0], int(X.argmax()), X.shape, name)
    for position, value in enumerate(values if odd else ()):
        if type(value) in odd:
            if not is_missing(value):
                raise _not_a_number(value, position, X.shape, name)
            values[position] = np.nan
    return np.array(values, np.float64).reshape(X.shape)


def _is_number(kind: type) -> bool:
    if kind is np.timedelta64:  # NumPy counts it among the integers
        return False
    return issubclass(kind, Real | Decimal | np.bool_)


def _looks_numeric(text: str) -> bool:
    return text.lstrip("+-")[:1].isdigit()


def _not_a_number(value: object, position: int, shape: tuple[int, ...], name: str) -> Exception:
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
