"""The scalers for skewed data in one call. Like those of `functions.py`, they fit on what they get."""

from typing import Any

from .._arrays.core import Array, is_traced
from .._types import keeps_kind
from .curved import CurvedScaler
from .functions import _scale
from .power import Method, PowerTransformer
from .quantile import USUAL_QUANTILES, Distribution, QuantileTransformer, Seed


def _transform(scaler: CurvedScaler, X: Any, axis: int, feature_axis: int | None) -> Array:
    if is_traced(X):
        raise TypeError(
            f"A {scaler._title}'s fit has no gradient and cannot be traced. Fit one first: its transform "
            "has a gradient, and so has the layer from gpuscale.torch.as_module."
        )
    return _scale(scaler, X, axis, feature_axis)  # type: ignore[arg-type]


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
    return _transform(scaler, X, axis, feature_axis)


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
    return _transform(
        PowerTransformer(method, standardize=standardize, copy=copy, dtype=dtype), X, 0, feature_axis
    )
