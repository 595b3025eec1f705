"""Sparse matrices, and frames with dummies, beside scikit-learn and sparse_dot_topn."""

import gzip
import os
import re
from functools import cache, partial
from importlib import import_module
from pathlib import Path

import numpy as np
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.preprocessing import OneHotEncoder

from benchmarks import data, neighbors, scalers
from benchmarks.case import Case
from tests import oracle

# Debian's dict-gcide: the GNU Collaborative International Dictionary of English, from Webster's of 1913 and
# WordNet, edited by Patrick J. Cassidy and others, under the GPL.
DICTIONARY = Path("/usr/share/dictd/gcide.dict.dz")


@cache
def entries():
    """One document for each entry, shuffled. An entry starts with its headword, in the first column."""
    text = gzip.decompress(DICTIONARY.read_bytes()).decode(errors="replace")
    documents = re.split(r"\n\n(?=\S)", text)
    return [documents[each] for each in np.random.default_rng(0).permutation(len(documents))]


def text(n, vectorizer=TfidfVectorizer, **settings):
    return vectorizer(**settings).fit_transform(entries()[: data.rows(n)])


def categories(n, levels):
    """A column for each count of levels. Some levels are far more common than others."""
    rng = np.random.default_rng(0)
    return np.stack([(count * rng.random(data.rows(n)) ** 3).astype(int) for count in levels], axis=1)


def one_hot(n, n_numeric=0):
    """What a ColumnTransformer makes of twelve categorical columns, and perhaps some numeric ones."""
    encoded = OneHotEncoder().fit_transform(categories(n, [2, 3, 5, 8, 12, 20, 30, 50, 100, 200, 500, 1000]))
    return scipy.sparse.hstack([encoded, data.normal(n, n_numeric, "float64")], format="csr")


def uniform(n, d, per_row, layout):
    rng, n = np.random.default_rng(0), data.rows(n)
    return scipy.sparse.random_array((n, d), density=per_row / d, format=layout, rng=rng)


def dummies(n):
    import pandas as pd

    labels = pd.DataFrame(categories(n, [2, 3, 5, 10])).add_prefix("kind")
    numbers = pd.DataFrame(data.normal(n, 20, "float64")).add_prefix("x")
    return pd.get_dummies(numbers.join(labels), columns=list(labels))


def split(make, n_queries):
    X = make()
    n_queries = min(n_queries, X.shape[0] // 4)
    return X[n_queries:], X[:n_queries]


def top_products(X, k, metric):
    """Its best case: the rows have length 1 already, so that the product is the cosine."""
    search, turned = import_module("sparse_dot_topn").sp_matmul_topn, X.T.tocsr()
    return lambda queries: search(queries, turned, k, sort=True, n_threads=os.cpu_count())


SEARCHERS = {
    "gpuscale": partial(neighbors.estimator, "gpuscale"),
    "sklearn": partial(neighbors.estimator, "sklearn.neighbors"),
    "sparse_dot_topn": top_products,
}


def check_search(k, metric, given, result):
    """A few queries against a float64 brute force, which needs only the columns that they use."""
    X, queries = (each.astype(np.float64) for each in given)
    for query in range(0, queries.shape[0], -(-queries.shape[0] // 4)):
        used = np.isin(np.arange(X.shape[1]), queries[[query]].indices)
        rest = scipy.sparse.linalg.norm(X[:, ~used], 1 if metric == "manhattan" else 2, axis=1)
        narrow = np.c_[queries[[query]][:, used].toarray(), 0], np.c_[X[:, used].toarray(), rest]
        exact, found = oracle.distances(*narrow, metric, 3)[0], result[1][query]
        assert len(set(found.tolist())) == k
        assert_allclose(exact[found], np.sort(exact)[:k], rtol=1e-13, atol=1e-14)


def add_search(label, make, n_queries, metric, target, k=10):
    def setup(name, given):
        return lambda: SEARCHERS[name](given[0], k, metric)(given[1])

    names = [name for name in SEARCHERS if metric == "cosine" or name != "sparse_dot_topn"]
    Case(
        f"sparse: {label}, {n_queries:,} queries, {metric}, k={k}",
        partial(split, make, n_queries),
        {name: partial(setup, name) for name in names},
        target,
        partial(check_search, k, metric),
    )


def add_scaler(scaler, label, make, target, **parameters):
    def setup(module, X):
        return scalers.estimator(module, scaler, "fit_transform", X, **parameters)

    def check(X, result):
        assert abs(result - setup("sklearn.preprocessing", X)()).max() <= 1e-9 * abs(result).max()

    contenders = {"gpuscale": partial(setup, "gpuscale"), "sklearn": partial(setup, "sklearn.preprocessing")}
    Case(f"sparse: {scaler} fit_transform, {label}", make, contenders, target, check)


TFIDF = "TF-IDF of 100,000 dictionary entries"
add_search(TFIDF, partial(text, 102_000), 2000, "cosine", 2)
add_search(f"{TFIDF} in float32", partial(text, 102_000, dtype=np.float32), 2000, "cosine", 2)
add_search(f"{TFIDF} without stop words", partial(text, 102_000, stop_words="english"), 2000, "cosine", 2)
add_search(
    "100,000 entries in 2^22 hashed features",
    partial(text, 102_000, HashingVectorizer, n_features=2**22),
    2000,
    "cosine",
    1,
)
add_search("one-hot table of 100,000 rows", partial(one_hot, 102_000), 2000, "euclidean", 2)
add_search("one-hot table of 100,000 rows", partial(one_hot, 100_500), 500, "manhattan", 2)
add_search("one-hot and 4 numeric columns, 100,000 rows", partial(one_hot, 102_000, 4), 2000, "euclidean", 2)
for label, make in {
    TFIDF: partial(text, 100_000),
    "one-hot and 4 numeric columns, 500,000 rows": partial(one_hot, 500_000, 4),
    "200,000 x 20,000 CSR, 50 a row": partial(uniform, 200_000, 20_000, 50, "csr"),
    "200,000 x 20,000 CSC, 50 a row": partial(uniform, 200_000, 20_000, 50, "csc"),
}.items():
    add_scaler("MaxAbs", label, make, 3)
    add_scaler("Standard", label, make, 3, with_mean=False)
    add_scaler("Normalizer", label, make, 1)
add_scaler(
    "Robust",
    "20,000 x 2,000 CSR, 50 a row",
    partial(uniform, 20_000, 2000, 50, "csr"),
    1,
    with_centering=False,
)
add_scaler("Standard", "a frame of 200,000 rows, 20 numbers and 20 dummies", partial(dummies, 200_000), 4)
