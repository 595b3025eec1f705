"""Rounding rows and queries to 16 bits, leaf by leaf, and the bound on what that does to a score.

For a query and a row of a leaf, the score lies within `slack` of

    base + unit * (bias[row] + factor * integer sum).
"""

import math

import numpy as np

from ..._arrays.core import Array
from ..._arrays.memory import aligned_empty, spans
from ..metrics import Metric
from . import threads
from .jit import inlined, kernel, routine
from .pointers import (
    FLOAT,
    FLOAT32S,
    FLOATS,
    INT,
    INT16S,
    INTS,
    Packed,
    Pointer,
    Record,
    Struct,
    as_pairs,
    at,
)
from .rows import embed, open_matrix, prefetch_row
from .simd import WIDTH, absolute, load, max_of, maximum, minimum, padded, splat, store, sum_of
from .tile import PANEL_ROWS
from .tree import Tree

# How leaves are screened. The last two work out every distance; BOXES_ONLY can still skip a leaf.
_GEOMETRIES = ("euclidean", "dot", "manhattan", "chebyshev", "boxes only", None)
SQUARES, DOT, SUM_OF_SIZES, LARGEST_SIZE, BOXES_ONLY, UNSCREENED = range(6)

_FULL = 32000.0  # a norm that keeps entries inside 16 bits and products inside 32
_CHEBYSHEV_FULL = 4000.0  # leaves room for a query seven times as far out
_SMALLEST_REACH = 1e-140  # whose square does not underflow
_FLOAT32_ERROR = 2.0**-21  # four roundings: the bias, the factor, the sum and their combination

Index = Struct(
    "Index",
    rows=INT,
    geometry=INT,
    on_sphere=INT,
    width=INT,  # of an embedded row, in whole vectors
    n_pairs=INT,
    rounding=FLOAT,  # the most that rounding moves a row, in steps and in the geometry's norm
    error=FLOAT,  # the relative error of any float64 sum over a row, with room to spare
    order=INTS,
    start=INTS,
    stop=INTS,
    left=INTS,
    feature=INTS,
    threshold=FLOATS,
    uniform=INTS,
    boxes=FLOATS,  # for each node, its low and then its high corner
    centres=FLOATS,
    reach=FLOATS,  # for each leaf, the furthest of its rows from its centre
    first_panel=INTS,
    panels=INT16S,
    biases=FLOAT32S,
)
open_index = Index.open


def pack(rows: Packed, tree: Tree, n_features: int, metric: Metric) -> Packed:
    # Any Minkowski distance is at least the Chebyshev one.
    geometry = _GEOMETRIES.index("boxes only" if metric.name == "minkowski" else metric.geometry)
    features = 3 if metric.name == "haversine" else n_features
    width, n_pairs, n_nodes = padded(features), (features + 1) // 2, len(tree.start)
    leaves = np.flatnonzero(tree.left == 0)
    leaves = leaves[np.argsort(tree.start[leaves])]
    sizes = -(-(tree.stop - tree.start)[leaves] // PANEL_ROWS) * (geometry < BOXES_ONLY)
    first_panel = np.zeros(n_nodes, np.int64)
    first_panel[leaves] = np.cumsum(sizes) - sizes
    boxes = aligned_empty((n_nodes, 2, width), "float64")
    index = Index.pack(
        **tree._asdict(),
        rows=rows,
        geometry=geometry,
        on_sphere=metric.on_unit_sphere,
        width=width,
        n_pairs=n_pairs,
        rounding=0.500001 * {SUM_OF_SIZES: features, LARGEST_SIZE: 1}.get(geometry, math.sqrt(features)),
        error=(features + 32) * 2.0**-50,
        boxes=boxes,
        centres=n_nodes * width,
        reach=n_nodes,
        first_panel=first_panel,
        panels=int(sizes.sum()) * PANEL_ROWS * 2 * n_pairs,
        biases=int(sizes.sum()) * PANEL_ROWS,
    )
    if geometry == UNSCREENED:
        return index

    def pack_some(span: slice) -> None:
        _pack_leaves(index.address, leaves[span], np.empty(width), np.empty(width, np.int16))

    threads.each(pack_some, spans(len(leaves), len(leaves) * 2**19 // (len(tree.order) * (width + 16))))
    for first, last in reversed(list(zip(tree.levels, tree.levels[1:], strict=False))):
        parents = first + np.flatnonzero(tree.left[first:last])
        lefts, rights = boxes[tree.left[parents]], boxes[tree.left[parents] + 1]
        boxes[parents, 0], boxes[parents, 1] = (
            np.minimum(lefts[:, 0], rights[:, 0]),
            np.maximum(lefts[:, 1], rights[:, 1]),
        )
    return index


@inlined
def _step(index: Record, reach: float) -> float:
    """What one integer step stands for in a leaf."""
    if index.geometry == SUM_OF_SIZES:  # twice the sum over all features must fit in 32 bits
        return reach / min(_FULL, 2.0**28 / index.n_pairs)
    return reach / (_CHEBYSHEV_FULL if index.geometry == LARGEST_SIZE else _FULL)


@inlined
def _zero_penalty(index: Record, row: Pointer) -> float:
    """What an all-zero row adds to its squared distances, which puts it at cosine distance 1."""
    if not index.on_sphere:
        return 0.0
    for offset in range(0, index.width, WIDTH):
        if max_of(absolute(load(row, offset))) > 0:
            return 0.0
    return 1.0


@routine
def _survey(index: Record, X: Record, leaf: int, row: Pointer) -> None:
    """Sets a leaf's centre, box and reach."""
    width, start, stop = index.width, index.start[leaf], index.stop[leaf]
    centre, low, high = (
        at(index.centres, leaf * width),
        at(index.boxes, 2 * leaf * width),
        at(index.boxes, (2 * leaf + 1) * width),
    )
    for offset in range(0, width, WIDTH):
        store(centre, offset, splat(0.0))
        store(low, offset, splat(np.inf))
        store(high, offset, splat(-np.inf))
    for pick in range(8):
        embed(X, index.order[start + (stop - start) * pick // 8], row)
        for offset in range(0, width, WIDTH):
            store(centre, offset, load(centre, offset) + load(row, offset) * splat(1 / 8))
    furthest = 0.0
    for position in range(start, stop):
        prefetch_row(X, index.order[min(position + 8, stop - 1)])
        embed(X, index.order[position], row)
        squares = splat(0.0)
        for offset in range(0, width, WIDTH):
            values = load(row, offset)
            store(low, offset, minimum(values, load(low, offset)))
            store(high, offset, maximum(values, load(high, offset)))
            values = values - load(centre, offset)
            squares = squares + values * values
        furthest = max(furthest, sum_of(squares) + _zero_penalty(index, row))
    furthest = math.sqrt(furthest)
    if index.geometry > DOT:
        furthest = 0.0
        for feature in range(width):
            furthest = max(furthest, high[feature] - centre[feature], centre[feature] - low[feature])
    index.reach[leaf] = max(furthest, _SMALLEST_REACH)


@kernel
def _pack_leaves(address: int, leaves: Array, spare: Array, rounded: Array) -> None:
    index = open_index(address)
    X, row, width = open_matrix(index.rows), at(spare, 0), index.width
    for number in range(len(leaves)):
        leaf = leaves[number]
        _survey(index, X, leaf, row)
        if index.geometry == BOXES_ONLY:
            continue
        centre, scale = at(index.centres, leaf * width), 1 / _step(index, index.reach[leaf])
        start, count = index.start[leaf], index.stop[leaf] - index.start[leaf]
        for position in range(count + -count % PANEL_ROWS):
            prefetch_row(X, index.order[start + min(position + 8, count - 1)])
            embed(X, index.order[start + min(position, count - 1)], row)
            total = splat(0.0)
            for offset in range(0, width, WIDTH):
                values = (load(row, offset) - load(centre, offset)) * splat(scale)
                store(rounded, offset, values)
                total = total + (values * values if index.geometry == SQUARES else load(rounded, offset))
            bias = sum_of(total) if index.geometry == SUM_OF_SIZES else 0.0
            if index.geometry == SQUARES:
                bias = (sum_of(total) + _zero_penalty(index, row) * scale * scale) / 2
            panel, lane = index.first_panel[leaf] + position // PANEL_ROWS, position % PANEL_ROWS
            index.biases[panel * PANEL_ROWS + lane] = bias if position < count else np.inf
            target = as_pairs(at(index.panels, 2 * (panel * index.n_pairs * PANEL_ROWS + lane)))
            pairs = as_pairs(at(rounded, 0))
            for pair in range(index.n_pairs):
                target[pair * PANEL_ROWS] = pairs[pair]


@inlined
def unit_of(index: Record, leaf: int) -> float:
    step = _step(index, index.reach[leaf])
    return step * step if index.geometry <= DOT else step


@inlined
def box_floor(index: Record, node: int, query: Pointer) -> float:
    """A score that no row of the node is below."""
    geometry, width = index.geometry, index.width
    if geometry == DOT or geometry == UNSCREENED:
        return -np.inf
    box = at(index.boxes, 2 * node * width)
    total = zero = splat(0.0)
    for offset in range(0, width, WIDTH):
        values = load(query, offset)
        gaps = maximum(maximum(load(box, offset) - values, values - load(box, width + offset)), zero)
        if geometry == SQUARES:
            total = total + gaps * gaps
        else:
            total = total + gaps if geometry == SUM_OF_SIZES else maximum(gaps, total)
    floor = (
        max_of(total) if geometry > SUM_OF_SIZES else sum_of(total) * (0.5 if geometry == SQUARES else 1.0)
    )
    if geometry == BOXES_ONLY:  # a root multiplies the error of its exponent by the logarithm of the sum
        return floor * (1 - 2.0**-30)
    return floor * (1 - index.error) - index.error * index.on_sphere - 1e-300


@inlined
def round_query(index: Record, leaf: int, query: Pointer, rounded: Pointer) -> tuple[float, float, float]:
    """Rounds an embedded query for one leaf. Returns its (base, slack, factor)."""
    if index.geometry <= DOT:
        return _round_for_products(index, leaf, query, rounded)
    return _round_for_differences(index, leaf, query, rounded)


@routine
def _round_for_products(
    index: Record, leaf: int, query: Pointer, rounded: Pointer
) -> tuple[float, float, float]:
    width, reach, centred = index.width, index.reach[leaf], index.geometry == SQUARES
    centre = at(index.centres, leaf * width)
    squares = products = sizes = splat(0.0)
    for offset in range(0, width, WIDTH):
        values = load(query, offset)
        if centred:
            values = values - load(centre, offset)
        else:
            product = values * load(centre, offset)
            products, sizes = products + product, sizes + absolute(product)
        squares = squares + values * values
    squared = sum_of(squares)
    length = math.sqrt(squared) + _SMALLEST_REACH
    scale, share = splat(_FULL / length), splat(1.0 if centred else 0.0)
    for offset in range(0, width, WIDTH):
        store(rounded, offset, (load(query, offset) - load(centre, offset) * share) * scale)
    # With q and x as they enter the product, and q' and x' rounded: q.x - q'.x' = q.(x - x') + (q - q').x'.
    moved = index.rounding / _FULL
    slack = length * reach * (moved * (2 + moved) + _FLOAT32_ERROR * (1 + moved) ** 2) + 1e-300
    if centred:
        base = (squared + _zero_penalty(index, query)) / 2
        slack += _FLOAT32_ERROR * reach * reach + index.error * (squared + reach * reach + index.on_sphere)
    else:
        base = -sum_of(products)
        slack += index.error * (sum_of(sizes) + length * reach)
    if not 1e-25 < length / reach < 1e25:  # the factor is beyond float32, so the product joins the slack
        return base, slack + length * reach, 0.0
    return base, slack, -length / reach


@routine
def _round_for_differences(
    index: Record, leaf: int, query: Pointer, rounded: Pointer
) -> tuple[float, float, float]:
    """The query is first drawn in to where it fits 16 bits."""
    width, reach, summed = index.width, index.reach[leaf], index.geometry == SUM_OF_SIZES
    centre, step = at(index.centres, leaf * width), _step(index, reach)
    edge = splat(reach if summed else 7 * reach)
    beyond = furthest = total = zero = splat(0.0)
    for offset in range(0, width, WIDTH):
        values = load(query, offset) - load(centre, offset)
        inside = minimum(maximum(values, zero - edge), edge)
        store(rounded, offset, inside * splat(1 / step))
        excess = absolute(values - inside)
        beyond, furthest, total = beyond + excess, maximum(excess, furthest), total + load(rounded, offset)
    slack = 2 * index.rounding * step
    if summed:  # drawing in takes the same length off the distance to every row
        most = 2 * index.n_pairs * reach
        slack += _FLOAT32_ERROR * 3 * most + index.error * (sum_of(beyond) + 2 * most)
        return sum_of(beyond) + sum_of(total) * step, slack, 1.0
    drawn = max_of(furthest)  # here it takes off between nothing and this
    return drawn / 2, slack + drawn / 2 + index.error * (drawn + 8 * reach), 1.0
