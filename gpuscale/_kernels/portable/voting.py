"""Weighing and counting the neighbours' votes. Labels are int64 and weights float64, both (queries, k)."""

from ..._arrays.core import Array, cast, namespace
from ..._arrays.functions import sum_by_label

LARGEST_WEIGHT = 1e300  # one beyond this counts as infinite

label_totals = sum_by_label


def capped(weights: Array) -> Array:
    """Infinite weights take the whole vote between them, as in scikit-learn."""
    xp, infinite = namespace(weights), weights > LARGEST_WEIGHT
    return xp.where(xp.any(infinite, axis=1, keepdims=True), cast(infinite, "float64"), weights)


def inverse_distances(distances: Array) -> Array:
    return capped(1.0 / distances)


def counts_only_present(n_classes: int, k: int) -> bool:
    """With many classes, only the k labels present are counted: each under the first place that it has."""
    return n_classes > k * k


def winners(labels: Array, weights: Array, n_classes: int) -> Array:
    xp, k = namespace(labels), labels.shape[1]
    if not counts_only_present(n_classes, k):
        return xp.astype(xp.argmax(sum_by_label(labels, weights, n_classes), axis=1), xp.int64)
    place = xp.argmax(cast(labels[:, :, None] == labels[:, None, :], "int8"), axis=2)
    totals = sum_by_label(xp.astype(place, xp.int64), weights, k)
    return xp.min(xp.where(totals == xp.max(totals, axis=1, keepdims=True), labels, n_classes), axis=1)
