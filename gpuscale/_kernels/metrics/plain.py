"""The metrics that need nothing but the two rows, and that the screens score directly."""

import math
from dataclasses import dataclass

from ..._arrays.core import Array, cast, namespace
from ..._arrays.functions import divide, ordered_sum, sqrt
from .base import LARGEST_SQUARED, Metric, ratio, squared_distance

SMALLEST_SUM, LARGEST_SUM = 1e-280, 1e300  # a sum of powers outside these has lost digits, or overflowed
LARGEST_WHOLE_POWER = 1024
_SMALLEST_SQUARED = 1e-100  # differences far below this still have squares in the normal range


class Norm(Metric):
    """The p-norm of the difference, for some p. Its features may be given weights, `w`."""

    key = "w"

    def _with_array(self, value: object) -> Metric:
        from .weighted import weighted  # which builds on the classes here

        return weighted(self, value)


class Euclidean(Norm):
    name, aliases, geometry, largest = "euclidean", ("l2",), "euclidean", LARGEST_SQUARED
    has_plain_score = True

    def for_magnitude(self, largest: float) -> Metric:
        """Minkowski's formula rescales a pair whose squares would overflow or vanish."""
        return Minkowski(2.0) if largest > self.largest or 0 < largest < _SMALLEST_SQUARED else self

    def between(self, a: Array, b: Array) -> Array:
        return sqrt(squared_distance(a, b))

    def radial_slope(self, squares: Array) -> Array:
        return ratio(1.0, sqrt(squares))

    def to_score(self, distance: Array) -> Array:
        return distance * distance / 2

    def from_score(self, score: Array) -> Array:
        return sqrt(2 * score)


class SquaredEuclidean(Metric):
    name, geometry, largest = "sqeuclidean", "euclidean", LARGEST_SQUARED
    has_plain_score = True

    def between(self, a: Array, b: Array) -> Array:
        return squared_distance(a, b)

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
        return xp.where(
            product > 0.5, squared_distance(a, b) * 0.5, 1.0 - xp.where(product < -1, -1.0, product)
        )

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
    name, geometry, largest, largest_first = "inner_product", "dot", LARGEST_SQUARED, True

    def between(self, a: Array, b: Array) -> Array:
        return -ordered_sum(a * b)

    def slopes(self, a: Array, b: Array) -> tuple[Array, Array]:
        return -b, -a


class Manhattan(Norm):
    name, aliases, geometry = "manhattan", ("l1", "cityblock"), "manhattan"

    def between(self, a: Array, b: Array) -> Array:
        return ordered_sum(abs(a - b))

    def slopes(self, a: Array, b: Array) -> tuple[Array, Array]:
        signs = namespace(a).sign(a - b)
        return signs, -signs


class Chebyshev(Norm):
    name, aliases, geometry = "chebyshev", ("infinity",), "chebyshev"

    def between(self, a: Array, b: Array) -> Array:
        return namespace(a).max(abs(a - b), axis=-1)

    def slopes(self, a: Array, b: Array) -> tuple[Array, Array]:
        """Features that tie for the largest difference share the derivative."""
        xp, largest = namespace(a), cast(abs(a - b) == self.between(a, b)[..., None], "float64")
        shares = xp.sign(a - b) * largest / xp.sum(largest, axis=-1, keepdims=True)
        return shares, -shares


@dataclass(frozen=True)
class Minkowski(Norm):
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

    def raised(self, x: Array) -> Array:
        """By repeated squaring for a whole p: that is exact on small integers, so their ties stay ties."""
        if not is_whole_power(self.p):
            return x**self.p
        result = x
        for bit in f"{int(self.p):b}"[1:]:
            result = result * result * x if bit == "1" else result * result
        return result

    def between(self, a: Array, b: Array) -> Array:
        xp, root, sizes = namespace(a), 1 / self.p, abs(a - b)
        total, largest = ordered_sum(self.raised(sizes)), xp.max(sizes, axis=-1)
        safe = ((total > SMALLEST_SUM) & (total < LARGEST_SUM)) | (largest == 0)
        if xp.all(safe):
            return total**root
        rescaled = ordered_sum(self.raised(divide(sizes, xp.where(safe, 1.0, largest)[..., None])))
        return xp.where(safe, total**root, rescaled**root * largest)

    def slopes(self, a: Array, b: Array) -> tuple[Array, Array]:
        xp, shares = namespace(a), ratio(abs(a - b), self.between(a, b)[..., None])
        sizes = xp.where(shares > 0, xp.where(shares > 0, shares, 1.0) ** (self.p - 1), 0.0)
        towards = xp.sign(a - b) * sizes
        return towards, -towards


def is_whole_power(p: float) -> bool:
    return p.is_integer() and p <= LARGEST_WHOLE_POWER
