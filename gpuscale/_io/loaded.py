"""The type of what `load` returns."""

from typing import TYPE_CHECKING, Any

from .._bases import BaseEstimator
from .._neighbors.classifiers import KNeighborsClassifier, RadiusNeighborsClassifier
from .._neighbors.imputer import KNNImputer
from .._neighbors.outliers import LocalOutlierFactor
from .._neighbors.regressors import KNeighborsRegressor, RadiusNeighborsRegressor
from .._neighbors.unsupervised import KNeighborsTransformer, NearestNeighbors, RadiusNeighborsTransformer
from .._scalers.maxabs import MaxAbsScaler
from .._scalers.minmax import MinMaxScaler
from .._scalers.normalizer import Normalizer
from .._scalers.power import PowerTransformer
from .._scalers.quantile import QuantileTransformer
from .._scalers.robust import RobustScaler
from .._scalers.standard import StandardScaler
from .._selection.estimators import KNeighborsClassifierCV, KNeighborsRegressorCV

if TYPE_CHECKING:

    class Loaded(  # type: ignore[misc]
        StandardScaler, MinMaxScaler, MaxAbsScaler, RobustScaler, Normalizer,
        QuantileTransformer, PowerTransformer,
        KNeighborsClassifier, RadiusNeighborsClassifier, KNeighborsRegressor, RadiusNeighborsRegressor,
        NearestNeighbors, RadiusNeighborsTransformer, KNeighborsTransformer, LocalOutlierFactor,
        KNeighborsClassifierCV, KNeighborsRegressorCV, KNNImputer,
    ):  # fmt: skip
        """Only the caller knows what a file holds. So this passes for every estimator, and for a Pipeline.

        A union would refuse every call that one of its members lacks.
        """

        steps: list[tuple[str, Any]]
        named_steps: Any

        def __getitem__(self, step: int | str | slice) -> Any: ...
        def __len__(self) -> int: ...
        def fit(self, X: Any, y: Any = None, *args: Any, **kwargs: Any) -> "Loaded": ...
else:
    Loaded = BaseEstimator
