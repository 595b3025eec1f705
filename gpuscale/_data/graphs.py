"""Building Dask graphs over chunks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import accumulate, pairwise, product
from typing import Any, TypeAlias

from .. import _config
from .._arrays.core import Array, is_cupy

Where: TypeAlias = tuple[slice, ...]
Later: TypeAlias = Any  # a value that a Dask task will give
_FAN_IN = 8


def _with_settings(settings: Mapping[str, Any], function: Callable[..., Any], *arguments: Any) -> Any:
    with _config.config_context(**settings), _gpu_of(arguments):
        return function(*arguments)


def _gpu_of(arguments: Sequence[object]) -> AbstractContextManager[object]:
    """The device of the first CuPy array among a task's arguments, since CuPy works on its current one."""
    for argument in arguments:
        each: Array
        for each in argument if isinstance(argument, tuple) else [argument]:
            if is_cupy(each):
                return each.device
    return nullcontext()


def configured(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` under the caller's settings. It gets one thread, since Dask runs a task on each core."""
    settings = _config.get_config() | {"progress": False, "offload": None}
    return partial(_with_settings, settings | {"threads": settings["threads"] or 1}, function)


def task(function: Callable[..., Any]) -> Callable[..., Any]:
    import dask

    return dask.delayed(configured(function), pure=False, traverse=False)


def shared(value: Any) -> Any:
    """A value that enters the graph once, however many tasks use it."""
    import dask

    return dask.delayed(value, pure=False, traverse=False)


def whole_along(data: Array, *axes: int) -> Array:
    """`data`, with each of `axes` in one chunk."""
    if all(len(data.chunks[axis]) == 1 for axis in axes):
        return data
    return data.rechunk({axis: -1 if axis in axes else "auto" for axis in range(data.ndim)})


def pieces(data: Array) -> Iterator[tuple[Where, Any]]:
    """The index and the delayed value of each chunk that is not empty."""
    edges = [[slice(*edge) for edge in pairwise(accumulate(sizes, initial=0))] for sizes in data.chunks]
    for where, chunk in zip(product(*edges), data.to_delayed().ravel(), strict=True):
        if all(span.stop > span.start for span in where):
            yield where, chunk


def _combine(combine: Callable[[Sequence[Any]], Any], *parts: Any) -> Any:
    return combine(parts)


def tree(combine: Callable[[Sequence[Any]], Any], parts: Sequence[Any]) -> Any:
    """Combines delayed parts a few at a time, in order, so that no worker holds them all."""
    step = task(partial(_combine, combine))
    while len(parts) > 1:
        parts = [step(*parts[start : start + _FAN_IN]) for start in range(0, len(parts), _FAN_IN)]
    return parts[0]
