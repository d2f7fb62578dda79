"""The last step with labels: move each view's map from class probabilities to bits, so that codes rank well.

The best ranking is by p·q, the chance that two rows share a class. Signs lose much of that, so the maps descend a
listwise loss on random batches: the cross-entropy between softmax(code · code) and the normalised (p·q)³. A sign's
slope is taken to be that of a tanh that grows steeper. A second term keeps the product of the real values proportional
to p·q, since re-ranking orders by it. With more classes than bits it cannot be, and follows the codes' product.
"""

from itertools import combinations

import numpy as np
from scipy.special import softmax

from distimvh.hashers.linalg import root_mean_square, signs
from distimvh.progress import phase

_STEPS, _BATCH = 300, 256
_RATE, _TEMPERATURE_RATE = 0.12, 0.03
_FAITHFULNESS = 4.0  # The weight of the second term.


class _Descent:
    """Adam with one step size for a whole array, which falls to zero over `_STEPS`."""

    def __init__(self, value: np.ndarray, rate: float) -> None:
        self.value, self._rate = value.astype(np.float32), rate
        self._mean, self._square, self._n_steps = np.zeros_like(self.value), 0.0, 0

    def step(self, slope: np.ndarray, progress: float) -> None:
        self._n_steps += 1
        self._mean += 0.1 * (slope - self._mean)
        self._square += 0.01 * (float(np.mean(np.square(slope))) - self._square)
        size = np.sqrt(self._square / (1 - 0.99**self._n_steps)) + 1e-12
        self.value -= np.float32(self._rate * (1 - progress) / (1 - 0.9**self._n_steps) / size) * self._mean


def _listwise_slope(scores: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Of the mean cross-entropy, with each row as a query and with each column."""
    slopes = (softmax(scores, axis) - wanted / (wanted.sum(axis, keepdims=True) + 1e-20) for axis in (0, 1))
    return sum(slopes) / len(scores)  # type: ignore[return-value]


def _proportion_slope(products: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Of half the squared sine of the angle between two matrices."""
    rest = products - wanted * (np.vdot(products, wanted) / (np.vdot(wanted, wanted) + 1e-20))
    size = np.vdot(products, products) + 1e-20
    return (rest - products * (np.vdot(rest, rest) / size)) / size


def improve_ranking(
    inputs: list[np.ndarray], shares: list[np.ndarray], maps: list[np.ndarray], rng: np.random.Generator
) -> list[np.ndarray]:
    """Better `maps`. Each is (columns + 1, n_bits), with the bias last, and takes its view's `inputs`, (n, columns).

    `shares` are each view's class probabilities for the same rows, with any weights of the classes.
    """
    scales = [np.append(np.full(X.shape[1], root_mean_square(X)), 1).astype(np.float32) for X in inputs]
    rows = [np.hstack([X, np.ones((len(X), 1), np.float32)]) / scale for X, scale in zip(inputs, scales, strict=True)]
    starts = [W * scale[:, None] for W, scale in zip(maps, scales, strict=True)]
    weights = [_Descent(W / ((X @ W).std() + 1e-20), _RATE) for X, W in zip(rows, starts, strict=True)]
    log_sharpness = _Descent(np.array([1.5]), _TEMPERATURE_RATE)
    pairs = list(combinations(range(len(rows)), 2)) or [(0, 0)]
    n_steps, n_bits = _STEPS * max(len(rows) - 1, 1), maps[0].shape[1]
    with phase("train", n_steps, "steps") as advance:
        for step in range(n_steps):
            (first, second), progress = pairs[step % len(pairs)], step / n_steps
            left, right = rng.integers(len(rows[0]), size=(2, min(_BATCH, len(rows[0]))))
            X, Y = rows[first][left], rows[second][right]
            U, V = X @ weights[first].value, Y @ weights[second].value
            codes, other_codes = signs(U), signs(V)

            sharpness, steepness = np.exp(log_sharpness.value) / n_bits, np.float32(1.5 * 3**progress)
            scores = sharpness * (codes @ other_codes.T)
            listwise = _listwise_slope(scores, (shares[first][left] @ shares[second][right].T) ** 3)
            U_slope = listwise @ other_codes * (sharpness * steepness) * (1 - np.square(np.tanh(steepness * U)))
            V_slope = listwise.T @ codes * (sharpness * steepness) * (1 - np.square(np.tanh(steepness * V)))

            wanted = X[:, :-1] @ Y[:, :-1].T if X.shape[1] - 1 <= n_bits else scores
            proportion = _FAITHFULNESS * _proportion_slope(U @ V.T, wanted)
            weights[first].step(X.T @ (U_slope + proportion @ V), progress)
            weights[second].step(Y.T @ (V_slope + proportion.T @ U), progress)
            log_sharpness.step(np.vdot(listwise, scores), progress)
            advance(1)
    return [W.value / scale[:, None] for W, scale in zip(weights, scales, strict=True)]
