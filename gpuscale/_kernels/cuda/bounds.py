"""What the two ways to screen have in common: one lower bound for each query and group of rows."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
import triton
import triton.language as tl

from ..._arrays.core import Array
from ..._arrays.transfer import to_host
from ..contracts import Eligible
from ..metrics import Metric
from ..portable.distances import distances
from . import launcher, selfcheck
from .rows import Rows

GROUP_SIZES = (16, 32, 128)
NO_FILTER = Eligible(None, None, False)  # as kernels take it


class Bounds(NamedTuple):
    """No eligible row of group g scores below values[q, g] * scale + base[q] against query q."""

    values: Array  # (queries, groups); never NaN, and infinite only for a group with no eligible row
    size: int  # consecutive rows in a group: one of GROUP_SIZES
    scale: float
    base: Array | float  # (queries, 1) float64, or one for all; minus infinity where nothing is known
    # From each query's chosen groups to such a value for each of their rows, eligible or not, in float32.
    of_rows: Callable[[Array], Array] | None = None


class Bounder(Protocol):
    bytes_each: int  # of a bound
    slack: float  # the rows whose bounds lie below a k-th score are about this many times k

    def bounds(self, queries: Rows, size: int, eligible: Eligible | None = None) -> Bounds: ...


@triton.jit
def are_eligible(x_label: tl.tensor, q_label: tl.tensor, SAME: tl.constexpr) -> tl.tensor:
    return x_label == q_label if SAME else (x_label != q_label) & (x_label >= 0)


def example_filter(
    upload: selfcheck.Upload, n_rows: int, n_queries: int, same: bool | None
) -> tuple[Eligible | None, Eligible | None]:
    """For a first-use check, on the host and on the device. Any three rows in a row hold an eligible one."""
    if same is None:
        return None, None
    rows, queries = np.arange(n_rows, dtype=np.int32) % 3 - 1, np.arange(n_queries, dtype=np.int32) % 2
    return Eligible(rows, queries, same), Eligible(upload(rows), upload(queries), same)


def example(n_features: int, dtypes: tuple[np.dtype[Any], np.dtype[Any]]) -> tuple[Array, Array]:
    """Rows and queries for a first-use check. No value is as large as 128."""
    return selfcheck.numbers((139, n_features), dtypes[0]), selfcheck.numbers((3, n_features), dtypes[1], 1)


@np.errstate(invalid="ignore")
def gaps(found: Bounds, X: Array, queries: Array, metric: Metric, eligible: Eligible | None = None) -> Array:
    """How far each bound lies below its group's true score, as a share of the largest score."""
    scores = metric.to_score(distances(X, queries, metric))
    counted = np.where(eligible.allows(), scores, np.inf) if eligible else scores
    lowest = np.minimum.reduceat(counted, np.arange(0, len(X), found.size), axis=1)
    base = found.base if isinstance(found.base, float) else to_host(found.base)
    bounds = to_host(found.values).astype(np.float64) * found.scale + base
    return np.where(lowest == bounds, 0.0, lowest - bounds) / (abs(scores).max() or 1.0)


def of_every_row(found: Bounds, n_rows: int) -> Bounds:
    """`found`, with a group for each row."""
    assert found.of_rows is not None
    groups = launcher.device_of(found.values).xp.asarray(np.indices(found.values.shape)[1])
    return found._replace(values=found.of_rows(groups)[:, :n_rows], size=1)


def are_tight(gaps: Array, slack: float) -> bool:
    return bool(((gaps >= 0) & (gaps <= slack)).all())
