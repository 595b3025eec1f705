"""The scalers for skewed data in one call. Like those of `functions.py`, they fit on what they get."""

from typing import Any

from .._arrays.core import Array
from .._types import keeps_kind
from .functions import _scale
from .power import Method, PowerTransformer
from .quantile import USUAL_QUANTILES, Distribution, QuantileTransformer, Seed


@keeps_kind
def quantile_transform(
    X: Any,
    *,
    axis: int = 0,
    n_quantiles: int = USUAL_QUANTILES,
    output_distribution: Distribution = "uniform",
    ignore_implicit_zeros: bool = False,
    subsample: int | None = 100_000,
    random_state: Seed = None,
    copy: bool = True,
    feature_axis: int | None = None,
    dtype: Any = None,
) -> Array:
    """`QuantileTransformer` on each column, or with axis=1 on each row.

    >>> quantile_transform([3.0, 1000.0, 5.0]).tolist()
    [0.0, 1.0, 0.5]

    Returns
    -------
    result
    """
    scaler = QuantileTransformer(
        n_quantiles=n_quantiles,
        output_distribution=output_distribution,
        ignore_implicit_zeros=ignore_implicit_zeros,
        subsample=subsample,
        random_state=random_state,
        copy=copy,
        dtype=dtype,
    )
    return _scale(scaler, X, axis, feature_axis)


@keeps_kind
def power_transform(
    X: Any,
    method: Method = "yeo-johnson",
    *,
    standardize: bool = True,
    copy: bool = True,
    feature_axis: int | None = None,
    dtype: Any = None,
) -> Array:
    """`PowerTransformer` on each column.

    Returns
    -------
    result
    """
    return _scale(
        PowerTransformer(method, standardize=standardize, copy=copy, dtype=dtype), X, 0, feature_axis
    )
