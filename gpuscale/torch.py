"""Scalers inside torch models and distributed jobs."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, Self, TypeVar

import numpy as np
import torch
import torch.distributed

from ._arrays.core import Array, dtype_name, is_traced
from ._arrays.transfer import to_host
from ._compat import edits_of
from ._docs import complete_docstrings
from ._kernels.contracts import Terms
from ._ops.scaling import Recipe, target_width, trace_affine
from ._scalers.affine import AffineScaler, IncrementalScaler
from ._scalers.base import Scaler
from ._scalers.fixed import FixedMap
from ._scalers.normalizer import Normalizer
from ._types import Norm

__all__ = ["ScalerModule", "all_reduce", "as_module"]

Incremental = TypeVar("Incremental", bound=IncrementalScaler)

_NORMS: tuple[Norm, ...] = ("max", "l1", "l2")  # the buffer `norm` holds a position in this
_SHORT: Any = {"float_kind": "{:g}".format}
_NO_CLIP = (-math.inf, math.inf)
# Checkpoints of release 0.1.0 have none of these buffers.
_LATER_BUFFERS = ("target", "clip", "axis", "norm")


class _TracedBuffers(FixedMap):
    """Applies a layer's buffers without looking at their values, so that a tracer can follow or swap them."""

    def _trace(self, X: Array, inverse: bool, axis: int, dtype: str) -> Array:
        buffers: tuple[torch.Tensor, ...] = self.recipe[:4]
        centre, spread, target, clip = buffers
        low, width = target[:1], target_width(target[:1], target[1:])
        if inverse:
            return trace_affine(X, axis, dtype, Terms(low, width, spread, centre))
        return trace_affine(X, axis, dtype, Terms(centre, spread, width, low, clip=(clip[0], clip[1])))


class ScalerModule(torch.nn.Module):
    """A fitted scaler as a layer. Its buffers follow the device, but stay float64 whatever it is cast to.

    Parameters
    ----------
    scaler : fitted scaler
        Any of gpuscale's. The layer holds a copy of its parameters.
    """

    def __init__(self, scaler: Scaler) -> None:
        super().__init__()
        if not isinstance(scaler, Scaler):
            raise TypeError(f"as_module takes one of gpuscale's scalers, not a {type(scaler).__name__}.")
        scaler = scaler._snapshot()
        scaler._check_parameters()
        self.width = scaler._expected_width()
        self.feature_axis = scaler.feature_axis
        self.output_dtype = None if scaler.dtype is None else dtype_name(scaler.dtype)
        self.normalizer: Normalizer | None = None
        self._prepared: tuple[list[object], FixedMap] | None = None
        self._stamped: list[torch.Tensor] = []  # held, so that no later buffer can have one's id
        if isinstance(scaler, AffineScaler):
            centre, spread, target, clip, _ = scaler._vectors()
            if np.isinf(spread).any():
                raise ValueError("A feature's range is beyond float64, so it cannot be held in a buffer.")
            self._hold(centre=centre, spread=spread, target=target, clip=clip or _NO_CLIP)
        else:
            self.normalizer = Normalizer(**scaler.get_params())
            self._hold(norm=[_NORMS.index(self.normalizer.norm)])
        self._hold(axis=[self.feature_axis])

    def _hold(self, **values: Array) -> None:
        with torch.inference_mode(False):  # the layer may later be trained through
            for name, value in values.items():
                self.register_buffer(name, torch.tensor(value, dtype=torch.float64))

    def forward(self, X: torch.Tensor) -> torch.Tensor:
        """Scale X.

        Returns
        -------
        result
        """
        scaler = self._map_for(X) if self.normalizer is None else self.normalizer
        return scaler._map(X, False, True, None)

    def inverse(self, X: torch.Tensor) -> torch.Tensor:
        """Undo the scaling.

        Returns
        -------
        result
        """
        if self.normalizer is not None:
            raise TypeError("A Normalizer discards each sample's length, so it has no inverse.")
        return self._map_for(X)._map(X, True, True, None)

    def _map_for(self, X: torch.Tensor) -> FixedMap:
        if is_traced(X):
            return self._fix(_TracedBuffers, Recipe(self.centre, self.spread, self.target, self.clip))
        buffers = [self._buffers[name] for name in ("centre", "spread", "target", "clip")]
        stamp = [self.width, self.feature_axis, self.output_dtype, *map(_stamp, buffers)]
        prepared = self._prepared
        if prepared is None or prepared[0] != stamp:
            centre, spread, target, clip = (to_host(buffer).astype(np.float64) for buffer in buffers)
            bounds = (float(clip[0]), float(clip[1])) if np.isfinite(clip).any() else None
            recipe = Recipe(centre, spread, (float(target[0]), float(target[1])), bounds)
            prepared = self._prepared = stamp, self._fix(FixedMap, recipe)
            self._stamped = buffers
        return prepared[1]

    def _fix(self, kind: type[FixedMap], recipe: Recipe) -> FixedMap:
        shapes = tuple(recipe.centre.shape), tuple(recipe.spread.shape)
        if shapes[0] != shapes[1] or shapes[0] not in ((1,), (self.width,)):
            raise ValueError(
                f"centre and spread have shapes {shapes}, but the layer's width is {self.width}."
            )
        return kind("ScalerModule", recipe, self.width, self.feature_axis, self.output_dtype, True)

    def extra_repr(self) -> str:
        shown: dict[str, object] = {"features": self.width, "feature_axis": self.feature_axis}
        if self.normalizer is not None:
            shown["norm"] = repr(self.normalizer.norm)
        elif not is_traced(self.centre):
            for name in ("centre", "spread"):
                values = to_host(getattr(self, name))
                shown[name] = np.array2string(values, 999, separator=", ", threshold=6, formatter=_SHORT)
            shown["target"] = tuple(self.target.tolist())
            shown["clip"] = tuple(self.clip.tolist()) if self.clip.isfinite().any() else None
        shown["dtype"] = self.output_dtype
        return ", ".join(f"{name}={value}" for name, value in shown.items() if value is not None)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *arguments: Any) -> None:
        later = {prefix + name: buffer for name, buffer in self._buffers.items() if name in _LATER_BUFFERS}
        if not any(key in state_dict for key in later):
            state_dict = state_dict | later
        super()._load_from_state_dict(state_dict, prefix, *arguments)
        self._prepared = None
        if not is_traced(
            self.axis
        ):  # these two choose which steps run, so they are also held as plain values
            self.feature_axis = round(self.axis.item())
            if self.normalizer is not None:
                self.normalizer.set_params(
                    norm=_NORMS[round(self.norm.item())], feature_axis=self.feature_axis
                )

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        self._prepared, self._stamped = None, []
        for name, buffer in self._buffers.items():
            if fn(buffer.float()).device.type != "mps":  # it has no float64, so they stay on the host
                moved = fn(buffer)
                self._buffers[name] = moved if moved.dtype == buffer.dtype else buffer.to(moved.device)
        return self


def _stamp(buffer: torch.Tensor) -> object:
    """What changes when the buffer does. Reading one on a device would wait for the device."""
    if buffer.is_cpu:
        return buffer.numpy().tobytes()
    return id(buffer), buffer.is_inference() or edits_of(buffer)


def as_module(scaler: Scaler) -> ScalerModule:
    """A fitted scaler as an `nn.Module` with an `inverse` method.

    >>> import gpuscale as gs
    >>> layer = as_module(gs.MinMaxScaler.from_range(0, 255))
    >>> layer(torch.tensor([[0, 255]], dtype=torch.uint8))
    tensor([[0., 1.]])

    Parameters
    ----------
    scaler : fitted scaler
        Any of gpuscale's. The layer holds a copy of its parameters.

    Returns
    -------
    ScalerModule
    """
    return ScalerModule(scaler)


def all_reduce(scaler: Incremental, group: Any = None) -> Incremental:
    """Make every rank's scaler that of all ranks' data, in place.

    Every rank of the group must call this once.

    Parameters
    ----------
    scaler : StandardScaler, MinMaxScaler or MaxAbsScaler
        A rank that saw no data passes an unfitted one.
    group : torch.distributed.ProcessGroup or None
        None is the default group.

    Returns
    -------
    scaler
        The one that was passed.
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


complete_docstrings(globals())
