"""The Hamming scan for so few queries that arranging the codes would cost more than comparing them.

Rows are read where they lie, against the query repeated row by row, and then each row's words are added up.
"""

from typing import Any

import numpy as np

from distimvh.kernels import simd
from distimvh.kernels.hamming.tiles import AHEAD
from distimvh.kernels.hamming.topk import ScanInput, State, offer
from distimvh.kernels.jit import frozen, kernel, step

WIDTHS = (8, 16, 32)  # In bytes.
ROWS = 16
_TWICE, _FOUR_TIMES = 2 * ROWS, 4 * ROWS
_BLOCK_ROWS = 4096  # Which stay in cache for the next query.


def repeated(queries: np.ndarray) -> np.ndarray:
    """Each query's words ROWS times over, to lie against ROWS codes."""
    return frozen(np.tile(queries, ROWS), np.uint64)


@step
def _pair_sums(counts: Any) -> Any:
    """Add neighbouring lanes, which halves the vector."""
    even, odd = simd.unzip(counts)
    return even + odd


@step
def _distances(words: np.ndarray, row: int, patterns: np.ndarray, query: int, n_words: int) -> Any:
    """The Hamming distances from a query to the ROWS rows from `row` on."""
    at, mine = row * n_words, query * n_words * ROWS
    for line in range(0, ROWS * n_words, 8):
        simd.prefetch(words, at + line + AHEAD // 8)
    if n_words == 1:
        return simd.popcount(simd.load(words, at, ROWS) ^ simd.load(patterns, mine, ROWS))
    if n_words == 2:
        return _pair_sums(simd.popcount(simd.load(words, at, _TWICE) ^ simd.load(patterns, mine, _TWICE)))
    counts = simd.popcount(simd.load(words, at, _FOUR_TIMES) ^ simd.load(patterns, mine, _FOUR_TIMES))
    return _pair_sums(_pair_sums(counts))


@step
def _next_rows(
    words: np.ndarray, row: int, stop: int, patterns: np.ndarray, query: int, bound: int, n_words: int
) -> tuple[int, int]:
    """The next ROWS rows that may hold a distance below `bound`, and a mask of which. A short last lot all may."""
    while row + ROWS <= stop:
        lanes = simd.lanes_below(_distances(words, row, patterns, query, n_words), bound)
        if lanes:
            return row, lanes
        row += ROWS
    return row, (1 << max(stop - row, 0)) - 1


@kernel
def scan_in_place(scanned: ScanInput, queries: np.ndarray, state: State, patterns: np.ndarray) -> None:
    """Record each query's hits in `state`. `patterns` is `repeated(queries)`."""
    words, n_words = scanned.codes.view(np.uint64), queries.shape[1]
    for start in range(0, len(words), _BLOCK_ROWS):
        stop = min(start + _BLOCK_ROWS, len(words))
        for query in range(len(queries)):
            first = start
            while first < stop:
                if n_words == 1:  # A constant count keeps the query in registers.
                    first, lanes = _next_rows(words, first, stop, patterns, query, state.bounds[query], 1)
                elif n_words == 2:
                    first, lanes = _next_rows(words, first, stop, patterns, query, state.bounds[query], 2)
                else:
                    first, lanes = _next_rows(words, first, stop, patterns, query, state.bounds[query], 4)
                while lanes:
                    offer(state, queries, query, scanned, first + simd.trailing_zeros(lanes))
                    lanes &= lanes - 1
                first += ROWS
