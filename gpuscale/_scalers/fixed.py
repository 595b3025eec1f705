"""A scaler's map as it stood at one moment, which is what a call to `transform` really runs."""

from functools import partial
from typing import Any

import numpy as np

from .. import _config
from .._arrays.core import Array, dtype_name, is_cupy, is_torch, torch_is_recording
from .._data import Step
from .._data.dense import map_array
from .._inputs import read
from .._kernels.contracts import Affine
from .._ops.scaling import Recipe, apply_affine, trace_affine
from .base import Refusal, Scaler


class FixedMap(Scaler):
    """Nothing here changes, so no refit or edit can reach a call that is under way."""

    refusal: Refusal | None = None

    def __init__(
        self, title: str, recipe: Recipe, width: int | None, feature_axis: int, dtype: Any, copy: bool
    ) -> None:
        self.title, self.recipe, self.width = title, recipe, width
        self.feature_axis, self.dtype, self.copy = feature_axis, dtype, copy
        self.mappings: dict[tuple[bool, str], Affine] = {}  # each keeps its copies on the devices
        self._routes: dict[object, tuple[Step, int, str]] = {}  # the step, axis and dtype for each kind

    @property
    def _title(self) -> str:
        return self.title

    def _expected_width(self) -> int | None:
        return self.width

    def _sparse_refusal(self) -> Refusal | None:
        return self.refusal

    def _maps_any_vector(self) -> bool:
        return True

    def _map(self, X: Any, inverse: bool, copy: bool | None, out: Array | None) -> Array:
        """A plain array of a kind that has passed the checks skips them: they take as long as scaling it."""
        if not (out is None and copy is None and (type(X) is np.ndarray or is_cupy(X))):
            return self._map_other(X, inverse, copy, out)
        route = self._routes.get(kind := (type(X), X.dtype, X.shape[1:], inverse))
        if route is not None and X.size and _config.current().offload is None:
            scaled = None if type(X) is np.ndarray else self._repeat(X, inverse, *route[1:])
            return map_array(*route, X) if scaled is None else scaled
        scaled = super()._map(X, inverse, copy, out)
        # Its length, and a warning about names, must play no part in the checks.
        if (
            X.ndim == 2
            and self.copy
            and self.feature_axis in (1, -1)
            and "feature_names_in_" not in self.__dict__
            and read(X) is X
        ):
            dtype = dtype_name(scaled.dtype)
            self._routes[kind] = self._step(inverse, dtype), 1, dtype
        return scaled

    def _repeat(self, X: Array, inverse: bool, axis: int, dtype: str) -> Array | None:
        """A CuPy array scaled by an earlier call's launch, or None if this map keeps none."""
        return None

    def _map_other(self, X: Any, inverse: bool, copy: bool | None, out: Array | None) -> Array:
        return super()._map(X, inverse, copy, out)

    def _mapping(self, inverse: bool, dtype: str) -> Affine:
        key = (inverse, dtype)
        if key not in self.mappings:
            self.mappings[key] = self.recipe.prepare(inverse, dtype)
        return self.mappings[key]

    def _step(self, inverse: bool, dtype: str) -> Step:
        return partial(apply_affine, mapping=self._mapping(inverse, dtype))

    def _trace(self, X: Array, inverse: bool, axis: int, dtype: str) -> Array:
        if is_torch(X) and torch_is_recording():  # its tensors may be stand-ins, which must not be kept
            return trace_affine(X, axis, dtype, self.recipe.terms(inverse))
        mapping = self._mapping(inverse, dtype)
        keeps_copies = is_torch(X) and X.device.type != "mps"
        return trace_affine(X, axis, dtype, mapping.like(X) if keeps_copies else mapping.terms)
