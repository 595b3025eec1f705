"""Metrics with an array of parameters: seuclidean's V, mahalanobis's VI and minkowski's w.

Each is a plain metric after a linear map of the rows, called whitening. That map rounds, so it only serves to
screen. The formulas here work on the values as given.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._arrays.core import Array, is_array, is_traced, namespace
from ..._arrays.functions import divide, ordered_sum, sqrt
from ..._arrays.transfer import Replicated, to_host
from ..contracts import float64_error
from .base import Metric, ratio
from .plain import LARGEST_SUM, SMALLEST_SUM, Chebyshev, Euclidean, Manhattan, Minkowski

_LARGEST_WEIGHT = 1e90  # times the square of the largest value, and summed, it is still finite
# An inverse taken in float32 has eigenvalues this far below 0, beside its largest, where they should be 0.
_NEARLY_ZERO = 1e-4
_NOISE = 1e-20  # of VI's largest entry: a pseudo-inverse leaves less than this for a constant feature


class Whitening(NamedTuple):
    """With u = (a - b) * scales, the metric is the `plain` length of u, or of u @ rotation."""

    plain: Metric
    scales: NDArray[np.float64]
    rotation: NDArray[np.float64] | None = None
    excess: float = 0.0  # that length's square is above the metric's by at most this share of |u|^2
    stretch: float = 1.0  # |u| is at most this many times the metric. It is infinite if VI is singular.


@dataclass(frozen=True)
class Weighted(Metric):
    largest, ignores_zeros, bytes_each = 1e100, False, 56
    n_axes: ClassVar[int] = 1
    held: Replicated | None = None

    @property
    def array(self) -> NDArray[np.float64]:
        return self._beside(np.empty(0))

    def _beside(self, like: Array) -> Array:
        if self.held is None:
            raise ValueError(f"The {self.name} metric needs the parameter {self.key!r}, in metric_params.")
        return self.held.like(like)

    @property
    def parameters(self) -> dict[str, NDArray[np.float64]]:
        return {} if self.held is None else {self.key: self.array}

    def _with_array(self, value: object) -> Metric:
        if is_traced(value):
            raise TypeError(f"{self.key} must be a constant: no gradient reaches it. Scale the rows instead.")
        array = np.array(to_host(value) if is_array(value) else value)
        if array.dtype.kind in "cmMUS" or array.ndim != self.n_axes or len(set(array.shape)) > 1:
            kind = "a vector" if self.n_axes == 1 else "a square matrix"
            raise ValueError(f"{self.key} must be {kind} of real numbers, not {array.dtype} {array.shape}.")
        array = np.ascontiguousarray(array, np.float64)
        if not (array.size and np.isfinite(array).all()):
            raise ValueError(f"{self.key} is empty, or contains NaN or infinity.")
        metric = replace(self, held=Replicated(array))
        metric._check_array()
        return metric

    def _check_array(self) -> None:
        raise NotImplementedError

    def check_width(self, n_features: int) -> None:
        if len(self.array) != n_features:
            raise ValueError(f"{self.key} has shape {self.array.shape}, but X has {n_features} features.")


class StandardisedEuclidean(Weighted):
    """V holds each feature's variance."""

    name, key = "seuclidean", "V"

    def _check_array(self) -> None:
        if self.array.min() < 1 / _LARGEST_WEIGHT:
            raise ValueError(
                f"V must be at least {1 / _LARGEST_WEIGHT:g}, but is {self.array.min():g} for column "
                f"{self.array.argmin()}. Drop a constant column, or give it a variance of 1."
            )

    def for_own_rows(self, rows: Callable[[], NDArray[np.generic]]) -> Metric:
        return self if self.held else self._with_array(rows().astype(np.float64).var(axis=0, ddof=1))

    @property
    def whitening(self) -> Whitening:
        return Whitening(Euclidean(), 1 / np.sqrt(self.array))

    def between(self, a: Array, b: Array) -> Array:
        differences = a - b
        return sqrt(ordered_sum(divide(differences * differences, self._beside(a))))

    def slopes(self, a: Array, b: Array) -> tuple[Array, Array]:
        towards = ratio((a - b) / self._beside(a), self.between(a, b)[..., None])
        return towards, -towards


class Mahalanobis(Weighted):
    """VI is the inverse of the covariance. It may be singular, as a pseudo-inverse is."""

    name, key, n_axes = "mahalanobis", "VI", 2

    def _check_array(self) -> None:
        if abs(self.array).max() > _LARGEST_WEIGHT:
            raise ValueError(f"VI contains a value beyond {_LARGEST_WEIGHT:g}.")
        _ = self.whitening  # working it out refuses a matrix that gives no distance

    def for_own_rows(self, rows: Callable[[], NDArray[np.generic]]) -> Metric:
        if self.held:
            return self
        return self._with_array(np.linalg.inv(np.atleast_2d(np.cov(rows().astype(np.float64).T))))

    def work_each(self, n_features: int) -> int:
        return n_features

    @cached_property
    def whitening(self) -> Whitening:
        """A square root of VI. Its error is measured, so nothing rests on the solver's accuracy."""
        # With ones on the diagonal, the features' units have no say in the bounds.
        scales = np.sqrt(np.maximum(np.diag(self.array), _NOISE * abs(self.array).max()))
        unit = ratio(ratio(self.array, scales), scales[:, None])
        symmetric = (unit + unit.T) / 2
        eigenvalues, vectors = np.linalg.eigh(symmetric)
        if not eigenvalues[0] >= -_NEARLY_ZERO * eigenvalues[-1]:
            raise ValueError("VI must be positive semi-definite. For a singular covariance, use pinv.")
        rotation = vectors * np.sqrt(np.maximum(eigenvalues, 0.0))
        # The second term covers the rounding of the first, and of the formula in `between`.
        rounding = float64_error(len(unit)) * float(np.linalg.norm(unit) + np.sum(rotation * rotation))
        excess = float(np.linalg.norm(symmetric - rotation @ rotation.T)) + rounding
        least = float(eigenvalues[0]) - 2 * excess
        return Whitening(Euclidean(), scales, rotation, excess, least**-0.5 if least > 0 else math.inf)

    def between(self, a: Array, b: Array) -> Array:
        xp, differences, matrix = namespace(a), a - b, self._beside(a)
        turned = differences[..., :1] * matrix[0, :]
        for feature in range(1, a.shape[-1]):  # a matrix product would round differently in each library
            turned = turned + differences[..., feature : feature + 1] * matrix[feature, :]
        squares = ordered_sum(differences * turned)
        return sqrt(xp.where(squares > 0, squares, 0.0))

    def slopes(self, a: Array, b: Array) -> tuple[Array, Array]:
        matrix = self._beside(a)
        towards = ratio((a - b) @ ((matrix + matrix.T) / 2), self.between(a, b)[..., None])
        return towards, -towards


@dataclass(frozen=True)
class WeightedMinkowski(Weighted, listed=False):
    """The p-th root of the sum of w * |a - b|^p. `Norm` makes one when it is given w."""

    name, key = "weighted minkowski", "w"
    p: float = 2.0

    @property
    def saved_as(self) -> str:
        return Minkowski.name

    @property
    def effective_parameters(self) -> dict[str, float | None]:
        return {"p": self.p}

    def _check_array(self) -> None:
        if self.array.min() < 0 or self.array.max() > _LARGEST_WEIGHT:
            raise ValueError(f"w cannot contain negative weights, or any beyond {_LARGEST_WEIGHT:g}.")

    @cached_property
    def _scales(self) -> Replicated:
        return Replicated(np.where(self.array > 0, self.array ** (1 / self.p), 0.0))

    @property
    def whitening(self) -> Whitening | None:
        """The bound on its rounding needs the triangle inequality, which fails for p below 1."""
        return Whitening(Minkowski.with_power(self.p), self._scales.array) if self.p >= 1 else None

    def between(self, a: Array, b: Array) -> Array:
        xp, weights, plain = namespace(a), self._beside(a), Minkowski(self.p)
        sizes = xp.where(weights > 0, abs(a - b), 0.0)
        total = ordered_sum(plain.raised(sizes) * weights)
        safe = (total > SMALLEST_SUM * _LARGEST_WEIGHT) & (total < LARGEST_SUM)
        if xp.all(safe):
            return total ** (1 / self.p)
        rescaled = plain.between(sizes * self._scales.like(a), xp.zeros_like(weights))
        return xp.where(safe, total ** (1 / self.p), rescaled)

    def slopes(self, a: Array, b: Array) -> tuple[Array, Array]:
        scales = self._scales.like(a)
        whitened = (a - b) * scales
        towards = Minkowski.with_power(self.p).slopes(whitened, namespace(a).zeros_like(scales))[0] * scales
        return towards, -towards


class WeightedEuclidean(WeightedMinkowski, listed=False):
    name = "weighted euclidean"

    def between(self, a: Array, b: Array) -> Array:
        differences = a - b
        return sqrt(ordered_sum(differences * differences * self._beside(a)))


class WeightedManhattan(WeightedMinkowski, listed=False):
    name = "weighted manhattan"

    def between(self, a: Array, b: Array) -> Array:
        return ordered_sum(abs(a - b) * self._beside(a))


class WeightedChebyshev(WeightedMinkowski, listed=False):
    """The limit for a large p, in which a weight only says whether its feature counts."""

    name = "weighted chebyshev"

    def between(self, a: Array, b: Array) -> Array:
        return namespace(a).max(abs(a - b) * self._scales.like(a), axis=-1)


def weighted(norm: Metric, w: object) -> Metric:
    """The norm, with a weight for each feature."""
    forms: dict[Metric, Metric] = {
        Manhattan(): WeightedManhattan(p=1.0),
        Euclidean(): WeightedEuclidean(p=2.0),
        Chebyshev(): WeightedChebyshev(p=math.inf),
    }
    return forms.get(norm, WeightedMinkowski(p=norm.p)).with_parameters({"w": w})
