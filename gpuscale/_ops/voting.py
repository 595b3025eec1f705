"""From neighbours to predictions. Sums run in a fixed order, so a tied vote is tied on every backend."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import numpy as np

from .._arrays.core import Array, cast, is_cupy, namespace
from .._arrays.functions import arange, divide, ordered_sum, take_rows
from .._arrays.memory import join
from .._arrays.transfer import Replicated, move, to_host
from .._kernels import dispatch
from .._kernels.portable import voting as portable

_ONE = Replicated(np.ones((1, 1)))


def _counted(primitive: str, first: Array, *arguments: Array | int) -> Array:
    """Only a GPU has kernels for these, and a small search on the host would feel the dispatch."""
    if is_cupy(first):
        return dispatch.run(primitive, first, *arguments)
    return getattr(portable, primitive)(first, *arguments)


@np.errstate(all="ignore")
def neighbor_weights(distances: Array, rule: str | None, temperature: float, shares: Array | None) -> Array:
    """(queries, k) float64 weights by a named rule, times `shares`. A share of 0 removes a neighbour."""
    xp = namespace(distances)
    if rule in (None, "uniform"):
        if shares is None and is_cupy(distances):  # a view needs no launch
            return xp.broadcast_to(_ONE.like(distances), distances.shape)
        return xp.ones_like(distances) if shares is None else shares
    if shares is not None:
        distances = xp.where(shares > 0, distances, xp.inf)
    if rule == "softmax":  # measured from the nearest, so that nothing overflows
        weights = xp.exp((xp.min(distances, axis=1, keepdims=True) - distances) / temperature)
        return weights if shares is None else xp.where(shares > 0, weights * shares, 0.0)
    return _counted("inverse_distances", distances) if shares is None else bounded(1.0 / distances, shares)


def bounded(weights: Array, shares: Array | None) -> Array:
    """Weights times shares. Infinite weights take the whole vote between them."""
    xp = namespace(weights)
    if shares is not None:
        weights = xp.where(shares > 0, weights, 0.0)
    weights = portable.capped(weights)
    return weights if shares is None else weights * shares


def winners(labels: Array, weights: Array, n_classes: int) -> Array:
    """The label with the most weight in each row. A tie goes to the smallest."""
    return _counted("winners", labels, weights, n_classes)


@np.errstate(all="ignore")
def probabilities(labels: Array, weights: Array, n_classes: int) -> Array:
    """Each label's share of the weight. NaN for a row with none."""
    totals = _counted("label_totals", labels, weights, n_classes)
    return divide(totals, ordered_sum(totals)[:, None])  # their own sum, so that no share rounds above 1


@np.errstate(all="ignore")
def average(targets: Array, weights: Array) -> Array:
    """The weighted mean of (queries, k, outputs) targets. NaN for a row with no weight."""
    xp = namespace(weights)
    # Weights of at most 1 cannot overflow the products, and a sole neighbour's target comes back exactly.
    weights = divide(weights, xp.max(xp.abs(weights), axis=1, keepdims=True))
    terms = xp.permute_dims(cast(targets, "float64"), (0, 2, 1)) * weights[:, None, :]
    return divide(ordered_sum(terms), ordered_sum(weights)[:, None])


Votes: TypeAlias = Iterable[tuple[Array, Array]]  # NumPy targets and weights of one query, a part at a time


def totals_by_label(votes: Votes, sizes: Sequence[int]) -> list[Array]:
    """For each output, the (1, classes) weight of each label, added in the order of `sum_by_label`."""
    totals = [np.zeros((1, size)) for size in sizes]
    for labels, weights in votes:
        for output, total in enumerate(totals):
            np.add.at(total[0], labels[0, :, output], weights[0])
    return totals


def average_of_parts(votes: Votes, outputs: int) -> Array:
    """`average` for weights that are not negative."""
    mean, total = np.full((1, outputs), np.nan), 0.0
    for targets, weights in votes:
        if total:  # what came before votes as one neighbour
            targets, weights = (
                join([mean[:, None, :], targets], 1),
                join([np.full((1, 1), total), weights], 1),
            )
        mean, total = average(targets, weights), float(weights.sum())
    return mean


def over_ragged(reduce: Callable[..., Sequence[Array]], counts: Array, flats: Sequence[Array]) -> list[Array]:
    """Runs a (queries, k) function on flat neighbour lists, padded in groups of similar length.

    `reduce` gets a float64 mask that is 0 on the padding, and then the padded `flats`.
    """
    xp, sizes = namespace(counts), to_host(counts)
    starts = np.cumsum(sizes) - sizes
    flats = [
        join([flat, xp.zeros((1, *flat.shape[1:]), dtype=flat.dtype, device=flat.device)]) for flat in flats
    ]
    groups = np.frexp(sizes)[1]
    results = []
    for group in np.unique(groups):
        members = groups == group
        steps = arange(max(1, int(sizes[members].max())), counts)
        real = steps < move(sizes[members], counts)[:, None]
        positions = xp.where(real, move(starts[members], counts)[:, None] + steps, int(sizes.sum()))
        results.append(reduce(cast(real, "float64"), *(take_rows(flat, positions) for flat in flats)))
    back = move(np.argsort(np.argsort(groups, kind="stable")), counts)
    return [take_rows(join(parts), back) for parts in zip(*results, strict=True)]
