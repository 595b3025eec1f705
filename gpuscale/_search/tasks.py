"""What the estimators ask of a corpus."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias

from .._arrays.core import Array
from .._arrays.workspace import Workspace
from .._data import Storage
from .requests import Found, Request, Within


class Batch(NamedTuple):
    """The neighbours of consecutive queries, from the `first` on, and their entries in each table."""

    space: Workspace
    first: int
    found: Found
    entries: Sequence[Array]


# One query's neighbours within a radius, too many to hold. Each call goes through them, a part at a time.
Crowd: TypeAlias = Callable[[], Iterator[Batch]]


class Task(NamedTuple):
    """What to find, and how to make a row of results from it for each query."""

    request: Request
    finish: Callable[[Batch], Sequence[Array]]  # returns arrays of the caller's type
    tables: Sequence[Storage] = ()
    output_bytes: int = 0  # for each query
    scratch_bytes: int = 0  # for each query, in `finish`
    finish_crowd: Callable[[Batch, Crowd], Sequence[Array]] | None = None  # the batch has only the count


Values: TypeAlias = Literal["distances", "ones"] | None


class Listing(NamedTuple):
    """Every pair within a radius, as offsets, rows and, if wanted, a value for each."""

    request: Within
    values: Values
    dtype: str | None  # of the distances, or None for the caller's default
    for_graph: bool  # on the host, with the narrow indices that SciPy uses
