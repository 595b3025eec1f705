"""Rows as a metric sees them: `Metric.prepare`, applied while they are loaded."""

import numpy as np
import triton
import triton.language as tl

from ..._arrays.core import Array
from ..metrics import Metric
from . import launcher, tiles
from .elements import fold_lanes, load64


@triton.jit
def load_prepared(
    row: tl.tensor, step: tl.tensor, feature: tl.tensor, inside: tl.tensor, terms: tl.tensor
) -> tl.tensor:
    """Features in float64, and 0 outside. `terms` points at each row's `direction_terms`, or is None."""
    x = load64(row + feature * step, inside)
    if terms is not None:
        x = (x - tl.load(terms) - tl.load(terms + 1)) / tl.load(terms + 2) * tl.load(terms + 3)
        x = tl.where(inside, x, 0.0)
    return x


@triton.jit
def _direction_terms(
    X: tl.tensor, terms: tl.tensor, n_rows: tl.tensor, n_features: tl.tensor,
    x_row: tl.tensor, x_feature: tl.tensor, CENTRED: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    present, row, lane = rows < n_rows, X + rows * x_row, tl.arange(0, LANES)[None, :]
    first = tl.zeros((ROWS, 1), tl.float64)
    mean, largest, length = first, first + 1, first
    if CENTRED:
        first = load64(row, present)
    # The mean, the largest entry and the length, each of the row as the steps before have left it.
    for stage in tl.static_range(0 if CENTRED else 1, 3):
        lanes = tl.zeros((ROWS, LANES), tl.float64)
        for start in range(0, n_features, LANES):
            inside = present & (start + lane < n_features)
            x = tl.where(inside, load64(row + (start + lane) * x_feature, inside) - first - mean, 0.0)
            if stage == 0:
                lanes += x
            elif stage == 1:
                lanes = tl.maximum(lanes, tl.abs(x))
            else:
                lanes += (x / largest) * (x / largest)
        if stage == 0:
            mean = fold_lanes(lanes)[:, None] / tl.cast(n_features, tl.float64)
        elif stage == 1:
            largest = tl.max(lanes, 1)[:, None]
            largest = tl.where(largest > 0, largest, 1.0)
        else:
            length = tl.sqrt(fold_lanes(lanes))[:, None]
    tl.store(terms + rows * 4, first, present)
    tl.store(terms + rows * 4 + 1, mean, present)
    tl.store(terms + rows * 4 + 2, largest, present)
    tl.store(terms + rows * 4 + 3, 1.0 / tl.where(length > 0, length, 1.0), present)


def direction_terms(X: Array, metric: Metric) -> Array | None:
    """For cosine and correlation, each row's (a, b, c, d) that make (x - a - b) / c * d its direction."""
    if not metric.rescales:
        return None
    terms = launcher.empty(X, (len(X), 4), np.float64)
    lanes = tiles.lanes(X.shape[1])
    rows = tiles.SUM_AREA // lanes
    launcher.launch(
        _direction_terms, launcher.blocks(len(X), rows),
        X, terms, len(X), launcher.Hinted(X.shape[1]), *launcher.steps(X),
        CENTRED=metric.centres, ROWS=rows, LANES=lanes, warps=8,
    )  # fmt: skip
    return terms


class Rows:
    """A matrix on the device, with its `direction_terms`."""

    def __init__(self, values: Array, terms: Array | None) -> None:
        self.values, self.terms = values, terms

    @staticmethod
    def of(X: Array, metric: Metric) -> "Rows":
        return Rows(X, direction_terms(X, metric))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, chosen: slice | Array) -> "Rows":
        return Rows(self.values[chosen], None if self.terms is None else self.terms[chosen])

    def arguments(self) -> tuple[Array, Array | None, int, int, int]:
        """As kernels take them: values, terms, count, and the strides of rows and features."""
        row_step, feature_step = launcher.steps(self.values)
        return self.values, self.terms, len(self), row_step, feature_step
