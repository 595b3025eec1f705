"""Counting the neighbours' votes. Weights are added from left to right, as the portable path adds them."""

import numpy as np
import triton
import triton.language as tl

from ..._arrays.core import Array
from ..portable import voting as portable
from . import launcher, selfcheck
from .elements import INF, split_program

_QUERIES, _LABELS = 8, 16  # of a tile
_NOBODY = tl.constexpr(2**62)  # a label after all others


@triton.jit
def _tally(
    labels: tl.tensor, l_step: tl.tensor, weights: tl.tensor, w_step: tl.tensor,
    k: tl.tensor, candidate: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:  # fmt: skip
    """Each candidate label's total weight, and the first place that it has among the neighbours."""
    total, first = tl.zeros(candidate.shape, tl.float64), tl.zeros(candidate.shape, tl.int64) + k
    for place in range(k):
        same = tl.load(labels + place * l_step) == candidate
        total += tl.where(same, tl.load(weights + place * w_step), 0.0)
        first = tl.where(same, tl.minimum(first, place), first)
    return total, first


@triton.jit
def _winners(
    labels: tl.tensor, l_row: tl.tensor, l_step: tl.tensor,
    weights: tl.tensor, w_row: tl.tensor, w_step: tl.tensor,
    n_queries: tl.tensor, k: tl.tensor, out: tl.tensor, n_candidates: tl.tensor, only_present: tl.tensor,
    QUERIES: tl.constexpr, LABELS: tl.constexpr,
) -> None:  # fmt: skip
    query = tl.program_id(0).to(tl.int64) * QUERIES + tl.arange(0, QUERIES)[:, None]
    read = tl.minimum(query, n_queries - 1)
    labels, weights = labels + read * l_row, weights + read * w_row
    most, winner = tl.full((QUERIES, LABELS), -INF, tl.float64), tl.zeros((QUERIES, LABELS), tl.int64)
    for start in range(0, n_candidates, LABELS):
        place = tl.minimum(start + tl.arange(0, LABELS)[None, :], n_candidates - 1)
        candidate = tl.where(only_present > 0, tl.load(labels + place * l_step, only_present > 0, 0), place)
        total, first = _tally(labels, l_step, weights, w_step, k, candidate)
        total = tl.where((only_present > 0) & (first < place), 0.0, total)
        better = (total > most) | ((total == most) & (candidate < winner))
        most, winner = tl.where(better, total, most), tl.where(better, candidate, winner)
    winner = tl.min(tl.where(most == tl.max(most, 1)[:, None], winner, _NOBODY), 1)
    tl.store(out + query, winner[:, None], query < n_queries)


@triton.jit
def _label_totals(
    labels: tl.tensor, l_row: tl.tensor, l_step: tl.tensor,
    weights: tl.tensor, w_row: tl.tensor, w_step: tl.tensor,
    n_queries: tl.tensor, k: tl.tensor, out: tl.tensor, n_classes: tl.tensor,
    QUERIES: tl.constexpr, LABELS: tl.constexpr,
) -> None:  # fmt: skip
    classes, band = split_program(n_classes, LABELS)
    query = band.to(tl.int64) * QUERIES + tl.arange(0, QUERIES)[:, None]
    read, label = tl.minimum(query, n_queries - 1), tl.broadcast_to(classes[None, :], (QUERIES, LABELS))
    total, _ = _tally(labels + read * l_row, l_step, weights + read * w_row, w_step, k, label)
    tl.store(out + query * n_classes + label, total, (query < n_queries) & (label < n_classes))


@triton.jit
def _inverse_distances(
    distances: tl.tensor, d_row: tl.tensor, d_step: tl.tensor, n_queries: tl.tensor, k: tl.tensor,
    out: tl.tensor, LARGEST: tl.constexpr, QUERIES: tl.constexpr, PLACES: tl.constexpr,
) -> None:  # fmt: skip
    query = tl.program_id(0).to(tl.int64) * QUERIES + tl.arange(0, QUERIES)[:, None]
    line, infinite = (
        distances + tl.minimum(query, n_queries - 1) * d_row,
        tl.zeros((QUERIES, PLACES), tl.int32),
    )
    for start in range(0, k, PLACES):
        place = start + tl.arange(0, PLACES)[None, :]
        infinite |= (1.0 / tl.load(line + place * d_step, place < k, 1.0) > LARGEST).to(tl.int32)
    has_infinite = tl.max(infinite, 1)[:, None] > 0
    for start in range(0, k, PLACES):
        place = start + tl.arange(0, PLACES)[None, :]
        weight = 1.0 / tl.load(line + place * d_step, place < k, 1.0)
        weight = tl.where(has_infinite, (weight > LARGEST).to(tl.float64), weight)
        tl.store(out + query * k + place, weight, (query < n_queries) & (place < k))


def _strided(X: Array) -> tuple[Array, ...]:
    return X, *map(int, launcher.steps(X))


def winners(labels: Array, weights: Array, n_classes: int) -> Array:
    selfcheck.require(_question, labels)
    return _find_winners(labels, weights, n_classes)


def _find_winners(labels: Array, weights: Array, n_classes: int) -> Array:
    (n_queries, k), out = labels.shape, launcher.empty(labels, labels.shape[:1], np.int64)
    only_present = portable.counts_only_present(n_classes, k)
    launcher.launch(
        _winners, launcher.blocks(n_queries, _QUERIES), *_strided(labels), *_strided(weights), n_queries, k,
        out, k if only_present else n_classes, int(only_present), QUERIES=_QUERIES, LABELS=_LABELS,
    )  # fmt: skip
    return out


def label_totals(labels: Array, weights: Array, n_classes: int) -> Array:
    selfcheck.require(_question, labels)
    return _find_totals(labels, weights, n_classes)


def _find_totals(labels: Array, weights: Array, n_classes: int) -> Array:
    (n_queries, k), out = labels.shape, launcher.empty(labels, (len(labels), n_classes), np.float64)
    launcher.launch(
        _label_totals, launcher.blocks(n_queries, _QUERIES) * launcher.blocks(n_classes, _LABELS),
        *_strided(labels), *_strided(weights), n_queries, k, out, n_classes, QUERIES=_QUERIES, LABELS=_LABELS,
    )  # fmt: skip
    return out


def inverse_distances(distances: Array) -> Array:
    selfcheck.require(_question, distances)
    return _invert(distances)


def _invert(distances: Array) -> Array:
    out = launcher.empty(distances, distances.shape, np.float64)
    launcher.launch(
        _inverse_distances, launcher.blocks(len(out), _QUERIES), *_strided(distances), *out.shape, out,
        LARGEST=portable.LARGEST_WEIGHT, QUERIES=_QUERIES, PLACES=_LABELS,
    )  # fmt: skip
    return out


def _question(upload: selfcheck.Upload) -> bool:
    weights = np.round(selfcheck.numbers((9, 18), np.dtype(np.float64)) / 8) / 3  # with zeros, and tied votes
    labels = np.random.default_rng(0).integers(19, size=weights.shape)
    votes = upload(labels), upload(weights)
    pairs = [
        *((_find_winners(*votes, count), portable.winners(labels, weights, count)) for count in (19, 400)),
        (_find_totals(*votes, 19), portable.label_totals(labels, weights, 19)),
        (_invert(upload(abs(weights))), portable.inverse_distances(abs(weights))),
    ]
    return all(selfcheck.agrees(*pair) for pair in pairs)
