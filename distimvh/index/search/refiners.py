"""Stages that change each query's candidates once the whole index has been scanned."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from distimvh.index.candidates import Candidates, Queries
from distimvh.runners import Runner


class Refiner(ABC):
    """A stage that changes each query's candidates after the scan.

    One query's result must not depend on the other queries. A refiner is pickled into tasks, so it holds no data.
    """

    @abstractmethod
    def refine(self, found: Candidates, queries: Queries, runner: Runner) -> Candidates: ...

    @property
    def can_travel(self) -> bool:
        """Whether this refiner works in another process: false if it reads arrays that only this process holds."""
        return True

    def fits_in_tasks(self, runner: Runner) -> bool:
        """Whether each of this runner's scanning tasks can cheaply refine its own queries."""
        return True


@dataclass(frozen=True)
class WithoutOwnRow(Refiner):
    """Leaves a stored row out of its own candidates, and keeps at most `depth` of the other candidates."""

    depth: int | None

    def refine(self, found: Candidates, queries: Queries, runner: Runner) -> Candidates:
        assert queries.own_rows is not None
        others = found.where(found.rows != np.repeat(queries.own_rows, found.counts))
        return others if self.depth is None else others.best(self.depth)
