"""Each feature's statistics, before and after scaling."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from .._arrays.core import Array, cast, namespace
from .._arrays.memory import tile_size, tiles
from .._arrays.transfer import move, to_host
from .._data import read_data
from .._inputs import feature_labels
from .._ops.summaries import exact_quantiles
from .._scalers.minmax import MinMaxScaler
from .._scalers.names import fresh_scaler
from .table import SQUEEZED_BELOW, Description


def describe(X: Any, scaler: Any = None, new: Any = None) -> Description:
    """A table with a row for each feature. It is computed where X lies, and NaN counts as missing.

    >>> from sklearn.datasets import load_wine
    >>> table = describe(load_wine().data, "standard")
    >>> round(float(table["distance_share"][-1]), 3), round(float(table["scaled_distance_share"][-1]), 3)
    (0.998, 0.077)

    Parameters
    ----------
    scaler : name, instance or None
        Adds the columns `scaled_*`. A fitted scaler is used as it is; otherwise a copy is fitted on X.
    new : array or None
        Adds `new_outside`: the share of its values outside the range of X, or of a fitted MinMaxScaler.
    """
    scaler = _fitted(scaler, X)
    ranges = MinMaxScaler(feature_axis=getattr(scaler, "feature_axis", -1))
    columns = _statistics(ranges, X)
    if scaler is not None:
        scaled = (
            scaler.transform(X, copy=True) if getattr(scaler, "copy", True) is False else scaler.transform(X)
        )
        after = _statistics(MinMaxScaler(feature_axis=ranges.feature_axis), scaled)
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
    return {
        "count": moments.weight.astype(np.int64),
        "missing": moments.samples - moments.weight.astype(np.int64),
        "mean": moments.mean,
        "std": deviation,
        "min": moments.minimum,
        **dict(zip(("q25", "median", "q75"), quartiles, strict=True)),
        "max": moments.maximum,
        "range": ranges.data_range_,
        "distance_share": share,
    }


def _outside(layout: MinMaxScaler, fitted: MinMaxScaler, new: Any) -> Array:
    data = read_data(new)
    layout._check_names(new)
    axis = layout._axis(data)
    layout._check_width(data.shape[axis], layout.n_features_in_)
    count = partial(_count_outside, axis, fitted.data_min_, fitted.data_max_)
    outside, present = data.fold(axis, count, partial(np.sum, axis=0))
    return outside / np.maximum(present, 1)


def _count_outside(axis: int, low: Array, high: Array, X: Array, weights: None) -> Array:
    xp = namespace(X)
    over = tuple(each for each in range(X.ndim) if each != axis)
    low, high = (move(end.reshape(-1, *[1] * (X.ndim - 1 - axis)), X) for end in (low, high))
    counts: Any = 0
    for tile in tiles(X.shape, tile_size(X, bytes_each=12), whole=axis):
        values = cast(X[tile], "float64")
        flags = ((values < low) | (values > high), values == values)
        counts = counts + xp.stack([xp.count_nonzero(each, axis=over) for each in flags])
    return to_host(counts)
