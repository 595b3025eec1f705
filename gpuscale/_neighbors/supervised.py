"""What classifiers and regressors share: targets, and the weight of each neighbour."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias, get_args, overload

import numpy as np

from .._arrays.core import Array, cast, namespace
from .._arrays.memory import join
from .._arrays.transfer import move, to_host
from .._compat import Interval, StrOptions
from .._data import Dense, Storage, all_on_host, appended, on_host
from .._estimator import Saved
from .._inputs import as_labels, read, read_host, read_weights
from .._kernels.metrics import Metric
from .._ops import voting
from .._search.requests import Nearest, Request
from .._search.tasks import Batch, Crowd, Task
from .._types import Algorithm, Host, Kind, Like, MetricChoice, Weights, WeightsName
from .growth import Growing
from .queries import KNeighborsQueries, RadiusQueries, split
from .targets import check_shape

_RULES = get_args(WeightsName)
# From a batch, its tallies and, for a radius, the mask of queries with no vote, to the caller's arrays.
Present: TypeAlias = Callable[[Batch, list[Array], Array | None], list[Array]]


class Tally(NamedTuple):
    """From votes to arrays with a row for each query."""

    whole: Callable[
        [Array, Array], list[Array]
    ]  # takes (queries, k, outputs) targets and (queries, k) weights
    in_parts: Callable[[voting.Votes], list[Array]]


@dataclass(frozen=True)
class Prediction:
    """Turns a batch of neighbours into predictions, once for each (k, weights) variant."""

    variants: Sequence[tuple[int | None, Weights]]
    temperature: float
    largest_first: bool
    tally: Tally
    present: Present

    def __call__(self, batch: Batch) -> list[Array]:
        each = self._nearest if batch.found.counts is None else self._within
        return [result for k, rule in self.variants for result in each(batch, k, rule)]

    def _nearest(self, batch: Batch, k: int | None, rule: Weights) -> list[Array]:
        distances, targets, *given = (each[:, :k, ...] for each in (batch.found.distances, *batch.entries))
        shares = given[0] if given else None
        if callable(rule):
            shown = batch.space.export(-distances if self.largest_first else distances)
            weights = _checked(batch.space.adopt(read(rule(shown), "weights")), distances)
            weights = voting.bounded(weights, shares)
        else:
            weights = voting.neighbor_weights(distances, rule, self.temperature, shares)
        xp = namespace(weights)
        if (callable(rule) or given) and not xp.all(xp.any(weights != 0, axis=1)):
            raise ValueError(
                "All neighbors of some sample is getting zero weights. Please modify 'weights' to avoid this "
                "case if you are using a user-defined function. With vote_weight, raise n_neighbors."
            )
        return self.present(batch, self.tally.whole(targets, weights), None)

    def _within(self, batch: Batch, k: int | None, rule: Weights) -> list[Array]:
        distances, _, counts = batch.found
        targets, *shares = batch.entries
        if callable(rule):  # it gets scikit-learn's ragged form, and its weights take the distances' place
            edges = [0, *np.cumsum(to_host(counts)).tolist()]
            given = rule(split(to_host(-distances if self.largest_first else distances), edges))
            distances = _checked(batch.space.adopt(np.concatenate(list(given), dtype=np.float64)), distances)

        def reduce(real: Array, values: Array, targets: Array, *shares: Array) -> list[Array]:
            share = real * shares[0] if shares else real
            if callable(rule):
                weights = voting.bounded(values, share)
            else:
                weights = voting.neighbor_weights(values, rule, self.temperature, share)
            return [~namespace(weights).any(weights != 0, axis=1), *self.tally.whole(targets, weights)]

        alone, *tallies = voting.over_ragged(reduce, counts, [distances, targets, *shares])
        return self.present(batch, tallies, alone)

    def of_crowd(self, batch: Batch, crowd: Crowd) -> list[Array]:
        """For one query with more neighbours than the budget holds, and a named rule."""
        [(_, rule)] = self.variants
        assert not callable(rule)
        xp, alone = namespace(batch.found.counts), np.ones(1, bool)

        def parts() -> Iterator[tuple[Array, Array, Array]]:
            """Distances, targets and shares."""
            for part in crowd():
                distances, targets, *given = part.found.distances, *part.entries
                if distances.shape[0]:
                    yield distances, targets, given[0] if given else xp.ones_like(distances)

        nearest = np.inf
        for distances, _, shares in () if rule in (None, "uniform") else parts():
            nearest = min(nearest, float(xp.min(xp.where(shares > 0, distances, xp.inf))))

        def votes() -> voting.Votes:
            for distances, targets, shares in parts():
                # Weights are relative to the nearest voter of all, so it stands before each part.
                distances = join([xp.full_like(distances[:1], nearest), distances])[None, :]
                shares = join([xp.ones_like(shares[:1]), shares])[None, :]
                weights = to_host(voting.neighbor_weights(distances, rule, self.temperature, shares))[:, 1:]
                alone[0] &= not weights.any()
                yield to_host(targets)[None], weights

        tallies = [move(each, batch.found.counts) for each in self.tally.in_parts(votes())]
        return self.present(batch, tallies, move(alone, batch.found.counts))


def _checked(weights: Array, distances: Array) -> Array:
    if tuple(weights.shape) != tuple(distances.shape):
        raise ValueError(
            f"The weights function gave shape {tuple(weights.shape)} for {tuple(distances.shape)} distances."
        )
    weights = cast(weights, "float64")
    xp = namespace(weights)
    if not xp.all(weights > -xp.inf):
        raise ValueError("The weights function returned NaN or minus infinity.")
    return weights


def check_rule(rule: Weights, metric: Metric) -> None:
    if not callable(rule) and rule not in (None, *_RULES):
        raise ValueError(f"weights must be 'uniform', 'distance', 'softmax' or a function, not {rule!r}.")
    if rule == "distance" and metric.largest_first:
        raise ValueError(f"weights='distance' needs a distance, which {metric.name} is not. Use 'softmax'.")


class Supervised(Growing):
    weights: Weights
    temperature: float
    _targets: Storage
    _shares: Storage | None

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "weights": [StrOptions(set(_RULES)), callable, None],
        "temperature": [Interval(Real, 0, None, closed="neither")],
    }

    def _resolve_metric(self) -> Metric:
        metric = super()._resolve_metric()
        check_rule(self.weights, metric)
        return metric

    def _encode(self, y: Array) -> dict[str, Any]:
        """The attributes that hold the targets."""
        raise NotImplementedError

    def _append_targets(self, y: Array) -> None:
        """It is called on a snapshot."""
        raise NotImplementedError

    def _predictions(self, X: Any, variants: Sequence[tuple[int | None, Weights]]) -> list[Array]:
        """What `predict` gives for each (k, weights), from one search."""
        raise NotImplementedError

    def _score(self, y: Array, predicted: Array, sample_weight: Array | None) -> float:
        raise NotImplementedError

    def _request_for(self, queries: Storage | None, ks: Sequence[int | None]) -> Request:
        raise NotImplementedError

    def fit(self, X: Any, y: Any, vote_weight: Any = None) -> Self:
        """Take X as the rows to search among, and y as their targets.

        Parameters
        ----------
        X : matrix of shape (n_samples, n_features)
            The rows to search among, dense or sparse, or a fitted neighbours model that holds them.
        vote_weight : array of shape (n_samples,) or None
            Multiplies each row's vote. That is not the same as repeating the row, which is what
            scikit-learn's meta-estimators would take a `sample_weight` to mean.
        """
        model = self._snapshot()
        data = model._read_rows(X)
        model.__dict__.update(model._encode(self._read_targets(y, data.shape[0])))
        model._shares = (
            None if vote_weight is None else Dense(read_weights(vote_weight, data.shape[0], "vote_weight"))
        )
        model._fit_rows(X, data)
        return self._become(model)

    def _read_targets(self, y: Any, n_rows: int) -> Array:
        if y is None:
            raise ValueError(f"This {type(self).__name__} requires y to be passed, but the target y is None.")
        y = as_labels(y)
        check_shape(y, n_rows)
        return y

    def add(self, X: Any, y: Any, vote_weight: Any = None) -> Self:
        """Append a copy of more rows and their targets, as if they had followed the others in `fit`.

        Parameters
        ----------
        X : matrix of shape (n_added, n_features)
            The rows to append. Their labels may be new.
        vote_weight : array of shape (n_added,) or None
            As in `fit`. Rows that were given none, then or now, have a weight of 1.
        """

        def add_targets(model: Self, more: Storage) -> None:
            targets = model._read_targets(y, more.shape[0])
            if more.shape[0]:
                outputs, expected = max(targets.shape[1:], default=1), model._targets.shape[1]
                if outputs != expected:
                    raise ValueError(f"y has {outputs} outputs, but the model was fitted on {expected}.")
                model._append_targets(targets)
                model._append_shares(vote_weight, more.shape[0])

        return self._add(X, add_targets)

    def _append_shares(self, vote_weight: Any, count: int) -> None:
        if vote_weight is None and self._shares is None:
            return
        shares = np.ones(count) if vote_weight is None else read_host(vote_weight, "vote_weight")
        if shares.any() or shares.shape != (count,):  # all may be 0 here, since the earlier ones are not
            shares = read_weights(shares, count, "vote_weight")
        self._shares = appended(self._shares or Dense(np.ones(self.n_samples_fit_)), Dense(shares))

    def _saved_fit(self) -> Saved:
        weights = self._shares and self._shares.to_save()
        return super()._saved_fit() | {"targets": self._targets.to_save(), "sample_weight": weights}

    def _restore_fit(self, state: Saved) -> None:
        super()._restore_fit(state)
        weights = state["sample_weight"]
        self._shares = None if weights is None else Dense(read_weights(weights, self.n_samples_fit_))

    def _predict(
        self,
        queries: Storage | None,
        variants: Sequence[tuple[int | None, Weights]],
        tally: Tally,
        present: Present,
        width: int,
        scratch: int,
    ) -> list[Array]:
        """`width` is the numbers returned for each query and variant, and `scratch` those held meanwhile."""
        for _, rule in variants:
            check_rule(rule, self._corpus.metric)
        if not (isinstance(self.temperature, Real) and 0 < self.temperature < np.inf):
            raise ValueError(f"temperature must be a finite number above 0, not {self.temperature!r}.")
        request = self._request_for(queries, [k for k, _ in variants])
        finish = Prediction(variants, self.temperature, self._corpus.metric.largest_first, tally, present)
        tables = [self._targets] if self._shares is None else [self._targets, self._shares]
        # A function is promised all of a query's distances at once.
        of_crowd = None if any(callable(rule) for _, rule in variants) else finish.of_crowd
        return self._run(
            queries, Task(request, finish, tables, 4 * width * len(variants), 32 * scratch, of_crowd)
        )

    @overload
    def predict(self, X: Like[Kind] | None) -> Kind: ...
    @overload
    def predict(self, X: Any) -> Host: ...
    def predict(self, X: Any) -> Array:
        """The prediction for each query or, for None, for each fitted row from the others.

        Returns
        -------
        predictions
        """
        return self._snapshot()._predictions(X, [(None, self.weights)])[0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy for a classifier, and R² for a regressor.

        Returns
        -------
        float
        """
        return self._scores([self.predict(X)], y, sample_weight)[0]

    def _scores(self, predictions: Sequence[Array], y: Any, sample_weight: Any) -> list[float]:
        y = on_host(as_labels(y))
        check_shape(y, predictions[0].shape[0])
        if len(y) == 0:
            raise ValueError("There is no score for 0 samples.")
        weights = None if sample_weight is None else read_weights(sample_weight, len(y))
        return [self._score(y, predicted, weights) for predicted in all_on_host(predictions)]


class KNeighborsSupervised(Supervised, KNeighborsQueries):
    _parameter_constraints: ClassVar[dict[str, Any]] = (
        KNeighborsQueries._parameter_constraints | Supervised._parameter_constraints
    )

    def __init__(
        self,
        n_neighbors: int = 5,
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

    def _request_for(self, queries: Storage | None, ks: Sequence[int | None]) -> Request:
        return Nearest(max(self._request(queries, k).k for k in ks))

    def score_by_k(
        self, X: Any, y: Any, n_neighbors: Iterable[int], sample_weight: Any = None
    ) -> dict[int, float]:
        """`score` for each k in `n_neighbors`, all from one search.

        Parameters
        ----------
        n_neighbors : iterable of int
            The values of k.

        Returns
        -------
        dict from k to its score
        """
        ks = list(n_neighbors)
        if not ks:
            raise ValueError("n_neighbors is empty.")
        predictions = self._snapshot()._predictions(X, [(k, self.weights) for k in ks])
        return dict(zip(map(int, ks), self._scores(predictions, y, sample_weight), strict=True))


class RadiusSupervised(Supervised, RadiusQueries):
    _parameter_constraints: ClassVar[dict[str, Any]] = (
        RadiusQueries._parameter_constraints | Supervised._parameter_constraints
    )

    def _request_for(self, queries: Storage | None, ks: Sequence[int | None]) -> Request:
        return self._within(queries)
