"""Choosing how many leading principal axes a scan reads first, if any, by what a search would then cost."""

from collections.abc import Iterator

import numpy as np
from sklearn.utils.extmath import randomized_svd

from distimvh.kernels.ivf.shortlist import TAIL_WEIGHT

_LADDER = (16, 32, 48, 64, 96, 128, 160, 192, 256, 320, 384, 512, 768)
_LARGEST_SHARE = 0.6  # Of the dimensions. With more, one stage is as fast, and far smaller.
_FEWEST_ROWS = 2000
_COVARIANCE_ROWS, _COVARIANCE_UP_TO = 6000, 2048
_QUERIES, _SEARCHED_ROWS, _RIVALS, _K = 150, 10_000, 300, 10
_ROUNDING = 0.014  # The slack for rounding grows with the length of the query, so it is wide in tight, far clusters.
_MARGIN, _LOSS = 0.45, 0.005  # A shortlist has at least this margin, and leaves out at most this share of neighbours.

# The model of a query's cost, in nanoseconds on one core, between one with AVX2 and one with VNNI. Only ratios matter.
_ROWS_PROBED = 18  # Times the square root of the corpus's rows.
_ROW, _WHOLE_VALUE, _LEADING_VALUE, _PROJECTED_VALUE = 0.15, 1 / 170, 1 / 260, 1 / 50
_SECOND_ROW, _SECOND_VALUE = 35, 1 / 18
_GROWTH = 5  # Shortlists are this much longer in the whole corpus, before their last cut, and for unusual queries.
_WORTH = 0.9  # Two stages must cost at most this share of one.
_NEAR_TIE = 1.03  # Between costs this close, more axes win: they serve queries that are unlike the rows better.


def could_lead(dim: int, n_corpus: int, n_sample: int, n_axes: int | None) -> bool:
    """Whether two stages could be faster than one on a corpus of this shape, with the kindest data."""
    return bool(n_axes) if n_axes is not None else n_sample >= _FEWEST_ROWS and bool(_ladder(dim, n_corpus))


def _ladder(dim: int, n_corpus: int) -> list[int]:
    return [n for n in _LADDER if n <= _LARGEST_SHARE * dim and _cost(n, dim, n_corpus, _K) < _WORTH]


def choose_axes(rows: np.ndarray, n_corpus: int, rng: np.random.Generator, n_axes: int | None) -> np.ndarray | None:
    """The leading axes of centred rows in random order; None if one stage is about as fast. `n_axes` overrules that.

    They are orthonormal columns, turned at random so that each carries an equal share of the spread.
    """
    dim = rows.shape[1]
    ladder = [n_axes] if n_axes else _ladder(dim, n_corpus)
    principal = _principal_axes(rows[:_COVARIANCE_ROWS], ladder[-1], rng)
    trials, costs = _try_axes(rows[-_SEARCHED_ROWS:], principal, ladder), dict[int, float]()
    for n in ladder:
        if costs and _cost(n, dim, n_corpus, _K) > _NEAR_TIE * min(costs.values()):
            break  # So many axes would lose even with the shortest possible shortlists.
        costs[n] = _cost(n, dim, n_corpus, next(trials))
    if n_axes is None and min(costs.values()) > _WORTH:
        return None
    best = max(n for n in costs if costs[n] <= _NEAR_TIE * min(costs.values()))
    turn = np.linalg.qr(rng.normal(size=(best, best)))[0]
    return (np.linalg.qr(principal[:, :best].astype(np.float64))[0] @ turn).astype(np.float32)


def _cost(n_axes: int, dim: int, n_corpus: int, n_passing: float) -> float:
    """The cost of a query in two stages over that in one."""
    n_probed = _ROWS_PROBED * n_corpus**0.5
    first = n_probed * (_ROW + n_axes * _LEADING_VALUE) + n_axes * dim * _PROJECTED_VALUE
    second = _GROWTH * n_passing * (_SECOND_ROW + dim * _SECOND_VALUE)
    return (first + second) / (n_probed * (_ROW + dim * _WHOLE_VALUE))


def _principal_axes(rows: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    if rows.shape[1] > _COVARIANCE_UP_TO:
        return randomized_svd(rows, n, n_iter=2, random_state=int(rng.integers(2**31)))[2].T
    return np.linalg.eigh(rows.T @ rows)[1][:, : -n - 1 : -1]


def _try_axes(rows: np.ndarray, principal: np.ndarray, ladder: list[int]) -> Iterator[float]:
    """For each number of axes in turn: the mean length of a shortlist."""
    queries, others = np.split(rows, [min(_QUERIES, len(rows) // 4)])
    squares = np.einsum("ij,ij->i", rows, rows)
    block = -2 * queries @ others.T
    block += squares[len(queries) :]
    n_rivals = min(_RIVALS, len(others) - 1)
    rivals = np.argpartition(block, n_rivals, axis=1)[:, :n_rivals]
    distances = squares[: len(queries), None] + np.take_along_axis(block, rivals, axis=1)
    kth = np.sort(distances, axis=1)[:, min(_K, n_rivals) - 1, None]
    products, done = np.zeros(rivals.shape), 0
    leading, places = np.zeros(len(rows), np.float32), rivals + len(others) * np.arange(len(queries))[:, None]
    for n in ladder:
        added, done = rows @ np.ascontiguousarray(principal[:, done:n]), n
        products += np.matmul(added[: len(queries)], added[len(queries) :].T, out=block).take(places)
        leading += np.einsum("ij,ij->i", added, added)
        tails = np.sqrt(np.maximum(squares - leading, 0))
        near = leading[: len(queries), None] + leading[len(queries) + rivals] - 2 * products
        own, theirs = tails[: len(queries), None], tails[len(queries) + rivals]
        estimates = near + np.square(own - theirs) + TAIL_WEIGHT * own * theirs
        slack = _ROUNDING * (near + np.sqrt(leading[: len(queries), None] * kth.clip(0))) + 1e-5
        yield _shortlist(estimates, own * theirs, slack, distances <= kth)


def _shortlist(estimates: np.ndarray, tails: np.ndarray, slack: np.ndarray, is_neighbour: np.ndarray) -> float:
    """The mean length of shortlists that hold nearly all neighbours, given first estimates and products of tails."""
    kth = min(_K, estimates.shape[1]) - 1
    for margin in _MARGIN * 1.3 ** np.arange(6):
        uppers = estimates + np.maximum(margin * tails, slack)
        is_listed = estimates <= np.partition(uppers, kth)[:, kth, None]
        if 1 - is_listed[is_neighbour].mean() <= _LOSS:
            return float(is_listed.sum(axis=1).mean())
    return float(estimates.shape[1])
