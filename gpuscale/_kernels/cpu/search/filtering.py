"""A filter as the search reads it: labels in the tree's order, and the range of them under each node."""

import numpy as np

from ...._arrays.core import Array
from ...contracts import Eligible
from ..jit import inlined, kernel
from ..pointers import INT, WORDS, Packed, Record, Struct
from ..simd import Lanes, absolute, if_less, splat
from .tree import Tree

UNFILTERED, SAME, DIFFERENT = range(3)  # how the labels of a query and a row must compare
Labels = Struct(
    "Labels",
    match=INT,
    of_rows=WORDS,
    of_queries=WORDS,
    in_order=WORDS,
    lowest=WORDS,  # among a node's rows that are not masked out
    highest=WORDS,
)
open_labels = Labels.open
_NO_LABELS = Labels.pack(match=UNFILTERED, of_rows=0, of_queries=0, in_order=0, lowest=0, highest=0)
_ABOVE_ALL = 2**31 - 1


class Arranged:
    """The rows' labels, for one tree."""

    def __init__(self, labels: Array, tree: Tree) -> None:
        self.labels = labels
        self.in_order = np.empty(len(labels) + 64, np.int32)  # the last panel reads past the end
        self.lowest, self.highest = np.empty((2, len(tree.start)), np.int32)
        nodes = tree.order, tree.start, tree.stop, tree.left
        _arrange(labels, *nodes, self.in_order, self.lowest, self.highest)


def labels_of(eligible: Eligible | None, arranged: Arranged | None = None) -> Packed:
    if eligible is None:
        return _NO_LABELS
    return Labels.pack(
        match=SAME if eligible.same else DIFFERENT,
        of_rows=np.ascontiguousarray(eligible.rows),
        of_queries=np.ascontiguousarray(eligible.queries),
        **{name: getattr(arranged, name, 0) for name in ("in_order", "lowest", "highest")},
    )


@kernel
def _arrange(
    labels: Array, order: Array, start: Array, stop: Array, left: Array,
    in_order: Array, lowest: Array, highest: Array,
) -> None:  # fmt: skip
    for node in range(len(start) - 1, -1, -1):  # children come after their parents
        low, high, child = _ABOVE_ALL, -1, left[node]
        if child:
            low, high = min(lowest[child], lowest[child + 1]), max(highest[child], highest[child + 1])
        else:
            for place in range(start[node], stop[node]):
                label = in_order[place] = labels[order[place]]
                low, high = min(low, label & _ABOVE_ALL), max(high, label)
        lowest[node], highest[node] = low, high


@inlined
def allows(labels: Record, label: int, query: int) -> bool:
    return (label >= 0) & ((label == labels.of_queries[query]) == (labels.match == SAME))


@inlined
def where_allowed(match: int, of_rows: Lanes, of_query: int, scores: Lanes) -> Lanes:
    """The scores, with infinity for the rows that the query may not have."""
    barred, apart = splat(np.inf), absolute(of_rows - splat(of_query))
    if match == SAME:
        return if_less(splat(0.0), apart, barred, scores)
    return if_less(of_rows, splat(0.0), barred, if_less(splat(0.0), apart, scores, barred))


@inlined
def may_allow(labels: Record, node: int, query: int) -> bool:
    """False only if the query may have no row of the node."""
    if labels.match == UNFILTERED:
        return True
    low, high, label = labels.lowest[node], labels.highest[node], labels.of_queries[query]
    return low <= label <= high if labels.match == SAME else high >= 0 and not low == high == label
