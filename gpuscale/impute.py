"""What gpuscale has of `sklearn.impute`, under the same names."""

from functools import partial
from typing import TYPE_CHECKING

from ._elsewhere import refuse_name
from ._neighbors.imputer import KNNImputer

__all__ = ["KNNImputer"]

if not TYPE_CHECKING:  # a type checker would take it to supply every name
    __getattr__ = partial(refuse_name, __name__)
