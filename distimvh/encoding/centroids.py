"""Points as 8-bit values with a step each, among which rows find their nearest by the scan's own product."""

import copy
import threading
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from distimvh.kernels.hamming.topk import ROW_MASK
from distimvh.kernels.ivf.best import make_best
from distimvh.kernels.ivf.choose import ProbeLimits, Ranking, RankingRoom, probe_within, rank_centroids
from distimvh.kernels.ivf.products import PANEL, QUERIES, TILE
from distimvh.kernels.ivf.tiles import Tiles, empty_tiles, new_rounded
from distimvh.kernels.jit import aligned_zeros, frozen, round_up
from distimvh.kernels.rows import LANES

_PROBES_AT_ONCE = 1 << 23
_LAID_OUT_AT_ONCE = 64 * PANEL
_FEWEST_PARENTS_PER_OPENED = 20
_NO_CHILDREN = frozen([], np.int64)


class Parents(NamedTuple):
    """The upper level: how many consecutive centroids each parent has, and how many parents every row opens."""

    sizes: np.ndarray
    n_opened: int


def rounded(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """int8 values and float32 steps, whose products are nearest to the points."""
    steps = (np.abs(points).max(axis=1) / 127).astype(np.float32)
    return np.rint(points / np.maximum(steps, 1e-37)[:, None]).clip(-127, 127).astype(np.int8), steps


def unrounded(values: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The points of int8 values and their steps, as padded float32."""
    points = aligned_zeros((len(values), round_up(values.shape[1], LANES)), np.float32)
    np.multiply(values, steps[:, None], out=points[:, : values.shape[1]])
    return points


def parent_points(values: np.ndarray, steps: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of each parent's centroids, rounded. The sums are of whole numbers, so every CPU agrees."""
    means = np.empty((len(sizes), values.shape[1]))
    for parent, stop in enumerate(np.cumsum(sizes).tolist()):
        own = slice(stop - sizes[parent], stop)
        unit = max(float(steps[own].max()), 1e-37) / 4096
        means[parent] = np.rint(steps[own].astype(np.float64) / unit) @ values[own] * (unit / sizes[parent])
    return rounded(means)


def _tiles_of(values: np.ndarray, steps: np.ndarray) -> Tiles:
    (n, dim), width = values.shape, round_up(len(values), PANEL)
    tiles = empty_tiles(np.array([width]), dim)
    depth = tiles.codes.shape[1]
    for start in range(0, width, _LAID_OUT_AT_ONCE):
        stop = min(start + _LAID_OUT_AT_ONCE, width)
        own, padded = values[start:stop], np.full((stop - start, 4 * depth), 128, np.uint8)
        padded[: len(own), :dim] = own.view(np.uint8) ^ 0x80
        tiles.codes[start // TILE : stop // TILE] = padded.view(np.int32).reshape(-1, TILE, depth).transpose(0, 2, 1)
    squared = np.einsum("ij,ij->i", values, values, dtype=np.int32) * np.square(steps, dtype=np.float64)
    tiles.norms[:n], tiles.norms[n:], tiles.factors[:n], tiles.sizes[0] = squared, np.inf, steps, n
    return tiles


def _with_norms(tiles: Tiles, values: np.ndarray) -> Tiles:
    norms = aligned_zeros(tiles.norms.shape, np.float32)
    norms[: len(values)], norms[len(values) :] = values, np.inf
    return tiles._replace(norms=norms)


def _in_one_level(ranking: Ranking, tiles: Tiles) -> Ranking:
    return ranking._replace(tiles=tiles, parents=tiles, n_opened=0)


class Centroids:
    """The coarse quantiser. A centroid scores its squared distance from a row.

    With `after`, the centroids lie on the leading axes, and the rows are points whose leading values begin there.
    """

    def __init__(self, values: np.ndarray, steps: np.ndarray, parents: Parents | None = None, after: int = 0) -> None:
        tiles, origin = _tiles_of(values, steps), frozen(np.zeros((1, round_up(values.shape[1], LANES))), np.float32)
        self._ranking = Ranking(tiles, tiles, _NO_CHILDREN, 0, origin, False, after)
        self._n, self._by_thread = len(values), threading.local()
        if parents:
            upper, children = _tiles_of(*parent_points(values, steps, parents.sizes)), np.r_[0, parents.sizes].cumsum()
            self._ranking = Ranking(tiles, upper, frozen(children, np.int64), parents.n_opened, origin, False, after)

    def __len__(self) -> int:
        return self._n

    def only(self, wanted: np.ndarray) -> "Centroids":
        """The same centroids with the same numbers, of which no row chooses one outside the mask `wanted`.

        A parent says little about a few of its children, so a sparse mask has one level.
        """
        ranking = self._ranking
        tiles = _with_norms(ranking.tiles, np.where(wanted, ranking.tiles.norms[: self._n], np.inf))
        has_parents = ranking.n_opened and wanted.mean() > 0.5
        return self._with(ranking._replace(tiles=tiles) if has_parents else _in_one_level(ranking, tiles))

    def for_queries(self) -> "Centroids":
        """The same centroids, in one level if that is faster. A query opens several times as many parents as a row."""
        ranking = self._ranking
        if len(ranking.children) > _FEWEST_PARENTS_PER_OPENED * ranking.n_opened:
            return self
        return self._with(_in_one_level(ranking, ranking.tiles))

    def by_product(self, bonuses: np.ndarray) -> "Centroids":
        """The same centroids, scored by −(product + bonus). A parent has the largest bonus of its children."""
        ranking = self._ranking
        tiles = parents = _with_norms(ranking.tiles, -bonuses)
        if ranking.n_opened:
            parents = _with_norms(ranking.parents, -np.maximum.reduceat(bonuses, ranking.children[:-1]))
        return self._with(ranking._replace(tiles=tiles, parents=parents, is_product=True))

    def _with(self, ranking: Ranking) -> "Centroids":
        changed = copy.copy(self)
        changed._ranking, changed._by_thread = ranking, threading.local()
        return changed

    def _room(self, rows: np.ndarray) -> RankingRoom:
        ranking = self._ranking
        assert rows.shape[1] == ranking.origin.shape[1] + (ranking.after and ranking.after + LANES)
        if not hasattr(self._by_thread, "room"):
            width = len(ranking.parents.rows)
            n_panels = self._n // PANEL + 2 * len(ranking.children) if ranking.n_opened else 0
            scores = aligned_zeros((QUERIES * width + n_panels * PANEL,), np.float32)
            firsts = np.zeros(n_panels, np.int64)
            self._by_thread.room = RankingRoom(new_rounded(ranking.origin.shape[1]), scores, width, firsts)
        return self._by_thread.room

    def best_keys(self, rows: np.ndarray, k: int) -> np.ndarray:
        """The k best centroids of each padded row, as sorted keys of (score, centroid)."""
        best = make_best(len(rows), k)
        rank_centroids(self._ranking, self._room(rows), frozen(rows, np.float32), best)
        return best.sorted_keys()

    def nearest(self, rows: np.ndarray) -> np.ndarray:
        return self.best_keys(rows, 1)[:, 0] & ROW_MASK

    def within(self, rows: np.ndarray, limits: ProbeLimits) -> Iterator[np.ndarray]:
        """The sorted probes of each row to the centroids within its limits; in several parts, if they are very many."""
        assert len(limits.radii) >= self._n + PANEL
        rows, start = frozen(rows, np.float32), 0
        while start < len(rows):
            probes = np.empty(min(len(rows) * self._n, _PROBES_AT_ONCE + QUERIES * self._n), np.int64)
            start, n = probe_within(self._ranking, self._room(rows), rows, start, limits, probes)
            probes[:n].sort()
            yield probes[:n]
