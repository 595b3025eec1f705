"""Unit length for every sample."""

from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from .._arrays.core import Array, is_traced
from .._bases import preprocessing
from .._compat import StrOptions
from .._data import Step, Storage, read_data
from .._inputs import check_not_empty
from .._ops import summaries
from .._ops.scaling import apply_norm, apply_norm_and_vouch, trace_norm
from .._types import Host, Norm
from .base import Scaler, Settings, Tables

NORMS: tuple[Norm, ...] = ("max", "l1", "l2")  # a layer holds a position in this


class Normalizer(Scaler, preprocessing.Normalizer):
    """Divide each sample by its norm, which keeps only its direction. It needs no fitting.

    >>> Normalizer().transform([[3.0, 4.0], [0.0, 0.0]]).tolist()
    [[0.6, 0.8], [0.0, 0.0]]

    NaN and infinity do not count towards a norm.

    Parameters
    ----------
    feature_axis : int
        The axis along which norms are taken.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **Scaler._parameter_constraints,
        "norm": [StrOptions(set(NORMS))],
    }

    def __init__(
        self, norm: Norm = "l2", *, copy: bool = True, feature_axis: int = -1, dtype: Any = None
    ) -> None:
        self.norm = norm
        self.copy = copy
        self.feature_axis = feature_axis
        self.dtype = dtype

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check X and remember its columns."""
        return self._fit(X, read_data(X), is_finite=False)

    def _fit(self, X: Any, data: Storage, is_finite: bool) -> Self:
        draft = self._snapshot()
        draft._check_parameters()
        axis = draft._axis(data)
        check_not_empty(data, axis, self._title)
        if not is_finite and summaries.may_hold_infinity(data):
            draft._measure(X, data)  # which names the column
        draft._record_columns(X, data.shape[axis])
        return self._become(draft)

    def _fit_transform(self, X: Any, y: object, **fit_params: Any) -> Array:
        """All that `fit` looks for is infinity. On the CPU the norms show it, which saves a pass over X."""
        # A subclass may have a fit of its own, and refused input must not have been overwritten.
        if type(self) is not Normalizer or fit_params or not self.copy or is_traced(X):
            return super()._fit_transform(X, y, **fit_params)
        self._check_parameters()
        data = read_data(X)
        axis, finite = self._axis(data), []
        check_not_empty(data, axis, self._title)
        if data.is_streamed or data.omits_zeros:
            return self._fit(X, data, is_finite=False).transform(X)

        def step(values: Array, axis: int, dtype: str, out: Array | None) -> Array:
            if not isinstance(values, np.ndarray) or out is not None:
                return apply_norm(values, axis, dtype, out, self.norm)
            scaled, is_finite = apply_norm_and_vouch(values, axis, dtype, self.norm)
            finite.append(is_finite)
            return scaled

        scaled = data.map(step, axis, self._output_dtype(data, False, None), None)
        return self._fit(X, data, is_finite=finite == [True])._as_chosen(scaled, X)

    def _keep_features(self, positions: Host) -> None:
        raise TypeError("A Normalizer divides by a norm of all the features, so none can be selected.")

    def _layer_state(self) -> tuple[Tables, Settings]:
        return {}, {"norm": (NORMS.index(self.norm),)}

    @classmethod
    def _from_layer(
        cls, tables: Tables, settings: Settings, width: int | None, feature_axis: int, dtype: str | None
    ) -> "Normalizer":
        return Normalizer(NORMS[int(settings["norm"][0])], feature_axis=feature_axis, dtype=dtype)

    def _expected_width(self) -> int | None:
        self._check_parameters()  # there may have been no fit to do so
        if self.norm not in NORMS:  # under a compiler
            raise ValueError(f"The 'norm' parameter must be one of {NORMS}, not {self.norm!r}.")
        return getattr(self, "n_features_in_", None)

    def _step(self, inverse: bool, dtype: str) -> Step:
        return partial(apply_norm, norm=self.norm)

    def _trace(self, X: Array, inverse: bool, axis: int, dtype: str) -> Array:
        return trace_norm(X, axis, dtype, self.norm)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags
