"""A scaler's map as it stood at one moment, which is what a call to `transform` really runs."""

from functools import partial
from typing import Any

import numpy as np

from .._arrays.core import Array, is_torch, torch_is_recording
from .._blocks.transform import Step
from .._kernels.contracts import Affine
from .._ops.scaling import Recipe, apply_affine, trace_affine
from .base import Scaler

_SMALL = 2**12
_PLAIN = {np.dtype(name): name for name in ("float32", "float64")}


class FixedMap(Scaler):
    """Nothing here changes, so no refit or edit can reach a call that is under way."""

    def __init__(
        self, title: str, recipe: Recipe, width: int | None, feature_axis: int, dtype: Any, copy: bool
    ) -> None:
        self.title, self.recipe, self.width = title, recipe, width
        self.feature_axis, self.dtype, self.copy = feature_axis, dtype, copy
        self.mappings: dict[tuple[bool, str], Affine] = {}  # each keeps its copies on the devices

    @property
    def _title(self) -> str:
        return self.title

    def _expected_width(self) -> int | None:
        return self.width

    def _maps_any_vector(self) -> bool:
        return True

    def _map(self, X: Any, inverse: bool, copy: bool | None, out: Array | None) -> Array:
        """Skips the checks that a plain batch is seen to pass, which take as long as scaling it."""
        if type(X) is np.ndarray and out is None and copy is None and 0 < X.size < _SMALL:
            dtype = _PLAIN.get(X.dtype)
            usual = self.copy and self.dtype is None and self.feature_axis == -1
            if usual and dtype and X.shape[1:] == (self.width,) and "feature_names_in_" not in self.__dict__:
                return apply_affine(X, 1, dtype, None, self._mapping(inverse, dtype))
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
