"""A search, or all the distances, as one operation: on a batch, and under autograd or a compiler."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from .._arrays.core import Array, device, dtype_in, is_jax, is_torch, is_traced, namespace
from .._arrays.workspace import Workspace
from .._data import Storage, storage_of
from .._kernels.metrics import Metric
from .._search import clouds
from .._search.clouds import Inputs, Layout, Shape
from .._search.filters import Match
from .._search.gradients import gradient
from .base import distance_dtype


def _in_storages(inputs: Inputs) -> Inputs:
    X = inputs.X if isinstance(inputs.X, Storage) else storage_of(inputs.X)
    return Inputs(X, None if inputs.queries is None else storage_of(inputs.queries), *inputs[2:])


@dataclass(frozen=True, eq=False)
class Operation:
    """Its inputs are read, and their shapes checked. X may be a fitted model's storage."""

    metric: Metric
    on_matrices: Callable[[Inputs], Sequence[Array]]  # the results where there is no batch, from storages
    k: int | None = None  # None asks for every distance, and for no indices
    match: Match | None = None

    def shape(self, inputs: Inputs) -> Shape:
        """That of each result."""
        asked = inputs.X if inputs.queries is None else inputs.queries
        return (*Layout.of(inputs).batch, asked.shape[-2], self.k or inputs.X.shape[-2])

    def forward(self, inputs: Inputs) -> tuple[Array, ...]:
        """The distances, and any indices."""
        inputs = _in_storages(inputs)
        X, queries, asked = inputs.X, inputs.queries, inputs.queries or inputs.X
        layout, shape, dtype = Layout.of(inputs), self.shape(inputs), distance_dtype(X, asked)
        if 0 in shape:
            return _empty(shape, asked.anchor, (dtype, "int64") if self.k else (dtype,))
        if not layout.batch:
            return tuple(self.on_matrices(inputs))
        if math.prod(layout.rows) == 1 and (queries is not None or math.prod(layout.batch) == 1):
            # The whole batch meets the same rows, which one index serves best.
            matrices = _matrix(X, layout.rows), None if queries is None else _matrix(queries, layout.queries)
            found = self.on_matrices(Inputs(*matrices, *clouds.flat_labels(inputs, layout)))
            return tuple(namespace(each).reshape(each, shape) for each in found)
        if self.k is None:
            return (clouds.all_pairs(asked, X, layout, self.metric, dtype),)
        return clouds.nearest(inputs, layout, self.metric, self.k, self.match, dtype)

    def backward(self, is_query: bool, X: Array, queries: Array, weights: Array, rows: Array | None) -> Array:
        """The gradient by the queries, or by X. Where the rows were their own queries, X stands for both."""
        own, other = (queries, X) if is_query else (X, queries)
        return gradient(self.metric, own, other, is_query, weights, rows)

    def __call__(self, inputs: Inputs) -> tuple[Array, ...]:
        X, asked, followed = (
            inputs.X,
            inputs.X if inputs.queries is None else inputs.queries,
            is_followed(inputs),
        )
        if not followed and len(X.shape) == len(asked.shape) == 2 and X.shape[0] and asked.shape[0]:
            return tuple(self.on_matrices(_in_storages(inputs)))  # the usual case, in the fewest steps
        inputs = clouds.with_labels_read(inputs)
        if not followed:
            return self.forward(inputs)
        if any(is_jax(each) and is_traced(each) for each in inputs):
            from . import in_jax

            return in_jax.apply(self, inputs)
        from . import in_torch

        return in_torch.apply(self, inputs)


def is_followed(inputs: Inputs) -> bool:
    """Whether autograd or a transformation follows an input, and so the results.

    Those are in the type of the queries, and only a tensor can carry torch's gradients.
    """
    traced = [
        each for each in inputs if each is not None and type(each) is not np.ndarray and is_traced(each)
    ]
    asked = inputs.X if inputs.queries is None else inputs.queries
    return bool(traced) and (is_torch(asked) or any(map(is_jax, traced)))


def aligned(inputs: Inputs, is_own: Callable[[object], bool]) -> Inputs:
    """One library's arrays with equally many leading dimensions, so that its vmap can add one in front."""
    leading = [
        None if x is None else len(x.shape) - (2 if place < 2 else 1) for place, x in enumerate(inputs)
    ]
    most = max(count for count in leading if count is not None)
    return Inputs._make(
        x[(None,) * (most - count)] if count is not None and count < most and is_own(x) else x
        for x, count in zip(inputs, leading, strict=True)
    )


def _matrix(data: Storage, leading: Shape) -> Storage:
    if len(data.shape) == 2 and math.prod(leading) == 1:
        return data
    return storage_of(clouds.stacked(data.whole(), leading))


def _empty(shape: Shape, like: Array, dtypes: Sequence[str | None]) -> tuple[Array, ...]:
    xp, space = namespace(like), Workspace(like)
    names = (space.held_as(name or space.default_float) for name in dtypes)
    return tuple(xp.empty(shape, dtype=dtype_in(xp, name), device=device(like)) for name in names)
