"""The interface by which the pipeline searches any kind of index. A kind makes a searcher for each search."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from distimvh.index.candidates import Candidates, Queries
from distimvh.index.rounds import Rounds, no_rounds
from distimvh.kernels.groups import Quota
from distimvh.runners import Runner

if TYPE_CHECKING:
    from distimvh.index.rows.groups import Grouping


class Route(NamedTuple):
    """How a batch is spread over a runner: by its queries, or by the parts of the index.

    With no `seats`, each task takes `queries_per_task` queries through the whole index. Otherwise the rounds are run
    from the driver, and each seat scans its own share of the index.
    """

    queries_per_task: int
    seats: int = 0


class Retry(NamedTuple):
    """The numbers of a batch's queries that must be searched again, and the searcher for that."""

    numbers: np.ndarray
    searcher: "Searcher"


@dataclass(frozen=True)
class CloseCallTest(ABC):
    """Tells which queries' first k hits cannot be ordered by their estimates. It needs `depth` candidates a query."""

    k: int
    depth: int

    @abstractmethod
    def doubtful(self, found: Candidates) -> np.ndarray:
        """The numbers of the queries to re-rank."""

    @abstractmethod
    def rivals(self, found: Candidates) -> np.ndarray:
        """A mask of the candidates that may be among their query's true first k."""


class Searcher(ABC):
    """One search of one version. It is pickled into tasks, so it holds no rows."""

    reads_vectors = False  # Whether its scans need the queries' vectors, and not only their codes.

    def prepare(self, queries: Queries) -> Queries:
        """Check the queries' values, and add what the scans need. This runs on the driver."""
        return queries

    @abstractmethod
    def route(self, queries: Queries, runner: Runner) -> Route:
        """Choose how this batch is spread over the runner. The choice must not change the candidates."""

    @abstractmethod
    def search(self, queries: Queries, seats: int) -> Rounds[Candidates]:
        """Each query's candidates in the whole index, by (score, row)."""

    def retry(self, found: Candidates) -> Retry | None:
        """Say what to search again, given the refined candidates."""
        return None

    def count(self, queries: Queries, seats: int) -> Rounds[int]:
        """A number of matches that a lookup is sure to reach; 0 unless counting costs far less than collecting."""
        return no_rounds(0)

    def estimated(self, found: Candidates, queries: Queries) -> Candidates:
        """The hits with estimates of their distances, if the scores give those and the hits were not measured."""
        return found

    def hamming(self, found: Candidates, queries: Queries, runner: Runner) -> Rounds[np.ndarray | None]:
        """The Hamming distance of each final hit, if it has one."""
        return no_rounds(found.scores)


class TopSearcher(Searcher):
    """A search for each query's `depth` best rows."""

    depth: int
    close_call_test: CloseCallTest | None = None  # For scores that are estimates, where the search aims for a recall.

    def deepened(self, depth: int) -> "TopSearcher":
        """The same search, with room for more candidates. Searchers are dataclasses."""
        return replace(self, depth=depth)  # type: ignore[type-var]

    @abstractmethod
    def grouped(self, grouping: "Grouping", quota: Quota, n_needed: int) -> Searcher:
        """The same search for each query's `quota` of groups, without its own row. The index has `n_needed` groups."""
