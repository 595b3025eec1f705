"""An operation under JAX's transformations. Where values are traced, it is a callback to the host."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from .._arrays.core import Array, is_jax, is_traced
from .._config import Settings, config_context, get_config
from .._search.clouds import Inputs
from .._search.gradients import require_derivative
from .base import distance_dtype
from .operations import Operation, aligned


def apply(operation: Operation, inputs: Inputs) -> tuple[Array, ...]:
    inputs, settings = aligned(inputs, is_jax), get_config()
    shape, dtype = operation.shape(inputs), distance_dtype(*(each for each in inputs[:2] if each is not None))
    kinds = [_kind(shape, dtype or "float64"), *([_kind(shape, "int64")] if operation.k else [])]
    constants = [None if is_jax(each) else each for each in inputs]  # such as sparse rows, or groups of text

    def completed(arrays: Sequence[Any]) -> list[Any]:
        return [
            constant if array is None else array for array, constant in zip(arrays, constants, strict=False)
        ]

    def search(*arrays: Array) -> tuple[Array, ...]:
        return operation.forward(Inputs(*completed(arrays)))

    def slope(is_query: bool, X: Array, queries: Array, weights: Array, rows: Array) -> list[Array]:
        X, queries = completed((X, queries))
        queries = X if queries is None else queries
        # vmap has put its dimensions in front. An input that its examples share gets a gradient for each.
        if added := weights.ndim - len(shape):
            traced = [each for each in (X, queries, weights, rows) if np.ndim(each) == weights.ndim]
            examples = np.broadcast_shapes(*(each.shape[:added] for each in traced))
            own = queries if is_query else X
            own = np.broadcast_to(own, examples + own.shape[added:])
            X, queries = (X, own) if is_query else (own, queries)
        return [operation.backward(is_query, X, queries, weights, rows)]

    @jax.custom_vjp
    def run(*arrays: Array) -> tuple[Array, ...]:
        return _call(search, kinds, settings, *arrays)

    def forward(*given: Any) -> tuple[tuple[Array, ...], Any]:
        arrays = [None if each is None else each.value for each in given]
        found = run(*arrays)
        # Which gradients are needed must not be traced, so it is told by the keys of a dict.
        needed = {side: None for side in (0, 1) if given[side] is not None and given[side].perturbed}
        return found, (needed, arrays[0], arrays[1], found[1] if operation.k else None)

    def backward(saved: Any, cotangents: tuple[Array, ...]) -> tuple[Array | None, ...]:
        (needed, X, queries, rows), weights = saved, cotangents[0]
        if isinstance(weights, jax.custom_derivatives.SymbolicZero):
            return (None,) * len(inputs)
        require_derivative(operation.metric, inputs.X.shape[-1])  # now, and not from inside a callback

        def by(is_query: bool, own: Array) -> Array:
            kind = _kind(own.shape, own.dtype)
            return _call(partial(slope, is_query), [kind], settings, X, queries, weights, rows)[0]

        by_rows, by_queries = (
            by(False, X) if 0 in needed else None,
            by(True, queries) if 1 in needed else None,
        )
        if inputs.queries is None and 0 in needed:
            by_rows = by_rows + by(True, X)
        return by_rows, by_queries, None, None, None

    run.defvjp(forward, backward, symbolic_zeros=True)
    return run(*(each if is_jax(each) else None for each in inputs))


def _kind(shape: tuple[int, ...], dtype: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(dtype))


def _call(
    function: Callable[..., Sequence[Array]], kinds: Sequence[Any], settings: Settings, *arrays: Array | None
) -> tuple[Array, ...]:
    """Runs a function of arrays, which gives results of these kinds, now or when the arrays have values."""
    if not any(map(is_traced, arrays)):
        with config_context(**settings), jax.ensure_compile_time_eval():
            found = function(*arrays)
            return tuple(jax.numpy.asarray(each, kind.dtype) for each, kind in zip(found, kinds, strict=True))
    dtypes = [None if each is None else each.dtype for each in arrays]

    @np.errstate(over="ignore")
    def on_host(*values: Array | None) -> list[Array]:
        with config_context(**settings):
            found = function(*map(_from_words, values, dtypes))
        return [_to_words(np.asarray(each, kind.dtype)) for each, kind in zip(found, kinds, strict=True)]

    results = jax.eval_shape(lambda *each: list(map(_to_words, each)), *kinds)
    words = jax.pure_callback(on_host, results, *map(_to_words, arrays), vmap_method="expand_dims")
    return tuple(
        jax.lax.bitcast_convert_type(each, kind.dtype) for each, kind in zip(words, kinds, strict=True)
    )


def _to_words(x: Array | None) -> Array | None:
    """A 64-bit value as two 32-bit words, on a new last axis.

    A callback may run on another thread, which `jax.enable_x64` does not reach. JAX would round it there.
    """
    if x is None or x.dtype.itemsize != 8:
        return x
    if is_jax(x):
        return jax.lax.bitcast_convert_type(x, np.uint32)
    return np.ascontiguousarray(x)[..., None].view(np.uint32)


def _from_words(x: Array | None, dtype: Any) -> Array | None:
    """Undoes `_to_words`, on the host."""
    if x is None:
        return None
    return np.ascontiguousarray(x).view(dtype)[..., 0] if dtype.itemsize == 8 else np.asarray(x)
