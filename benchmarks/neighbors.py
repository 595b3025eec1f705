"""Search beside scikit-learn, scikit-learn-intelex, faiss, SciPy's cKDTree and pykdtree."""

from functools import partial
from importlib import import_module

import numpy as np
from numpy.testing import assert_allclose

from benchmarks import data
from benchmarks.case import Case
from tests import oracle

POWERS = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf, "minkowski": 3}


# Each of these takes (rows, k, metric), fits, and returns a function that searches for queries.
def estimator(module, X, k, metric, **parameters):
    model = import_module(module).NearestNeighbors(
        n_neighbors=k, metric=metric, p=POWERS.get(metric, 2), n_jobs=-1, **parameters
    )
    return model.fit(X).kneighbors


def portable(X, k, metric):
    import gpuscale as gs

    with gs.config_context(kernels="portable"):
        return gs.config_context(kernels="portable")(estimator("gpuscale", X, k, metric))


def faiss_flat(X, k, metric):
    import faiss

    def prepared(rows):
        rows = np.array(rows, np.float32, copy=metric == "cosine" or None)
        if metric == "cosine":
            faiss.normalize_L2(rows)
        return rows

    kinds = {"manhattan": faiss.METRIC_L1, "chebyshev": faiss.METRIC_Linf, "minkowski": faiss.METRIC_Lp}
    kind = (
        faiss.METRIC_INNER_PRODUCT
        if metric in ("cosine", "inner_product")
        else kinds.get(metric, faiss.METRIC_L2)
    )
    X = prepared(X)
    return lambda queries: faiss.knn(prepared(queries), X, k, kind, 3)


def scipy_tree(X, k, metric):
    from scipy.spatial import cKDTree

    tree = cKDTree(X, balanced_tree=False, compact_nodes=False)
    return lambda queries: tree.query(queries, k, p=POWERS[metric], workers=-1 if len(queries) > 500 else 1)


def pykdtree(X, k, metric):
    return partial(import_module("pykdtree.kdtree").KDTree(X).query, k=k)


SEARCHERS = {
    "gpuscale": partial(estimator, "gpuscale"),
    "gpuscale portable": portable,
    "sklearn": partial(estimator, "sklearn.neighbors"),
    "sklearn brute": partial(estimator, "sklearn.neighbors", algorithm="brute"),
    "sklearnex": partial(estimator, "sklearnex.neighbors"),
    "sklearnex brute": partial(estimator, "sklearnex.neighbors", algorithm="brute"),
    "faiss": faiss_flat,
    "cKDTree": scipy_tree,
    "pykdtree": pykdtree,
}
BRUTE = ("sklearn brute", "sklearnex brute", "faiss")
TREES = ("sklearn", "sklearnex", "cKDTree", "pykdtree")


def check(k, metric, given, result):
    """A few queries against a float64 brute force. Rows may swap only where that cannot tell them apart."""
    X, queries = given
    for query in range(0, len(queries), -(-len(queries) // 4)):
        parts = np.array_split(X, -(-X.size // 2**22))
        exact = np.concat(
            [oracle.distances(queries[query : query + 1], part, metric, 3)[0] for part in parts]
        )
        found = np.asarray(result[1][query])
        assert len(set(found.tolist())) == k
        assert_allclose(exact[found], np.sort(exact)[:k], rtol=1e-13, atol=1e-15)


def add(
    label,
    make,
    k=10,
    metric="euclidean",
    peers=BRUTE,
    target=1.0,
    ours="gpuscale",
    fitted=False,
    convert=None,
    topic="real data",
):
    def setup(name, given):
        X, queries = map(convert, given) if convert and name == ours else given
        if fitted:
            return partial(SEARCHERS[name](X, k, metric), queries)
        return lambda: SEARCHERS[name](X, k, metric)(queries)

    group = "portable" if "portable" in ours else "neighbors"
    Case(
        f"{group}: {label}, {metric}, k={k}{', fitted' if fitted else ''}",
        make,
        {name: partial(setup, name) for name in (ours, *peers)},
        target,
        partial(check, k, metric),
        flops=lambda given: 2 * given[0].size * len(given[1]),
        topic=group if group == "portable" else f"neighbors: {topic}",
    )


def synthetic(kind, n, m, d, dtype="float32", **settings):
    label = (
        f"{kind} {n:,} x {d}{'' if dtype == 'float32' else ' ' + dtype}, {m:,} quer{'y' if m == 1 else 'ies'}"
    )
    if m < 1000 and settings.get("metric") is None:
        topic = "small searches"
    elif kind not in ("random", "clustered", "places"):
        topic = "awkward data"
    elif settings.get("metric", "cosine") != "cosine":
        topic = "other metrics"
    else:
        topic = "up to 32 features" if d <= 32 else "more features"
    add(label, partial(data.synthetic, kind, n, m, d, dtype), topic=topic, **settings)


def fashion(n_queries, dtype="float32"):
    images = data.fashion_mnist("train", "images"), data.fashion_mnist("t10k", "images")[:n_queries]
    return tuple(each.astype(dtype) for each in images)


for d, m in ((2, 100_000), (3, 10_000), (3, 1_000_000), (4, 100_000)):
    synthetic("random", 1_000_000, m, d, peers=TREES[2:] if m > 100_000 else TREES, target=1.5)
synthetic("random", 1_000_000, 200_000, 3, "float64", k=1, peers=TREES, target=1.5)
synthetic("random", 100_000, 2000, 8, peers=BRUTE + TREES, target=3)
synthetic("random", 300_000, 20_000, 8, peers=("sklearnex", "faiss", "cKDTree", "pykdtree"), target=3)
synthetic("clustered", 100_000, 5000, 12, peers=BRUTE + TREES, target=3)
for d in (16, 32):
    synthetic("random", 100_000, 2000, d, target=3)
for n, d in ((100_000, 50), (100_000, 128), (60_000, 301), (30_000, 1000)):
    synthetic("random", n, 2000, d, target=2)
for d in (50, 384):
    for k in (1, 128):
        synthetic("random", 80_000, 2000, d, k=k, target=2)
    synthetic("random", 80_000, 2000, d, metric="cosine", target=2)
    synthetic("clustered", 80_000, 2000, d, target=2)
for metric, k in (("euclidean", 1), ("euclidean", 128), ("cosine", 10)):
    add("Fashion-MNIST, 2,000 queries", partial(fashion, 2000), k, metric, target=2)
add("Fashion-MNIST, 10,000 queries", partial(fashion, 10_000), target=2)
for n, d, k in ((30_000, 1536, 10), (20_000, 3072, 10), (60_000, 700, 180)):
    synthetic("random", n, 2000, d, k=k, target=2)
for metric in ("manhattan", "chebyshev"):
    synthetic("sentinels", 70_000, 1000, 50, metric=metric, target=3)
synthetic("mostly zeros", 30_000, 1000, 1000, metric="cosine", target=2)
for d in (16, 200):
    synthetic("random", 50_000, 1000, d, metric="manhattan", target=2)
for n, d in ((100_000, 128), (1_000_000, 24), (20_000, 768)):
    synthetic("random", n, 1, d, fitted=True, target=3)
synthetic("random", 200_000, 16, 96, fitted=True)
for kind in (
    *("tight far clusters", "huge outlier", "dominant column", "mostly duplicates", "few distinct rows"),
    *("small integers", "sparse binary", "heavy tails", "sorted by distance", "far queries"),
):
    synthetic(kind, 50_000, 1000, 64, peers=["sklearn brute"])
synthetic("random", 40_000, 500, 45, metric="chebyshev")
synthetic("random", 20_000, 100, 45, metric="minkowski")
synthetic("random", 60_000, 1000, 100, metric="inner_product", peers=["faiss"])
synthetic("random", 60_000, 1000, 100, metric="sqeuclidean", peers=["sklearn brute", "faiss"])
synthetic("random", 20_000, 500, 100, metric="correlation", peers=["sklearn"])
synthetic("small integers", 20_000, 500, 45, metric="hamming", peers=["sklearn"])
synthetic("places", 200_000, 10_000, 2, "float64", metric="haversine", peers=["sklearn"])
for dtype in ("float64", "float16", "uint8"):
    synthetic("random", 70_000, 1500, 77, dtype)
synthetic("random", 20_000, 500, 40, k=250)
synthetic("random", 150, 150, 4, "float64", k=5, peers=BRUTE + TREES)
synthetic("random", 5000, 500, 20, peers=BRUTE)
for name in ("digits", "diamonds", "flights", "ames"):
    add(name, partial(data.split_table, name, 5000), peers=("faiss", *TREES))
for library in ("torch", "jax.numpy"):
    add(
        f"random 60,000 x 70 in {library.removesuffix('.numpy')}",
        partial(data.synthetic, "random", 60_000, 2000, 70),
        convert=lambda X, library=library: import_module(library).asarray(X),
        topic="more features",
    )
add(
    "random 60,000 x 70 F",
    partial(data.synthetic, "random", 60_000, 2000, 70),
    convert=np.asfortranarray,
    topic="more features",
)
for d, metric in ((16, "euclidean"), (128, "euclidean"), (128, "cosine"), (32, "manhattan")):
    synthetic(
        "random",
        50_000,
        1000,
        d,
        metric=metric,
        ours="gpuscale portable",
        peers=["sklearn brute"],
        target=0.5,
    )
