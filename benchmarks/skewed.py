"""The scalers for skewed data beside scikit-learn. scikit-learn-intelex has neither."""

from functools import partial
from importlib import import_module

import numpy as np

from benchmarks import data
from benchmarks.case import Case

# Class, parameters, and the target for fit_transform.
SCALERS = {
    "Quantile uniform": ("QuantileTransformer", {"random_state": 0}, 10),
    "Quantile normal": ("QuantileTransformer", {"random_state": 0, "output_distribution": "normal"}, 10),
    "Power yeo-johnson": ("PowerTransformer", {}, 5),
    "Power box-cox": ("PowerTransformer", {"method": "box-cox"}, 5),
}


def lognormal(n, d, dtype, order="C"):
    return np.exp(data.normal(n, d, dtype), order=order)


def counts(n, d):
    """Few distinct values, on which scikit-learn's search is at its fastest."""
    return np.ceil(lognormal(n, d, "float64"))


def call(module, scaler, method, X):
    kind, parameters, _ = SCALERS[scaler]
    model = getattr(import_module(module), kind)(**parameters)
    if method == "fit_transform":
        return lambda: model.fit_transform(X)
    model.fit(X[:5000])
    given = X[:1] if method == "transform one row" else model.transform(X) if "inverse" in method else X
    return partial(getattr(model, method.split()[0]), given)


def check(scaler, X, result):
    columns = np.asarray(X, np.float64)[:, :2]
    expected = call("sklearn.preprocessing", scaler, "fit_transform", columns)()
    np.testing.assert_allclose(result[:, :2], expected, atol=1e-4)


def add(scaler, label, make, method="fit_transform"):
    whole = method == "fit_transform"
    Case(
        f"skewed: {scaler} {method}, {label}",
        make,
        {
            "gpuscale": partial(call, "gpuscale", scaler, method),
            "sklearn": partial(call, "sklearn.preprocessing", scaler, method),
        },
        SCALERS[scaler][2] if whole else 2,
        check=partial(check, scaler) if whole else None,
    )


for name in SCALERS:
    for rows, columns, dtype in [
        (1000, 10, "float64"),
        (20_000, 20, "float32"),
        (500_000, 8, "float32"),
        (100_000, 32, "float64"),
        (1000, 500, "float64"),
    ]:
        add(name, f"{rows:,} x {columns:,} {dtype}", partial(lognormal, rows, columns, dtype))
for name in ("Quantile uniform", "Power yeo-johnson"):
    add(name, "100,000 x 16 float64 F", partial(lognormal, 100_000, 16, "float64", "F"))
    add(name, "100,000 x 16 counts", partial(counts, 100_000, 16))
    for method in ("transform", "inverse_transform", "transform one row"):
        add(name, "100,000 x 16 float32", partial(lognormal, 100_000, 16, "float32"), method)
    add(name, "100,000 x 16 either sign", lambda: lognormal(100_000, 16, "float64") - 1)
    add(name, "diamonds", lambda: data.table("diamonds"))
