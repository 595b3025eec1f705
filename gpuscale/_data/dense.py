"""Arrays in memory on any device, and stores, which a model copies into memory where it can."""

from collections.abc import Callable
from functools import cached_property
from typing import Self

import numpy as np

from .. import _config
from .._arrays.core import Array, is_torch
from .._arrays.functions import take_rows
from .._arrays.memory import size
from .._arrays.sharding import placed_as
from .._arrays.transfer import Replicated, move, to_host
from .._arrays.workspace import Workspace
from .._inputs import is_store, read
from . import graphs, loans
from .graphs import Later, Where
from .loans import Loan
from .storage import Combine, Job, Kept, Step, Storage, Summary, run_job


class Dense(Storage):
    in_memory = True

    def __reduce__(self) -> tuple[type[Self], tuple[Array]]:
        return type(self), (to_host(self.held),)

    @property
    def anchor(self) -> Array:
        return self.held

    @property
    def is_streamed(self) -> bool:
        return type(self.held) is np.ndarray and _config.current().offload is not None

    def load(self, where: Where) -> Array:
        return self.held[where]

    def _band(self, where: Where, space: Workspace) -> Array:
        return space.array[where]

    def rows(self, span: slice, space: Workspace) -> Array:
        return space.array[span, :]

    def whole(self) -> Array:
        return self.held

    def at_once(self) -> Array | None:
        return super().at_once() if self.is_streamed else self.held

    def take(self, rows: Array) -> Array:
        if isinstance(self.held, np.ndarray):
            return take_rows(self.held, rows)
        with Workspace(self.held) as space:
            return space.export(take_rows(space.array, move(rows, space.array)))

    def later_parts(self) -> list[tuple[int, Later]]:
        return [(0, graphs.shared(self.to_save()))]

    def fold(self, axis: int, job: Job[Summary], combine: Combine[Summary], weights: Array = None) -> Summary:
        if self.is_streamed:
            return super().fold(axis, job, combine, weights)
        return run_job(job, self.held, weights)

    def map(self, step: Step, axis: int, dtype: str, out: Array | None) -> Array:
        if self.is_streamed or not (out is None or isinstance(out, np.ndarray) or not is_store(out)):
            return super().map(step, axis, dtype, out)
        return map_array(step, axis, dtype, self.held, out)

    def keep(self, copy: bool) -> Kept:
        if loans.mapped_file(self.held) is not None:
            return Store(self.held).keep(copy)
        with Workspace(self.held) as space:
            # A view has a shape and a dtype of its own, which the caller cannot assign to.
            rows = Dense(loans.private(space.array) if copy else space.array[...])
        return Kept(rows, Loan(self.held) if is_torch(self.held) and not copy else None)

    def reopened(self) -> Kept:
        if loans.mapped_file(self.held) is None:
            return Kept(self)
        # joblib.load maps the file if it is asked to. The index then takes about this much.
        fits = loans.can_spare(3 * size(self) + 20 * self.shape[0])
        return Kept(Dense(np.asarray(self.held)) if fits else Store(self.held), Loan(self.held, sealed=True))

    @cached_property
    def _copies(self) -> Replicated:
        return Replicated(self.held)

    def beside(self, like: Array) -> Array:
        return self._copies.like(like)

    def to_save(self) -> Array:
        return to_host(self.held)

    def derive(self, function: Callable[[Array], Array], dtype: str) -> Storage:
        with Workspace(self.held) as space:
            return Dense(function(space.array))

    def look_up(self, rows: Array) -> Array:
        return take_rows(self.beside(rows), rows)


def map_array(step: Step, axis: int, dtype: str, X: Array, out: Array | None = None) -> Array:
    if type(X) is np.ndarray and out is None:  # there is nothing to lend or to hand back
        return step(X, axis, dtype, None)
    with Workspace(X) as space:
        out = space.empty_like(dtype) if out is None else out
        if out is None:
            out = space.export(step(space.array, axis, dtype, None))
        elif not space.shares(out):
            out[...] = space.export(step(space.array, axis, dtype, None))
        else:
            target = space.adopt(out)
            step(loans.apart_from(space.array, target), axis, dtype, target)
            if is_torch(out):  # autograd must learn that the values changed
                import torch

                torch.autograd.graph.increment_version(out)
    return placed_as(X, out)


class Store(Storage):
    """Data that is read by slicing: a memory map, or an array of Zarr, HDF5 or the like."""

    def __reduce__(self) -> tuple[type[Storage], tuple[Array]]:
        """A map's values go into the pickle, and any other store's address."""
        return (Dense, (self.whole(),)) if isinstance(self.held, np.ndarray) else (Store, (self.held,))

    def as_matrix(self, index: tuple[slice | None, ...]) -> Self:
        return type(self)(np.asarray(self.held)[index])

    def keep(self, copy: bool) -> Kept:
        if copy and loans.can_spare(size(self) * self.dtype.itemsize):
            return Kept(Dense(self._copied()))
        if copy or not isinstance(self.held, np.ndarray) or self._is_large_map():
            return Kept(self, Loan(self.held))
        return Kept(Dense(read(np.asarray(self.held))[...]), Loan(self.held))

    def reopened(self) -> Kept:
        return Kept(self, Loan(self.held))

    def _is_large_map(self) -> bool:
        return is_store(self.held) and size(self) > self.block_size(8)

    def _copied(self) -> Array:
        whole = None
        for where, block in self.parts(1, bytes_each=1):
            if whole is None:
                whole = np.empty(self.shape, block.dtype)
            # A store may give another dtype than it names, and floats only where integers are masked.
            whole = whole.astype(np.result_type(whole, block), copy=False)
            whole[where] = block
        return whole
