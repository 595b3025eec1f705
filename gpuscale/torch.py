"""Scalers inside torch models and distributed jobs."""

from collections.abc import Callable
from functools import reduce
from typing import Any, Self, TypeVar

import numpy as np
import torch
import torch.distributed

from ._arrays.core import Array, dtype_name
from ._arrays.transfer import to_host
from ._kernels.contracts import Affine
from ._ops.scaling import Recipe, trace_affine
from ._scalers.affine import AffineScaler, IncrementalScaler
from ._scalers.base import Scaler
from ._scalers.normalizer import Normalizer

__all__ = ["ScalerModule", "all_reduce", "as_module"]

Incremental = TypeVar("Incremental", bound=IncrementalScaler)


class _Constants(AffineScaler):
    """Applies a module's buffers. One is made for each call, since tracers and replicas swap the buffers."""

    def __init__(self, module: "ScalerModule") -> None:
        self.module = module
        self.feature_axis, self.dtype = module.feature_axis, module.output_dtype

    def _expected_width(self) -> int | None:
        return self.module.width

    def _trace(self, X: Array, inverse: bool, axis: int, dtype: str) -> Array:
        module = self.module
        terms = Recipe(module.centre, module.spread, module.target, module.clip).terms(inverse)
        return trace_affine(X, axis, dtype, terms)

    def _mapping(self, inverse: bool, dtype: str) -> Affine:
        module = self.module
        buffers = (module.centre, module.spread)
        if module.centre.device.type == "cpu":
            stamp = [buffer.numpy().tobytes() for buffer in buffers]
        else:  # reading a device buffer would wait for the device
            stamp = [(id(buffer), buffer.is_inference() or buffer._version) for buffer in buffers]
        if module.prepared.get("stamp") != stamp:
            module.prepared = {"stamp": stamp}
        if (inverse, dtype) not in module.prepared:
            centre, spread = (to_host(buffer).copy() for buffer in buffers)
            module.prepared[inverse, dtype] = Recipe(centre, spread, module.target, module.clip).prepare(
                inverse, dtype
            )
        return module.prepared[inverse, dtype]


class ScalerModule(torch.nn.Module):
    """A fitted scaler as a layer. Its buffers follow the device, but stay float64 whatever it is cast to."""

    def __init__(self, scaler: Scaler) -> None:
        super().__init__()
        if not isinstance(scaler, Scaler):
            raise TypeError(f"as_module takes one of gpuscale's scalers, not a {type(scaler).__name__}.")
        self.width = scaler._expected_width()
        self.feature_axis = scaler.feature_axis
        self.output_dtype = None if scaler.dtype is None else dtype_name(scaler.dtype)
        self.normalizer: Normalizer | None = None
        self.prepared: dict[Any, Any] = {}
        if isinstance(scaler, AffineScaler):
            centre, spread, self.target, self.clip, _ = scaler._vectors()
            if np.isinf(spread).any():
                raise ValueError("A feature's range is beyond float64, so it cannot be held in a buffer.")
            self.register_buffer("centre", torch.tensor(centre))
            self.register_buffer("spread", torch.tensor(spread))
        else:
            self.normalizer = Normalizer(**scaler.get_params())

    def forward(self, X: torch.Tensor) -> torch.Tensor:
        scaler = _Constants(self) if self.normalizer is None else self.normalizer
        return scaler._map(X, False, True, None)

    def inverse(self, X: torch.Tensor) -> torch.Tensor:
        """Undo the scaling."""
        if self.normalizer is not None:
            raise TypeError("A Normalizer discards each sample's length, so it has no inverse.")
        return _Constants(self)._map(X, True, True, None)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        self.prepared = {}
        for name, buffer in self._buffers.items():
            if fn(buffer.float()).device.type != "mps":  # it has no float64, so they stay on the host
                moved = fn(buffer)
                self._buffers[name] = moved if moved.dtype == buffer.dtype else buffer.to(moved.device)
        return self


def as_module(scaler: Scaler) -> ScalerModule:
    """A fitted scaler as an `nn.Module` with an `inverse` method. It holds a copy of the parameters.

    >>> import gpuscale as gs
    >>> layer = as_module(gs.MinMaxScaler.from_range(0, 255))
    >>> layer(torch.tensor([[0, 255]], dtype=torch.uint8))
    tensor([[0., 1.]])
    """
    return ScalerModule(scaler)


def all_reduce(scaler: Incremental, group: Any = None) -> Incremental:
    """Make every rank's scaler that of all ranks' data, in place, and return it.

    Every rank of the group must call this once. A rank that saw no data passes an unfitted scaler.
    """
    if not isinstance(scaler, IncrementalScaler):
        raise TypeError(
            f"The fits of a {type(scaler).__name__} cannot be merged. Standard, MinMax and MaxAbs can."
        )
    gathered: list[Any] = [None] * torch.distributed.get_world_size(group)
    torch.distributed.all_gather_object(gathered, scaler, group=group)
    # Every rank checks and merges the same list in the same order, so all fail or all agree to the bit.
    fitted = [each for each in gathered if each.__sklearn_is_fitted__()]
    if not fitted:
        raise ValueError("No rank has fitted its scaler.")
    return scaler._take_fit(reduce(lambda merged, other: merged.merge(other), fitted))
