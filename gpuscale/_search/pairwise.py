"""Every distance between two sets of rows."""

from collections.abc import Iterator

from .._arrays.core import Array
from .._arrays.memory import budget, spans, stack_rows
from .._arrays.workspace import Workspace
from .._data import Storage
from .._kernels import dispatch, policy
from .._kernels.metrics import Metric
from .._progress import Progress
from .checks import check_stored
from .given import Given
from .sparse import conversion_bytes, in_form_of, index_over


def all_pairs(left: Storage, right: Storage, metric: Metric, space: Workspace, dtype: str) -> Array:
    """In the caller's type. Both lie in memory, and the Workspace is open on the left one."""
    largest = max(check_stored(each, metric, metric.largest_fitted) for each in {left, right})
    if isinstance(metric, Given):
        return left.held if left.omits_zeros else space.export(space.array, dtype)
    rows = right.lent_to(space)
    index, n_queries = index_over(rows, metric.for_magnitude(largest), largest), left.shape[0]
    step = budget(space.array) // (8 * right.shape[0] + conversion_bytes(right, left))
    if not right.omits_zeros:  # one band alone might not be worth a compile that all of them are
        dispatch.choose("distances", rows, policy.distances_work(rows, metric, n_queries, dtype), (metric,))

    def bands() -> Iterator[list[Array]]:
        with Progress(n_queries, "rows") as progress:
            for band in spans(n_queries, step):
                queries = in_form_of(right, left.rows(band, space))
                yield [metric.shown(index.distances(slice(None), queries, dtype))]
                progress.advance(band.stop - band.start)

    return space.export(stack_rows(bands(), n_queries)[0])
