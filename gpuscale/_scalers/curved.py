"""Scalers that bend each feature along a rising curve, and so change the shape of its distribution."""

from functools import partial
from typing import Any

import numpy as np

from .._arrays.core import Array, is_torch, torch_is_compiling, torch_is_recording
from .._arrays.transfer import Replicated
from .._data import Step, Storage
from .._estimator import Saved
from .._kernels.curves import FORMS, Curve
from .._ops import moments, summaries
from .._ops.curves import apply_curve, trace_curve
from .._ops.powers import reach
from .._progress import warn
from .base import Scaler, Settings, Tables
from .fixed import FixedMap
from .prepared import PreparedScaler

# In scikit-learn's words, which its users' tests look for.
NOT_POSITIVE = "The Box-Cox transformation can only be applied to strictly positive data"


def refuse_negative_entries(data: Storage, axis: int) -> None:
    """The omitted zeros stay 0, which is their rank only if nothing lies below them."""
    if data.omits_zeros and data.fold(
        axis, lambda X, _: summaries.count(X, axis, lambda x: x < 0).any(), any
    ):
        raise ValueError(
            "QuantileTransformer only accepts non-negative sparse matrices. "
            "Pass ignore_implicit_zeros=True to rank the stored values alone."
        )


def _require_positive(axis: int, X: Array, weights: None = None) -> None:
    if (faults := moments.measure(X, axis).low <= 0).any():
        raise ValueError(f"{NOT_POSITIVE}, and column {np.flatnonzero(faults)[0]} is not.")


def _apply_to_positive(X: Array, axis: int, dtype: str, out: Array | None, curve: Curve) -> Array:
    _require_positive(axis, X)
    return apply_curve(X, axis, dtype, out, curve)


def _undo_within(
    X: Array, axis: int, dtype: str, out: Array | None, curve: Curve, ends: tuple[Array, Array]
) -> Array:
    measured = moments.measure(X, axis)
    if (faults := (measured.low < ends[0]) | (measured.high > ends[1])).any():
        warn(
            f"Some values in column {np.flatnonzero(faults)[0]} of the inverse-transformed data are NaN. The "
            "fitted power levels off before it reaches them, so no value is mapped to them."
        )
    return apply_curve(X, axis, dtype, out, curve)


class FixedCurve(FixedMap):
    """A `FixedMap` whose recipe is a curve."""

    recipe: Curve  # type: ignore[assignment]
    mappings: dict[str, Replicated]  # type: ignore[assignment]
    stored_only = False  # whether the fit left out the zeros that a sparse matrix omits

    def __init__(self, title: str, curve: Curve, feature_axis: int, dtype: Any, copy: bool) -> None:
        super().__init__(title, curve, curve.table.shape[1], feature_axis, dtype, copy)  # type: ignore[arg-type]

    def _curve(self, inverse: bool) -> Curve:
        if "table" not in self.mappings:
            self.mappings["table"] = Replicated(self.recipe.table)
        return self.recipe._replace(inverse=inverse, copies=self.mappings["table"])

    def _step(self, inverse: bool, dtype: str) -> Step:
        curve = self._curve(inverse)
        if inverse and curve.is_power and np.isfinite(ends := reach(curve)).any():
            return partial(_undo_within, curve=curve, ends=ends)
        return partial(
            _apply_to_positive if curve.form == "box-cox" and not inverse else apply_curve, curve=curve
        )

    def _trace(self, X: Array, inverse: bool, axis: int, dtype: str) -> Array:
        keeps_copies = is_torch(X) and not (torch_is_recording() or is_torch(self.recipe.table) or X.is_mps)
        return trace_curve(
            X, axis, dtype, self._curve(inverse).beside(X) if keeps_copies else self.recipe, inverse
        )

    def _map_array(
        self,
        data: Storage,
        axis: int,
        width: int | None,
        inverse: bool,
        traced: bool,
        copy: bool | None,
        out: Any,
    ) -> Array:
        if not (traced or inverse or self.stored_only):
            refuse_negative_entries(data, axis)
            overwrites = out is not None or not (self.copy if copy is None else copy)
            if self.recipe.form == "box-cox" and overwrites and data.is_streamed and not data.is_lazy:
                # All blocks are checked before any is written.
                data.fold(axis, partial(_require_positive, axis), lambda _: None)
        return super()._map_array(data, axis, width, inverse, traced, copy, out)


class CurvedScaler(PreparedScaler):
    def _curve(self) -> Curve:
        """Made from the fitted attributes, which it checks."""
        raise NotImplementedError

    def _fix(self) -> FixedCurve:
        if not self.__sklearn_is_fitted__():
            raise self._not_fitted()
        fixed = FixedCurve(self._title, self._curve(), self.feature_axis, self.dtype, self.copy)
        if fixed.width != getattr(self, "n_features_in_", fixed.width):
            raise ValueError(
                f"{self._recipe_attributes[0]} has {fixed.width} features, "
                f"but n_features_in_ is {self.n_features_in_}."
            )
        fixed.refusal = self._sparse_refusal()
        return fixed

    def _map(self, X: Any, inverse: bool, copy: bool | None, out: Array | None) -> Array:
        prepare = self._fixed
        if type(X) is not np.ndarray and torch_is_compiling():  # making a curve branches on its values
            import torch

            prepare = torch.compiler.disable(prepare)
        return prepare()._map(X, inverse, copy, out)

    def _expected_width(self) -> int | None:
        return self._fix().width

    def _restore_fit(self, state: Saved) -> None:
        super()._restore_fit(state)
        self._fix()

    def _layer_state(self) -> tuple[Tables, Settings]:
        fixed = self._fix()
        form, table, knots, unit = fixed.recipe[:4]
        return {"table": table}, {"curve": (FORMS.index(form), knots, unit, float(fixed.stored_only))}

    @classmethod
    def _from_layer(
        cls, tables: Tables, settings: Settings, width: int | None, feature_axis: int, dtype: str | None
    ) -> Scaler:
        table, (form, knots, unit, stored_only) = tables["table"], settings["curve"]
        curve = Curve(FORMS[int(form)], table, int(knots), unit)
        if tuple(table.shape) != curve.shape_for(width or 0):
            raise ValueError(f"The table has shape {tuple(table.shape)}, not {curve.shape_for(width or 0)}.")
        fixed = FixedCurve("ScalerModule", curve, feature_axis, dtype, True)
        fixed.stored_only = bool(stored_only)
        return fixed
