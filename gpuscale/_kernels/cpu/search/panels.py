"""Building the index: each leaf's centre and box, and its rows rounded into panels."""

import math
from itertools import pairwise

import numpy as np

from ...._arrays.core import Array
from ...._arrays.memory import aligned_empty, spans
from ...contracts import float64_error
from ...metrics import Metric
from .. import threads
from ..jit import inlined, kernel, routine
from ..pointers import Packed, Pointer, Record, at
from ..rows import embed, embed_block, gather_block, open_matrix, prefetch_row
from ..simd import WIDTH, load, max_of, maximum, median, min_of, minimum, padded, splat, store
from .leaves import (
    BOXES_ONLY,
    DOT,
    GEOMETRIES,
    SMALLEST_REACH,
    SQUARES,
    SUM_OF_SIZES,
    UNSCREENED,
    Index,
    open_index,
)
from .rounding import FLOAT32_ERROR, round_for_differences, round_rows_for_products
from .tile import PANEL_ROWS
from .tree import Tree


def pack(rows: Packed, tree: Tree, n_features: int, metric: Metric, coarse: bool) -> Packed:
    """The index keeps only the address of the rows. A search of its panels does not read them."""
    geometry = GEOMETRIES.index("boxes only" if metric.is_above_chebyshev else metric.geometry)
    features = metric.embedded_width or n_features
    width, n_words, n_nodes = padded(features), -(-features // (4 if coarse else 2)), len(tree.start)
    leaves = np.flatnonzero(tree.left == 0)
    leaves = leaves[np.argsort(tree.start[leaves])]
    counts = (tree.stop - tree.start)[leaves]
    n_panels = -(-counts // PANEL_ROWS) * (geometry < BOXES_ONLY)
    first_panel = np.zeros(n_nodes, np.int64)
    first_panel[leaves] = np.cumsum(n_panels) - n_panels
    boxes, places = aligned_empty((n_nodes, 2, width), "float64"), int(n_panels.sum()) * PANEL_ROWS
    index = Index.pack(
        **tree._asdict(),
        rows=rows.address,
        geometry=geometry,
        coarse=coarse,
        on_sphere=metric.on_unit_sphere,
        features=features,
        width=width,
        n_words=n_words,
        error=float64_error(features),
        boxes=boxes,
        centres=n_nodes * width,
        **dict.fromkeys(("reach", "moved", "size"), n_nodes),
        first_panel=first_panel,
        panels=places * n_words,
        biases=places,
        steps=places,
    )
    if geometry == UNSCREENED:
        return index

    def pack_some(span: slice) -> None:
        spare, held = (
            aligned_empty((4 * WIDTH * width,), "float64"),
            np.empty(2 * (counts[span].max() + PANEL_ROWS)),
        )
        _pack_leaves(index.address, leaves[span], spare, held)

    threads.each(pack_some, spans(len(leaves), len(leaves) * 2**19 // (len(tree.order) * (width + 32))))
    for first, last in reversed(list(pairwise(tree.levels))):
        parents = first + np.flatnonzero(tree.left[first:last])
        lefts, rights = boxes[tree.left[parents]], boxes[tree.left[parents] + 1]
        boxes[parents, 0] = np.minimum(lefts[:, 0], rights[:, 0])
        boxes[parents, 1] = np.maximum(lefts[:, 1], rights[:, 1])
    return index


@routine
def _find_centre(index: Record, X: Record, leaf: int, nine: Pointer) -> None:
    """A mean of medians of nine rows, which outliers do not drag away from the rest."""
    width, start, count = index.width, index.start[leaf], index.stop[leaf] - index.start[leaf]
    centre, rounds = at(index.centres, leaf * width), 1 if count < 512 else 8
    for turn in range(rounds):
        for pick in range(9):
            embed(
                X, index.order[start + count * (pick * rounds + turn) // (9 * rounds)], at(nine, pick * width)
            )
        for offset in range(0, width, WIDTH):
            for row in range(3):
                cell = at(nine, row * width + offset)
                store(cell, 0, median(load(cell, 0), load(cell, 3 * width), load(cell, 6 * width)))
            middle = median(load(nine, offset), load(nine, width + offset), load(nine, 2 * width + offset))
            store(centre, offset, middle / splat(rounds) + (load(centre, offset) if turn else splat(0.0)))


@inlined
def _out(index: Record, leaf: int, position: int) -> Pointer:
    panel = index.first_panel[leaf] + position // PANEL_ROWS
    return at(index.panels, panel * index.n_words * PANEL_ROWS + position % PANEL_ROWS)


@routine
def _read(index: Record, X: Record, leaf: int, position: int, spare: Pointer) -> Pointer:
    """A block of a leaf's embedded rows, which also widens the box in `spare`. Past the end, rows repeat."""
    room, stop = WIDTH * index.width, index.stop[leaf]
    place = min(index.start[leaf] + position, stop - 1)
    low, high, block = spare, at(spare, room), at(spare, 2 * room)
    if index.width <= 64:
        for ahead in range(place + 2 * WIDTH, min(place + 3 * WIDTH, stop)):
            prefetch_row(X, index.order[ahead])
    gather_block(X, at(index.order, place), stop - place, at(spare, 3 * room), block)
    embed_block(X, block)
    for offset in range(0, index.features * WIDTH, WIDTH):
        store(low, offset, minimum(load(block, offset), load(low, offset)))
        store(high, offset, maximum(load(block, offset), load(high, offset)))
    return block


@routine
def _set_box(index: Record, leaf: int, spare: Pointer) -> None:
    width, box = index.width, at(index.boxes, 2 * leaf * index.width)
    for feature in range(width):
        used = feature < index.features
        box[feature] = min_of(load(spare, feature * WIDTH)) if used else 0.0
        box[width + feature] = max_of(load(spare, (width + feature) * WIDTH)) if used else 0.0


@routine
def _pack_for_products(
    index: Record, X: Record, leaf: int, places: int, spare: Pointer, held: Pointer
) -> None:
    _find_centre(index, X, leaf, at(spare, 2 * WIDTH * index.width))
    furthest = most_moved = largest = splat(0.0)
    for position in range(0, places, WIDTH):
        block = _read(index, X, leaf, position, spare)
        squared, steps, moved, size = round_rows_for_products(
            index, leaf, block, _out(index, leaf, position), PANEL_ROWS
        )
        store(held, 2 * position, squared)
        store(held, 2 * position + WIDTH, steps)
        furthest, most_moved, largest = (
            maximum(squared, furthest),
            maximum(moved, most_moved),
            maximum(size, largest),
        )
    _set_box(index, leaf, spare)
    index.moved[leaf], index.size[leaf] = max_of(most_moved), max_of(largest)
    index.reach[leaf] = reach = max(math.sqrt(max_of(furthest)), SMALLEST_REACH)
    share = (1 - FLOAT32_ERROR) / (2 * reach * reach) if index.geometry == SQUARES else 0.0
    first = index.first_panel[leaf] * PANEL_ROWS
    for position in range(0, places, WIDTH):
        store(index.biases, first + position, load(held, 2 * position) * splat(share))
        store(index.steps, first + position, load(held, 2 * position + WIDTH) * splat(1 / reach))


@routine
def _pack_for_differences(index: Record, X: Record, leaf: int, places: int, spare: Pointer) -> None:
    width, reach = index.width, SMALLEST_REACH
    centre, box = at(index.centres, leaf * width), at(index.boxes, 2 * leaf * width)
    for position in range(0, index.stop[leaf] - index.start[leaf], WIDTH):
        _read(index, X, leaf, position, spare)
    _set_box(index, leaf, spare)
    for feature in range(width):
        centre[feature] = (box[feature] + box[width + feature]) / 2
        reach = max(reach, box[width + feature] - centre[feature], centre[feature] - box[feature])
    index.reach[leaf], first = reach, index.first_panel[leaf] * PANEL_ROWS
    for position in range(0, places, WIDTH):
        block = _read(index, X, leaf, position, spare)
        total = round_for_differences(index, leaf, block, _out(index, leaf, position), PANEL_ROWS)[0]
        store(index.biases, first + position, total if index.geometry == SUM_OF_SIZES else splat(0.0))
        store(index.steps, first + position, splat(1.0))


@kernel
def _pack_leaves(address: int, leaves: Array, spare: Array, held: Array) -> None:
    index = open_index(address)
    X, room = open_matrix(index.rows), WIDTH * index.width
    for number in range(len(leaves)):
        leaf = leaves[number]
        for offset in range(0, room, WIDTH):
            store(spare, offset, splat(np.inf))
            store(spare, room + offset, splat(-np.inf))
        count = index.stop[leaf] - index.start[leaf]
        places = count + -count % PANEL_ROWS if index.geometry < BOXES_ONLY else 0
        if index.geometry <= DOT:
            _pack_for_products(index, X, leaf, places, at(spare, 0), at(held, 0))
        else:
            _pack_for_differences(index, X, leaf, places, at(spare, 0))
        for position in range(count, places):
            index.biases[index.first_panel[leaf] * PANEL_ROWS + position] = np.inf
