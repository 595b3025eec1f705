"""From what a user passes to its storage. This is the one list of the kinds."""

import numpy as np

from .._arrays.core import Array, is_dask
from .._inputs import check_not_empty, is_sparse, is_store, read, wrong_dimensions
from .chunked import Chunked
from .dense import Dense, Store
from .sparse import Sparse
from .storage import Storage


def storage_of(held: Array) -> Storage:
    """For data that has been read already."""
    if type(held) is np.ndarray:
        return Dense(held)
    if is_sparse(held):
        return Sparse(held)
    return Chunked(held) if is_dask(held) else Store(held) if is_store(held) else Dense(held)


def read_data(X: object, name: str = "X") -> Storage:
    return storage_of(read(X, name, may_be_sparse=True))


def read_matrix(X: object, owner: str) -> Storage:
    data = read_data(X)
    if len(data.shape) != 2:
        raise wrong_dimensions(data)
    check_not_empty(data, 1, owner)
    return data
