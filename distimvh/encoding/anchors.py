"""Points as 8-bit values with a step each, among which rows find their nearest by the scan's own product."""

import numpy as np

from distimvh.kernels.hamming.topk import ROW_MASK
from distimvh.kernels.jit import frozen, round_up
from distimvh.kernels.nearest.best import make_best
from distimvh.kernels.nearest.products import PANEL, TILE
from distimvh.kernels.nearest.scan import NONE_EXCLUDED, Batch, all_visits, no_visits, scan, visit_within
from distimvh.kernels.nearest.tiles import empty_tiles, make_rounded
from distimvh.kernels.rows import LANES


def rounded(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """int8 values and float32 steps, whose products are nearest to the points."""
    steps = (np.abs(points).max(axis=1) / 127).astype(np.float32)
    return np.rint(points / np.maximum(steps, 1e-37)[:, None]).clip(-127, 127).astype(np.int8), steps


class Anchors:
    """Each scores its squared distance from a row. With `bonuses`, it scores minus its product and minus its bonus."""

    def __init__(self, values: np.ndarray, steps: np.ndarray, bonuses: np.ndarray | None = None) -> None:
        n, dim = values.shape
        self._tiles, self._is_product = empty_tiles(np.array([n]), dim), bonuses is not None
        n_tiles, depth, _ = self._tiles.codes.shape
        padded = np.full((n_tiles * TILE, 4 * depth), 128, np.uint8)
        padded[:n, :dim] = values.view(np.uint8) ^ 0x80
        self._tiles.codes[...] = padded.view(np.int32).reshape(n_tiles, TILE, depth).transpose(0, 2, 1)
        squared = np.square(values, dtype=np.int32).sum(axis=1) * np.square(steps, dtype=np.float64)
        self._tiles.norms[:n] = squared if bonuses is None else -bonuses
        self._tiles.sizes[0], self._tiles.factors[:n], self._tiles.rows[:n] = n, steps, np.arange(n)
        self._origin = frozen(np.zeros((1, round_up(dim, LANES))), np.float32)
        self._no_reaches = frozen(np.zeros(n + PANEL), np.float32)
        self.nbytes = self._tiles.nbytes

    def __len__(self) -> int:
        return int(self._tiles.sizes[0])

    def _batch(self, rows: np.ndarray) -> Batch:
        assert rows.shape[1] == self._origin.shape[1]
        return Batch(frozen(rows, np.float32), self._origin, self._is_product, NONE_EXCLUDED)

    def best_keys(self, rows: np.ndarray, k: int) -> np.ndarray:
        """The k best anchors of each padded row, as sorted keys of (score, anchor)."""
        best, visits = make_best(len(rows), k), all_visits(np.ones(len(rows), bool), 1)
        scan(self._tiles, 0, self._batch(rows), visits, make_rounded(rows.shape[1]), best)
        return best.sorted_keys()

    def nearest(self, rows: np.ndarray) -> np.ndarray:
        return self.best_keys(rows, 1)[:, 0] & ROW_MASK

    def within(self, rows: np.ndarray, limits: np.ndarray, reaches: np.ndarray | None = None) -> np.ndarray:
        """The visits of each row to the anchors whose score, less their reach, is within its limit."""
        reaches = self._no_reaches if reaches is None else frozen(np.r_[reaches, self._no_reaches[:PANEL]], np.float32)
        visits, scratch = no_visits(len(rows), len(self)), make_rounded(rows.shape[1])
        visit_within(self._tiles, self._batch(rows), reaches, frozen(limits, np.float32), scratch, visits)
        return visits
