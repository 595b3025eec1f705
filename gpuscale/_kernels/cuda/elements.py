"""Device functions that several kernels share."""

from typing import Any

import numpy as np
import triton
import triton.language as tl

INF = tl.constexpr(float("inf"))


def fits_float32(dtype: np.dtype[Any]) -> bool:
    return dtype.itemsize <= 2 or dtype == np.float32


@triton.jit
def widen(x: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """x as float32 or float64. bfloat16 converts by its bits, which works on every chip."""
    if x.dtype == tl.bfloat16:
        x = (x.to(tl.uint16, bitcast=True).to(tl.uint32) << 16).to(tl.float32, bitcast=True)
    return x.to(DTYPE)


@triton.jit
def load64(at: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """Values of any real dtype as float64, and 0 where the mask is false."""
    return widen(tl.load(at, mask, 0.0), tl.float64)


@triton.jit
def load_or_nan(at: tl.tensor, mask: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """Values of any real dtype as float32 or float64, and NaN where the mask is false."""
    if at.dtype.element_ty == DTYPE:
        x = tl.load(at, mask, float("nan"))
    else:
        x = tl.where(mask, widen(tl.load(at, mask, 0.0), DTYPE), float("nan"))
    return x


@triton.jit
def store_rounded(at: tl.tensor, x: tl.tensor, mask: tl.tensor) -> None:
    """Stores float64, rounded to nearest even: once, or for bfloat16 by way of float32."""
    if at.dtype.element_ty == tl.bfloat16:
        bits = x.to(tl.float32).to(tl.uint32, bitcast=True)
        rounded = tl.where(x == x, (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16, 0x7FC0)
        tl.store(at, rounded.to(tl.uint16).to(tl.bfloat16, bitcast=True), mask)
    else:
        tl.store(at, x.to(at.dtype.element_ty), mask)


@triton.jit
def fold_lanes(lanes: tl.tensor) -> tl.tensor:
    """The end of `ordered_sum` for (rows, lanes). A sum of two terms is the same in either order."""
    for level in tl.static_range(5):
        if lanes.shape[1] == 32 >> level:
            lanes = tl.sum(tl.reshape(lanes, (lanes.shape[0], 2, 16 >> level)), 1)
    return tl.reshape(lanes, (lanes.shape[0],))


@triton.jit
def sort_key(x: tl.tensor) -> tl.tensor:
    """Unsigned integers in the order of float32 or float64 values. Both zeros are equal, and NaN is last."""
    if x.dtype == tl.float64:
        bits = x.to(tl.int64, bitcast=True)
        size = tl.where(x == x, bits & 0x7FFFFFFFFFFFFFFF, 0x7FFFFFFFFFFFFFFF)
        key = tl.where(x < 0, -size, size).to(tl.uint64, bitcast=True) ^ 0x8000000000000000
    else:
        bits = x.to(tl.int32, bitcast=True)
        size = tl.where(x == x, bits & 0x7FFFFFFF, 0x7FFFFFFF)
        key = tl.where(x < 0, -size, size).to(tl.uint32, bitcast=True) ^ 0x80000000
    return key


@triton.jit
def key_value(key: tl.tensor) -> tl.tensor:
    """The float64 value that has this `sort_key`."""
    if key.dtype == tl.uint64:
        signed = (key ^ 0x8000000000000000).to(tl.int64, bitcast=True)
        size = tl.abs(signed).to(tl.float64, bitcast=True)
    else:
        signed = (key ^ 0x80000000).to(tl.int32, bitcast=True)
        size = tl.abs(signed).to(tl.float32, bitcast=True).to(tl.float64)
    return tl.where(signed < 0, -size, size)


@triton.jit
def locate(number: tl.tensor, n_inner: tl.tensor, ROWS: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The outer index and the column of inner indices of the numbered band of samples: see `Layout`."""
    bands = tl.cast(tl.cdiv(n_inner, ROWS), tl.int32)  # dividing 32 bits is several times faster
    inner = (number % bands).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    return (number // bands).to(tl.int64), inner[:, None]


@triton.jit
def split_program(length: tl.tensor, SIZE: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """This program's SIZE indices below about `length`, which vary fastest, and the rest of its number."""
    count = tl.cast(tl.cdiv(length, SIZE), tl.int32)
    return (tl.program_id(0) % count).to(tl.int64) * SIZE + tl.arange(0, SIZE), tl.program_id(0) // count
