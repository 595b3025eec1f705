"""Where data lies. Every kind answers the questions of `Storage`, so no layer above asks which it is."""

from .chunked import all_on_host, on_host
from .dense import Dense
from .kinds import read_data, read_matrix, storage_of
from .runs import appended
from .storage import Step, Storage

__all__ = [
    "Dense",
    "Step",
    "Storage",
    "all_on_host",
    "appended",
    "on_host",
    "read_data",
    "read_matrix",
    "storage_of",
]
