"""Each feature's statistics, before and after scaling."""

from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from .._arrays.core import Array
from .._data import read_data
from .._inputs import feature_labels
from .._ops.summaries import exact_quantiles, share_outside
from .._scalers.minmax import MinMaxScaler
from .._scalers.names import fresh_scaler
from .._types import ScalerChoice
from .table import SQUEEZED_BELOW, Description


class _Ranges(MinMaxScaler):
    """It only measures, so it takes sparse matrices too."""

    @property
    def _title(self) -> str:
        return "describe"

    def _sparse_refusal(self) -> None:
        return None


def describe(X: Any, scaler: ScalerChoice = None, new: Any = None) -> Description:
    """A table with a row for each feature. It is computed where X lies, and NaN counts as missing.

    >>> from sklearn.datasets import load_wine
    >>> table = describe(load_wine().data, "standard")
    >>> round(float(table["distance_share"][-1]), 3), round(float(table["scaled_distance_share"][-1]), 3)
    (0.998, 0.077)

    Parameters
    ----------
    scaler : name, instance or None
        Adds the columns `scaled_*`. A fitted scaler is used as it is; otherwise a copy is fitted on X.
        The names are "standard", "minmax", "maxabs", "robust", "normalizer", "quantile" and "power".
    new : array or None
        Adds `new_outside`: the share of its values outside the range of X, or of a fitted MinMaxScaler.

    Returns
    -------
    Description
        It prints as a table. Index it by a column's name, or call `to_pandas` or `to_polars`.
    """
    scaler = _fitted(scaler, X)
    ranges = _Ranges(feature_axis=getattr(scaler, "feature_axis", -1))
    columns = _statistics(ranges, X)
    if scaler is not None:
        scaled = (
            scaler.transform(X, copy=True) if getattr(scaler, "copy", True) is False else scaler.transform(X)
        )
        after = _statistics(_Ranges(feature_axis=ranges.feature_axis), scaled)
        columns |= {f"scaled_{name}": after[name] for name in after if name not in ("count", "missing")}
    with np.errstate(all="ignore"):
        columns["constant"] = ranges._constant()
        middle_half = (columns["q75"] - columns["q25"]) / columns["range"]
        columns["squeezed"] = (middle_half > 0) & (middle_half < SQUEEZED_BELOW)
    if new is not None:
        columns["new_outside"] = _outside(ranges, scaler if isinstance(scaler, MinMaxScaler) else ranges, new)
    width = ranges.n_features_in_
    names = feature_labels(X, ranges.feature_axis, width) or [f"x{feature}" for feature in range(width)]
    return Description(list(map(str, names)), columns)


def _fitted(scaler: Any, X: Any) -> Any:
    if scaler is None:
        return None
    try:
        check_is_fitted(scaler)
    except (NotFittedError, TypeError):
        return fresh_scaler(scaler).fit(X)
    return scaler


def _statistics(ranges: MinMaxScaler, X: Any) -> dict[str, Array]:
    """Fitting `ranges` checks X and measures it."""
    moments, data = ranges.fit(X)._moments, read_data(X)
    quartiles = exact_quantiles(data, ranges._axis(data), [0.25, 0.5, 0.75], moments)
    deviation = moments.spread()[1]
    with np.errstate(all="ignore"):
        # A feature's mean squared difference between two rows is twice its variance.
        relative = (np.nan_to_num(deviation) / np.nan_to_num(deviation).max()) ** 2
        share = np.nan_to_num(relative / relative.sum())
        below, above = np.diff(quartiles / 2, axis=0)  # halves, which cannot overflow
        skew = np.where(below + above == 0, 0.0, (above - below) / (above + below))
    return {
        "count": moments.weight.astype(np.int64),
        "missing": moments.samples - moments.weight.astype(np.int64),
        "mean": moments.mean,
        "std": deviation,
        "min": moments.minimum,
        **dict(zip(("q25", "median", "q75"), quartiles, strict=True)),
        "max": moments.maximum,
        "range": ranges.data_range_,
        "quartile_skew": skew,
        "distance_share": share,
    }


def _outside(layout: MinMaxScaler, fitted: MinMaxScaler, new: Any) -> Array:
    data = read_data(new)
    layout._check_names(new)
    axis = layout._axis(data)
    layout._check_width(data.shape[axis], layout.n_features_in_)
    return share_outside(data, axis, fitted.data_min_, fitted.data_max_)
