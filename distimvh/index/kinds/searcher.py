"""The interface by which the pipeline searches any kind of index. A kind makes a searcher for each search."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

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
    from the driver, and each of `seats` workers scans its own share of the index.
    """

    queries_per_task: int
    seats: int = 0


class Retry(NamedTuple):
    """The numbers of a batch's queries that must be searched again, and the searcher to use."""

    numbers: np.ndarray
    searcher: "Searcher"


@dataclass(frozen=True)
class CloseCallTest(ABC):
    """Finds the queries whose first k hits cannot be ordered by their estimates, given `depth` candidates each."""

    k: int
    depth: int

    @abstractmethod
    def close_calls(self, found: Candidates) -> np.ndarray:
        """Return the numbers of the close calls: the queries to re-rank."""

    @abstractmethod
    def rivals(self, found: Candidates) -> np.ndarray:
        """A mask of the candidates that may be among their query's true first k."""


class Searcher(ABC):
    """One search of one version of an index. A searcher is pickled into tasks, so it holds no rows."""

    reads_vectors = False  # Whether the scans need the queries' vectors, and not only their codes.

    def prepare(self, queries: Queries) -> Queries:
        """Check the queries' values, and add what the scans need. This runs once per batch, before any scan."""
        return queries

    @abstractmethod
    def route(self, queries: Queries, runner: Runner) -> Route:
        """Choose how this batch is spread over the runner. The choice must not change the candidates."""

    @abstractmethod
    def search(self, queries: Queries, seats: int) -> Rounds[Candidates]:
        """Find each query's candidates in the whole index, by (score, row). With no `seats`, scan in this process."""

    def outgrows(self, runner: Runner) -> bool:
        """Whether each batch costs a read of much of the index, since the runner's caches cannot hold it."""
        return False

    def seats_of_job(self, runner: Runner, n_queries: int, n_pieces: int) -> int:
        """The number of parts into which a job should split the index; 0 if it should split only the queries."""
        return 0

    def large_parts(self) -> list[Any]:
        """The objects that all of this searcher's scans refer to, and that are worth sending only once."""
        return []

    def retry(self, found: Candidates) -> Retry | None:
        """Return the queries to search again, given the refined candidates; None if every query is done."""
        return None

    def count(self, queries: Queries, seats: int) -> Rounds[int]:
        """Return a lower bound on a lookup's number of matches; 0 unless counting costs far less than collecting."""
        return no_rounds(0)

    def estimated(self, found: Candidates, queries: Queries) -> Candidates:
        """Return `found` with estimated distances, if the scores give estimates and the hits were not measured."""
        return found

    def hamming(self, found: Candidates, queries: Queries, runner: Runner) -> Rounds[np.ndarray | None]:
        """Return the Hamming distance of each final hit, or None if this kind has no Hamming distances."""
        return no_rounds(found.scores)


class TopSearcher(Searcher):
    """A search for each query's `depth` best rows."""

    depth: int
    close_call_test: CloseCallTest | None = None  # For scores that are estimates, where the search aims for a recall.

    def deepened(self, depth: int) -> "TopSearcher":
        """Return this searcher with room for `depth` candidates a query. A subclass must be a dataclass."""
        return replace(self, depth=depth)  # type: ignore[type-var]

    @abstractmethod
    def grouped(self, grouping: "Grouping", quota: Quota, n_needed: int) -> Searcher:
        """Return a searcher for each query's `quota` of best groups, which leaves out a stored query's own row.

        The index has at least `n_needed` groups, so a query that finds fewer groups must look further.
        """
