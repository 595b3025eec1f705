"""Layers with no float64 in them, for runtimes that have none."""

from copy import deepcopy

import numpy as np
import torch

from .._arrays.core import Array
from .._arrays.transfer import to_host
from .._scalers.affine import NO_CLIP, AffineScaler
from .._scalers.normalizer import NORMS, Normalizer
from ._layer import ScalerModule


def in_float32(model: torch.nn.Module) -> torch.nn.Module:
    """A copy of a model whose scalers hold and compute in float32 alone, to export to ONNX or the like.

    >>> import gpuscale as gs
    >>> layer = in_float32(gs.torch.as_module(gs.StandardScaler.from_stats(2**24 + 1, 1)))
    >>> layer(torch.tensor([[2.0**24]]))
    tensor([[-1.]])

    Parameters
    ----------
    model : torch.nn.Module
        A scaler's layer, or a model with any number of them. It is not changed.

    Returns
    -------
    torch.nn.Module
        Its scalers have `forward` and `inverse`, and cannot be updated.
    """
    layers = (each for each in model.modules() if isinstance(each, ScalerModule))
    return deepcopy(model, {id(layer): _stand_in(layer).train(layer.training) for layer in layers})


def _stand_in(layer: ScalerModule) -> "_Float32":
    if issubclass(layer._kind, AffineScaler):
        return _Affine(layer)
    if issubclass(layer._kind, Normalizer):
        return _Norm(layer)
    raise TypeError(f"The layer of a {layer._kind.__name__} needs float64.")


class _Float32(torch.nn.Module):
    def __init__(self, layer: ScalerModule) -> None:
        super().__init__()
        self.feature_axis, self.output_dtype = layer.feature_axis, layer.output_dtype

    def _rounded(self, scaled: torch.Tensor, X: torch.Tensor) -> torch.Tensor:
        if self.output_dtype is not None:
            return scaled.to(getattr(torch, self.output_dtype))
        return scaled.to(X.dtype) if X.is_floating_point() else scaled


class _Affine(_Float32):
    """The centre is the sum of two float32 values, so that one far from the origin loses no digits."""

    def __init__(self, layer: ScalerModule) -> None:
        super().__init__(layer)
        (self.low, high), self.clip = layer._settings["target"], layer._settings["clip"]
        centre, spread = to_host(layer.centre), to_host(layer.spread) / (high - self.low)
        limits = np.finfo(np.float32)
        if ((abs(centre) > limits.max) | (spread > limits.max) | (spread < limits.tiny)).any():
            raise ValueError("A feature's centre or spread is beyond the range of float32.")
        for name, values in (
            ("centre", centre),
            ("rest", centre - centre.astype(np.float32)),
            ("spread", spread),
        ):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32, device=layer.centre.device))

    def _terms(self, X: torch.Tensor) -> list[Array]:
        later_axes = X.ndim - 1 - self.feature_axis % X.ndim
        return [each.reshape(-1, *[1] * later_axes) for each in (self.centre, self.rest, self.spread)]

    def forward(self, X: torch.Tensor) -> torch.Tensor:
        centre, rest, spread = self._terms(X)
        scaled = (X.float() - centre - rest) / spread
        scaled = scaled + self.low if self.low else scaled
        return self._rounded(scaled if self.clip == NO_CLIP else scaled.clamp(*self.clip), X)

    def inverse(self, X: torch.Tensor) -> torch.Tensor:
        centre, rest, spread = self._terms(X)
        raw = (X.float() - self.low) * spread + rest + centre
        return raw if self.output_dtype else self._rounded(raw, X)


class _Norm(_Float32):
    def __init__(self, layer: ScalerModule) -> None:
        super().__init__(layer)
        self.norm = NORMS[int(layer._settings["norm"][0])]

    def forward(self, X: torch.Tensor) -> torch.Tensor:
        values, axis = X.float(), self.feature_axis if X.ndim > 1 else 0
        sizes = torch.where(values.abs() < torch.inf, values.abs(), 0.0)
        largest = sizes.amax(axis, keepdim=True)
        largest = torch.where(largest > 0, largest, 1.0)
        scaled, sizes = values / largest, sizes / largest  # so that no square overflows or vanishes
        if self.norm != "max":
            total = (sizes if self.norm == "l1" else sizes * sizes).sum(axis, keepdim=True).clamp(min=1)
            scaled = scaled / (total if self.norm == "l1" else total.sqrt())
        return self._rounded(scaled, X)
