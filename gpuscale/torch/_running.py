"""Layers that learn their statistics during training."""

import math
from collections.abc import Callable
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch

from .._arrays.core import FLOATS, INTEGERS, Array, dtype_name, is_traced
from .._arrays.transfer import to_host
from .._arrays.workspace import Workspace
from .._kernels.portable import running
from .._kernels.portable.running import Rule, Running
from .._ops.moments import nothing
from .._ops.running import add_batch, as_moments, as_table, trace_batch
from .._scalers import maxabs, minmax, standard
from .._scalers.affine import NO_CLIP, IncrementalScaler
from .._scalers.base import Scaler
from .._scalers.tensors import is_plain
from ._layer import STATISTICS, ScalerModule

_REAL = frozenset(getattr(torch, name) for name in FLOATS + INTEGERS)


class RunningScaler(ScalerModule):
    """`moments` is the table of all the data that this layer knows of, and its map follows from that.

    So that `all_reduce` counts each batch once, the layer also keeps that data in two parts: `_shared`, which
    every rank had at the last `all_reduce` or load, and `_own`, which this rank has added since. They are no
    buffers, because DistributedDataParallel overwrites those with rank 0's.
    """

    width: int
    refused: torch.Tensor

    def _begin(self, scaler: IncrementalScaler, table: Array) -> None:
        ScalerModule.__init__(self, scaler)
        self._hold(moments=table)
        self._set(rule=scaler._rule())
        self._restart(table)

    def _begin_empty(self, scaler: IncrementalScaler, num_features: int) -> None:
        if isinstance(num_features, bool) or not isinstance(num_features, Integral) or num_features < 1:
            raise ValueError(f"num_features must be a positive integer, not {num_features!r}.")
        scaler._check_parameters()
        scaler.n_features_in_ = int(num_features)
        self._begin(scaler._adopt(nothing(num_features)), _empty_table(num_features))
        self.reset_running_stats()

    def _restart(self, shared: Array | None) -> None:
        """None is for a map that came with no statistics."""
        self._shared, own = shared, self.__dict__.get("_own")
        with torch.inference_mode(False):
            empty = self.moments.new_tensor(_empty_table(self.width), dtype=torch.float64)
            if own is not None and (own.device, own.shape) == (empty.device, empty.shape):
                own.copy_(empty)  # in place, since a CUDA graph of `update` holds its address
                self.refused.zero_()
            else:
                self._own, self.refused = empty, empty.new_zeros(1)

    @property
    def _rule(self) -> Rule:
        centre, spread, ddof = self._settings["rule"]
        return Rule(int(centre), int(spread), ddof)

    def _adopt(self, table: Array) -> None:
        """Takes a table on the host as the statistics that all ranks share."""
        with np.errstate(all="ignore"):
            centre, spread = running.publish(table, self._rule)
        for name, values in {"moments": table, "centre": centre, "spread": spread, **self._settings}.items():
            self._buffers[name].copy_(self._as_buffer(values))
        self._restart(table)

    def reset_running_stats(self) -> Self:
        """Forget all the data. The centre is then 0 and the spread 1."""
        self._adopt(_empty_table(self.width))
        return self

    def update(self, X: torch.Tensor) -> Self:
        """Merge a batch into the statistics, skipping NaN. On a GPU, this does not wait for the host.

        A batch with infinity, or a magnitude above 1e90, changes nothing and adds 1 to `refused`. On the CPU
        it also raises ValueError, unless the call is compiled.
        """
        X, axis = self._read_batch(X)
        if 0 in X.shape:
            return self
        held = self._buffers
        state = Running(held["moments"], self._own, held["centre"], held["spread"], self.refused)
        self._check(state)
        if not is_plain(X) and is_traced(X):
            trace_batch(X, axis, self._rule, state)
            return self
        if X.is_cpu:
            on_host = Running._make([each.numpy() for each in state])
            before = on_host.refused[0]
            add_batch(to_host(X), axis, self._rule, on_host)
            if on_host.refused[0] > before:
                raise ValueError(f"X contains infinity or a magnitude above {running.LARGEST:g}.")
        else:
            with Workspace(X) as space:
                add_batch(space.array, axis, self._rule, Running._make(map(space.adopt, state)))
        torch.autograd.graph.increment_version([state.centre, state.spread])  # autograd cannot see a kernel
        return self

    def _read_batch(self, X: torch.Tensor) -> tuple[torch.Tensor, int]:
        """X beside the statistics, and the axis of its features."""
        if not isinstance(X, torch.Tensor) or X.layout != torch.strided or X.dtype not in _REAL:
            found = f"{X.layout} {X.dtype}" if isinstance(X, torch.Tensor) else type(X).__name__
            raise TypeError(f"update takes a dense tensor of real numbers, not {found}.")
        X, axis = X.detach().to(self._own.device), self.feature_axis
        if X.ndim == 1:
            X, axis = X[:, None] if self.width == 1 else X[None], 1
        if not -X.ndim <= axis < X.ndim:
            raise ValueError(f"feature_axis={axis} is out of range for X with {X.ndim} dimensions.")
        if X.shape[axis] != self.width:
            raise ValueError(f"X has {X.shape[axis]} features, but the layer is expecting {self.width}.")
        return X, axis % X.ndim

    def _check(self, state: Running) -> None:
        """The kernels trust all of this, and users can replace a buffer."""
        if self._shared is None:
            raise ValueError(
                "This layer was loaded from a checkpoint with no statistics, so it has no fit to add to. "
                "Call reset_running_stats() to start afresh."
            )
        table, vector = (len(running.NOTHING), self.width), (self.width,)
        for held, shape in (
            (state.moments, table),
            (state.own, table),
            (state.centre, vector),
            (state.spread, vector),
        ):
            if held.shape != shape or held.dtype != torch.float64 or not held.is_contiguous():
                raise ValueError(
                    f"A buffer is {dtype_name(held.dtype)} of shape {tuple(held.shape)}, "
                    f"but must be contiguous float64 of shape {shape}."
                )

    def to_scaler(self) -> IncrementalScaler:
        """The statistics as a fitted estimator, to inspect, save or `select` from. This waits for a GPU.

        Returns
        -------
        gpuscale.StandardScaler, MinMaxScaler or MaxAbsScaler
            It shares nothing with the layer.
        """
        table, (centre, spread, ddof) = to_host(self.moments), self._rule
        if not table[running.SAMPLES, 0] > 0:
            raise ValueError("This layer has no statistics. Call 'update' first.")
        (low, high), clip = self._settings["target"], self._settings["clip"] != NO_CLIP
        scaler: IncrementalScaler
        if spread == running.BY_RANGE:
            scaler = minmax.MinMaxScaler((low, high), clip=clip)
        elif spread == running.BY_MAGNITUDE:
            scaler = maxabs.MaxAbsScaler(clip=clip)
        else:
            scaler = standard.StandardScaler(
                with_mean=centre == running.AT_MEAN, with_std=spread == running.BY_DEVIATION, ddof=ddof
            )
        scaler.set_params(feature_axis=self.feature_axis, dtype=self.output_dtype).n_features_in_ = self.width
        return scaler._adopt(as_moments(table))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *arguments: Any) -> None:
        if prefix + "centre" in state_dict and not any(prefix + name in state_dict for name in STATISTICS):
            unknown = np.full(self.moments.shape, math.nan), self._settings["rule"]  # a fixed map
            state_dict = state_dict | {
                prefix + name: self._as_buffer(values).to(state_dict[prefix + "centre"].device)
                for name, values in zip(STATISTICS, unknown, strict=True)
            }
        super()._load_from_state_dict(state_dict, prefix, *arguments)
        if prefix + "moments" in state_dict and not is_traced(self.moments):
            table = to_host(self.moments).copy()
            self._restart(None if np.isnan(table).any() else table)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        if self._own.is_meta:  # it has no values to move
            self._restart(self._shared)
        self._own, self.refused = (each.to(self.moments.device) for each in (self._own, self.refused))
        return self


def _empty_table(width: int) -> Array:
    return np.repeat(np.array(running.NOTHING)[:, None], width, axis=1)


class StandardScaler(RunningScaler):
    """Subtract each feature's running mean and divide by its running standard deviation.

    >>> layer = StandardScaler(1).update(torch.tensor([[1.0]])).update(torch.tensor([[3.0]]))
    >>> layer(torch.tensor([[4.0]]))
    tensor([[2.]])

    Parameters
    ----------
    with_mean, with_std : bool
        Whether to subtract the mean, and whether to divide by the standard deviation.
    ddof : float
        The variance divides by n - ddof.
    """

    def __init__(
        self,
        num_features: int,
        *,
        with_mean: bool = True,
        with_std: bool = True,
        ddof: float = 0,
        feature_axis: int = -1,
        dtype: torch.dtype | str | None = None,
    ) -> None:
        scaler = standard.StandardScaler(
            with_mean=with_mean, with_std=with_std, ddof=ddof, feature_axis=feature_axis, dtype=dtype
        )
        self._begin_empty(scaler, num_features)


class MinMaxScaler(RunningScaler):
    """Map each feature's running minimum and maximum to the ends of `feature_range`.

    Parameters
    ----------
    feature_range : (low, high)
        Where each feature's minimum and maximum go.
    clip : bool
        Whether the output is held inside `feature_range`.
    """

    def __init__(
        self,
        num_features: int,
        feature_range: tuple[float, float] = (0, 1),
        *,
        clip: bool = False,
        feature_axis: int = -1,
        dtype: torch.dtype | str | None = None,
    ) -> None:
        scaler = minmax.MinMaxScaler(feature_range, clip=clip, feature_axis=feature_axis, dtype=dtype)
        self._begin_empty(scaler, num_features)


class MaxAbsScaler(RunningScaler):
    """Divide each feature by its largest magnitude so far.

    Parameters
    ----------
    clip : bool
        Whether the output is held between -1 and 1.
    """

    def __init__(
        self,
        num_features: int,
        *,
        clip: bool = False,
        feature_axis: int = -1,
        dtype: torch.dtype | str | None = None,
    ) -> None:
        self._begin_empty(
            maxabs.MaxAbsScaler(clip=clip, feature_axis=feature_axis, dtype=dtype), num_features
        )


def resuming(scaler: Scaler) -> RunningScaler | None:
    """The layer that goes on from a scaler's fit, if that has statistics which a layer can hold."""
    if not isinstance(scaler, IncrementalScaler):
        return None
    scaler = scaler._snapshot()
    table = as_table(scaler._moments) if "_moments" in scaler.__dict__ else None
    if table is None or table.shape[1] != len(
        scaler._vectors().centre
    ):  # its attributes may have been edited
        return None
    kinds = {running.BY_RANGE: MinMaxScaler, running.BY_MAGNITUDE: MaxAbsScaler}
    layer: RunningScaler = object.__new__(kinds.get(scaler._rule().spread, StandardScaler))
    layer._begin(scaler, table)
    return layer
