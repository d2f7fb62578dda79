"""One row for each group: how many rows the scan keeps, and the stage that picks each group's nearest row."""

from dataclasses import dataclass

from distimvh.index.candidates import Candidates, Queries
from distimvh.index.search.rerank import MeasuringRefiner, by_distance
from distimvh.kernels.groups import Quota, nearest_of_groups
from distimvh.runners import Runner

_EXTRA_ROWS_PER_GROUP = 32
_FEWEST_EXTRA_ROWS, _MOST_EXTRA_ROWS = 1 << 12, 1 << 20


def rerank_quota(n_groups: int, n_rows: int) -> Quota:
    """Return how many groups and rows a scan keeps to re-rank `n_groups` groups. One more group bounds the rows."""
    n_extra = min(max(_EXTRA_ROWS_PER_GROUP * n_groups, _FEWEST_EXTRA_ROWS), _MOST_EXTRA_ROWS)
    return Quota(n_groups + 1, min(n_extra, n_rows))


@dataclass(frozen=True)
class Collapse(MeasuringRefiner):
    """Measures the candidates, and keeps the nearest row of each of the first `n_groups` groups."""

    n_groups: int

    def refine(self, found: Candidates, queries: Queries, runner: Runner) -> Candidates:
        if not len(found.rows):
            return self.reranker.refine(found, queries, runner)
        found = self.reranker.measured(found, queries, runner)
        assert found.groups is not None and found.distances is not None
        nearest = nearest_of_groups(found.groups, found.distances, found.rows, found.offsets, self.n_groups)
        return by_distance(found.where(nearest))
