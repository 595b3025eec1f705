"""Search by the CPU's sweep, for the metrics that count features or have a formula of their own there."""

from .._arrays.core import Array
from .._kernels import dispatch
from .._kernels.contracts import Screen
from .._kernels.cpu import sweep
from .index import Index


class SweptIndex(Index):
    """For dense or sparse rows that `sweep.suits`. The portable path has no screen for them."""

    def screen(self, n_queries: int, filtered: bool = False) -> Screen | None:
        if not self._may_screen:
            return None
        if "sweep" not in self._screens:
            work = (
                n_queries * self.n_rows * (self._features_met() * self.metric.work_each(self.n_features) + 4)
            )
            if dispatch.choose("sweep", self.X, work) != "cpu":
                return None
            self._screens["sweep"] = dispatch.run("sweep", self.X, self.metric, work=work)
        return super().screen(n_queries, filtered) if self._was_declined else self._screens["sweep"]

    @property
    def _was_declined(self) -> bool:
        return self._screens.get("sweep", self) is None and sweep.may_decline(self.metric)

    def distances(self, span: slice, queries: Array, dtype: str = "float64") -> Array:
        screen = self.screen(queries.shape[0]) if span == slice(None) else None
        if screen is None or not hasattr(screen, "table"):
            return super().distances(span, queries, dtype)
        dispatch.note("distances", screen.family)
        return screen.table(queries, dtype)

    def _features_met(self) -> int:
        """By each pair, on the portable path."""
        return self.n_features

    def _charge(self, began: float) -> None:
        dispatch.charge("screen" if self._was_declined else "sweep", self.X, began)
