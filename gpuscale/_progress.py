"""What a caller is told: progress bars for long calls, notices of other waits, and warnings."""

import inspect
import sys
import time
import traceback
import warnings
from itertools import takewhile
from types import TracebackType
from typing import Any, Self

from . import _config

_QUIET_SECONDS = 2.0


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Blames the line that called gpuscale, however many of its own frames lie between."""
    is_ours = (
        frame.f_globals.get("__name__", "").startswith("gpuscale.")
        for frame, _ in traceback.walk_stack(inspect.currentframe())
    )
    warnings.warn(message, category, stacklevel=1 + sum(takewhile(bool, is_ours)))


def announce(wait: str) -> None:
    """Says what the caller is waiting for, wherever a progress bar would be shown."""
    wanted = _config.current().progress
    if _is_watched() if wanted == "auto" else wanted:
        print(f"gpuscale: {wait}", file=sys.stderr, flush=True)


class Progress:
    """Counts work done, and draws a bar once the call has proved slow."""

    def __init__(self, total: int | None, unit: str) -> None:
        self._total, self._unit = total, unit
        self._done = 0
        self._started = time.monotonic()
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def advance(self, count: int) -> None:
        self._done += count
        if self._bar is not None:
            self._bar.update(count)
        elif self._is_due():
            from tqdm.auto import tqdm

            self._bar = tqdm(total=self._total, initial=self._done, unit=f" {self._unit}", desc="gpuscale")

    def _is_due(self) -> bool:
        wanted = _config.current().progress
        if wanted != "auto":
            return bool(wanted)
        if time.monotonic() - self._started < _QUIET_SECONDS or self._done == self._total:
            return False
        return _is_watched()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._bar is not None:
            self._bar.close()
