"""Stages that change each query's candidates once the whole index has been scanned."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from distimvh.index.candidates import Candidates, Queries
from distimvh.runners import Runner


class Refiner(ABC):
    """What it does for one query must not depend on the others. It is pickled into tasks, so it holds no data."""

    @abstractmethod
    def refine(self, found: Candidates, queries: Queries, runner: Runner) -> Candidates: ...

    @property
    def can_travel(self) -> bool:
        """Whether it works in another process, which it does not if it reads arrays that only this one holds."""
        return True

    def fits_in_tasks(self, runner: Runner) -> bool:
        """Whether each of this runner's scanning tasks can cheaply refine its own queries."""
        return True


@dataclass(frozen=True)
class WithoutOwnRow(Refiner):
    """Leaves a stored row out of its own candidates, and keeps at most `depth` of the others."""

    depth: int | None

    def refine(self, found: Candidates, queries: Queries, runner: Runner) -> Candidates:
        assert queries.own_rows is not None
        others = found.where(found.rows != np.repeat(queries.own_rows, found.counts))
        return others if self.depth is None else others.best(self.depth)
