"""k-means as passes over the source vectors. Tasks sum their ranges, and the driver adds the sums in row order."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from distimvh.encoding.assignment import distances_to, nearest_centres
from distimvh.index.handle import Handle
from distimvh.index.originals.vectors import StoredVectors
from distimvh.jobs.clusters.members import make_members, read_members
from distimvh.jobs.clusters.ranges import RowRange, results_in_order
from distimvh.jobs.map_reduce import Piece
from distimvh.jobs.shuffle import StageFiles, run_stage, write_slices
from distimvh.locations import Location

_SHARES = (1 / 4, 1 / 4, 1 / 4, 1 / 2, 1 / 2, 1, 1)  # Of the training rows, in each pass. A pass over all follows.
_TRAINING_ROWS_PER_CENTRE, _FEWEST_ROWS_PER_CENTRE = 256, 16
_SEEDING_ROWS_PER_CENTRE, _FEWEST_ROWS = 4, 4096
_SEEDING_ROUNDS, _SEEDING_TRIALS = 64, 6


@dataclass(frozen=True)
class _Points:
    """Reads the points that k-means sees: the rows' vectors, at unit length for cosine."""

    vectors: StoredVectors
    seed: int

    @property
    def is_spherical(self) -> bool:
        return self.vectors.kind.settings.metric == "cosine"

    def read(self, span: RowRange, share: float = 1) -> tuple[np.ndarray, np.ndarray]:
        """Return a random `share` of a range's rows, and their points. A larger share holds every smaller one."""
        rows, draws = span.rows(), np.random.default_rng([self.seed, span.start]).random(span.stop - span.start)
        rows = rows[draws[rows - span.start] < share]
        points = np.empty((len(rows), self.vectors.kind.encoder().dim), np.float32)
        for some, block in self.vectors.in_blocks(rows):
            start = rows.searchsorted(some[0])
            self.place(block, points[start : start + len(some)])
        return rows, points

    def place(self, vectors: np.ndarray, out: np.ndarray) -> None:
        """Write the points of float32 `vectors` to `out`."""
        if self.is_spherical:
            origin = np.zeros((1, vectors.shape[1]), np.float32)
            lengths = distances_to(vectors, origin, np.zeros((len(vectors), 1), np.int64))
            np.divide(vectors, lengths.clip(1e-44, 3e38).astype(np.float32), out=out)
        else:
            out[:] = vectors


@dataclass(frozen=True)
class KMeans:
    """The k-means of the `n_rows` eligible rows of `ranges`. Each pass leaves a file in `work`, by which it resumes."""

    handle: Handle
    vectors: StoredVectors
    ranges: Sequence[RowRange]
    n_rows: int
    work: Location
    seed: int = 0

    def centres(self, k: int) -> np.ndarray:
        """Return k float32 centres: k-means++ on a sample, and then Lloyd's iteration on more and more rows."""
        n_training = min(self.n_rows, _TRAINING_ROWS_PER_CENTRE * k)
        counts = [max(share * n_training, _FEWEST_ROWS_PER_CENTRE * k, _FEWEST_ROWS) for share in _SHARES]
        centres = None
        for number, count in enumerate([*counts, self.n_rows]):
            if (file := self.work / f"centres-{number}").is_file():
                centres = np.frombuffer(file.read(), "<f4").reshape(k, -1).copy()
                continue
            centres = self._moved(self._seeds(k) if centres is None else centres, count / self.n_rows)
            file.write(centres.astype("<f4").tobytes())
        assert centres is not None
        return centres

    def assign(self, centres: np.ndarray) -> StageFiles:
        """Write a file for each range, whose one slice has the range's rows as members of their nearest centres."""
        pieces = [Piece(partial(_write_members, self._points, span, centres)) for span in self.ranges]
        return run_stage(self.handle, self.vectors.runner_for(self.handle.runner), "assign", self.work / "rows", pieces)

    def sizes(self, members: StageFiles, k: int) -> np.ndarray:
        """Return the number of rows that `assign` gave to each centre."""
        pieces = [Piece(partial(count_members, file, k)) for file in members]
        return sum(results_in_order(self.handle, self.handle.runner, "count", pieces), np.zeros(k, np.int64))

    @property
    def _points(self) -> _Points:
        return _Points(self.vectors, self.seed)

    def _seeds(self, k: int) -> np.ndarray:
        share = max(_SEEDING_ROWS_PER_CENTRE * k, _FEWEST_ROWS) / self.n_rows
        pieces = [Piece(partial(self._points.read, span, share)) for span in self.ranges]
        read = results_in_order(self.handle, self.vectors.runner_for(self.handle.runner), "seed", pieces)
        return spread_seeds(np.concatenate([points for _, points in read]), k, np.random.default_rng(self.seed))

    def _moved(self, centres: np.ndarray, share: float) -> np.ndarray:
        """Return the centres after one step of Lloyd's iteration. A centre without rows stays where it is."""
        sums, counts = np.zeros(centres.shape), np.zeros(len(centres), np.int64)
        pieces = [Piece(partial(_sum_by_centre, self._points, span, share, centres)) for span in self.ranges]
        runner = self.vectors.runner_for(self.handle.runner)
        for used, own_sums, own_counts in results_in_order(self.handle, runner, "k-means", pieces):
            sums[used] += own_sums
            counts[used] += own_counts
        means = np.where(counts[:, None] > 0, sums / np.maximum(counts, 1)[:, None], centres).astype(np.float32)
        self._points.place(means, means)
        return means


def spread_seeds(points: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """Choose k points by k-means++: each with a chance in proportion to its squared distance from those chosen.

    Many seeds are drawn several to a round. Few are drawn singly, each as the best of several trials.
    """
    step = -(-k // _SEEDING_ROUNDS)
    chosen = [int(rng.integers(len(points)))]
    squared = nearest_centres(points, points[chosen])[1] ** 2
    while len(chosen) < k:
        trials = []
        for _ in range(_SEEDING_TRIALS if step == 1 else 1):
            drawn = np.argsort(-squared / rng.exponential(size=len(points)), kind="stable")[
                : min(step, k - len(chosen))
            ]
            trials.append((drawn, np.minimum(squared, nearest_centres(points, points[drawn])[1] ** 2)))
        drawn, squared = min(trials, key=lambda trial: trial[1].sum())
        chosen += drawn.tolist()
    return points[chosen]


def _sum_by_centre(reader: _Points, span: RowRange, share: float, centres: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the centres that have rows in a range, with the sum and the number of each one's points."""
    points = reader.read(span, share)[1]
    used, places, counts = np.unique(nearest_centres(points, centres)[0], return_inverse=True, return_counts=True)
    ones = np.ones(len(points), np.float32 if reader.is_spherical else np.float64)  # Raw values may be far from 0.
    members = csr_array((ones, places, np.arange(len(points) + 1)), shape=(len(points), len(used)))
    return used, members.T @ points, counts


def _write_members(reader: _Points, span: RowRange, centres: np.ndarray, file: Location) -> None:
    rows, points = reader.read(span)
    clusters, distances = nearest_centres(points, centres)
    if reader.is_spherical and len(rows):
        distances = distances_to(points, centres, clusters[:, None], "cosine")[:, 0]
    write_slices(file, [[make_members(rows, clusters, distances)]])


def count_members(file: Location, k: int) -> np.ndarray:
    """Return the number of members of each of k centres, in one file of `KMeans.assign`."""
    return np.bincount(read_members([file], 0)["cluster"], minlength=k)
