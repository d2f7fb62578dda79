"""A scan in two stages for the k nearest rows, which estimates only a shortlist of them from their whole codes.

A row's first estimate may be too low by about `margin` · t·t′, so the sum of the two is its upper estimate. A query's
cut is its k-th least upper estimate, and its shortlist has every row whose first estimate is within that cut. So the
list grows by itself for a query with a long tail, or in a crowd. The cut only falls, whatever the order of the scan.

An entry is two int64. The first is the query, and then the ordered bits of the first estimate. The second is the list
and the slot until the row has its whole estimate, and then its key.
"""

import threading
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from distimvh.kernels import simd
from distimvh.kernels.ivf.best import Best, key_of, offer, prefetch, worst_key
from distimvh.kernels.ivf.first_stage import (
    LINE,
    SLACK,
    STRETCH,
    TAIL,
    Room,
    Search,
    first_estimate,
    flood_lanes,
    limit_floods,
    line_of,
    rank_stretch,
    take_queries,
)
from distimvh.kernels.ivf.leading import Codebook, SecondStage
from distimvh.kernels.ivf.products import QUERIES, TILE
from distimvh.kernels.ivf.scan import QUERY_BITS, QUERY_MASK, gather_queries, is_excluded
from distimvh.kernels.ivf.second_stage import fetch_query, fetch_row, row_at, terms_of, whole_estimate
from distimvh.kernels.ivf.tiles import ROUNDED_AT_ONCE, Tiles
from distimvh.kernels.jit import kernel, settled, step
from distimvh.kernels.ordering import ordered_bits
from distimvh.kernels.rows import FRONT

# The tails of near neighbours have a cosine of about a half. A row's copy has 1, but with this weight or less its first
# estimate is still below any row's upper one.
TAIL_WEIGHT = 0.88
_LOG_ENTRIES = 1 << 21
_AHEAD = 8  # Rows being fetched while one is estimated.
_by_thread = threading.local()


class _Log(NamedTuple):
    """The entries that were within their cuts when they were met; the margin; and room for one float."""

    entries: np.ndarray
    margin: np.float32
    value: np.ndarray


@step
def _log_lanes(
    tiles: Tiles, stage: SecondStage, search: Search, room: Room, log: _Log, cuts: Best, panel: tuple, n: int
) -> int:
    """Add a panel's eligible rows to the n entries, and lower the query's cut. Returns the number of entries.

    `panel` is the mask of the rows, the query's place in the room, the list, and the first row's slot and place.
    """
    lanes, own, list_no, first_slot, place = panel
    query, spread, slack = room.numbers[own], log.margin * room.terms[own, TAIL], room.terms[own, SLACK]
    while lanes:
        lane = simd.trailing_zeros(lanes)
        lanes, slot = lanes & lanes - 1, first_slot + lane
        if search.excluded.size and is_excluded(search.excluded, tiles.rows[slot]):
            continue
        least = first_estimate(room, own, place + lane)
        log.value[0] = least
        simd.store(log.entries, 2 * n, query << QUERY_BITS | ordered_bits(log.value, FRONT))
        simd.store(log.entries, 2 * n + 1, list_no << QUERY_BITS | slot)
        n += 1
        upper = least + max(spread * simd.load_as(stage.tails, slot, np.float32), slack + np.float32(0.01) * abs(least))
        if upper <= simd.load_as(cuts.bounds, query, np.float32):
            log.value[0] = upper
            offer(cuts, query, key_of(log.value, FRONT, FRONT), FRONT)
    return n


@kernel
def _scan(
    tiles: Tiles,
    stage: SecondStage,
    first_list: int,
    book: Codebook,
    search: Search,
    room: Room,
    log: _Log,
    cuts: Best,
    resumed: tuple,
) -> tuple:
    """Fill the log from a probe and a row of its list on. Returns the number of entries, and where to resume."""
    n_logged, (at, skipped) = FRONT, resumed
    while at < len(search.probes):
        list_no = search.probes[at] >> QUERY_BITS
        n, following = gather_queries(search.probes, at, tiles, list_no - first_list, room.numbers, cuts)
        take_queries(search, book, list_no, room, n)
        first_slot, size = tiles.starts[list_no - first_list] * TILE, tiles.sizes[list_no - first_list]
        for start in range(first_slot + skipped, first_slot + size, STRETCH):
            if n_logged + ROUNDED_AT_ONCE * STRETCH > len(log.entries):
                return n_logged, at, start - first_slot
            n_rows = min(STRETCH, first_slot + size - start)
            for first in range(0, n, QUERIES):
                count = min(QUERIES, n - first)
                for own in range(first, first + count):
                    prefetch(cuts, simd.load_as(room.numbers, own, np.int64))
                n_passed = rank_stretch(tiles, stage, (start, n_rows), room, first, count, cuts.bounds)
                is_flooded = limit_floods(room, n_rows, n_passed, search.depth, 4 * search.depth + 8)
                for turn in range(1 - is_flooded, 2):
                    for number in range(np.uint64(n_passed)):
                        place, lanes = room.passed[number, 0], room.passed[number, 1]
                        own = np.uint64(first) + line_of(place)
                        if is_flooded:
                            lanes &= flood_lanes(room, place, own, cuts.bounds[room.numbers[own]], turn == 0)
                        panel = lanes, own, list_no, start + place - np.int64(line_of(place)) * LINE, place
                        n_logged = _log_lanes(tiles, stage, search, room, log, cuts, panel, n_logged)
        at, skipped = following, FRONT
    return n_logged, at, FRONT


@step
def _is_within(entry: int, cuts: np.ndarray) -> bool:
    return entry & QUERY_MASK <= ordered_bits(cuts, entry >> QUERY_BITS)


@kernel
def _estimate(stage: SecondStage, book: Codebook, points: np.ndarray, log: _Log, cuts: np.ndarray, work: tuple) -> int:
    """Sort by query the entries that are still within their cuts, and give them their keys. Returns their number.

    `work` is the number of entries in the log; zeros for each query and one more; and room for the sorted entries.
    """
    (n_logged, places, out), n = work, np.uint64(0)
    for number in range(np.uint64(n_logged)):
        entry = log.entries[number, 0]
        is_within = _is_within(entry, cuts)
        log.entries[n, 0], log.entries[n, 1] = entry, log.entries[number, 1]
        places[np.uint64((entry >> QUERY_BITS) + 1)] += is_within
        n += np.uint64(is_within)
    for query in range(1, len(places)):
        places[query] += places[query - 1]
    for number in range(n):
        owner = np.uint64(log.entries[number, 0] >> QUERY_BITS)
        place = np.uint64(places[owner])
        out[place, 0], out[place, 1], places[owner] = log.entries[number, 0], log.entries[number, 1], places[owner] + 1
    last_query, last_list, terms = -1, -1, (0.0, 0.0)
    for number in range(n):
        fetch_row(stage, out[min(number + np.uint64(_AHEAD), n - np.uint64(1)), 1] & QUERY_MASK)
        query, list_no, slot = out[number, 0] >> QUERY_BITS, out[number, 1] >> QUERY_BITS, out[number, 1] & QUERY_MASK
        if query != last_query:
            fetch_query(book, points, query + 1)
        if query != last_query or list_no != last_list:
            last_query, last_list, terms = query, list_no, terms_of(book, points, query, list_no)
        log.value[0] = whole_estimate(stage, points, query, slot, terms)
        out[number, 1] = key_of(log.value, FRONT, row_at(stage, slot))
    return np.int64(n)  # type: ignore[return-value]


def shortlist(
    scanned: tuple[Tiles, SecondStage, int, Codebook, Search, Room], cuts: Best, margin: float
) -> Iterator[np.ndarray]:
    """Lower the cuts by the rows that the queries probe, and yield entries with keys for all that are within them."""
    _, stage, _, book, search, _ = scanned
    if not hasattr(_by_thread, "arrays"):
        _by_thread.arrays = np.empty((_LOG_ENTRIES, 2), np.int64), np.empty((_LOG_ENTRIES, 2), np.int64)
    (entries, out), at, skipped = _by_thread.arrays, 0, 0
    log = _Log(entries, np.float32(margin), np.empty(1, np.float32))
    while at < len(search.probes):
        n, at, skipped = settled(_scan)(*scanned, log, cuts, (at, skipped))
        work = n, np.zeros(len(search.points) + 1, np.int64), out
        yield out[: settled(_estimate)(stage, book, search.points, log, cuts.bounds, work)].copy()


@kernel
def _mark_within(entries: np.ndarray, cuts: np.ndarray, is_within: np.ndarray) -> None:
    for number in range(len(entries)):
        is_within[number] = _is_within(entries[number, 0], cuts)


def entries_within(entries: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """The entries that are within their queries' cuts."""
    _mark_within(entries, cuts, is_within := np.empty(len(entries), bool))
    return entries[is_within]


@kernel
def offer_entries(best: Best, entries: np.ndarray, cuts: np.ndarray, is_kept: np.ndarray) -> None:
    """Offer `best` the keys of the entries that are within their cuts. Marks those that may have been kept."""
    for number in range(np.uint64(len(entries))):
        query, key = entries[number, 0] >> QUERY_BITS, entries[number, 1]
        is_kept[number] = _is_within(entries[number, 0], cuts) and key < worst_key(best, query)
        if is_kept[number]:
            offer(best, query, key, FRONT)
