"""Any scaler's map, held in buffers."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch

from .._arrays.core import Array, dtype_name, is_traced
from .._arrays.transfer import to_host
from .._compat import edits_of
from .._scalers.affine import NO_CLIP, AffineScaler
from .._scalers.base import Scaler, Settings
from .._scalers.normalizer import NORMS, Normalizer
from .._scalers.tensors import is_plain

_SHORT: Any = {"float_kind": "{:g}".format}
STATISTICS = ("moments", "rule")  # the buffers that a running layer has besides its map


class ScalerModule(torch.nn.Module):
    """A fitted scaler as a layer. Its buffers follow the device, but stay float64 whatever it is cast to.

    Parameters
    ----------
    scaler : fitted scaler
        Any of gpuscale's. The layer holds a copy of its parameters.
    """

    # The map that was last made of the buffers: their stamp, the map, and the buffers themselves, so that
    # no later buffer can have the id of one.
    _prepared: tuple[list[object], Scaler, list[torch.Tensor]] | None = None

    def __init__(self, scaler: Scaler) -> None:
        super().__init__()
        if not isinstance(scaler, Scaler):
            raise TypeError(f"as_module takes one of gpuscale's scalers, not a {type(scaler).__name__}.")
        scaler = scaler._snapshot()
        scaler._check_parameters()
        self.width = scaler._expected_width()
        self.feature_axis = scaler.feature_axis
        self.output_dtype = None if scaler.dtype is None else dtype_name(scaler.dtype)
        tables, settings = scaler._layer_state()
        # Not a user's subclass, which a pickle of the layer would then need.
        self._kind: type[Scaler] = next(
            each for each in type(scaler).__mro__ if each.__module__.startswith("gpuscale.")
        )
        self._tables = tuple(tables)
        self._settings: Settings = {}  # these choose which steps run, so they are also held as plain numbers
        self._hold(**tables)
        self._set(**settings, axis=(self.feature_axis,))

    def _hold(self, **values: Array) -> None:
        device = next((buffer.device for buffer in self._buffers.values()), None)
        with torch.inference_mode(False):  # the layer may later be trained through
            for name, value in values.items():
                self.register_buffer(name, torch.tensor(np.array(value, float, order="C"), device=device))

    def _set(self, **settings: tuple[float, ...]) -> None:
        self._settings = self._settings | {name: tuple(map(float, each)) for name, each in settings.items()}
        self._hold(**settings)

    def forward(self, X: torch.Tensor) -> torch.Tensor:
        """Scale X. A vector counts as one sample, unless the layer has one feature.

        Returns
        -------
        result
        """
        return self._map(X, False)

    def inverse(self, X: torch.Tensor) -> torch.Tensor:
        """Undo the scaling.

        Returns
        -------
        result
        """
        if not hasattr(self._kind, "inverse_transform"):
            raise TypeError("A Normalizer discards each sample's length, so it has no inverse.")
        return self._map(X, True)

    def _map(self, X: torch.Tensor, inverse: bool) -> torch.Tensor:
        buffers = [self._buffers[name] for name in self._tables]
        if self._kind._maps_on_device and is_plain(X):
            unread = not buffers[0].is_cpu or buffers[0].requires_grad or buffers[1].requires_grad
        else:
            unread = is_traced(X)
        scaler = self._rebuild(buffers) if unread else self._read(buffers)
        shape = X.shape if isinstance(X, torch.Tensor) else ()
        if (
            0 in shape
        ):  # estimators refuse an empty batch, so one sample stands in for the checks and the dtype
            sample = self._map(X.new_zeros([length or 1 for length in shape]), inverse)
            return X.to(sample.dtype, copy=True)
        if len(shape) == 1 and self.width != 1 and self.feature_axis in (-1, 1):
            return scaler._map(X[None], inverse, True, None)[0]
        return scaler._map(X, inverse, True, None)

    def _rebuild(self, tables: list[Array]) -> Scaler:
        named = dict(zip(self._tables, tables, strict=True))
        return self._kind._from_layer(named, self._settings, self.width, self.feature_axis, self.output_dtype)

    def _read(self, buffers: list[torch.Tensor]) -> Scaler:
        """The map on the host, which is made anew only when a buffer changes."""
        stamp = [self.width, self.feature_axis, self.output_dtype, *map(_stamp, buffers)]
        prepared = self._prepared
        if prepared is None or prepared[0] != stamp:
            scaler = self._rebuild([to_host(buffer).astype(np.float64) for buffer in buffers])
            prepared = self.__dict__["_prepared"] = stamp, scaler, buffers  # Module's own setter is slow
        return prepared[1]

    def extra_repr(self) -> str:
        shown: dict[str, object] = {"features": self.width, "feature_axis": self.feature_axis}
        for name in self._tables:
            table = self._buffers[name]
            if table.ndim == 1 and not is_traced(table):
                shown[name] = np.array2string(
                    to_host(table), 999, separator=", ", threshold=6, formatter=_SHORT
                )
        for name, values in self._settings.items():
            if name == "norm":
                shown[name] = repr(NORMS[int(values[0])])
            elif name not in ("axis", *STATISTICS) and values != NO_CLIP:
                shown[name] = values if len(values) > 1 else values[0]
        shown["dtype"] = self.output_dtype
        return ", ".join(f"{name}={value}" for name, value in shown.items() if value is not None)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *arguments: Any) -> None:
        unused = {prefix + name for name in STATISTICS if name not in self._buffers}
        state_dict = {key: value for key, value in state_dict.items() if key not in unused}
        later = [name for name in self._settings if name not in STATISTICS]
        if not any(prefix + name in state_dict for name in later):  # checkpoints of release 0.1.0 have none
            state_dict |= {prefix + name: self._as_buffer(self._settings[name]) for name in later}
        super()._load_from_state_dict(state_dict, prefix, *arguments)
        self._prepared = None
        loaded = [name for name in self._settings if prefix + name in state_dict]
        if not is_traced(self.axis):
            self._settings = self._settings | {name: tuple(self._buffers[name].tolist()) for name in loaded}
            self.feature_axis = round(self._settings["axis"][0])

    def _as_buffer(self, values: Array) -> torch.Tensor:
        return torch.tensor(
            values, dtype=torch.float64, device="cpu" if self.axis.is_meta else self.axis.device
        )

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        self._prepared = None
        for name, buffer in self._buffers.items():
            if fn(buffer.float()).device.type != "mps":  # it has no float64, so they stay on the host
                moved = fn(buffer)
                self._buffers[name] = moved if moved.dtype == buffer.dtype else buffer.to(moved.device)
        return self

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_prepared": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_settings" not in state:  # release 0.1.0 pickled it, with the settings as attributes
            normalizer, _, target, clip = (
                self.__dict__.pop(name, None) for name in ("normalizer", "prepared", "target", "clip")
            )
            self._kind = AffineScaler if normalizer is None else Normalizer
            self._tables, self._settings = tuple(self._buffers), {}
            settings = (
                normalizer._layer_state()[1] if normalizer else {"target": target, "clip": clip or NO_CLIP}
            )
            self._set(**settings, axis=(self.feature_axis,))


def _stamp(buffer: torch.Tensor) -> object:
    """What changes when the buffer does. Reading one on a device would wait for the device."""
    if buffer.is_cpu:
        return buffer.numpy().tobytes()
    return id(buffer), buffer.is_inference() or edits_of(buffer)
