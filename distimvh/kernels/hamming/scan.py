"""The exact top-k Hamming scan: by tiles or, where that is faster, bit-sliced or in place."""

from typing import Any

import numpy as np

from distimvh.kernels import simd
from distimvh.kernels.groups import Pool
from distimvh.kernels.hamming import in_place, slices
from distimvh.kernels.hamming.tiles import TILE, arrange, block_scratch, next_tile, query_words
from distimvh.kernels.hamming.topk import NO_HIT, GroupState, ScanInput, State, accept, row_number, sort_hits
from distimvh.kernels.jit import VECTOR_POPCOUNT, aligned_zeros, frozen, kernel

IN_PLACE_UP_TO = 4
SLICE_FROM = float("inf") if VECTOR_POPCOUNT else 12  # Queries enough to repay the transposing.


@kernel
def _scan_tiles(
    scanned: ScanInput, queries: np.ndarray, state: State, block: np.ndarray, distances: np.ndarray
) -> None:
    """Record each query's hits in `state`, arranging a block of codes at a time and passing every query over it."""
    for start in range(0, len(scanned.codes), len(block) * TILE):
        n = min(len(block) * TILE, len(scanned.codes) - start)
        n_tiles = (n + TILE - 1) // TILE
        arrange(scanned.codes, start, n, block)
        for query in range(len(queries)):
            tile = 0
            while True:
                tile = next_tile(block, tile, n_tiles, queries, query, state.bounds[query], distances)
                if tile == n_tiles:
                    break
                lanes = simd.lanes_below(simd.load(distances, 0, TILE), state.bounds[query])
                while lanes:
                    lane = simd.trailing_zeros(lanes)
                    lanes &= lanes - 1
                    position = start + tile * TILE + lane
                    row = row_number(scanned, position)
                    if row >= 0 and distances[lane] < state.bounds[query]:
                        accept(state, query, distances[lane], row, position)
                tile += 1


class _Scan:
    """The kernel that suits these queries, with its scratch."""

    def __init__(self, query_codes: np.ndarray) -> None:
        n, self._n_bytes = query_codes.shape
        self._queries = query_words(query_codes)
        self._kernel: Any = _scan_tiles
        self._scratch: tuple[Any, ...]
        if n >= SLICE_FROM and self._n_bytes <= slices.MAX_BYTES:
            self._kernel, passed = slices.scan_slices, aligned_zeros((slices.LANES,), np.uint64)
            self._scratch = slices.make_plan(query_codes), slices.plane_scratch(self._n_bytes), passed
        elif n <= IN_PLACE_UP_TO and self._n_bytes in in_place.WIDTHS:
            self._kernel, self._scratch = in_place.scan_in_place, (in_place.repeated(self._queries),)
        else:
            self._scratch = block_scratch(self._queries.shape[1]), aligned_zeros((TILE,), np.int64)

    def run(self, scanned: ScanInput, state: State | GroupState) -> None:
        assert scanned.codes.shape[1] == self._n_bytes and len(state.bounds) == len(self._queries)
        self._kernel(scanned, self._queries, state, *self._scratch)


class TopK:
    """The k nearest rows of each query, over codes that are fed in ascending row order."""

    def __init__(self, query_codes: np.ndarray, k: int) -> None:
        n, n_bytes = query_codes.shape
        n_distances = 8 * n_bytes + 1
        counters = np.zeros((3, n), np.int64)
        counters[0] = n_distances
        histograms = np.zeros((n, n_distances), np.int32)
        self._state = State(k, counters[0], counters[1], counters[2], histograms, np.empty((n, 3 * k), np.int64))
        self._scan = _Scan(query_codes)

    def feed(self, scanned: ScanInput) -> None:
        if self._state.k:
            self._scan.run(scanned, self._state)

    def finish(self) -> np.ndarray:
        """Sorted keys, (queries, k), ending in NO_HIT where there were fewer than k rows."""
        out = np.full((len(self._state.bounds), self._state.k), NO_HIT)
        sort_hits(self._state, out)
        return out


class TopGroups:
    """Fills a pool with each query's nearest groups, over codes that are fed in ascending row order."""

    def __init__(self, query_codes: np.ndarray, pool: Pool) -> None:
        n, n_bytes = query_codes.shape
        assert n == len(pool.sizes)
        self._scan, self._pool, self._bounds = _Scan(query_codes), pool, np.full(n, 8 * n_bytes + 1)

    def feed(self, scanned: ScanInput, groups: np.ndarray) -> None:
        assert groups.shape == (len(scanned.codes), 2)
        self._scan.run(scanned, GroupState(self._bounds, self._pool, frozen(groups, np.int64)))
