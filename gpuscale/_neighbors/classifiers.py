"""Classification by the neighbours' vote."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import accumulate
from numbers import Integral
from typing import Any, ClassVar, TypeAlias, overload

import numpy as np
from sklearn.metrics import accuracy_score

from .._arrays.core import FLOATS, INTEGERS, Array, dtype_name, namespace
from .._arrays.functions import take_rows
from .._arrays.transfer import Replicated, move, to_host
from .._arrays.workspace import Workspace
from .._bases import neighbors
from .._data import Dense, Storage, on_host
from .._estimator import Saved, expect
from .._ops import voting
from .._progress import warn
from .._search.tasks import Batch
from .._types import Algorithm, Host, Kind, Like, MetricChoice, Weights
from .supervised import KNeighborsSupervised, RadiusSupervised, Supervised, Tally
from .targets import append_labels, are_objects, encode_labels

Count: TypeAlias = Callable[[Array, Array, int], Array]  # voting.winners or voting.probabilities


def _tally(count: Count, sizes: Sequence[int]) -> Tally:
    return Tally(partial(_count_whole, count, sizes), partial(_count_in_parts, count, sizes))


def _count_whole(count: Count, sizes: Sequence[int], labels: Array, weights: Array) -> list[Array]:
    return [count(labels[:, :, output], weights, size) for output, size in enumerate(sizes)]


def _count_in_parts(count: Count, sizes: Sequence[int], votes: voting.Votes) -> list[Array]:
    totals = voting.totals_by_label(votes, sizes)
    return [count(np.arange(each.size)[None], each, each.size) for each in totals]


def _check_outliers(
    batch: Batch, alone: Array, classes: Sequence[Array], outliers: Sequence[Any] | None
) -> None:
    """Refuses, or warns of, queries that have no neighbours."""
    if not namespace(alone).any(alone):
        return
    if outliers is None:
        queries = np.flatnonzero(to_host(alone)) + batch.first
        raise ValueError(
            f"No neighbors found for test samples {queries!r}, so they have no class. Use a larger radius, "
            "or set outlier_label."
        )
    for known, label in zip(classes, outliers, strict=True):
        if label not in known:
            message = f"Outlier label {label} is not in training classes, so no class gets its probability."
            warn(message)


def _fits_caller(space: Workspace, labels: Array) -> bool:
    """Whether the caller's library can hold these labels unchanged."""
    name = dtype_name(labels.dtype)
    if name not in FLOATS + INTEGERS:
        return False
    return space.held_as(name) == name or bool((labels.astype(space.held_as(name)) == labels).all())


@lru_cache(maxsize=16)
def _replicated(dtype: np.dtype[Any], labels: bytes) -> Replicated:
    """Numeric labels go to a device once. They are known by their values, since users may edit `classes_`."""
    return Replicated(np.frombuffer(labels, dtype).copy())


def _present_labels(
    classes: Sequence[Array],
    outliers: Sequence[Any] | None,
    choices: Array,
    batch: Batch,
    codes: list[Array],
    alone: Array | None,
) -> list[Array]:
    """`choices` has each output's classes, and after them each output's outlier label."""
    xp = namespace(codes[0])
    starts = list(accumulate(map(len, classes), initial=0))
    if len(codes) > 1:
        codes = [each + start for each, start in zip(codes, starts, strict=False)]
    if alone is not None:
        _check_outliers(batch, alone, classes, outliers)
        codes = [xp.where(alone, starts[-1] + output, each) for output, each in enumerate(codes)]
    positions = codes[0] if len(codes) == 1 else xp.stack(codes, axis=1)
    if batch.space.is_numpy or not _fits_caller(batch.space, choices):
        return [choices[to_host(positions)]]
    kept = _replicated(choices.dtype, choices.tobytes())
    return [batch.space.export(take_rows(kept.like(positions), positions))]


def _present_probabilities(
    classes: Sequence[Array],
    outliers: Sequence[Any] | None,
    batch: Batch,
    shares: list[Array],
    alone: Array | None,
) -> list[Array]:
    if alone is not None:
        _check_outliers(batch, alone, classes, outliers)
        for output, label in enumerate(outliers or ()):
            certain = move((classes[output] == label) * 1.0, alone)
            shares[output] = namespace(alone).where(alone[:, None], certain, shares[output])
    return [batch.space.export(each, batch.space.default_float) for each in shares]


class Classifier(Supervised):
    classes_: Host | Any  # a list of them for several outputs
    outputs_2d_: bool
    _class_counts: list[int]  # for each output; the positions in `_targets` stay below them
    _saved_attributes = (*Supervised._saved_attributes, "classes_", "outputs_2d_")

    def _encode(self, y: Array) -> dict[str, Any]:
        return self._holding(*encode_labels(y))

    def _append_targets(self, y: Array) -> None:
        self.__dict__.update(self._holding(*append_labels(self._classes(), self._targets, y)))

    def _holding(self, classes: list[Array], table: Storage) -> dict[str, Any]:
        many = len(classes) > 1
        return {
            "classes_": classes if many else classes[0],
            "outputs_2d_": many,
            "_targets": table,
            "_class_counts": list(map(len, classes)),
        }

    def _restore_fit(self, state: Saved) -> None:
        super()._restore_fit(state)
        targets, sizes = (
            state["targets"],
            list(map(len, self.classes_ if self.outputs_2d_ else [self.classes_])),
        )
        expect(targets, (self.n_samples_fit_, len(sizes)), "targets", "int64")
        if targets.min() < 0 or (targets.max(axis=0) >= sizes).any():
            raise ValueError("a label is not among the classes")
        self._targets, self._class_counts = Dense(targets), sizes

    def _classes(self) -> list[Array]:
        classes = list(map(np.asarray, self.classes_ if self.outputs_2d_ else [self.classes_]))
        if [each.shape for each in classes] != [(count,) for count in self._class_counts]:
            raise ValueError(
                f"classes_ no longer has as many labels as the fit found, which was {self._class_counts}."
            )
        return classes

    def _outliers(self) -> list[Any] | None:
        return None

    def _predictions(self, X: Any, variants: Sequence[tuple[int | None, Weights]]) -> list[Array]:
        queries = self._read_queries(X)
        classes, outliers = self._classes(), self._outliers()
        sizes = self._class_counts
        extra = [np.array([label], dtype=classes[0].dtype.type) for label in outliers or ()]
        present = partial(_present_labels, classes, outliers, np.concat(classes + extra))
        return self._predict(
            queries, variants, _tally(voting.winners, sizes), present, len(sizes), max(sizes)
        )

    def _probabilities(self, X: Any, variants: Sequence[tuple[int | None, Weights]]) -> list[Array]:
        """What `predict_proba` gives for each variant and output, from one search."""
        queries = self._read_queries(X)
        sizes = self._class_counts
        present = partial(_present_probabilities, self._classes(), self._outliers())
        return self._predict(
            queries, variants, _tally(voting.probabilities, sizes), present, sum(sizes), sum(sizes)
        )

    @overload
    def predict_proba(self, X: Like[Kind] | None) -> Kind: ...
    @overload
    def predict_proba(self, X: Any) -> Host: ...
    def predict_proba(self, X: Any) -> Any:
        """Each class's share of the vote.

        Returns
        -------
        probabilities
        """
        shares = self._snapshot()._probabilities(X, [(None, self.weights)])
        return shares if len(shares) > 1 else shares[0]

    def _score(self, y: Array, predicted: Array, sample_weight: Array | None) -> float:
        if y.shape == (len(predicted), 1) and predicted.ndim == 1:
            y = y[:, 0]
        if y.shape == predicted.shape and (y.dtype.kind == predicted.dtype.kind != "f" or are_objects(y)):
            right = y == predicted
            return float(np.average(right.all(axis=1) if right.ndim == 2 else right, weights=sample_weight))
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))


class KNeighborsClassifier(Classifier, KNeighborsSupervised, neighbors.KNeighborsClassifier):
    """Classify by the vote of the k nearest rows. A tied vote goes to the smallest label.

    >>> KNeighborsClassifier(1).fit([[0.0], [10.0]], ["low", "high"]).predict([[8.0]]).tolist()
    ['high']

    Attributes
    ----------
    classes_ : NumPy array, or a list of them for several outputs
    outputs_2d_ : bool
    """


class RadiusNeighborsClassifier(Classifier, RadiusSupervised, neighbors.RadiusNeighborsClassifier):
    """Classify by the vote of the rows within a radius.

    >>> model = RadiusNeighborsClassifier(2.0, outlier_label=-1).fit([[0.0], [10.0]], [0, 1])
    >>> model.predict([[9.0], [5.0]]).tolist()
    [1, -1]

    Parameters
    ----------
    outlier_label : a label, one for each output, "most_frequent" or None
        What a query with no neighbours gets. None makes that an error.
    """

    outlier_label: Any
    outlier_label_: list[Any] | None
    _saved_attributes = (*Classifier._saved_attributes, "outlier_label_")

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **RadiusSupervised._parameter_constraints,
        "outlier_label": [Integral, str, "array-like", None],
    }

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: Weights = "uniform",
        algorithm: Algorithm = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: MetricChoice = "minkowski",
        outlier_label: Any = None,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        temperature: float = 0.07,
        copy: bool = True,
    ) -> None:
        self._set_parameters(locals())

    def _outliers(self) -> list[Any] | None:
        labels = self.outlier_label_
        if labels is not None and len(labels) != len(self._class_counts):
            raise ValueError(f"outlier_label_ must have one label for each output, not {labels!r}.")
        return labels

    def _holding(self, classes: list[Array], table: Storage) -> dict[str, Any]:
        return super()._holding(classes, table) | {"outlier_label_": self._outlier_labels(classes, table)}

    def _outlier_labels(self, classes: list[Array], table: Storage) -> list[Any] | None:
        wanted = self.outlier_label
        if wanted is None:
            return None
        if isinstance(wanted, str) and wanted == "most_frequent":
            codes = on_host(table.held)
            counts = (
                np.bincount(codes[:, output], minlength=len(known)) for output, known in enumerate(classes)
            )
            return [known[int(count.argmax())] for known, count in zip(classes, counts, strict=True)]
        labels: list[Any] = [wanted] * len(classes) if np.isscalar(wanted) else list(wanted)
        if len(labels) != len(classes):
            raise ValueError(
                f"The length of outlier_label: {wanted!s} is inconsistent with the output "
                f"length: {len(classes)}"
            )
        for known, label in zip(classes, labels, strict=True):
            if not np.isscalar(label):
                raise TypeError(
                    f"The outlier_label of classes {known} is supposed to be a scalar, got {label}."
                )
            if not _same_kind(known, label):
                raise TypeError(
                    f"The dtype of outlier_label {label!s} is inconsistent with classes {known} in y."
                )
        return labels


def _same_kind(classes: Array, label: Any) -> bool:
    if classes.dtype.kind in "OUST" or isinstance(label, str):
        return classes.dtype.kind in "OUST" and isinstance(label, str)
    return bool(np.asarray(label).astype(classes.dtype) == label)
