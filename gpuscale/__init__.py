"""Fast feature scalers and exact k-nearest neighbours for NumPy, CuPy, torch and JAX arrays."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from . import impute as impute
from . import neighbors as neighbors
from . import preprocessing as preprocessing
from ._arrays.eager import keep_methods_eager as _keep_methods_eager
from ._config import config_context, get_config, set_config
from ._docs import complete_docstrings as _complete_docstrings
from ._explore.describe import describe
from ._io.conversion import from_sklearn, to_sklearn
from ._io.files import load, save
from ._kernels.dispatch import record_kernels
from ._neighbors.classifiers import KNeighborsClassifier, RadiusNeighborsClassifier
from ._neighbors.functions import knn, pairwise_distances
from ._neighbors.graphs import kneighbors_graph, radius_neighbors_graph
from ._neighbors.imputer import KNNImputer
from ._neighbors.outliers import LocalOutlierFactor
from ._neighbors.regressors import KNeighborsRegressor, RadiusNeighborsRegressor
from ._neighbors.unsupervised import KNeighborsTransformer, NearestNeighbors, RadiusNeighborsTransformer
from ._scalers.functions import maxabs_scale, minmax_scale, normalize, robust_scale, scale
from ._scalers.maxabs import MaxAbsScaler
from ._scalers.minmax import MinMaxScaler
from ._scalers.normalizer import Normalizer
from ._scalers.power import PowerTransformer
from ._scalers.quantile import QuantileTransformer
from ._scalers.robust import RobustScaler
from ._scalers.skewed import power_transform, quantile_transform
from ._scalers.standard import StandardScaler
from ._selection.estimators import KNeighborsClassifierCV, KNeighborsRegressorCV

__version__ = "0.1.0"

__all__ = [
    "KNNImputer",
    "KNeighborsClassifier",
    "KNeighborsClassifierCV",
    "KNeighborsRegressor",
    "KNeighborsRegressorCV",
    "KNeighborsTransformer",
    "LocalOutlierFactor",
    "MaxAbsScaler",
    "MinMaxScaler",
    "NearestNeighbors",
    "Normalizer",
    "PowerTransformer",
    "QuantileTransformer",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "RadiusNeighborsTransformer",
    "RobustScaler",
    "StandardScaler",
    "config_context",
    "describe",
    "from_sklearn",
    "get_config",
    "kneighbors_graph",
    "knn",
    "load",
    "maxabs_scale",
    "minmax_scale",
    "normalize",
    "pairwise_distances",
    "power_transform",
    "quantile_transform",
    "radius_neighbors_graph",
    "record_kernels",
    "robust_scale",
    "save",
    "scale",
    "set_config",
    "to_sklearn",
]

_complete_docstrings(globals())
_keep_methods_eager(globals())

if TYPE_CHECKING:
    from . import plot as plot
    from . import torch as torch
else:

    def __getattr__(name):
        """`gs.torch` and `gs.plot` load on first use, since each needs an optional library."""
        if name not in ("plot", "torch"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return _import_module(f"{__name__}.{name}")
