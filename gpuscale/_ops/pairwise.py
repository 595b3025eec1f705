"""Every distance between two sets of rows."""

from collections.abc import Iterator

from .._arrays.core import Array
from .._arrays.memory import budget, spans, stack_rows
from .._kernels import dispatch
from .._kernels.metrics import Metric
from .._progress import Progress
from .index import exact_distances


def all_pairs(left: Array, right: Array, metric: Metric, dtype: str) -> Array:
    # One band alone might not be worth a compile that all of them are.
    dispatch.choose("distances", right, work=left.shape[0] * right.shape[0] * (right.shape[1] + 4))

    def bands() -> Iterator[list[Array]]:
        with Progress(left.shape[0], "rows") as progress:
            for band in spans(left.shape[0], budget(left) // (8 * right.shape[0])):
                distances = exact_distances(right, left[band, :], metric, dtype)
                yield [0.0 - distances if metric.name == "inner_product" else distances]
                progress.advance(band.stop - band.start)

    return stack_rows(bands(), left.shape[0])[0]
