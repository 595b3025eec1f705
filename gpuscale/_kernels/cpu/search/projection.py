"""Screening on the leading principal directions of the rows.

Real data lies near a subspace. Projecting on to it never lengthens a difference, and shortens most of them
very little, so a screen over a few directions rules out nearly as many rows as one over every feature.

The projection is a float32 matrix product. Two rows that are d apart come out at most
`stretch * d + blur(one) + blur(other)` apart, whatever the order of its sums.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...._arrays.core import Array
from ...._arrays.memory import spans
from ...metrics import Metric
from .. import threads
from ..jit import INSTRUCTIONS, kernel
from ..pointers import Packed, at
from ..rows import as_matrix, embed, open_matrix
from ..simd import WIDTH, load, maximum, minimum, multiply_add, splat, store, sum_of

PLAIN = Metric.named("euclidean")  # between projected rows
FEWEST_FEATURES, FEWEST_ROWS = 192, 8192
_MOST_DIRECTIONS, _STEP = 384, 32
_SAMPLE = 2048  # rows to find the directions, and as many others to try them
_TRIAL_QUERIES, _FIRST_LOOK = 64, 64
_LEAST_CONCENTRATION = 6  # features for each direction that the rows spread over
_BLOCK = 512  # rows in one product
_LIMIT = 1e15  # drawing values in to it lengthens no difference, and keeps the product finite
_FLOAT32_ROUNDING, _UNDERFLOW = 2.0**-24, 1e-30
_PRODUCT_RATE = INSTRUCTIONS.vector_bytes / 3  # float32 products in a cycle


class Space(NamedTuple):
    """Embedded rows as float32: centred, and scaled to a length of about 1."""

    centre: Array
    scale: float

    def read(self, rows: Packed, chosen: Array) -> tuple[Array, Array]:
        """Some of the rows, and their lengths."""
        out, lengths = np.empty((len(chosen), len(self.centre)), np.float32), np.empty(len(chosen))
        _read(
            rows.address, np.array(chosen), self.centre, self.scale, np.empty(len(self.centre)), out, lengths
        )
        return out, lengths


@kernel
def _read(
    rows: int, chosen: Array, centre: Array, scale: float, spare: Array, out: Array, lengths: Array
) -> None:
    X = open_matrix(rows)
    for line in range(len(chosen)):
        embed(X, chosen[line], at(spare, 0))
        squared = splat(0.0)
        for offset in range(0, X.padded, WIDTH):
            values = (load(spare, offset) - load(centre, offset)) * splat(scale)
            values = minimum(maximum(values, splat(-_LIMIT)), splat(_LIMIT))
            store(out, line * X.padded + offset, values)
            squared = multiply_add(values, values, squared)
        lengths[line] = math.sqrt(sum_of(squared))


class Projection:
    def __init__(self, space: Space, directions: Array) -> None:
        """`directions` are float32 columns. They need not be quite orthonormal."""
        self._space, self._directions = space, np.ascontiguousarray(directions)
        n_features, self.width = directions.shape
        wide = directions.astype(np.float64)
        # No eigenvalue of a matrix is above its largest sum of magnitudes along a row.
        norm = math.sqrt(abs(wide.T @ wide).sum(axis=1).max()) * (1 + 2.0**-30)
        self.stretch = norm * space.scale
        # Each output errs by a rounding for each term, and the row was rounded once on its way in.
        roundings = n_features * _FLOAT32_ROUNDING / (1 - n_features * _FLOAT32_ROUNDING)
        self._blur = 1.001 * norm * (roundings * math.sqrt(self.width) + _FLOAT32_ROUNDING)

    def __call__(self, rows: Packed, count: int) -> tuple[Array, Array]:
        """The projected rows, and the blur of each."""
        projected, lengths = np.empty((count, self.width), np.float32), np.empty(count)

        def project(span: slice) -> None:
            block, lengths[span] = self._space.read(rows, np.arange(span.start, span.stop))
            np.matmul(block, self._directions, out=projected[span])

        with threads.serial_blas():
            threads.each(project, spans(count, _BLOCK))
        return projected, lengths * self._blur + _UNDERFLOW


def exact_cycles(n_features: int) -> float:
    """The cost of one exact distance, where queries share the fetching of rows."""
    return 0.5 * n_features + 150


def screen_cycles(n_rows: int, n_features: int) -> float:
    """The cost of screening every row for one query, at 8 bits."""
    return n_rows * (n_features + 16) / INSTRUCTIONS.byte_rate


def worth_trying(n_rows: int, n_features: int, n_queries: int) -> bool:
    """Whether so many queries take far longer than a trial, and about as long as projecting the rows."""
    most = min(_MOST_DIRECTIONS, n_features // 3)
    trial = (5 * _SAMPLE * n_features + 150 * most**2) * most / _PRODUCT_RATE
    return n_queries * screen_cycles(n_rows, n_features) > 4 * trial + _cycles(n_features, most) * n_rows / 2


def _cycles(n_features: int, width: int) -> float:
    """The cost of projecting one row and rounding it."""
    return n_features * (width / _PRODUCT_RATE + 1) + 4 * width


class Trial(NamedTuple):
    projection: Projection
    n_queries: float  # that pay for projecting the rows


@np.errstate(all="ignore")
def _space_of(sample: Array) -> Space | None:
    """From a few embedded rows. None if they spread over too many directions to be worth a trial."""
    centre = sample.mean(axis=0)
    lengths = np.linalg.vector_norm(sample - centre, axis=1)
    typical = float(np.median(lengths))
    if not 1e-100 < typical < 1e100:
        return None
    units = ((sample - centre) / np.maximum(lengths, typical)[:, None]).astype(np.float32)
    # Rows that spread evenly over m directions have squared cosines of 1 / m on average.
    half = len(units) // 2
    if np.mean((units[:half] @ units[half:].T) ** 2) < _LEAST_CONCENTRATION / len(centre):
        return None
    return Space(np.pad(centre, (0, -len(centre) % WIDTH)), 2.0 ** -round(math.log2(typical)))


@threads.serial_blas()
def try_out(X: Array, metric: Metric, queries: Array, reach: Callable[[Array], Array]) -> Trial | None:
    """The best projection for queries like these, if one saves enough.

    `reach` gives the embedded distance from each of some queries to its furthest neighbour.
    """
    n_rows, n_features = X.shape
    picks = np.sort(np.random.default_rng(0).choice(n_rows, 2 * _SAMPLE, replace=False))
    space = _space_of(metric.embed(X[picks[:: len(picks) // _FIRST_LOOK]]))
    if space is None:
        return None
    rows, queries = as_matrix(X, metric), queries[:: -(-len(queries) // _TRIAL_QUERIES)]
    reaches = reach(queries)
    most = min(_MOST_DIRECTIONS, n_features // 3) // _STEP * _STEP
    directions = _leading_directions(space.read(rows, picks[::2])[0], most)
    others = (space.read(rows, picks[1::2])[0] @ directions).astype(np.float64)
    points = (space.read(as_matrix(queries, metric), np.arange(len(queries)))[0] @ directions).astype(
        np.float64
    )

    costs, squared, limits = {}, 0.0, (reaches[:, None] * space.scale) ** 2
    for width in range(_STEP, directions.shape[1] + 1, _STEP):
        a, b = points[:, width - _STEP : width], others[:, width - _STEP : width]
        squared = squared + (np.vecdot(a, a)[:, None] + np.vecdot(b, b) - 2 * a @ b.T)
        passing = 1.5 * n_rows * float(np.mean(squared <= limits))  # rounding to 8 bits lets more through
        costs[width] = (
            screen_cycles(n_rows, width) + passing * exact_cycles(n_features) + _cycles(n_features, width)
        )
    plain, width = screen_cycles(n_rows, n_features), min(costs, key=costs.__getitem__, default=0)
    if not width or costs[width] > 0.8 * plain:
        return None
    return Trial(
        Projection(space, directions[:, :width]), n_rows * _cycles(n_features, width) / (plain - costs[width])
    )


def _leading_directions(sample: Array, count: int) -> Array:
    """Nearly orthonormal columns, those of most variance first: one power iteration from some of the rows."""
    lengths = np.sqrt(np.vecdot(sample, sample))[:, None]
    sample = sample / np.maximum(lengths, max(np.median(lengths), 1e-10))  # so that no outlier dominates
    spanning = (sample.T @ (sample @ sample[:: len(sample) // count][:count].T)).astype(np.float64)
    sizes, mixes = np.linalg.eigh(spanning.T @ spanning)
    # Data of a low rank leaves directions that are only rounding. They stay short, and do no harm.
    basis = (spanning @ (mixes / np.sqrt(np.maximum(sizes, 1e-13 * sizes[-1] + 1e-100)))).astype(np.float32)
    along = sample @ basis
    return basis @ np.linalg.eigh(along.T @ along)[1][:, ::-1]
