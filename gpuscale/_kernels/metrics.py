"""The metrics. Each states its own formula, limits and sign, and what a screen may assume about it.

The formulas define the results: they work in float64, by direct differences, and sum in one fixed order.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._arrays.core import Array, cast, namespace
from .._arrays.functions import divide, ordered_sum, sqrt
from .._arrays.transfer import move, to_host

# What a screen scores on embedded rows: half the squared distance, minus the dot product, or the
# Manhattan or Chebyshev distance.
Geometry: TypeAlias = Literal["euclidean", "dot", "manhattan", "chebyshev"]
MetricFunction: TypeAlias = Callable[[NDArray[np.float64], NDArray[np.float64]], float]

SMALLEST_SUM, LARGEST_SUM = 1e-280, 1e300  # a sum of powers outside these has lost digits, or overflowed
LARGEST_WHOLE_POWER = 1024
_LARGEST_SQUARED = 1e150  # the sum of such squares is still finite
_SMALLEST_SQUARED = 1e-100  # differences far below this still have squares in the normal range


@dataclass(frozen=True)
class Metric:
    """A distance, smallest first."""

    name: ClassVar[str]  # in saved files, and in the kernel families' lists
    aliases: ClassVar[tuple[str, ...]] = ()
    geometry: ClassVar[Geometry | None] = None  # None if no screen can score it
    is_above_chebyshev: ClassVar[bool] = False  # which lets boxes bound it, though it has no geometry
    smallest: ClassVar[float] = -math.inf  # of the values that it takes
    largest: ClassVar[float] = 1e300  # the largest magnitude whose distances float64 can work out
    unit: ClassVar[str] = ""  # of that magnitude, in messages
    largest_first: ClassVar[bool] = False  # whether users see, and give radii for, minus the distance
    on_unit_sphere: ClassVar[bool] = False  # whether embedded rows have length 1, or are all zero
    ignores_zeros: ClassVar[bool] = True  # whether a column that is 0 in both rows can be left out
    runs_in_python: ClassVar[bool] = False  # so that no kernel is worth loading for it
    # What `prepare` does, for kernels that do it while they load a row.
    centres: ClassVar[bool] = False
    rescales: ClassVar[bool] = False
    embedded_width: ClassVar[int | None] = None  # if `embed` maps rows to another space
    has_plain_score: ClassVar[bool] = False  # whether it is `from_score` of a Euclidean score, to rounding

    @property
    def p(self) -> float:
        return 2.0

    @property
    def saved_as(self) -> str | MetricFunction:
        return self.name

    @property
    def effective_parameters(self) -> dict[str, float | None]:
        """What scikit-learn adds to `effective_metric_params_`."""
        return {}

    @staticmethod
    def named(metric: str | MetricFunction, p: float | None = 2.0) -> "Metric":
        if callable(metric):
            return Function(metric)
        if metric not in NAMES:
            raise ValueError(
                f"Unknown metric {metric!r}. Choose {', '.join(NAMES)}, precomputed, or a function."
            )
        return _BY_NAME[metric].with_power(p)

    @classmethod
    def with_power(cls, p: float | None) -> "Metric":
        return cls()

    def check_width(self, n_features: int) -> None:
        pass

    def query_width(self, shape: tuple[int, ...]) -> int:
        """The columns of a query that is put to rows of this shape."""
        return shape[1]

    def for_magnitude(self, largest: float) -> "Metric":
        """The form of this metric that suits rows of this magnitude."""
        return self

    @property
    def largest_fitted(self) -> float:
        """`largest`, for rows that `for_magnitude` gets to see."""
        return self.for_magnitude(math.inf).largest

    def shown(self, distances: Array) -> Array:
        """Distances as users see them."""
        return 0.0 - distances if self.largest_first else distances

    def prepare(self, rows: Array) -> Array:
        """Rows as `between` takes them."""
        return cast(rows, "float64")

    def embed(self, rows: Array) -> Array:
        """Rows in the float64 space where the geometry applies."""
        return self.prepare(rows)

    def between(self, a: Array, b: Array) -> Array:
        """The distances along the last axis of prepared rows, which broadcast."""
        raise NotImplementedError

    def slopes(self, a: Array, b: Array) -> tuple[Array, Array]:
        """The derivatives of `between` by each value of a, and of b. Where there is a corner they are 0."""
        if (factor := self.radial_slope(_squared(a, b))) is None:
            raise TypeError(f"The {self.name} metric has no derivative. Detach the inputs, or use another.")
        towards = (a - b) * factor[..., None]
        return towards, -towards

    def radial_slope(self, squares: Array) -> Array | None:
        """If the derivative by a is a multiple of a - b that depends on |a - b|^2 alone, that multiple."""
        return None

    def through_prepare(self, rows: Array, slopes: Array) -> Array:
        """The chain rule: from derivatives by `prepare(rows)` to derivatives by the float64 rows."""
        return slopes

    def to_score(self, distance: Array) -> Array:
        """The score of a pair at this distance, up to float64 rounding, which the screens allow for."""
        return distance

    def from_score(self, score: Array) -> Array:
        return score


def _squared(a: Array, b: Array) -> Array:
    differences = a - b
    return ordered_sum(differences * differences)


def ratio(x: Array | float, divisor: Array) -> Array:
    """x / divisor where the divisor is positive, and 0 elsewhere."""
    xp = namespace(divisor)
    return x / xp.where(divisor > 0, divisor, xp.inf)


class Euclidean(Metric):
    name, aliases, geometry, largest = "euclidean", ("l2",), "euclidean", _LARGEST_SQUARED
    has_plain_score = True

    def for_magnitude(self, largest: float) -> Metric:
        """Minkowski's formula rescales a pair whose squares would overflow or vanish."""
        return Minkowski(2.0) if largest > self.largest or 0 < largest < _SMALLEST_SQUARED else self

    def between(self, a: Array, b: Array) -> Array:
        return sqrt(_squared(a, b))

    def radial_slope(self, squares: Array) -> Array:
        return ratio(1.0, sqrt(squares))

    def to_score(self, distance: Array) -> Array:
        return distance * distance / 2

    def from_score(self, score: Array) -> Array:
        return sqrt(2 * score)


class SquaredEuclidean(Metric):
    name, geometry, largest = "sqeuclidean", "euclidean", _LARGEST_SQUARED
    has_plain_score = True

    def between(self, a: Array, b: Array) -> Array:
        return _squared(a, b)

    def radial_slope(self, squares: Array) -> Array:
        return namespace(squares).full_like(squares, 2.0)

    def to_score(self, distance: Array) -> Array:
        return distance / 2

    def from_score(self, score: Array) -> Array:
        return 2 * score


class Cosine(Metric):
    """An all-zero row is at distance 1 from every row, so it adds 1/2 to its scores."""

    name, geometry, on_unit_sphere, rescales = "cosine", "euclidean", True, True
    has_plain_score = True

    def prepare(self, rows: Array) -> Array:
        xp, rows = namespace(rows), cast(rows, "float64")
        # Dividing by the largest entry avoids overflow, and makes multiples of one row equal.
        largest = xp.max(xp.abs(rows), axis=-1, keepdims=True)
        rows = divide(rows, xp.where(largest > 0, largest, 1.0))
        length = sqrt(ordered_sum(rows * rows))[..., None]
        return rows * (1.0 / xp.where(length > 0, length, 1.0))

    def between(self, a: Array, b: Array) -> Array:
        # 1 - a.b cancels for close rows, and the differences are inexact for orthogonal ones.
        xp, product = namespace(a), ordered_sum(a * b)
        return xp.where(product > 0.5, _squared(a, b) * 0.5, 1.0 - xp.where(product < -1, -1.0, product))

    def radial_slope(self, squares: Array) -> Array:
        return namespace(squares).ones_like(squares)

    def through_prepare(self, rows: Array, slopes: Array) -> Array:
        """Only the part across a row turns it, and by less the longer the row is."""
        direction = self.prepare(rows)
        across = slopes - direction * ordered_sum(direction * slopes)[..., None]
        return ratio(across, ordered_sum(direction * rows)[..., None])


class Correlation(Cosine):
    name, centres, ignores_zeros = "correlation", True, False

    def prepare(self, rows: Array) -> Array:
        rows = cast(rows, "float64")
        rows = rows - rows[..., :1]  # makes a constant row exactly zero, and a distant one small
        return super().prepare(rows - divide(ordered_sum(rows), rows.shape[-1])[..., None])

    def through_prepare(self, rows: Array, slopes: Array) -> Array:
        return super().through_prepare(rows - rows[..., :1], slopes)  # the slopes already sum to 0


class Haversine(Metric):
    name, geometry, on_unit_sphere, embedded_width, ignores_zeros = "haversine", "euclidean", True, 3, False
    largest, unit = 64.0, " radians"  # differences of larger angles round by more than the screens allow for

    def check_width(self, n_features: int) -> None:
        if n_features != 2:
            raise ValueError(
                f"The haversine metric takes 2 features, latitude and longitude in radians, not {n_features}."
            )

    def embed(self, rows: Array) -> Array:
        xp, rows = namespace(rows), self.prepare(rows)
        latitude, longitude = rows[:, 0], rows[:, 1]
        ring = xp.cos(latitude)
        return xp.stack([ring * xp.cos(longitude), ring * xp.sin(longitude), xp.sin(latitude)], axis=1)

    def between(self, a: Array, b: Array) -> Array:
        xp = namespace(a)
        north, east = xp.sin((a[..., 0] - b[..., 0]) * 0.5), xp.sin((a[..., 1] - b[..., 1]) * 0.5)
        haversine = north * north + xp.cos(a[..., 0]) * xp.cos(b[..., 0]) * (east * east)
        return 2.0 * xp.asin(sqrt(xp.where(haversine > 1, 1.0, xp.where(haversine < 0, 0.0, haversine))))

    def slopes(self, a: Array, b: Array) -> tuple[Array, Array]:
        xp, distance = namespace(a), self.between(a, b)
        apart, rings = a - b, (xp.cos(a[..., 0]), xp.cos(b[..., 0]))
        north, east = xp.sin(apart[..., 0]), rings[0] * rings[1] * xp.sin(apart[..., 1])
        spread = 2 * xp.sin(apart[..., 1] * 0.5) ** 2
        by_a = xp.stack([north - xp.sin(a[..., 0]) * rings[1] * spread, east], axis=-1)
        by_b = xp.stack([-north - xp.sin(b[..., 0]) * rings[0] * spread, -east], axis=-1)
        sine = xp.where(distance < math.pi, xp.sin(distance), 0.0)[..., None]
        return ratio(by_a, sine), ratio(by_b, sine)

    def to_score(self, distance: Array) -> Array:
        xp = namespace(distance)
        return 2 * xp.sin(xp.where(distance < math.pi, distance, math.pi) / 2) ** 2


class InnerProduct(Metric):
    name, geometry, largest, largest_first = "inner_product", "dot", _LARGEST_SQUARED, True

    def between(self, a: Array, b: Array) -> Array:
        return -ordered_sum(a * b)

    def slopes(self, a: Array, b: Array) -> tuple[Array, Array]:
        return -b, -a


class Manhattan(Metric):
    name, aliases, geometry = "manhattan", ("l1", "cityblock"), "manhattan"

    def between(self, a: Array, b: Array) -> Array:
        return ordered_sum(abs(a - b))

    def slopes(self, a: Array, b: Array) -> tuple[Array, Array]:
        signs = namespace(a).sign(a - b)
        return signs, -signs


class Chebyshev(Metric):
    name, aliases, geometry = "chebyshev", ("infinity",), "chebyshev"

    def between(self, a: Array, b: Array) -> Array:
        return namespace(a).max(abs(a - b), axis=-1)

    def slopes(self, a: Array, b: Array) -> tuple[Array, Array]:
        """Features that tie for the largest difference share the derivative."""
        xp, largest = namespace(a), cast(abs(a - b) == self.between(a, b)[..., None], "float64")
        shares = xp.sign(a - b) * largest / xp.sum(largest, axis=-1, keepdims=True)
        return shares, -shares


@dataclass(frozen=True)
class Minkowski(Metric):
    name, aliases, is_above_chebyshev = "minkowski", ("p",), True
    p: float = 2.0

    @classmethod
    def with_power(cls, p: float | None) -> Metric:
        if p is None or not p > 0:
            raise ValueError(f"The minkowski metric needs p above 0, not {p!r}.")
        return {1: Manhattan(), 2: Euclidean(), math.inf: Chebyshev()}.get(p) or cls(float(p))

    @property
    def effective_parameters(self) -> dict[str, float | None]:
        return {"p": self.p, "w": None}

    def _power(self, x: Array) -> Array:
        """By repeated squaring for a whole p: that is exact on small integers, so their ties stay ties."""
        if not is_whole_power(self.p):
            return x**self.p
        result = x
        for bit in f"{int(self.p):b}"[1:]:
            result = result * result * x if bit == "1" else result * result
        return result

    def between(self, a: Array, b: Array) -> Array:
        xp, root, sizes = namespace(a), 1 / self.p, abs(a - b)
        total, largest = ordered_sum(self._power(sizes)), xp.max(sizes, axis=-1)
        safe = ((total > SMALLEST_SUM) & (total < LARGEST_SUM)) | (largest == 0)
        if xp.all(safe):
            return total**root
        rescaled = ordered_sum(self._power(divide(sizes, xp.where(safe, 1.0, largest)[..., None])))
        return xp.where(safe, total**root, rescaled**root * largest)

    def slopes(self, a: Array, b: Array) -> tuple[Array, Array]:
        xp, shares = namespace(a), ratio(abs(a - b), self.between(a, b)[..., None])
        sizes = xp.where(shares > 0, xp.where(shares > 0, shares, 1.0) ** (self.p - 1), 0.0)
        towards = xp.sign(a - b) * sizes
        return towards, -towards


def is_whole_power(p: float) -> bool:
    return p.is_integer() and p <= LARGEST_WHOLE_POWER


class Hamming(Metric):
    name, largest, ignores_zeros = "hamming", math.inf, False

    def between(self, a: Array, b: Array) -> Array:
        return divide(cast(namespace(a).count_nonzero(a != b, axis=-1), "float64"), a.shape[-1])


@dataclass(frozen=True)
class Function(Metric):
    name, largest, ignores_zeros, runs_in_python = "callable", math.inf, False, True
    function: MetricFunction

    @property
    def saved_as(self) -> MetricFunction:
        return self.function

    def between(self, a: Array, b: Array) -> Array:
        pairs = zip(*np.broadcast_arrays(to_host(a), to_host(b)), strict=True)
        found = np.array([list(map(self.function, *pair)) for pair in pairs], np.float64)
        if np.isnan(found).any():
            raise ValueError("The metric function returned NaN.")
        return move(found, a)


_KINDS = (
    *(Euclidean, SquaredEuclidean, Cosine, Correlation, Haversine, InnerProduct),
    *(Manhattan, Chebyshev, Minkowski, Hamming),
)
_BY_NAME: dict[str, type[Metric]] = {name: kind for kind in _KINDS for name in (kind.name, *kind.aliases)}
NAMES = sorted(_BY_NAME)
