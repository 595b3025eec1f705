"""The host memory that this process can still take."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_MEMBERSHIP = Path("/proc/self/cgroup")
_MOUNT = Path("/sys/fs/cgroup")


class _Files(NamedTuple):
    """What one version of Linux's control groups calls things."""

    folder: str
    limit: str
    usage: str
    cache: tuple[str, str]  # lines of memory.stat: cached files count as used, but make way when asked


# By the controller that /proc/self/cgroup names. Version 2 names none.
_VERSIONS = {
    "": _Files("", "memory.max", "memory.current", ("active_file", "inactive_file")),
    "memory": _Files(
        "memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
}


def free_host_bytes() -> int:
    """The machine's available memory or, if that is less, what a container or a job's limit leaves."""
    import psutil

    machine = psutil.virtual_memory()
    if sys.platform != "linux":
        return int(machine.available)
    process = psutil.Process()
    free = [machine.available, *_left_by_groups(machine.total)]
    if (address_space := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:  # `ulimit -v`
        free.append(address_space - process.memory_info().vms)
    return max(0, int(min(free)))


def _left_by_groups(total: int) -> Iterator[int]:
    """For this process's control group and each above it, what is left under a limit below `total`."""
    for line in _read(_MEMBERSHIP).splitlines():
        _, controller, name = line.split(":", 2)
        if (files := _VERSIONS.get(controller)) is None:
            continue
        own = Path(name.lstrip("/"))
        # A container may see its own group at the top, and then the folders below that do not exist.
        for group in (_MOUNT / files.folder / each for each in (own, *own.parents)):
            limit = _read(group / files.limit).strip()
            if limit.isdigit() and int(limit) < total:
                counters = dict(map(str.split, _read(group / "memory.stat").splitlines()))
                cached = sum(int(counters.get(counter, 0)) for counter in files.cache)
                yield int(limit) - int(_read(group / files.usage) or 0) + cached


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
