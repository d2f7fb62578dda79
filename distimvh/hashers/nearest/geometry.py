"""The first step of training: the frame of the rows, their outliers, and the points that k-means will cluster."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from distimvh.encoding.leading_quantiser import N_ROUNDS
from distimvh.encoding.quantiser import guide_rows
from distimvh.hashers.nearest.axes import choose_axes, could_lead
from distimvh.kernels.ivf.rotate import make_frame, n_rounds, rotate
from distimvh.kernels.jit import aligned_zeros

LOCATING_ROWS = 1000
_ROTATED_AT_ONCE = 256
_OUTLIER_FROM = 8  # Times the length that 9 rows in 10 stay within.
_SHARE_TOO_LONG = 0.001


class Rotated(NamedTuple):
    """Padded rows in the frame, and their scaled lengths before centring."""

    rows: np.ndarray
    lengths: np.ndarray

    def only(self, mask: np.ndarray) -> "Rotated":
        return self if mask.all() else Rotated(self.rows[mask], self.lengths[mask])


@dataclass(frozen=True, eq=False)
class Geometry:
    """All of a quantiser that does not depend on its centroids. The fields are those of `Quantiser`, but one.

    Training leaves out a row whose squared length in the frame is past `outlier_from`.
    """

    metric: str
    n_bits: int
    scale: float
    mean: np.ndarray
    signs: np.ndarray
    outlier_from: float = np.inf
    longest: float = np.inf
    axes: np.ndarray | None = None

    def rotated(self, X: np.ndarray, order: np.ndarray) -> Rotated:
        """The rows of `X` with the numbers `order`, in the frame, less any that training leaves out."""
        frame = make_frame(self.metric == "cosine", self.scale, self.mean, self.signs)
        rows, lengths = aligned_zeros((len(order), frame.mean.size), np.float32), np.empty(len(order))
        for start in range(0, len(order), _ROTATED_AT_ONCE):
            span = slice(start, start + _ROTATED_AT_ONCE)
            _, rows[span], lengths[span] = rotate(frame, X[order[span]])
        lengths *= float(frame.scale)
        return Rotated(rows, lengths).only((_squares(rows) <= self.outlier_from) & (lengths <= self.longest))

    def points(self, sample: Rotated) -> np.ndarray:
        """What k-means clusters: guides for the inner product, or else the rows, on their leading axes if any."""
        if self.metric == "ip":
            return guide_rows(*sample)
        if self.axes is None:
            return sample.rows
        projected = aligned_zeros((len(sample.rows), self.axes.shape[1]), np.float32)
        return np.matmul(sample.rows[:, : len(self.axes)], self.axes, out=projected)


def choose_geometry(
    X: np.ndarray, metric: str, n_bits: int | None, n_corpus: int, n_axes: int | None, rng: np.random.Generator
) -> tuple[Geometry, Rotated]:
    """Return the geometry that suits a sample of a corpus, and the sample's usual rows in random order."""
    dim = X.shape[1]
    scale, mean = _locate(X[rng.permutation(len(X))[:LOCATING_ROWS]], metric)
    signs = rng.choice(np.array([-1, 1], np.int8), (n_rounds(dim), dim))
    plain, order = Geometry(metric, n_bits or 8 * dim, scale, mean, signs), rng.permutation(len(X))
    may_lead = metric != "ip" and n_bits is None  # Bits that were asked for are a limit on the size.
    if may_lead and could_lead(dim, n_corpus, len(X), n_axes):
        geometry, sample = _without_outliers(replace(plain, signs=signs[:N_ROUNDS]), X, order)
        if (axes := choose_axes(sample.rows[:, :dim], n_corpus, rng, n_axes)) is not None:
            return replace(geometry, axes=axes), sample
        del sample
    geometry, sample = _without_outliers(plain, X, order)
    if metric != "ip":
        return geometry, sample
    longest = 1.05 * float(np.quantile(sample.lengths, 1 - _SHARE_TOO_LONG))
    return replace(geometry, longest=longest), sample.only(sample.lengths <= longest)


def _without_outliers(geometry: Geometry, X: np.ndarray, order: np.ndarray) -> tuple[Geometry, Rotated]:
    sample = geometry.rotated(X, order)
    squares = _squares(sample.rows)
    limit = _outlier_limit(squares)
    return replace(geometry, outlier_from=limit), sample.only(squares <= limit)


def _locate(X: np.ndarray, metric: str) -> tuple[float, np.ndarray]:
    """A power of two that gives centred rows a length near 1, and the scaled centre. Outliers move neither."""
    rows = X.astype(np.float64)
    if metric == "cosine":
        rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)
    centre = np.zeros(X.shape[1]) if metric == "ip" else np.median(rows[:255], axis=0)
    if metric != "ip":
        squares = _squares(rows - centre)
        centre = rows[squares <= _outlier_limit(squares)].mean(axis=0)
    lengths = np.linalg.norm(rows - centre, axis=1)
    floor = 1e-6 * np.linalg.norm(centre)  # Less is only rounding.
    usual = np.median(lengths[lengths > floor]) if (lengths > floor).any() else np.linalg.norm(centre) or 1
    scale = 2.0 ** -np.clip(np.round(np.log2(usual)), -120, 120)
    return float(scale), centre * scale


def _squares(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)


def _outlier_limit(squares: np.ndarray) -> float:
    """The squared length past which a row is an outlier. If most rows are one and the same, none is."""
    limit = _OUTLIER_FROM**2 * np.quantile(squares, 0.9, method="lower")
    return float(limit) if limit > 0 and np.mean(squares > limit) < 0.02 else np.inf
