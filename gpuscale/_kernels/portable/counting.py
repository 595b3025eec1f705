"""Counting the values that pass a test."""

from collections.abc import Callable

from ..._arrays.core import Array, cast, namespace
from ..._arrays.memory import tile_size, tiles
from ..._arrays.transfer import move


def count_where(X: Array, test: Callable[..., Array], axis: int, *bounds: Array) -> Array:
    """For each index of `axis`, how many of its values pass test(values in float64, *its bounds).

    Each of `bounds` is NumPy, with a value for each index. The counts lie beside X.
    """
    xp, over = namespace(X), tuple(each for each in range(X.ndim) if each != axis)
    shape = [-1 if each == axis else 1 for each in range(X.ndim)]
    moved = [move(bound.reshape(shape), X) for bound in bounds]
    pieces = tiles(X.shape, tile_size(X, bytes_each=12), whole=axis)
    counts = (xp.count_nonzero(test(cast(X[tile], "float64"), *moved), axis=over) for tile in pieces)
    return sum(counts, next(counts))
