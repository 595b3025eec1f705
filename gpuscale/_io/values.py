"""Python values as JSON that refers to tensors. Anything but a JSON value is an object with a "kind"."""

import inspect
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from sklearn import model_selection
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from .._arrays.core import FLOATS, INTEGERS, Array, dtype_name, is_array, numpy_dtype
from .._arrays.transfer import to_host
from .._estimator import Estimator, check_fitted
from .._neighbors.classifiers import KNeighborsClassifier, RadiusNeighborsClassifier
from .._neighbors.imputer import KNNImputer
from .._neighbors.outliers import LocalOutlierFactor
from .._neighbors.regressors import KNeighborsRegressor, RadiusNeighborsRegressor
from .._neighbors.unsupervised import KNeighborsTransformer, NearestNeighbors, RadiusNeighborsTransformer
from .._scalers.names import SCALERS
from .._selection.estimators import KNeighborsClassifierCV, KNeighborsRegressorCV

CLASSES: dict[str, type[Estimator]] = {
    kind.__name__: kind
    for kind in (
        *SCALERS.values(),
        *(NearestNeighbors, KNeighborsTransformer, KNeighborsClassifier, RadiusNeighborsClassifier),
        *(KNeighborsRegressor, RadiusNeighborsRegressor, KNeighborsClassifierCV, KNeighborsRegressorCV),
        *(RadiusNeighborsTransformer, LocalOutlierFactor, KNNImputer),
    )
}
_SPLITTERS = {
    name: getattr(model_selection, name)
    for name in (
        *("KFold", "GroupKFold", "StratifiedKFold", "StratifiedGroupKFold", "RepeatedKFold"),
        *("RepeatedStratifiedKFold", "ShuffleSplit", "GroupShuffleSplit", "StratifiedShuffleSplit"),
        *(
            "LeaveOneOut",
            "LeavePOut",
            "LeaveOneGroupOut",
            "LeavePGroupsOut",
            "TimeSeriesSplit",
            "PredefinedSplit",
        ),
    )
}


def _stored_as(dtype: Any) -> Any:
    """safetensors has no dates, and no bfloat16 for NumPy."""
    return np.dtype(f"u{dtype.itemsize}") if dtype.kind in "mM" or dtype.name == "bfloat16" else dtype


def _sparse(values: Array, columns: Array, starts: Array, shape: list[int]) -> csr_array:
    """Kernels trust these arrays. SciPy checks their lengths, but does not always look at what they hold."""
    if columns.dtype.kind != "i" or starts.dtype.kind != "i":
        raise ValueError("a sparse matrix's columns and starts are not signed integers")
    if starts[0] != 0 or starts[-1] != len(columns) or (starts[1:] < starts[:-1]).any():
        raise ValueError("a sparse matrix's starts do not ascend from 0 to its number of values")
    if columns.size and not 0 <= columns.min() <= columns.max() < shape[1]:
        raise ValueError("a sparse matrix has a column outside its shape")
    return csr_array((values, columns, starts), shape=tuple(shape))


class Writer:
    def __init__(self) -> None:
        self.tensors: dict[str, Array] = {}

    def fitted_model(self, model: Any) -> Any:
        if not isinstance(model, BaseEstimator):
            raise TypeError(
                f"save takes a model and then a path, but got a {type(model).__name__} as the model."
            )
        encoded = self._encode(model, type(model).__name__)
        check_fitted(model)
        return encoded

    def _encode(self, value: Any, name: str) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"kind": "float", "value": repr(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list):
            return [self._encode(item, name) for item in value]
        if isinstance(value, tuple):
            return {"kind": "tuple", "items": self._encode(list(value), name)}
        if isinstance(value, range):
            return {"kind": "range", "items": [value.start, value.stop, value.step]}
        if isinstance(value, dict) and all(isinstance(key, str) for key in value):
            return {"kind": "dict", "items": self._fields(value, name)}
        if isinstance(value, csr_array):
            arrays = {"values": value.data, "columns": value.indices, "starts": value.indptr}
            return {"kind": "sparse", "shape": list(map(int, value.shape)), **self._fields(arrays, name)}
        if is_array(value):
            return self._array(to_host(value), name)
        if hasattr(value, "to_numpy"):  # a metric's parameter, such as frame.var()
            return self._array(value.to_numpy(), name)
        return self._object(value, name)

    def _fields(self, fields: dict[str, Any], name: str) -> dict[str, Any]:
        return {key: self._encode(value, f"{name}.{key}") for key, value in fields.items()}

    def _array(self, array: Array, name: str) -> Any:
        if array.dtype.kind in "OUST":
            items = array.ravel().tolist()
            items = [item.decode("latin-1") for item in items] if array.dtype.kind == "S" else items
            dtype = array.dtype.str if array.dtype.kind in "US" else "object"
            return {
                "kind": "list array",
                "dtype": dtype,
                "shape": list(array.shape),
                "items": self._encode(items, name),
            }
        dtype = dtype_name(array.dtype)
        if dtype not in FLOATS + INTEGERS and array.dtype.kind not in "mM":
            raise TypeError(f"{name} cannot be saved: it has dtype {dtype}.")
        hint = name.encode("ascii", "replace").decode()[:200]  # a step's name may be any text
        key = f"{len(self.tensors)}:{hint}"
        array = np.asarray(array, dtype, order="C")  # safetensors silently garbles any other order
        self.tensors[key] = array.view(_stored_as(array.dtype))
        return {"kind": "tensor", "key": key, "dtype": dtype}

    def _object(self, value: Any, name: str) -> Any:
        kind = type(value).__name__
        if type(value) is Pipeline:
            return {
                "kind": "pipeline",
                "steps": [[label, self._encode(step, label)] for label, step in value.steps],
            }
        if _SPLITTERS.get(kind) is type(value):
            held = vars(value) | getattr(value, "cvargs", {})
            parameters = {key: held[key] for key in inspect.signature(type(value)).parameters}
            return {"kind": "splitter", "class": kind, "parameters": self._fields(parameters, name)}
        if CLASSES.get(kind) is not type(value):
            what = "a function" if inspect.isroutine(value) else f"a {type(value).__module__}.{kind}"
            raise TypeError(
                f"{name} cannot be saved: it is {what}, and a file holds only gpuscale's models and data."
            )
        model = value._snapshot()
        return {
            "kind": "estimator",
            "class": kind,
            "parameters": self._fields(model._saved_parameters(), name),
            "state": self._fields(model._saved_state(), name),
        }


class Reader:
    def __init__(self, tensors: Mapping[str, Array], version: int) -> None:
        self._tensors, self._version = tensors, version

    def fitted_model(self, encoded: Any) -> Any:
        if encoded["kind"] not in ("estimator", "pipeline"):
            raise ValueError("it holds no model")
        model = self._decode(encoded)
        check_fitted(model)
        return model

    def _fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {key: self._decode(value) for key, value in fields.items()}

    def _decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self._decode, value))
        if not isinstance(value, dict):
            return value
        match value["kind"]:
            case "float":
                return float(value["value"])
            case "tuple":
                return tuple(self._decode(value["items"]))
            case "range":
                return range(*value["items"])
            case "dict":
                return self._fields(value["items"])
            case "tensor":
                tensor, dtype = self._tensors[value["key"]], np.dtype(numpy_dtype(value["dtype"]))
                if tensor.dtype != _stored_as(dtype):
                    raise ValueError(f"tensor {value['key']!r} is {tensor.dtype}, not {dtype}")
                return tensor.view(dtype)
            case "list array":
                items, dtype = self._decode(value["items"]), np.dtype(value["dtype"])
                items = [item.encode("latin-1") for item in items] if dtype.kind == "S" else items
                return np.fromiter(items, dtype, len(items)).reshape(value["shape"])
            case "sparse":
                return _sparse(
                    *(self._decode(value[key]) for key in ("values", "columns", "starts", "shape"))
                )
            case "pipeline":
                return Pipeline([(label, self._decode(step)) for label, step in value["steps"]])
            case "splitter":
                return _SPLITTERS[value["class"]](**self._fields(value["parameters"]))
            case "estimator":
                if value["class"] not in CLASSES:
                    raise ValueError(f"gpuscale has no estimator {value['class']!r}")
                state = self._fields(value["state"])
                if self._version == 1 and "moments" in state:  # only equal values were constant then
                    state["moments"]["rounded"] = np.zeros_like(state["moments"]["weight"])
                return CLASSES[value["class"]]._from_saved(self._fields(value["parameters"]), state)
        raise ValueError(f"a value has the unknown kind {value['kind']!r}")
