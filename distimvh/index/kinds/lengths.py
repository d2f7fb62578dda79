"""Checking that a model's codes can serve an index's metric at the lengths that the vectors have.

Among vectors of one length, all three metrics give the same order, and any model trained at that length serves.
Otherwise `cosine` needs a model that ignores length and `l2` a model that heeds it. No Hamming code follows `ip` then,
so rows of unequal lengths are refused for `ip`.

A model does not record the length of its training rows. Its mean and its anchors give evidence of that length, and
vectors that clearly contradict the evidence get a warning.
"""

import warnings
from contextlib import suppress
from math import sqrt

import numpy as np

from distimvh.encoding.encoder import Encoder
from distimvh.errors import DistimvhWarning, InputError
from distimvh.sources.base import Source

_GLIMPSED_ROWS, _GLIMPSED_BLOCKS = 256, 3
_SAME_LENGTH = 1.25  # Lengths within this ratio count as one.
_UNIT_TOLERANCE = 0.02  # Unit vectors that were stored in 8 or 16 bits are about this near to 1.
_MOST_SHRINKAGE = 20  # An anchor is a mean of rows, and so shorter than they are, but not by more than this.
_OFF_CENTRE, _STANDARD_ERRORS = 1.5, 4
# How near to the mean's direction one vector may lie by chance. The mean of signed rows may be mere noise, which points
# along their main axis.
_CHANCE_COSINE, _SIGNED_CHANCE_COSINE = 0.5, 0.8
_BLIND_BY_DESIGN = ("imh", "imh-le", "imh-tsne", "sth")  # These methods ignore length under every metric.
_FOR_IP = "build or retrain with --method nearest or, if the lengths mean nothing, build with --metric cosine"


class LengthWarning(DistimvhWarning):
    """An index's codes cannot serve its metric at the lengths of some rows or queries."""


def glimpse(source: Source) -> np.ndarray:
    """Return a few rows from all over a source, or from only a few blocks if a block is costly to read."""
    rows = np.unique(np.linspace(0, len(source) - 1, min(len(source), _GLIMPSED_ROWS)).astype(np.int64))
    edges = source.edges()
    if not source.is_mapped and len(edges) - 1 > _GLIMPSED_BLOCKS:
        blocks = np.linspace(0, len(edges) - 2, _GLIMPSED_BLOCKS).astype(np.int64)
        size = _GLIMPSED_ROWS // _GLIMPSED_BLOCKS
        rows = np.unique([np.linspace(edges[block], edges[block + 1] - 1, size).astype(np.int64) for block in blocks])
    with suppress(InputError):  # Encoding reports a bad row, and names the first of them.
        return source.take(rows)
    return np.empty((0, source.dim), np.float32)


def _length_range(vectors: np.ndarray) -> tuple[float, float] | None:
    """Return the least and the greatest length, ignoring zero vectors and a twentieth at either end."""
    squares = sorted(filter(None, np.vecdot(vectors, vectors).tolist()))
    if not squares:
        return None
    trimmed = len(squares) // 20
    return sqrt(squares[trimmed]), sqrt(squares[-1 - trimmed])


def common_length(source: Source, expected: float | None, index: str) -> float | None:
    """Return the common length of a source's rows, or None if all rows are zero.

    Refuse rows whose lengths differ from each other or from `expected`.
    """
    vectors = glimpse(source).astype(np.float64)
    if (lengths := _length_range(vectors)) is None:
        return None
    low, high = lengths[0], float(np.linalg.norm(vectors, axis=1).max())  # A few long rows win most products.
    if high > _SAME_LENGTH * low:
        problem = f"lengths from {low:.3g} to {high:.3g}"
    elif expected and (high > _SAME_LENGTH * expected or _SAME_LENGTH * low < expected):
        problem = f"length {high:.3g}, where those of {index} have {expected:.3g}"
    else:
        return sqrt(low * high)
    raise InputError(
        f"{source.name}: its rows have {problem}, but Hamming codes follow ip only among rows of one length, and would "
        f"miss most neighbours; {_FOR_IP}"
    )


def _is_unit(low: float, high: float) -> bool:
    return 1 - _UNIT_TOLERANCE < low <= high < 1 + _UNIT_TOLERANCE


def _trained_lengths(encoder: Encoder) -> tuple[float, float]:
    """Return bounds on the length of the training rows, from the fact that averaging never lengthens."""
    anchors = encoder.anchors if encoder.features in ("nearest", "rbf", "cells") else None
    points = (encoder.mean[None] if anchors is None else encoder.mean + anchors).astype(np.float64)
    if encoder.root:
        points *= np.abs(points)
    least = sqrt(np.vecdot(points, points).mean())
    return least, _MOST_SHRINKAGE * least if anchors is not None and len(anchors) >= 16 else np.inf


def _off_centre(vectors: np.ndarray, encoder: Encoder) -> bool:
    """Return whether `vectors` lie clearly further along the model's mean than its training rows, or less far."""
    if encoder.root:
        vectors = np.sign(vectors) * np.sqrt(np.abs(vectors))
    mean = encoder.mean.astype(np.float64)
    if not (expected := float(np.linalg.norm(mean))):
        return False
    along = vectors @ (mean / expected)
    if len(vectors) < 16:  # So few vectors say nothing of their spread, and may fall short by being untypical.
        cosine = _SIGNED_CHANCE_COSINE if mean.min() < 0 else _CHANCE_COSINE
        chance = max(cosine, _STANDARD_ERRORS / sqrt(vectors.size)) * np.linalg.norm(vectors, axis=1).mean()
        return bool(along.mean() - chance > _OFF_CENTRE * expected)
    margin = _STANDARD_ERRORS * along.std() / sqrt(len(vectors))
    return bool(along.mean() - margin > _OFF_CENTRE * expected or 0 < along.mean() + margin < expected / _OFF_CENTRE)


class LengthWatch:
    """Follows the lengths of one view's vectors, and warns at most once for rows and once for queries.

    `wants_rows` and `wants_queries` say whether further rows or queries could still cause a warning.
    """

    def __init__(self, index: str, metric: str, method: str, encoder: Encoder, ranks_by_l2: bool) -> None:
        self._index, self._metric, self._encoder = index, metric, encoder
        self._needs_unit = metric == "ip" and ranks_by_l2 and not encoder.unit
        self._accepted: tuple[float, float] | None = None  # The range of the lengths that have passed.
        self.wants_queries = metric != "l2" and not encoder.unit
        if metric == "l2":
            self.wants_rows = encoder.unit and method not in _BLIND_BY_DESIGN
        else:
            self.wants_rows = metric == "ip" or not encoder.unit

    def see_rows(self, vectors: np.ndarray) -> None:
        if problem := self._problem(vectors):
            self.wants_rows = False
            self._warn("rows", problem)

    def see_queries(self, vectors: np.ndarray) -> None:
        step = len(vectors) // _GLIMPSED_ROWS + 1
        if problem := self._problem(vectors[::step]):
            self.wants_queries = False
            self._warn("queries", problem)

    def _problem(self, vectors: np.ndarray) -> str | None:
        """Describe what is wrong with the lengths of `vectors`, or return None."""
        vectors = vectors.astype(np.float64)
        if (lengths := _length_range(vectors)) is None:
            return None
        low, high = lengths
        if high > _SAME_LENGTH * low:
            return f"have lengths from {low:.3g} to {high:.3g}"
        if self._accepted:
            shortest, longest = self._accepted
            if high > _SAME_LENGTH * longest or _SAME_LENGTH * low < shortest:
                return f"have length {high:.3g}, where earlier vectors had {longest:.3g}"
            return None
        if not self._encoder.unit and not self._fits_training(vectors, low, high):
            return f"have length {high:.3g}, unlike the rows that the model was trained on"
        if self._needs_unit and not _is_unit(low, high):
            return f"have length {high:.3g}, not 1"
        self._accepted = lengths
        return None

    def _fits_training(self, vectors: np.ndarray, low: float, high: float) -> bool:
        least, most = _trained_lengths(self._encoder)
        if _SAME_LENGTH * high < least or low > most:
            return False
        # Unit queries may lie off the centre only because they are of another distribution than the rows.
        return _is_unit(low, high) or not _off_centre(vectors, self._encoder)

    def _warn(self, what: str, problem: str) -> None:
        if self._metric == "cosine":
            cause = "its model heeds length, which cosine ignores"
            remedy = (
                f"run `distimvh retrain {self._index}`, or build with a model from `distimvh train --metric cosine`"
            )
        elif self._metric == "l2":
            cause = "its model ignores length, which l2 heeds"
            remedy = "build with --metric cosine, or with a model that was trained for l2"
        else:
            cause = "its codes follow ip only among vectors of one length"
            remedy = _FOR_IP if what == "rows" else f"run `distimvh retrain {self._index}`, whose model will scale them"
        warnings.warn(
            f"{self._index}: the {what} {problem}, but {cause}, so searches may miss many neighbours; {remedy}",
            LengthWarning,
            stacklevel=2,
        )
