"""Pictures of what scaling does. They need Matplotlib, take arrays of any backend, and sample large data.

Each function draws on `ax`, which holds one Axes for each panel, or else on a new figure, and returns it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ._arrays.core import Array
from ._data import Storage, on_host, read_matrix, storage_of
from ._docs import complete_docstrings
from ._inputs import as_labels, feature_labels, read
from ._neighbors.classifiers import KNeighborsClassifier
from ._neighbors.targets import check_shape
from ._scalers.names import fresh_scaler, scaler_label
from ._types import ScalerChoice

try:
    import matplotlib.pyplot as plt
    from matplotlib.colors import ListedColormap
except ImportError as error:
    raise ImportError("gpuscale.plot needs Matplotlib: install gpuscale with its 'plot' extra.") from error

__all__ = ["decision_regions", "features", "scores"]

_MOST_FEATURES = 40
_MESH = 250


def _panels(ax: Any, count: int, size: tuple[float, float], **shared: Any) -> Any:
    if ax is None:
        return plt.subplots(
            1, count, figsize=(size[0] * count, size[1]), layout="constrained", squeeze=False, **shared
        )[1][0]
    if np.size(ax) != count:
        raise ValueError(f"This picture has {count} panels, but ax holds {np.size(ax)} Axes.")
    return np.ravel(ax)


def _sample(data: Storage, max_rows: int) -> Array:
    """The same rows for any array of this length, on the host."""
    rows = np.sort(
        np.random.default_rng(0).choice(data.shape[0], min(max_rows, data.shape[0]), replace=False)
    )
    return on_host(storage_of(data.take(rows)).load((slice(None),) * len(data.shape)))


def _literal(text: Any) -> str:
    return str(text).replace("$", r"\$")


def _names(X: Any, data: Array) -> list[Any]:
    return feature_labels(X, 1, data.shape[1]) or [f"x{feature}" for feature in range(data.shape[1])]


def features(
    X: Any,
    scalers: Sequence[ScalerChoice] = (None, "standard", "minmax", "robust"),
    *,
    max_rows: int = 5000,
    ax: Any = None,
) -> Any:
    """Box plots of the first 40 features under each scaler. None stands for the data as given.

    Returns
    -------
    axes
    """
    data = read_matrix(X, "plot.features")
    names = _names(X, data)[:_MOST_FEATURES]
    fresh = [fresh_scaler(scaler) for scaler in scalers]
    axes = _panels(ax, len(scalers), (3.2, 1.2 + 0.27 * len(names)))
    sample = _sample(data, max_rows).astype(np.float64)
    for number, (panel, scaler, given) in enumerate(zip(axes, fresh, scalers, strict=True)):
        shown = sample if scaler is None else np.asarray(scaler.fit(data.held).transform(sample))
        panel.boxplot(
            [column[np.isfinite(column)] for column in shown.T[:_MOST_FEATURES]],
            orientation="horizontal",
            tick_labels=[_literal(name) if number == 0 else "" for name in names],
            flierprops={"markersize": 2},
        )
        panel.invert_yaxis()
        panel.set_title(_literal(scaler_label(given)))
    return axes


def scores(model: Any, *, ax: Any = None) -> Any:
    """A fitted CV estimator's score against k: a line for each scaler, at its best metric and weighting.

    Parameters
    ----------
    model : KNeighborsClassifierCV or KNeighborsRegressorCV
        It must be fitted.

    Returns
    -------
    Axes
    """
    if not hasattr(model, "cv_results_"):
        raise ValueError("plot.scores takes a fitted KNeighborsClassifierCV or KNeighborsRegressorCV.")
    curves: dict[str, dict[tuple[Any, Any], dict[int, float]]] = {}
    for chosen, score in zip(model.cv_results_["params"], model.cv_results_["mean_test_score"], strict=True):
        settings = curves.setdefault(scaler_label(chosen["scaler"]), {})
        settings.setdefault((chosen["metric"], chosen["weights"]), {})[chosen["n_neighbors"]] = score
    (panel,) = _panels(ax, 1, (6.4, 4.2))
    for scaler, settings in curves.items():
        (metric, weights), curve = max(settings.items(), key=lambda item: max(item[1].values()))
        label = _literal(f"{scaler} ({metric}, {weights})")
        panel.plot(*zip(*sorted(curve.items()), strict=True), marker=".", label=label)
    panel.xaxis.get_major_locator().set_params(integer=True)
    panel.set(
        xlabel="k", ylabel=f"cross-validated {model.scoring if isinstance(model.scoring, str) else 'score'}"
    )
    panel.legend()
    return panel


def decision_regions(
    X: Any,
    y: Any,
    features: tuple[Any, Any] = (0, 1),
    scalers: Sequence[ScalerChoice] = (None, "standard"),
    *,
    n_neighbors: int = 5,
    max_rows: int = 2000,
    ax: Any = None,
) -> Any:
    """Where a classifier on two features, named or numbered, predicts each class. Axes are in raw units.

    Parameters
    ----------
    y : array of shape (n_samples,)
        Each row's class.
    features : pair of names or positions
        The columns to draw.
    n_neighbors : int
        The classifier's k.

    Returns
    -------
    axes
    """
    data, labels = read_matrix(X, "plot.decision_regions"), as_labels(y)
    check_shape(labels, data.shape[0])
    names = _names(X, data)
    if len(features) != 2 or not all(each in names or each in range(len(names)) for each in features):
        raise ValueError(f"features must be two names or positions of columns, not {features!r}.")
    pair = [names.index(each) if each in names else each for each in features]
    points = read(_sample(data, max_rows)[:, pair]).astype(np.float64)
    complete = np.isfinite(points).all(axis=1)
    points = points[complete]
    classes, codes = np.unique(
        _sample(storage_of(labels), max_rows).reshape(len(complete))[complete], return_inverse=True
    )
    margin = 0.05 * np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0), 1)
    least = points.min(axis=0)
    margin_below = np.where(least > 0, np.minimum(margin, least / 2), margin)  # Box-Cox stops at 0
    across, up = np.meshgrid(*np.linspace(least - margin_below, points.max(axis=0) + margin, _MESH).T)
    mesh = np.column_stack([across.ravel(), up.ravel()])
    colours = ListedColormap([f"C{number}" for number in range(len(classes))])
    fresh = [fresh_scaler(scaler) for scaler in scalers]
    axes = _panels(ax, len(scalers), (4.6, 4.0))
    for panel, scaler, given in zip(axes, fresh, scalers, strict=True):
        fitted, asked = (
            (points, mesh) if scaler is None else (scaler.fit_transform(points), scaler.transform(mesh))
        )
        regions = KNeighborsClassifier(n_neighbors).fit(fitted, codes).predict(asked).reshape(across.shape)
        panel.pcolormesh(
            across, up, regions, cmap=colours, vmin=-0.5, vmax=len(classes) - 0.5, alpha=0.25, rasterized=True
        )
        for number, label in enumerate(classes):
            panel.scatter(*points[codes == number].T, s=14, color=colours(number), label=_literal(label))
        panel.set(
            title=_literal(scaler_label(given)),
            xlabel=_literal(names[pair[0]]),
            ylabel=_literal(names[pair[1]]),
        )
    if len(classes) <= 10:
        axes[0].legend()
    return axes


complete_docstrings(globals())
