"""Keeping each query within its own group by one small search for each group, where that is less work."""

import numpy as np

from .._arrays.core import Array, namespace, on_accelerator
from .._arrays.functions import take_rows
from .._arrays.memory import budget
from .._arrays.sparse import Csr
from .._arrays.transfer import move
from .._kernels.contracts import NOBODY
from .._kernels.segments import Segments, Wanted
from .given import GivenIndex
from .index import Index
from .requests import Found, Nearest, Request
from .segments import nearest_in_segments

# Costs, in the time that a search of the whole index takes for one feature of one pair.
_PAIR, _GATHERED_VALUE, _SORTED_LABEL, _START = 6, 150, 600, 2e7


def answer(index: Index, request: Request, queries: Array) -> Found | None:
    """None where the index itself should answer."""
    if not (isinstance(request, Nearest) and request.filter and request.filter.same):
        return None
    if isinstance(index, GivenIndex) or isinstance(index.X, Csr) or on_accelerator(index.X):
        return None
    labels, asked, width = request.filter.rows.array + 1, request.filter.queries + 1, index.n_features + 12
    overhead = _START + _SORTED_LABEL * len(labels)
    if len(asked) * len(labels) * width < overhead:
        return None
    n_rows = np.bincount(labels, minlength=asked.max() + 1)
    n_queries = np.bincount(asked, minlength=len(n_rows))
    n_rows[n_queries == 0] = 0  # which leaves out the masked rows too
    pairs, gathered = float(n_rows @ n_queries), int(n_rows.sum())
    # With few features, a tree reads only the rows around a query, until it has met k of its group.
    share = max(1.0, pairs) / (len(asked) * len(labels))
    visited = min(len(labels), 8 * request.k / share * 2 ** min(40, index.n_features / 2))
    if (_PAIR * pairs + _GATHERED_VALUE * gathered) * width + overhead > len(asked) * visited * width:
        return None
    if gathered == 0 or 8 * (gathered + len(asked)) * width > budget(index.X):
        return None
    index.check_width(queries)
    members = np.flatnonzero(n_queries[labels])
    members, askers = members[_by_label(labels[members])], _by_label(asked)
    segments = Segments(np.cumsum(n_rows) - n_rows, n_rows, np.cumsum(n_queries) - n_queries, n_queries)
    return _search(index, queries, members, askers, segments, min(request.k, index.n_rows))


def _by_label(labels: Array) -> Array:
    return np.argsort(labels.astype(np.uint16) if labels.max() < 2**16 else labels, kind="stable")  # by radix


def _search(index: Index, queries: Array, members: Array, askers: Array, segments: Segments, k: int) -> Found:
    """`members` and `askers` are the rows and the queries, in the order of the segments."""
    xp, firsts = namespace(queries), np.repeat(segments.first_rows, segments.n_queries)[:, None]
    back = np.empty_like(askers)
    back[askers] = np.arange(len(askers))
    members, askers, firsts, back = (move(each, queries) for each in (members, askers, firsts, back))
    rows, queries = take_rows(index.X, members), take_rows(queries, askers)
    used = segments.chosen(np.flatnonzero(segments.n_queries))
    distances, places = nearest_in_segments(rows, queries, index.metric, index.largest, used, Wanted(k))
    found = xp.where(places < 0, NOBODY, take_rows(members, xp.where(places < 0, 0, places + firsts)))
    return Found(take_rows(distances, back), take_rows(found, back))
