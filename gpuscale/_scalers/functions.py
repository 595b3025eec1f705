"""Scaling in one call. These fit on what they are given, so use a scaler when there is a test set."""

from typing import Any, Literal, TypedDict, Unpack, overload

import numpy as np

from .._arrays.core import Array, is_traced
from .._data import Dense, Storage, read_data
from .._inputs import check_not_empty, wrong_dimensions
from .._ops import summaries
from .._ops.scaling import trace_fitted
from .._types import Host, Kind, Like, Norm, keeps_kind
from .affine import AffineScaler
from .maxabs import MaxAbsScaler
from .minmax import MinMaxScaler
from .normalizer import Normalizer
from .prepared import PreparedScaler
from .robust import RobustScaler
from .standard import StandardScaler
from .tensors import is_plain


def _feature_axis(data: Storage, axis: int, feature_axis: int | None, of_matrix: int) -> int:
    """scikit-learn's `axis` speaks of a matrix. `feature_axis`, if given, takes its place for any array."""
    if feature_axis is not None:
        return feature_axis
    if axis not in (0, 1):
        raise ValueError(f"The 'axis' parameter must be 0 or 1, not {axis!r}.")
    if len(data.shape) != 2:
        raise wrong_dimensions(data)
    return of_matrix


def _scale(scaler: PreparedScaler, X: Any, axis: int, feature_axis: int | None) -> Array:
    traced = type(X) is not np.ndarray and is_traced(X)
    data = Dense(X) if traced else scaler._read(X)
    is_vector = len(data.shape) == 1 and axis == 0
    if is_vector:
        data, feature_axis = data.as_matrix((slice(None), None)), None
    scaler.feature_axis = _feature_axis(data, axis, feature_axis, 1 - axis)
    scaler._check_parameters()
    if traced:
        scaled = _scale_traced(scaler, data)
    else:
        scaler._learn(X, data)
        scaled = scaler._fix()._map(data.held, False, None, None)
    return scaled[:, 0] if is_vector else scaled


def _scale_traced(scaler: PreparedScaler, data: Storage) -> Array:
    """With its true gradient: that of a constant fit would be another function's."""
    if not isinstance(scaler, AffineScaler):
        raise TypeError(
            f"A {scaler._title}'s fit has no gradient and cannot be traced. Fit one first: its transform "
            "has a gradient, and so has the layer from gpuscale.torch.as_module."
        )
    X, axis = data.held, scaler._axis(data)
    check_not_empty(data, axis, scaler._title)
    if is_plain(X):  # its values can be seen, so infinity is refused as usual
        scaler._measure(X, scaler._read(X.detach()))
    return trace_fitted(X, axis, scaler._output_dtype(data, False, None), scaler._recipe_of)


@keeps_kind
def scale(
    X: Any,
    *,
    axis: int = 0,
    with_mean: bool = True,
    with_std: bool = True,
    copy: bool = True,
    ddof: float = 0,
    feature_axis: int | None = None,
    dtype: Any = None,
) -> Array:
    """`StandardScaler` on each column, or with axis=1 on each row.

    >>> scale([1.0, 3.0]).tolist()
    [-1.0, 1.0]

    Returns
    -------
    result
    """
    scaler = StandardScaler(with_mean=with_mean, with_std=with_std, copy=copy, ddof=ddof, dtype=dtype)
    return _scale(scaler, X, axis, feature_axis)


@keeps_kind
def minmax_scale(
    X: Any,
    feature_range: tuple[float, float] = (0, 1),
    *,
    axis: int = 0,
    copy: bool = True,
    feature_axis: int | None = None,
    dtype: Any = None,
) -> Array:
    """`MinMaxScaler` on each column, or with axis=1 on each row.

    Returns
    -------
    result
    """
    return _scale(MinMaxScaler(feature_range, copy=copy, dtype=dtype), X, axis, feature_axis)


@keeps_kind
def maxabs_scale(
    X: Any, *, axis: int = 0, copy: bool = True, feature_axis: int | None = None, dtype: Any = None
) -> Array:
    """`MaxAbsScaler` on each column, or with axis=1 on each row.

    Returns
    -------
    result
    """
    return _scale(MaxAbsScaler(copy=copy, dtype=dtype), X, axis, feature_axis)


@keeps_kind
def robust_scale(
    X: Any,
    *,
    axis: int = 0,
    with_centering: bool = True,
    with_scaling: bool = True,
    quantile_range: tuple[float, float] = (25.0, 75.0),
    copy: bool = True,
    unit_variance: bool = False,
    feature_axis: int | None = None,
    dtype: Any = None,
) -> Array:
    """`RobustScaler` on each column, or with axis=1 on each row.

    Returns
    -------
    result
    """
    scaler = RobustScaler(
        with_centering=with_centering,
        with_scaling=with_scaling,
        quantile_range=quantile_range,
        copy=copy,
        unit_variance=unit_variance,
        dtype=dtype,
    )
    return _scale(scaler, X, axis, feature_axis)


class _NormalizeOptions(TypedDict, total=False):
    axis: int
    copy: bool
    feature_axis: int | None
    dtype: Any


@overload
def normalize(
    X: Like[Kind],
    norm: Norm = "l2",
    *,
    return_norm: Literal[False] = False,
    **options: Unpack[_NormalizeOptions],
) -> Kind: ...
@overload
def normalize(
    X: Any, norm: Norm = "l2", *, return_norm: Literal[False] = False, **options: Unpack[_NormalizeOptions]
) -> Host: ...
@overload
def normalize(
    X: Like[Kind], norm: Norm = "l2", *, return_norm: Literal[True], **options: Unpack[_NormalizeOptions]
) -> tuple[Kind, Kind]: ...
@overload
def normalize(
    X: Any, norm: Norm = "l2", *, return_norm: Literal[True], **options: Unpack[_NormalizeOptions]
) -> tuple[Host, Host]: ...
@overload
def normalize(
    X: Any, norm: Norm = "l2", *, return_norm: bool, **options: Unpack[_NormalizeOptions]
) -> Any: ...
def normalize(
    X: Any,
    norm: Norm = "l2",
    *,
    axis: int = 1,
    copy: bool = True,
    return_norm: bool = False,
    feature_axis: int | None = None,
    dtype: Any = None,
) -> Any:
    """`Normalizer` on each row, or with axis=0 on each column.

    Parameters
    ----------
    return_norm : bool
        For a matrix, also return what each row or column was divided by: its norm, or 1 where that is 0.

    Returns
    -------
    array of the shape of X, or with `return_norm` that and a vector
        In the array type and on the device of X.
    """
    data = Dense(X) if is_traced(X) else read_data(X)
    normalizer = Normalizer(
        norm, copy=copy, feature_axis=_feature_axis(data, axis, feature_axis, axis), dtype=dtype
    )
    if not return_norm:
        return normalizer._map(data.held, False, None, None)
    if len(data.shape) != 2:
        raise wrong_dimensions(data)
    normalizer._check_parameters()
    divisors = summaries.divisors(data, norm, normalizer._axis(data))  # before copy=False overwrites the data
    return normalizer._map(data.held, False, None, None), divisors
