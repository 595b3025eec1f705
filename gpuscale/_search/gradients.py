"""The backward pass: from a loss's derivatives by some distances to its derivatives by the rows.

It works on one input at a time, its `own`, in float64 and in bands of rows that fit the memory budget.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import TypeAlias

import numpy as np

from .._arrays.core import Array, cast, device, dtype_name, namespace, place
from .._arrays.functions import add_at, arange, take_rows
from .._arrays.memory import HOST, budget, join, spans, stack_rows, tile_size, tiles
from .._arrays.transfer import move, to_host
from .._arrays.workspace import Workspace
from .._data import Storage, storage_of
from .._kernels.metrics import Metric
from .checks import check_stored
from .clouds import cloud_numbers, stacked
from .given import Given

Reader: TypeAlias = Callable[[Array], Array]  # from the numbers of stacked rows, in any shape, to those rows

_VALUE_BYTES = 96  # for each value of a band or a tile: its float64 copies and the temporaries of a formula
# A matrix product gives |a - b|^2 to about 2**-53 of |a|^2 + |b|^2. Pairs that are closer than this share
# of that sum take direct differences, so that the others keep 37 bits.
_CLOSE = 2.0**-16


def gradient(
    metric: Metric, own: Array, other: Array | Storage, is_query: bool, weights: Array, rows: Array | None
) -> Array:
    """The derivative of sum(weights * distances) by `own`, with its shape, dtype and array type.

    The distances are from the queries to their `rows` or, for None, to every row. `is_query` says which of
    the two `own` is. All leading dimensions broadcast.
    """
    require_derivative(metric, own.shape[-1])
    if storage_of(own).omits_zeros:
        raise TypeError("Distances have no gradient by a sparse tensor. Make it dense, or detach it.")
    if 0 in weights.shape or 0 in own.shape or (isinstance(metric, Given) and not is_query):
        return namespace(own).zeros_like(own)
    if not isinstance(other, Storage):  # a fitted model's rows come with the metric that suits them
        other = storage_of(other)
        if other.in_memory and "float64" in (dtype_name(own.dtype), dtype_name(other.dtype)):
            metric = metric.for_magnitude(max(_magnitude(each, metric) for each in (storage_of(own), other)))
    with Workspace(own, meets_sparse=True) as space, np.errstate(all="ignore"):
        job = _Backward(metric, space, other, is_query, weights, rows)
        bands = job.all_pairs() if rows is None else job.listed_pairs()
        found = stack_rows(([cast(band, dtype_name(own.dtype))] for band in bands), job.own.shape[0])[0]
        return space.export(namespace(found).reshape(found, tuple(own.shape)))


def require_derivative(metric: Metric, n_features: int) -> None:
    """A metric without one refuses any pair."""
    if not isinstance(metric, Given):
        metric.slopes(*np.zeros((2, 1, n_features)))


def _magnitude(data: Storage, metric: Metric) -> float:
    matrix = data if len(data.shape) == 2 else storage_of(stacked(data.held, data.shape[:-2]))
    return check_stored(matrix, metric, metric.largest_fitted)


def _reader(data: Storage, space: Workspace) -> Reader:
    if data.in_memory and not data.omits_zeros:
        if len(data.shape) == 2 and place(data.anchor) in (place(HOST), place(space.array)):
            return data.look_up  # which keeps a model's copy on the device
        return partial(take_rows, stacked(space.adopt(data.whole()), data.shape[:-2]))

    def read(numbers: Array) -> Array:
        distinct, places = np.unique_inverse(to_host(numbers))
        blocks = []
        for first, run in data.runs():
            if len(wanted := distinct[(distinct >= first) & (distinct < first + run.shape[0])]):
                block = storage_of(run.take(wanted - first)).load((slice(None), slice(None)))
                blocks.append(cast(space.adopt(block), "float64"))
        return take_rows(join(blocks), move(places, numbers))

    return read


class _Backward:
    def __init__(
        self, metric: Metric, space: Workspace, other: Storage, is_query: bool, weights: Array, rows: Array
    ) -> None:
        own = space.array
        self.metric, self.is_query, self.xp = metric, is_query, namespace(own)
        self.n_own, self.n_other, self.width = own.shape[-2], other.shape[-2], own.shape[-1]
        given = [each for each in (own, other, weights, rows) if each is not None]
        batch = np.broadcast_shapes(*(tuple(each.shape[:-2]) for each in given))
        self.own_clouds = cloud_numbers(tuple(own.shape[:-2]), batch)
        self.other_clouds = cloud_numbers(other.shape[:-2], batch)
        self.own, self.read = stacked(own, own.shape[:-2]), _reader(other, space)
        self.weights = stacked(space.adopt(weights), batch)
        self.rows: Array = None if rows is None else stacked(space.adopt(rows), batch)
        self.band_rows = max(1, budget(own) // (2 * _VALUE_BYTES * self.width))
        self.tile_values = tile_size(own, bytes_each=2 * _VALUE_BYTES)

    def _zeros(self, *shape: int) -> Array:
        return self.xp.zeros(shape, dtype=self.xp.float64, device=device(self.own))

    def _weights(self, weights: Array) -> Array:
        return self.metric.shown(cast(weights, "float64"))

    def _add_pairs(
        self, totals: Array, prepared: Array, places: Array, others: Array, weights: Array
    ) -> None:
        """Adds to totals[places[i]] the slope of prepared[places[i]] against the other's row others[i]."""
        xp, columns = self.xp, arange(self.width, places)
        for some in spans(places.shape[0], self.tile_values // self.width):
            a, b = take_rows(prepared, places[some]), self.metric.prepare(self.read(others[some]))
            slopes = self.metric.slopes(a, b)[0] if self.is_query else self.metric.slopes(b, a)[1]
            cells = places[some, None] * self.width + columns
            add_at(*(xp.reshape(x, (-1,)) for x in (totals, cells, slopes * weights[some, None])))

    def listed_pairs(self) -> Iterator[Array]:
        for band in spans(self.own.shape[0], self.band_rows):
            own = cast(self.own[band, :], "float64")
            prepared, totals = self.metric.prepare(own), self._zeros(*own.shape)
            for mine, theirs, weights in self._pairs_in(band):
                if isinstance(self.metric, Given):  # the distance is the query's entry for that row
                    cells = (mine - band.start) * self.width + theirs % self.width
                    add_at(self.xp.reshape(totals, (-1,)), cells, weights)
                else:
                    self._add_pairs(totals, prepared, mine - band.start, theirs, weights)
            yield self.metric.through_prepare(own, totals)

    def _pairs_in(self, band: slice) -> Iterator[tuple[Array, Array, Array]]:
        """The pairs that have a weight and a row in the band: that row, the other's row, and the weight."""
        xp, (n_lines, k) = self.xp, self.weights.shape
        n_queries = self.n_own if self.is_query else self.n_other
        for span in spans(n_lines, 2 * self.tile_values // k):
            member, position = np.divmod(np.arange(span.start, span.stop), n_queries)
            own, other = self.own_clouds[member] * self.n_own, self.other_clouds[member] * self.n_other
            if own.min() >= band.stop or own.max() + self.n_own <= band.start:
                continue
            queries, first_rows = (own + position, other) if self.is_query else (other + position, own)
            rows = move(first_rows, self.own)[:, None] + self.rows[span, :]
            askers = xp.broadcast_to(move(queries, self.own)[:, None], rows.shape)
            mine, theirs = (askers, rows) if self.is_query else (rows, askers)
            kept = (self.weights[span, :] != 0) & (mine >= band.start) & (mine < band.stop)
            if xp.any(kept):
                yield mine[kept], theirs[kept], self._weights(self.weights[span, :][kept])

    def all_pairs(self) -> Iterator[Array]:
        xp, n_clouds = self.xp, self.own.shape[0] // self.n_own
        clouds = xp.reshape(self.own, (n_clouds, self.n_own, self.width))
        table = xp.reshape(self.weights, (len(self.own_clouds), -1, self.weights.shape[1]))
        table = table if self.is_query else table.mT
        # For each of its clouds, the members of the batch that use it.
        members = np.argsort(self.own_clouds, kind="stable").reshape(n_clouds, -1)
        # Square tiles give a matrix product the most work for their size.
        pairs = min(4 * self.tile_values, self.band_rows * self.width)
        run = max(1, min(self.n_other, math.isqrt(pairs), pairs // self.width))
        for some, band in tiles((n_clouds, self.n_own), pairs // max(run, self.width)):
            own = cast(clouds[some, band, :], "float64")
            prepared, totals = self.metric.prepare(own), self._zeros(*own.shape)
            # Each of these clouds brings its own run of the other's rows.
            step = min(run, pairs // (own.shape[0] * self.width))
            for member, span in product(members[some].T, spans(self.n_other, step)):
                weights = self._weights(take_rows(table[:, band, span], move(member, own)))
                others = self.other_clouds[member, None] * self.n_other + np.arange(span.start, span.stop)
                if isinstance(self.metric, Given):
                    totals[:, :, span] += weights
                else:
                    self._add_tile(totals, prepared, move(others, own), weights)
            yield xp.reshape(self.metric.through_prepare(own, totals), (-1, self.width))

    def _add_tile(self, totals: Array, a: Array, others: Array, weights: Array) -> None:
        """`_add_pairs` for (clouds, own rows, other rows) weights, by matrix products if it can."""
        xp, direct = self.xp, weights != 0
        if self.metric.geometry == "dot":
            totals -= weights @ self.metric.prepare(self.read(others))
            return
        if self.metric.radial_slope(self._zeros(1)) is not None:
            b = self.metric.prepare(self.read(others))
            centre = xp.mean(b, axis=1, keepdims=True)
            near_a, near_b = a - centre, b - centre
            sizes = xp.sum(near_a * near_a, axis=2)[:, :, None] + xp.sum(near_b * near_b, axis=2)[:, None, :]
            squares = sizes - (2 * near_a) @ near_b.mT
            apart = squares > _CLOSE * sizes
            factors = weights * xp.where(apart, self.metric.radial_slope(squares), 0.0)
            totals += xp.sum(factors, axis=2, keepdims=True) * near_a - factors @ near_b
            direct = direct & ~apart
        if xp.any(direct):
            cloud, row, column = xp.nonzero(direct)
            places, shape = cloud * a.shape[1] + row, (-1, self.width)
            self._add_pairs(
                xp.reshape(totals, shape),
                xp.reshape(a, shape),
                places,
                others[cloud, column],
                weights[direct],
            )
