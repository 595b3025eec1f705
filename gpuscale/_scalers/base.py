"""What all scalers share: reading input, and choosing the output's dtype and place."""

from collections.abc import Callable
from copy import deepcopy
from inspect import unwrap
from numbers import Integral
from operator import is_
from typing import Any, ClassVar, Self, TypeAlias, overload

import numpy as np

from .._arrays.core import (
    FLOATS,
    Array,
    dtype_in,
    dtype_name,
    held_as,
    is_traced,
    namespace,
    torch_is_compiling,
)
from .._bases import OneToOneFeatureMixin, TransformerMixin
from .._compat import as_container, output_config, validate_parameters
from .._data import Dense, Step, Storage, on_host, read_data, storage_of
from .._estimator import Estimator, Saved, describe_column
from .._inputs import as_table, check_not_empty, column_labels, is_frame, read, read_weights, wrong_dimensions
from .._ops import summaries
from .._ops.moments import Moments
from .._types import Host, Kind, Like, T
from .constant import spare_integers
from .features import Features, positions_of

Refusal = tuple[type[Exception], str]  # in scikit-learn's words, which its users' tests look for
# A map as a torch layer holds it. Tables are float64 arrays. Settings choose which steps run.
Tables: TypeAlias = dict[str, Array]
Settings: TypeAlias = dict[str, tuple[float, ...]]
# For each class, the parameters that scikit-learn last accepted. It takes as long over them as a small fit.
_accepted: dict[type, list[object]] = {}
_plain_fit_transform = unwrap(TransformerMixin.fit_transform)  # `transform` has seen to set_output


class _Transform:
    """A class apart, because scikit-learn would wrap these in code that takes no traced array."""

    _map: Callable[..., Array]
    _as_frame: Callable[..., Any]

    @overload
    def transform(self, X: Like[Kind], copy: bool | None = None, *, out: None = None) -> Kind: ...
    @overload
    def transform(self, X: Any, copy: bool | None = None, *, out: None = None) -> Host: ...
    @overload
    def transform(self, X: Any, copy: bool | None = None, *, out: T) -> T: ...
    def transform(self, X: Any, copy: bool | None = None, *, out: Array | None = None) -> Array:
        """Scale X. NaN and infinity stay as they are.

        Parameters
        ----------
        copy : bool or None
            False overwrites X where that is possible. None stands for the scaler's own `copy`.

        Returns
        -------
        result
        """
        scaled = self._map(X, False, copy, out)
        return self._as_chosen(scaled, X) if out is None else scaled

    @overload
    def fit_transform(self, X: Like[Kind], y: object = None, **fit_params: Any) -> Kind: ...
    @overload
    def fit_transform(self, X: Any, y: object = None, **fit_params: Any) -> Host: ...
    def fit_transform(self, X: Any, y: object = None, **fit_params: Any) -> Array:
        """Fit on X, and scale it. A gradient takes the fit as constant.

        Parameters
        ----------
        **fit_params
            Passed to `fit`.

        Returns
        -------
        result
        """
        return self._fit_transform(X, y, **fit_params)

    def _fit_transform(self, X: Any, y: object, **fit_params: Any) -> Array:
        return _plain_fit_transform(self, X, y, **fit_params)

    def _as_chosen(self, scaled: Array, X: Any) -> Any:
        """In the container that `set_output` chose. A frame could carry no gradient."""
        if type(X) is not np.ndarray and torch_is_compiling():
            return scaled
        if output_config("transform", self)["dense"] == "default" or is_traced(X):
            return scaled
        return self._as_frame(scaled, X)


class Scaler(_Transform, OneToOneFeatureMixin, TransformerMixin, Estimator):
    copy: bool
    feature_axis: int
    dtype: Any

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "copy": ["boolean"],
        "feature_axis": [Integral],
        "dtype": "no_validation",
    }
    _feature_attributes: ClassVar[tuple[str, ...]] = ()  # the last axis of each, unless None, is the features
    _maps_on_device: ClassVar[bool] = False  # whether `_from_layer` may get tensors when nothing is traced

    def _step(self, inverse: bool, dtype: str) -> Step:
        raise NotImplementedError

    def _trace(self, X: Array, inverse: bool, axis: int, dtype: str) -> Array:
        """`_step` for an array that autograd or a compiler follows."""
        raise NotImplementedError

    def _expected_width(self) -> int | None:
        """The number of features, or None if any will do. Raises if the scaler must be fitted first."""
        raise NotImplementedError

    def _layer_state(self) -> tuple[Tables, Settings]:
        """The whole map, for a layer's buffers."""
        raise NotImplementedError

    @classmethod
    def _from_layer(
        cls, tables: Tables, settings: Settings, width: int | None, feature_axis: int, dtype: str | None
    ) -> "Scaler":
        """What runs that map. For traced input the tables are tensors, whose values must not be read."""
        raise NotImplementedError

    def select(self, features: Features) -> Self:
        """The scaler of some of the features, as if it had been fitted on them alone.

        Parameters
        ----------
        features : position, name, sequence of those, slice or boolean mask
            The features to keep, in the order given. A scaler of one feature also takes a vector.

        Returns
        -------
        scaler
            A new one, which shares nothing with this one.
        """
        chosen = deepcopy(self._snapshot())
        names = getattr(chosen, "feature_names_in_", None)
        chosen._keep_features(positions_of(features, chosen._expected_width(), names))
        return chosen

    def _keep_features(self, positions: Host) -> None:
        for name in (*self._feature_attributes, "feature_names_in_", "n_samples_seen_"):
            held = self.__dict__.get(name)
            if isinstance(held, np.ndarray) and held.ndim:  # one value may stand for all the features
                setattr(self, name, held.take(positions % held.shape[-1], axis=-1))
        if self._other_labels:
            self._other_labels = [self._other_labels[position] for position in positions]
        self.n_features_in_ = len(positions)

    def _check_parameters(self) -> None:
        if torch_is_compiling():  # it can follow a subclass's checks, but not scikit-learn's
            return
        values, accepted = (
            [getattr(self, name) for name in self._get_param_names()],
            _accepted.get(type(self)),
        )
        if accepted is None or not all(map(is_, values, accepted)):
            validate_parameters(self)
            _accepted[type(self)] = values
        if self.dtype is not None:
            _float_name(self.dtype)

    def _saved_parameters(self) -> Saved:
        return super()._saved_parameters() | {"dtype": None if self.dtype is None else dtype_name(self.dtype)}

    def _sparse_refusal(self) -> Refusal | None:
        """The error for sparse input, if the map does not keep 0 at 0."""
        return None

    def _read(self, X: Any) -> Storage:
        data = read_data(X)
        if not data.omits_zeros or (refusal := self._sparse_refusal()) is None:
            return data
        if is_frame(X):  # of sparse columns, which can be read as dense ones too
            return storage_of(read(X))
        raise refusal[0](refusal[1])

    def _axis(self, data: Storage) -> int:
        ndim = len(data.shape)
        if ndim < 2:
            raise wrong_dimensions(data)
        if not -ndim <= self.feature_axis < ndim:
            raise ValueError(
                f"feature_axis={self.feature_axis} is out of range for X with {ndim} dimensions."
            )
        return self.feature_axis % ndim

    def _measure(self, X: Any, data: Storage, sample_weight: Any = None) -> Moments:
        """The statistics of `data`, which was read from X."""
        axis = self._axis(data)
        check_not_empty(data, axis, self._title)
        weights = None if sample_weight is None else read_weights(sample_weight, data.shape[axis == 0])
        moments = summaries.measure(data, axis, weights)
        infinite = (moments.low == -np.inf) | (moments.high == np.inf)
        if infinite.any():
            raise ValueError(
                "Input X contains infinity or a value too large for dtype('float64') in "
                f"{describe_column(X, int(infinite.argmax()), axis)}."
            )
        return moments._replace(
            rounded=spare_integers(moments.rounded, moments.minimum, moments.maximum, X, axis)
        )

    def _map(self, X: Any, inverse: bool, copy: bool | None, out: Array | None) -> Array:
        width = self._expected_width()
        traced = type(X) is not np.ndarray and is_traced(X)
        data = Dense(X) if traced else self._read(X)
        if not traced and (not inverse or column_labels(X, self.feature_axis)):
            self._check_names(X)
        if len(data.shape) == 1 and (traced or width == 1 or (width is None and self._maps_any_vector())):
            # A target, or under vmap one sample.
            as_rows = (slice(None), None) if width == 1 else (None, slice(None))
            if out is not None:
                data.check_out(out)
            result = self._map_array(
                data.as_matrix(as_rows),
                1,
                width,
                inverse,
                traced,
                copy,
                None if out is None else out[as_rows],
            )
            return out if out is not None else result[:, 0] if width == 1 else result[0, :]
        return self._map_array(data, self._axis(data), width, inverse, traced, copy, out)

    def _maps_any_vector(self) -> bool:
        return False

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
        self._check_width(data.shape[axis], width)
        check_not_empty(data, axis, self._title)
        if traced:
            if out is not None:
                raise ValueError("out= cannot be used on an array that is traced or needs gradients.")
            if dtype_name(data.dtype).startswith("complex"):
                raise ValueError("Complex data not supported.")
            return self._trace(data.held, inverse, axis, self._output_dtype(data, inverse, None))
        if out is not None:
            data.check_out(out)
        dtype = self._output_dtype(data, inverse, out)
        if out is None and not (self.copy if copy is None else copy):
            out = data.as_out(dtype)
        return data.map(self._step(inverse, dtype), axis, dtype, out)

    def _output_dtype(self, data: Storage, inverse: bool, out: Array | None) -> str:
        if out is not None:
            name = _float_name(out.dtype)
            if not inverse and self.dtype is not None and name != _float_name(self.dtype):
                raise ValueError(
                    f"out has dtype {name}, but this scaler has dtype={_float_name(self.dtype)}."
                )
            return name
        if self.dtype is None:
            return data.float_dtype
        if inverse:  # raw values may not fit the 16 bits that were chosen for scaled ones
            return "float64" if data.float_dtype == "float64" else "float32"
        name = _float_name(self.dtype)
        if dtype_in(namespace(data.anchor), name) is None or held_as(name, data.anchor) != name:
            raise ValueError(f"dtype={name} is not available for this kind of array on its device.")
        return name

    def _as_frame(self, scaled: Array, X: Any) -> Any:
        """A frame lives on the host, has a column for each feature, and knows no bfloat16."""
        if scaled.ndim > 2 or (scaled.ndim == 2 and self.feature_axis not in (1, -1)):
            raise ValueError(
                "set_output asks for a frame, which needs a matrix with a column for each feature. "
                "Call set_output(transform='default') on this scaler."
            )
        if (sparse := storage_of(scaled).omits_zeros) and not is_frame(X):
            raise ValueError(
                "set_output asks for a frame, which would fill in the sparse matrix. "
                "Call set_output(transform='default') on this scaler."
            )
        scaled = scaled.toarray() if sparse else on_host(scaled)
        scaled = scaled.astype(np.float32) if dtype_name(scaled.dtype) == "bfloat16" else scaled
        namer = self._snapshot()
        if not hasattr(namer, "n_features_in_"):  # it takes any columns, and passes their names on
            namer._record_columns(X, scaled.shape[-1] if scaled.ndim == 2 else 1)
        return as_container("transform", scaled, as_table(X), namer)

    def get_feature_names_out(self, input_features: Any = None) -> Host:
        """The input's names. Those of a column of vectors or a Struct are the names of its entries.

        Parameters
        ----------
        input_features : sequence of str, or None
            Names to check against the fitted ones, or to use if there are none.

        Returns
        -------
        NumPy object array of str
        """
        names = self.__dict__.get("feature_names_in_")
        if input_features is not None and names is not None and len(input_features) < len(names):
            columns = tuple(f"{column}{mark}" for column in input_features for mark in "_.")
            unpacked = [name for name in names if name not in list(input_features)]
            if all(name.startswith(columns) for name in unpacked):  # as a ColumnTransformer passes them
                input_features = None
        return super().get_feature_names_out(input_features)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = self._sparse_refusal() is None
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = (
            ["float64", "float32", "float16"] if self.dtype is None else []
        )
        return tags


def _float_name(dtype: Any) -> str:
    try:
        name = dtype_name(dtype)
    except TypeError:
        name = repr(dtype)
    if name not in FLOATS:
        raise ValueError(f"The output's dtype must be one of {', '.join(FLOATS)}, not {name}.")
    return name
