"""Quantiles of a random sample, wherever the data lies."""

from collections.abc import Iterable, Sequence
from functools import partial
from operator import itemgetter

import numpy as np
from sklearn.utils import check_random_state

from .._arrays.compressed import Compressed
from .._arrays.core import Array, cast, namespace
from .._arrays.functions import take_rows
from .._arrays.memory import join
from .._arrays.transfer import move, to_host
from .._arrays.workspace import Workspace
from .._data import Dense, Storage, storage_of
from .._data.graphs import Where
from . import quantiles, summaries
from .moments import Moments

_LONGEST_SHUFFLE = 2**25  # its numbers fill the default memory budget


class Sampler:
    """Draws `size` different positions, or any number if that is None."""

    def __init__(self, size: int | None, random_state: int | np.random.RandomState | None) -> None:
        self.size = np.inf if size is None else size
        self._random_state = random_state

    def draw(self, population: int, count: int) -> Array:
        """With a seed, these are scikit-learn's positions. That takes a shuffle of them all."""
        seeded = self._random_state is not None
        state = check_random_state(self._random_state)
        self._random_state = state if seeded else None
        if seeded and population <= _LONGEST_SHUFFLE:
            return np.sort(state.permutation(population)[:count])
        generator = np.random.default_rng(state.randint(2**31, size=4))
        return np.sort(generator.choice(population, count, replace=False, shuffle=False))


def sampled_quantiles(
    data: Storage,
    axis: int,
    fractions: Sequence[float],
    measured: Moments,
    sampler: Sampler,
    stored_only: bool,
) -> Array:
    """(fractions, features) quantiles. `stored_only` leaves out the zeros that a sparse matrix omits."""
    if data.omits_zeros:
        return data.fold(axis, partial(_of_sparse, axis, fractions, sampler, stored_only), itemgetter(0))
    if measured.samples > sampler.size:
        data, axis = Dense(_take(data, axis, sampler.draw(measured.samples, int(sampler.size)))), 1
        measured = summaries.measure(data, axis)
    return summaries.exact_quantiles(data, axis, fractions, measured)


def _take(data: Storage, axis: int, positions: Array) -> Array:
    """A matrix with a row for each of these samples, which are numbered along the other axes in C order."""
    if data.is_lazy and (len(data.shape), axis) == (2, 1):  # the workers can pick the rows
        return storage_of(data.take(positions)).whole()
    others = [each for each in range(len(data.shape)) if each != axis]
    places = np.array(np.unravel_index(positions, [data.shape[each] for each in others]))
    everything = tuple(slice(0, length) for length in data.shape)
    blocks: Iterable[tuple[Where, Array]] = (
        [(everything, data.held)] if data.in_memory else data.parts(axis, 1)
    )
    taken = []
    for where, block in blocks:
        first, stop = np.array([(where[each].start, where[each].stop) for each in others]).T[:, :, None]
        inside = ((places >= first) & (places < stop)).all(axis=0)
        with Workspace(block) as space:
            taken.append(space.export(_pick(space.array, axis, places[:, inside] - first)))
    return join(taken)


def _pick(X: Array, axis: int, places: Array) -> Array:
    if X.ndim == 2:
        return take_rows(X if axis == 1 else X.T, move(places[0], X))
    index = [move(each[:, None], X) for each in places]
    index.insert(axis, move(np.arange(X.shape[axis])[None, :], X))
    return X[tuple(index)]


def _of_sparse(
    axis: int, fractions: Sequence[float], sampler: Sampler, stored_only: bool, X: Compressed, weights: None
) -> Array:
    """As in scikit-learn, a feature is sampled only if it stores more values than a sample has.

    Values that are not drawn become zeros, and the ranks then step over the zeros that do not count.
    """
    lines, length = X.in_order(axis), X.shape[1 - axis]
    starts = to_host(lines.starts).astype(np.int64)
    stored = np.diff(starts)
    samples = np.maximum(stored, 1) if stored_only else np.full_like(stored, length)
    if (crowded := np.flatnonzero(stored > sampler.size)).size:
        kept = np.repeat(stored <= sampler.size, stored)
        for feature in crowded:
            count = int(sampler.size) * int(stored[feature]) // int(samples[feature])
            kept[starts[feature] + sampler.draw(int(stored[feature]), count)] = True
        samples[crowded] = sampler.size
        values = cast(lines.values, "float64")
        lines = lines.with_values(namespace(values).where(move(kept, values), values, 0.0))

    def of_group(features: slice) -> Array:
        own = Compressed(lines[features, :])
        negative, missing = (summaries.count(own, 0, test) for test in (lambda x: x < 0, lambda x: x != x))
        surplus = length - samples[features]

        def values_at(ranks: Array) -> Array:
            return quantiles.select(own, 0, ranks + (ranks >= negative[:, None]) * surplus[:, None])

        return quantiles.interpolate(samples[features] - missing, fractions, values_at)

    return quantiles.by_groups(len(stored), len(fractions), of_group)
