"""Order statistics of columns."""

import numpy as np

from ..._arrays.core import Array, cast, dtype_name, is_torch, namespace
from ..._arrays.functions import pick
from ..._arrays.memory import along, budget, join, size, spans
from ..._arrays.transfer import move


def order_statistics(X: Array, axis: int, ranks: Array) -> Array:
    """The values that sorting each feature, NaN last, would put at `ranks`, as float64.

    `ranks` is a NumPy array of shape (features, r), and so is the result, but on the device of X.
    A rank is below its feature's count of values that are not NaN, unless that count is 0.
    """
    xp = namespace(X)
    samples = size(X) // X.shape[axis]
    found = []
    for features in spans(X.shape[axis], budget(X) // (24 * samples)):
        columns = xp.moveaxis(X[along(axis, X.ndim, features)], axis, 0)
        if dtype_name(X.dtype) != "float32":
            columns = cast(columns, "float64")
        found.append(cast(_select(xp.reshape(columns, (-1, samples)), ranks[features]), "float64"))
    return join(found)


def _select(columns: Array, ranks: Array) -> Array:
    xp = namespace(columns)
    if xp is np:
        return select_in_place(np.array(columns, order="C"), ranks)
    if is_torch(columns) and not columns.is_cuda and (ranks == ranks[0]).all():
        columns = columns.contiguous()
        return xp.stack([columns.kthvalue(int(rank) + 1, dim=1).values for rank in ranks[0]], axis=1)
    return pick(xp.sort(columns, axis=1), move(ranks, columns))  # the standard has no selection


def select_in_place(columns: Array, ranks: Array) -> Array:
    """Order statistics of the rows of a NumPy array, which is left partly ordered."""
    if columns.shape[1] <= 256:  # a vector sort beats several selections on rows this short
        columns.sort(axis=1)
    elif (ranks == ranks[0]).all():
        _place(columns, sorted(set(ranks[0].tolist())))
    else:
        for column, wanted in zip(columns, ranks.tolist(), strict=True):
            _place(column[None], sorted(set(wanted)))
    return np.take_along_axis(columns, ranks, axis=1)


def _place(columns: Array, ranks: list[int]) -> None:
    """Puts the given ranks in place one at a time: NumPy vectorises only the selection of a single one."""
    if not ranks:
        return
    middle = len(ranks) // 2
    rank = ranks[middle]
    columns.partition(rank, axis=1)
    below = ranks[:middle]
    if below and below[-1] == rank - 1:  # the largest of the lower side, which is cheaper to find
        every, largest = np.arange(len(columns)), columns[:, :rank].argmax(axis=1)
        columns[every, largest], columns[:, rank - 1] = columns[:, rank - 1].copy(), columns[every, largest]
        below.pop()
    _place(columns[:, : rank - 1 if len(below) < middle else rank], below)
    _place(columns[:, rank + 1 :], [each - rank - 1 for each in ranks[middle + 1 :]])
