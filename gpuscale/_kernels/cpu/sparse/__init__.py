"""Kernels on the stored entries of a sparse matrix. This file does not import Numba."""

import numpy as np

from ...._arrays.compressed import Compressed
from ...._arrays.core import dtype_name
from ...._arrays.sparse import Csr

FORMULAS = ("euclidean", "sqeuclidean", "manhattan", "cosine", "inner_product")
SCALING_PASSES = ("sparse_repeats", "sparse_sums", "sparse_gather", "sparse_scale", "sparse_lengths")


def suits(X: Csr | Compressed) -> bool:
    """Rows and columns are numbered in 32 bits. The search reads a float64 copy, and scalers the values."""
    if not isinstance(X.values, np.ndarray) or max(X.shape) >= 2**31:
        return False
    return isinstance(X, Csr) or dtype_name(X.dtype) not in ("float16", "bfloat16")
