"""Scalers whose fitted attributes define a map that can be undone, which is prepared once for many calls."""

from operator import is_
from typing import Any, ClassVar, NamedTuple, Self, overload
from weakref import WeakKeyDictionary

import numpy as np

from .._arrays.core import Array, torch_is_compiling
from .._data import Storage
from .._inputs import read_host
from .._types import Host, Kind, Like, T
from .base import Scaler
from .fixed import FixedMap


class _Prepared(NamedTuple):
    """A scaler's map, and what it was made from."""

    fixed: FixedMap
    attributes: list[object]  # replacing one shows in its identity
    contents: list[object]  # editing one in place shows here


# Kept beside the scalers, so that device copies never reach a pickle and `transform` changes no attribute.
_prepared: WeakKeyDictionary[Scaler, _Prepared] = WeakKeyDictionary()


class PreparedScaler(Scaler):
    # The fitted attributes that the map is made of. Users may set or edit them, as they do in scikit-learn.
    _recipe_attributes: ClassVar[tuple[str, ...]]
    _array_attributes: ClassVar[frozenset[str]]  # these are held as NumPy float64

    def _fix(self) -> FixedMap:
        """The map, checked and made anew."""
        raise NotImplementedError

    def _learn(self, X: Any, data: Storage) -> None:
        """Sets the statistics of `data`, which was read from X."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn each feature's map from X, skipping NaN."""
        draft = self._snapshot()
        draft._check_parameters()
        data = draft._read(X)
        draft._learn(X, data)
        draft._record_columns(X, data.shape[draft._axis(data)])
        return self._become(draft)

    def __setattr__(self, name: str, value: object) -> None:
        """Fitted attributes are NumPy, whatever is assigned to them, so no `transform` waits for a GPU."""
        if (
            name in self._array_attributes
            and value is not None
            and not (type(value) is np.ndarray and value.dtype == float)
        ):
            value = read_host(value, name)
        object.__setattr__(self, name, value)

    @overload
    def inverse_transform(self, X: Like[Kind], copy: bool | None = None, *, out: None = None) -> Kind: ...
    @overload
    def inverse_transform(self, X: Any, copy: bool | None = None, *, out: None = None) -> Host: ...
    @overload
    def inverse_transform(self, X: Any, copy: bool | None = None, *, out: T) -> T: ...
    def inverse_transform(self, X: Any, copy: bool | None = None, *, out: Array | None = None) -> Array:
        """Undo `transform`.

        Parameters
        ----------
        copy : bool or None
            False overwrites X where that is possible. None stands for the scaler's own `copy`.

        Returns
        -------
        result
        """
        return self._map(X, True, copy, out)

    def __sklearn_is_fitted__(self) -> bool:
        return any(name in self.__dict__ for name in self._recipe_attributes)

    def _map(self, X: Any, inverse: bool, copy: bool | None, out: Array | None) -> Array:
        compiling = type(X) is not np.ndarray and torch_is_compiling()
        return (self._fix() if compiling else self._fixed())._map(X, inverse, copy, out)

    def _fixed(self) -> FixedMap:
        """The map as it stands. It is checked and made anew only when something about the scaler changes."""
        known, state = _prepared.get(self), self.__dict__
        if (
            known is not None
            and len(state) == len(known.attributes)
            and all(map(is_, state.values(), known.attributes))
            and self._contents(state) == known.contents
        ):
            return known.fixed
        scaler = self._snapshot()
        contents = self._contents(scaler.__dict__)
        scaler._check_parameters()
        fixed = scaler._fix()
        fixed._take_names(scaler)
        if known is not None and fixed.recipe.equals(known.fixed.recipe):
            fixed.mappings = known.fixed.mappings  # a captured CUDA graph may still read these
        _prepared[self] = _Prepared(fixed, list(scaler.__dict__.values()), contents)
        return fixed

    def _contents(self, state: dict[str, Any]) -> list[object]:
        contents: list[object] = []
        for name in self._recipe_attributes:
            value = state.get(name)
            if isinstance(value, np.ndarray):
                contents.append(value.tobytes("A"))
            elif isinstance(value, list):
                contents.append(value.copy())
        return contents
