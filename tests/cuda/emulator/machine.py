"""The state of the two emulated GPUs, and the record of what the host has asked of them."""

import threading
from dataclasses import dataclass, field
from itertools import count

from .memory import Memory

N_DEVICES = 2
_CAPTURE_UNSUPPORTED = 900  # CUDA's error code


@dataclass
class Activity:
    launches: list = field(default_factory=list)  # the kernels' names
    copies: list = field(default_factory=list)  # "upload", "download" or "on device"
    waits: list = field(default_factory=list)  # the calls in which the host waited for queued work
    allocations: list = field(default_factory=list)  # their sizes
    memory_queries: list = field(default_factory=list)  # the answers to "how much is free?"


class _Current(threading.local):
    device = 0


class Machine:
    """Work runs as soon as it is queued, whatever its stream, unless that stream is being captured."""

    def __init__(self):
        self.memory, self.current = Memory(), _Current()
        self.capacity = 8 * 2**30  # bytes on each device
        self.backwards = False
        self.activity = None
        self.captures = {}  # stream: the work recorded so far
        self.new_handle = count(4096, 16).__next__
        self._has_queued_work = False

    def record(self, kind, entry):
        if self.activity is not None:
            getattr(self.activity, kind).append(entry)

    def queue(self, stream, work):
        if stream in self.captures:
            self.captures[stream].append(work)
        else:
            self._has_queued_work = True
            work()

    def wait(self, cause):
        """A wait with nothing queued since the last one costs next to nothing, and is not counted."""
        if self.captures:
            from cupy_backends.cuda.api.runtime import CUDARuntimeError

            raise CUDARuntimeError(_CAPTURE_UNSUPPORTED)
        if self._has_queued_work:
            self._has_queued_work = False
            self.record("waits", cause)
