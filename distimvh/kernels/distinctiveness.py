"""The inner loop of IMVH's between-view distinctiveness: a weighted sum of a function of Hamming distance."""

import numpy as np

from distimvh.kernels import simd
from distimvh.kernels.jit import frozen, kernel


@kernel
def _sums(
    own: np.ndarray,
    groups: np.ndarray,
    others: np.ndarray,
    weights: np.ndarray,
    signs: np.ndarray,
    table: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out` with the sums that `weighted_sums` defines."""
    for i in range(len(own)):
        group, total = groups[i], 0.0
        for j in range(len(others)):
            distance = simd.popcount(own[i, 0] ^ others[j, 0])
            for word in range(1, own.shape[1]):
                distance += simd.popcount(own[i, word] ^ others[j, word])
            total += table[distance] * (weights[group, j] * signs[j])
        out[i] = total


def weighted_sums(
    own: np.ndarray, groups: np.ndarray, others: np.ndarray, weights: np.ndarray, signs: np.ndarray, table: np.ndarray
) -> np.ndarray:
    """Σⱼ weights[groups[i], j]·signs[j]·table[hamming(own[i], others[j])], for codes in 64-bit words."""
    assert own.shape[1] == others.shape[1] and weights.shape[1] == len(others) == len(signs)
    assert len(groups) == len(own) and groups.max() < len(weights) and len(table) > 64 * own.shape[1]
    out = np.empty(len(own))
    codes = frozen(own, np.uint64), frozen(groups, np.uint32), frozen(others, np.uint64)
    _sums(*codes, frozen(weights, np.float32), frozen(signs, np.float32), frozen(table, np.float64), out)
    return out
