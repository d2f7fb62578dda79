"""Cutting up a batch's candidates, of which query i has those from `offsets[i]` to `offsets[i + 1]`."""

import numpy as np

from distimvh.kernels.hamming.topk import NO_HIT, ROW_BITS, ROW_MASK
from distimvh.kernels.jit import kernel


@kernel
def split_keys(keys: np.ndarray, width: int, scores: np.ndarray, offsets: np.ndarray) -> int:
    """Turn `width` keys a query into rows, in place, and scores. Leaves out NO_HIT, and counts the rest."""
    n = offsets[0] = 0
    for query in range(len(offsets) - 1):
        for at in range(np.uint64(query * width), np.uint64((query + 1) * width)):
            key = keys[at]
            keys[np.uint64(n)], scores[np.uint64(n)] = key & ROW_MASK, key >> ROW_BITS
            n += key != NO_HIT
        offsets[query + 1] = n
    return n


@kernel
def least_count(offsets: np.ndarray, limit: int) -> int:
    """The fewest candidates that a query has, or `limit` if that is less."""
    for query in range(len(offsets) - 1):
        limit = min(limit, offsets[query + 1] - offsets[query])
    return limit


@kernel
def find_first(offsets: np.ndarray, k: int, positions: np.ndarray, new_offsets: np.ndarray) -> int:
    """Fill in the positions of at most the first k candidates of each query, and their offsets. Counts them."""
    n = new_offsets[0] = 0
    for query in range(len(offsets) - 1):
        for at in range(offsets[query], min(offsets[query] + k, offsets[query + 1])):
            positions[n] = at
            n += 1
        new_offsets[query + 1] = n
    return n
