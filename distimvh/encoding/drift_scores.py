"""Drift scores: how badly an encoder fits a row, by four measures that need only the encoder. Larger is worse.

    spread     The squared distance from the encoder's mean.
    loss       The squared distance from the nearest anchor or centroid. For an encoder with neither: the share of
               `spread` that the encoder's first linear map does not see.
    shrinkage  `spread` over the row's own squared length. Rows that have shrunk towards zero all get one code.
    blur       For a linear encoder: the squared sine of the angle between the row's real values and their signs.

A measure that does not apply is zero. No measure means much alone, so each is compared with a limit from known rows.
"""

from math import sqrt

import numpy as np

from distimvh.encoding.encoder import Encoder
from distimvh.encoding.quantiser import Quantiser
from distimvh.kernels.hamming.topk import ROW_BITS
from distimvh.kernels.ivf.best import estimates_of
from distimvh.kernels.ivf.rotate import rotate

N_MEASURES = 4
N_COLUMNS = N_MEASURES + 1  # The last is `loss` without the row's nearest anchor.
FEWEST_ROWS = 30  # The fewest rows whose scores give limits.
_QUANTILE = 0.9
_LEAST_RISE = 1.1  # Over the median. In many dimensions all rows fit nearly alike, and a slight change passes them all.
_LEAST_SHARE = 0.01  # A smaller share of a row's spread is of no account.
_DISTANCES_AT_ONCE = 1 << 22
_NO_LIMIT = float(np.finfo(np.float32).max)


def _squares(matrix: np.ndarray) -> np.ndarray:
    return np.vecdot(matrix, matrix)


def _times(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """`rows @ matrix`, on one thread. A matrix product would wake BLAS's threads, which then spin beside ours."""
    return np.vecdot(rows[:, None], np.ascontiguousarray(matrix.T))


class DriftScorer:
    """Gives the drift scores of rows under one encoder."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._anchors = None if encoder.features == "cosine" else encoder.anchors  # Cosine anchors are frequencies.
        self._span = _span_of(encoder) if self._anchors is None else None
        self.nbytes = sum(array.nbytes for array in vars(encoder).values() if isinstance(array, np.ndarray))

    def score(self, rows: np.ndarray) -> np.ndarray:
        """Return the drift scores of `rows`: float32, (n, N_COLUMNS)."""
        with np.errstate(all="ignore"):
            prepared = self._prepared(np.ascontiguousarray(rows, np.float32))
            centred = prepared - self._encoder.mean
            spread = _squares(centred)
            loss, second_loss = self._losses(centred, spread)
            columns = [spread, loss, spread / _squares(prepared), self._blur(centred), second_loss]
            return np.nan_to_num(np.stack(columns, axis=1, dtype=np.float32)).clip(0)

    def limits(self, scores: np.ndarray, n_rows: int) -> tuple[float, ...]:
        """Return a limit for each measure, which at most about a tenth of fresh rows would exceed.

        `scores` are of at least FEWEST_ROWS out of `n_rows` rows, on which the encoder may have been trained.
        """
        level = _QUANTILE + sqrt(_QUANTILE * (1 - _QUANTILE) / len(scores))
        median, high = np.quantile(scores.astype(np.float64), [0.5, level], axis=0)
        spread, loss, shrinkage, blur, second_loss = np.maximum(high, _LEAST_RISE * median).tolist()
        if self._anchors is not None:
            # A row has drawn its nearest anchor towards itself, but not the next.
            loss = min(_for_fresh_rows(loss, len(self._anchors), n_rows), second_loss)
            loss = max(loss, _LEAST_SHARE**2 * spread)
        elif self._span is not None:
            dim, n_axes = self._span.shape
            loss *= 1 + n_axes / sqrt(dim * n_rows)  # Among axes of equal worth, training picks the lucky ones.
            loss = _for_fresh_rows(max(loss, _LEAST_SHARE), n_axes, n_rows)
        blur *= 1 + sqrt(self._encoder.n_bits / n_rows)  # Training also picks a lucky rotation.
        blur = _for_fresh_rows(max(blur, _LEAST_SHARE), self._encoder.n_bits, n_rows)
        return _for_fresh_rows(spread, 1, n_rows), loss, _for_fresh_rows(shrinkage, 1, n_rows), blur

    def _prepared(self, rows: np.ndarray) -> np.ndarray:
        if self._encoder.root:
            rows = np.sign(rows) * np.sqrt(np.abs(rows))
        if self._encoder.unit:
            lengths = np.sqrt(_squares(rows))[:, None]
            rows = rows / np.where(lengths > 0, lengths, 1)
        return rows

    def _projected(self, centred: np.ndarray) -> np.ndarray:
        return centred if self._encoder.projection is None else _times(centred, self._encoder.projection)

    def _losses(self, centred: np.ndarray, spread: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's `loss`, and its `loss` without its nearest anchor."""
        if self._anchors is not None:
            return _two_nearest(self._projected(centred), self._anchors)
        loss = np.zeros_like(spread) if self._span is None else 1 - _squares(_times(centred, self._span)) / spread
        return loss, loss

    def _blur(self, centred: np.ndarray) -> np.ndarray:
        encoder = self._encoder
        if encoder.anchors is not None or encoder.class_weights is not None:
            return np.zeros(len(centred), np.float32)
        values = _times(self._projected(centred), encoder.weights)
        if encoder.bias is not None:
            values += encoder.bias
        return 1 - np.abs(values).sum(axis=1) ** 2 / (encoder.n_bits * _squares(values))


class _ResidualScorer(DriftScorer):
    """Gives drift scores for `nearest`: `loss` is the squared residual, and `shrinkage` and `blur` are zero."""

    def __init__(self, quantiser: Quantiser) -> None:
        self._quantiser, self._encoder, self._anchors = quantiser, quantiser, quantiser.anchors  # type: ignore[assignment]
        self.nbytes = 0

    def score(self, rows: np.ndarray) -> np.ndarray:
        _, rotated, lengths = rotate(self._quantiser.frame, rows)
        points, anchors = self._quantiser.points_and_anchors(rotated, lengths)
        spreads = _squares(points if self._quantiser.is_product else rotated)
        losses, zeros = estimates_of(anchors.best_keys(points, 2) >> ROW_BITS), np.zeros(len(rows), np.float32)
        return np.nan_to_num(np.column_stack([spreads, losses[:, 0], zeros, zeros, losses[:, 1]])).clip(0)


def make_scorer(encoder: Encoder | Quantiser) -> DriftScorer:
    return _ResidualScorer(encoder) if isinstance(encoder, Quantiser) else DriftScorer(encoder)


def _span_of(encoder: Encoder) -> np.ndarray | None:
    """Orthonormal columns that span what the first linear map sees. None if that is everything."""
    anchors = None if encoder.anchors is None else encoder.anchors.T
    maps = encoder.projection, anchors, encoder.class_weights, encoder.weights
    first = next(matrix for matrix in maps if matrix is not None)
    return np.linalg.qr(first)[0] if first.shape[1] < encoder.dim else None


def _two_nearest(points: np.ndarray, anchors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's squared distances from its nearest anchor and from the next, which is infinite if there is none."""
    lengths, nearest, second = _squares(anchors), [], []
    for group in np.array_split(points, 1 + len(points) * len(anchors) // _DISTANCES_AT_ONCE):
        distances = _times(-2 * group, anchors.T) + lengths
        best = np.arange(len(group)), distances.argmin(axis=1)
        nearest.append(distances[best])
        distances[best] = np.inf
        second.append(distances.min(axis=1))
    own = _squares(points)
    return own + np.concatenate(nearest), own + np.concatenate(second)


def _for_fresh_rows(limit: float, n_learned: int, n_rows: int) -> float:
    """Widen a limit that was measured on training rows, so that it holds for fresh rows.

    Fitting `n_learned` vectors lowers the training rows' error by a share of about `n_learned / n_rows`, and raises the
    error of other rows by as much. Training also chooses which rows each vector serves, so the share is doubled.
    """
    share = 2 * n_learned / n_rows
    return min(limit * (1 + share) / (1 - share), _NO_LIMIT) if share < 0.5 else _NO_LIMIT
