"""What a view's hash functions are linear in: its prepared rows, or their closeness to anchors."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.utils.extmath import randomized_svd

from distimvh.encoding.encoder import Encoder
from distimvh.hashers.imh.anchors import kmeans_anchors, random_anchors
from distimvh.hashers.linalg import (
    principal_axes,
    root_mean_square,
    row_blocks,
    sample_rows,
    seed_from,
    squared_distances,
    unit_rows,
)

N_ANCHORS, N_TRIAL_ANCHORS = 1536, 512
MOST_LINEAR = 2048  # Wider rows are reduced to their leading axes, since a regression takes a square matrix.
_REDUCED_LINEAR = 1024
_AXIS_ROWS, _KMEANS_ROWS = 8000, 20_000
_JITTER = 1e-3  # Keeps the weights small enough for float32 when anchors nearly coincide.


@dataclass(frozen=True)
class Features:
    """A prepared row times `projection` is its point. The features are that or, with anchors, exp(−γd²) to each."""

    mean: np.ndarray
    root: bool
    unit: bool
    scale: float
    projection: np.ndarray | None = None
    anchors: np.ndarray | None = None
    gamma: float = 0.0

    def points(self, prepared: np.ndarray) -> np.ndarray:
        return prepared if self.projection is None else prepared @ self.projection

    def of(self, points: np.ndarray) -> np.ndarray:
        if self.anchors is None:
            return points.copy()
        F = np.empty((len(points), len(self.anchors)), np.float32)
        for rows in row_blocks(*F.shape):
            np.exp(np.maximum(-self.gamma * squared_distances(points[rows], self.anchors), -40), out=F[rows])
        return F

    def penalty(self) -> np.ndarray | None:
        """The anchors' own kernel. Penalising by it is ridge regression on Nyström's whitened features."""
        return None if self.anchors is None else self.of(self.anchors) + _JITTER * np.eye(len(self.anchors))

    def encoder(self, W: np.ndarray, bias: np.ndarray) -> Encoder:
        """From a row as it is given to its features times W, plus the bias."""
        common = {"mean": self.mean, "bias": bias, "root": self.root, "unit": self.unit}
        if self.anchors is None:
            return Encoder(weights=(W if self.projection is None else self.projection @ W) / self.scale, **common)  # type: ignore[arg-type]
        if self.projection is None:
            common |= {"anchors": self.anchors * self.scale, "gamma": self.gamma / self.scale**2}
        else:
            common |= {"anchors": self.anchors, "gamma": self.gamma, "projection": self.projection / self.scale}
        return Encoder(weights=W, features="rbf", **common)  # type: ignore[arg-type]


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
    return X, Features(mean, root, unit, scale)


def linear(plain: Features, prepared: np.ndarray, rng: np.random.Generator) -> Features:
    """The prepared rows themselves or, if they are very wide, their leading principal components."""
    if prepared.shape[1] <= MOST_LINEAR:
        return plain
    some = prepared[sample_rows(len(prepared), _AXIS_ROWS, rng)]
    axes = randomized_svd(some, min(_REDUCED_LINEAR, len(some)), n_iter=1, random_state=seed_from(rng))[2]
    return replace(plain, projection=np.ascontiguousarray(axes.T))


def leading_axes(prepared: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """At most k principal axes, scaled so that the rows keep a mean squared length of 1 along them."""
    some = prepared[sample_rows(len(prepared), _AXIS_ROWS, rng)]
    axes = principal_axes(some, k, rng)
    return axes / np.float32(root_mean_square(some @ axes))


def anchors_among(points: np.ndarray, m: int, rng: np.random.Generator) -> np.ndarray:
    """Up to m k-means centres, or rows where there are too few to cluster."""
    if len(points) < 2 * m:
        return random_anchors(points, m, rng)
    return kmeans_anchors(points[sample_rows(len(points), _KMEANS_ROWS, rng)], m, rng)
