"""Finding the rows that a centring scaler puts far from the centre."""

from functools import partial
from numbers import Real
from typing import Any

from .._arrays.core import Array, is_dask, namespace
from .._arrays.memory import HOST, along, join, size, spans, tile_size
from .._arrays.workspace import Workspace
from .._blocks import chunks, streams
from .._blocks.transform import Step
from .._inputs import check_not_empty, is_store, read
from .affine import AffineScaler


class CentringScaler(AffineScaler):
    def inliers(self, X: Any, threshold: float = 3.0) -> Array:
        """A mask of the rows whose scaled values all lie within `threshold` of 0. NaN counts as within."""
        fixed = self._fixed()
        if not (isinstance(threshold, Real) and threshold >= 0):
            raise ValueError(f"threshold must be a number of at least 0, not {threshold!r}.")
        data = read(X)
        fixed._check_names(X)
        axis = fixed._axis(data)
        fixed._check_width(data.shape[axis], fixed.width)
        check_not_empty(data, axis, self._title)
        rows = 1 if axis == 0 else 0
        mask = partial(_mask, fixed._step(False, "float64"), axis, rows, float(threshold))
        if not is_dask(data):
            return mask(data)
        others = [each for each in range(data.ndim) if each != rows]
        meta = namespace(data._meta).zeros(0, dtype=bool)
        return chunks.whole_along(data, *others).map_blocks(
            chunks.configured(mask), drop_axis=others, meta=meta
        )


def _mask(step: Step, axis: int, rows: int, threshold: float, data: Array) -> Array:
    data = read(data)  # a Dask chunk may be masked
    n_rows, ndim = data.shape[rows], len(data.shape)
    with Workspace(HOST if is_store(data) else data) as space:
        xp = namespace(space.array)
        found = []
        for span in spans(n_rows, 4 * tile_size(space.array, bytes_each=24) * n_rows // max(1, size(data))):
            where = along(rows, ndim, span)
            block = streams.load(data, where) if is_store(data) else space.array[where]
            outside = xp.abs(step(block, axis, "float64", None)) > threshold
            found.append(~xp.any(outside, axis=tuple(each for each in range(ndim) if each != rows)))
        return space.export(join(found))
