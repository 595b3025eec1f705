"""Scalers that subtract a centre and divide by a spread."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sized
from copy import deepcopy
from typing import Any, Self

import numpy as np

from .._arrays.core import Array, is_array, is_torch
from .._data import Storage, read_data
from .._estimator import Saved, expect
from .._inputs import is_frame, read_host
from .._kernels.portable.running import Rule
from .._ops import moments
from .._ops.moments import Moments
from .._ops.scaling import Recipe
from .._ops.traced import Columns
from .._progress import Progress
from .._types import Host
from .base import Settings, Tables
from .fixed import FixedMap
from .prepared import PreparedScaler
from .tensors import AffineMap, TensorMap

_VECTORS = frozenset(("mean_", "var_", "scale_", "center_", "data_min_", "data_max_", "max_abs_"))
NO_CLIP = (-math.inf, math.inf)


def read_constants(**named: Any) -> list[Array]:
    """Known constants as finite vectors of one length."""
    vectors = [np.atleast_1d(read_host(value, name)) for name, value in named.items()]
    for name, vector in zip(named, vectors, strict=True):
        if vector.ndim != 1 or not vector.size or not np.isfinite(vector).all():
            raise ValueError(f"{name} must be a finite number, or one for each feature.")
    if len({vector.size for vector in vectors} - {1}) > 1:
        raise ValueError(f"{' and '.join(named)} must have the same length.")
    return [vector.copy() for vector in np.broadcast_arrays(*vectors)]


class AffineScaler(PreparedScaler):
    _array_attributes = _VECTORS
    _feature_attributes = (*_VECTORS, "_half_scale")
    _maps_on_device = True

    def _recipe(self) -> Recipe:
        raise NotImplementedError

    def _recipe_of(self, columns: Columns) -> Recipe:
        """`_learn` and then `_recipe`, for an array that autograd or a compiler follows."""
        raise NotImplementedError

    def _layer_state(self) -> tuple[Tables, Settings]:
        centre, spread, target, clip, _ = self._vectors()
        if np.isinf(spread).any():
            raise ValueError("A feature's range is beyond float64, so it cannot be held in a buffer.")
        return {"centre": centre, "spread": spread}, {"target": target, "clip": clip or NO_CLIP}

    @classmethod
    def _from_layer(
        cls, tables: Tables, settings: Settings, width: int | None, feature_axis: int, dtype: str | None
    ) -> AffineMap:
        centre, spread, (low, high), clip = (
            tables["centre"],
            tables["spread"],
            settings["target"],
            settings["clip"],
        )
        shapes = tuple(centre.shape), tuple(spread.shape)
        if shapes[0] != shapes[1] or shapes[0] not in ((1,), (width,)):
            raise ValueError(f"centre and spread have shapes {shapes}, but the layer's width is {width}.")
        recipe = Recipe(centre, spread, (low, high), None if clip == NO_CLIP else (clip[0], clip[1]))
        kind = TensorMap if is_torch(centre) else AffineMap
        return kind("ScalerModule", recipe, width, feature_axis, dtype, True)

    def _fix(self) -> FixedMap:
        recipe = self._vectors()
        fixed = AffineMap(self._title, recipe, self._width(recipe), self.feature_axis, self.dtype, self.copy)
        fixed.refusal = self._sparse_refusal()
        return fixed

    def _width(self, recipe: Recipe) -> int | None:
        length = len(recipe.centre)
        return getattr(self, "n_features_in_", None if length == 1 else length)

    def _expected_width(self) -> int | None:
        return self._width(self._vectors())

    def _vectors(self) -> Recipe:
        """The recipe with centre and spread as float64 vectors of one length."""
        if not self.__sklearn_is_fitted__():
            raise self._not_fitted()
        self._check_lengths()
        recipe = self._recipe()
        centre, spread = (np.asarray(each, dtype=np.float64).reshape(-1) for each in recipe[:2])
        return Recipe(centre * np.ones_like(spread), spread * np.ones_like(centre), *recipe[2:])

    def _restore_fit(self, state: Saved) -> None:
        super()._restore_fit(state)
        for name in self._saved_attributes:
            if (vector := getattr(self, name)) is not None:
                expect(np.atleast_1d(vector), (self._expected_width() or 1,), name)
        if (self._vectors().spread <= 0).any():
            raise ValueError("a feature's spread is not positive")

    def _check_lengths(self) -> None:
        """Kernels read one value for each feature, or one for all."""
        width, source = getattr(self, "n_features_in_", None), "n_features_in_ is"
        for name in self._recipe_attributes:
            vector = getattr(self, name, None)
            if name not in _VECTORS or vector is None or vector.size == 1:
                continue
            if width is None:
                width, source = vector.size, f"{name} has"
            if vector.size != width:
                raise ValueError(f"{name} has {vector.size} values, but {source} {width}.")


class IncrementalScaler(AffineScaler):
    """A scaler whose fit is a summary that merges, so that data can arrive in any number of parts."""

    n_samples_seen_: int | Any  # StandardScaler may have one for each feature
    _moments: Moments

    def _publish(self, moments: Moments) -> None:
        """Sets the fitted attributes."""
        raise NotImplementedError

    def _rule(self) -> Rule:
        """What `_publish` and `_recipe` take for the centre and the spread, for where the host cannot."""
        raise NotImplementedError

    def _recipe_of(self, columns: Columns) -> Recipe:
        return Recipe(*columns.centre_and_spread(self._rule()))

    def _keep_features(self, positions: Host) -> None:
        super()._keep_features(positions)
        if "_moments" in self.__dict__:
            self._moments = Moments(self._moments.samples, *(each[positions] for each in self._moments[1:]))
        if np.ndim(seen := getattr(self, "n_samples_seen_", 0)) and np.ptp(seen) == 0:
            self.n_samples_seen_ = np.ravel(seen)[0]

    def _adopt(self, moments: Moments) -> Self:
        self._moments = moments
        self._publish(moments)
        return self

    def _learn(self, X: Any, data: Storage) -> None:
        self._adopt(self._measure(X, data))

    def _saved_state(self) -> Saved:
        measured = {"moments": self._moments._asdict()} if "_moments" in self.__dict__ else {}
        return super()._saved_state() | measured

    def _restore_fit(self, state: Saved) -> None:
        super()._restore_fit(state)
        if "moments" in state:
            self._moments = Moments(**state["moments"])
            for field in Moments._fields[1:]:
                expect(state["moments"][field], (self._expected_width() or 1,), field, "float64")

    def _summary(self) -> Moments:
        if not self.__sklearn_is_fitted__():
            raise self._not_fitted()
        if "_moments" not in self.__dict__:
            raise ValueError(f"This {self._title} was made from constants, so it has no fit to add to.")
        return self._moments

    def _fit(self, X: Any, sample_weight: Any, resume: bool) -> Self:
        draft = self._snapshot()
        draft._check_parameters()
        data = draft._read(X)
        if resume and draft.__sklearn_is_fitted__():
            draft._check_names(X)
            draft._check_width(data.shape[draft._axis(data)], len(draft._summary().weight))
            measured = moments.merge([draft._moments, draft._measure(X, data, sample_weight)])
        else:
            measured = draft._measure(X, data, sample_weight)
            draft._record_columns(X, len(measured.weight))
        return self._become(draft._adopt(measured))

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn each feature's statistics from X, skipping NaN."""
        return self._fit(X, None, resume=False)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add X to what has been fitted so far."""
        return self._fit(X, None, resume=True)

    def fit_batches(self, batches: Iterable[Any], *, key: Hashable | Callable[[Any], Any] = None) -> Self:
        """Fit afresh on data that comes in parts. If a batch is refused, the scaler stays as it was.

        Parameters
        ----------
        batches : iterable
            A DataLoader, or any iterable of arrays or of tuples that start with the array.
        key : key, position, function or None
            Where each batch has its array: `batch[key]`, or `key(batch)`. Batches that are dicts need it.
        """
        fresh = type(self)(**self.get_params())
        with Progress(_length(batches), "batches") as progress:
            for batch in batches:
                X = _array_in(batch, key)
                if 0 not in _shape(X):
                    fresh.partial_fit(X)
                progress.advance(1)
        if not fresh.__sklearn_is_fitted__():
            raise ValueError("fit_batches got no rows.")
        return self._take_fit(fresh)

    def _take_fit(self, other: Self) -> Self:
        draft = self._snapshot()
        draft._take_names(other)
        draft.n_features_in_ = other.n_features_in_
        return self._become(draft._adopt(other._summary()))

    def merge(self, other: Self) -> Self:
        """A new scaler, with this one's parameters, equal to one fitted on the data of both.

        Parameters
        ----------
        other : fitted scaler of the same class
            It must have the same features.

        Returns
        -------
        scaler
            Neither of the two is changed.
        """
        if type(other) is not type(self):
            raise TypeError(f"A {self._title} cannot be merged with a {type(other).__name__}.")
        both = self._snapshot(), other._snapshot()
        both[0]._check_parameters()
        parts = [each._summary() for each in both]
        widths = [len(part.weight) for part in parts]
        if widths[0] != widths[1]:
            raise ValueError(f"The scalers have {widths[0]} and {widths[1]} features.")
        names = [list(getattr(each, "feature_names_in_", each._other_labels or ())) for each in both]
        if all(names) and names[0] != names[1]:
            raise ValueError(
                f"The scalers' feature names differ, or are in another order: {names[0]}, {names[1]}."
            )
        return deepcopy(both[0])._adopt(moments.merge(parts))


def _array_in(batch: Any, key: Hashable | Callable[[Any], Any]) -> Any:
    if callable(key):
        return key(batch)
    if isinstance(batch, Mapping) and key not in batch:
        raise ValueError(f"A batch has the keys {list(batch)}. Pass one of them as key=, not {key!r}.")
    if key is not None:
        return batch[key]
    labelled = isinstance(batch, tuple | list) and batch and len(_shape(batch[0])) > 1
    return batch[0] if labelled else batch


def _shape(X: Any) -> tuple[int, ...]:
    """The shape that X will be read with. That of a list or a series shows only once it is read."""
    return tuple(X.shape if is_array(X) or is_frame(X) else read_data(X).shape)


def _length(batches: Iterable[Any]) -> int | None:
    try:
        return len(batches) if isinstance(batches, Sized) else None
    except TypeError:  # a DataLoader over a stream has a __len__ that refuses
        return None
