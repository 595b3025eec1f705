"""Any strided array as (outer, inner, features), tiled so that reads follow its memory."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..._arrays.core import FLOATS, Array
from ..._arrays.memory import along
from ..contracts import KernelError
from . import launcher, selfcheck
from .launcher import Hinted, alignment, blocks


class Tile(NamedTuple):
    rows: int  # samples
    columns: int  # features
    across: bool  # whether features, and not samples, lie next to each other
    aligned: int  # of the length of those that do

    def example(self, dtype: np.dtype[Any]) -> tuple[Array, int]:
        """A host array that crosses this tile's edges, and its axis of features."""
        if self.across:
            size = self.columns + self.aligned if self.columns >= self.aligned else self.aligned
            values = selfcheck.numbers((self.rows + 3, size), dtype)
        else:
            values = selfcheck.numbers((2, self.columns + 1, self.rows + self.aligned), dtype)
        if dtype.name in FLOATS:
            values.flat[5] = np.nan
        return values, 1


class Layout(NamedTuple):
    """Samples have an outer and an inner index. A band is one tile's worth of inner indices."""

    sizes: tuple[int, int, int]
    strides: tuple[int, ...]  # three for each array, in elements
    across: bool

    def tile(self, area: int) -> Tile:
        _, inner, features = self.sizes
        if self.across:
            return self.tile_of(area, 4 if features <= 4 else 16 if features <= 16 else 64)
        return self.tile_of(area, 1 if inner >= area // 2 else area // 64)

    def tile_of(self, area: int, columns: int) -> Tile:
        return Tile(area // columns, columns, self.across, alignment(self.sizes[2 if self.across else 1]))

    def bands(self, tile: Tile) -> int:
        return self.sizes[0] * blocks(self.sizes[1], tile.rows)

    def programs(self, tile: Tile) -> int:
        return self.bands(tile) * blocks(self.sizes[2], tile.columns)


def pieces(axis: int, *arrays: Array) -> Iterator[tuple[Layout, Sequence[Array]]]:
    """Arrays of one shape with their layout: whole, unless the samples need more than two strides."""
    shape = arrays[0].shape
    layout = _collapse(shape, axis, *[(each.strides, each.itemsize) for each in arrays])
    if layout is not None:
        yield layout, arrays
        return
    length, cut = min((length, each) for each, length in enumerate(shape) if each != axis and length > 1)
    for index in range(length):
        yield from pieces(axis, *(each[along(cut, len(shape), slice(index, index + 1))] for each in arrays))


@lru_cache(maxsize=1024)
def _collapse(shape: tuple[int, ...], axis: int, *arrays: tuple[tuple[int, ...], int]) -> Layout | None:
    strides = [[in_bytes[each] // width for in_bytes, width in arrays] for each in range(len(shape))]
    sampled = [each for each, length in enumerate(shape) if each != axis and length > 1]
    runs: list[tuple[int, list[int]]] = []
    for each in sorted(sampled, key=lambda each: -abs(strides[each][0])):
        length = shape[each]
        if runs and runs[-1][1] == [stride * length for stride in strides[each]]:
            length *= runs.pop()[0]
        runs.append((length, strides[each]))
    if len(runs) > 2:
        return None
    (outer, outer_steps), (inner, inner_steps) = [(1, [0] * len(arrays))] * (2 - len(runs)) + runs
    across = inner == 1 or (shape[axis] > 1 and abs(strides[axis][0]) < abs(inner_steps[0]))
    sizes = (outer, inner, Hinted(shape[axis])) if across else (outer, Hinted(inner), shape[axis])
    by_array = zip(outer_steps, inner_steps, strides[axis], strict=True)
    return Layout(sizes, tuple(Hinted(step) for each in by_array for step in each), across)


def map_pieces(
    step: Callable[[Layout, Array, Array], object], X: Array, axis: int, dtype: str, out: Array | None
) -> Array:
    """Runs step(layout, input, output) on each piece. A new output's memory runs as that of X does."""
    if out is None:
        xp = launcher.device_of(X).xp
        out = xp.empty(X.shape, dtype) if X.flags.c_contiguous else xp.empty_like(X, dtype=dtype)
    for number, (layout, arrays) in enumerate(pieces(axis, X, out)):
        try:
            step(layout, *arrays)
        except KernelError as error:
            if number:  # X may be partly overwritten, so no other kernel can start again
                raise RuntimeError(f"The output is incomplete. {error}") from error
            raise
    return out
