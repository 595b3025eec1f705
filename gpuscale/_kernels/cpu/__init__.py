"""Numba kernels for NumPy arrays. Numba is imported only when one of them is first chosen."""
