"""Scores in the layout of GridSearchCV's `cv_results_`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.stats import rankdata

from .._arrays.core import Array
from .._progress import warn


def tabulate(
    candidates: Sequence[dict[str, Any]], scores: Array, fit_times: Array, score_times: Array
) -> dict[str, Any]:
    """The three arrays have a row for each candidate and a column for each fold."""
    results: dict[str, Any] = {}
    for name, times in (("fit_time", fit_times), ("score_time", score_times)):
        results[f"mean_{name}"], results[f"std_{name}"] = times.mean(axis=1), times.std(axis=1)
    for name in candidates[0]:
        values = (candidate[name] for candidate in candidates)
        column = np.fromiter(values, np.int64 if name == "n_neighbors" else object)
        results[f"param_{name}"] = np.ma.MaskedArray(column, mask=False)
    results["params"] = list(candidates)
    for fold in range(scores.shape[1]):
        results[f"split{fold}_test_score"] = scores[:, fold].copy()
    means = scores.mean(axis=1)
    if np.isnan(means).all():
        raise ValueError("Every score is NaN, so nothing can be chosen. Are the folds large enough to score?")
    if np.isnan(means).any():
        warn("Some scores are NaN. Those candidates are ranked last.")
    results["mean_test_score"], results["std_test_score"] = means, scores.std(axis=1)
    results["rank_test_score"] = rankdata(np.where(np.isnan(means), np.inf, -means), method="min").astype(
        np.int32
    )
    return results
