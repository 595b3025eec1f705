"""Scalers by name, for the functions that compare them."""

from typing import Any

from sklearn.base import clone

from .._types import ScalerName
from .base import Scaler
from .maxabs import MaxAbsScaler
from .minmax import MinMaxScaler
from .normalizer import Normalizer
from .robust import RobustScaler
from .standard import StandardScaler

SCALERS: dict[ScalerName, type[Scaler]] = {
    "standard": StandardScaler,
    "minmax": MinMaxScaler,
    "maxabs": MaxAbsScaler,
    "robust": RobustScaler,
    "normalizer": Normalizer,
}


def fresh_scaler(scaler: Any) -> Any:
    """A new, unfitted scaler that leaves its input alone, from a name or an example. None stays None."""
    if scaler is None:
        return None
    if isinstance(scaler, str) and scaler in SCALERS:
        return SCALERS[scaler]()
    if isinstance(scaler, type) or not (hasattr(scaler, "fit") and hasattr(scaler, "transform")):
        raise ValueError(
            f"Unknown scaler {scaler!r}. Choose None, {', '.join(SCALERS)}, or pass an instance."
        )
    scaler = clone(scaler)
    return scaler.set_params(copy=True) if "copy" in scaler.get_params() else scaler


def scaler_label(scaler: Any) -> str:
    return "unscaled" if scaler is None else str(scaler)
