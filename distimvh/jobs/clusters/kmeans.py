"""k-means as passes over the source vectors. Tasks sum their ranges, and the driver adds the sums in row order."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from distimvh.encoding.assignment import Assigner, distances_from, distances_to
from distimvh.index.handle import Handle
from distimvh.index.originals.vectors import StoredVectors
from distimvh.jobs.clusters.members import MEMBER, make_members, read_members
from distimvh.jobs.clusters.ranges import RowRange, results_in_order
from distimvh.jobs.map_reduce import Piece
from distimvh.jobs.shuffle import StageFiles, run_stage, write_slices
from distimvh.limits import MAX_READ_MAGNITUDE
from distimvh.locations import Location
from distimvh.ranges import in_steps

# Each pass's rows for a centre, and how far a centre moves, as a multiple of the way to the mean of its rows.
# Lloyd's iteration creeps, so going beyond the mean saves passes.
_PASSES = ((32, 1.0), (32, 1.7), (64, 1.7), (64, 1.7), (128, 1.7), (256, 1.7), (256, 1.0))
_FEWEST_ROWS_IN_LAST_PASS = 250_000
_SEEDING_ROWS_PER_CENTRE, _FEWEST_ROWS = 4, 4096
_SEEDING_ROUNDS, _SEEDING_TRIALS = 64, 6
_BATCH_VALUES = 1 << 21
_MOST_RANGES_PER_TASK = 8  # A pass over few of the rows gives a task several ranges.
_MOST_FLOAT32_TERMS = 256  # A longer sum loses too much, where the values lie far from 0.


@dataclass(frozen=True)
class _Points:
    """Reads the points that k-means sees: the rows' vectors, at unit length for cosine."""

    vectors: StoredVectors
    seed: int

    @property
    def is_spherical(self) -> bool:
        return self.vectors.kind.settings.metric == "cosine"

    def batches(self, spans: Sequence[RowRange], share: float = 1) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield a random `share` of some ranges' rows with their points. A larger share holds every smaller one.

        Each batch overwrites the last. The batches do not follow the source's blocks, so no sum depends on those.
        """
        rows, dim = np.concatenate([self._drawn(span, share) for span in spans]), self.vectors.kind.encoder().dim
        points = np.empty((min(len(rows), max(1, _BATCH_VALUES // dim)), dim), np.float32)
        first = filled = 0
        for _, block in self.vectors.in_blocks(rows):
            while len(block):
                some, block = np.split(block, [len(points) - filled])
                self.place(some, points[filled : filled + len(some)])
                filled += len(some)
                if filled == len(points) or first + filled == len(rows):
                    yield rows[first : first + filled], points[:filled]
                    first, filled = first + filled, 0

    def _drawn(self, span: RowRange, share: float) -> np.ndarray:
        rows, draws = span.rows(), np.random.default_rng([self.seed, span.start]).random(span.stop - span.start)
        return rows[draws[rows - span.start] < share]

    def read(self, span: RowRange, share: float) -> list[np.ndarray]:
        """Return a copy of the points of each of `batches`."""
        return [points.copy() for _, points in self.batches([span], share)]

    def place(self, vectors: np.ndarray, out: np.ndarray) -> None:
        """Write the points of float32 `vectors` to `out`."""
        if self.is_spherical:
            lengths = distances_from(np.zeros(vectors.shape[1], np.float32), vectors)
            np.divide(vectors, lengths.clip(1e-44, 3e38).astype(np.float32)[:, None], out=out)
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
        centres = None
        for number, (rows_per_centre, stride) in enumerate(_PASSES):
            if (file := self.work / f"centres-{number}").is_file():
                centres = np.frombuffer(file.read(), "<f4").reshape(k, -1).copy()
                continue
            count = max(rows_per_centre * k, _FEWEST_ROWS if number < len(_PASSES) - 1 else _FEWEST_ROWS_IN_LAST_PASS)
            centres = self._moved(self._seeds(k) if centres is None else centres, count / self.n_rows, stride)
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
        points = np.concatenate([batch for batches in read for batch in batches])
        return spread_seeds(points, k, np.random.default_rng(self.seed))

    def _moved(self, centres: np.ndarray, share: float, stride: float) -> np.ndarray:
        """Move each centre `stride` times the way to the mean of its rows. A centre without rows stays where it is."""
        sums, counts = np.zeros(centres.shape), np.zeros(len(centres), np.int64)
        steps = in_steps(0, len(self.ranges), min(math.ceil(1 / share), _MOST_RANGES_PER_TASK))
        groups = [self.ranges[start:stop] for start, stop in steps]
        pieces = [Piece(partial(_sum_by_centre, self._points, spans, share, centres)) for spans in groups]
        runner = self.vectors.runner_for(self.handle.runner)
        for used, own_sums, own_counts in results_in_order(self.handle, runner, "k-means", pieces):
            sums[used] += own_sums
            counts[used] += own_counts
        means = np.where(counts[:, None] > 0, sums / np.maximum(counts, 1)[:, None], centres).astype(np.float32)
        self._points.place(means, means)
        moved = (means + (stride - 1) * (means - centres)).clip(-MAX_READ_MAGNITUDE, MAX_READ_MAGNITUDE)
        self._points.place(moved, moved)
        return moved


def spread_seeds(points: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """Choose k points by k-means++: each with a chance in proportion to its squared distance from those chosen.

    Many seeds are drawn several to a round. Few are drawn singly, each as the best of several trials.
    """
    step = -(-k // _SEEDING_ROUNDS)
    chosen = [int(rng.integers(len(points)))]
    squared = _squared_distances(points, points[chosen])
    while len(chosen) < k:
        trials = []
        for _ in range(_SEEDING_TRIALS if step == 1 else 1):
            drawn = np.argsort(-squared / rng.exponential(size=len(points)), kind="stable")[
                : min(step, k - len(chosen))
            ]
            trials.append((drawn, np.minimum(squared, _squared_distances(points, points[drawn]))))
        drawn, squared = min(trials, key=lambda trial: trial[1].sum())
        chosen += drawn.tolist()
    return points[chosen]


def _squared_distances(points: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Return each point's squared distance from its nearest seed, or from one that is about as near."""
    if len(seeds) == 1:
        return distances_from(seeds[0], points) ** 2
    return distances_to(points, seeds, Assigner(seeds).nearly_nearest(points)[:, None])[:, 0] ** 2


def _sum_by_centre(
    reader: _Points, spans: Sequence[RowRange], share: float, centres: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Return the centres that have rows in some ranges, with the sum and the number of each one's points."""
    assigner, sums, counts = Assigner(centres), np.zeros(centres.shape), np.zeros(len(centres), np.int64)
    for _, points in reader.batches(spans, share):
        clusters = assigner.nearly_nearest(points)
        own = np.bincount(clusters, minlength=len(centres))
        ones = np.ones(len(points), np.float32 if own.max() <= _MOST_FLOAT32_TERMS else np.float64)
        members = csr_array((ones, clusters, np.arange(len(points) + 1)), shape=(len(points), len(centres)))
        sums += members.T @ points
        counts += own
    used = np.flatnonzero(counts)
    return used, sums[used], counts[used]


def _write_members(reader: _Points, span: RowRange, centres: np.ndarray, file: Location) -> None:
    assigner, metric, members = Assigner(centres), "cosine" if reader.is_spherical else "l2", [np.empty(0, MEMBER)]
    for rows, points in reader.batches([span]):
        clusters = assigner.nearest(points)
        members.append(make_members(rows, clusters, distances_to(points, centres, clusters[:, None], metric)[:, 0]))
    write_slices(file, [[np.concatenate(members)]])


def count_members(file: Location, k: int) -> np.ndarray:
    """Return the number of members of each of k centres, in one file of `KMeans.assign`."""
    return np.bincount(read_members([file], 0)["cluster"], minlength=k)
