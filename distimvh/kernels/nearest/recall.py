"""Counting the true neighbours that each rule would find."""

import numpy as np

from distimvh.kernels.jit import frozen, kernel


@kernel
def _count(
    needs: np.ndarray, true_ranks: np.ndarray, alphas: np.ndarray, k: int, depths: np.ndarray, found: np.ndarray
) -> None:
    for query in range(len(needs)):
        stop = needs.shape[1]
        while true_ranks[query, stop - 1] >= k:
            stop -= 1
        for column in range(len(alphas)):
            n_before = 0
            for candidate in range(stop):
                is_seen = needs[query, candidate] <= alphas[column]
                counts = is_seen & (true_ranks[query, candidate] < k)
                if n_before < k:
                    found[0, column] += counts
                elif counts:
                    row = 1
                    while row < len(depths) - 1 and n_before >= depths[row] * k:
                        row += 1
                    found[row, column] += 1
                n_before += is_seen


def count_found(
    needs: np.ndarray, true_ranks: np.ndarray, alphas: np.ndarray, k: int, depths: np.ndarray
) -> np.ndarray:
    """[depth, α]: the true top k among the first depth·k candidates whose need is within α. The last depth takes all.

    `needs` and `true_ranks` are [query, candidate], in the order of the estimates.
    """
    found = np.zeros((len(depths), len(alphas)), np.int64)
    arrays = frozen(needs, np.float32), frozen(true_ranks, np.int64), frozen(alphas, np.float32)
    _count(*arrays, k, frozen(depths, np.int64), found)
    return found.cumsum(axis=0)
