"""Filling in missing values from the nearest rows that have them."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, Literal, Self, overload

import numpy as np
from sklearn.impute import MissingIndicator

from .._arrays.core import FLOATS, Array, cast, dtype_name, namespace
from .._arrays.functions import take_rows
from .._arrays.memory import HOST, require, size
from .._arrays.transfer import move, to_host
from .._arrays.workspace import Workspace
from .._bases import OneToOneFeatureMixin, impute
from .._compat import validate_parameters
from .._data import Dense, Storage, read_matrix, storage_of
from .._estimator import Estimator, Saved, expect
from .._kernels.metrics import Metric
from .._kernels.metrics.base import Function
from .._ops import summaries, voting
from .._search.donors import Donors
from .._types import Host, Kind, Like


@dataclass(frozen=True)
class _GapFunction(Function, listed=False):
    takes_nan = True


def _with_markers(function: Callable[..., float], marker: float, a: Host, b: Host) -> float:
    """Calls a user's metric on rows as the user gave them. It gives NaN if it cannot compare them."""
    distance = function(np.where(a == a, a, marker), np.where(b == b, b, marker), missing_values=marker)
    return distance if distance == distance else math.inf


def _with_nan(X: Array, marker: float) -> Array:
    """X as floats, with NaN wherever it has the marker."""
    xp = namespace(X)
    X = X if dtype_name(X.dtype) in FLOATS else cast(X, "float64")
    if math.isnan(marker):
        return X
    if xp.any(xp.isnan(X)):
        raise ValueError(
            f"Input X contains NaN, but missing_values is {marker:g}. Use one marker for all gaps."
        )
    return cast(xp.where(X == marker, xp.full_like(X, xp.nan), X), dtype_name(X.dtype))


def _flags(marker: float, X: Array, axis: int, dtype: str, out: Array | None) -> Array:
    return _into(out, cast(namespace(X).isnan(_with_nan(X, marker)), dtype))


def _into(out: Array | None, result: Array) -> Array:
    if out is None:
        return result
    out[...] = result
    return out


class KNNImputer(Estimator, impute.KNNImputer):
    """Fill in each missing value with the mean of the nearest rows that have one in its column.

    >>> X = [[1.0, 2.0], [2.0, 4.0], [9.0, 9.0], [1.5, float("nan")]]
    >>> KNNImputer(n_neighbors=2).fit_transform(X)[-1].tolist()
    [1.5, 3.0]

    Distances are exact, however far the rows lie from the origin, and a tie goes to the earlier row. A value
    for which no such row shares a feature with its own gets the mean of its column.

    Parameters
    ----------
    missing_values : number, NaN, None or pandas.NA
        What stands for a missing value. The last three all mean any of the three.
    n_neighbors : int
        How many rows each value is estimated from.
    weights : "uniform", "distance" or callable
        "distance" is 1 / distance. A callable maps a NumPy array of distances to weights.
    metric : "nan_euclidean" or callable
        A callable takes two NumPy vectors and the keyword `missing_values`.
    copy : bool
        False fills X in place where the input allows it.
    add_indicator : bool
        Whether to append a column of 0 and 1 for each feature that had a missing value in `fit`.
    keep_empty_features : bool
        Whether a feature that had no value at all in `fit` becomes 0, instead of being dropped.

    Attributes
    ----------
    indicator_ : scikit-learn's MissingIndicator, or None without `add_indicator`
    n_features_in_, feature_names_in_
    """

    indicator_: MissingIndicator | Any
    _donors: Donors
    _means: Host  # NaN for a feature with no value

    def __init__(
        self,
        *,
        missing_values: object = np.nan,
        n_neighbors: int = 5,
        weights: Literal["uniform", "distance"] | Callable[[Host], Host | None] | None = "uniform",
        metric: Literal["nan_euclidean"] | Callable[..., float] = "nan_euclidean",
        copy: bool = True,
        add_indicator: bool = False,
        keep_empty_features: bool = False,
    ) -> None:
        self.missing_values = missing_values
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.metric = metric
        self.copy = copy
        self.add_indicator = add_indicator
        self.keep_empty_features = keep_empty_features

    @property
    def _marker(self) -> float:
        """Reading a table has already turned None and pandas.NA into NaN."""
        if isinstance(self.missing_values, Real):
            return float(self.missing_values)
        if (
            self.missing_values is getattr(sys.modules.get("pandas"), "NA", None)
            or self.missing_values is None
        ):
            return math.nan
        raise ValueError(
            f"missing_values must be a number, NaN, None or pandas.NA, not {self.missing_values!r}."
        )

    def _check_parameters(self) -> None:
        validate_parameters(self)

    def _read(self, X: Any) -> Storage:
        data = read_matrix(X, self._title)
        if data.omits_zeros:
            raise TypeError("Sparse input is not supported: KNNImputer needs dense data. Use .toarray().")
        return data

    def fit(self, X: Any, y: Any = None) -> Self:
        """Keep a copy of X, in memory, as the rows that values are taken from.

        Parameters
        ----------
        X : matrix of shape (n_samples, n_features)
            The rows, which may have missing values themselves.
        y : ignored
            Accepted so that a pipeline can pass it.
        """
        model = self._snapshot()
        model._check_parameters()
        data = model._read(X)
        model._record_columns(X, data.shape[1])
        if not data.in_memory:
            require(2 * size(data) * data.dtype.itemsize, HOST, "The rows that KNNImputer keeps")
        with Workspace(storage_of(data.whole()).held) as space:
            xp, rows = namespace(space.array), _with_nan(space.array, model._marker)
            rows = space.export(xp.reshape(xp.reshape(rows, (-1,)), data.shape))  # laid out row by row
        model._fit_rows(Dense(rows), model.add_indicator)
        return self._become(model)

    def _fit_rows(self, rows: Storage, with_indicator: bool) -> None:
        metric = Metric.named("nan_euclidean")
        if callable(self.metric):
            metric = _GapFunction(partial(_with_markers, self.metric, self._marker))
        self._donors = Donors(rows, metric, copy=True)
        moments = summaries.measure(self._donors.rows, 1)
        self._means, self.indicator_ = np.where(moments.weight > 0, moments.mean, np.nan), None
        if with_indicator:  # one row is enough to show it which features have gaps
            present = 1.0 if self._marker == 0 else 0.0
            example = np.where(moments.weight < moments.samples, self._marker, present)
            self.indicator_ = MissingIndicator(missing_values=self._marker, error_on_new=False).fit([example])

    def __sklearn_is_fitted__(self) -> bool:
        return "_donors" in self.__dict__

    @property
    def _kept(self) -> Host:
        """Whether each feature has a column in the result."""
        return ~np.isnan(self._means) | self.keep_empty_features

    @overload
    def transform(self, X: Like[Kind]) -> Kind: ...
    @overload
    def transform(self, X: Any) -> Host: ...
    def transform(self, X: Any) -> Array:
        """Fill in the missing values of X.

        Parameters
        ----------
        X : matrix of shape (n_samples, n_features)
            The rows to complete.

        Returns
        -------
        array of shape (n_samples, n_features_out)
            In the array type and on the device of X. A float dtype is kept.
        """
        model = self._snapshot()
        if not model.__sklearn_is_fitted__():
            raise model._not_fitted()
        model._check_parameters()
        model._check_names(X)
        data = model._read(X)
        model._check_width(data.shape[1], model._donors.shape[1])
        dtype, flags = data.float_dtype, []
        if model.indicator_ is not None:  # first, since X may be filled in place
            every = data.map(partial(_flags, model._marker), 1, dtype, None)
            flags = [_columns(every, model.indicator_.features_)]
        filled = data.map(model._fill, 1, dtype, None if model.copy else data.as_out(dtype))
        filled = filled if model._kept.all() else _columns(filled, np.flatnonzero(model._kept))
        return namespace(filled).concat([filled, *flags], axis=1) if flags else filled

    def _fill(self, X: Array, axis: int, dtype: str, out: Array | None) -> Array:
        marked, wanted = _with_nan(X, self._marker), ~np.isnan(self._means)
        return _into(out, self._donors.fill(marked, wanted, self.n_neighbors, self._estimate, dtype))

    def _estimate(self, distances: Array, values: Array, columns: Array) -> Array:
        xp = namespace(distances)
        real = distances < xp.inf
        if callable(self.weights):
            answer = self.weights(to_host(xp.where(real, distances, xp.nan)))
            given = np.ones(distances.shape) if answer is None else np.array(answer, np.float64)
            expect(given, tuple(distances.shape), "What the weights function returned")
            weights = voting.bounded(move(np.where(given == given, given, 0.0), real), cast(real, "float64"))
        else:
            weights = voting.neighbor_weights(distances, self.weights, 1.0, cast(real, "float64"))
        means = voting.average(xp.where(real, values, 0.0)[:, :, None], weights)[:, 0]
        return xp.where(xp.any(weights != 0, axis=1), means, take_rows(move(self._means, means), columns))

    def get_feature_names_out(self, input_features: Any = None) -> Host:
        """The names of the features that are kept, and then of the indicators.

        Parameters
        ----------
        input_features : sequence of str, or None
            Names to check against the fitted ones, or to use if there are none.

        Returns
        -------
        NumPy object array of str
        """
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)  # type: ignore[arg-type]
        flags = [] if self.indicator_ is None else [self.indicator_.get_feature_names_out(names)]
        return np.concat([names[self._kept], *flags])

    def _saved_parameters(self) -> Saved:
        return super()._saved_parameters() | (
            {"missing_values": math.nan} if math.isnan(self._marker) else {}
        )

    def _saved_state(self) -> Saved:
        if not self.__sklearn_is_fitted__():
            return super()._saved_state()
        fit = {"rows": self._donors.rows.to_save(), "has_indicator": self.indicator_ is not None}
        return super()._saved_state() | fit

    def _restore_fit(self, state: Saved) -> None:
        super()._restore_fit(state)
        rows = self._read(state["rows"])
        expect(rows, (rows.shape[0], self.n_features_in_), "rows")
        self._fit_rows(Dense(_with_nan(rows.held, math.nan)), state["has_indicator"])


def _columns(X: Array, chosen: Host) -> Array:
    """X[:, chosen], for a lazy array too."""
    if storage_of(X).is_lazy:
        return X[:, chosen]
    with Workspace(X) as space:
        return space.export(namespace(space.array).take(space.array, move(chosen, space.array), axis=1))
