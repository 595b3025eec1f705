"""The types of the public signatures.

A result has the array type of its input. So most methods have two overloads: `Like[Kind]` gives `Kind`, and
anything else gives `Host`, which promises no dtype or shape.
"""

from collections.abc import Callable, Iterable
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Literal,
    ParamSpec,
    Protocol,
    TypeAlias,
    TypeVar,
    cast,
    overload,
)

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:  # typing's own TypeVar takes a default from Python 3.13 on
    import typing_extensions

    Kind = typing_extensions.TypeVar("Kind", default=Any)
else:
    Kind = TypeVar("Kind")
T = TypeVar("T")
_Plain = TypeVar("_Plain", covariant=True)
_Rest = ParamSpec("_Rest")

Host: TypeAlias = NDArray[Any]
# With Any, since it is None where it is switched off, and callers know whether it is.
Statistic: TypeAlias = NDArray[np.float64] | Any

Norm: TypeAlias = Literal["l1", "l2", "max"]
Algorithm: TypeAlias = Literal["auto", "ball_tree", "kd_tree", "brute"]
GraphMode: TypeAlias = Literal["connectivity", "distance"]
WeightsName: TypeAlias = Literal["uniform", "distance", "softmax"]
Weights: TypeAlias = WeightsName | Callable[[Any], Any] | None
MetricChoice: TypeAlias = str | Callable[..., Any]  # each metric lists its own names
ScalerName: TypeAlias = Literal["standard", "minmax", "maxabs", "robust", "normalizer", "quantile", "power"]
OneOrMore: TypeAlias = T | Iterable[T]


class _Transformer(Protocol):
    def transform(self, X: Any, /) -> Any: ...


ScalerChoice: TypeAlias = ScalerName | _Transformer | None


# Each library is known by a method, since it may not be installed. What the method returns is the library's
# plain array, even for a subclass such as torch's Parameter.
class _Torch(Protocol[_Plain]):
    def detach(self) -> _Plain: ...


class _Jax(Protocol[_Plain]):
    def block_until_ready(self) -> _Plain: ...


class _Dask(Protocol[_Plain]):
    def persist(self) -> _Plain: ...


class _Sparse(Protocol):
    """Its results are sparse or dense, according to the method, so it leaves `Kind` at its default."""

    def tocsr(self) -> Any: ...


Like: TypeAlias = _Torch[Kind] | _Jax[Kind] | _Dask[Kind] | _Sparse


class _KeepsKind(Protocol[_Rest]):
    @overload
    def __call__(self, X: Like[Kind], *args: _Rest.args, **kwargs: _Rest.kwargs) -> Kind: ...
    @overload
    def __call__(self, X: Any, *args: _Rest.args, **kwargs: _Rest.kwargs) -> Host: ...


def keeps_kind(function: Callable[Concatenate[Any, _Rest], Any]) -> _KeepsKind[_Rest]:
    """Gives a function of X the two overloads. It does nothing when the program runs."""
    return cast(_KeepsKind[_Rest], function)
