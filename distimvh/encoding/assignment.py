"""Each row's nearest centre. The 8-bit product proposes centres, and exact distances decide what it leaves in doubt."""

from collections.abc import Iterator

import numpy as np

from distimvh.encoding.centroids import Centroids, rounded
from distimvh.kernels.hamming.topk import ROW_BITS, ROW_MASK
from distimvh.kernels.ivf.best import estimates_of
from distimvh.kernels.jit import aligned_zeros, round_up
from distimvh.kernels.rerank import Measurer
from distimvh.kernels.rows import LANES
from distimvh.ranges import in_steps

_PROPOSED = 4
_DOUBT = 3 / 127  # Times a row's length and its largest value: several standard errors of an 8-bit squared distance.
_RESOLVED = 0.05  # Of a row's squared length. A smaller squared distance is mostly lost in 8 bits.
_FARTHEST_ROW, _FARTHEST_CENTRE = 1e9, 1e12  # In units of the centres' spread. The product's scores must stay finite.
_VALUES_AT_ONCE, _PAIRS_AT_ONCE = 1 << 18, 1 << 18  # So many values stay in the CPU's cache.


def distances_to(rows: np.ndarray, centres: np.ndarray, chosen: np.ndarray, metric: str = "l2") -> np.ndarray:
    """Return the exact distance from `rows[i]` to `centres[chosen[i, j]]`, in the shape of `chosen`."""
    distances = np.empty(chosen.shape)
    for start, stop in in_steps(0, len(rows), max(1, _VALUES_AT_ONCE // rows.shape[1])):
        places, ranks = np.indices(chosen[start:stop].shape).reshape(2, -1)
        pairs = np.column_stack([places, ranks, chosen[start:stop].ravel()])
        Measurer(rows[start:stop], metric, distances[start:stop]).measure(centres, 0, pairs)
    return distances


def distances_from(point: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the exact Euclidean distance from one point to each row. The rows are not copied."""
    distances, pairs = np.empty((1, len(rows))), np.zeros((len(rows), 3), np.int64)
    pairs[:, 1] = pairs[:, 2] = np.arange(len(rows))
    Measurer(point[None], "l2", distances).measure(rows, 0, pairs)
    return distances[0]


class Assigner:
    """Assigns float32 rows to float32 `centres`. The 8-bit product sees both from the middle of the centres."""

    def __init__(self, centres: np.ndarray) -> None:
        some = centres[:: -(-len(centres) // 128)]
        self._centres, self._origin = centres, np.median(some, axis=0)
        self._scale = np.float32(max(np.median(np.abs(some - self._origin).max(axis=1)), 1e-30))
        with np.errstate(over="ignore"):
            points = (centres - self._origin) / self._scale
        self._proposer = Centroids(*rounded(points.clip(-_FARTHEST_CENTRE, _FARTHEST_CENTRE)))

    def nearest(self, rows: np.ndarray) -> np.ndarray:
        """Return the number of each row's nearest centre.

        Where 8 bits cannot tell the best two centres apart, the proposed centres are measured exactly. Where they
        cannot tell the best from the last of those either, every centre is.
        """
        if len(self._centres) <= _PROPOSED:
            return self._among_all(rows)
        proposed, estimates, errors = self._proposals(rows)
        close = np.flatnonzero(estimates[:, 1] - estimates[:, 0] <= errors)
        numbers, rivals = proposed[:, 0], np.sort(proposed[close])
        measured = distances_to(rows[close], self._centres, rivals)
        numbers[close] = rivals[np.arange(len(close)), measured.argmin(axis=1)]
        lead = (measured.max(axis=1) ** 2 - measured.min(axis=1) ** 2) / float(self._scale) ** 2
        in_doubt = close[lead <= errors[close]]
        numbers[in_doubt] = self._among_all(rows[in_doubt])
        return numbers

    def nearly_nearest(self, rows: np.ndarray) -> np.ndarray:
        """Return for each row a centre that is about as near as its nearest, which is enough for training."""
        keys, lengths = np.empty(len(rows), np.int64), self._lengths(rows)
        for span, points in self._in_frame(rows, lengths):
            keys[span] = self._proposer.best_keys(points, 1)[:, 0]
        numbers, in_doubt = keys & ROW_MASK, estimates_of(keys >> ROW_BITS) <= _RESOLVED * lengths**2
        numbers[in_doubt] = self.nearest(rows[in_doubt])
        return numbers

    def _proposals(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each row's best centres, their estimated squared distances, and how far those may be wrong."""
        keys, errors, lengths = np.empty((len(rows), _PROPOSED), np.int64), np.empty(len(rows)), self._lengths(rows)
        for span, points in self._in_frame(rows, lengths):
            keys[span] = self._proposer.best_keys(points, _PROPOSED)
            errors[span] = _DOUBT * lengths[span] * np.abs(points, out=points).max(axis=1)
        return keys & ROW_MASK, estimates_of(keys >> ROW_BITS), errors

    def _lengths(self, rows: np.ndarray) -> np.ndarray:
        """Return the rows' lengths in the product's frame. A row too far for float32 gets infinity: it is in doubt."""
        lengths = distances_from(self._origin, rows) / self._scale
        return np.where(lengths > _FARTHEST_ROW, np.inf, lengths)

    def _in_frame(self, rows: np.ndarray, lengths: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield a few rows at a time, as the padded points that the product takes. Each batch overwrites the last."""
        dim = rows.shape[1]
        step = max(1, min(len(rows), _VALUES_AT_ONCE // dim))
        padded = aligned_zeros((step, round_up(dim, LANES)), np.float32)
        for start, stop in in_steps(0, len(rows), step):
            points = padded[: stop - start]
            with np.errstate(over="ignore"):
                np.subtract(rows[start:stop], self._origin, out=points[:, :dim])
                points *= 1 / self._scale
            points[np.isinf(lengths[start:stop]), :dim] = 1
            yield slice(start, stop), points

    def _among_all(self, rows: np.ndarray) -> np.ndarray:
        numbers, k = np.empty(len(rows), np.int64), len(self._centres)
        for start, stop in in_steps(0, len(rows), max(1, _PAIRS_AT_ONCE // k)):
            every = np.tile(np.arange(k), (stop - start, 1))
            numbers[start:stop] = distances_to(rows[start:stop], self._centres, every).argmin(axis=1)
        return numbers
