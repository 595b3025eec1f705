"""Regression by the neighbours' mean."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import r2_score

from .._arrays.core import Array, namespace
from .._bases import neighbors
from .._data import appended, storage_of
from .._estimator import Saved, expect
from .._inputs import read
from .._ops import voting
from .._progress import warn
from .._search.tasks import Batch
from .._types import Algorithm, MetricChoice, Weights
from .base import distance_dtype
from .supervised import KNeighborsSupervised, RadiusSupervised, Supervised, Tally
from .targets import encode_amounts


def _average(targets: Array, weights: Array) -> list[Array]:
    return [voting.average(targets, weights)]


def _average_in_parts(outputs: int, votes: voting.Votes) -> list[Array]:
    return [voting.average_of_parts(votes, outputs)]


def _present(
    dtype: str | None, flat: bool, batch: Batch, means: list[Array], alone: Array | None
) -> list[Array]:
    if alone is not None and namespace(alone).any(alone):
        warn("One or more samples have no neighbors within specified radius; predicting NaN.")
    return [batch.space.export(means[0][:, 0] if flat else means[0], dtype or batch.space.default_float)]


class Regressor(Supervised):
    _target_dtype: str | None
    _target_shape: Sequence[int]
    _saved_attributes = (*Supervised._saved_attributes, "_target_dtype", "_target_shape")

    def _encode(self, y: Array) -> dict[str, Any]:
        y = read(y, "y")
        return {
            "_targets": encode_amounts(y),
            "_target_dtype": distance_dtype(storage_of(y)),
            "_target_shape": list(y.shape[1:]),
        }

    def _append_targets(self, y: Array) -> None:
        more = self._encode(y)
        self._targets = appended(self._targets, more["_targets"])
        if more["_target_dtype"] != self._target_dtype:  # a mix of types gives float64
            self._target_dtype = "float64"

    def _restore_fit(self, state: Saved) -> None:
        super()._restore_fit(state)
        expect(
            state["targets"], (self.n_samples_fit_, max(self._target_shape, default=1)), "targets", "float64"
        )
        self._targets = encode_amounts(state["targets"])

    def _predictions(self, X: Any, variants: Sequence[tuple[int | None, Weights]]) -> list[Array]:
        queries = self._read_queries(X)
        outputs = max(self._target_shape, default=1)
        most = self._request_for(queries, [k for k, _ in variants]).k
        present = partial(_present, self._target_dtype, not self._target_shape)
        tally = Tally(_average, partial(_average_in_parts, outputs))
        return self._predict(queries, variants, tally, present, outputs, outputs * most)

    def _score(self, y: Array, predicted: Array, sample_weight: Array | None) -> float:
        y = read(y, "y").astype(np.float64)
        if y.shape == predicted.shape and sample_weight is None:  # r2_score takes longer than a small search
            residual, total = (((y - guess) ** 2).sum(axis=0) for guess in (predicted, y.mean(axis=0)))
            if np.all((total > 0) & np.isfinite(residual)):
                return float(np.mean(1 - residual / total))
        return float(r2_score(y, predicted.astype(np.float64), sample_weight=sample_weight))


class KNeighborsRegressor(Regressor, KNeighborsSupervised, neighbors.KNeighborsRegressor):
    """Predict the weighted mean of the k nearest rows' targets.

    >>> KNeighborsRegressor(2).fit([[0.0], [1.0], [9.0]], [10.0, 20.0, 90.0]).predict([[0.2]]).tolist()
    [15.0]
    """


class RadiusNeighborsRegressor(Regressor, RadiusSupervised, neighbors.RadiusNeighborsRegressor):
    """Predict the weighted mean of the targets within a radius, or NaN where there are none.

    >>> RadiusNeighborsRegressor(1.0).fit([[0.0], [1.0], [9.0]], [10.0, 20.0, 90.0]).predict([[0.2]]).tolist()
    [15.0]
    """

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: Weights = "uniform",
        algorithm: Algorithm = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: MetricChoice = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        temperature: float = 0.07,
        copy: bool = True,
    ) -> None:
        self._set_parameters(locals())
