"""The scalers beside scikit-learn and plain torch."""

from functools import partial
from importlib import import_module

import numpy as np

from benchmarks import data
from benchmarks.case import Case

CLASSES = {name: f"{name}Scaler" for name in ("Standard", "MinMax", "MaxAbs", "Robust")} | {
    "Normalizer": "Normalizer"
}


def estimator(module, scaler, method, X, **parameters):
    model = getattr(import_module(module), CLASSES[scaler])(**parameters)
    if "fit" not in method or method == "partial_fit":
        model.fit(X)
    return lambda: getattr(model, method)(X)


def _torch_fit(scaler, X):
    """(centre, spread) as one would write it by hand, in the input's own precision."""
    import torch

    X = X if X.is_floating_point() else X.float()
    if scaler == "Standard":
        return torch.std_mean(X, dim=0, correction=0)[::-1]
    if scaler == "MinMax":
        return (low := X.amin(dim=0)), X.amax(dim=0) - low
    if scaler == "MaxAbs":
        return None, torch.maximum(X.amax(dim=0), -X.amin(dim=0))
    low, median, high = (X.kthvalue(len(X) * quarter // 4, dim=0).values for quarter in (1, 2, 3))
    return median, high - low


def plain_torch(scaler, method, X):
    import torch

    X = torch.asarray(X)
    if scaler == "Normalizer":
        return lambda: torch.nn.functional.normalize(X)

    def transform(centre, spread):
        return X / spread if centre is None else (X - centre) / spread

    fitted = _torch_fit(scaler, X)
    return {
        "transform": lambda: transform(*fitted),
        "inverse_transform": lambda: torch.addcmul(fitted[0], X, fitted[1]),
        "fit_transform": lambda: transform(*_torch_fit(scaler, X)),
    }.get(method, lambda: _torch_fit(scaler, X))


def add(scaler, method, label, make, target=1.0, peers=("sklearn", "torch"), convert=None, **parameters):
    convert = convert or (lambda X: X)
    others = {
        "sklearn": lambda X: estimator("sklearn.preprocessing", scaler, method, X),
        "torch": partial(plain_torch, scaler, method),
    }
    passes = ("fit" in method) + 2 * ("transform" in method)
    Case(
        f"scalers: {scaler} {method}, {label}",
        make,
        {"gpuscale": lambda X: estimator("gpuscale", scaler, method, convert(X), **parameters)}
        | {name: others[name] for name in peers},
        target,
        traffic=lambda X: passes * np.asarray(X).nbytes,
    )


def matrix(n, d, order="C", dtype="float32"):
    return lambda: np.asarray(data.normal(n, d, dtype), order=order)


def with_gaps():
    X = data.normal(500_000, 37)
    X[np.random.default_rng(0).random(X.shape) < 0.05] = np.nan
    return X


for n, d in ((1_000_000, 64), (4000, 16_000)):
    for order in "CF":
        label, make = f"{n:,} x {d:,} {order}", matrix(n, d, order)
        add("Standard", "fit", label, make, 10)
        add("Standard", "transform", label, make, 3)
        add("MinMax", "fit_transform", label, make, 2.5)
        add("Normalizer", "transform", label, make, 3)
        add("Robust", "fit", label, make, 8)
for order in "CF":
    add("Standard", "fit_transform", f"12,500,000 x 5 {order}", matrix(12_500_000, 5, order), 5)
add("Standard", "fit_transform", "1,000,000 x 64 C", matrix(1_000_000, 64), 5)
add("Standard", "transform", "64 x 10, beside scikit-learn", matrix(64, 10), 10, ["sklearn"])
add("Standard", "transform", "1 x 300, beside scikit-learn", matrix(1, 300), peers=["sklearn"])
for scaler in CLASSES:
    add(
        scaler,
        "fit_transform",
        "150 x 4 float64, beside scikit-learn",
        matrix(150, 4, dtype="float64"),
        peers=["sklearn"],
    )
    add(scaler, "fit_transform", "20,000 x 51", matrix(20_000, 51))
    add(scaler, "fit_transform", "300,000 x 101 float64", matrix(300_000, 101, dtype="float64"))
for scaler, method in (
    ("Standard", "partial_fit"),
    ("Standard", "inverse_transform"),
    ("MinMax", "fit"),
    ("MaxAbs", "transform"),
):
    add(scaler, method, "700,000 x 77", matrix(700_000, 77))
add("Normalizer", "transform", "8,000,000 x 3", matrix(8_000_000, 3))
for dtype in ("float16", "uint8"):
    add("Standard", "fit_transform", f"60,000 x 784 {dtype}", matrix(60_000, 784, dtype=dtype))
for scaler in ("Standard", "Robust"):
    add(scaler, "fit_transform", "500,000 x 37 with NaN", with_gaps, peers=["sklearn"])
    for name in ("flights", "diamonds", "ames"):
        add(scaler, "fit_transform", f"{name} in pandas", partial(data.table, name), peers=["sklearn"])
add(
    "Standard",
    "fit_transform",
    "flights in polars",
    lambda: import_module("polars").from_pandas(data.table("flights")),
    peers=["sklearn"],
)
add("Robust", "fit", "Fashion-MNIST", partial(data.fashion_mnist, "train", "images"))
for library, function in (("torch", "asarray"), ("jax.numpy", "asarray")):
    add(
        "Standard",
        "fit_transform",
        f"500,000 x 90 in {library.removesuffix('.numpy')}",
        matrix(500_000, 90),
        convert=lambda X, library=library, function=function: getattr(import_module(library), function)(X),
    )
