"""Ridge regression on a view's features, in the axes where every ridge costs only a division."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from distimvh.encoding.encoder import Encoder
from distimvh.hashers.imvh.features import Features
from distimvh.hashers.linalg import row_blocks


@dataclass(frozen=True)
class Spectrum:
    """Axes in which the centred features of some points are uncorrelated, and the penalty is the identity.

    `variances` are the sums of squares along them, largest first.
    """

    features: Features
    offset: np.ndarray
    axes: np.ndarray
    variances: np.ndarray

    @classmethod
    def of(cls, features: Features, points: np.ndarray) -> "Spectrum":
        width = points.shape[1] if features.anchors is None else len(features.anchors)
        sums, scatter = np.zeros(width), np.zeros((width, width))
        for rows in row_blocks(len(points), width):  # Kernel features are too nearly dependent for float32 products.
            block = features.of(points[rows]).astype(np.float64)
            sums += block.sum(axis=0)
            scatter += block.T @ block
        scatter -= np.outer(sums, sums / len(points))
        whitener = _inverse_root(features.penalty())
        if whitener is not None:
            scatter = whitener.T @ scatter @ whitener
        variances, axes = linalg.eigh(scatter.astype(np.float32), driver="evd", check_finite=False)
        if whitener is not None:
            axes = whitener.astype(np.float32) @ axes
        offset = (sums / len(points)).astype(np.float32)
        return cls(features, offset, np.ascontiguousarray(axes[:, ::-1]), np.maximum(variances[::-1], 0))

    def leading(self, k: int) -> "Spectrum":
        return replace(self, axes=np.ascontiguousarray(self.axes[:, :k]), variances=self.variances[:k])

    def centred(self, points: np.ndarray) -> np.ndarray:
        F = self.features.of(points)
        F -= self.offset
        return F

    def rotated(self, points: np.ndarray) -> np.ndarray:
        return self.centred(points) @ self.axes

    def products(self, points: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """`rotated(points).T @ targets`, without holding every row's features."""
        blocks = row_blocks(len(points), len(self.offset))
        raw = sum(self.centred(points[rows]).T @ targets[rows].astype(np.float64) for rows in blocks)
        return (self.axes.T @ raw).astype(np.float32)

    def encoder(self, W: np.ndarray, bias: np.ndarray | float = 0.0) -> Encoder:
        """From a row as it is given to its rotated features times W, plus the bias."""
        weights = self.axes @ W.astype(np.float64)
        return self.features.encoder(weights, bias - self.offset @ weights)


class Ridge:
    """The regression of `targets` on the points that a spectrum was made from, judged on `rows` of them."""

    def __init__(self, spectrum: Spectrum, points: np.ndarray, targets: np.ndarray, rows: np.ndarray) -> None:
        self.spectrum, self.mean = spectrum, targets.mean(axis=0)
        self._products, self._n_rows = spectrum.products(points, targets), len(points)
        self._rotated, self._targets = spectrum.rotated(points[rows]), targets[rows]

    def weights(self, ridge: float) -> np.ndarray:
        return self._products / (self.spectrum.variances + np.float32(ridge))[:, None]

    def left_out(self, ridge: float) -> np.ndarray:
        """Each judged row's prediction by the fit to all the other rows: (ŷ − hy) / (1 − h), with h its leverage."""
        leverage = np.square(self._rotated) @ (1 / (self.spectrum.variances + np.float32(ridge))) + 1 / self._n_rows
        leverage = np.minimum(leverage, 0.999)[:, None]
        return (self._rotated @ self.weights(ridge) + self.mean - leverage * self._targets) / (1 - leverage)


def first_unless_beaten(losses: np.ndarray, margin: float) -> int:
    """Of (candidates, rows) losses, the first candidate, unless another beats it by `margin` standard errors."""
    gains = losses[0] - losses
    return int(np.argmax(gains.mean(axis=1) - margin * gains.std(axis=1) / np.sqrt(losses.shape[1])))


def _inverse_root(penalty: np.ndarray | None) -> np.ndarray | None:
    """T with Tᵀ·penalty·T = I."""
    if penalty is None:
        return None
    return linalg.lapack.dtrtri(linalg.cholesky(penalty, check_finite=False))[0]
