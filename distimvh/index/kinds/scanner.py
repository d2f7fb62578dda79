"""A scanner finds one search's candidates in some parts of an index. It also splits that work and merges it again."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from distimvh.index.candidates import Candidates, Queries, offsets_of
from distimvh.kernels.hamming.topk import NO_HIT, ROW_BITS, ROW_MASK
from distimvh.ranges import in_steps
from distimvh.runners import Runner

TASK_BYTES = 32 << 20  # For the state of the queries that pass over the codes together.
_SMALL_INDEX_BYTES = 64 << 20  # Every worker of a cluster may cache this much of an index.
_MIN_TASK_WORK = 1 << 23  # Bytes compared; less is not worth starting a thread for.
_MIN_TASK_QUERIES = 32


class Route(NamedTuple):
    """One task for each range of a batch's queries and each scanner, whose parts make up the whole index."""

    ranges: list[tuple[int, int]]
    scanners: Sequence["Scanner"]
    on_driver: bool = False  # For a scanner that sends tasks of its own.


class Retry(NamedTuple):
    """The numbers of a batch's queries that must be searched again, and the scanner for that."""

    numbers: np.ndarray
    scanner: "Scanner"


@dataclass(frozen=True)
class CloseCallTest(ABC):
    """Tells which queries' first k hits a scanner's estimates cannot be trusted with. It needs `depth` candidates."""

    k: int
    depth: int

    @abstractmethod
    def doubtful(self, found: Candidates) -> np.ndarray:
        """The numbers of those queries."""

    @abstractmethod
    def rivals(self, found: Candidates) -> np.ndarray:
        """A mask of the candidates that may be among their query's true first k."""


def share_out(parts: Sequence[Any], n_groups: int) -> list[Sequence[Any]]:
    """Neighbouring parts in at most `n_groups` groups of about equal `nbytes`."""
    if n_groups == 1 or len(parts) <= 1:
        return [parts]
    sizes = np.array([part.nbytes for part in parts])
    middles = np.cumsum(sizes) - sizes / 2
    cuts = np.unique(middles.searchsorted(np.linspace(0, sizes.sum(), n_groups + 1)))
    return [parts[low:high] for low, high in pairwise(cuts.tolist())]


@dataclass(frozen=True)
class Scanner(ABC):
    """`parts` are in row order. Each gives its size as `nbytes`, and a task can load it for itself."""

    parts: Sequence[Any]

    @property
    def reads_vectors(self) -> bool:
        """Whether `scan` reads more than the queries' codes."""
        return False

    @abstractmethod
    def prepare(self, queries: Queries) -> Queries:
        """Check the queries' values, and add what `scan` needs. This runs on the driver."""

    def route(self, queries: Queries, runner: Runner) -> Route:
        return Route([(0, len(queries))], self.split(runner.slots))

    @abstractmethod
    def scan(self, queries: Queries) -> Candidates:
        """The candidates in `parts`, by (score, row). This runs in a task."""

    @abstractmethod
    def merge(self, found: Sequence[Candidates]) -> Candidates:
        """What one scan would have found, from scans of the same queries in different parts."""

    def retry(self, found: Candidates) -> Retry | None:
        """What to search again, given the refined candidates from the whole index."""
        return None

    def close_call_test(self) -> CloseCallTest | None:
        """The test for queries to re-rank unasked, if the scores are estimates that may need it."""
        return None

    def fewest_matches(self, queries: Queries) -> int | None:
        """A number of matches that a lookup is sure to reach, if counting them costs far less than finding them."""
        return None

    def hamming(self, found: Candidates, queries: Queries, runner: Runner) -> np.ndarray | None:
        """The Hamming distance of each final hit, if it has one."""
        return found.scores

    def estimated(self, found: Candidates, queries: Queries) -> Candidates:
        """The final hits, with estimates of their distances if it has any and they were not measured."""
        return found

    def split(self, n_scanners: int) -> list[Self]:
        groups = share_out(self.parts, n_scanners)
        return [self] if len(groups) == 1 else [replace(self, parts=group) for group in groups]


@dataclass(frozen=True)
class TopScanner(Scanner):
    """Keeps each query's `depth` best rows. Inside it a hit is one int64 key, score then row, so merging is a sort."""

    depth: int
    n_bytes: int

    @abstractmethod
    def best(self, queries: Queries) -> Candidates:
        """The best rows of at most `queries_at_once` queries."""

    @property
    def queries_at_once(self) -> int:
        """How many queries `best` can take within a task's share of memory."""
        return TASK_BYTES // (32 * (self.depth + self.n_bytes))

    def route(self, queries: Queries, runner: Runner) -> Route:
        """Split the queries if there are many, since that needs no merge.

        Otherwise split the parts, which keeps every thread busy, and spreads a large index over the workers' caches.
        """
        n_queries, slots = len(queries), runner.slots
        if slots == 1 or not n_queries:
            return Route([(0, n_queries)], [self])
        index_bytes = sum(part.nbytes for part in self.parts)
        if runner.shares_memory:
            slots = max(1, min(slots, n_queries * (index_bytes + 256 * self.depth) // _MIN_TASK_WORK))
        fits_each_worker = runner.shares_memory or index_bytes <= _SMALL_INDEX_BYTES
        scanners = self.split(1 if fits_each_worker and n_queries >= _MIN_TASK_QUERIES * slots else slots)
        step = -(-n_queries // max(1, slots // len(scanners)))
        return Route(in_steps(0, n_queries, step), scanners)

    def scan(self, queries: Queries) -> Candidates:
        if not self.depth or not len(queries):
            return Candidates.none(len(queries))
        ranges = in_steps(0, len(queries), max(1, self.queries_at_once))
        return Candidates.stacked([self.best(queries.between(*span)) for span in ranges])

    def merge(self, found: Sequence[Candidates]) -> Candidates:
        keys = np.hstack([part.grid(keys_of(part), NO_HIT) for part in found])
        keys.sort(axis=1)
        return unpacked(keys[:, : self.depth])


def keys_of(found: Candidates) -> np.ndarray:
    """Each candidate's score and row, packed into one int64."""
    return found.scores.astype(np.int64) << ROW_BITS | found.rows


def unpacked(keys: np.ndarray) -> Candidates:
    """The candidates in a line of sorted keys for each query. `keys` may be overwritten."""
    n_queries, width = keys.shape
    if width and keys[:, -1].max() == NO_HIT:
        filled = keys != NO_HIT
        keys, offsets = keys[filled], offsets_of(filled.sum(axis=1))
    else:
        keys, offsets = keys.ravel(), np.arange(n_queries + 1) * width
    scores = np.right_shift(keys, ROW_BITS, out=np.empty(len(keys), np.int32), casting="unsafe")
    keys &= ROW_MASK
    return Candidates(keys, scores, offsets)
