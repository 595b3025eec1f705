"""scikit-learn's classes that ours derive from. Type checkers read _bases.pyi in place of this file."""

from sklearn import impute, neighbors, preprocessing
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    MultiOutputMixin,
    OneToOneFeatureMixin,
    RegressorMixin,
    TransformerMixin,
)

__all__ = [
    "BaseEstimator",
    "ClassifierMixin",
    "MultiOutputMixin",
    "OneToOneFeatureMixin",
    "RegressorMixin",
    "TransformerMixin",
    "impute",
    "neighbors",
    "preprocessing",
]
