"""An operation under torch's autograd and torch.func. `compiled.py` has it for torch's compilers."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch

from .._arrays.core import Array, is_torch, torch_is_recording
from .._config import config_context, get_config
from .._search.clouds import Inputs
from .operations import Operation, aligned


def apply(operation: Operation, inputs: Inputs) -> tuple[Array, ...]:
    if torch_is_recording() or torch.jit.is_tracing():  # it would take this call's results for constants
        raise TypeError(
            "Only knn and pairwise_distances, on dense rows and with a named metric, can be recorded."
        )
    return _Distances.apply(operation, *aligned(inputs, is_torch))


def batch_first(arguments: Sequence[Any], dimensions: Sequence[int | None]) -> list[Any]:
    """Turns vmap's dimension into a leading one. A tensor that lacks it gets one of length 1."""
    return [
        each if not is_torch(each) else each[None] if dimension is None else each.movedim(dimension, 0)
        for each, dimension in zip(arguments, dimensions, strict=True)
    ]


def gradients_of_each(
    backward: Callable[..., Array], size: int, dimensions: Sequence[int | None], is_query: bool, *arrays: Any
) -> tuple[Array, int]:
    """vmap's rule for a backward pass. An input that the examples share still gets a gradient for each."""
    X, queries, weights, rows = batch_first(arrays, dimensions)
    own = queries if is_query else X
    own = own.expand(size, *own.shape[1:])
    return backward(is_query, *((X, own) if is_query else (own, queries)), weights, rows), 0


def by_both(
    backward: Callable[..., Array], needed: Sequence[bool], X: Any, queries: Any, weights: Array, rows: Array
) -> tuple[Array | None, Array | None]:
    """The gradients by X and by the queries, where `needed`. With no queries, X gets both."""
    if queries is None:
        return backward(False, X, X, weights, rows) + backward(True, X, X, weights, rows), None
    by_rows, by_queries = (
        backward(is_query, X, queries, weights, rows) if needed[is_query] else None
        for is_query in (False, True)
    )
    return by_rows, by_queries


def refuse_second_derivative(*_: object) -> NoReturn:
    raise NotImplementedError("The distances of gpuscale have no second derivative.")


def detached(arguments: Sequence[Any]) -> list[Any]:
    return [each.detach() if is_torch(each) else each for each in arguments]


class _Distances(torch.autograd.Function):
    @staticmethod
    def forward(operation: Operation, *inputs: Any) -> tuple[Array, ...]:
        # Detached, because autograd forbids changing a result in place if it is a view.
        return tuple(detached(operation.forward(Inputs(*detached(inputs)))))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Array, ...]) -> None:
        ctx.operation, ctx.settings = inputs[0], get_config()  # a device's backward pass has its own thread
        ctx.constants = [None if is_torch(each) else each for each in inputs[1:3]]
        ctx.save_for_backward(*(each if is_torch(each) else None for each in inputs[1:3]), *output[1:])
        ctx.mark_non_differentiable(*output[1:])

    @staticmethod
    def backward(ctx: Any, weights: Array, *_: Array) -> tuple[Array | None, ...]:
        saved = ctx.saved_tensors
        X, queries = (
            kept if tensor is None else tensor for kept, tensor in zip(ctx.constants, saved, strict=False)
        )
        rows = saved[2] if ctx.operation.k else None
        with config_context(**ctx.settings):
            found = by_both(_backward_of(ctx.operation), ctx.needs_input_grad[1:], X, queries, weights, rows)
        return None, *found, None, None, None

    @staticmethod
    def jvp(*_: object) -> NoReturn:
        raise NotImplementedError("The distances of gpuscale have gradients in reverse mode only.")

    @staticmethod
    def vmap(_: Any, dimensions: tuple[int | None, ...], *arguments: Any) -> tuple[tuple[Array, ...], int]:
        return _Distances.apply(*batch_first(arguments, dimensions)), 0


def _backward_of(operation: Operation) -> Callable[..., Array]:
    return lambda *arguments: _Gradient.apply(operation, *arguments)


class _Gradient(torch.autograd.Function):
    """A function of its own, so that vmap can batch it, and a second derivative fails and is not 0."""

    @staticmethod
    def forward(operation: Operation, *arguments: Any) -> Array:
        return operation.backward(*detached(arguments)).detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Array) -> None:
        pass

    backward = staticmethod(refuse_second_derivative)

    @staticmethod
    def vmap(info: Any, dimensions: tuple[int | None, ...], operation: Operation, *arguments: Any) -> Any:
        return gradients_of_each(_backward_of(operation), info.batch_size, dimensions[2:], *arguments)
