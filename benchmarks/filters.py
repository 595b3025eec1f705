"""Filtered searches beside the same search with no filter, and a growing model beside faiss."""

from functools import partial

import numpy as np

import gpuscale as gs
from benchmarks import data
from benchmarks.case import Case


def grouped(n, m, d, n_groups, are_clusters):
    """(rows, queries, groups, query_groups). As clusters, a query's own group is its nearest rows."""
    X, queries = data.synthetic("random", n, m, d)
    rng = np.random.default_rng(3)
    groups, asked = rng.integers(n_groups, size=len(X)), rng.integers(n_groups, size=len(queries))
    n_groups = min(n_groups, len(X) // 50)
    groups, asked = groups % n_groups, asked % n_groups
    # Far enough apart for that, and near enough that a search with no filter still has to read every row.
    centres = (min(4, 8 / d**0.5) * are_clusters * rng.standard_normal((n_groups, d))).astype(np.float32)
    return X + centres[groups], queries + centres[asked], groups, asked


def search(match, given):
    X, queries, groups, asked = given
    filters = {"groups": groups, "query_groups": asked, "match": match}
    filters = {} if match is None else {"mask": groups > 0} if match == "mask" else filters
    return partial(gs.NearestNeighbors(n_neighbors=10).fit(X).kneighbors, queries, **filters)


for n, m, d in ((100_000, 4000, 64), (60_000, 2000, 400), (200_000, 20_000, 3)):
    for match, n_groups, are_clusters in (
        ("mask", 2, False),
        ("different", 10, False),
        ("different", 10, True),
        ("same", 10, False),
        ("same", 500, False),
    ):
        label = f"{match}, {n_groups} {'clusters' if are_clusters else 'groups'}"
        Case(
            f"filters: {label}, {n:,} x {d}, {m:,} queries",
            partial(grouped, n, m, d, n_groups, are_clusters),
            {"gpuscale": partial(search, match), "gpuscale unfiltered": partial(search, None)},
            target=0.67,
        )


def add_then_query(given):
    X, more = given
    model = gs.NearestNeighbors(n_neighbors=10).fit(X)
    return lambda: [model.add(step).kneighbors(step[:1]) for step in np.split(more, len(more) // 10)]


def add_to_faiss(given):
    import faiss

    X, more = given
    index = faiss.IndexFlatL2(X.shape[1])
    index.add(X)
    return lambda: [(index.add(step), index.search(step[:1], 10)) for step in np.split(more, len(more) // 10)]


Case(
    "growth: add 10 rows to 60,000 x 784 and ask one query, 50 times",
    partial(data.synthetic, "random", 60_000, 500, 784),
    {"gpuscale": add_then_query, "faiss": add_to_faiss},
    target=3,
)
