"""What every kind of storage can do. The answers here suit any data that can be read a block at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np

from .. import _config
from .._arrays.core import (
    FLOATS,
    Array,
    default_float,
    dtype_name,
    is_array,
    is_mutable,
    is_traced,
    itemsize,
    numpy_dtype,
    place,
)
from .._arrays.memory import HOST, along, budget, join, require, size, spans, tile_size, tiles
from .._arrays.transfer import move, to_host
from .._arrays.workspace import Workspace
from .._inputs import is_store, read
from .._progress import Progress
from . import graphs
from .graphs import Later, Where
from .loans import Loan, apart_from

Summary = TypeVar("Summary")
Job: TypeAlias = Callable[[Array, Array | None], Summary]  # takes a block, and its weights or None
Combine: TypeAlias = Callable[[Sequence[Summary]], Summary]
# step(X, axis, dtype, out) returns its result, which is `out` if that is given.
Step: TypeAlias = Callable[[Array, int, str, Array | None], Array]


class Kept(NamedTuple):
    """A model's rows, and the loan to watch if their memory is someone else's."""

    rows: "Storage"
    loan: Loan | None = None


class Storage:
    in_memory = False  # whether it can be computed on as a whole, and have an index built over it
    is_lazy = False  # whether work on it only builds a graph of tasks
    omits_zeros = False  # whether `rows` gives a Csr

    def __init__(self, held: Array) -> None:
        self.held = held
        self.shape: tuple[int, ...] = tuple(held.shape)
        self.dtype = held.dtype

    @property
    def anchor(self) -> Array:
        """An array of the type, and on the device, that results come in."""
        return HOST

    @property
    def float_dtype(self) -> str:
        name = dtype_name(self.dtype)
        return name if name in FLOATS else default_float(self.anchor)

    @property
    def values_each(self) -> int:
        """The values that one row takes."""
        return math.prod(self.shape[1:])

    @property
    def is_streamed(self) -> bool:
        """Whether each use reads it afresh, a block at a time."""
        return True

    # Reading

    def load(self, where: Where) -> Array:
        """One block, in memory."""
        block = self.held[where]
        return read(block if isinstance(block, np.ma.MaskedArray) else np.asarray(block))

    def rows(self, span: slice, space: Workspace) -> Array:
        """Rows of a matrix, in a Workspace that was opened on `anchor`."""
        return space.adopt(self.load((span, slice(None))))

    def lent_to(self, space: Workspace, span: slice = slice(None)) -> Array:
        """`rows` of a storage `in_memory`, in any Workspace."""
        return space.adopt(self.held[span, ...])

    def whole(self) -> Array:
        return self.load((slice(None),) * len(self.shape))

    def at_once(self) -> Array | None:
        """All of it, ready to compute on, or None if that would not fit the budget."""
        return offloaded(self.whole()) if size(self) <= self.block_size(8) else None

    def take(self, rows: Array) -> Array:
        """The rows at these NumPy positions, as a user might pass them."""
        return np.asarray(self.held[rows])

    def as_matrix(self, index: tuple[slice | None, ...]) -> Self:
        """A vector, with the axis that `index` adds."""
        return type(self)(self.held[index])

    def block_size(self, bytes_each: int) -> int:
        """Elements in one block. A memory map is read in place, and other stores hold a decoded copy too."""
        copies = 0 if isinstance(self.held, np.ndarray) and _config.current().offload is None else 2
        return max(1, budget(HOST) // (bytes_each + copies * self.dtype.itemsize))

    def parts(self, axis: int, bytes_each: int) -> Iterator[tuple[Where, Array]]:
        """Blocks with all of `axis`. The caller needs `bytes_each` for each element."""
        limit = self.block_size(bytes_each)
        band = self._chunk_rows() * size(self) // max(1, self.shape[0])
        limit -= limit % band if 0 < band <= limit else 0  # whole chunks, so that none is decoded twice
        with Progress(size(self), "values") as progress:
            for where in tiles(self.shape, limit, whole=axis):
                block = self.load(where)
                yield where, block
                progress.advance(size(block))

    def _chunk_rows(self) -> int:
        """The rows in each of a store's chunks, or 0 if it has none or they vary."""
        try:
            rows = (getattr(self.held, "chunks", None) or (0,))[0]
        except NotImplementedError:  # Zarr's answer for rectilinear chunks
            return 0
        return rows if isinstance(rows, int) else 0

    def later_parts(self) -> list[tuple[int, Later]]:
        """The first row of each run of rows, and the run as a Dask task."""
        runs = tiles(self.shape, self.block_size(8), whole=1)
        if is_array(self.held):  # a memory map, which would be pickled whole
            return [(where[0].start, graphs.shared(self.load(where))) for where in runs]
        store = graphs.shared(self)
        return [(where[0].start, graphs.task(type(self).load)(store, where)) for where in runs]

    # Computing

    def fold(self, axis: int, job: Job[Summary], combine: Combine[Summary], weights: Array = None) -> Summary:
        """Combines the job's results on blocks that have all of `axis`.

        `weights` is NumPy, one for each index of the first other axis.
        """
        total: list[Summary] = []
        for where, block in self.parts(axis, bytes_each=2):
            total = [combine([*total, run_job(job, offloaded(block), weights_at(weights, where, axis))])]
        return total[0]

    def map(self, step: Step, axis: int, dtype: str, out: Array | None) -> Array:
        """An array of the same shape. `out` has passed `check_out`."""
        if out is None:
            require(size(self) * itemsize(dtype), HOST, "The result")
            out = np.empty(self.shape, numpy_dtype(dtype))
        source = to_host(self.held) if is_array(self.held) else self.held
        if isinstance(source, np.ndarray) and isinstance(out, np.ndarray):
            source = apart_from(source, out)
        for where, block in Storage(source).parts(axis, bytes_each=itemsize(dtype)):
            with Workspace(offloaded(block)) as space:
                if isinstance(space.array, np.ndarray) and isinstance(out, np.ndarray):
                    step(space.array, axis, dtype, np.asarray(out[where]))
                else:
                    out[where] = to_host(step(space.array, axis, dtype, None))
        return out

    def check_out(self, out: Array) -> None:
        if not (is_array(out) or is_store(out)) or not is_mutable(out) or is_traced(out):
            raise ValueError("out must be an array or a store that can be written to.")
        if tuple(out.shape) != self.shape:
            raise ValueError(f"out has shape {tuple(out.shape)}, but X has shape {self.shape}.")
        places = [place(out if is_array(out) else HOST), place(self.anchor)]
        if places[0] != places[1]:
            raise ValueError(
                f"out must be of the same kind and on the same device as X, but they are {places}."
            )

    def as_out(self, dtype: str) -> Array | None:
        """The `out` that makes `map` overwrite this data, if it can."""
        fits = is_array(self.held) and dtype_name(self.dtype) == dtype and is_mutable(self.held)
        return self.held if fits else None

    def flag_rows(self, test: Callable[[Array], Array], axis: int) -> Array:
        """One boolean for each index of `axis`, from a test of blocks that have all of the other axes."""
        with Workspace(self.anchor) as space:
            step = 4 * tile_size(space.array, bytes_each=24) * self.shape[axis] // max(1, size(self))
            bands = (along(axis, len(self.shape), span) for span in spans(self.shape[axis], step))
            return space.export(join([test(self._band(where, space)) for where in bands]))

    def _band(self, where: Where, space: Workspace) -> Array:
        return self.load(where)

    # As the rows of a model, or a table with an entry for each of them

    def check_graph(self) -> None:
        """Refuses a form in which a distance of 0 cannot be told from an absent one."""

    def keep(self, copy: bool) -> Kept:
        """With `copy`, changing this data later cannot mix old rows with new."""
        raise NotImplementedError

    def runs(self) -> list[tuple[int, "Storage"]]:
        """The runs of rows that lie apart, each with the number of its first row."""
        return [(0, self)]

    def reopened(self) -> Kept:
        """`keep`, for rows that come out of a pickle."""
        return Kept(self)

    def beside(self, like: Array) -> Any:
        """All of a storage `in_memory`, on the device of an array. It is copied there at most once."""
        raise NotImplementedError

    def to_save(self) -> Array:
        return np.asarray(self.held)

    def derive(self, function: Callable[[Array], Array], dtype: str) -> "Storage":
        """A table of the same shape, from a function of whole rows."""
        raise NotImplementedError

    def look_up(self, rows: Array) -> Array:
        """table[rows], beside `rows`."""
        raise NotImplementedError


def offloaded(block: Array, beside: Array = HOST) -> Array:
    """A host block on the device that the `offload` setting sends it to, or else beside another array."""
    offload = _config.current().offload
    return move(block, beside) if offload is None else offload(block)


def weights_at(weights: Array | None, where: Where, axis: int) -> Array | None:
    return None if weights is None else weights[where[1 if axis == 0 else 0]]


def run_job(job: Job[Summary], X: Array, weights: Array | None) -> Summary:
    with Workspace(X) as space:
        return job(space.array, None if weights is None else move(weights, space.array))
