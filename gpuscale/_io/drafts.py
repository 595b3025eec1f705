"""Replacing a file in one step, and clearing away what a killed attempt left behind."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

_PREFIX, _SUFFIX = ".gpuscale-", ".draft"


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A path to write to, which becomes `target` if the block ends well.

    It lies in a hidden folder beside the target, with a lock that is held for as long as it is needed.
    The system frees the lock of a process that dies, which tells its folder from those of live saves.
    """
    from filelock import FileLock

    _delete_abandoned(target.parent)
    with TemporaryDirectory(_SUFFIX, _PREFIX, target.parent, ignore_cleanup_errors=True) as folder:
        draft, usual, lock = Path(folder, "model"), Path(folder, "usual"), FileLock(Path(folder, "lock"))
        try:
            with suppress(OSError, NotImplementedError):  # some network file systems have no locks
                lock.acquire(timeout=0)
                Path(folder, "begun").touch()
            usual.touch()  # to see what permissions a new file gets here
            yield draft
            shutil.copymode(target if target.exists() else usual, draft)
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
            draft.replace(target)
        finally:
            lock.release()


def _delete_abandoned(parent: Path) -> None:
    from filelock import FileLock

    # A folder without "begun" may belong to a save that is about to take its lock.
    for begun in list(parent.glob(f"{_PREFIX}*{_SUFFIX}/begun")):
        with suppress(OSError):  # the lock is held, or the folder is another user's
            lock = FileLock(begun.with_name("lock"))
            lock.acquire(timeout=0)
            lock.release()
            shutil.rmtree(begun.parent)
