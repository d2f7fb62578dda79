"""Scanning lists for a batch of queries. Each list is read once, and multiplied by all the queries that probe it.

A probe is one int64: the number of a list, and then that of a query in `QUERY_BITS`. A scan takes them sorted.
"""

from typing import NamedTuple

import numpy as np

from distimvh.kernels import simd
from distimvh.kernels.ivf.best import Best, key_of, offer, prefetch, wants
from distimvh.kernels.ivf.products import PANEL, PANEL_TILES, QUERIES, TILE, multiply
from distimvh.kernels.ivf.tiles import Rounded, Tiles, estimate, first_lanes, round_query
from distimvh.kernels.jit import frozen, kernel, step
from distimvh.kernels.rows import FRONT, LANES

NONE_EXCLUDED = frozen([], np.uint8)
QUERY_BITS = 32
QUERY_MASK = (1 << QUERY_BITS) - 1
_OFFERS_AT_ONCE = 12


class QueryBatch(NamedTuple):
    """Queries and centroids in the rotated frame, padded to LANES; and a bit for each row that may not be returned."""

    queries: np.ndarray
    centroids: np.ndarray
    is_product: bool
    excluded: np.ndarray


@step
def is_excluded(excluded: np.ndarray, row: int) -> bool:
    """Whether a row's bit is set. The bitmap must not be empty."""
    return simd.load_as(excluded, row >> 3, np.uint8) << (row & 7) & 0x80 != 0


@step
def gather_queries(probes: np.ndarray, at: int, tiles: Tiles, own: int, numbers: np.ndarray, best: Best) -> tuple:
    """Fill `numbers` with the queries that probe the tiles' list `own`, from `probes[at]` on.

    Returns how many, and the place of the next probe.
    """
    n, list_no, is_empty = 0, probes[at] >> QUERY_BITS, tiles.sizes[own] == 0
    first_row = 0 if is_empty else tiles.rows[tiles.starts[own] * TILE]
    while at < len(probes) and n < len(numbers) and simd.load_as(probes, at, np.int64) >> QUERY_BITS == list_no:
        query = simd.load_as(probes, at, np.int64) & QUERY_MASK
        simd.store(numbers, n, query)
        n, at = n + (wants(best, query, first_row) and not is_empty), at + 1
    return n, at


@step
def _offer_lanes(
    tiles: Tiles, tile: int, lanes: int, batch: QueryBatch, rounded: Rounded, query: int, best: Best
) -> None:
    """Offer a query the eligible rows in these lanes, several at a time: waiting for each new bound would be slower."""
    while lanes:
        for _ in range(min(simd.popcount(lanes), _OFFERS_AT_ONCE)):
            slot = tile * TILE + simd.trailing_zeros(lanes)
            lanes &= lanes - 1
            row = simd.load_as(tiles.rows, slot, np.int64)
            if not (batch.excluded.size and is_excluded(batch.excluded, row)):
                offer(best, query, key_of(rounded.estimates, slot - tile * TILE, row), slot)
        if lanes:
            lanes &= simd.lanes_at_most(simd.load(rounded.estimates, 0, PANEL), best.bounds[query])


@step
def _scan_list(tiles: Tiles, list_no: int, batch: QueryBatch, rounded: Rounded, n: int, best: Best) -> None:
    """Offer the rows of one list to the n queries that `rounded` holds."""
    tile, left = tiles.starts[list_no], tiles.sizes[list_no]
    while left > 0:
        n_tiles, present, ahead = min(PANEL_TILES, (left + TILE - 1) // TILE), first_lanes(left), 0
        for row in range((tile + PANEL_TILES) * TILE, (tile + 2 * PANEL_TILES) * TILE, 8):
            simd.prefetch(tiles.rows, row)
            simd.prefetch(tiles.norms, row)
            simd.prefetch(tiles.factors, row)
        for first in range(0, n, QUERIES):
            count = min(QUERIES, n - first)
            is_wanted = False
            for slot in range(first, first + count):
                is_wanted |= wants(best, rounded.numbers[slot], tiles.rows[tile * TILE])
            if not is_wanted:
                continue
            upcoming = tile + PANEL_TILES + ahead
            multiply(
                tiles.codes, tile, upcoming, n_tiles, rounded.values, rounded.starts, first, count, rounded.sums, False
            )
            ahead = PANEL_TILES // 2
            for line in range(count):
                query = simd.load_as(rounded.numbers, first + line, np.uint64)
                values = estimate(tiles, tile, rounded, np.uint64(first + line), line)
                is_near = simd.lanes_at_most(simd.fold_minimum(values, TILE), best.bounds[query])
                if is_near and wants(best, query, tiles.rows[tile * TILE]):
                    simd.store(rounded.estimates, 0, values)
                    lanes = simd.lanes_at_most(values, best.bounds[query]) & present
                    _offer_lanes(tiles, tile, lanes, batch, rounded, np.int64(query), best)
        tile, left = tile + PANEL_TILES, left - PANEL


@kernel
def scan(tiles: Tiles, first_list: int, batch: QueryBatch, probes: np.ndarray, rounded: Rounded, best: Best) -> None:
    """Offer `best` the rows that its queries probe. `tiles` holds the lists from `first_list` on."""
    width, at = batch.queries.shape[1], FRONT
    while at < len(probes):
        list_no = probes[at] >> QUERY_BITS
        n, at = gather_queries(probes, at, tiles, list_no - first_list, rounded.numbers, best)
        for slot in range(n):
            ahead = rounded.numbers[min(slot + 2, n - 1)]
            for i in range(0, width, LANES):
                simd.prefetch(batch.queries, ahead * width + i)
            query = rounded.numbers[slot]
            prefetch(best, query)
            round_query(batch.queries, query * width, batch.centroids, list_no, batch.is_product, rounded, slot)
        if n:
            _scan_list(tiles, list_no - first_list, batch, rounded, n, best)
