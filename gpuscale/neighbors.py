"""What gpuscale has of `sklearn.neighbors`, under the same names."""

from functools import partial
from typing import TYPE_CHECKING

from ._elsewhere import refuse_name
from ._neighbors.classifiers import KNeighborsClassifier, RadiusNeighborsClassifier
from ._neighbors.graphs import kneighbors_graph, radius_neighbors_graph
from ._neighbors.outliers import LocalOutlierFactor
from ._neighbors.regressors import KNeighborsRegressor, RadiusNeighborsRegressor
from ._neighbors.unsupervised import KNeighborsTransformer, NearestNeighbors, RadiusNeighborsTransformer

__all__ = [
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "LocalOutlierFactor",
    "NearestNeighbors",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "RadiusNeighborsTransformer",
    "kneighbors_graph",
    "radius_neighbors_graph",
]

if not TYPE_CHECKING:  # a type checker would take it to supply every name
    __getattr__ = partial(refuse_name, __name__)
