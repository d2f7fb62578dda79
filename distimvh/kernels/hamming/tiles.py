"""Hamming distances from one query to a tile of rows at once.

A block of codes is arranged word by word, so that one vector holds the same 64 bits of many rows. Counting bits
across rows needs no horizontal sum, and one comparison rejects a whole tile.
"""

from typing import Any

import numpy as np

from distimvh.kernels import simd
from distimvh.kernels.jit import AVX512, aligned_zeros, frozen, step

TILE = 64 if AVX512 else 32
_TILE_BYTES = 8 * TILE
_REGISTER = 16 if AVX512 else 8  # In 32-bit lanes.
AHEAD = 4096  # Bytes between what is being read and what is being prefetched.
BLOCK_WORDS = 2048  # 16 KiB, which stays in L1 while every query of a batch passes over it.


def query_words(codes: np.ndarray) -> np.ndarray:
    """Codes padded with zeros to whole 64-bit words."""
    words = np.zeros((len(codes), -(-codes.shape[1] // 8)), np.uint64)
    words.view(np.uint8)[:, : codes.shape[1]] = codes
    return frozen(words, np.uint64)


def block_scratch(n_words: int) -> np.ndarray:
    """Room for a block of arranged codes: uint64, (tiles, n_words, TILE)."""
    return aligned_zeros((max(1, BLOCK_WORDS // (n_words * TILE)), n_words, TILE), np.uint64)


@step
def code_word(codes: np.ndarray, row: int, word: int) -> np.uint64:
    """One word of a code, padded with zeros."""
    n_bytes = codes.shape[1]
    at, left = row * n_bytes + 8 * word, n_bytes - 8 * word
    if at + 8 <= codes.size:
        value = simd.load_as(codes, at, np.uint64)
        return value if left >= 8 else value & np.uint64((1 << (8 * left)) - 1)
    value = np.uint64(0)
    for byte in range(left):
        value |= np.uint64(codes[row, 8 * word + byte]) << np.uint64(8 * byte)
    return value


@step
def arrange(codes: np.ndarray, start: int, n: int, block: np.ndarray) -> None:
    """Copy `n` rows into `block[tile, word, lane]`. Lanes past the last row keep what they held."""
    n_bytes, n_words = codes.shape[1], block.shape[1]
    for first in range(0, n, TILE):
        at, to = (start + first) * n_bytes, first * n_words
        for line in range(0, TILE * n_bytes, 64):
            simd.prefetch(codes, at + line + AHEAD)
        if start + first + TILE + 8 > len(codes):  # Whole words would be read past the end.
            for lane in range(min(TILE, n - first)):
                for word in range(n_words):
                    simd.store(block, to + word * TILE + lane, code_word(codes, start + first + lane, word))
        elif n_bytes == 8:
            simd.store(block, to, simd.load(codes, at, _TILE_BYTES))
        else:
            for word in range(n_words):
                keep = ~np.uint64(0) >> np.uint64(8 * max(0, 8 * word + 8 - n_bytes))
                for lane in range(TILE):
                    value = simd.load_as(codes, at + lane * n_bytes + 8 * word, np.uint64)
                    simd.store(block, to + word * TILE + lane, value & keep)


@step
def tile_distances(block: np.ndarray, tile: int, queries: np.ndarray, query: int, n_words: int) -> Any:
    """popcount(code ⊕ query) for each row of a tile, as one vector."""
    at = tile * n_words * TILE
    distances = simd.popcount(simd.load(block, at, TILE) ^ queries[query, 0])
    for word in range(1, n_words):
        distances += simd.popcount(simd.load(block, at + word * TILE, TILE) ^ queries[query, word])
    return distances


@step
def _any_below(distances: Any, bound: int) -> int:
    """Not zero if any lane is below `bound`."""
    # The upper half of each distance is zero, and 32-bit minima exist on every CPU.
    least = simd.fold_minimum(simd.reinterpret(distances, np.int32), _REGISTER)
    return simd.lanes_below(simd.reinterpret(least, np.int64), bound)


@step
def _next_tile(
    block: np.ndarray,
    tile: int,
    n_tiles: int,
    queries: np.ndarray,
    query: int,
    bound: int,
    out: np.ndarray,
    n_words: int,
) -> int:
    """The loop of `next_tile`, for a given number of words."""
    while tile < n_tiles:
        distances = tile_distances(block, tile, queries, query, n_words)
        if _any_below(distances, bound):
            simd.store(out, 0, distances)
            break
        tile += 1
    return tile


@step
def next_tile(
    block: np.ndarray, tile: int, n_tiles: int, queries: np.ndarray, query: int, bound: int, out: np.ndarray
) -> int:
    """The first tile from `tile` on with a distance below `bound`, or `n_tiles`. Its distances go to `out`."""
    n_words = block.shape[1]
    if n_words == 1:  # A constant count keeps the query in registers.
        return _next_tile(block, tile, n_tiles, queries, query, bound, out, 1)
    if n_words == 2:
        return _next_tile(block, tile, n_tiles, queries, query, bound, out, 2)
    return _next_tile(block, tile, n_tiles, queries, query, bound, out, n_words)
