"""A largest magnitude of 1 for every feature."""

from typing import Any, ClassVar

import numpy as np

from .._bases import preprocessing
from .._kernels.portable.running import AT_ZERO, BY_MAGNITUDE, Rule
from .._ops.moments import Moments
from .._ops.scaling import Recipe
from .._types import Statistic
from .affine import IncrementalScaler
from .base import Scaler
from .constant import or_one


class MaxAbsScaler(IncrementalScaler, preprocessing.MaxAbsScaler):
    """Divide each feature by its largest magnitude, so that zeros stay zero.

    >>> MaxAbsScaler().fit_transform([[-4.0], [0.0], [2.0]]).tolist()
    [[-1.0], [0.0], [0.5]]

    Parameters
    ----------
    clip : bool
        Whether `transform` holds new data between -1 and 1.

    Attributes
    ----------
    max_abs_, scale_ : NumPy float64 arrays
        `scale_` is 1 for a feature of zeros.
    n_samples_seen_, n_features_in_, feature_names_in_
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {**Scaler._parameter_constraints, "clip": ["boolean"]}
    max_abs_: Statistic
    scale_: Statistic
    _saved_attributes = ("max_abs_", "scale_")
    _recipe_attributes = ("scale_",)

    def __init__(
        self, *, copy: bool = True, clip: bool = False, feature_axis: int = -1, dtype: Any = None
    ) -> None:
        self.copy = copy
        self.clip = clip
        self.feature_axis = feature_axis
        self.dtype = dtype

    def _publish(self, moments: Moments) -> None:
        self.n_samples_seen_ = moments.samples
        self.max_abs_ = np.maximum(abs(moments.minimum), abs(moments.maximum))
        self.scale_ = or_one(self.max_abs_)

    def _rule(self) -> Rule:
        return Rule(AT_ZERO, BY_MAGNITUDE)

    def _recipe(self) -> Recipe:
        return Recipe(0.0, self.scale_, clip=(-1.0, 1.0) if self.clip else None)
