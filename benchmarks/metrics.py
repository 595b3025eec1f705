"""Weighted metrics, sets and imputation, beside scikit-learn, scikit-learn-intelex, SciPy and faiss."""

from functools import partial
from importlib import import_module

import numpy as np
import scipy.sparse
from numpy.testing import assert_allclose

from benchmarks import data
from benchmarks.case import Case
from tests import oracle

K = 10


def correlated(n, m, d):
    """Rows, queries, and the parameters of each weighted metric."""
    mixing = np.random.default_rng(3).standard_normal((d, d), np.float32)
    X, queries = (each @ mixing for each in data.synthetic("random", n, m, d))
    variances = X.var(axis=0, dtype=np.float64)
    parameters = {
        "seuclidean": {"V": variances},
        "mahalanobis": {"VI": np.linalg.inv(np.cov(X.T))},
        "minkowski": {"w": 1 / variances},
    }
    return X, queries, parameters


def flags(n, m, d, share=0.5):
    both = np.random.default_rng(0).integers(200, size=(data.rows(n) + data.rows(m), d), dtype=np.uint8)
    return *np.split(both < 200 * share, [data.rows(n)]), {}


def with_gaps(n, d):
    X = data.normal(n, d, "float64")
    return np.where(np.random.default_rng(1).random(X.shape) < 0.1, np.nan, X)


def search(module, metric, given, p=2, form=np.asarray, **settings):
    X, queries, parameters = form(given[0]), form(given[1]), given[2].get(metric)
    model = import_module(module).NearestNeighbors(
        n_neighbors=K, metric=metric, p=p, metric_params=parameters, n_jobs=-1, **settings
    )
    return lambda: model.fit(X).kneighbors(queries)


def binary_flat(given):
    import faiss

    def call():
        index = faiss.IndexBinaryFlat(given[0].shape[1])
        index.add(np.packbits(given[0], axis=1))
        return index.search(np.packbits(given[1], axis=1), K)

    return call


def check(metric, p, given, result):
    X, queries, parameters = given
    for query in (0, len(queries) - 1):
        parts = np.array_split(X, -(-X.size // 2**22))
        asked, arrays = queries[query, None], parameters.get(metric, {})
        exact = np.concat([oracle.distances(asked, part, metric, p, **arrays)[0] for part in parts])
        assert_allclose(exact[result[1][query]], np.sort(exact)[:K], rtol=1e-9)


def add(label, make, metric, peers, target, p=2, **settings):
    ours = partial(search, "gpuscale", metric, p=p, **settings)
    name = f"metrics: {label}, {metric}, k={K}"
    Case(name, make, {"gpuscale": ours, **peers}, target, partial(check, metric, p))


def scikit_learn(metric, p=2):
    return {
        f"{library} brute": partial(search, f"{library}.neighbors", metric, p=p, algorithm="brute")
        for library in ("sklearn", "sklearnex")
    }


for metric, p in (("mahalanobis", 2), ("seuclidean", 2), ("minkowski", 1), ("minkowski", 2)):
    label = f"20,000 x 32, 500 queries{f', p={p}, w' if metric == 'minkowski' else ''}"
    add(
        label,
        partial(correlated, 20_000, 500, 32),
        metric,
        scikit_learn(metric, p),
        10 if metric == "mahalanobis" else 2,
        p,
    )
for metric, p in (("mahalanobis", 2), ("seuclidean", 2), ("minkowski", 1)):
    plain = {"gpuscale unweighted": partial(search, "gpuscale", "manhattan" if p == 1 else "euclidean")}
    make = partial(correlated, 100_000, 2000, 64)
    add("100,000 x 64, 2,000 queries, beside the plain metric", make, metric, plain, 0.7, p)
add("20,000 x 32, 500 queries", partial(correlated, 20_000, 500, 32), "canberra", scikit_learn("canberra"), 2)

for metric, target in (("hamming", 1), ("jaccard", 0.5)):
    make = partial(flags, 100_000, 1000, 1024)
    add("100,000 x 1,024 booleans, 1,000 queries", make, metric, {"faiss": binary_flat}, target)
    add("the same booleans, not copied", make, metric, {"faiss": binary_flat}, target, copy=False)
add(
    "100,000 x 2,048 sparse booleans, 1% true, 1,000 queries",
    partial(flags, 100_000, 1000, 2048, 0.01),
    "jaccard",
    {"faiss": binary_flat},
    0.5,
    form=scipy.sparse.csr_array,
)


def table(module, metric, given):
    measure = getattr(import_module(module), "cdist" if "scipy" in module else "pairwise_distances")
    return partial(measure, given[1], given[0], metric, **given[2].get(metric, {}))


for metric, target in (("mahalanobis", 2), ("seuclidean", 2), ("braycurtis", 2)):
    modules = {"gpuscale": "gpuscale", "sklearn": "sklearn.metrics", "scipy": "scipy.spatial.distance"}
    Case(
        f"metrics: pairwise 1,000 x 4,000 x 32, {metric}",
        partial(correlated, 4000, 1000, 32),
        {name: partial(table, module, metric) for name, module in modules.items()},
        target,
    )


def impute(module, X):
    return partial(import_module(module).KNNImputer().fit_transform, X)


def check_imputed(X, filled):
    assert_allclose(filled[:20], import_module("sklearn.impute").KNNImputer().fit(X).transform(X[:20]))


for n, d in ((15_000, 30), (1000, 10)):
    Case(
        f"metrics: KNNImputer {n:,} x {d}, a tenth missing",
        partial(with_gaps, n, d),
        {"gpuscale": partial(impute, "gpuscale"), "sklearn": partial(impute, "sklearn.impute")},
        10 if n > 1000 else 2,
        check_imputed,
    )
