"""The rest of the public calls, and the other ways in: pipelines, layers, files, memory maps and Dask."""

import os
import tempfile
from functools import cache, partial
from importlib import import_module
from multiprocessing.util import Finalize
from pathlib import Path

import numpy as np

from benchmarks import data
from benchmarks.case import Case

MODULES = {"gpuscale": "gpuscale", "sklearn": "sklearn.neighbors", "sklearnex": "sklearnex.neighbors"}


@cache
def scratch():
    folder = tempfile.TemporaryDirectory()
    Finalize(None, folder.cleanup, exitpriority=0)
    return Path(folder.name)


def same_call(name, make, setup, libraries=tuple(MODULES), **settings):
    """A row where every library has the same classes."""
    contenders = {
        each: lambda given, each=each: setup(import_module(MODULES[each]), *given) for each in libraries
    }
    Case(f"neighbors: {name}", make, contenders, **{"topic": "neighbors: estimators"} | settings)


def labelled(n_classes):
    X, queries = data.synthetic("random", 50_000, 3000, 43)
    return X, np.random.default_rng(0).integers(n_classes, size=len(X)), queries


for n_classes in (2, 1000):
    for method in ("predict", "predict_proba"):
        same_call(
            f"fit and {method}, {n_classes:,} classes, 50,000 x 43",
            partial(labelled, n_classes),
            lambda module, X, y, queries, method=method: (
                lambda: getattr(module.KNeighborsClassifier(10).fit(X, y), method)(queries)
            ),
        )
same_call(
    "regression weighted by distance, 50,000 x 43",
    partial(labelled, 1000),
    lambda module, X, y, queries: (
        lambda: module.KNeighborsRegressor(10, weights="distance").fit(X, y / 7).predict(queries)
    ),
)
same_call(
    "kneighbors_graph of its own rows, 30,000 x 19",
    lambda: [data.normal(30_000, 19)],
    lambda module, X: (
        lambda: module.NearestNeighbors(n_neighbors=15).fit(X).kneighbors_graph(mode="distance")
    ),
)
for n, d, radius in ((200_000, 3, 0.15), (50_000, 43, 6.0)):
    for method in ("radius_neighbors", "radius_neighbors_graph"):
        same_call(
            f"{method}, {n:,} x {d}",
            partial(data.synthetic, "random", n, 5000, d),
            lambda module, X, queries, radius=radius, method=method: (
                lambda: getattr(module.NearestNeighbors(radius=radius, n_jobs=-1).fit(X), method)(queries)
            ),
            libraries=("gpuscale", "sklearn"),
        )
same_call(
    "radius predict, 50,000 x 43",
    partial(labelled, 10),
    lambda module, X, y, queries: (
        lambda: module.RadiusNeighborsClassifier(6.0, outlier_label=0).fit(X, y).predict(queries)
    ),
    libraries=("gpuscale", "sklearn"),
)


def _cdist(metric, given):
    import torch

    return partial(torch.cdist, *map(torch.asarray, given), p=1 if metric == "manhattan" else 2)


for d, metric, dtype in (
    *((d, "euclidean", "float32") for d in (3, 100, 700)),
    *((d, "euclidean", "float64") for d in (100, 700)),
    (100, "cosine", "float32"),
    (100, "manhattan", "float32"),
):
    Case(
        f"neighbors: pairwise_distances 6,000 x 3,000 x {d} {dtype}, {metric}",
        partial(data.synthetic, "random", 6000, 3000, d, dtype),
        {
            name: lambda given, module=module, metric=metric: partial(
                import_module(module).pairwise_distances, *given, metric
            )
            for name, module in (("gpuscale", "gpuscale"), ("sklearn", "sklearn.metrics"))
        }
        | ({} if metric == "cosine" else {"torch": partial(_cdist, metric)}),
        topic="neighbors: pairwise_distances",
    )


def _fashion():
    return [data.fashion_mnist(part, kind) for part in ("train", "t10k") for kind in ("images", "labels")]


def _check_fashion(correct, given, predicted):
    if len(predicted) == 10_000:
        assert (predicted == given[3]).sum() == correct


for k, correct in ((1, 8497), (5, 8554)):
    same_call(
        f"Fashion-MNIST, all 10,000 classified, k={k}",
        _fashion,
        lambda module, X, y, queries, _, k=k: (
            lambda: module.KNeighborsClassifier(k).fit(X, y).predict(queries)
        ),
        libraries=("gpuscale", "sklearnex"),
        target=2,
        check=partial(_check_fashion, correct),
        is_fair=False,  # the peer is slow on uint8
    )


def _pipeline(scalers, searchers, given):
    from sklearn.pipeline import make_pipeline

    model = make_pipeline(
        import_module(scalers).StandardScaler(), import_module(searchers).KNeighborsClassifier()
    )
    return lambda: model.fit(*given[:2]).predict(given[2])


def _wine():
    from sklearn.datasets import load_wine

    X, y = load_wine(return_X_y=True)
    return X[::2], y[::2], X[1::2]


for label, make in (("Wine", _wine), ("50,000 x 43", partial(labelled, 10))):
    Case(
        f"workflows: Pipeline fit and predict, {label}",
        make,
        {
            name: partial(_pipeline, name if name == "gpuscale" else "sklearn.preprocessing", module)
            for name, module in MODULES.items()
        },
    )


def _digits():
    from sklearn.datasets import load_digits

    return [each[: data.rows(1797)] for each in load_digits(return_X_y=True)]


def _ks():
    return range(1, 31 if data.rows(1797) == 1797 else 2)


def _grid_search(role, given):
    from sklearn import neighbors, preprocessing
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import Pipeline

    grid = {
        "scaler": [
            None,
            preprocessing.StandardScaler(),
            preprocessing.MinMaxScaler(),
            preprocessing.RobustScaler(),
        ],
        "knn__n_neighbors": _ks(),
        "knn__metric": ["euclidean", "manhattan"],
        "knn__weights": ["uniform", "distance"],
    }
    pipeline = Pipeline([("scaler", None), ("knn", getattr(neighbors, f"KNeighbors{role}")())])
    return partial(GridSearchCV(pipeline, grid, cv=5, n_jobs=-1).fit, *given)


def _our_search(role, given):
    return partial(getattr(import_module("gpuscale"), f"KNeighbors{role}CV")(n_neighbors=_ks()).fit, *given)


for role in ("Classifier", "Regressor"):
    contenders = {"gpuscale": partial(_our_search, role), "sklearn GridSearchCV": partial(_grid_search, role)}
    Case(f"workflows: KNeighbors{role}CV on digits", _digits, contenders, 20)


def _scored_search(scoring, given):
    model = import_module("gpuscale").KNeighborsClassifierCV(n_neighbors=_ks(), scoring=scoring)
    return partial(model.fit, *given)


def _cancer():
    from sklearn.datasets import load_breast_cancer

    return load_breast_cancer(return_X_y=True)


for label, make, scorings in (
    ("breast cancer", _cancer, ("roc_auc", "f1")),
    ("10,000 x 43", lambda: [each[:10_000] for each in labelled(2)[:2]], ("roc_auc", "f1")),
    ("digits", _digits, ("f1_macro",)),
):
    for scoring in scorings:
        Case(
            f"workflows: KNeighborsClassifierCV by {scoring}, {label}",
            make,
            {
                "gpuscale": partial(_scored_search, scoring),
                "gpuscale by accuracy": partial(_scored_search, None),
            },
            0.5,
        )

Case(
    "workflows: describe, flights",
    partial(data.table, "flights"),
    {
        "gpuscale": lambda frame: partial(import_module("gpuscale").describe, frame),
        "pandas": lambda frame: frame.describe,
    },
)


def _save_and_load(library, given):
    import joblib

    import gpuscale as gs

    model = import_module(MODULES[library]).KNeighborsClassifier().fit(*given[:2])
    save, load = (gs.save, gs.load) if library == "gpuscale" else (joblib.dump, joblib.load)
    return lambda: (save(model, scratch() / "model"), load(scratch() / "model"))


Case(
    "workflows: save and load, 50,000 x 43",
    partial(labelled, 10),
    {"gpuscale": partial(_save_and_load, "gpuscale"), "sklearn joblib": partial(_save_and_load, "sklearn")},
)


def _layer(ours, images):
    import torch

    import gpuscale.torch

    images, mean, std = (
        torch.asarray(images),
        torch.tensor([0.485, 0.456, 0.406]),
        torch.tensor([0.229, 0.224, 0.225]),
    )
    if ours:
        return partial(
            gpuscale.torch.as_module(gpuscale.StandardScaler.from_stats(mean, std, feature_axis=1)), images
        )
    return lambda: (images - mean[:, None, None]) / std[:, None, None]


Case(
    "workflows: nn.Module on 128 x 3 x 224 x 224",
    lambda: data.normal(128 * 3 * 224, 224).reshape(-1, 3, data.rows(224 * 384) // 384 or 1, 224),
    {"gpuscale": partial(_layer, True), "torch": partial(_layer, False)},
)


def _to_float16(folder, shape):
    """`folder` gives the place of the output's map, and None means no maps at all."""
    import gpuscale as gs

    def allocate(place, dtype):
        if folder is None:
            return np.empty(shape, dtype)
        with tempfile.NamedTemporaryFile(dir=place) as file:  # the space is freed with the map
            return np.memmap(file.name, dtype, "w+", shape=shape)

    X, out = allocate(scratch(), np.uint8), allocate(folder and folder(), np.float16)
    for block in np.array_split(X, 100):
        block[:] = np.arange(shape[1]) % 251 + np.arange(len(block), dtype=np.uint8)[:, None] % 3
    out[:] = 0
    os.sync()
    return lambda: gs.StandardScaler().fit(X).transform(X, out=out)


for label, folder in (("cached", lambda: "/dev/shm"), ("written to disk", scratch)):
    Case(
        f"workflows: 4 GB uint8 memory map to a float16 one, {label}",
        lambda: (data.rows(4_000_000), 1000),
        {"gpuscale": partial(_to_float16, folder), "gpuscale in memory": partial(_to_float16, None)},
        0.5,
    )


@cache
def _client():
    from distributed import Client

    client = Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    Finalize(client, client.shutdown, exitpriority=99)  # a pool's process does not run atexit
    return client


def _on_cluster(module, method, shape):
    import dask.array as da
    from distributed import wait

    _client()
    X = (
        da.random.default_rng(0)
        .standard_normal(shape, dtype=np.float32, chunks=(shape[0] // 8, -1))
        .persist()
    )
    wait(X)
    scaler = import_module(module).StandardScaler().fit(X)
    if method == "fit":
        return partial(scaler.fit, X)
    # Only a corner of each chunk is kept: a persisted result would be reused by the next run.
    return lambda: scaler.transform(X).map_blocks(lambda chunk: chunk[:1, :1].copy(), chunks=(1, 1)).compute()


for method in ("fit", "transform"):
    Case(
        f"workflows: Dask Standard {method}, 4,000,000 x 64",
        lambda: (data.rows(4_000_000), 64),
        # One process, and so one cluster, serves both.
        {
            "dask gpuscale": partial(_on_cluster, "gpuscale", method),
            "dask dask-ml": partial(_on_cluster, "dask_ml.preprocessing", method),
        },
        3,
    )
