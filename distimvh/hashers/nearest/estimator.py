"""The method for true neighbours."""

from typing import Any, Self

import numpy as np

from distimvh.encoding.centroids import Parents, rounded
from distimvh.encoding.leading_quantiser import N_ROUNDS, LeadingQuantiser
from distimvh.encoding.model import ONLY_VIEW, ONLY_WITHIN_CELLS, Model
from distimvh.encoding.quantiser import Quantiser, guide_rows
from distimvh.errors import InputError
from distimvh.hashers.base import SingleViewHasher
from distimvh.hashers.nearest.axes import choose_axes, could_lead
from distimvh.hashers.nearest.kmeans import cell_means, kmeans
from distimvh.kernels.ivf.rotate import Frame, make_frame, n_rounds, rotate
from distimvh.kernels.jit import aligned_zeros
from distimvh.limits import MAX_ANCHORS, MAX_NEAREST_DIM, MAX_READ_MAGNITUDE, whole_number
from distimvh.runners import Runner, ThreadRunner
from distimvh.sources.base import Source
from distimvh.sources.memory import ArraySource
from distimvh.sources.tables.labels import Labels

_ROWS_PER_ANCHOR, _LEAST_ROWS_PER_ANCHOR = 64, 12
_SAMPLE_BYTES = 192 << 20  # Past this, the sample grows only to give each centroid its least.
_LOCATING_ROWS = 1000
_ROTATED_AT_ONCE = 256
_OUTLIER_FROM = 8  # Times the length that 9 rows in 10 stay within.
_SHARE_TOO_LONG = 0.001


def _default_anchors(n_rows: int) -> int:
    return max(1, min(round(max(2 * n_rows**0.5, n_rows**0.75 / 16)), n_rows // 32, MAX_ANCHORS - 1))


class Nearest(SingleViewHasher):
    """`nearest`: a row's list is its nearest centroid, and its code is its residual from that, to a few bits per value.

    The codes mean something only with their lists, so they are searched through an `Index`.

    Parameters
    ----------
    n_bits : int, optional
        For the whole row. The default is also the most: 8 per dimension.
    n_anchors : int, optional
        The number of inverted lists. For n rows the default is 2·√n, or n^¾ / 16 if that is more.
    """

    _method = "nearest"
    _metrics_of_its_own = ("cosine", "ip")
    _corpus_rows = 0
    _n_axes: int | None = None  # In place of the number that the data suggests.

    def __init__(self, n_bits: Any = None, *, n_anchors: int | None = None, random_state: Any = None) -> None:
        super().__init__(n_bits, random_state=random_state)
        self.n_anchors = n_anchors

    def _default_bits(self, dim: int) -> int:
        return 8 * dim if self.n_bits is None else self.n_bits

    def _check_bits(self, dim: int) -> None:
        if dim > MAX_NEAREST_DIM:
            raise InputError(f"nearest takes up to {MAX_NEAREST_DIM:,} columns, not {dim:,}; reduce them, or use itq")
        whole_number(
            f"the number of bits, which is at most 8 for each of {dim:,} columns,", self._default_bits(dim), 1, 8 * dim
        )

    def _anchors_for(self, n_rows: int) -> int:
        if self.n_anchors is None:
            return _default_anchors(n_rows)
        return whole_number("n_anchors", self.n_anchors, 1, MAX_ANCHORS - 1)

    def _sample_size(self, n_rows: int, dim: int) -> int:
        m = self._anchors_for(n_rows)
        return max(_LOCATING_ROWS, _LEAST_ROWS_PER_ANCHOR * m, min(_ROWS_PER_ANCHOR * m, _SAMPLE_BYTES // (4 * dim)))

    def _working_bytes(self, n_rows: int, dim: int) -> int:
        copies = 5 if self._metric == "ip" else 2.5
        return int(copies * 4 * n_rows * dim)

    def _given_sample(self, size: int, n_rows: int) -> None:
        self._corpus_rows = n_rows

    def _largest_value(self) -> float:
        return MAX_READ_MAGNITUDE

    def score(self, X: Any, y: Any = None) -> float:
        raise InputError(f"mAP needs one Hamming space, but {ONLY_WITHIN_CELLS}; use evaluate or tune")

    def _rows(self, source: Source, rows: np.ndarray | None = None) -> np.ndarray:
        """As they are, since the frame scales them. One row is enough."""
        if rows is None and isinstance(source, ArraySource) and source.is_mapped:
            source.checksum(0, len(source))  # Which checks the values, without a copy.
            return source.array
        return source.take(np.arange(len(source)) if rows is None else rows)

    def _finish(self, encoders: dict[str, Any], views: dict[str, np.ndarray], labels: Labels | None) -> Self:
        """Neither outliers nor tiny values can spoil this training, so there is nothing to warn of."""
        self.model_ = Model({ONLY_VIEW: encoders[ONLY_VIEW]}, self._method, self._plain_params())
        return self

    def _train(self, X: np.ndarray, labels: Labels | None, rng: np.random.Generator) -> Any:
        dim, runner = X.shape[1], ThreadRunner(self._n_threads)
        scale, mean = _locate(X[rng.permutation(len(X))[:_LOCATING_ROWS]], self._metric)
        signs = rng.choice(np.array([-1, 1], np.int8), (n_rounds(dim), dim))
        order, n_corpus = rng.permutation(len(X)), self._corpus_rows or len(X)
        may_lead = self._metric != "ip" and self.n_bits is None  # Bits that were asked for are a limit on the size.
        axes = None
        if may_lead and could_lead(dim, n_corpus, len(X), self._n_axes):
            frame = make_frame(self._metric == "cosine", scale, mean, signs[:N_ROUNDS])
            rows, lengths = _usual_rotated(frame, X, order)
            axes = choose_axes(rows[:, :dim], n_corpus, rng, self._n_axes)
        if axes is not None:
            signs = signs[:N_ROUNDS]
        else:
            rows, lengths = _usual_rotated(make_frame(self._metric == "cosine", scale, mean, signs), X, order)
        m = min(self._anchors_for(n_corpus), len(rows))
        m = m if self.n_anchors else max(1, min(m, len(rows) // 4))
        settings = self._metric, self._default_bits(dim), scale, mean, signs
        if axes is not None:
            return _leading_quantiser(settings, rows, axes, m, rng, runner)
        if self._metric != "ip":
            centres, parents = kmeans(rows, m, rng, runner)
            return Quantiser(*settings, *rounded(centres[:, :dim]), **_fields_of(parents))
        longest = 1.05 * float(np.quantile(lengths, 1 - _SHARE_TOO_LONG))
        rows, directions = rows[lengths <= longest], guide_rows(rows, lengths)[lengths <= longest]
        guides = kmeans(directions, m := min(m, len(rows)), rng, runner)
        centres, radii = _cells_of_guides(rows, guides.assign(directions, runner), m)
        arrays = *rounded(centres[:, :dim]), *rounded(guides.centres), radii
        return Quantiser(*settings, *arrays, longest, **_fields_of(guides.parents))


def _fields_of(parents: Parents | None) -> dict[str, Any]:
    return {"parent_sizes": parents.sizes, "parents_opened": np.array([parents.n_opened])} if parents else {}


def _leading_quantiser(
    settings: tuple[Any, ...], rows: np.ndarray, axes: np.ndarray, m: int, rng: np.random.Generator, runner: Runner
) -> LeadingQuantiser:
    """Cluster the rows on their leading axes. A list's whole centroid takes its other values from its rows' mean."""
    projected = aligned_zeros((len(rows), axes.shape[1]), np.float32)
    np.matmul(rows[:, : len(axes)], axes, out=projected)
    centroids, parents = clustering = kmeans(projected, m, rng, runner)
    means, counts = cell_means(rows, clustering.assign(projected, runner), m)
    means = means[:, : len(axes)] * (counts > 1)[:, None]
    whole = means + (centroids - means @ axes) @ axes.T
    fields: dict[str, Any] = {"axes": axes} | _fields_of(parents)
    fields["leading_anchors"], fields["leading_steps"] = rounded(centroids)
    arguments: tuple[Any, ...] = *settings, *rounded(whole)
    return LeadingQuantiser(*arguments, **fields)


def _locate(X: np.ndarray, metric: str) -> tuple[float, np.ndarray]:
    """A power of two that gives centred rows a length near 1, and the scaled centre. Outliers move neither."""
    rows = X.astype(np.float64)
    if metric == "cosine":
        rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)
    centre = np.zeros(X.shape[1]) if metric == "ip" else np.median(rows[:255], axis=0)
    if metric != "ip":
        centre = rows[_usual(rows - centre)].mean(axis=0)
    lengths = np.linalg.norm(rows - centre, axis=1)
    floor = 1e-6 * np.linalg.norm(centre)  # Less is only rounding.
    usual = np.median(lengths[lengths > floor]) if (lengths > floor).any() else np.linalg.norm(centre) or 1
    scale = 2.0 ** -np.clip(np.round(np.log2(usual)), -120, 120)
    return float(scale), centre * scale


def _usual_rotated(frame: Frame, X: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows that are no outliers, in this order and in the frame; and their scaled lengths."""
    rows, lengths = aligned_zeros((len(X), frame.mean.size), np.float32), np.empty(len(X))
    for start in range(0, len(X), _ROTATED_AT_ONCE):
        span = slice(start, start + _ROTATED_AT_ONCE)
        _, rows[span], lengths[span] = rotate(frame, X[order[span]])
    if len(usual := _usual(rows)) < len(rows):
        rows, lengths = rows[usual], lengths[usual]
    return rows, lengths * float(frame.scale)


def _usual(rows: np.ndarray) -> np.ndarray:
    """The numbers of the rows that are no outliers. If most rows are one and the same, none is."""
    squared = np.einsum("ij,ij->i", rows, rows)
    limit = _OUTLIER_FROM**2 * np.quantile(squared, 0.9, method="lower")
    return np.flatnonzero(squared <= limit) if limit > 0 and np.mean(squared > limit) < 0.02 else np.arange(len(rows))


def _cells_of_guides(rows: np.ndarray, cells: np.ndarray, m: int) -> tuple[np.ndarray, np.ndarray]:
    """The means and radii of m lists, and of a last, empty one. A small list's radius leans on its mean's length."""
    centres, counts = cell_means(rows, cells, m + 1)
    offsets = rows - centres[cells]
    squared = np.bincount(cells, np.einsum("ij,ij->i", offsets, offsets), m + 1)
    own = np.einsum("ij,ij->i", centres, centres)
    usual_share = squared.sum() / max(float(counts @ own), 1e-30)
    return centres, np.sqrt((squared + 2 * usual_share * own) / (counts + 1))
