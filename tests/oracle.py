"""Plain float64 answers, and data that is hard to get right."""

import numpy as np

METRICS = ["euclidean", "sqeuclidean", "manhattan", "chebyshev", "cosine", "correlation", "inner_product"]
MORE_METRICS = ["jaccard", "dice", "canberra", "braycurtis", "nan_euclidean"]


def distances(queries, X, metric, p=2, **arrays):
    """By direct differences, smallest first: for inner_product, minus the products."""
    a, b = np.asarray(queries).astype(np.float64)[:, None, :], np.asarray(X).astype(np.float64)[None, :, :]
    if metric in ("cosine", "correlation"):
        if metric == "correlation":
            a, b = (v - v[..., :1] for v in (a, b))
            a, b = (v - v.mean(axis=-1, keepdims=True) for v in (a, b))
        lengths = [np.sqrt((v * v).sum(axis=-1, keepdims=True)) for v in (a, b)]
        a, b = (v / np.where(length > 0, length, 1) for v, length in zip((a, b), lengths, strict=True))
        return np.where((lengths[0] * lengths[1])[..., 0] > 0, ((a - b) ** 2).sum(axis=-1) / 2, 1.0)
    if metric == "haversine":
        north, east = np.moveaxis(np.sin((a - b) / 2) ** 2, -1, 0)
        return 2 * np.arcsin(np.sqrt(np.minimum(1, north + np.cos(a[..., 0]) * np.cos(b[..., 0]) * east)))
    if arrays or metric in MORE_METRICS:
        with np.errstate(invalid="ignore"):
            return _more_distances(a, b, metric, p, **arrays)
    sizes = abs(a - b)
    return {
        "euclidean": lambda: np.sqrt((sizes**2).sum(axis=-1)),
        "sqeuclidean": lambda: (sizes**2).sum(axis=-1),
        "manhattan": lambda: sizes.sum(axis=-1),
        "chebyshev": lambda: sizes.max(axis=-1),
        "minkowski": lambda: (sizes**p).sum(axis=-1) ** (1 / p),
        "hamming": lambda: (a != b).mean(axis=-1),
        "inner_product": lambda: -(a * b).sum(axis=-1),
    }[metric]()


def _more_distances(a, b, metric, p, V=None, VI=None, w=None):
    sizes, in_a, in_b = abs(a - b), a != 0, b != 0
    if w is not None:
        return (sizes * (w > 0)).max(axis=-1) if p == np.inf else (w * sizes**p).sum(axis=-1) ** (1 / p)
    differing, shared = (in_a != in_b).sum(axis=-1), (sizes == sizes).sum(axis=-1)
    return {
        "seuclidean": lambda: np.sqrt((sizes**2 / V).sum(axis=-1)),
        "mahalanobis": lambda: np.sqrt(((a - b) @ VI * (a - b)).sum(axis=-1).clip(0)),
        "jaccard": lambda: np.nan_to_num(differing / (in_a | in_b).sum(axis=-1)),
        "dice": lambda: np.nan_to_num(differing / (in_a.sum(axis=-1) + in_b.sum(axis=-1))),
        "canberra": lambda: np.nansum(sizes / (abs(a) + abs(b)), axis=-1),
        "braycurtis": lambda: np.nan_to_num(sizes.sum(axis=-1) / abs(a + b).sum(axis=-1)),
        "nan_euclidean": lambda: np.sqrt(np.nansum(sizes**2, axis=-1) * a.shape[-1] / shared),
    }[metric]()


def nearest(queries, X, k, metric="euclidean", p=2, **arrays):
    table = distances(queries, X, metric, p, **arrays)
    rows = np.argsort(table, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(table, rows, axis=1), rows


def _clusters(rng, n, d):
    return 1e6 * rng.standard_normal((5, d))[rng.integers(5, size=n)] + rng.standard_normal((n, d))


def _outlier(rng, n, d):
    X = rng.standard_normal((n, d))
    X[n // 3] *= 1e12
    return X


def _duplicates(rng, n, d):
    X = rng.standard_normal((n, d))
    X[rng.random(n) < 0.9] = X[0]
    return X


def _shell(rng, n, d):
    """Rows at almost one distance from the last ones, which a bound that is too tight would misorder."""
    X = rng.standard_normal((n, d))
    X *= (1 + 1e-6 * rng.random((n, 1))) / np.linalg.norm(X, axis=1, keepdims=True)
    X[-n // 8 :] *= 1e-7
    return X + 3


KINDS = {
    "normal": lambda rng, n, d: rng.standard_normal((n, d)),
    "far from the origin": lambda rng, n, d: rng.random((n, d)) + 1000,
    "tight clusters": _clusters,
    "one outlier": _outlier,
    "one dominant column": lambda rng, n, d: rng.standard_normal((n, d)) * np.r_[1e7, np.ones(d - 1)],
    "duplicates": _duplicates,
    "ties": lambda rng, n, d: rng.integers(3, size=(n, d)).astype(float),
    "sorted": lambda rng, n, d: rng.standard_normal((n, d)) + np.linspace(50, 0, n)[:, None],
    "heavy tails": lambda rng, n, d: rng.standard_cauchy((n, d)),
    "shell": _shell,
    "tiny": lambda rng, n, d: rng.standard_normal((n, d)) * 1e-25,
}


def make(kind, n_rows, n_queries, n_features, dtype="float64", seed=0):
    """(rows, queries) of one kind."""
    both = KINDS[kind](np.random.default_rng(seed), n_rows + n_queries, n_features).astype(dtype)
    return both[:n_rows], both[n_rows:]
