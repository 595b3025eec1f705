"""The private names of other libraries that gpuscale relies on, so that a change to one is mended here.

The CPU kernels extend Numba's compiler, and import what that takes themselves.
"""

from typing import Any


def chunk_example(dask_array: Any) -> Any:
    """An empty array of the type of a Dask array's chunks."""
    return dask_array._meta
