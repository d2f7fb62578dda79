"""Scanning lists for a batch of queries. Each list is read once, and multiplied by all the queries that probe it.

Probes are a bitmap, uint64 [group of 64 queries, list].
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


class ScanInput(NamedTuple):
    """Queries and centroids in the rotated frame, padded to LANES; and a bit for each row that may not be returned."""

    queries: np.ndarray
    centroids: np.ndarray
    is_product: bool
    excluded: np.ndarray


def no_probes(n_queries: int, n_lists: int) -> np.ndarray:
    return np.zeros((-(-n_queries // GROUP), n_lists), np.uint64)


def all_probes(chosen: np.ndarray, n_lists: int) -> np.ndarray:
    """Each query for which `chosen` is true probes every list."""
    words = np.zeros(-(-len(chosen) // GROUP) * 8, np.uint8)
    words[: -(-len(chosen) // 8)] = np.packbits(chosen, bitorder="little")
    return words.view("<u8")[:, None].repeat(n_lists, axis=1)


def probing_queries(probes: np.ndarray) -> np.ndarray:
    """The queries that probe any of these lists."""
    return np.flatnonzero(np.unpackbits(np.bitwise_or.reduce(probes, axis=1).view(np.uint8), bitorder="little"))


@step
def is_excluded(excluded: np.ndarray, row: int) -> bool:
    """Whether a row's bit is set. The bitmap must not be empty."""
    return simd.load_as(excluded, row >> 3, np.uint8) << (row & 7) & 0x80 != 0


@step
def gather_queries(
    probes: np.ndarray, list_no: int, group: int, first_row: int, numbers: np.ndarray, best: Best
) -> tuple[int, int]:
    """Fill `numbers` with the queries that probe a list, from a group on. Returns how many, and the next group."""
    n = 0
    while group < len(probes) and n + GROUP <= len(numbers):
        probing = np.int64(probes[group, list_no])
        while probing:
            numbers[n] = group * GROUP + simd.trailing_zeros(probing)
            probing &= probing - 1
            n += wants(best, numbers[n], first_row)
        group += 1
    return n, group


@step
def _offer_lanes(
    tiles: Tiles, tile: int, lanes: int, batch: ScanInput, rounded: Rounded, query: int, best: Best
) -> None:
    """Waiting for the new bound after each hit would take longer than offering a few that it rules out."""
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
def _scan_list(tiles: Tiles, list_no: int, batch: ScanInput, rounded: Rounded, n: int, best: Best) -> None:
    """For the n queries that `rounded` holds."""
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
def scan(tiles: Tiles, first_list: int, batch: ScanInput, probes: np.ndarray, rounded: Rounded, best: Best) -> None:
    """Offer `best` the rows that its queries probe. `tiles` holds the lists from `first_list` on."""
    width = batch.queries.shape[1]
    for list_no in range(len(tiles.sizes)):
        group = 0
        while tiles.sizes[list_no] and group < len(probes):
            first_row = tiles.rows[tiles.starts[list_no] * TILE]
            n, group = gather_queries(probes, first_list + list_no, group, first_row, rounded.numbers, best)
            for slot in range(n):
                ahead = rounded.numbers[min(slot + 2, n - 1)]
                for i in range(0, width, LANES):
                    simd.prefetch(batch.queries, ahead * width + i)
                query = rounded.numbers[slot]
                prefetch(best, query)
                round_query(
                    batch.queries,
                    query * width,
                    batch.centroids,
                    first_list + list_no,
                    batch.is_product,
                    rounded,
                    slot,
                )
            if n:
                _scan_list(tiles, list_no, batch, rounded, n, best)


@kernel
def renumber(probes: np.ndarray, numbers: np.ndarray, out: np.ndarray) -> None:
    """Give query i of `out` the probes of `numbers[i]`. They ascend, and include every query that has any."""
    first = 0
    for group in range(len(probes)):
        members = np.uint64(0)
        stop = first
        while stop < len(numbers) and numbers[stop] // GROUP == group:
            members |= np.uint64(1) << np.uint64(numbers[stop] % GROUP)
            stop += 1
        for list_no in range(probes.shape[1]):
            probing = probes[group, list_no]
            while probing:
                earlier = (probing - np.uint64(1)) & ~probing
                query = first + np.int64(simd.popcount(members & earlier))
                out[query // GROUP, list_no] |= np.uint64(1) << np.uint64(query % GROUP)
                probing &= probing - np.uint64(1)
        first = stop
