"""The index that a search walks: the tree, each node's box, and each leaf's rows as small integers."""

import numpy as np

from ...contracts import UNDERFLOW
from ..jit import inlined
from ..pointers import FLOAT, FLOAT32S, FLOATS, INT, INTS, WORDS, Pointer, Record, Struct, at
from ..simd import WIDTH, load, max_of, maximum, splat, sum_of

# How leaves are screened. The last two work out every distance; BOXES_ONLY can still skip a leaf.
GEOMETRIES = ("euclidean", "dot", "manhattan", "chebyshev", "boxes only", None)
SQUARES, DOT, SUM_OF_SIZES, LARGEST_SIZE, BOXES_ONLY, UNSCREENED = range(6)

SMALLEST_REACH = 1e-140  # whose square does not underflow
_ROOT_ERROR = 2.0**-30  # a Minkowski root multiplies the error of its exponent by the logarithm of the sum

Index = Struct(
    "Index",
    rows=INT,
    geometry=INT,
    coarse=INT,  # whether values take 8 bits and not 16
    on_sphere=INT,
    features=INT,  # of an embedded row
    width=INT,  # the same, in whole vectors
    n_words=INT,  # the 32-bit words of a rounded row
    error=FLOAT,  # the relative error of any float64 sum over a row, with room to spare
    # For each node.
    order=INTS,
    start=INTS,
    stop=INTS,
    left=INTS,
    feature=INTS,
    threshold=FLOATS,
    uniform=INTS,
    boxes=FLOATS,  # its low and then its high corner
    # For each leaf.
    centres=FLOATS,
    reach=FLOATS,  # the furthest of its rows from its centre
    moved=FLOATS,  # the most that rounding moved a row, in that row's steps
    size=FLOATS,  # the largest norm of a rounded row
    first_panel=INTS,
    # For each row, in panels.
    panels=WORDS,
    biases=FLOAT32S,
    steps=FLOAT32S,
)
open_index = Index.open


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
    if geometry == BOXES_ONLY:
        return floor * (1 - _ROOT_ERROR) - UNDERFLOW
    return floor * (1 - index.error) - index.error * index.on_sphere - UNDERFLOW
