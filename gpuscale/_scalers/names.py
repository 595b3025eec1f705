"""Scalers by name, for the functions that compare them."""

from typing import Any

from sklearn.base import clone

from .._types import ScalerName
from .base import Scaler
from .maxabs import MaxAbsScaler
from .minmax import MinMaxScaler
from .normalizer import Normalizer
from .power import PowerTransformer
from .quantile import QuantileTransformer
from .robust import RobustScaler
from .standard import StandardScaler

SCALERS: dict[ScalerName, type[Scaler]] = {
    "standard": StandardScaler,
    "minmax": MinMaxScaler,
    "maxabs": MaxAbsScaler,
    "robust": RobustScaler,
    "normalizer": Normalizer,
    "quantile": QuantileTransformer,
    "power": PowerTransformer,
}


def fresh_scaler(scaler: Any) -> Any:
    """A new, unfitted scaler that leaves its input alone, from a name or an example. None stays None."""
    if scaler is None:
        return None
    if isinstance(scaler, str) and scaler in SCALERS:  # a name gives the same fit every time
        return QuantileTransformer(random_state=0) if scaler == "quantile" else SCALERS[scaler]()
    if isinstance(scaler, type) or not (hasattr(scaler, "fit") and hasattr(scaler, "transform")):
        raise ValueError(
            f"Unknown scaler {scaler!r}. Choose None, {', '.join(SCALERS)}, or pass an instance."
        )
    scaler = clone(scaler)
    return scaler.set_params(copy=True) if "copy" in scaler.get_params() else scaler


def keeping_zeros(scaler: Any) -> Any:
    """For the name of a scaler that would fill a sparse matrix, the nearest one that does not."""
    twins = {
        "standard": StandardScaler(with_mean=False),
        "robust": RobustScaler(with_centering=False),
        "minmax": "maxabs",
    }
    return twins.get(scaler, scaler) if isinstance(scaler, str) else scaler


def scaler_label(scaler: Any) -> str:
    return "unscaled" if scaler is None else str(scaler)
