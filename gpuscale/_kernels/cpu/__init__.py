"""Numba kernels for NumPy arrays. Numba is imported only when one of them is first chosen."""

from . import cache  # noqa: F401  (notes which source this process has imported)
