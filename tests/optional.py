"""Libraries that may be absent. A test is skipped at the moment it first uses one that is."""

import pytest


class Library:
    def __init__(self, name):
        self._name = name

    def __getattr__(self, attribute):
        if attribute.startswith("_"):  # pytest probes every global of a test file while it collects
            raise AttributeError(attribute)
        return getattr(pytest.importorskip(self._name), attribute)


da, dd, jax, jnp = map(Library, ["dask.array", "dask.dataframe", "jax", "jax.numpy"])
pa, pd, pl, torch, xr = map(Library, ["pyarrow", "pandas", "polars", "torch", "xarray"])
