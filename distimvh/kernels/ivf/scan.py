"""Scanning cells for a batch of queries. Each cell is read once, and multiplied by all the queries that visit it.

Visits are a bitmap, uint64 [group of 64 queries, cell].
"""

from typing import NamedTuple

import numpy as np

from distimvh.kernels import simd
from distimvh.kernels.ivf.best import Best, key_of, offer, prefetch, wants
from distimvh.kernels.ivf.products import PANEL, PANEL_TILES, QUERIES, TILE, multiply
from distimvh.kernels.ivf.tiles import GROUP, Rounded, Tiles, estimate, first_lanes, round_query
from distimvh.kernels.jit import frozen, kernel, step
from distimvh.kernels.rows import LANES

NONE_EXCLUDED = frozen([], np.uint8)
_OFFERS_AT_ONCE = 12


class Batch(NamedTuple):
    """Queries and anchors in the rotated frame, padded to LANES; and a bit for each row that may not be returned."""

    queries: np.ndarray
    centres: np.ndarray
    is_product: bool
    excluded: np.ndarray


def no_visits(n_queries: int, n_cells: int) -> np.ndarray:
    return np.zeros((-(-n_queries // GROUP), n_cells), np.uint64)


def all_visits(chosen: np.ndarray, n_cells: int) -> np.ndarray:
    """Each query for which `chosen` is true visits every cell."""
    words = np.zeros(-(-len(chosen) // GROUP) * 8, np.uint8)
    words[: -(-len(chosen) // 8)] = np.packbits(chosen, bitorder="little")
    return words.view("<u8")[:, None].repeat(n_cells, axis=1)


def visitors(visits: np.ndarray) -> np.ndarray:
    """The queries that visit any of these cells."""
    return np.flatnonzero(np.unpackbits(np.bitwise_or.reduce(visits, axis=1).view(np.uint8), bitorder="little"))


@step
def _offer_lanes(tiles: Tiles, tile: int, lanes: int, batch: Batch, rounded: Rounded, query: int, best: Best) -> None:
    """Waiting for the new bound after each hit would take longer than offering a few that it rules out."""
    while lanes:
        for _ in range(min(simd.popcount(lanes), _OFFERS_AT_ONCE)):
            slot = tile * TILE + simd.trailing_zeros(lanes)
            lanes &= lanes - 1
            row = simd.load_as(tiles.rows, slot, np.int64)
            if not (batch.excluded.size and simd.load_as(batch.excluded, row >> 3, np.uint8) << (row & 7) & 0x80):
                offer(best, query, key_of(rounded.estimates, slot - tile * TILE, row), slot)
        if lanes:
            lanes &= simd.lanes_at_most(simd.load(rounded.estimates, 0, PANEL), best.bounds[query])


@step
def _scan_cell(tiles: Tiles, cell: int, batch: Batch, rounded: Rounded, n: int, best: Best) -> None:
    """For the n queries that `rounded` holds."""
    tile, left = tiles.starts[cell], tiles.sizes[cell]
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
            multiply(tiles.codes, tile, upcoming, n_tiles, rounded.values, rounded.starts, first, count, rounded.sums)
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
def scan(tiles: Tiles, first_cell: int, batch: Batch, visits: np.ndarray, rounded: Rounded, best: Best) -> None:
    """Offer `best` the rows that its queries visit. `tiles` holds the cells from `first_cell` on."""
    width = batch.queries.shape[1]
    for cell in range(len(tiles.sizes)):
        group = 0
        while tiles.sizes[cell] and group < len(visits):
            n = 0
            while group < len(visits) and n + GROUP <= len(rounded.numbers):
                visiting = np.int64(visits[group, first_cell + cell])
                while visiting:
                    rounded.numbers[n] = group * GROUP + simd.trailing_zeros(visiting)
                    visiting &= visiting - 1
                    n += wants(best, rounded.numbers[n], tiles.rows[tiles.starts[cell] * TILE])
                group += 1
            for slot in range(n):
                ahead = rounded.numbers[min(slot + 2, n - 1)]
                for i in range(0, width, LANES):
                    simd.prefetch(batch.queries, ahead * width + i)
                query = rounded.numbers[slot]
                prefetch(best, query)
                round_query(batch.queries, query, batch.centres, first_cell + cell, batch.is_product, rounded, slot)
            if n:
                _scan_cell(tiles, cell, batch, rounded, n, best)


@kernel
def renumber(visits: np.ndarray, numbers: np.ndarray, out: np.ndarray) -> None:
    """Give query i of `out` the visits of `numbers[i]`. They ascend, and include every query that has any."""
    first = 0
    for group in range(len(visits)):
        members = np.uint64(0)
        stop = first
        while stop < len(numbers) and numbers[stop] // GROUP == group:
            members |= np.uint64(1) << np.uint64(numbers[stop] % GROUP)
            stop += 1
        for cell in range(visits.shape[1]):
            visiting = visits[group, cell]
            while visiting:
                earlier = (visiting - np.uint64(1)) & ~visiting
                query = first + np.int64(simd.popcount(members & earlier))
                out[query // GROUP, cell] |= np.uint64(1) << np.uint64(query % GROUP)
                visiting &= visiting - np.uint64(1)
        first = stop
