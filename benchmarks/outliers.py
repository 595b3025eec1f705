"""LocalOutlierFactor beside scikit-learn and scikit-learn-intelex."""

from functools import partial

from benchmarks import data
from benchmarks.workflows import same_call


def _fit_predict(module, X, _):
    return lambda: module.LocalOutlierFactor(n_jobs=-1).fit_predict(X)


def _novelty(module, X, queries):
    return partial(module.LocalOutlierFactor(novelty=True, n_jobs=-1).fit(X).score_samples, queries)


for label, make in (
    ("200,000 x 3", partial(data.synthetic, "random", 200_000, 20_000, 3)),
    ("30,000 x 30", partial(data.synthetic, "clustered", 30_000, 5000, 30)),
    ("20,000 x 128, float64", partial(data.synthetic, "random", 20_000, 5000, 128, "float64")),
    ("diamonds", partial(data.split_table, "diamonds", 5000)),
):
    same_call(f"LocalOutlierFactor fit_predict, {label}", make, _fit_predict, target=3)
    same_call(f"LocalOutlierFactor score_samples, {label}", make, _novelty, target=3)
