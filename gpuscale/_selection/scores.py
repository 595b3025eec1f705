"""Common classification scores, without the checks that cost scikit-learn's scorers a millisecond a call.

A fold is checked once, and then scored for every k and weighting. The arithmetic rounds as scikit-learn's
does, so that candidates tie exactly where they do in GridSearchCV.

`truth` and `predicted` hold positions in the classes, and every class is present in `truth`.
"""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from .._arrays.core import Array

Average: TypeAlias = Literal["macro", "micro", "weighted"]
# For each class: the rows rightly given it, the rows that have it, and the rows given it.
Ratio: TypeAlias = Callable[[Array, Array, Array], Array]

_RATIOS: dict[str, Ratio] = {
    "f1": lambda right, true, given: 2 * right / (true + given),
    "precision": lambda right, true, given: right / given,
    "recall": lambda right, true, given: right / true,
}


class QuickScore(NamedTuple):
    of: Callable[[Array, Array], float]  # truth and the model's answer; NaN where it is undefined
    takes_probabilities: bool = False


@np.errstate(invalid="ignore")
def _from_counts(
    ratio: Ratio, n_classes: int, average: Average | int, truth: Array, predicted: Array
) -> float:
    """A number as `average` picks that one class."""
    counts = [
        np.bincount(each, minlength=n_classes) for each in (truth[truth == predicted], truth, predicted)
    ]
    if average == "micro":
        return float(ratio(*map(np.sum, counts)))
    ratios = ratio(*counts)
    return float(ratios[average]) if isinstance(average, int) else _averaged(ratios, counts[1], average)


def _averaged(scores: Array, class_sizes: Array, average: Average) -> float:
    return float(np.average(scores, weights=class_sizes if average == "weighted" else None))


def _area_under_roc(positive: Array, confidence: Array) -> float:
    order = confidence.argsort()[::-1]
    confidence = confidence[order]
    # The curve has a point at the end of each run of equal confidence.
    is_last = np.ones(len(order), bool)
    is_last[:-1] = confidence[1:] != confidence[:-1]
    (ends,) = is_last.nonzero()
    hits = positive[order].cumsum()[ends]
    misses = ends + 1 - hits
    # A point midway between its neighbours adds no area, but it would change the rounding.
    up, across = hits[1:] - hits[:-1], misses[1:] - misses[:-1]
    kept = np.ones(len(ends), bool)
    kept[1:-1] = (up[1:] != up[:-1]) | (across[1:] != across[:-1])
    x, y = (np.concat([[0.0], each[kept] / each[-1]]) for each in (misses, hits))
    return float(((x[1:] - x[:-1]) * (y[1:] + y[:-1]) / 2).sum())


def _each_against_the_rest(average: Average, truth: Array, probabilities: Array) -> float:
    if probabilities.shape[1] == 2:
        return _area_under_roc(truth == 1, probabilities[:, 1])
    areas = [_area_under_roc(truth == label, column) for label, column in enumerate(probabilities.T)]
    return _averaged(np.array(areas), np.bincount(truth), average)


def quick_score(name: str, classes: list[object]) -> QuickScore | None:
    """The score of that name, or None if it is left to scikit-learn, which also words the refusals."""
    is_binary = len(classes) == 2
    if name == "roc_auc_ovr" or (is_binary and name in ("roc_auc", "roc_auc_ovo", "roc_auc_ovo_weighted")):
        return QuickScore(partial(_each_against_the_rest, "macro"), True)
    if name == "roc_auc_ovr_weighted":
        return QuickScore(partial(_each_against_the_rest, "weighted"), True)
    ratio, _, average = ("recall_macro" if name == "balanced_accuracy" else name).partition("_")
    if ratio not in _RATIOS:
        return None
    score = partial(_from_counts, _RATIOS[ratio], len(classes))
    if average == "macro" or average == "micro" or average == "weighted":
        return QuickScore(partial(score, average))
    return (
        QuickScore(partial(score, classes.index(1))) if not average and is_binary and 1 in classes else None
    )
