"""Reading a choice of features."""

from collections.abc import Iterable
from numbers import Integral
from typing import TypeAlias

import numpy as np

from .._arrays.core import is_array
from .._arrays.transfer import to_host
from .._types import Host

Features: TypeAlias = int | str | slice | Iterable[int] | Iterable[str]


def positions_of(features: Features, width: int | None, names: Host | None) -> Host:
    """Positions from 0. A `width` of None is that of a scaler which takes any number of features."""
    chosen: list[object]
    if isinstance(features, slice):
        if width is None:
            raise ValueError("This scaler takes any number of features, so a slice does not say how many.")
        chosen = list(range(width)[features])
    elif is_array(features):
        chosen = np.atleast_1d(to_host(features)).tolist()
    else:
        chosen = (
            list(features) if isinstance(features, Iterable) and not isinstance(features, str) else [features]
        )
    if chosen and all(isinstance(each, bool | np.bool_) for each in chosen):
        if width not in (None, len(chosen)):
            raise ValueError(f"The mask has {len(chosen)} entries, but there are {width} features.")
        chosen = [position for position, kept in enumerate(chosen) if kept]
    if not chosen:
        raise ValueError("Select at least one feature.")
    by_name: dict[str, list[int]] = {}
    for position, name in enumerate(() if names is None else names):
        by_name.setdefault(name, []).append(position)
    return np.array([_position(each, width, by_name) for each in chosen])


def _position(feature: object, width: int | None, by_name: dict[str, list[int]]) -> int:
    if isinstance(feature, str):
        if not by_name:
            raise ValueError(
                f"This scaler was fitted without feature names. Give the position of {feature!r}."
            )
        if len(found := by_name.get(feature, [])) != 1:
            raise ValueError(f"{len(found) or 'No'} features are named {feature!r}.")
        return found[0]
    if isinstance(feature, bool) or not isinstance(feature, Integral):
        raise TypeError(f"A feature is chosen by its position or its name, not by {feature!r}.")
    if width is not None and not -width <= int(feature) < width:
        raise ValueError(f"Feature {feature} is out of range for {width} features.")
    return int(feature) % (width or 1)
