"""Running code in a new Python process."""

import os
import subprocess
import sys

import psutil
import pytest

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
needs_signals = pytest.mark.skipif(os.name != "posix", reason="a process cannot send itself Ctrl-C here")


def run(code, *arguments, cwd=None, **environment):
    """What the code printed. It must succeed, and not hang."""
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env=os.environ | {name: str(value) for name, value in environment.items()},
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def loopback():
    """The name of the interface on which local processes talk. Skips the test if there is none."""
    names = {"lo", "lo0"} & psutil.net_if_addrs().keys()
    return min(names) if names else pytest.skip("this system has no interface named lo")
