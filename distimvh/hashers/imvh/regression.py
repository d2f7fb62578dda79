"""A view's hash functions as ridge regression on linear or kernel features, chosen on a validation split."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg
from threadpoolctl import ThreadpoolController

from distimvh.encoding.encoder import Encoder
from distimvh.errors import InputError
from distimvh.hashers.imh.anchors import random_anchors
from distimvh.hashers.linalg import gram, root_mean_square, row_blocks, squared_distances, squared_norms, unit_rows
from distimvh.limits import MAX_LINEAR_DIM

_ANCHORS, _TRIAL_ANCHORS = 1500, 750
_WIDTHS = (2.0, 1.0, 4.0)  # γ times the mean squared distance.
_RIDGES = (0.3, 0.1, 1.0, 3.0)
_VALIDATION_ROWS = 8000
_JITTER = 1e-3  # Keeps the weights small enough for float32 when anchors nearly coincide.
# NumPy and SciPy each bring a BLAS whose idle threads spin, so calling them by turns is slower on two threads than one.
_THREADS = ThreadpoolController()


class Regression:
    """Centred features F and the factor of FᵀF + penalty, so that each new target costs one product and a solve."""

    def __init__(self, F: np.ndarray, penalty: np.ndarray) -> None:
        self.offset = F.mean(axis=0, dtype=np.float64).astype(np.float32)
        F -= self.offset
        self.F, self._gram, self._penalty = F, np.zeros(penalty.shape), penalty
        for rows in row_blocks(*F.shape):  # Kernel features are too nearly dependent for float32 products.
            block = F[rows].astype(np.float64)
            self._gram += block.T @ block

    def factorise(self, ridge: float) -> "Regression":
        system = self._gram + ridge * self._penalty
        with _THREADS.limit(limits=1, user_api="blas"):
            self._factor = linalg.cho_factor(system.T, overwrite_a=True, check_finite=False)
        return self

    def solve(self, targets: np.ndarray) -> np.ndarray:
        products = gram(self.F, targets)
        with _THREADS.limit(limits=1, user_api="blas"):
            return linalg.cho_solve(self._factor, products, check_finite=False).astype(np.float32)


@dataclass(frozen=True)
class Features:
    """The prepared rows themselves or, with anchors, exp(−γd²) to each."""

    mean: np.ndarray
    root: bool
    scale: float
    anchors: np.ndarray | None = None
    gamma: float = 0.0

    def of(self, X: np.ndarray) -> np.ndarray:
        """For rows that `prepare` has been through."""
        if self.anchors is None:
            return X.copy()
        F = np.empty((len(X), len(self.anchors)), np.float32)
        for rows in row_blocks(len(X), len(self.anchors)):
            np.exp(np.maximum(-self.gamma * squared_distances(X[rows], self.anchors), -40), out=F[rows])
        return F

    def regression(self, X: np.ndarray) -> Regression:
        """Penalising by the anchors' own kernel is ridge regression on Nyström's whitened features."""
        if self.anchors is None:
            return Regression(self.of(X), np.eye(X.shape[1]))
        return Regression(self.of(X), self.of(self.anchors) + _JITTER * np.eye(len(self.anchors)))

    def encoder(self, W: np.ndarray, offset: np.ndarray) -> Encoder:
        bias = -offset.astype(np.float64) @ W
        if self.anchors is None:
            return Encoder(self.mean, W / self.scale, bias, self.root)
        anchors, gamma = self.anchors * self.scale, self.gamma / self.scale**2
        return Encoder(self.mean, W, bias, self.root, features="rbf", anchors=anchors, gamma=gamma)


def prepare(X: np.ndarray, may_root: bool, unit: bool = False) -> tuple[np.ndarray, Features]:
    """Square roots of non-negative data, which suits counts; then centred, with mean squared length 1.

    With `unit`, the roots are scaled to unit length, as the encoder will scale them.
    """
    root = may_root and bool(X.min() >= 0)
    X = np.sqrt(X) if root else X.copy()
    if root and unit:
        X = unit_rows(X)
    mean = X.mean(axis=0, dtype=np.float64).astype(np.float32)
    X -= mean
    scale = root_mean_square(X)
    X /= scale
    return X, Features(mean, root, scale)


def _candidates(X: np.ndarray, linear: Features, kind: str, m: int, rng: np.random.Generator) -> list[Features]:
    if kind == "linear" and X.shape[1] > MAX_LINEAR_DIM:
        raise InputError(
            f"linear features take at most {MAX_LINEAR_DIM:,} columns, not {X.shape[1]:,}; use kernel ones"
        )
    found = [linear] if kind == "linear" or (kind == "auto" and X.shape[1] <= _ANCHORS) else []
    if kind != "linear":  # Prepared rows lie a mean squared distance of 2 apart.
        anchors = random_anchors(X, m, rng)
        found[:0] = [Features(linear.mean, linear.root, linear.scale, anchors, width / 2) for width in _WIDTHS]
    return found


def choose_features(
    X: np.ndarray, targets: np.ndarray, kind: str, rng: np.random.Generator, unit: bool = False
) -> tuple[Features, Regression]:
    """The features and ridge that best predict `targets` for a held-out quarter of the rows, refitted on all.

    A small split is noisy, so the first candidate stays unless another beats it by two standard errors.
    """
    X, linear = prepare(X, may_root=kind != "linear", unit=unit)
    order = rng.permutation(len(X))[:_VALIDATION_ROWS]
    held, used = np.split(order, [len(order) // 4])
    errors = []
    for features in _candidates(X[used], linear, kind, _TRIAL_ANCHORS, rng):
        regression = features.regression(X[used])
        F = features.of(X[held]) - regression.offset
        errors += [squared_norms(F @ regression.factorise(r).solve(targets[used]) - targets[held]) for r in _RIDGES]
    gains = errors[0] - np.array(errors)
    number, ridge = divmod(int(np.argmax(gains.sum(axis=1) - 2 * np.linalg.norm(gains, axis=1))), len(_RIDGES))
    best = _candidates(X, linear, kind, _ANCHORS, rng)[number]
    return best, best.regression(X).factorise(_RIDGES[ridge])
