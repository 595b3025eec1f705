"""Carrying a fit between one of scikit-learn's estimators and its gpuscale twin.

Each function takes a fitted source, and a target that has the source's parameters and no fit yet.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import NamedTuple, TypeAlias

import numpy as np
from sklearn import preprocessing

from .._arrays.core import Array, dtype_name
from .._compat import Sklearn, fitted_gaps, fitted_rows, fitted_targets
from .._neighbors.base import NeighborsBase
from .._neighbors.imputer import KNNImputer
from .._ops.moments import Moments, nothing
from .._scalers.affine import AffineScaler
from .._scalers.maxabs import MaxAbsScaler
from .._scalers.minmax import MinMaxScaler
from .._scalers.normalizer import Normalizer
from .._scalers.power import PowerTransformer
from .._scalers.quantile import QuantileTransformer
from .._scalers.robust import RobustScaler
from .._scalers.standard import StandardScaler

Carry: TypeAlias = Callable[[Sklearn, Sklearn], None]


class Carriers(NamedTuple):
    to_ours: Carry
    to_theirs: Carry


def copy_attributes(source: Sklearn, target: Sklearn, *names: str) -> None:
    """Those that the source has. A scaler whose constants were set by hand lacks some."""
    for name in names:
        if hasattr(source, name):
            setattr(target, name, deepcopy(getattr(source, name)))


def _summary(seen: Array, centre: Array, variance: Array, low: Array, high: Array) -> Moments:
    """Enough of a scaler's statistics for `partial_fit` and `merge` to go on from."""
    empty = nothing(len(low))
    weight = np.where(np.isnan(low), 0.0, seen)
    known = Moments(int(np.max(seen)), weight, centre, empty.offset, variance, low, high, empty.rounded)
    known = known._replace(scaled_variance=np.ldexp(variance, -2 * known.exponent))
    return Moments(known.samples, *np.where(weight > 0, known[1:], empty[1:]))


def _affine_to_ours(theirs: Sklearn, ours: AffineScaler) -> None:
    for name in ours._saved_attributes:
        setattr(ours, name, deepcopy(getattr(theirs, name, None)))
    copy_attributes(theirs, ours, "n_samples_seen_")


def _standard_to_ours(theirs: Sklearn, ours: StandardScaler) -> None:
    _affine_to_ours(theirs, ours)
    if hasattr(theirs, "n_samples_seen_") and ours.mean_ is not None and ours.var_ is not None:
        # The extremes are lost. They only tell whether a feature varies, and these tell the same.
        low, high = ours.mean_ - np.sqrt(ours.var_), ours.mean_ + np.sqrt(ours.var_)
        summary = _summary(ours.n_samples_seen_, ours.mean_, ours.var_, low, high)
        ours._moments = summary._replace(rounded=1.0 * (summary.weight > 0))


def _maxabs_to_ours(theirs: Sklearn, ours: MaxAbsScaler) -> None:
    _affine_to_ours(theirs, ours)
    if hasattr(theirs, "n_samples_seen_") and (top := ours.max_abs_) is not None:
        ours._moments = _summary(ours.n_samples_seen_, 0 * top, 0 * top, -top, top)


def _minmax_to_ours(theirs: Sklearn, ours: MinMaxScaler) -> None:
    """scikit-learn maps by `scale_` and `min_`, and gpuscale by the extremes. The map must not change.

    The two differ if the attributes were edited, or if scikit-learn took a narrow feature for a constant one.
    """
    scale, shift = np.asarray(theirs.scale_, float), np.asarray(theirs.min_, float)
    if (scale <= 0).any():
        raise ValueError("its scale_ is not positive")
    start, end = ours.feature_range
    low, high = (start - shift) / scale, (end - shift) / scale
    if not hasattr(theirs, "data_min_"):
        ours.data_min_, ours.data_max_ = low, high
        return
    _affine_to_ours(theirs, ours)
    rounding = 4 * np.finfo(np.result_type(theirs.data_min_, np.float16)).eps
    differs = abs(ours.scale_ - scale) > rounding * scale
    differs |= abs(ours.min_ - shift) > rounding * (abs(start) + abs(shift))
    if differs.any():
        ours.data_min_ = np.where(differs, low, ours.data_min_)
        ours.data_max_ = np.where(differs, high, ours.data_max_)
    else:
        low, high = ours.data_min_, ours.data_max_
        ours._moments = _summary(ours.n_samples_seen_, low, 0 * low, low, high)


def _affine_to_theirs(*names: str) -> Carry:
    def carry(ours: AffineScaler, theirs: Sklearn) -> None:
        width = ours._expected_width() or 1
        for name in names:
            vector = getattr(ours, name, None)
            setattr(theirs, name, None if vector is None else np.broadcast_to(vector, width).copy())
        if theirs.scale_ is not None and (np.isinf(theirs.scale_) | (theirs.scale_ == 0)).any():
            raise ValueError("a feature's range is too wide for float64")
        copy_attributes(ours, theirs, "n_samples_seen_")

    return carry


def _carry_quantiles(source: Sklearn, target: Sklearn) -> None:
    copy_attributes(source, target, *QuantileTransformer._saved_attributes)


def _power_to_ours(theirs: Sklearn, ours: PowerTransformer) -> None:
    copy_attributes(theirs, ours, "lambdas_", "_scaler")


def _power_to_theirs(ours: PowerTransformer, theirs: Sklearn) -> None:
    copy_attributes(ours, theirs, "lambdas_")
    if ours.standardize:
        second = ours._scaler
        # scikit-learn works out the plain power first, and must be left with at least six digits.
        if (np.isinf(second.var_) | (second.scale_ <= 1e-10 * abs(second.mean_))).any():
            raise ValueError("a feature's plain power overflows, or levels off to a constant")
        plain = preprocessing.StandardScaler(copy=False).set_output(transform="default")
        copy_attributes(second, plain, "mean_", "var_", "scale_", "n_features_in_")
        theirs._scaler = plain


def _nothing_to_carry(source: Sklearn, target: Sklearn) -> None:
    pass


def _labels(model: Sklearn, positions: Array) -> Array:
    """From a (rows, outputs) table of positions in `classes_`."""
    if not model.outputs_2d_:
        return model.classes_[positions[:, 0]]
    return np.stack([known[column] for known, column in zip(model.classes_, positions.T, strict=True)], 1)


def _refit(source: Sklearn, target: Sklearn, rows: Array, y: Array | None) -> None:
    target.fit(rows, y)
    old, new = ((each.effective_metric_, each.effective_metric_params_.get("p")) for each in (source, target))
    if old != new:
        raise ValueError("its metric has been changed since it was fitted")
    copy_attributes(source, target, "offset_")  # users tune an outlier threshold by setting it


def _neighbors_to_ours(theirs: Sklearn, ours: NeighborsBase) -> None:
    y = fitted_targets(theirs)
    if hasattr(theirs, "classes_"):
        y = _labels(theirs, y.reshape(len(y), -1))
    _refit(theirs, ours, fitted_rows(theirs), y)


def _neighbors_to_theirs(ours: Sklearn, theirs: Sklearn) -> None:
    state = ours._saved_fit()
    rows, y = state["rows"], state.get("targets")
    if state.get("sample_weight") is not None:
        raise ValueError("scikit-learn has no vote_weight")
    if hasattr(ours, "classes_"):
        y = _labels(ours, y)
    elif y is not None:
        y = y.reshape(len(y), *ours._target_shape).astype(ours._target_dtype or float)
    is_narrow = dtype_name(rows.dtype) in ("float16", "bfloat16")
    _refit(ours, theirs, rows.astype(np.float32) if is_narrow else rows.copy(), y)


def _imputer_to_ours(theirs: Sklearn, ours: KNNImputer) -> None:
    """With copy=False, scikit-learn may have filled in its own fitted rows, so the gaps are put back."""
    ours.fit(np.where(fitted_gaps(theirs), ours._marker, fitted_rows(theirs)))


def _imputer_to_theirs(ours: KNNImputer, theirs: Sklearn) -> None:
    rows = ours._saved_state()["rows"]
    rows = rows.astype(np.float32) if dtype_name(rows.dtype) == "bfloat16" else rows
    theirs.fit(np.where(np.isnan(rows), ours._marker, rows))


# By the nearest class that an estimator derives from.
CARRIERS: dict[type, Carriers] = {
    StandardScaler: Carriers(_standard_to_ours, _affine_to_theirs("mean_", "var_", "scale_")),
    MinMaxScaler: Carriers(
        _minmax_to_ours, _affine_to_theirs("data_min_", "data_max_", "data_range_", "scale_", "min_")
    ),
    MaxAbsScaler: Carriers(_maxabs_to_ours, _affine_to_theirs("max_abs_", "scale_")),
    RobustScaler: Carriers(_affine_to_ours, _affine_to_theirs("center_", "scale_")),
    QuantileTransformer: Carriers(_carry_quantiles, _carry_quantiles),
    PowerTransformer: Carriers(_power_to_ours, _power_to_theirs),
    Normalizer: Carriers(_nothing_to_carry, _nothing_to_carry),
    KNNImputer: Carriers(_imputer_to_ours, _imputer_to_theirs),
    NeighborsBase: Carriers(_neighbors_to_ours, _neighbors_to_theirs),
}
