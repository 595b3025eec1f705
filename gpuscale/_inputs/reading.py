"""The one way in, which hands each kind of container to its reader."""

from typing import Any

import numpy as np
from scipy.sparse import issparse

from .._arrays.core import Array, dtype_name, is_array, is_dask, is_instance, is_torch
from .._arrays.sparse import Csr
from .frames import as_dask_array, as_table, lazy_layout, read_pandas, read_table
from .stores import MaskedStore, is_store
from .values import REAL, fill_masked_tensor, is_masked_tensor, not_real, read_values


def read(X: Any, name: str = "X", may_be_sparse: bool = False) -> Array:
    """X as an array, a store, a Dask array or a sparse matrix of real numbers, copied only if need be."""
    if type(X) is np.ndarray:
        return X if X.dtype.isnative and dtype_name(X.dtype) in REAL else read_values(X, name)
    if is_instance(X, "pandas", "DataFrame"):  # first, because asking a frame for what it lacks is slow
        return read_pandas(X, name, may_be_sparse)
    if may_be_sparse and is_sparse(X):
        return _real_matrix(X, name)
    if is_sparse(X):
        raise TypeError(f"Sparse input is not supported: {name} must be dense. Convert it with .toarray().")
    if hasattr(X, "todense"):
        raise TypeError(f"{name} is not a sparse matrix of SciPy, CuPy or torch. Convert it to one of those.")
    if isinstance(X, list | tuple | np.ma.MaskedArray):
        return read_values(X, name)
    if is_masked_tensor(X):
        return read(fill_masked_tensor(X), name)
    if lazy_layout(X) is not None:
        X = as_dask_array(X, name)
    if is_dask(X) and np.isnan(X.shape).any():
        X = X.copy().compute_chunk_sizes()
    if is_dask(X) or (is_array(X) and not isinstance(X, np.ndarray)):
        return _real(X, name)
    if (table := as_table(X)) is not None:
        return read_table(table, name)
    if is_store(X):
        return MaskedStore(X, name) if hasattr(X, "mask") else _real(X, name)
    if hasattr(X, "collect"):
        raise TypeError(f"{name} is a lazy frame. Collect it first.")
    return read_values(X, name)


def is_sparse(X: Any) -> bool:
    if is_torch(X):
        return str(X.layout) != "torch.strided"
    return issparse(X) or is_instance(X, "cupyx.scipy.sparse", "spmatrix") or isinstance(X, Csr)


def _real_matrix(X: Array, name: str) -> Array:
    if issparse(X) and X.dtype.kind in "iuf" and (X.dtype.itemsize > 8 or not X.dtype.isnative):
        return X.astype(read_values(np.empty(0, X.dtype), name).dtype)
    return _real(X, name)


def _real(X: Array, name: str) -> Array:
    if dtype_name(X.dtype) not in REAL:
        raise not_real(X.dtype, name)
    return X
