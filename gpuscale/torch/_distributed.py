"""Merging the statistics of all ranks.

Every rank checks and merges the same list in the same order, so all fail or all agree to the bit.
"""

from functools import reduce
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed

from .._arrays.core import Array
from .._arrays.transfer import to_host
from .._kernels.portable import running
from .._scalers.affine import IncrementalScaler
from ._running import RunningScaler

Mergeable = TypeVar("Mergeable", bound="IncrementalScaler | torch.nn.Module")
Item = TypeVar("Item")


def all_reduce(scaler: Mergeable, group: Any = None) -> Mergeable:
    """Make every rank's statistics those of all ranks' data, in place.

    Every rank of the group must call this: once for an estimator, and as often as it likes for a layer,
    where each batch counts once.

    Parameters
    ----------
    scaler : StandardScaler, MinMaxScaler or MaxAbsScaler, as an estimator or a layer, or a model
        A rank that saw no data passes an unfitted one. Of a model, all such layers are merged.
    group : torch.distributed.ProcessGroup or None
        None is the default group.

    Returns
    -------
    scaler
        The one that was passed.
    """
    modules = scaler.modules() if isinstance(scaler, torch.nn.Module) else ()
    if layers := [each for each in modules if isinstance(each, RunningScaler)]:
        _merge_layers(layers, group)
    elif isinstance(scaler, IncrementalScaler):
        fitted = [each for each in _gather(scaler, group) if each.__sklearn_is_fitted__()]
        if not fitted:
            raise ValueError("No rank has fitted its scaler.")
        scaler._take_fit(reduce(lambda merged, other: merged.merge(other), fitted))
    else:
        raise TypeError(
            f"The fits of a {type(scaler).__name__} cannot be merged. Standard, MinMax and MaxAbs can."
        )
    return scaler


def _gather(item: Item, group: Any) -> list[Item]:
    gathered: list[Any] = [None] * torch.distributed.get_world_size(group)
    torch.distributed.all_gather_object(gathered, item, group=group)
    return gathered


def _merge_layers(layers: list[RunningScaler], group: Any) -> None:
    ranks = _gather([(layer._shared, to_host(layer._own)) for layer in layers], group)
    widths = [[own.shape[1] for _, own in rank] for rank in ranks]
    if any(each != widths[0] for each in widths):
        raise ValueError(f"The ranks' layers have different numbers of features: {widths}.")
    tables = [_merged(parts) for parts in zip(*ranks, strict=True)]  # all first, since one may be refused
    for layer, table in zip(layers, tables, strict=True):
        if table is not None:
            refused = layer.refused.clone()
            layer._adopt(table)
            layer.refused.copy_(refused)


def _merged(parts: tuple[tuple[Array | None, Array], ...]) -> Array | None:
    """One layer's table, from each rank's shared and own one. None if the layer is to stay as it is."""
    # A rank may have no history, as when only rank 0 loaded the checkpoint.
    histories: list[Array] = [
        shared for shared, _ in parts if shared is None or shared[running.SAMPLES, 0] > 0
    ]
    if not all(np.array_equal(each, histories[0]) for each in histories[1:]):
        raise ValueError(
            "The ranks' layers started from different statistics, which may hold the same batches. "
            "Call all_reduce before saving a checkpoint, and on an estimator before as_module."
        )
    is_fixed = bool(histories) and histories[0] is None
    if is_fixed or (len(histories) == len(parts) and not any(own[running.SAMPLES, 0] for _, own in parts)):
        return None
    return np.stack(reduce(running.merge, [*histories[:1], *(own for _, own in parts)]))
