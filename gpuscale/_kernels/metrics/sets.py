"""Metrics that count features. Their counts are exact, so each distance is rounded once, by its division."""

import math

from ..._arrays.core import Array, cast, dtype_name, namespace
from ..._arrays.functions import divide
from .base import Metric, ratio


def _count(flags: Array) -> Array:
    return cast(namespace(flags).count_nonzero(flags, axis=-1), "float64")


class Hamming(Metric):
    name, largest, ignores_zeros = "hamming", math.inf, False

    def between(self, a: Array, b: Array) -> Array:
        return divide(_count(a != b), a.shape[-1])


class OfSets(Metric):
    """A row stands for the set of its features that are not 0. Two empty sets are 0 apart."""

    largest = math.inf

    def prepare(self, rows: Array) -> Array:
        return rows if dtype_name(rows.dtype) == "bool" else cast(rows, "float64") != 0


class Jaccard(OfSets):
    name = "jaccard"

    def between(self, a: Array, b: Array) -> Array:
        return ratio(_count(a != b), _count(a | b))


class Dice(OfSets):
    name = "dice"

    def between(self, a: Array, b: Array) -> Array:
        return ratio(_count(a != b), _count(a) + _count(b))
