"""Counting rows by Hamming distance and relevance, from which every ranking score follows."""

import numpy as np

from distimvh.kernels import simd
from distimvh.kernels.hamming.tiles import TILE, arrange, block_scratch, query_words, tile_distances
from distimvh.kernels.jit import aligned_zeros, frozen, kernel


@kernel
def _count(
    codes: np.ndarray,
    groups: np.ndarray,
    queries: np.ndarray,
    relevant: np.ndarray,
    block: np.ndarray,
    distances: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Add each row to the `counts` that `count_by_distance` defines. `block` and `distances` are scratch."""
    for start in range(0, len(codes), len(block) * TILE):
        n = min(len(block) * TILE, len(codes) - start)
        arrange(codes, start, n, block)
        for query in range(len(queries)):
            for first in range(0, n, TILE):
                simd.store(distances, 0, tile_distances(block, first // TILE, queries, query, block.shape[1]))
                for lane in range(min(TILE, n - first)):
                    counts[query, distances[lane], relevant[query, groups[np.uint64(start + first + lane)]]] += 1


def count_by_distance(
    codes: np.ndarray, groups: np.ndarray, query_codes: np.ndarray, relevant: np.ndarray
) -> np.ndarray:
    """counts[query, distance, r]: how many rows lie there with `relevant[query, groups[row]] == r`."""
    assert codes.shape[1] == query_codes.shape[1] and len(groups) == len(codes) and len(relevant) == len(query_codes)
    assert not len(groups) or 0 <= groups.min() <= groups.max() < relevant.shape[1]
    queries = query_words(query_codes)
    counts = np.zeros((len(queries), 8 * codes.shape[1] + 1, 2), np.int64)
    table = frozen(frozen(relevant, np.bool_).view(np.uint8), np.uint8)
    scratch = block_scratch(queries.shape[1]), aligned_zeros((TILE,), np.uint64)
    _count(frozen(codes, np.uint8), frozen(groups, np.uint32), queries, table, *scratch, counts)
    return counts
