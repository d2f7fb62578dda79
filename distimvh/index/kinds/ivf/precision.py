"""How far the codes' estimates may be off, and which queries' hits they therefore cannot order."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from distimvh.encoding.quantiser import Quantiser
from distimvh.index.candidates import Candidates
from distimvh.index.kinds.searcher import CloseCallTest
from distimvh.kernels.ivf.best import estimates_of
from distimvh.kernels.ivf.close_calls import find_close_calls
from distimvh.kernels.ivf.steps import fill_errors

# By bits per value: the length of a code's error, as a share of its residual's.
_ERRORS = (4.0, 0.8, 0.4, 0.22, 0.125, 0.07, 0.04, 0.022, 0.012)
RIVALS = 4.0  # In standard errors: rows this near to the k-th may be among the true first k.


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
    errors, dim = np.empty(len(nearest), np.float32), 0 if quantiser.is_product else quantiser.dim
    kth, nearest, radii = kth.astype(np.float32), nearest.astype(np.float32), radii.astype(np.float32)
    fill_errors(kth, nearest, radii, code_error(quantiser), dim, errors)
    return errors


def spare_hits(k: int) -> int:
    """How many hits beyond the k-th show whether it lies in a crowd."""
    return max(6, k // 4)


def _close_calls(
    estimates: np.ndarray, offsets: np.ndarray, errors: np.ndarray, k: int, *, is_strict: bool, is_product: bool
) -> np.ndarray:
    """The numbers of the queries that `kernels/ivf/close_calls.py` finds. `estimates` is a new float32 array."""
    numbers, offsets, errors = np.empty(len(errors), np.int64), offsets.astype(np.int64), errors.astype(np.float32)
    return numbers[: find_close_calls(estimates, offsets, errors, k, spare_hits(k), is_strict, is_product, numbers)]


def are_crowded(estimates: np.ndarray, errors: np.ndarray, k: int, *, is_product: bool) -> np.ndarray:
    """Whether each query's k-th estimate lies among near copies: too near to its followers to be so by chance."""
    flat, offsets = estimates.astype(np.float32).ravel(), np.arange(len(estimates) + 1) * estimates.shape[1]
    is_crowded = np.zeros(len(estimates), bool)
    is_crowded[_close_calls(flat, offsets, errors, k, is_strict=False, is_product=is_product)] = True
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
        if found.errors is None:
            return np.empty(0, np.int64)
        estimates, offsets, errors = estimates_of(found.scores), found.offsets, found.errors
        return _close_calls(estimates, offsets, errors, self.k, is_strict=self.is_strict, is_product=self.is_product)

    def rivals(self, found: Candidates) -> np.ndarray:
        assert found.errors is not None
        estimates = estimates_of(found.scores)
        kth = estimates[found.offsets[:-1] + np.minimum(found.counts, self.k) - 1]
        return estimates <= np.repeat(kth + RIVALS * found.errors, found.counts)
