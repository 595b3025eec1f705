"""Cutting X into folds, in the form that each scaler takes."""

from functools import cached_property
from typing import Any

import numpy as np

from .._arrays.core import Array
from .._compat import rows_of
from .._data import Storage, read_matrix, storage_of
from .._inputs import as_table
from .._scalers.base import Scaler


def takes_numbers(scaler: object) -> bool:
    """Whether a choice of scaler is one of gpuscale's own, or none."""
    return scaler is None or isinstance(scaler, str | Scaler)


class Rows:
    """Another library's transformer gets frames and lists as they are, with their text and column names.

    X is read as numbers only if something needs it so.
    """

    def __init__(self, X: Any, owner: str) -> None:
        self._X, self._owner = X, owner

    @cached_property
    def numbers(self) -> Storage:
        data = read_matrix(self._X, self._owner)
        return data if data.is_lazy else storage_of(data.whole())

    @cached_property
    def _as_given(self) -> Any:
        """None for the containers that hold nothing but numbers."""
        return self._X if isinstance(self._X, list | tuple | np.ndarray) else as_table(self._X)

    def _are_read_for(self, scaler: object) -> bool:
        return takes_numbers(scaler) or self._as_given is None

    def count(self, scaler: object) -> int:
        return self.numbers.shape[0] if self._are_read_for(scaler) else len(self._as_given)

    def take(self, positions: Array, scaler: object) -> Any:
        if self._are_read_for(scaler):
            return self.numbers.take(positions)
        return rows_of(self._as_given, positions)
