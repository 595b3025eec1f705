"""Settings: one set for the process, which a `with` block overrides for its own thread."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any, Literal, TypeAlias, TypedDict, Unpack, cast

Kernels: TypeAlias = Literal["auto", "portable", "tuned"]


class Settings(TypedDict, total=False):
    kernels: Kernels
    working_memory: float | None
    progress: bool | Literal["auto"]
    threads: int | None
    offload: Callable[[Any], Any] | None


@dataclass(frozen=True, slots=True)
class Config:
    kernels: Kernels = "auto"
    working_memory: float | None = None
    progress: bool | Literal["auto"] = "auto"
    threads: int | None = None
    offload: Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        if self.kernels not in ("auto", "portable", "tuned"):
            raise ValueError(f"kernels must be 'auto', 'portable' or 'tuned', not {self.kernels!r}.")
        if not _none_or_positive(self.working_memory, Real):
            raise ValueError(f"working_memory must be a positive number of MiB, not {self.working_memory!r}.")
        if self.progress not in (True, False, "auto"):
            raise ValueError(f"progress must be True, False or 'auto', not {self.progress!r}.")
        if not _none_or_positive(self.threads, Integral):
            raise ValueError(f"threads must be a positive integer or None, not {self.threads!r}.")
        if not (self.offload is None or callable(self.offload)):
            raise ValueError(f"offload must be a function such as cupy.asarray, not {self.offload!r}.")


def _none_or_positive(value: Any, kind: type) -> bool:
    return value is None or (isinstance(value, kind) and 0 < float(value) < float("inf"))  # type: ignore[arg-type]


_process_config = Config()
_block_config: ContextVar[Config] = ContextVar("gpuscale_config")


def current() -> Config:
    return _block_config.get(_process_config)


def get_config() -> Settings:
    """The settings in force, as `set_config` takes them.

    Returns
    -------
    dict
        A copy, with every setting.
    """
    return cast(Settings, {field.name: getattr(current(), field.name) for field in fields(Config)})


def set_config(**settings: Unpack[Settings]) -> None:
    """Change settings for the process or, inside `config_context`, until that block ends.

    >>> set_config(kernels="auto", working_memory=None)

    Parameters
    ----------
    kernels : "auto", "portable" or "tuned"
        "portable" compiles nothing, "tuned" uses the kernels for the array's device at any size,
        and "auto" the faster of the two, counting the wait for the compiler.
    working_memory : float or None
        MiB of temporary memory for one call. None is 256 on the host and follows free memory on a GPU.
    progress : bool or "auto"
        "auto" shows a bar for calls of over two seconds, and announces a compile, on a terminal or in
        a notebook.
    threads : int or None
        CPU threads. None is every core that this process may use, within OpenMP's limit.
    offload : callable or None
        Moves a NumPy block to a device, as `cupy.asarray` does. Host data is then worked on there.
    """
    global _process_config
    changed = replace(current(), **settings)
    if _block_config.get(None) is None:
        _process_config = changed
    else:
        _block_config.set(changed)


@contextmanager
def config_context(**settings: Unpack[Settings]) -> Iterator[None]:
    """Apply the settings of `set_config` inside a `with` block, in this thread only.

    >>> with config_context(kernels="portable"):
    ...     get_config()["kernels"]
    'portable'

    Parameters
    ----------
    **settings
        As `set_config` takes them.
    """
    token = _block_config.set(replace(current(), **settings))
    try:
        yield
    finally:
        _block_config.reset(token)
