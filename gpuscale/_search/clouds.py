"""Batches of matrices, here called clouds. Their leading dimensions broadcast as in a matrix product."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._arrays.core import Array, itemsize, namespace
from .._arrays.memory import require
from .._arrays.workspace import Workspace
from .._data import Storage, on_host
from .._inputs import as_labels
from .._kernels.metrics import Metric
from .._kernels.segments import Counts, Segments, Wanted
from .checks import check_values
from .filters import Match, read_filter
from .given import Given
from .segments import distances_in_segments, nearest_in_segments

Shape: TypeAlias = tuple[int, ...]


class Inputs(NamedTuple):
    """The arrays of one search. All but X may be None."""

    X: Any
    queries: Any = None
    mask: Any = None
    groups: Any = None
    query_groups: Any = None


class Layout(NamedTuple):
    """The leading dimensions of the rows with their labels, of the queries with theirs, and of the result."""

    rows: Shape
    queries: Shape
    batch: Shape

    @staticmethod
    def of(inputs: Inputs) -> "Layout":
        """The labels are arrays."""
        X, queries, mask, groups, query_groups = inputs
        rows = [X.shape[:-2], *(each.shape[:-1] for each in (mask, groups) if each is not None)]
        asked = [*(rows if queries is None else [queries.shape[:-2]])]
        asked += [] if query_groups is None else [query_groups.shape[:-1]]
        try:
            return Layout(*(np.broadcast_shapes(*shapes) for shapes in (rows, asked, rows + asked)))
        except ValueError:
            named = (f"{name} {tuple(x.shape)}" for name, x in inputs._asdict().items() if x is not None)
            raise ValueError(f"The leading dimensions do not broadcast: {', '.join(named)}.") from None

    def segments(self, n_rows: int, n_queries: int) -> Segments:
        rows, queries = cloud_numbers(self.rows, self.batch), cloud_numbers(self.queries, self.batch)
        return Segments(
            rows * n_rows, np.full_like(rows, n_rows), queries * n_queries, np.full_like(rows, n_queries)
        )


def cloud_numbers(leading: Shape, batch: Shape) -> Counts:
    """For each member of a batch, which of an input's clouds it uses."""
    return np.broadcast_to(np.arange(math.prod(leading), dtype=np.int64).reshape(leading), batch).ravel()


def stacked(x: Array, leading: Sequence[int]) -> Array:
    """Clouds, broadcast to those leading dimensions, as one matrix. It is a view where it can be."""
    xp, shape = namespace(x), (*leading, *x.shape[-2:])
    return xp.reshape(
        x if x.shape == shape else xp.broadcast_to(x, shape), (math.prod(shape[:-1]), shape[-1])
    )


def with_labels_read(inputs: Inputs) -> Inputs:
    labels = (None if each is None else as_labels(each) for each in inputs[2:])
    return with_labels_checked(Inputs(inputs.X, inputs.queries, *labels))


def with_labels_checked(inputs: Inputs) -> Inputs:
    """The mask and the groups have an entry for each row or query along their last axis, or are a column."""
    n_rows = inputs.X.shape[-2]
    lengths = (n_rows, n_rows, n_rows if inputs.queries is None else inputs.queries.shape[-2])
    labels = list(inputs[2:])
    is_batch = any(len(each.shape) > 2 for each in inputs[:2] if each is not None)
    for position, (name, values, length) in enumerate(zip(Inputs._fields[2:], labels, lengths, strict=True)):
        if values is None:
            continue
        shape = tuple(values.shape)
        if not is_batch and shape == (length, 1):
            labels[position] = values[:, 0]
        elif (shape[-1:] if is_batch else shape) != (length,):
            raise ValueError(f"{name} must have {length} entries for each matrix, not shape {shape}.")
    return Inputs(inputs.X, inputs.queries, *labels)


def flat_labels(inputs: Inputs, layout: Layout) -> list[Array | None]:
    """The mask and the groups, on the host, for the stacked rows and queries."""
    _, queries, mask, groups, query_groups = inputs
    if queries is None and query_groups is None:
        query_groups = None if layout.rows == layout.queries else groups
    leading = (layout.rows, layout.rows, layout.queries)
    return [
        None if labels is None else np.broadcast_to(on_host(labels), (*shape, labels.shape[-1])).ravel()
        for labels, shape in zip((mask, groups, query_groups), leading, strict=True)
    ]


def _lent(data: Storage, leading: Shape, space: Workspace) -> Array:
    whole = data.whole()
    if data.omits_zeros:
        if len(data.shape) > 2:
            raise TypeError("A batch of sparse matrices is not supported. Make it dense.")
        whole = data.load((slice(None), slice(None)))
    return stacked(space.adopt(whole), leading)


def nearest(
    inputs: Inputs, layout: Layout, metric: Metric, k: int, match: Match | None, dtype: str | None
) -> tuple[Array, Array]:
    """Distances and rows, in the caller's type. X and any queries are storages, and there is a query."""
    X, asked = inputs.X, inputs.queries or inputs.X
    shape, own = (*layout.batch, asked.shape[-2], k), inputs.queries is None
    with Workspace(asked.anchor) as space:
        dtype = space.held_as(dtype or space.default_float)
        require(math.prod(shape) * (8 + itemsize(dtype)), space.array, "The result")
        rows, queries = _lent(X, layout.rows, space), _lent(asked, layout.queries, space)
        largest = check_values(rows, metric, metric.largest_fitted)
        metric = metric.for_magnitude(largest)
        if not own:
            check_values(queries, metric, metric.largest)
        n_queries = None if own and layout.rows == layout.queries else queries.shape[0]
        # It cannot count each cloud's eligible rows, so it is asked for none, and the result is checked.
        mask, groups, query_groups = flat_labels(inputs, layout)
        chosen = read_filter(rows.shape[0], n_queries, 0, mask, groups, query_groups, match)
        wanted = Wanted(k, dtype, own, chosen.beside(rows) if chosen else None)
        segments = layout.segments(X.shape[-2], asked.shape[-2])
        distances, found = nearest_in_segments(rows, queries, metric, largest, segments, wanted)
        if chosen:
            _check_enough(found, shape)
        xp = namespace(found)
        return space.export(xp.reshape(metric.shown(distances), shape)), space.export(
            xp.reshape(found, shape)
        )


def _check_enough(rows: Array, shape: Shape) -> None:
    xp = namespace(rows)
    short = xp.nonzero(rows[:, -1] < 0)[0]
    if short.shape[0]:
        line = int(short[0])
        *cloud, query = map(int, np.unravel_index(line, shape[:-1]))
        raise ValueError(
            f"Query {query} of batch {cloud} has {int(xp.count_nonzero(rows[line, :] >= 0))} eligible rows, "
            f"fewer than the {shape[-1]} neighbours asked for."
        )


def all_pairs(left: Storage, right: Storage, layout: Layout, metric: Metric, dtype: str | None) -> Array:
    """Every distance within each member of the batch, in the caller's type. Neither side is empty."""
    shape = (*layout.batch, left.shape[-2], right.shape[-2])
    with Workspace(left.anchor) as space:
        dtype = space.held_as(dtype or space.default_float)
        require(math.prod(shape) * itemsize(dtype), space.array, "The distances")
        rows, queries = _lent(right, layout.rows, space), _lent(left, layout.queries, space)
        largest = max(check_values(each, metric, metric.largest_fitted) for each in (rows, queries))
        if isinstance(metric, Given):
            found = _lent(left, layout.batch, space)
        else:
            segments = layout.segments(right.shape[-2], left.shape[-2])
            found = distances_in_segments(
                rows, queries, metric.for_magnitude(largest), largest, segments, dtype
            )
        return space.export(namespace(found).reshape(metric.shown(found), shape), dtype)
