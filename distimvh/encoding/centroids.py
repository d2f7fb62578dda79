"""Points as 8-bit values with a step each, among which rows find their nearest by the scan's own product."""

import copy
import threading

import numpy as np

from distimvh.kernels.hamming.topk import ROW_MASK
from distimvh.kernels.ivf.best import make_best
from distimvh.kernels.ivf.choose import ProbeLimits, Ranking, probe_within, rank_centroids
from distimvh.kernels.ivf.products import PANEL, QUERIES, TILE
from distimvh.kernels.ivf.scan import no_probes
from distimvh.kernels.ivf.tiles import empty_tiles, new_rounded
from distimvh.kernels.jit import aligned_zeros, frozen, round_up
from distimvh.kernels.rows import LANES


def rounded(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """int8 values and float32 steps, whose products are nearest to the points."""
    steps = (np.abs(points).max(axis=1) / 127).astype(np.float32)
    return np.rint(points / np.maximum(steps, 1e-37)[:, None]).clip(-127, 127).astype(np.int8), steps


class Centroids:
    """The coarse quantiser. A centroid scores its squared distance from a row; with `bonuses`, −(product + bonus).

    With `after`, the centroids lie on the leading axes, and the rows are points whose leading values begin there.
    """

    def __init__(
        self, values: np.ndarray, steps: np.ndarray, bonuses: np.ndarray | None = None, *, after: int = 0
    ) -> None:
        (n, dim), width = values.shape, round_up(len(values), PANEL)
        tiles = empty_tiles(np.array([width]), dim)
        n_tiles, depth, _ = tiles.codes.shape
        padded = np.full((width, 4 * depth), 128, np.uint8)
        padded[:n, :dim] = values.view(np.uint8) ^ 0x80
        tiles.codes[...] = padded.view(np.int32).reshape(n_tiles, TILE, depth).transpose(0, 2, 1)
        squared = np.square(values, dtype=np.int32).sum(axis=1) * np.square(steps, dtype=np.float64)
        tiles.norms[:n], tiles.norms[n:], tiles.factors[:n] = squared if bonuses is None else -bonuses, np.inf, steps
        self._n, self._tiles, self._is_product = n, tiles, bonuses is not None
        self._origin = frozen(np.zeros((1, round_up(dim, LANES))), np.float32)
        self._width, self._after, self._by_thread = width, after, threading.local()

    def only(self, wanted: np.ndarray) -> "Centroids":
        """The same centroids with the same numbers, of which no row chooses one outside the mask `wanted`."""
        return self._with_norms(np.where(wanted, self._tiles.norms[: self._n], np.inf))

    def with_bonuses(self, bonuses: np.ndarray) -> "Centroids":
        """The same centroids of the inner product, with other bonuses."""
        return self._with_norms(-bonuses)

    def _with_norms(self, values: np.ndarray) -> "Centroids":
        changed, norms = copy.copy(self), aligned_zeros(self._tiles.norms.shape, np.float32)
        norms[: self._n], norms[self._n :] = values, np.inf
        changed._tiles, changed._by_thread = self._tiles._replace(norms=norms), threading.local()
        return changed

    def __len__(self) -> int:
        return self._n

    def _ranking(self, rows: np.ndarray) -> Ranking:
        assert rows.shape[1] == self._origin.shape[1] + (self._after and self._after + LANES)
        if not hasattr(self._by_thread, "ranking"):
            scratch = new_rounded(self._origin.shape[1]), aligned_zeros((QUERIES, self._width), np.float32)
            self._by_thread.ranking = Ranking(self._tiles, self._origin, self._is_product, self._after, *scratch)
        return self._by_thread.ranking

    def best_keys(self, rows: np.ndarray, k: int) -> np.ndarray:
        """The k best centroids of each padded row, as sorted keys of (score, centroid)."""
        best = make_best(len(rows), k)
        rank_centroids(self._ranking(rows), frozen(rows, np.float32), best)
        return best.sorted_keys()

    def nearest(self, rows: np.ndarray) -> np.ndarray:
        return self.best_keys(rows, 1)[:, 0] & ROW_MASK

    def within(self, rows: np.ndarray, limits: ProbeLimits) -> np.ndarray:
        """The probes of each row to the centroids within its limits."""
        radii, probes = np.zeros(self._width, np.float32), no_probes(len(rows), self._n)
        radii[: self._n] = limits.radii
        limits = ProbeLimits(*(np.asarray(values, np.float32) for values in limits[:3]), radii)
        probe_within(self._ranking(rows), frozen(rows, np.float32), limits, probes)
        return probes
