"""The tables that hold a model's labels or regression targets."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from sklearn.exceptions import DataConversionWarning

from .._arrays.core import FLOATS, Array, cast, dtype_name, namespace
from .._arrays.functions import take_rows
from .._arrays.transfer import move, to_host
from .._config import config_context
from .._data import Storage, appended, storage_of
from .._ops import summaries
from .._progress import warn


def are_objects(labels: Array) -> bool:
    """Whether these labels are neither numbers nor text, so that scikit-learn's own tools refuse them."""
    return labels.dtype == object and not isinstance(labels.flat[0], str)


def numbered(labels: Array, classes: Array) -> Array:
    """Each label's position in `classes`, or -1."""
    positions = {label: position for position, label in enumerate(classes)}
    return np.array([positions.get(label, -1) for label in labels.flat]).reshape(labels.shape)


def check_shape(y: Array, n_rows: int) -> None:
    if len(y.shape) not in (1, 2) or 0 in y.shape[1:]:
        raise ValueError(
            f"y should be a 1d array, or 2d with a column for each output, not of shape {tuple(y.shape)}."
        )
    if y.shape[0] != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: [{n_rows}, {y.shape[0]}]"
        )


def encode_labels(y: Array) -> tuple[list[Array], Storage]:
    """Each output's sorted classes, as NumPy, and the (rows, outputs) table of positions in them."""
    if y.ndim == 2 and y.shape[1] == 1:
        message = "A column-vector y was passed when a 1d array was expected. Pass y.ravel() instead."
        warn(message, DataConversionWarning)
    labels, classes = _with_classes(y)
    return classes, labels.derive(partial(_positions, classes), "int64")


def append_labels(known: list[Array], table: Storage, y: Array) -> tuple[list[Array], Storage]:
    """What `encode_labels` gives for the labels of a table, followed by y."""
    labels, fresh = _with_classes(y)
    classes = [_joined_classes(*pair) for pair in zip(known, fresh, strict=True)]
    places = [
        np.searchsorted(now, old) if len(now) > len(old) else None
        for old, now in zip(known, classes, strict=True)
    ]
    if any(
        each is not None and each[-1] >= len(each) for each in places
    ):  # a new class sorts before an old one
        table = table.derive(partial(_renumbered, places), "int64")
    return classes, appended(table, labels.derive(partial(_positions, classes), "int64"))


def _joined_classes(known: Array, fresh: Array) -> Array:
    if isinstance(known[0], str) != isinstance(fresh[0], str):  # NumPy would turn the numbers into text
        raise ValueError(f"y holds labels such as {fresh[0]!r}, but the classes are such as {known[0]!r}.")
    return np.union1d(known, fresh)


def _renumbered(places: list[Array | None], codes: Array) -> Array:
    columns = [
        codes[:, output] if each is None else take_rows(move(each, codes), codes[:, output])
        for output, each in enumerate(places)
    ]
    return namespace(codes).stack(columns, axis=1)


def _with_classes(y: Array) -> tuple[Storage, list[Array]]:
    labels = storage_of(y[:, None] if y.ndim == 1 else y)
    with config_context(offload=None):  # text cannot go to a GPU
        return labels, list(map(_checked_classes, labels.fold(1, _distinct, _united)))


def _distinct(y: Array, weights: None) -> list[Array]:
    return [np.sort(to_host(namespace(y).unique_values(y[:, output]))) for output in range(y.shape[1])]


def _united(parts: Sequence[list[Array]]) -> list[Array]:
    return [np.unique(np.concat(output)) for output in zip(*parts, strict=True)]


def _checked_classes(classes: Array) -> Array:
    if classes.dtype.kind == "c":
        raise ValueError("Complex data not supported as labels.")
    if dtype_name(classes.dtype) in FLOATS:
        values = classes.astype(np.float64)
        if not np.isfinite(values).all():
            raise ValueError(f"Input y contains {'NaN' if np.isnan(values).any() else 'infinity'}.")
        if (values != np.floor(values)).any():
            raise ValueError(
                "Unknown label type: continuous. A classifier needs classes; use a regressor for amounts."
            )
    return classes


def _positions(classes: list[Array], y: Array) -> Array:
    xp = namespace(y)
    columns = []
    for output, known in enumerate(classes):
        known, column = move(known, y), y[:, output]
        if xp is not np:  # not every library can search among booleans or unsigned integers
            wide = "float64" if dtype_name(y.dtype) in FLOATS else "int64"
            known, column = xp.astype(known, getattr(xp, wide)), xp.astype(column, getattr(xp, wide))
        columns.append(cast(xp.searchsorted(known, column), "int64"))
    return xp.stack(columns, axis=1)


def encode_amounts(y: Array) -> Storage:
    """The (rows, outputs) table of regression targets, in float64."""
    amounts = storage_of(y[:, None] if y.ndim == 1 else y)
    moments = summaries.measure(amounts, 1)
    if (moments.weight < moments.samples).any() or np.isinf([moments.low, moments.high]).any():
        raise ValueError(
            f"Input y contains {'NaN' if (moments.weight < moments.samples).any() else 'infinity'}."
        )
    return amounts.derive(_in_float64, "float64")


def _in_float64(y: Array) -> Array:
    return namespace(y).asarray(cast(y, "float64"), copy=True)
