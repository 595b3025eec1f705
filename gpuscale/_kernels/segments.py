"""Many small searches as one job: a batch of point clouds, or the groups of one matrix."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .contracts import Eligible

Counts = NDArray[np.int64]

# The metrics whose segments the CPU kernel screens, and the geometry that it scores them in.
SCREENED = {
    **dict.fromkeys(("euclidean", "sqeuclidean", "cosine", "correlation"), "euclidean"),
    "manhattan": "manhattan",
    "chebyshev": "chebyshev",
    "inner_product": "dot",
}


class Segments(NamedTuple):
    """For each segment, a run of rows and a run of queries that meet only each other.

    Runs may differ in length, be empty, and overlap. A result has one line for each query of each
    segment, in the order of the segments.
    """

    first_rows: Counts
    n_rows: Counts
    first_queries: Counts
    n_queries: Counts

    @property
    def n_lines(self) -> int:
        return int(self.n_queries.sum())

    def width(self, k: int) -> int:
        """The columns of a table that has room for any segment's rows, and for k."""
        return max(k, int(self.n_rows.max()))

    def chosen(self, numbers: Counts) -> "Segments":
        return Segments(*(each[numbers] for each in self))

    def locate(self, lines: slice) -> tuple[Counts, Counts]:
        """For some lines of a result, each one's segment and the position of its query there."""
        ends, numbers = np.cumsum(self.n_queries), np.arange(lines.start, lines.stop)
        segment = np.searchsorted(ends, numbers, side="right")
        return segment, numbers - (ends - self.n_queries)[segment]


class Wanted(NamedTuple):
    """What each query of a segment gets: k distances, and k positions among the segment's rows.

    They are ordered by (float64 distance, position). Places that no row can fill hold infinity and -1.
    """

    k: int
    dtype: str = "float64"
    without_self: bool = False  # whether a segment's query i is its row i, and must not find it
    eligible: Eligible | None = None  # its labels are those of all the rows and all the queries
