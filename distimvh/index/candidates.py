"""The two values of a search: a batch of queries, and the candidates that pass from stage to stage."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar, dataclass_transform

import numpy as np

from distimvh.kernels.candidates import find_first, least_count, split_keys
from distimvh.kernels.groups import Pool, sorted_hits
from distimvh.kernels.hamming.topk import ROW_BITS, ROW_MASK
from distimvh.ranges import concatenated, in_steps

T = TypeVar("T")


@dataclass_transform(frozen_default=True)
def quick_dataclass(cls: type[T]) -> type[T]:
    """A dataclass that is frozen for the type checker alone. Each search makes several, four times as fast this way."""
    return dataclass(cls)


def _part(values: np.ndarray | None, which: Any) -> Any:
    return None if values is None else values[which]


@quick_dataclass
class Queries:
    """A batch of `size` queries, which starts at query number `first` of the source called `name`.

    `Searcher.prepare` adds `codes` if the scan needs them. Queries that are stored rows have row numbers in `own_rows`.
    In an index with fine codes, every query but a bare code also gets `fine_codes`.
    """

    name: str
    first: int
    size: int
    vectors: np.ndarray | None = None
    codes: np.ndarray | None = None
    own_rows: np.ndarray | None = None
    fine_codes: np.ndarray | None = None

    def __len__(self) -> int:
        return self.size

    def spans(self, step: int) -> list[tuple[int, int]]:
        """Cut the batch into ranges of at most `step` queries, and at least one. An empty batch has one empty range."""
        return [(0, self.size)] if step >= self.size else in_steps(0, self.size, max(1, step))

    def between(self, start: int, stop: int) -> "Queries":
        if start == 0 and stop == self.size:
            return self
        return Queries(self.name, self.first + start, stop - start, *self._arrays(slice(start, stop)))

    def chosen(self, numbers: np.ndarray) -> "Queries":
        """Return the queries at `numbers`. They lose their numbers in the source, so prepare the batch first."""
        return Queries(self.name, self.first, len(numbers), *self._arrays(numbers))

    def _arrays(self, which: Any) -> list[Any]:
        return [_part(values, which) for values in (self.vectors, self.codes, self.own_rows, self.fine_codes)]

    def without_vectors(self) -> Self:
        return self if self.vectors is None else replace(self, vectors=None)


@quick_dataclass
class Candidates:
    """The rows found for a batch of queries. Query i has `rows[offsets[i]:offsets[i + 1]]`, best first.

    `scores` are the searcher's own int32, where smaller is nearer. `distances` are set once the rows have been measured
    or estimated. A scan for the best groups also sets each row's group, as `index.rows.groups` defines it. Where scores
    are estimates, `errors` may give each query's standard error.
    """

    rows: np.ndarray
    scores: np.ndarray
    offsets: np.ndarray
    distances: np.ndarray | None = None
    groups: np.ndarray | None = None
    errors: np.ndarray | None = None

    @classmethod
    def none(cls, n_queries: int) -> Self:
        return cls(np.empty(0, np.int64), np.empty(0, np.int32), np.zeros(n_queries + 1, np.int64))

    @classmethod
    def of_keys(cls, keys: np.ndarray, errors: np.ndarray | None = None) -> Self:
        """Make candidates from a line of sorted keys per query, padded with NO_HIT. `keys` may be overwritten."""
        rows, scores, offsets = keys.ravel(), np.empty(keys.size, np.int32), np.empty(len(keys) + 1, np.int64)
        n = split_keys(rows, keys.shape[1], scores, offsets)
        return cls(rows[:n], scores[:n], offsets, errors=errors)

    @classmethod
    def of_pool(cls, pool: Pool) -> Self:
        """Make candidates from the hits in a pool of groups."""
        keys, groups, counts = sorted_hits(pool)
        return cls(keys & ROW_MASK, (keys >> ROW_BITS).astype(np.int32), offsets_of(counts), groups=groups)

    @classmethod
    def stacked(cls, parts: Sequence[Self]) -> Self:
        """Join the candidates of consecutive ranges of queries."""
        if len(parts) == 1:
            return parts[0]
        measured = [part.distances for part in parts if part.distances is not None]
        grouped = [part.groups for part in parts if part.groups is not None]
        errors = [part.errors for part in parts if part.errors is not None]
        return cls(
            np.concatenate([part.rows for part in parts]),
            np.concatenate([part.scores for part in parts]),
            offsets_of(np.concatenate([part.counts for part in parts])),
            np.concatenate(measured) if measured else None,
            np.concatenate(grouped) if grouped else None,
            np.concatenate(errors) if len(errors) == len(parts) else None,
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def counts(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    def keys(self) -> np.ndarray:
        """Each candidate's score and row as one int64, so that ordering candidates is a sort."""
        return self.scores.astype(np.int64) << ROW_BITS | self.rows

    def between(self, start: int, stop: int) -> "Candidates":
        """The candidates of a range of queries."""
        if (start, stop) == (0, len(self)):
            return self
        low, high = self.offsets[start], self.offsets[stop]
        return self.taken(slice(low, high), self.offsets[start : stop + 1] - low)

    def chosen(self, numbers: np.ndarray) -> "Candidates":
        """The candidates of the queries with these numbers."""
        counts = self.counts[numbers]
        some = self.taken(concatenated(self.offsets[numbers], counts), offsets_of(counts))
        return replace(some, errors=_part(self.errors, numbers))

    def taken(self, positions: Any, offsets: np.ndarray) -> "Candidates":
        """The candidates at these positions, without their groups and errors."""
        return Candidates(self.rows[positions], self.scores[positions], offsets, _part(self.distances, positions))

    def where(self, keep: np.ndarray) -> "Candidates":
        """Return the candidates where the mask `keep` is true, without their groups."""
        positions = np.flatnonzero(keep)
        return replace(self.taken(positions, positions.searchsorted(self.offsets)), errors=self.errors)

    def replaced(self, numbers: np.ndarray, others: "Candidates") -> "Candidates":
        """Return these candidates, with `others` in place of the candidates of the queries `numbers`."""
        picks = np.arange(len(self))
        picks[numbers] = len(self) + np.arange(len(others))
        return Candidates.stacked([self, others]).chosen(picks)

    def best(self, k: int) -> "Candidates":
        """Return at most the first k candidates of each query."""
        old = self.offsets.astype(np.int64)
        positions, offsets = np.empty(min(k * len(self), len(self.rows)), np.int64), np.empty(len(old), np.int64)
        kept = positions[: find_first(old, k, positions, offsets)]
        if len(kept) == len(self.rows):
            return self
        distances = _part(self.distances, kept)
        return Candidates(self.rows.take(kept), self.scores.take(kept), offsets, distances, errors=self.errors)

    def fewest(self, limit: int) -> int:
        """Return the fewest candidates that a query has, or `limit` if that is less."""
        return least_count(self.offsets.astype(np.int64), limit)

    def with_distances(self, distances: np.ndarray) -> "Candidates":
        return Candidates(self.rows, self.scores, self.offsets, distances, self.groups, self.errors)

    def grid(self, values: np.ndarray, padding: Any) -> np.ndarray:
        """Arrange a value per candidate as a matrix with a line per query: a view, if no line needs `padding`."""
        counts = self.counts
        width = int(counts.max(initial=0))
        if len(values) == width * len(self):
            return values.reshape(len(self), width)
        padded = np.full((len(self), width), padding, values.dtype)
        padded[np.arange(width) < counts[:, None]] = values
        return padded


def offsets_of(counts: np.ndarray) -> np.ndarray:
    """Return where each of consecutive runs with these `counts` starts, and then where the last run ends."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets
