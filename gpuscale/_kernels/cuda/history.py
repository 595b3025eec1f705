"""Which steps of a search's escalation are worth trying, by how the last queries fared."""

_ENOUGH = 16  # queries in a row, in batches that a step could do next to nothing for
_RETRY = 32  # batches, after which every step gets another chance, since the queries may have changed


class History:
    """Any step gives exact answers, so threads that race here can cost only time."""

    def __init__(self, n_steps: int) -> None:
        self.first = 0  # the step that the latest batch started at
        self._failures, self._batches = [0] * n_steps, 0

    def start_batch(self) -> None:
        hopeful = (step for step, failures in enumerate(self._failures) if failures < _ENOUGH)
        first = next(hopeful, len(self._failures))
        self._batches = self._batches + 1 if first else 0
        self.first = first if self._batches % _RETRY else 0

    def record(self, step: int, n_queries: int, n_proven: int) -> None:
        # The next step costs up to 16 times as much, so proving a few queries already pays.
        self._failures[step] = 0 if 16 * n_proven > n_queries else self._failures[step] + n_queries
