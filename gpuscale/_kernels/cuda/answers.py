"""The last step of a search, one program a query: exact distances, their order, and a floor."""

from typing import Any, NamedTuple

import numpy as np
import triton
import triton.language as tl

from ..._arrays.core import Array
from ..contracts import WIDENING, Eligible
from ..metrics import Metric
from ..portable import distances as portable
from . import launcher, selfcheck, tiles
from .bounds import NO_FILTER, Bounds, are_eligible, example_filter
from .distances import FORMULAS, exact_distances, features_like, measure
from .elements import INF, load64
from .ranking import HELD, MOST_COUNTED, Chosen, choose, store_in_order, warps_for
from .rows import Rows

_ROWS_A_WARP = 8  # that get their exact distances together


class Answers(NamedTuple):
    distances: Array
    rows: Array
    proof: (
        Array  # two rows: each query's floor, which is NaN if it has a value out of range, and last distance
    )


@triton.jit
def _score(distance: tl.tensor, METRIC: tl.constexpr) -> tl.tensor:
    """`Metric.to_score`. It only steers the work: the proof is the host's."""
    if METRIC == "euclidean":
        distance *= distance
    return distance * (0.5 if (METRIC == "euclidean") | (METRIC == "sqeuclidean") else 1.0)


@triton.jit
def _answer(
    X: tl.tensor, x_terms: tl.tensor, n_rows: tl.tensor, x_row: tl.tensor, x_feature: tl.tensor,
    Q: tl.tensor, q_terms: tl.tensor, n_queries: tl.tensor, q_row: tl.tensor, q_feature: tl.tensor,
    n_features: tl.tensor, limit: tl.tensor, x_labels: tl.tensor, q_labels: tl.tensor,
    values: tl.tensor, length: tl.tensor, groups: tl.tensor, group_bits: tl.tensor,
    cuts: tl.tensor, scale: tl.tensor, base: tl.tensor,
    fewest: tl.tensor, most: tl.tensor, chosen: tl.tensor, labels: tl.tensor,
    k: tl.tensor, distances: tl.tensor, rows: tl.tensor, proof: tl.tensor,
    METRIC: tl.constexpr, SAME: tl.constexpr, HELD: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    """`values` has a bound for each row of the opened groups or, if METRIC is None, its exact distance."""
    query = tl.program_id(0).to(tl.int64)
    values, groups = values + query * length, groups + query * (length >> group_bits)
    chosen, labels = chosen + query * most, labels + query * most
    if x_labels is not None:
        for start in range(0, length, 8 * ROWS):
            at = tl.minimum(start + tl.arange(0, 8 * ROWS), length - 1)
            member = ((tl.load(groups + (at >> group_bits)) - (at >> group_bits)) << group_bits) + at
            label = tl.load(x_labels + member, member < n_rows, -1)
            tl.store(values + at, INF, ~are_eligible(label, tl.load(q_labels + query), SAME))
        tl.debug_barrier()
    if base.dtype.is_ptr():
        base = tl.load(base + query)
    group_floor = tl.load(cuts + query) * scale + base
    floor, last, count = group_floor, group_floor, fewest
    while count > 0:
        left_out = choose(values, length, groups, group_bits, length, count, chosen, labels, False, HELD)
        for start in range(0, count, ROWS):
            column = start + tl.arange(0, ROWS)[None, :]
            row = tl.minimum(tl.load(labels + column, column < count, 0), n_rows - 1)
            tl.store(labels + column, row, column < count)  # a place that no row fills still names one
            if METRIC is not None:
                found = exact_distances(
                    X, x_terms, x_row, x_feature, row, Q, q_terms, q_row, q_feature,
                    query + tl.zeros((1, 1), tl.int64), n_features, 2.0, METRIC, 0, LANES,
                )  # fmt: skip
                tl.store(chosen + column, found, tl.load(chosen + column, column < count, INF) < INF)
        tl.debug_barrier()
        for start in range(0, count, 2 * ROWS):
            position = start + tl.arange(0, 2 * ROWS)
            store_in_order(chosen, labels, count, position, distances + query * k, rows + query * k, k)
        tl.debug_barrier()
        last = tl.load(distances + query * k + k - 1)
        if METRIC is not None:
            floor = tl.minimum(group_floor, left_out * scale + base)
        # Where the rows left out spoil the proof, as an outlier's do, twice as many are measured.
        again = (count < most) & (floor < group_floor) & (floor <= _score(last, METRIC))
        count = tl.where(again, tl.minimum(2 * count, most), 0)

    in_range = tl.full((16 * ROWS,), 1, tl.int32)
    for start in range(0, n_features, 16 * ROWS):
        feature = start + tl.arange(0, 16 * ROWS)
        value = load64(Q + query * q_row + feature * q_feature, feature < n_features)
        in_range &= (tl.abs(value) <= limit).to(tl.int32)
    tl.store(proof + query, tl.where(tl.min(in_range, 0) > 0, floor, float("nan")))
    tl.store(proof + n_queries + query, last)


def answer(
    X: Rows, queries: Rows, metric: Metric, k: int, bounds: Bounds, opened: Chosen, eligible: Eligible | None
) -> Answers:
    """The best k rows of the opened groups.

    Where single rows have bounds, as many rows as there are groups get an exact distance at first.
    Otherwise all do.
    """
    if bounds.of_rows is None:
        values = measure(X, queries, metric, opened.labels, bounds.size)
    else:
        values = bounds.of_rows(opened.labels)
    dtypes, warps = (X.values.dtype, queries.values.dtype), warps_for(values.shape[1])
    settings = dtypes, features_like(X.values.shape[1]), values.dtype, isinstance(bounds.base, float), warps
    selfcheck.require(_question, values, metric, *settings, eligible and eligible.same)
    return _answers(X, queries, metric, k, bounds, opened, eligible, values, warps)


def _answers(
    X: Rows, queries: Rows, metric: Metric, k: int, bounds: Bounds, opened: Chosen, eligible: Eligible | None,
    values: Array, warps: int,
) -> Answers:  # fmt: skip
    xp, (n_queries, length), n_features = launcher.device_of(values).xp, values.shape, X.values.shape[1]
    are_exact = values.dtype == np.float64
    fewest = k if are_exact else opened.labels.shape[1]
    most = max(fewest, 0 if are_exact else min(length, WIDENING * fewest, MOST_COUNTED))
    found = Answers(xp.empty((n_queries, k)), xp.empty((n_queries, k), np.int64), xp.empty((2, n_queries)))
    launcher.launch(
        _answer, n_queries,
        *X.arguments(), *queries.arguments(), launcher.Hinted(n_features), float(metric.largest),
        *(eligible or NO_FILTER)[:2], values, length, opened.labels, bounds.size.bit_length() - 1,
        opened.cuts, bounds.scale, bounds.base,
        fewest, most, xp.empty((n_queries, most)), xp.empty((n_queries, most), np.int64), k, *found,
        METRIC=None if are_exact else FORMULAS[metric.name], HELD=HELD * warps, ROWS=_ROWS_A_WARP * warps,
        LANES=tiles.lanes(n_features), SAME=(eligible or NO_FILTER).same, warps=warps,
    )  # fmt: skip
    return found


def _question(
    upload: selfcheck.Upload,
    metric: Metric,
    dtypes: tuple[np.dtype[Any], np.dtype[Any]],
    n_features: int,
    value_type: np.dtype[Any],
    one_base: bool,
    warps: int,
    same: bool | None,
) -> bool:
    """Distances stand in for the rows' bounds. Four groups of four are open, and the last row is missing."""
    X, queries = (
        selfcheck.numbers((23, n_features), dtypes[0]),
        selfcheck.numbers((3, n_features), dtypes[1], 1),
    )
    groups, cuts = np.array([[0, 1, 3, 5], [1, 2, 3, 4], [0, 2, 4, 5]]), np.array([np.inf, -1e30, 1e30])
    base = 1e7  # above every score, so that the first rows suffice
    rows = (4 * groups[:, :, None] + np.arange(4)).reshape(3, -1)
    exact = np.where(rows < 23, portable.distances(X, queries, metric, rows.clip(max=22)), np.inf)
    values, (eligible, uploaded) = exact.astype(value_type), example_filter(upload, 24, 3, same)
    found = _answers(
        Rows.of(upload(X), metric), Rows.of(upload(queries), metric), metric, 2,
        Bounds(None, 4, 0.5, base if one_base else upload(np.full((3, 1), base))),
        Chosen(None, upload(groups), upload(cuts)), uploaded, upload(values), warps,
    )  # fmt: skip
    if eligible:
        exact, values = (np.where(eligible.allows(rows), each, np.inf) for each in (exact, values))
    best = np.argsort(exact, axis=1, kind="stable")[:, :2]
    distances = np.take_along_axis(exact, best, axis=1)
    floor = (cuts if value_type == np.float64 else np.minimum(cuts, np.sort(values)[:, 4])) * 0.5 + base
    floor[(abs(queries.astype(np.float64)) > metric.largest).any(axis=1)] = np.nan
    expected = distances, np.take_along_axis(rows, best, axis=1), np.stack([floor, distances[:, 1]])
    return all(map(selfcheck.agrees, found, expected))
