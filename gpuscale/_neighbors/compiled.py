"""`knn` and `pairwise_distances` as torch operators, which its compilers record and do not look into.

An operator takes only tensors, numbers and text. So a metric travels as its name and its one array.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._arrays.core import Array, is_torch
from .._kernels.metrics import Metric
from .._search.clouds import Inputs, with_labels_checked
from .._search.filters import Match
from . import functions, in_torch
from .base import distance_dtype, limit_threads
from .operations import aligned

_ALL = 0  # the k that stands for every distance


def can_record(inputs: Inputs, metric: object) -> bool:
    """A metric function, a frame, or groups of text must run outside the graph."""
    return isinstance(metric, str) and all(each is None or _is_dense(each) for each in inputs)


def _is_dense(values: Any) -> bool:
    if is_torch(values):
        return bool(values.layout == torch.strided)
    if isinstance(values, list | tuple):
        return all(isinstance(each, bool | int) for each in values)  # torch would round floats
    return isinstance(values, np.ndarray) and (torch.compiler.is_compiling() or values.dtype.kind in "biuf")


def record(
    inputs: Inputs,
    k: int | None,
    match: Match | None,
    metric: Any,
    p: float | None,
    parameters: Mapping[str, object] | None,
    n_jobs: int | None,
) -> tuple[Array, ...]:
    """The distances, and for a k the indices. The values are checked when the recording runs."""
    tensors = Inputs._make(
        each if each is None or is_torch(each) else torch.as_tensor(each) for each in inputs
    )
    for matrices in tensors[:2]:
        if matrices is not None:
            functions.check_dimensions(matrices)
    given = [(key, value) for key, value in (parameters or {}).items() if value is not None]
    if len(given) > 1:
        raise ValueError(f"A metric takes at most one array, not {[key for key, _ in given]}.")
    key, array = given[0] if given else ("", None)
    if is_torch(array) and array.requires_grad and torch.is_grad_enabled():  # type: ignore[attr-defined]
        raise TypeError(f"{key} must be a constant: no gradient reaches it. Scale the rows instead.")
    array = None if array is None else torch.as_tensor(array, dtype=torch.float64)
    arrays = aligned(with_labels_checked(tensors), is_torch)
    found = torch.ops.gpuscale.distances(*arrays, array, key, metric, p, k or _ALL, match, n_jobs)
    return (found[0], found[1]) if k else (found[0],)


def _metric(array: Tensor | None, key: str, name: str, p: float | None) -> Metric:
    return Metric.named(name, p).with_parameters(None if array is None else {key: array.detach()})


def _own(result: Tensor, *inputs: Tensor | None) -> Tensor:
    """Compilers count on a contiguous result that shares no memory with an input."""
    memory = result.untyped_storage().data_ptr()
    shared = any(each is not None and each.untyped_storage().data_ptr() == memory for each in inputs)
    return result.clone(memory_format=torch.contiguous_format) if shared else result.contiguous()


@torch.library.custom_op("gpuscale::distances", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))
def _distances(
    X: Tensor, queries: Tensor | None, mask: Tensor | None, groups: Tensor | None,
    query_groups: Tensor | None, array: Tensor | None, key: str, metric: str, p: float | None, k: int,
    match: str | None, n_jobs: int | None,
) -> list[Tensor]:  # fmt: skip
    inputs = Inputs._make(in_torch.detached((X, queries, mask, groups, query_groups)))
    chosen: Any = match
    operation, inputs = functions.checked(inputs, _metric(array, key, metric, p), k or None, chosen)
    with limit_threads(n_jobs):
        return [_own(each, X, queries) for each in operation.forward(inputs)]


@_distances.register_fake
def _(X: Tensor, queries: Tensor | None, *rest: Any) -> list[Tensor]:
    asked, labels, k = X if queries is None else queries, rest[:3], rest[7]
    leading = [X.shape[:-2], asked.shape[:-2], *(each.shape[:-1] for each in labels if each is not None)]
    shape = (*torch.broadcast_shapes(*leading), asked.shape[-2], k or X.shape[-2])
    dtype = getattr(torch, distance_dtype(X, asked) or "", torch.get_default_dtype())
    return [asked.new_empty(shape, dtype=each) for each in ((dtype, torch.int64) if k else (dtype,))]


@_distances.register_vmap
def _(info: Any, dimensions: Sequence[int | None], *arguments: Any) -> tuple[list[Tensor], list[int]]:
    count = len(Inputs._fields)
    found = _distances(*in_torch.batch_first(arguments[:count], dimensions[:count]), *arguments[count:])
    return found, [0] * len(found)


@torch.library.custom_op("gpuscale::distances_backward", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))
def _gradient(
    is_query: bool, X: Tensor, queries: Tensor, weights: Tensor, rows: Tensor | None,
    array: Tensor | None, key: str, metric: str, p: float | None,
) -> Tensor:  # fmt: skip
    operation = functions.operation(_metric(array, key, metric, p), None, None)
    return operation.backward(is_query, *in_torch.detached((X, queries, weights, rows))).contiguous()


@_gradient.register_fake
def _(is_query: bool, X: Tensor, queries: Tensor, *_: Any) -> Tensor:
    own = queries if is_query else X
    return own.new_empty(own.shape)


@_gradient.register_vmap
def _(info: Any, dimensions: Sequence[int | None], *arguments: Any) -> tuple[Tensor, int]:
    return in_torch.gradients_of_each(
        _backward_of(*arguments[5:]), info.batch_size, dimensions[1:5], *arguments[:5]
    )


def _backward_of(*metric: Any) -> Callable[..., Tensor]:
    return lambda *arguments: _gradient(*arguments, *metric)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.save_for_backward(inputs[0], inputs[1], output[1] if len(output) > 1 else None, inputs[5])
    ctx.metric, ctx.n_inputs = inputs[6:9], len(inputs)


def _backward(ctx: Any, weights: list[Tensor]) -> tuple[Tensor | None, ...]:
    X, queries, rows, array = ctx.saved_tensors
    found = in_torch.by_both(
        _backward_of(array, *ctx.metric), ctx.needs_input_grad, X, queries, weights[0], rows
    )
    return *found, *[None] * (ctx.n_inputs - 2)


_distances.register_autograd(_backward, setup_context=_remember)
_gradient.register_autograd(in_torch.refuse_second_derivative)
