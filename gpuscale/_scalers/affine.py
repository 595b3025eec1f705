"""Scalers that subtract a centre and divide by a spread."""

import sys
from collections.abc import Iterable, Sized
from copy import deepcopy
from functools import partial
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from .._arrays.core import Array, is_array, is_torch, namespace
from .._blocks.transform import Step
from .._inputs import is_frame, read, read_host
from .._kernels.contracts import Affine
from .._ops import moments
from .._ops.moments import Moments
from .._ops.scaling import Recipe, apply_affine, trace_affine
from .._progress import Progress
from .base import Scaler

_SMALL = 2**12
_PLAIN = {np.dtype(name): name for name in ("float32", "float64")}
# Kept beside the scalers, so that device copies never reach a pickle and `transform` changes no attribute.
_prepared: WeakKeyDictionary[Scaler, tuple[list[Any], dict[tuple[bool, str], Affine]]] = WeakKeyDictionary()


def or_one(spread: Array) -> Array:
    """A constant feature is shifted but not stretched."""
    return namespace(spread).where(spread == 0, 1.0, spread)


def read_constants(**named: Any) -> list[Array]:
    """Known constants as finite vectors of one length."""
    vectors = [np.atleast_1d(read_host(value, name)) for name, value in named.items()]
    for name, vector in zip(named, vectors, strict=True):
        if vector.ndim != 1 or not vector.size or not np.isfinite(vector).all():
            raise ValueError(f"{name} must be a finite number, or one for each feature.")
    if len({vector.size for vector in vectors} - {1}) > 1:
        raise ValueError(f"{' and '.join(named)} must have the same length.")
    return [vector.copy() for vector in np.broadcast_arrays(*vectors)]


class AffineScaler(Scaler):
    # The fitted attributes that `_recipe` reads. Users may set or edit them, as they do in scikit-learn.
    _recipe_attributes: tuple[str, ...]
    _recipe_parameters: tuple[str, ...]

    def _recipe(self) -> Recipe:
        raise NotImplementedError

    def inverse_transform(self, X: Any, copy: bool | None = None, *, out: Array | None = None) -> Array:
        """Undo `transform`."""
        return self._map(X, True, copy, out)

    def _map(self, X: Any, inverse: bool, copy: bool | None, out: Array | None) -> Array:
        """Skips the checks that a plain batch is seen to pass, which take as long as scaling it."""
        if type(X) is np.ndarray and out is None and copy is None and 0 < X.size < _SMALL:
            state, dtype = self.__dict__, _PLAIN.get(X.dtype)
            usual = (
                self.copy
                and self.dtype is None
                and self.feature_axis == -1
                and "feature_names_in_" not in state
            )
            if usual and dtype and X.shape[1:] == (state.get("n_features_in_"),):
                return apply_affine(X, 1, dtype, None, self._mapping(inverse, dtype))
        return super()._map(X, inverse, copy, out)

    def __sklearn_is_fitted__(self) -> bool:
        return any(name in self.__dict__ for name in self._recipe_attributes)

    def _expected_width(self) -> int | None:
        width = getattr(self, "n_features_in_", None)
        if width is not None:
            return width
        if not self.__sklearn_is_fitted__():
            raise self._not_fitted()
        length = len(self._vectors().centre)
        return None if length == 1 else length

    def _maps_any_vector(self) -> bool:
        return True

    def _vectors(self) -> Recipe:
        """The recipe with centre and spread as float64 vectors of one length."""
        recipe = self._recipe()
        centre, spread = (np.asarray(each, dtype=np.float64).reshape(-1) for each in recipe[:2])
        return Recipe(centre * np.ones_like(spread), spread * np.ones_like(centre), *recipe[2:])

    def _mapping(self, inverse: bool, dtype: str) -> Affine:
        """The prepared steps, which are kept, with their device copies, until a fitted value changes."""
        state = self.__dict__
        current = [state[name] for name in self._recipe_parameters]
        for name in self._recipe_attributes:
            value = state.get(name)
            current.append(None if value is None else np.asarray(value).tobytes())
        mappings = _prepared.get(self)
        if mappings is None or mappings[0] != current:
            mappings = _prepared[self] = (current, {})
        key = (inverse, dtype)
        if key not in mappings[1]:
            mappings[1][key] = self._vectors().prepare(inverse, dtype)
        return mappings[1][key]

    def _step(self, inverse: bool, dtype: str) -> Step:
        return partial(apply_affine, mapping=self._mapping(inverse, dtype))

    def _trace(self, X: Array, inverse: bool, axis: int, dtype: str) -> Array:
        if not is_torch(X):
            return trace_affine(X, axis, dtype, self._mapping(inverse, dtype).terms)
        if sys.modules["torch"].compiler.is_compiling():
            return trace_affine(X, axis, dtype, self._vectors().terms(inverse))
        mapping = self._mapping(inverse, dtype)
        return trace_affine(X, axis, dtype, mapping.terms if X.device.type == "mps" else mapping.like(X))


class IncrementalScaler(AffineScaler):
    """A scaler whose fit is a summary that merges, so that data can arrive in any number of parts."""

    _moments: Moments

    def _publish(self, moments: Moments) -> None:
        """Sets the fitted attributes."""
        raise NotImplementedError

    def _adopt(self, moments: Moments) -> Self:
        self._moments = moments
        self._publish(moments)
        return self

    def _summary(self) -> Moments:
        if not self.__sklearn_is_fitted__():
            raise self._not_fitted()
        if "_moments" not in self.__dict__:
            raise ValueError(
                f"This {type(self).__name__} was made from constants, so it has no fit to add to."
            )
        return self._moments

    def _fit(self, X: Any, sample_weight: Any, resume: bool) -> Self:
        self._check_parameters()
        data = read(X)
        if resume and self.__sklearn_is_fitted__():
            self._check_names(X)
            self._check_width(data.shape[self._axis(data)], len(self._summary().weight))
            return self._adopt(moments.merge([self._moments, self._measure(X, data, sample_weight)]))
        measured = self._measure(X, data, sample_weight)
        self._record_columns(X, len(measured.weight))
        return self._adopt(measured)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn each feature's statistics from X, skipping NaN."""
        return self._fit(X, None, resume=False)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add X to what has been fitted so far."""
        return self._fit(X, None, resume=True)

    def fit_batches(self, batches: Iterable[Any]) -> Self:
        """Fit afresh on a DataLoader or any iterable of arrays, or of tuples that start with the array.

        If a batch is refused, the scaler stays as it was.
        """
        fresh = type(self)(**self.get_params())
        with Progress(_length(batches), "batches") as progress:
            for batch in batches:
                labelled = isinstance(batch, tuple | list) and batch and len(_shape(batch[0])) > 1
                X = batch[0] if labelled else batch
                if 0 not in _shape(X):
                    fresh.partial_fit(X)
                progress.advance(1)
        if not fresh.__sklearn_is_fitted__():
            raise ValueError("fit_batches got no rows.")
        return self._take_fit(fresh)

    def _take_fit(self, other: Self) -> Self:
        self.__dict__.pop("feature_names_in_", None)
        for name in ("feature_names_in_", "n_features_in_", "_other_labels"):
            if hasattr(other, name):
                setattr(self, name, getattr(other, name))
        return self._adopt(other._moments)

    def merge(self, other: Self) -> Self:
        """A new scaler, with this one's parameters, equal to one fitted on the data of both."""
        if type(other) is not type(self):
            raise TypeError(f"A {type(self).__name__} cannot be merged with a {type(other).__name__}.")
        parts = [self._summary(), other._summary()]
        if other.n_features_in_ != self.n_features_in_:
            raise ValueError(f"The scalers have {self.n_features_in_} and {other.n_features_in_} features.")
        names = [list(getattr(each, "feature_names_in_", each._other_labels or ())) for each in (self, other)]
        if all(names) and names[0] != names[1]:
            raise ValueError(
                f"The scalers' feature names differ, or are in another order: {names[0]}, {names[1]}."
            )
        return deepcopy(self)._adopt(moments.merge(parts))


def _shape(X: Any) -> tuple[int, ...]:
    """The shape that X will be read with. That of a list or a series shows only once it is read."""
    return tuple(X.shape if is_array(X) or is_frame(X) else read(X).shape)


def _length(batches: Iterable[Any]) -> int | None:
    try:
        return len(batches) if isinstance(batches, Sized) else None
    except TypeError:  # a DataLoader over a stream has a __len__ that refuses
        return None
