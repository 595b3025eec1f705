"""Unit length for every sample."""

from functools import partial
from typing import Any, ClassVar, Self, get_args

from .._arrays.core import Array, torch_is_compiling
from .._bases import preprocessing
from .._compat import StrOptions
from .._data import Step, read_data
from .._inputs import check_not_empty
from .._ops import summaries
from .._ops.scaling import apply_norm, trace_norm
from .._types import Norm
from .base import Scaler

_NORMS = get_args(Norm)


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
        "norm": [StrOptions(set(_NORMS))],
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
        draft = self._snapshot()
        draft._check_parameters()
        data = read_data(X)
        axis = draft._axis(data)
        check_not_empty(data, axis, self._title)
        if summaries.may_hold_infinity(data):
            draft._measure(X, data)  # which names the column
        draft._record_columns(X, data.shape[axis])
        return self._become(draft)

    def _expected_width(self) -> int | None:
        # There may have been no fit to check the parameters. A compiler cannot follow the check.
        if self.norm not in _NORMS or not torch_is_compiling():
            self._check_parameters()
        return getattr(self, "n_features_in_", None)

    def _step(self, inverse: bool, dtype: str) -> Step:
        return partial(apply_norm, norm=self.norm)

    def _trace(self, X: Array, inverse: bool, axis: int, dtype: str) -> Array:
        return trace_norm(X, axis, dtype, self.norm)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags
