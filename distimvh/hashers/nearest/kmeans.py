"""k-means on the scan's 8-bit product; parents for many centres; and an order in which neighbours lie together."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from distimvh.encoding.centroids import Centroids, Parents, parent_points, rounded
from distimvh.kernels.hamming.topk import ROW_MASK
from distimvh.runners import Runner

_SHARES = (1 / 4, 1 / 4, 1 / 4, 1 / 2, 1 / 2, 1, 1, 1)  # Of the rows, in each iteration. The early ones need few.
_LEAST_PER_CENTRE = 16
_SETTLING = 2  # In the last iterations, no centre is moved elsewhere.
_TASK_ROWS = 1 << 14
_TWO_LEVELS_FROM = 1500
_ITERATED_IN_TWO_FROM = 3000  # With fewer centres, finding parents in each iteration costs what they save.
_CHILDREN = 48  # Of a parent, on average.
TRIED_ROWS = 1500
_FOUND_SHARE = 0.99  # Of the rows must find their nearest centre among the parents that they open,
_OPENED_SHARE = 0.3  # and if that takes more than this share of the parents, one level is as fast.
_MOST_OPENED = 100


class Clustering(NamedTuple):
    """Centres, and their parents if they have two levels."""

    centres: np.ndarray
    parents: Parents | None = None

    def assign(self, X: np.ndarray, runner: Runner) -> np.ndarray:
        """The number of each padded row's centre."""
        return _nearest(Centroids(*rounded(self.centres), self.parents), X, runner)


def _nearest(centroids: Centroids, X: np.ndarray, runner: Runner) -> np.ndarray:
    tasks = [(X[start : start + _TASK_ROWS],) for start in range(0, len(X), _TASK_ROWS)]
    return np.concatenate(runner.run(centroids.nearest, tasks))


def cell_means(X: np.ndarray, cells: np.ndarray, m: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean of each of m lists, or zeros if it is empty; and their sizes."""
    counts = np.bincount(cells, minlength=m)
    members = csr_array((np.ones(len(X), np.float32), cells, np.arange(len(X) + 1)), shape=(len(X), m))
    return (members.T @ X) / np.maximum(counts, 1).astype(np.float32)[:, None], counts


def kmeans(X: np.ndarray, m: int, rng: np.random.Generator, runner: Runner, *, is_final: bool = True) -> Clustering:
    """m centres of padded rows that are in random order, with neighbours together.

    Unless `is_final`, the last iteration is left to the caller.
    """
    shares = _SHARES if is_final else _SHARES[:-1]
    n_held_out = min(TRIED_ROWS, len(X) - m) if m >= _TWO_LEVELS_FROM else 0
    centres, parents = _with_parents(_lloyd(X[: len(X) - n_held_out], m, rng, runner, shares), X, rng, runner)
    if parents is None:
        return Clustering(centres[_spatial_order(centres)])
    centres, sizes = _families_in_order(centres, parents.sizes)
    return Clustering(centres, parents._replace(sizes=sizes))


def kmeans_in_families(
    X: np.ndarray, m: int, rng: np.random.Generator, runner: Runner
) -> tuple[np.ndarray, np.ndarray]:
    """Centres as from `kmeans`, and how many consecutive centres each parent has, however small m is."""
    return _families_in_order(*_families(_lloyd(X, m, rng, runner), rng, runner))


def _families_in_order(centres: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    families = np.split(centres, np.cumsum(sizes)[:-1])
    order = _spatial_order(np.array([family.mean(axis=0) for family in families]))
    return np.concatenate([families[parent][_spatial_order(families[parent])] for parent in order]), sizes[order]


def _lloyd(
    X: np.ndarray, m: int, rng: np.random.Generator, runner: Runner, shares: tuple[float, ...] = _SHARES
) -> np.ndarray:
    """Lloyd's iteration, in which a nearly empty list's centre moves into a crowded one."""
    centres = X[:m].copy()
    for iteration, share in enumerate(shares):
        rows = X[: max(int(share * len(X)), _LEAST_PER_CENTRE * m)]
        clustering = _with_parents(centres, X, rng, runner) if m >= _ITERATED_IN_TWO_FROM else Clustering(centres)
        centres, cells = clustering.centres, clustering.assign(rows, runner)
        means, counts = cell_means(rows, cells, m)
        centres[counts > 0] = means[counts > 0]
        idle = np.flatnonzero(counts < len(rows) / m / 5)
        if len(idle) and iteration < len(_SHARES) - _SETTLING:
            centres[idle] = _within_crowded(rows, cells, centres, len(idle), rng)
    return centres


def _with_parents(centres: np.ndarray, X: np.ndarray, rng: np.random.Generator, runner: Runner) -> Clustering:
    """Cluster many centres in turn, and measure on the last rows how many parents a row must open."""
    if len(centres) < _TWO_LEVELS_FROM:
        return Clustering(centres)
    centres, sizes = _families(centres, rng, runner)
    return Clustering(centres, choose_parents(*rounded(centres), sizes, X, runner))


def _families(centres: np.ndarray, rng: np.random.Generator, runner: Runner) -> tuple[np.ndarray, np.ndarray]:
    """The centres in the order of their parents, and how many each parent has."""
    means = _lloyd(centres[rng.permutation(len(centres))], max(1, len(centres) // _CHILDREN), rng, runner)
    parent_of = np.unique(Clustering(means).assign(centres, runner), return_inverse=True)[1]
    return centres[np.argsort(parent_of, kind="stable")], np.bincount(parent_of)


def choose_parents(
    values: np.ndarray, steps: np.ndarray, sizes: np.ndarray, X: np.ndarray, runner: Runner
) -> Parents | None:
    """Measure on the last rows of `X` how many parents of rounded centres a row must open. None means one level.

    Past `_MOST_OPENED`, one level costs too much to fall back on. More rows then lie in a list that is not their
    nearest, and the recall calibration makes up for that.
    """
    worth_opening, rows = int(_OPENED_SHARE * len(sizes)), X[-TRIED_ROWS:]
    if (most := min(worth_opening, _MOST_OPENED)) < 2:
        return None
    ranked = Centroids(*parent_points(values, steps, sizes)).best_keys(rows, most) & ROW_MASK
    wanted = np.cumsum(sizes).searchsorted(_nearest(Centroids(values, steps), rows, runner), "right")
    n_opened = 1 + int(np.searchsorted((ranked == wanted[:, None]).mean(axis=0).cumsum(), _FOUND_SHARE))
    if n_opened > most == worth_opening:
        return None
    return Parents(sizes, min(max(n_opened, 2), most))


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


def _spatial_order(centres: np.ndarray) -> np.ndarray:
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
