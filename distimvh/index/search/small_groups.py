"""An exact search of a query's own small group of rows, in the source vectors.

As in `exact.py`, a float32 product rules out most rows, and the re-ranking kernel measures the rest.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from distimvh.cache import CACHE
from distimvh.digests import digest_bytes
from distimvh.index.candidates import Candidates, Queries, offsets_of
from distimvh.index.originals.vectors import StoredVectors
from distimvh.index.rows.groups import Grouping
from distimvh.index.rows.pair_keys import KeyColumns, are_equal
from distimvh.kernels.rerank import Measurer
from distimvh.limits import too_many_matches
from distimvh.ranges import in_steps

_READ_VALUES = 1 << 23  # In the vectors of the groups that are read together.
_TILE_PAIRS = 1 << 20


class Group(NamedTuple):
    """The numbers of some queries of a batch, and the ascending rows that those queries search."""

    numbers: np.ndarray
    rows: np.ndarray


class _Held(NamedTuple):
    """A group's vectors. A row's score is `factors`·(q·x) + `squares`, and `longest` scales the score's error."""

    matrix: np.ndarray
    factors: np.ndarray
    squares: np.ndarray
    longest: float

    @property
    def nbytes(self) -> int:
        return self.matrix.nbytes + self.factors.nbytes + self.squares.nbytes


class _Asked(NamedTuple):
    """A batch's queries, with what the scan needs of each. `points` are the vectors, at unit length for cosine."""

    vectors: np.ndarray
    points: np.ndarray
    lengths: np.ndarray
    own_rows: np.ndarray | None
    different: np.ndarray


@dataclass(frozen=True)
class GroupScan:
    """Finds each query's k nearest rows of its group; or with no `k`, all the rows within `max_distance`.

    A query gets neither its own row, nor a row that equals it in a `different` column, nor two rows of one `per`.
    """

    vectors: StoredVectors
    different: KeyColumns
    k: int | None = None
    per: Grouping | None = None
    max_distance: float = np.inf
    max_matches: float = np.inf

    @property
    def _metric(self) -> str:
        return str(self.vectors.kind.settings.metric)

    def find(self, groups: Sequence[Group], queries: Queries, different: np.ndarray) -> Candidates:
        """Return the measured hits of the groups' queries, by (distance, row). The batch's other queries get none.

        `different` holds each query's keys in those columns.
        """
        vectors = np.asarray(queries.vectors, np.float32)
        lengths = _lengths(vectors)
        points = (vectors / np.maximum(lengths, 1e-300)[:, None]) if self._metric == "cosine" else vectors
        asked = _Asked(vectors, points.astype(np.float32, copy=False), lengths, queries.own_rows, different)
        found, n_hits = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))], 0
        for (numbers, rows), held in self._with_vectors([group for group in groups if len(group.rows)]):
            for start, stop in in_steps(0, len(numbers), max(1, _TILE_PAIRS // len(rows))):
                found.append(self._scan(asked, Group(numbers[start:stop], rows), held))
                if (n_hits := n_hits + len(found[-1][0])) > self.max_matches:
                    raise too_many_matches(int(self.max_matches))
        owners, rows, distances = map(np.concatenate, zip(*found, strict=True))
        order, counts = np.argsort(owners, kind="stable"), np.bincount(owners, minlength=len(queries))
        return Candidates(rows[order], np.zeros(len(rows), np.int32), offsets_of(counts), distances[order])

    def _with_vectors(self, groups: Sequence[Group]) -> Iterator[tuple[Group, _Held]]:
        """Yield each group with its cached vectors. A group that is not cached is read with those around it."""
        snapshot, dim = self.vectors.snapshot, self.vectors.kind.encoder().dim
        reads = np.cumsum([len(group.rows) for group in groups]) * dim // _READ_VALUES
        for low, high in pairwise([0, *np.flatnonzero(np.diff(reads)) + 1, len(groups)]):
            read = cache(partial(self._read, groups[low:high]))
            for number, group in enumerate(groups[low:high]):
                key = "vectors of a group", snapshot.root.url, digest_bytes(np.ascontiguousarray(group.rows))
                load = lambda: read()[number]  # noqa: B023, E731
                yield group, CACHE.get(key, load, version=snapshot.manifest.commit, may_be_mapped=False)

    def _read(self, groups: Sequence[Group]) -> list[_Held]:
        rows = np.sort(np.concatenate([group.rows for group in groups]))
        matrix = self.vectors.gather(rows)
        return [self._held(matrix.take(rows.searchsorted(group.rows), axis=0)) for group in groups]

    def _held(self, matrix: np.ndarray) -> _Held:
        lengths, zeros = _lengths(matrix), np.zeros(len(matrix))
        if self._metric == "cosine":
            return _Held(matrix, -1 / np.maximum(lengths, 1e-300), zeros, 1 + 1e-30 / _least_positive(lengths))
        if self._metric == "ip":
            return _Held(matrix, zeros - 1, zeros, lengths.max())
        return _Held(matrix, zeros - 2, np.square(lengths), lengths.max())

    def _scan(self, asked: _Asked, group: Group, held: _Held) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the query's number, the row and the distance of each hit, sorted by (query, distance, row)."""
        (numbers, rows), snapshot = group, self.vectors.snapshot
        scores = (asked.points[numbers] @ held.matrix.T) * held.factors + held.squares
        if asked.own_rows is not None:
            scores[asked.own_rows[numbers, None] == rows] = np.inf
        if self.different:
            keys = self.different.of_rows(snapshot, rows)
            scores[are_equal(asked.different[numbers, None], keys).any(axis=2)] = np.inf
        labels = None
        if self.per:
            values = KeyColumns((self.per,)).of_rows(snapshot, rows)[:, 0]
            labels = np.unique(values, axis=0, return_inverse=True)[1].ravel()
        bounds = self._bounds(scores, labels, asked.lengths[numbers], held).clip(max=1e300)
        lines, places = np.divmod(np.flatnonzero(scores <= bounds[:, None]), len(rows))
        grid = np.empty(scores.shape)
        Measurer(asked.vectors[numbers], self._metric, grid).measure(
            held.matrix, 0, np.array([lines, places, places]).T
        )
        distances = grid[lines, places]
        order = np.lexsort((distances, lines))  # Stable, and the rows ascend.
        if labels is not None:
            order = order[np.sort(np.unique((lines * len(rows) + labels[places])[order], return_index=True)[1])]
        if self.k is None:
            order = order[distances[order] <= self.max_distance]
        else:
            owners = lines[order]
            order = order[np.arange(len(order)) - owners.searchsorted(owners) < self.k]
        return numbers[lines[order]], rows[places[order]], distances[order]

    def _bounds(self, scores: np.ndarray, labels: np.ndarray | None, lengths: np.ndarray, held: _Held) -> np.ndarray:
        """Return the score that no hit of each query can pass, with a margin for the rounding of the product."""
        if self._metric == "cosine":
            limits, sizes = np.full(len(scores), self.max_distance - 1), held.longest
        elif self._metric == "ip":
            limits, sizes = np.full(len(scores), self.max_distance), lengths * held.longest
        else:
            limits, sizes = min(self.max_distance, 1e100) ** 2 - np.square(lengths), np.square(lengths + held.longest)
        if labels is not None:
            order = np.argsort(labels)
            scores = np.minimum.reduceat(scores[:, order], labels[order].searchsorted(np.arange(labels.max() + 1)), 1)
        if self.k is not None and self.k < scores.shape[1]:
            limits = np.partition(scores, self.k - 1, axis=1)[:, self.k - 1]
        return limits + (held.matrix.shape[1] + 8) * 2.0**-22 * sizes + 1e-37


def _lengths(matrix: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", matrix, matrix, dtype=np.float64))


def _least_positive(lengths: np.ndarray) -> float:
    """The length of the shortest row but the zero rows. The products of a tiny row underflow."""
    return float(lengths.min(initial=1, where=lengths > 0))
