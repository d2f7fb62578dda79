"""Each row's nearest centre. The 8-bit product proposes a few centres, and exact distances decide among those."""

import numpy as np

from distimvh.encoding.centroids import Centroids, rounded
from distimvh.kernels.hamming.topk import ROW_MASK
from distimvh.kernels.jit import aligned_zeros, round_up
from distimvh.kernels.rerank import Measurer
from distimvh.kernels.rows import LANES
from distimvh.ranges import in_steps

_PROPOSED = 4
_DOUBT = 3 / 127  # Times a row's length and its largest value: several standard errors of an 8-bit squared distance.
_ROWS_AT_ONCE, _PAIRS_AT_ONCE = 2048, 1 << 18


def distances_to(rows: np.ndarray, centres: np.ndarray, chosen: np.ndarray, metric: str = "l2") -> np.ndarray:
    """Return the exact distance from `rows[i]` to `centres[chosen[i, j]]`, in the shape of `chosen`."""
    distances = np.empty(chosen.shape)
    places, ranks = np.indices(chosen.shape).reshape(2, -1)
    Measurer(rows, metric, distances).measure(centres, 0, np.column_stack([places, ranks, chosen.ravel()]))
    return distances


def nearest_centres(rows: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the number of each float32 row's nearest centre, and the Euclidean distance to that centre.

    A row whose proposed centres are too close for 8 bits to order is measured against every centre.
    """
    if len(centres) <= _PROPOSED:
        return _among_all(rows, centres)
    origin, dim = np.median(centres, axis=0), rows.shape[1]
    scale = np.float32(max(np.median(np.abs(centres - origin).max(axis=1)), 1e-30))
    numbers, distances = np.empty(len(rows), np.int64), np.empty(len(rows))
    padded = aligned_zeros((_ROWS_AT_ONCE, round_up(dim, LANES)), np.float32)
    with np.errstate(over="ignore", invalid="ignore"):  # What overflows float32 is in doubt, and so measured exactly.
        proposer = Centroids(*rounded((centres - origin) / scale))
        for start, stop in in_steps(0, len(rows), _ROWS_AT_ONCE):
            some, points = rows[start:stop], padded[: stop - start]
            np.subtract(some, origin, out=points[:, :dim])
            points /= scale
            proposed = np.sort(proposer.best_keys(points, _PROPOSED) & ROW_MASK).clip(0, len(centres) - 1)
            measured = distances_to(some, centres, proposed)
            best, least = proposed[np.arange(len(some)), measured.argmin(axis=1)], measured.min(axis=1)
            error = _DOUBT * np.abs(points).max(axis=1) * np.sqrt(np.einsum("ij,ij->i", points, points))
            in_doubt = ~((measured.max(axis=1) ** 2 - least**2) / float(scale) ** 2 > error)
            best[in_doubt], least[in_doubt] = _among_all(some[in_doubt], centres)
            numbers[start:stop], distances[start:stop] = best, least
    return numbers, distances


def _among_all(rows: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    numbers, distances = np.empty(len(rows), np.int64), np.empty(len(rows))
    for start, stop in in_steps(0, len(rows), max(1, _PAIRS_AT_ONCE // len(centres))):
        measured = distances_to(rows[start:stop], centres, np.tile(np.arange(len(centres)), (stop - start, 1)))
        numbers[start:stop], distances[start:stop] = measured.argmin(axis=1), measured.min(axis=1)
    return numbers, distances
