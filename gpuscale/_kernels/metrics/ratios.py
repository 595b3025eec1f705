"""Metrics that measure a difference against the size of the values."""

from ..._arrays.core import Array, namespace
from ..._arrays.functions import ordered_sum
from .base import Metric, ratio


class Canberra(Metric):
    """The sum of |a - b| / (|a| + |b|). A feature that is 0 in both rows adds nothing."""

    name, bytes_each = "canberra", 56

    def between(self, a: Array, b: Array) -> Array:
        return ordered_sum(ratio(abs(a - b), abs(a) + abs(b)))

    def slopes(self, a: Array, b: Array) -> tuple[Array, Array]:
        xp, sizes = namespace(a), abs(a) + abs(b)
        signs, terms = xp.sign(a - b), ratio(abs(a - b), sizes)
        moves = xp.sign(a) == xp.sign(b)  # otherwise the term is stuck at 1
        return (
            xp.where(moves, ratio(signs - terms * xp.sign(a), sizes), 0.0),
            xp.where(moves, ratio(-signs - terms * xp.sign(b), sizes), 0.0),
        )


class BrayCurtis(Metric):
    """The sum of |a - b| over the sum of |a + b|. Two all-zero rows are 0 apart."""

    name = "braycurtis"

    def between(self, a: Array, b: Array) -> Array:
        xp, apart, together = namespace(a), ordered_sum(abs(a - b)), ordered_sum(abs(a + b))
        return xp.where((together == 0) & (apart > 0), xp.inf, ratio(apart, together))

    def slopes(self, a: Array, b: Array) -> tuple[Array, Array]:
        xp, together = namespace(a), ordered_sum(abs(a + b))[..., None]
        signs = xp.sign(a - b)
        growth = ratio(ordered_sum(abs(a - b))[..., None], together) * xp.sign(a + b)
        return ratio(signs - growth, together), ratio(-signs - growth, together)
