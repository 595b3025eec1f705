"""Between the sparse matrices of SciPy, CuPy and torch, and their three arrays."""

from importlib import import_module

import scipy.sparse

from .._arrays.compressed import Compressed
from .._arrays.core import Array, is_cupy, is_torch
from .._arrays.sparse import Csr
from .inspection import inspect


def major_axis(X: Array) -> int | None:
    """0 for CSR, 1 for CSC, and None for the formats that have to be converted."""
    name = str(X.layout).removeprefix("torch.sparse_") if is_torch(X) else X.format
    return {"csr": 0, "csc": 1}.get(name)


def unpack(X: Array) -> Compressed:
    """It may have repeated entries. No flag of the matrix is trusted, since editing it leaves them stale."""
    major = major_axis(X)
    if is_torch(X):
        if X.dense_dim():
            raise ValueError("A sparse tensor must be sparse in both of its dimensions.")
        X = X.detach() if major is not None else X.detach().to_sparse_coo().coalesce().to_sparse_csr()
        indices = (X.row_indices(), X.ccol_indices()) if major else (X.col_indices(), X.crow_indices())
        lines = Csr(X.values(), *indices, (X.shape[major or 0], X.shape[1 - (major or 0)]))
    else:
        X = X if major is not None else X.tocsr()
        stored = slice(int(X.indptr[-1]))  # the arrays may have room for more
        lines = Csr(X.data[stored], X.indices[stored], X.indptr, X.shape[::-1] if major else X.shape)
    return inspect(lines, major or 0)


def pack(X: Compressed, like: Array) -> Array:
    """X as a CSR or CSC matrix of the library of its arrays. It is a SciPy `spmatrix` if `like` is one."""
    values, indices, starts = X.values, X.lines.columns, X.lines.starts
    name = ("csr", "csc")[X.major]
    if is_torch(values):
        import torch

        options = {"layout": getattr(torch, f"sparse_{name}"), "check_invariants": False}
        return torch.sparse_compressed_tensor(starts, indices.to(starts.dtype), values, X.shape, **options)
    if is_cupy(values):
        kind = getattr(import_module("cupyx.scipy.sparse"), f"{name}_matrix")
        with values.device:
            return kind((values, indices, starts), shape=X.shape)
    family = "matrix" if isinstance(like, scipy.sparse.spmatrix) else "array"
    return getattr(scipy.sparse, f"{name}_{family}")((values, indices, starts), shape=X.shape)


def check_dtype(dtype: str, values: Array) -> None:
    if dtype not in ("float32", "float64") and not is_torch(values):
        raise ValueError(f"This kind of sparse matrix cannot hold {dtype}. Ask for float32 or float64.")
