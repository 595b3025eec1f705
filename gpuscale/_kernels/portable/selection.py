"""Order statistics of columns."""

import numpy as np

from ..._arrays.core import Array, cast, dtype_name, is_torch, namespace
from ..._arrays.functions import pick
from ..._arrays.memory import along, budget, join, size, spans
from ..._arrays.transfer import move

FEW_RANKS = 12  # for more, one sort takes less time than selecting each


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
    if (
        is_torch(columns)
        and not columns.is_cuda
        and ranks.shape[1] <= FEW_RANKS
        and (ranks == ranks[0]).all()
    ):
        columns = columns.contiguous()
        return xp.stack([columns.kthvalue(int(rank) + 1, dim=1).values for rank in ranks[0]], axis=1)
    return pick(xp.sort(columns, axis=1), move(ranks, columns))  # the standard has no selection


def select_in_place(columns: Array, ranks: Array) -> Array:
    """Order statistics of the rows of a NumPy array, which is left partly ordered."""
    alike = (ranks == ranks[0]).all()
    if columns.shape[1] <= 256 or ranks.shape[1] > FEW_RANKS:  # short rows, too, are faster to sort
        columns.sort(axis=1)
        return columns.take(ranks[0], axis=1) if alike else np.take_along_axis(columns, ranks, axis=1)
    if not alike:
        return np.concat(
            [select_in_place(*each) for each in zip(columns[:, None], ranks[:, None], strict=True)]
        )
    wanted = sorted(set(ranks[0].tolist()))
    return np.stack(_values_at(columns, wanted), axis=1)[:, np.searchsorted(wanted, ranks[0])]


def _values_at(columns: Array, ranks: list[int]) -> list[Array]:
    """Takes ascending ranks one at a time: NumPy vectorises only the selection of a single one."""
    if not ranks:
        return []
    middle = len(ranks) // 2
    rank, below, above = ranks[middle], ranks[:middle], ranks[middle + 1 :]
    columns.partition(rank, axis=1)
    lower, upper = columns[:, :rank], columns[:, rank + 1 :]
    # A neighbouring rank is the extreme of its side, which is cheaper to find.
    before = [lower.max(axis=1)] if below and below[-1] == rank - 1 else []
    after = [np.fmin.reduce(upper, axis=1)] if above and above[0] == rank + 1 else []
    return [
        *_values_at(lower, below[: len(below) - len(before)]),
        *before,
        columns[:, rank],
        *after,
        *_values_at(upper, [each - rank - 1 for each in above[len(after) :]]),
    ]
