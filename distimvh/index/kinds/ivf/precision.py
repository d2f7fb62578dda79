"""How far the codes' estimates may be off, and which queries' hits they therefore cannot order."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from distimvh.encoding.quantiser import Quantiser
from distimvh.index.candidates import Candidates
from distimvh.index.kinds.searcher import CloseCallTest
from distimvh.kernels.ivf.best import estimates_of
from distimvh.kernels.ivf.steps import fill_errors
from distimvh.kernels.jit import frozen

# By bits per value: the length of a code's error, as a share of its residual's.
_ERRORS = (4.0, 0.8, 0.4, 0.22, 0.125, 0.07, 0.04, 0.022, 0.012)
# In standard errors. Rows this near may have swapped places; a crowd lies within the second; the third takes in rivals.
_CONTESTED, _CROWDED, RIVALS = 3.0, 1.5, 4.0
_COARSE = 0.05  # An error of this share of the k-th estimate itself marks a query among near copies.


def code_error(quantiser: Quantiser) -> float:
    """The length of a code's error, as a share of its residual's."""
    return _error_at(quantiser.n_bits / quantiser.dim)


@cache
def _error_at(bits: float) -> float:
    return float(np.interp(bits, range(9), _ERRORS)) if bits >= 1 else _ERRORS[1] * (3 / bits) ** 0.5


def usual_code_recall(quantiser: Quantiser) -> float:
    """The recall of the estimates' order on ordinary data, for an index that has not measured its own."""
    return max(0.1, 1 - 0.8 * code_error(quantiser))


def standard_errors(quantiser: Quantiser, kth: np.ndarray, nearest: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """The standard error of each query's estimates near `kth`, given the score and the radius of its nearest list.

    With an empty `kth`, it is about the largest that the error can be.
    """
    errors, arrays = np.empty(len(nearest), np.float32), (frozen(each, np.float32) for each in (kth, nearest, radii))
    fill_errors(*arrays, code_error(quantiser), 0 if quantiser.is_product else quantiser.dim, errors)
    return errors


def spare_hits(k: int) -> int:
    """How many hits beyond the k-th show whether it lies in a crowd."""
    return max(6, k // 4)


def are_contested(estimates: np.ndarray, errors: np.ndarray, k: int) -> np.ndarray:
    """Whether one of each query's first k estimates is near to a later one. Equal estimates are copies, and so ties."""
    last = estimates[:, k - 1]
    above = np.where(estimates[:, k:] > last[:, None], estimates[:, k:], np.inf).min(axis=1)
    below = np.where(estimates[:, :k] < last[:, None], estimates[:, :k], -np.inf).max(axis=1)
    return np.minimum(above - last, estimates[:, k] - below) < _CONTESTED * errors


def are_crowded(estimates: np.ndarray, errors: np.ndarray, k: int, *, is_product: bool) -> np.ndarray:
    """Whether each query's k-th estimate lies among near copies: too near to its followers to be so by chance."""
    spare = estimates[:, k - 1 : k + spare_hits(k)]
    is_crowded = np.zeros(len(estimates), bool)
    if spare.shape[1] > spare_hits(k) and len(tight := np.flatnonzero(spare[:, -1] < spare[:, 0] + _CROWDED * errors)):
        is_crowded[tight] = 2 * np.count_nonzero(np.diff(spare[tight]), axis=1) >= spare_hits(k)
    if not is_product and len(coarse := np.flatnonzero(errors > _COARSE * spare[:, 0])):
        is_crowded[coarse] |= are_contested(estimates[coarse], errors[coarse], k)
    return is_crowded


@dataclass(frozen=True)
class EstimateTest(CloseCallTest):
    """Finds the queries in crowds or, if `is_strict`, every query whose k-th hit is contested.

    Any data has a few contested hits, which cost little recall. So a test is strict only where the calibration has
    found that the codes lose too much.
    """

    is_strict: bool
    is_product: bool

    def close_calls(self, found: Candidates) -> np.ndarray:
        if found.errors is None or not len(has_more := np.flatnonzero(found.counts > self.k)):
            return np.empty(0, np.int64)
        estimates, errors = found.grid(estimates_of(found.scores), np.inf)[has_more], found.errors[has_more]
        if self.is_strict:
            return has_more[are_contested(estimates, errors, self.k)]
        return has_more[are_crowded(estimates, errors, self.k, is_product=self.is_product)]

    def rivals(self, found: Candidates) -> np.ndarray:
        assert found.errors is not None
        estimates = estimates_of(found.scores)
        kth = estimates[found.offsets[:-1] + np.minimum(found.counts, self.k) - 1]
        return estimates <= np.repeat(kth + RIVALS * found.errors, found.counts)
