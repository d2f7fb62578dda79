"""k-means on the scan's 8-bit product, and an order of the centres in which neighbours lie together."""

import numpy as np
from scipy.sparse import csr_array

from distimvh.encoding.centroids import Centroids, rounded
from distimvh.runners import Runner

_SHARES = (1 / 4, 1 / 4, 1 / 4, 1 / 2, 1 / 2, 1, 1, 1)  # Of the rows, in each iteration. The early ones need few.
_LEAST_PER_CENTRE = 16
_SETTLING = 2  # In the last iterations, no centre is moved elsewhere.
_TASK_ROWS = 1 << 14


def assign(X: np.ndarray, centres: np.ndarray, runner: Runner) -> np.ndarray:
    anchors = Centroids(*rounded(centres))
    tasks = [(X[start : start + _TASK_ROWS],) for start in range(0, len(X), _TASK_ROWS)]
    return np.concatenate(runner.run(anchors.nearest, tasks))


def cell_means(X: np.ndarray, cells: np.ndarray, m: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean of each of m lists, or zeros if it is empty; and their sizes."""
    counts = np.bincount(cells, minlength=m)
    members = csr_array((np.ones(len(X), np.float32), cells, np.arange(len(X) + 1)), shape=(len(X), m))
    return (members.T @ X) / np.maximum(counts, 1).astype(np.float32)[:, None], counts


def kmeans(X: np.ndarray, m: int, rng: np.random.Generator, runner: Runner) -> np.ndarray:
    """m centres of padded rows that are in random order. A nearly empty list's centre moves into a crowded one."""
    centres = X[:m].copy()
    for iteration, share in enumerate(_SHARES):
        rows = X[: max(int(share * len(X)), _LEAST_PER_CENTRE * m)]
        cells = assign(rows, centres, runner)
        means, counts = cell_means(rows, cells, m)
        centres[counts > 0] = means[counts > 0]
        idle = np.flatnonzero(counts < len(rows) / m / 5)
        if len(idle) and iteration < len(_SHARES) - _SETTLING:
            centres[idle] = _within_crowded(rows, cells, centres, len(idle), rng)
    return centres


def _within_crowded(
    X: np.ndarray, cells: np.ndarray, centres: np.ndarray, n: int, rng: np.random.Generator
) -> np.ndarray:
    """n points a little off the centres of large lists, which will split those. Copies of one row cannot be split."""
    some = rng.integers(len(X), size=8 * n + 256)
    offsets = X[some] - centres[cells[some]]
    squared = np.einsum("ij,ij->i", offsets, offsets)
    crowding = np.bincount(cells)[cells[some]] * (squared > 1e-3 * np.median(squared) + 1e-8) + 1e-9
    chosen = rng.choice(len(some), n, replace=False, p=crowding**2 / np.sum(crowding**2))
    return centres[cells[some[chosen]]] + 0.1 * offsets[chosen]


def spatial_order(centres: np.ndarray) -> np.ndarray:
    """Halve the centres along their main axis, again and again. A query's lists then lie in few stretches."""

    def order(numbers: np.ndarray) -> np.ndarray:
        if len(numbers) <= 8:
            return numbers
        points = centres[numbers] - centres[numbers].mean(axis=0)
        places = points @ points[0]
        for _ in range(3):
            places = points @ (places / (np.abs(places).max() + 1e-30) @ points)
        return np.concatenate([order(half) for half in np.array_split(numbers[np.argsort(places)], 2)])

    return order(np.arange(len(centres)))
