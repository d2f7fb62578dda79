"""Telling that training has gone wrong, from its rows and from their codes."""

import warnings

import numpy as np

from distimvh.encoding.encoder import Encoder
from distimvh.errors import DistimvhWarning
from distimvh.sources.memory import ArraySource
from distimvh.sources.tables.labels import Labels

_JUDGED_ROWS = 2000
_FAR = 10  # An outlier is this many times as long as three quarters of the rows.
_LOPSIDED = 0.35  # The mean gap between a bit's shares of ones and of zeros.
_LEAST_SQUARABLE = 1e-18  # The square of anything smaller is at the end of float32's range.
_LEAST_NORMAL = float(np.finfo(np.float32).tiny)


def warn_if_spoiled(encoder: Encoder, X: np.ndarray, labels: Labels | None, of: str) -> None:
    """Warn of the likeliest cause, if the encoder has not learnt from the rows `X`. `of` names their view."""
    lengths = np.sqrt(np.einsum("ij,ij->i", X, X, dtype=np.float64))
    cause = _outliers(encoder, X, lengths, of) or _underflow(encoder, lengths, of)
    if problem := cause or _collapse(encoder, X, labels, of):
        warnings.warn(problem, DistimvhWarning, stacklevel=4)


def _outliers(encoder: Encoder, X: np.ndarray, lengths: np.ndarray, of: str) -> str | None:
    """A few huge rows pull the mean, or stretch a range, until most bits are the same for all the other rows."""
    if encoder.unit or not lengths.any():
        return None
    usual = np.quantile(lengths[lengths > 0], 0.75, method="lower")
    far = lengths > _FAR * usual
    if not far.any():
        return None
    others = np.flatnonzero(~far & (lengths > 0))
    ones = (encoder.embed(ArraySource(X[_thinned(others)], "X")) > 0).mean(axis=0)
    is_lopsided = np.abs(2 * ones - 1).mean() > _LOPSIDED
    if not is_lopsided and lengths[far].sum() < _FAR * lengths[others].sum():
        return None
    return (
        f"outliers have spoiled training: {far.sum():,} of the {len(lengths):,} training rows{of} have lengths up to "
        f"{lengths.max():.3g}, where most are within {usual:.3g}; remove or clip them or, if only direction matters, "
        "pass --metric cosine"
    )


def _underflow(encoder: Encoder, lengths: np.ndarray, of: str) -> str | None:
    """Distances to anchors are squared in float32. Linear methods rescale, and need only the values themselves."""
    if not lengths.any():
        return (
            f"the codes{of} collapse into about 1 bucket, since every training row is zero in float32; check the "
            "vectors and, if they are tiny, scale them nearer to 1"
        )
    usual = np.median(lengths[lengths > 0])
    if usual >= (_LEAST_NORMAL if encoder.anchors is None or encoder.root else _LEAST_SQUARABLE):
        return None
    return (
        f"underflow has spoiled training: the rows{of} have lengths of about {usual:.3g}, too small for float32 "
        "arithmetic; scale the vectors and the queries nearer to 1"
    )


def _collapse(encoder: Encoder, X: np.ndarray, labels: Labels | None, of: str) -> str | None:
    if not encoder.codes_compare:
        return None
    sample = _thinned(X)
    buckets = _effective_number(encoder.encode(ArraySource(sample, "X")))
    expected = min(4, 2 ** min(encoder.n_bits, 8) / 3, len(sample) / 8)
    if labels is not None:
        expected = min(expected, 0.6 * _effective_number(labels.distinct()[0]))
    if buckets >= expected:
        return None
    return (
        f"the codes{of} collapse into about {buckets:.0f} buckets, so most rows will tie; check for duplicate or "
        "constant rows, or try more bits or another method"
    )


def _thinned(rows: np.ndarray) -> np.ndarray:
    return rows[:: -(-len(rows) // _JUDGED_ROWS)]


def _effective_number(groups: np.ndarray) -> float:
    """exp(entropy): as many equal groups would be as diverse."""
    shares = np.unique(groups, return_counts=True, axis=0)[1] / len(groups)
    return float(np.exp(-shares @ np.log(shares)))
