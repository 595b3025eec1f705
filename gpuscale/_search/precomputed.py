"""A corpus of precomputed distances."""

from collections.abc import Iterator
from functools import partial
from typing import Self

from .._arrays.core import Array
from .._arrays.memory import spans
from .._arrays.sparse import Csr
from .._arrays.workspace import Workspace
from .._data import Storage, graphs
from .._kernels.metrics import Metric
from . import lazy
from .batches import InMemory, Source
from .corpus import Corpus
from .given import Given, GivenIndex
from .requests import Found, Request, Within


def corpus_of(data: Storage, metric: Metric, copy: bool) -> Corpus:
    return (GivenCorpus if isinstance(metric, Given) else Corpus)(data, metric, copy)


class GivenCorpus(Corpus):
    """The fitted matrix is only the queries that stand in when there are none."""

    def __init__(self, data: Storage, metric: Metric, copy: bool) -> None:
        data.check_graph()
        super().__init__(data, metric, copy)

    def _workspace(self, queries: Storage | None) -> Workspace:
        if queries is not None:
            queries.check_graph()
        return super()._workspace(queries)

    def check_fit(self) -> None:
        if self.shape[0] != self.shape[1]:
            raise ValueError(
                "Precomputed matrix must be square. Input is a {}x{} matrix.".format(*self.shape)
            )

    def extended(self, more: Storage) -> Self:
        raise ValueError("Rows cannot be added to precomputed distances. Fit again on the larger matrix.")

    def prepare(self) -> None:
        pass

    def _source(self, like: Array, n_queries: int | None) -> Source:
        return InMemory(GivenIndex(self.shape[0], like))

    def _in_form(self, queries: Array | Csr) -> Array | Csr:
        return queries

    def _unpacked_bytes(self, queries: Storage) -> int:
        return 0

    def _scan(self, space: Workspace, request: Within, query: Array | Csr) -> Iterator[Found]:
        if isinstance(query, Csr):  # its neighbours take no more room than it does
            yield request.with_room(self.shape[0]).ask(GivenIndex(self.shape[0], space.array), query)
            return
        for span in spans(self.shape[0], request.room.pairs):
            index = GivenIndex(span.stop - span.start, space.array)
            yield request.ask(index, query[:, span]).shifted(span.start)

    def _answer_later(self) -> lazy.Answer:
        return graphs.task(partial(_answer, self.shape[0]))


def _answer(n_rows: int, request: Request, queries: Array) -> Found:
    with Workspace(queries) as space:
        return request.ask(GivenIndex(n_rows, space.array), space.array).moved(queries)
