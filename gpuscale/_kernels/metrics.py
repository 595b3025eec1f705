"""The table of metrics."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from .._arrays.core import Array, namespace

Geometry = Literal["euclidean", "dot", "manhattan", "chebyshev"]


class _Row(NamedTuple):
    # What a screen scores on the embedded rows: half the squared distance, minus the dot product, or the
    # Manhattan or Chebyshev distance. None if the metric has no screen.
    geometry: Geometry | None
    to_score: Callable[[Array], Array] = lambda distance: distance
    largest: float = 1e300  # the largest magnitude whose distances float64 can work out


def _half_squared_chord(angle: Array) -> Array:
    xp = namespace(angle)
    return 2 * xp.sin(xp.where(angle < math.pi, angle, math.pi) / 2) ** 2


_TABLE = {
    "euclidean": _Row("euclidean", lambda distance: distance * distance / 2, 1e150),
    "sqeuclidean": _Row("euclidean", lambda distance: distance / 2, 1e150),
    "cosine": _Row("euclidean"),
    "correlation": _Row("euclidean"),
    # Differences of larger angles round by more than the screens allow for.
    "haversine": _Row("euclidean", _half_squared_chord, 64.0),
    "inner_product": _Row("dot", largest=1e150),
    "manhattan": _Row("manhattan"),
    "chebyshev": _Row("chebyshev"),
    "minkowski": _Row(None),
    "hamming": _Row(None, largest=math.inf),
    "precomputed": _Row(None, largest=math.inf),
    "callable": _Row(None, largest=math.inf),
}
_ALIASES = {
    "l2": "euclidean",
    "l1": "manhattan",
    "cityblock": "manhattan",
    "infinity": "chebyshev",
    "p": "minkowski",
}
_MINKOWSKI = {1: "manhattan", 2: "euclidean", math.inf: "chebyshev"}
NAMES = sorted((_TABLE.keys() | _ALIASES.keys()) - {"callable"})


@dataclass(frozen=True, slots=True)
class Metric:
    """A distance, smallest first. For inner_product that is minus the product."""

    name: str
    p: float = 2.0
    function: Callable[[Any, Any], float] | None = None

    @staticmethod
    def named(metric: str | Callable[[Any, Any], float], p: float | None = 2.0) -> "Metric":
        if callable(metric):
            return Metric("callable", function=metric)
        if metric not in NAMES:
            raise ValueError(
                f"Unknown metric {metric!r}. Choose one of {', '.join(NAMES)}, or pass a function."
            )
        name = _ALIASES.get(metric, metric)
        if name != "minkowski":
            return Metric(name)
        if p is None or not p > 0:
            raise ValueError(f"The minkowski metric needs p above 0, not {p!r}.")
        return Metric(_MINKOWSKI[p]) if p in _MINKOWSKI else Metric(name, float(p))

    @property
    def geometry(self) -> Geometry | None:
        return _TABLE[self.name].geometry

    @property
    def largest(self) -> float:
        return _TABLE[self.name].largest

    @property
    def largest_fitted(self) -> float:
        """`largest`, for rows that `for_magnitude` gets to see."""
        return self.for_magnitude(math.inf).largest

    @property
    def on_unit_sphere(self) -> bool:
        """Whether embedded rows have length 1. An all-zero one then adds 1/2 to its scores."""
        return self.name in ("cosine", "correlation", "haversine")

    def to_score(self, distance: Array) -> Array:
        """The score of a pair at this distance, up to float64 rounding, which the screens allow for."""
        return _TABLE[self.name].to_score(distance)

    def for_magnitude(self, largest: float) -> "Metric":
        """The form of this metric for rows whose squares would overflow or vanish."""
        extreme = largest > self.largest or 0 < largest < 1e-100
        return Metric("minkowski", 2.0) if extreme and self.name == "euclidean" else self
