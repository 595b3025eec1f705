"""The questions that `selfcheck` puts to the kernels of the curves."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ..._arrays.core import Array
from ..curves import example
from ..portable import powers as portable_powers
from ..portable import quantiles as portable_quantiles
from . import powers, quantiles

_SHAPE = (75, 5)  # whole vectors and a remainder, and more values than are searched for together


def _values() -> Array:
    return np.round(np.random.default_rng(0).standard_normal(_SHAPE) * 40) / 2


def _maps(form: str, kernel: Callable[..., Array], portable: Callable[..., Array]) -> Iterator[bool]:
    X, curve = _values(), example(form, _SHAPE[1])
    for inverse in (False, True):
        question = (X, curve._replace(inverse=inverse), 1, "float64", None)
        X = portable(*question)
        yield np.allclose(kernel(*question), X, rtol=1e-12, atol=1e-12)


def _quantile_map() -> Iterator[bool]:
    for form in ("uniform", "normal"):
        yield from _maps(form, quantiles.quantile_map, portable_quantiles.quantile_map)


def _power_sums() -> Iterator[bool]:
    question = (_values().T / 50, np.linspace([1.0, -3.0], [4.0, -0.5], _SHAPE[1]).T)
    yield np.allclose(powers.power_sums(*question), portable_powers.power_sums(*question), 1e-11, 1e-11)


QUESTIONS: dict[str, Callable[..., Iterator[bool]]] = {
    "quantile_map": _quantile_map,
    "power_map": partial(_maps, "yeo-johnson", powers.power_map, portable_powers.power_map),
    "power_sums": _power_sums,
}
