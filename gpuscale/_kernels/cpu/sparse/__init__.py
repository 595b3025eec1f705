"""Kernels on the stored entries of a sparse matrix. This file does not import Numba."""

FORMULAS = ("euclidean", "sqeuclidean", "manhattan", "cosine", "inner_product")
SIZE_LIMIT = 2**31  # rows and columns are numbered in 32 bits
