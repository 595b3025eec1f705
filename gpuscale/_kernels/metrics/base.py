"""What a metric states: its formula, limits, sign and parameters, and what a screen may assume about it.

The formulas define the results: they work in float64, by direct differences, and sum in one fixed order.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, ClassVar, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..._arrays.core import Array, cast, namespace
from ..._arrays.functions import ordered_sum
from ..._arrays.transfer import move, to_host

if TYPE_CHECKING:
    from .weighted import Whitening

# What a screen scores on embedded rows: half the squared distance, minus the dot product, or the
# Manhattan or Chebyshev distance.
Geometry: TypeAlias = Literal["euclidean", "dot", "manhattan", "chebyshev"]
MetricFunction: TypeAlias = Callable[[NDArray[np.float64], NDArray[np.float64]], float]
Parameters: TypeAlias = Mapping[str, object]

LARGEST_SQUARED = 1e150  # the sum of such squares is still finite
KINDS: dict[str, type["Metric"]] = {}  # by each name that users may ask for


@dataclass(frozen=True)
class Metric:
    """A distance, smallest first."""

    name: ClassVar[str]  # in saved files, and in the kernel families' lists
    aliases: ClassVar[tuple[str, ...]] = ()
    key: ClassVar[str] = ""  # in `metric_params`, of the array that it may take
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
    bytes_each: ClassVar[int] = 24  # of the budget, for the temporaries of each feature of a pair
    takes_nan: ClassVar[bool] = False  # for a missing value. `between` then gives NaN where it has no answer.

    def __init_subclass__(cls, listed: bool = True) -> None:
        """Defining a class with a name is all that it takes to offer a metric."""
        if listed and "name" in vars(cls):
            KINDS.update(dict.fromkeys((cls.name, *cls.aliases), cls))

    @property
    def p(self) -> float:
        return 2.0

    @property
    def saved_as(self) -> str | MetricFunction:
        return self.name

    @property
    def parameters(self) -> dict[str, NDArray[np.float64]]:
        """The arrays that `with_parameters` takes to make this metric from its `saved_as` and `p`."""
        return {}

    @property
    def whitening(self) -> "Whitening | None":
        """A linear map of the rows under which this metric is a plain one, if there is such a map."""
        return None

    @property
    def effective_parameters(self) -> dict[str, float | None]:
        """What scikit-learn adds to `effective_metric_params_`."""
        return {}

    @staticmethod
    def named(metric: str | MetricFunction, p: float | None = 2.0) -> "Metric":
        if callable(metric):
            return Function(metric)
        if not isinstance(metric, str) or metric not in KINDS:
            raise ValueError(f"Unknown metric {metric!r}. Choose {', '.join(sorted(KINDS))}, or a function.")
        return KINDS[metric].with_power(p)

    @classmethod
    def with_power(cls, p: float | None) -> "Metric":
        return cls()

    def with_parameters(self, given: Parameters | None) -> "Metric":
        """This metric with a user's `metric_params`. One that is None counts as left out."""
        arrays = {key: value for key, value in (given or {}).items() if value is not None}
        if unknown := [key for key in arrays if key != self.key]:
            raise ValueError(f"metric_params {unknown} are not supported for {self.name!r}.")
        return self._with_array(arrays[self.key]) if arrays else self

    def _with_array(self, value: object) -> "Metric":
        raise NotImplementedError

    def for_own_rows(self, rows: Callable[[], NDArray[np.generic]]) -> "Metric":
        """This metric, with any parameter that it still needs estimated from the rows."""
        return self

    def work_each(self, n_features: int) -> int:
        """The operations that each feature of a pair takes, if a plain metric takes 1."""
        return 1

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
        if (factor := self.radial_slope(squared_distance(a, b))) is None:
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


def squared_distance(a: Array, b: Array) -> Array:
    differences = a - b
    return ordered_sum(differences * differences)


def ratio(x: Array | float, divisor: Array) -> Array:
    """x / divisor where the divisor is positive, and 0 elsewhere."""
    xp = namespace(divisor)
    return x / xp.where(divisor > 0, divisor, xp.inf)


@dataclass(frozen=True)
class Function(Metric, listed=False):
    name, largest, ignores_zeros, runs_in_python = "callable", math.inf, False, True
    function: MetricFunction

    @property
    def saved_as(self) -> MetricFunction:
        return self.function

    def with_parameters(self, given: Parameters | None) -> Metric:
        return Function(partial(self.function, **given)) if given else self

    def between(self, a: Array, b: Array) -> Array:
        pairs = zip(*np.broadcast_arrays(to_host(a), to_host(b)), strict=True)
        found = np.array([list(map(self.function, *pair)) for pair in pairs], np.float64)
        if np.isnan(found).any():
            raise ValueError("The metric function returned NaN.")
        return move(found, a)
