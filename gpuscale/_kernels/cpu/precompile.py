"""Fills the cache ahead of time, for `python -m gpuscale --compile`."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..._arrays.core import FLOATS, INTEGERS, float_dtype, numpy_dtype
from . import cache, loader
from .loader import Variant

DTYPES = FLOATS + INTEGERS
USUAL_DTYPES = ("float32", "float64", "int64", "uint8")


def variants(dtypes: Sequence[str]) -> Iterator[Variant]:
    """The search, which serves every dtype, and the scalers from each of `dtypes` to its usual results."""
    searches = ("screen", "distances", "nearest_in_segments", "sparse_screen", "sparse_distances")
    yield from ((name, ()) for name in searches)
    yield from ((name, ()) for name in ("quantile_map", "power_map", "power_sums"))
    yield "absorb", ()
    yield "sweep", ()
    for name in dtypes:
        dtype = np.dtype(numpy_dtype(name))
        yield from (("column_sums", (dtype, False)), ("column_sums", (dtype, True)))
        yield "order_statistics", (dtype,)
        if name not in ("float16", "bfloat16"):
            yield from (("sparse_scaling", (dtype, np.dtype(index))) for index in ("int32", "int64"))
        # torch and JAX scale integers to float32, and any float among `dtypes` may be asked for.
        results = {float_dtype(np.empty(0, dtype)), *(each for each in dtypes if each in FLOATS)}
        for result in sorted(results | ({"float32"} if name in INTEGERS else set())):
            yield from (("affine", (dtype, result)), ("normalize", (dtype, result)))


def fill_cache(dtypes: Sequence[str] = ()) -> None:
    """Prints its progress. Raises RuntimeError if a kernel cannot be built or stored."""
    for variant in variants(dtypes or USUAL_DTYPES):
        print(loader.name_of(variant), flush=True)
        loader.prepare(variant, may_compile=True)
        if cache.has_lost_an_entry or not loader.seems_on_disk(variant):
            raise RuntimeError("The cache cannot be written. Point NUMBA_CACHE_DIR at a folder with room.")
