"""Scalers inside torch models and distributed jobs."""

from .._docs import complete_docstrings
from .._neighbors import compiled as _operators  # noqa: F401  (an exported program may call them)
from .._scalers.base import Scaler
from ._distributed import all_reduce
from ._float32 import in_float32
from ._layer import ScalerModule
from ._running import MaxAbsScaler, MinMaxScaler, StandardScaler, resuming

__all__ = [
    "MaxAbsScaler",
    "MinMaxScaler",
    "ScalerModule",
    "StandardScaler",
    "all_reduce",
    "as_module",
    "in_float32",
]


def as_module(scaler: Scaler) -> ScalerModule:
    """A fitted scaler as an `nn.Module` with an `inverse` method.

    >>> import torch, gpuscale as gs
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
        For a Standard, MinMax or MaxAbs scaler that was fitted on data, the layer of that name, whose
        `update` goes on from the fit.
    """
    return resuming(scaler) or ScalerModule(scaler)


complete_docstrings(globals())
