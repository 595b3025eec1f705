"""Arrays that stay where they are, and are read a slice at a time."""

from typing import Any

import numpy as np
from scipy.sparse import issparse

from .._arrays.core import Array, is_array, is_dask
from .values import dtype_with_nan, read_values


def is_store(X: object) -> bool:
    """Whether X is read by slicing, as Zarr and HDF5 arrays and memory maps are."""
    if isinstance(X, np.ndarray):
        return isinstance(X, np.memmap) and X.filename is not None
    sliceable = isinstance(getattr(X, "dtype", None), np.dtype) and hasattr(X, "__getitem__")
    return sliceable and hasattr(X, "shape") and not (is_array(X) or is_dask(X) or _is_wrapper(X))


def _is_wrapper(X: object) -> bool:
    return isinstance(X, np.generic) or hasattr(X, "to_numpy") or issparse(X)


class MaskedStore:
    """A store whose slices may be masked, such as a netCDF variable, as one whose slices hold NaN."""

    def __init__(self, store: Any, name: str) -> None:
        self._store, self._name = store, name
        self.shape: tuple[int, ...] = tuple(store.shape)
        self.ndim = len(self.shape)
        # The store's own dtype is the one on disk, and reading may unpack integers into floats.
        self.dtype = dtype_with_nan(read_values(store[(slice(0, 1),) * self.ndim], name))

    def __getitem__(self, where: object) -> Array:
        return read_values(self._store[where], self._name).astype(self.dtype, copy=False)

    def __array__(self, dtype: np.dtype[Any] | None = None, copy: bool | None = None) -> Array:
        return np.array(self[...], dtype, copy=copy)
