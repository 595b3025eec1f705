"""Machine code on disk. This file does not import Numba, so looking into the cache is quick.

Numba's own cache notices changes to a kernel's file alone, and numbers its entries in an index that two
processes can overwrite. Here the folder is named after all of the kernels' source, and an entry is one file,
named after what it holds and moved into place whole.
"""

import hashlib
import os
import uuid
from contextlib import suppress
from pathlib import Path

_PACKAGE = Path(__file__).parents[2]
# Everything that the kernels import, and so all that can reach their machine code.
SOURCES = (
    "_compat.py",
    "_config.py",
    "_arrays/*.py",
    "_kernels/*.py",
    "_kernels/metrics/*.py",
    "_kernels/portable/*.py",
    "_kernels/cpu/**/*.py",
)
_SEAL_BYTES = hashlib.sha256().digest_size


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def _source_digest() -> str | None:
    """None if there is no source to read, as in a frozen application."""
    paths = [path for pattern in SOURCES for path in sorted(_PACKAGE.glob(pattern))]
    try:
        return digest(*(hashlib.sha256(path.read_bytes()).digest() for path in paths)) if paths else None
    except OSError:
        return None


_IMPORTED_SOURCE = _source_digest()
has_lost_an_entry = False  # whether a write has failed


def folders() -> list[Path]:
    """Where entries may be, in order of preference."""
    # After an upgrade under a running process, its modules may be from either release.
    if _IMPORTED_SOURCE is None or _source_digest() != _IMPORTED_SOURCE:
        return []
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        roots = [Path(chosen)]
    else:
        user = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        roots = [Path(__file__).with_name("__pycache__"), Path(user)]
    return [root / "gpuscale" / _IMPORTED_SOURCE for root in roots]


def _seal(name: str, content: bytes) -> bytes:
    return hashlib.sha256(f"{_IMPORTED_SOURCE}/{name}".encode() + content).digest()


def read(name: str) -> bytes | None:
    """None unless the entry is there exactly as it was written."""
    for folder in folders():
        with suppress(OSError):
            stored = (folder / name).read_bytes()
            if stored[:_SEAL_BYTES] == _seal(name, stored[_SEAL_BYTES:]):
                return stored[_SEAL_BYTES:]
    return None


def write(name: str, content: bytes) -> None:
    """Stores an entry in the first folder that takes it, if any does."""
    global has_lost_an_entry
    for folder in folders():
        unfinished = folder / f".{uuid.uuid4().hex}"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            unfinished.write_bytes(_seal(name, content) + content)
            unfinished.replace(folder / name)
            return
        except OSError:
            with suppress(OSError):
                unfinished.unlink()
    has_lost_an_entry = True
