"""Training a large `nearest` in tasks. The driver holds only a small sample and the finished centroids.

`regions.py` has the method. One round of tasks reads the small sample, one sorts the large sample by
region into files, and one trains the regions. Nothing in the plan depends on the runner.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np

from distimvh.digests import digest_bytes, digest_json
from distimvh.encoding.model import ONLY_VIEW, Model, names_to_record
from distimvh.encoding.quantiser import Quantiser
from distimvh.hashers.linalg import one_blas_thread, sample_rows
from distimvh.hashers.nearest.geometry import Geometry, Rotated
from distimvh.hashers.nearest.kmeans import TRIED_ROWS, kmeans
from distimvh.hashers.nearest.lists import TrainedLists
from distimvh.hashers.nearest.regions import Regions, count_regions, share_out, small_sample_size
from distimvh.locations import Location
from distimvh.locations.temporary import private_folder
from distimvh.progress import phase
from distimvh.runners import IN_THIS_THREAD, Runner
from distimvh.sources.base import Source

_SAMPLED_BYTES = 32 << 20  # Of float32 rows, in one task.
_SPANNED_BYTES = 256 << 20  # Of the rows that a task samples from, since a Dask array gives it those all at once;
_MOST_SPANS = 1024  # unless that makes more tasks than this. Every region reads from each one's file.
_LARGEST_REGION = 4  # Times the mean number of rows. A larger region trains on a part of its rows.
_SMALL, _LARGE, _REGION = range(3)  # Each has its own streams of random numbers.


class _Hasher(Protocol):
    """The part of `Nearest` that the driver calls."""

    _metric: str

    def get_params(self) -> dict[str, object]: ...

    def _begin(self) -> np.random.Generator: ...

    def _check_memory(self, n_rows: int, dim: int, are_read: bool) -> None: ...

    def _count_lists(self, n_corpus: int, n_sample: int) -> int: ...

    def _geometry(self, X: np.ndarray, n_corpus: int, rng: np.random.Generator) -> tuple[Geometry, Rotated]: ...

    def _model_of(self, quantiser: Quantiser) -> Model: ...


class _Draw(NamedTuple):
    """A uniform sample of `size` rows from `start` to `stop`."""

    start: int
    stop: int
    size: int
    seed: tuple[int, ...]

    def read(self, source: Source) -> tuple[np.ndarray, np.random.Generator]:
        rng = np.random.default_rng(self.seed)
        return source.take(self.start + sample_rows(self.stop - self.start, self.size, rng)), rng


def _read(source: Source, draw: _Draw) -> np.ndarray:
    return draw.read(source)[0]


def _sort(source: Source, draw: _Draw, regions: Regions, file: Location) -> np.ndarray:
    """Write the records of each region in turn, and return their counts."""
    slices = regions.sort(*draw.read(source))
    file.write(*(records.view(np.uint8) for records in slices), durable=False)
    return np.array([len(records) for records in slices], np.int32)


def _train_region(
    regions: Regions, files: Sequence[Location], starts: np.ndarray, counts: np.ndarray, m: int, seed: tuple[int, ...]
) -> tuple[TrainedLists, np.ndarray]:
    """Train m lists on `counts[i]` records of each file i, from record `starts[i]` on."""
    size = regions.record_type.itemsize
    spans = zip(files, starts.tolist(), counts.tolist(), strict=True)
    data = b"".join(file.read(start * size, (start + count) * size) for file, start, count in spans if count)
    records = np.frombuffer(data, regions.record_type, int(counts.sum()))
    return regions.train(records, m, np.random.default_rng(seed))


@dataclass(frozen=True)
class TrainingByRegion:
    """A hasher, and the source from which tasks are to sample `n_rows`."""

    hasher: _Hasher
    source: Source
    n_rows: int
    seed: int
    runner: Runner

    def _draws(self, size: int, stream: int) -> list[_Draw]:
        """Split a sample among ranges of the source, in proportion to their rows."""
        n, row_bytes = len(self.source), 4 * self.source.dim
        n_spans = min(-(-n * row_bytes // _SPANNED_BYTES), _MOST_SPANS)
        n_tasks = min(max(n_spans, -(-size * row_bytes // _SAMPLED_BYTES)), size)
        edges = [number * n // n_tasks for number in range(n_tasks + 1)]
        draws = [
            _Draw(start, stop, stop * size // n - start * size // n, (self.seed, stream, start))
            for start, stop in pairwise(edges)
        ]
        return [draw for draw in draws if draw.size]

    @cached_property
    def _small_sample(self) -> np.ndarray:
        source, runner = self.source, self.runner
        size = min(small_sample_size(self.hasher._count_lists(len(source), self.n_rows), source.dim), self.n_rows)
        self.hasher._check_memory(size, source.dim, are_read=False)
        runner.check_reach(source=source)
        tasks = [(runner.portion(source, draw.start, draw.stop), draw) for draw in self._draws(size, _SMALL)]
        with phase("sample", len(tasks), "parts") as advance:
            return np.concatenate(runner.run(_read, tasks, done=lambda number, _: advance(1)))

    @cached_property
    def recipe(self) -> str:
        """A digest of the settings and the sizes, and of the small sample, which stands for the source."""
        settings = repr(sorted(self.hasher.get_params().items())), self.hasher._metric, self.source.dimensions
        sizes = len(self.source), self.source.dim, self.n_rows
        return digest_json("by region", settings, sizes, digest_bytes(self._small_sample.ravel()))

    def fit(self, staging: Location | None = None) -> Model:
        """Train the model. On a cluster, the tasks' files lie for a while in `staging`, which every worker must see."""
        with one_blas_thread():
            regions, points = self._regions()
            with private_folder(None if self.runner.shares_memory else staging) as folder:
                trained = self._train_regions(regions, *self._sort_sample(regions, folder))
            model = self.hasher._model_of(regions.join(trained, points))
        model._recipe, model._dimensions = self.recipe, names_to_record({ONLY_VIEW: self.source.dimensions})
        return model

    def _regions(self) -> tuple[Regions, np.ndarray]:
        """Return the regions of the small sample, and the points of a few of its rows."""
        X, n_corpus, rng = self._small_sample, len(self.source), self.hasher._begin()
        geometry, sample = self.hasher._geometry(X, n_corpus, rng)
        points, n_regions = geometry.points(sample), count_regions(self._n_lists(self.n_rows), X.shape[1])
        clustering = kmeans(points, min(n_regions, len(points)), rng, IN_THIS_THREAD)
        return Regions(geometry, clustering), points[-TRIED_ROWS:].copy()

    def _n_lists(self, n_sampled: int) -> int:
        return self.hasher._count_lists(len(self.source), n_sampled)

    def _sort_sample(self, regions: Regions, folder: Location) -> tuple[list[Location], np.ndarray]:
        """Return the files of the large sample, and the number of records for [file, region]."""
        runner, draws = self.runner, self._draws(self.n_rows, _LARGE)
        (folder / "started").write(b"", durable=False)
        runner.check_reach([folder / "started"])
        files = [folder / str(number) for number in range(len(draws))]
        tasks = [
            (runner.portion(self.source, draw.start, draw.stop), draw, regions, file)
            for draw, file in zip(draws, files, strict=True)
        ]
        with phase("sort the sample", len(tasks), "parts") as advance:
            counts = runner.run(_sort, tasks, done=lambda number, _: advance(1))
        return files, np.array(counts)

    def _train_regions(
        self, regions: Regions, files: list[Location], counts: np.ndarray
    ) -> list[tuple[TrainedLists, np.ndarray]]:
        totals, starts = counts.sum(axis=0, dtype=np.int64), counts.cumsum(axis=1, dtype=np.int32) - counts
        shares, tasks = share_out(self._n_lists(int(totals.sum())), totals), []
        for number in np.flatnonzero(shares).tolist():
            m = int(shares[number])
            kept_share = min(1.0, _LARGEST_REGION * max(totals.mean(), m) / totals[number])
            kept = np.ceil(kept_share * counts[:, number]).astype(np.int32)
            tasks.append((regions, files, starts[:, number], kept, m, (self.seed, _REGION, number)))
        with phase("train", len(tasks), "regions") as advance:
            return self.runner.run(_train_region, tasks, done=lambda number, _: advance(1))
