"""float32 distances from a float64 matrix product, wherever its error cannot change their rounding."""

from collections.abc import Callable

import numpy as np

from ..._arrays.core import Array
from ..._arrays.memory import budget, spans
from ..contracts import UNDERFLOW, float64_error
from ..metrics import Metric

_FEWEST = 8  # queries and rows: with fewer, packing the others takes as long as their differences
_TILE_PAIRS = 2**18  # enough for a fast product, and few enough to stay in the cache
_MOST_DOUBTFUL = 0.25  # of a tile: beyond this, picking out pairs is slower than working out all

Exact = Callable[[Array, Array, Metric, Array | None, str], Array]


def suits(X: Array, n_queries: int, metric: Metric, dtype: str) -> bool:
    is_narrow_on_host = dtype == "float32" and isinstance(X, np.ndarray)
    return is_narrow_on_host and metric.has_plain_score and min(len(X), n_queries) >= _FEWEST


def _pack(rows: Array, centre: Array, metric: Metric) -> tuple[Array, Array, Array]:
    """Centred rows, each one's share of its scores, and its share of their error."""
    rows = metric.embed(rows)
    centred = rows - centre
    squares = np.vecdot(centred, centred)
    is_zero = metric.on_unit_sphere & ~rows.any(axis=1)
    error = float64_error(rows.shape[1]) * (squares + metric.on_unit_sphere) + UNDERFLOW
    return centred, (squares + is_zero) / 2, error


@np.errstate(all="ignore")
def distances(X: Array, queries: Array, metric: Metric, exact: Exact) -> Array:
    """The bits that `exact` gives. It is called for the few pairs that lie next to a rounding boundary."""
    out, pairs = np.empty((len(queries), len(X)), np.float32), min(_TILE_PAIRS, budget(X) // 128)
    most = budget(X) // (96 * X.shape[1])  # rows that may be packed at once
    centre = np.median(metric.embed(X[:: max(1, len(X) // 32)]), axis=0)
    for run in spans(len(X), min(pairs // 128, most)):
        rows, own, error = _pack(X[run], centre, metric)
        for batch in spans(len(queries), min(pairs // len(rows), most)):
            asked, asked_own, asked_error = _pack(queries[batch], centre, metric)
            products, tile = asked @ rows.T, out[batch, run]
            tile[...] = metric.from_score((asked_own + asked_error)[:, None] + (own + error) - products)
            lowest = metric.from_score((asked_own - asked_error)[:, None] + (own - error) - products)
            # A negative score or an overflow gives NaN or 0 here, and so is doubtful too.
            doubtful = np.flatnonzero(~((lowest.astype(np.float32) == tile) & (lowest > 0)))
            if len(doubtful) > _MOST_DOUBTFUL * tile.size:
                tile[...] = exact(X[run], queries[batch], metric, None, "float32")
                continue
            for some in spans(len(doubtful), most) if len(doubtful) else ():
                askers, columns = np.divmod(doubtful[some], len(rows))
                tile[askers, columns] = exact(
                    X[run], queries[batch][askers], metric, columns[:, None], "float32"
                )[:, 0]
    return out
