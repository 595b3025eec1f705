"""Scoring every k and weighting of one fold from one search."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.metrics import get_scorer
from sklearn.utils.metaestimators import available_if

from .._arrays.core import Array
from .._data import all_on_host
from .._neighbors.targets import are_objects, numbered
from .._types import Weights
from .scores import quick_score

Variants = Sequence[tuple[int, Weights]]


class _Answers:
    """A fitted model's answers for all variants, worked out when a scorer first asks."""

    def __init__(self, model: Any, X: Array, variants: Variants) -> None:
        self.model, self.X, self._variants = model, X, variants

    @cached_property
    def predictions(self) -> list[Array]:
        return all_on_host(self.model._predictions(self.X, self._variants))

    @cached_property
    def probabilities(self) -> list[Any]:
        flat = all_on_host(self.model._probabilities(self.X, self._variants))
        outputs = len(flat) // len(self._variants)
        return (
            flat
            if outputs == 1
            else [flat[start : start + outputs] for start in range(0, len(flat), outputs)]
        )


class _Variant(BaseEstimator):
    """Stands in for the model of one variant in front of a scikit-learn scorer."""

    def __init__(self, answers: _Answers, position: int) -> None:
        self.answers, self.position = answers, position

    @property
    def classes_(self) -> Any:
        return self.answers.model.classes_

    def _check(self, X: Array) -> None:
        if X is not self.answers.X:
            raise ValueError("A scoring function can only ask for predictions on the X that it is given.")

    def predict(self, X: Array) -> Array:
        self._check(X)
        return self.answers.predictions[self.position]

    @available_if(lambda self: hasattr(self.answers.model, "predict_proba"))
    def predict_proba(self, X: Array) -> Any:
        self._check(X)
        return self.answers.probabilities[self.position]

    def score(self, X: Array, y: Array, sample_weight: Array | None = None) -> float:
        return self.answers.model._score(y, self.predict(X), sample_weight)

    def __sklearn_tags__(self) -> Any:
        return self.answers.model.__sklearn_tags__()


def _by_position(model: Any) -> Any:
    """The classifier, with each class replaced by its position."""
    model = model._snapshot()
    model.classes_ = np.arange(len(model.classes_))
    return model


def _quick_scores(model: Any, X: Array, y: Array, variants: Variants, name: str) -> list[float]:
    """NaN for the variants that are left to scikit-learn's scorer, with its warnings and errors."""
    classes = model.classes_.tolist()
    score = quick_score(name, classes)
    present, truth = np.unique(y, return_inverse=True)
    if score is None or len(classes) < 2 or present.tolist() != classes:
        return [math.nan] * len(variants)
    answers = _Answers(_by_position(model), X, variants)
    found = answers.probabilities if score.takes_probabilities else answers.predictions
    return [score.of(truth, each) for each in found]


def score_variants(
    model: Any, X: Array, y: Array, variants: Variants, scoring: Any, sample_weight: Array | None = None
) -> list[float]:
    """The score of each (k, weights) on held-out X and NumPy y. With no `scoring`, the model's own."""
    scores = [math.nan] * len(variants)
    if scoring is not None and y.ndim == 1 and is_classifier(model):
        if are_objects(y):
            model, y = _by_position(model), numbered(y, model.classes_)
        if isinstance(scoring, str) and sample_weight is None and not model.outputs_2d_:
            scores = _quick_scores(model, X, y, variants, scoring)
    if left := [position for position, score in enumerate(scores) if math.isnan(score)]:
        answers = _Answers(model, X, [variants[position] for position in left])
        weighted = {} if sample_weight is None else {"sample_weight": sample_weight}
        scorer = _Variant.score if scoring is None else get_scorer(scoring)
        for place, position in enumerate(left):
            scores[position] = float(scorer(_Variant(answers, place), X, y, **weighted))
    return scores
