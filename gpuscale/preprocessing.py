"""What gpuscale has of `sklearn.preprocessing`, under the same names."""

from functools import partial
from typing import TYPE_CHECKING

from ._elsewhere import refuse_name
from ._scalers.functions import maxabs_scale, minmax_scale, normalize, robust_scale, scale
from ._scalers.maxabs import MaxAbsScaler
from ._scalers.minmax import MinMaxScaler
from ._scalers.normalizer import Normalizer
from ._scalers.power import PowerTransformer
from ._scalers.quantile import QuantileTransformer
from ._scalers.robust import RobustScaler
from ._scalers.skewed import power_transform, quantile_transform
from ._scalers.standard import StandardScaler

__all__ = [
    "MaxAbsScaler",
    "MinMaxScaler",
    "Normalizer",
    "PowerTransformer",
    "QuantileTransformer",
    "RobustScaler",
    "StandardScaler",
    "maxabs_scale",
    "minmax_scale",
    "normalize",
    "power_transform",
    "quantile_transform",
    "robust_scale",
    "scale",
]

if not TYPE_CHECKING:  # a type checker would take it to supply every name
    __getattr__ = partial(refuse_name, __name__)
