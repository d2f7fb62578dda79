"""Choosing how many leading principal axes a scan reads first, if any, by what a search would then cost."""

from typing import NamedTuple

import numpy as np
from sklearn.utils.extmath import randomized_svd

_LADDER = (16, 32, 48, 64, 96, 128, 160, 192, 256, 320, 384, 512, 768)
_LARGEST_SHARE = 0.6  # Of the dimensions. With more, one stage is as fast, and far smaller.
_FEWEST_ROWS = 2000
_COVARIANCE_ROWS, _COVARIANCE_UP_TO = 6000, 2048
_QUERIES, _SEARCHED_ROWS, _RIVALS, _K = 200, 20_000, 500, 10
_LOSS = 0.003  # The share of true neighbours that the tail weight may cost.
_WEIGHTS = np.geomspace(0.02, 2, 24)

# The model of a query's cost, in nanoseconds on one core with AVX2. Only the ratios matter.
_ROWS_PROBED = 22  # Times the square root of the corpus's rows.
_WHOLE_VALUE, _LEADING_VALUE, _PROJECTED_VALUE = 1 / 70, 1 / 130, 1 / 30
_SECOND_ROW, _SECOND_VALUE = 30, 1 / 10
_LOOSENESS = 4  # A scan's bound is still loose when it meets most rows, so it estimates this many times the fewest.
_WORTH = 0.8  # Two stages must cost at most this share of one.


class LeadingAxes(NamedTuple):
    """Orthonormal columns, turned at random so that each carries an equal share of the spread; and the tail weight."""

    axes: np.ndarray
    tail_weight: float


def could_lead(dim: int, n_corpus: int, n_sample: int, n_axes: int | None) -> bool:
    """Whether two stages could be faster than one on a corpus of this shape, with the kindest data."""
    return bool(n_axes) if n_axes is not None else n_sample >= _FEWEST_ROWS and bool(_ladder(dim, n_corpus))


def _ladder(dim: int, n_corpus: int) -> list[int]:
    return [n for n in _LADDER if n <= _LARGEST_SHARE * dim and _cost(n, dim, n_corpus, _K) < _WORTH]


def choose_axes(rows: np.ndarray, n_corpus: int, rng: np.random.Generator, n_axes: int | None) -> LeadingAxes | None:
    """The leading axes of centred rows in random order; None if one stage is about as fast. `n_axes` overrules that."""
    dim = rows.shape[1]
    ladder = [n_axes] if n_axes else _ladder(dim, n_corpus)
    principal = _principal_axes(rows[:_COVARIANCE_ROWS], ladder[-1], rng)
    trials = dict(zip(ladder, _try_axes(rows[-_SEARCHED_ROWS:], principal, ladder), strict=True))
    best = min(ladder, key=lambda n: _cost(n, dim, n_corpus, trials[n][1]))
    if n_axes is None and _cost(best, dim, n_corpus, trials[best][1]) > _WORTH:
        return None
    turn = np.linalg.qr(rng.normal(size=(best, best)))[0]
    return LeadingAxes(np.linalg.qr(principal[:, :best].astype(np.float64))[0] @ turn, trials[best][0])


def _cost(n_axes: int, dim: int, n_corpus: int, n_passing: float) -> float:
    """The cost of a query in two stages over that in one."""
    n_probed = _ROWS_PROBED * n_corpus**0.5
    first = n_axes * (n_probed * _LEADING_VALUE + dim * _PROJECTED_VALUE)
    return (first + _LOOSENESS * n_passing * (_SECOND_ROW + dim * _SECOND_VALUE)) / (n_probed * dim * _WHOLE_VALUE)


def _principal_axes(rows: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    if rows.shape[1] > _COVARIANCE_UP_TO:
        return randomized_svd(rows, n, n_iter=2, random_state=int(rng.integers(2**31)))[2].T
    return np.linalg.eigh(rows.T @ rows)[1][:, : -n - 1 : -1]


def _try_axes(rows: np.ndarray, principal: np.ndarray, ladder: list[int]) -> list[tuple[float, float]]:
    """For each number of axes: the largest safe tail weight, and how many rows then pass a query's final bound."""
    queries, others = np.split(rows, [min(_QUERIES, len(rows) // 4)])
    squares = np.einsum("ij,ij->i", rows, rows)
    distances = squares[: len(queries), None] + squares[len(queries) :] - 2 * queries @ others.T
    n_rivals = min(_RIVALS, len(others) - 1)
    rivals = np.argpartition(distances, n_rivals, axis=1)[:, :n_rivals]
    distances = np.take_along_axis(distances, rivals, axis=1)
    kth = np.sort(distances, axis=1)[:, min(_K, n_rivals) - 1, None]
    projected, products, trials, done = rows @ principal, np.zeros(rivals.shape), [], 0
    for n in ladder:
        block = projected[: len(queries), done:n] @ projected[len(queries) :, done:n].T
        products, done = products + np.take_along_axis(block, rivals, axis=1), n
        leading = np.einsum("ij,ij->i", projected[:, :n], projected[:, :n])
        tails = np.sqrt(np.maximum(squares - leading, 0))
        near = leading[: len(queries), None] + leading[len(queries) + rivals] - 2 * products
        gaps = np.square(tails[: len(queries), None] - tails[len(queries) + rivals])
        trials.append(_largest_weight(near, gaps, distances, kth))
    return trials


def _largest_weight(near: np.ndarray, gaps: np.ndarray, distances: np.ndarray, kth: np.ndarray) -> tuple[float, float]:
    """The largest tail weight that puts few true neighbours past the k-th distance, and the rows within it then."""
    is_neighbour, safe = distances <= kth, 0.0
    own_near, slack = near[is_neighbour], (kth * (1 + 1e-3) - gaps - near)[is_neighbour] + 1e-5
    for weight in _WEIGHTS.tolist():
        if np.mean(weight * own_near > slack) > _LOSS:
            break
        safe = weight
    return safe, float(np.mean(np.sum((1 + safe) * near + gaps <= kth, axis=1)))
