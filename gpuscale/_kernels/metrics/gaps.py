"""The distance between rows in which some values are missing."""

from ..._arrays.core import Array, cast, namespace
from ..._arrays.functions import ordered_sum, sqrt
from .base import Metric, ratio


def _where_both_have_values(a: Array, b: Array) -> tuple[Array, Array]:
    """The differences, with 0 where a value is missing, and how many of them are real."""
    xp, differences = namespace(a), a - b
    shared = ~xp.isnan(differences)
    return xp.where(shared, differences, 0.0), cast(xp.count_nonzero(shared, axis=-1), "float64")


class NanEuclidean(Metric):
    """Euclidean over the features that both rows have, scaled up to all of them. NaN if there is none."""

    name, takes_nan, ignores_zeros = "nan_euclidean", True, False
    bytes_each = 48
    largest = 1e140  # one square, times any number of features, is still finite

    def between(self, a: Array, b: Array) -> Array:
        xp, (differences, shared) = namespace(a), _where_both_have_values(a, b)
        squares = ratio(ordered_sum(differences * differences) * a.shape[-1], shared)
        return xp.where(shared > 0, sqrt(squares), xp.nan)

    def slopes(self, a: Array, b: Array) -> tuple[Array, Array]:
        differences, shared = _where_both_have_values(a, b)
        towards = ratio(differences * a.shape[-1], (shared * self.between(a, b))[..., None])
        return towards, -towards
