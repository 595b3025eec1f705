"""The private names of other libraries that gpuscale relies on, so that a change to one is mended here.

The CPU kernels extend Numba's compiler, and import what that takes themselves. A subclass also overrides
private members of its base where it is defined; tests/test_project.py lists those.
"""

from typing import Any, TypeAlias

from sklearn.base import BaseEstimator
from sklearn.neighbors._base import NeighborsBase as SklearnNeighbors
from sklearn.utils import _safe_indexing as rows_of
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils._set_output import _get_output_config as output_config
from sklearn.utils._set_output import _wrap_data_with_container as as_container

__all__ = ["Interval", "SklearnNeighbors", "StrOptions", "as_container", "output_config", "rows_of"]

Sklearn: TypeAlias = Any  # an estimator whose class is known only when the program runs
OUTPUT_CHOICE = "_sklearn_output_config"  # the attribute that `set_output` writes


_PLAIN, _MOST_REMEMBERED = {type(None), bool, int, float, str}, 1000
_passed: set[tuple[object, ...]] = set()


def validate_parameters(model: BaseEstimator) -> None:
    """Checks them against the model's `_parameter_constraints`.

    That takes as long as a small fit, so plain values that have passed are remembered.
    """
    values = [getattr(model, name) for name in model._get_param_names()]
    kinds = tuple(map(type, values))
    key = (type(model), *kinds, *values) if _PLAIN.issuperset(kinds) else None
    if key not in _passed:
        model._validate_params()
        if key is not None and len(_passed) < _MOST_REMEMBERED:
            _passed.add(key)


def fitted_rows(model: SklearnNeighbors) -> Any:
    return model._fit_X


def fitted_gaps(imputer: BaseEstimator) -> Any:
    return imputer._mask_fit_X


def fitted_targets(model: SklearnNeighbors) -> Any:
    """A regressor's amounts, a classifier's positions in `classes_`, or None."""
    return getattr(model, "_y", None)


def chunk_example(dask_array: Any) -> Any:
    """An empty array of the type of a Dask array's chunks."""
    return dask_array._meta


def edits_of(tensor: Any) -> int:
    """How often a torch tensor has been changed in place."""
    return tensor._version


def torch_has_modes() -> bool:
    """Whether any dispatch or function mode is on. It is quicker than asking which."""
    import torch

    return bool(torch._C._len_torch_dispatch_stack() or torch._C._len_torch_function_stack())


def torch_is_faking() -> bool:
    import torch

    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None


def is_under_functorch(tensor: Any) -> bool:
    """Whether vmap, grad or another of torch.func's transforms has wrapped a tensor."""
    import torch

    return torch._C._functorch.is_functorch_wrapped_tensor(tensor)


def torch_is_transforming(tensor: Any) -> bool:
    """Whether a torch.func transform or forward-mode AD is under way, or autograd has batched the tensor."""
    import torch

    return bool(
        torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or torch._C._functorch.is_legacy_batchedtensor(tensor)
    )
