"""Training many centroids region by region, so that no process holds the whole sample.

A small sample gives the geometry and a few coarse centres. The rows nearest to one of those are a *region*. The large
sample is sorted by region, and each region then trains its share of the centroids alone. These are the steps, on
arrays; `tasks.py` runs them as tasks.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from distimvh.encoding.quantiser import Quantiser
from distimvh.hashers.nearest.geometry import Geometry, Rotated
from distimvh.hashers.nearest.kmeans import Clustering, choose_parents, kmeans_in_families
from distimvh.hashers.nearest.lists import TrainedLists, describe_lists, make_quantiser
from distimvh.kernels.jit import round_up
from distimvh.kernels.rows import LANES, hash_rows
from distimvh.runners import IN_THIS_THREAD

_REGION_VALUES = 1 << 19  # Of a region's centroids on average, if their number then lies between these limits:
_FEWEST_CENTROIDS, _MOST_CENTROIDS = 64, 1024
_SMALL_SAMPLE, _ROWS_PER_REGION = 20_000, 32


def count_regions(n_lists: int, dim: int) -> int:
    return -(-n_lists // min(max(_REGION_VALUES // dim, _FEWEST_CENTROIDS), _MOST_CENTROIDS))


def small_sample_size(n_lists: int, dim: int) -> int:
    """The rows from which the geometry and the regions are trained."""
    return max(_SMALL_SAMPLE, _ROWS_PER_REGION * count_regions(n_lists, dim))


def share_out(n_lists: int, counts: np.ndarray) -> np.ndarray:
    """Each region's number of centroids, in proportion to its count of rows, and no more than that count."""
    total = int(counts.sum())
    return np.diff(np.cumsum(counts) * min(n_lists, total) // total, prepend=0)


@dataclass(frozen=True, eq=False)
class Regions:
    """A geometry, and the regions' centres among its points, with neighbours together."""

    geometry: Geometry
    clustering: Clustering

    @property
    def record_type(self) -> np.dtype:
        """A sampled row as it passes between tasks."""
        return np.dtype([("length", "<f8"), ("row", "<f4", (round_up(self.geometry.mean.size, LANES),))])

    def sort(self, X: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        """Each region's records of the rows `X`, in random order. Copies count once, since no centroid splits them."""
        distinct = np.unique(hash_rows(X)[1], return_index=True)[1]
        sample = self.geometry.rotated(X, rng.permutation(distinct))
        records = np.empty(len(sample.rows), self.record_type)
        if not len(records):
            return [records] * len(self.clustering.centres)
        regions = self.clustering.assign(self.geometry.points(sample), IN_THIS_THREAD)
        order = np.argsort(regions, kind="stable")
        records["row"], records["length"] = sample.rows[order], sample.lengths[order]
        edges = regions[order].searchsorted(np.arange(len(self.clustering.centres) + 1))
        return [records[start:stop] for start, stop in pairwise(edges)]

    def train(self, records: np.ndarray, m: int, rng: np.random.Generator) -> tuple[TrainedLists, np.ndarray]:
        """m lists for one region's records, and how many consecutive lists each of their parents has."""
        order = rng.permutation(len(records))
        sample = Rotated(records["row"][order], records["length"][order])
        points = self.geometry.points(sample)
        centres, sizes = kmeans_in_families(points, m, rng, IN_THIS_THREAD)
        return describe_lists(self.geometry, sample.rows, points, Clustering(centres), IN_THIS_THREAD), sizes

    def join(self, trained: Sequence[tuple[TrainedLists, np.ndarray]], points: np.ndarray) -> Quantiser:
        """The quantiser of all the regions' lists. `points` of other rows show how many parents a row must open."""
        lists = TrainedLists(*map(np.concatenate, zip(*(own for own, _ in trained), strict=True)))
        sizes = np.concatenate([own for _, own in trained])
        parents = choose_parents(lists.centres, lists.centre_steps, sizes, points, IN_THIS_THREAD)
        return make_quantiser(self.geometry, lists, parents)
