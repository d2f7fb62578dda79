"""A scan in two stages that loses nothing: a row is estimated from its whole code unless its lower bound rules it out.

A row's score is the larger of its two estimates. So passing over a row never changes the hits, and neither does the
order of the scan.
"""

import threading
from typing import NamedTuple

import numpy as np

from distimvh.kernels import simd
from distimvh.kernels.ivf.best import Best, key_of, offer, prefetch, wants
from distimvh.kernels.ivf.first_stage import (
    LINE,
    STRETCH,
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
from distimvh.kernels.ivf.scan import QUERY_BITS, gather_queries, is_excluded
from distimvh.kernels.ivf.second_stage import fetch_query, fetch_row, row_at, terms_of, whole_estimate
from distimvh.kernels.ivf.tiles import Tiles
from distimvh.kernels.jit import kernel, large_step, step
from distimvh.kernels.rows import FRONT

_BLOCK = 16  # Rows that are estimated together, while the next are fetched.
_by_thread = threading.local()


class Queue(NamedTuple):
    """The rows that await their second stage: (query, list, slot), and the lower bound."""

    rows: np.ndarray
    least: np.ndarray


def own_queue() -> Queue:
    """This thread's own."""
    if not hasattr(_by_thread, "queue"):
        n = QUERIES * STRETCH + _BLOCK
        _by_thread.queue = Queue(np.zeros((n, 3), np.int64), np.zeros(n, np.float32))
    return _by_thread.queue


@large_step
def _drain(tiles: Tiles, stage: SecondStage, book: Codebook, search: Search, queue: Queue, best: Best, n: int) -> None:
    """Offer the n queued rows. A block is first estimated whole, so that its products wait for no branch."""
    (rows, least), last_query, last_list, terms = queue, -1, -1, (0.0, 0.0)
    for first in range(0, n, _BLOCK):
        n_wanted = np.uint64(first)
        for number in range(np.uint64(first), np.uint64(min(first + _BLOCK, n))):
            if np.int64(number) + 2 * _BLOCK < n:
                fetch_row(stage, rows[np.int64(number) + 2 * _BLOCK, 2])
            query, list_no, slot = rows[number, 0], rows[number, 1], rows[number, 2]
            bound = simd.load_as(best.bounds, query, np.float32)
            if least[number] > bound or not wants(best, query, simd.load_as(tiles.rows, slot, np.int64)):
                continue
            if query != last_query or list_no != last_list:
                last_query, last_list, terms = query, list_no, terms_of(book, search.points, query, list_no)
                prefetch(best, query)
            score = max(least[number], whole_estimate(stage, search.points, query, slot, terms))
            rows[n_wanted, 0], rows[n_wanted, 2], least[n_wanted] = query, slot, score
            n_wanted += np.uint64(score <= bound)
        for number in range(np.uint64(first), n_wanted):
            offer(best, rows[number, 0], key_of(least, number, row_at(stage, rows[number, 2])), rows[number, 2])


@step
def _enqueue(
    tiles: Tiles, stage: SecondStage, search: Search, room: Room, queue: Queue, panel: tuple, lanes: int, n: int
) -> int:
    """Add to the n queued rows the eligible ones among these lanes. Returns how many then wait.

    `panel` is the query's number in the room, the list, and the panel's first slot and its place in the ranks.
    """
    own, list_no, first_slot, place = panel
    query = room.numbers[own]
    while lanes:
        lane = simd.trailing_zeros(lanes)
        lanes &= lanes - 1
        if not (search.excluded.size and is_excluded(search.excluded, tiles.rows[first_slot + lane])):
            at = np.uint64(n)
            queue.rows[at, 0], queue.rows[at, 1], queue.rows[at, 2] = query, list_no, first_slot + lane
            queue.least[at] = first_estimate(room, own, place + lane)
            if n < 2 * _BLOCK:
                fetch_row(stage, first_slot + lane)
            n += 1
    return n


@kernel
def bounded_scan(
    tiles: Tiles,
    stage: SecondStage,
    first_list: int,
    book: Codebook,
    search: Search,
    room: Room,
    queue: Queue,
    best: Best,
) -> None:
    """Offer `best` the rows that its queries probe. `tiles` holds the lists from `first_list` on."""
    n_queued, at = FRONT, FRONT
    while at < len(search.probes):
        list_no = search.probes[at] >> QUERY_BITS
        n, at = gather_queries(search.probes, at, tiles, list_no - first_list, room.numbers, best)
        take_queries(search, book, list_no, room, n)
        first_slot, size = tiles.starts[list_no - first_list] * TILE, tiles.sizes[list_no - first_list]
        for start in range(first_slot, first_slot + size, STRETCH):
            n_rows = min(STRETCH, first_slot + size - start)
            for first in range(0, n, QUERIES):
                count, is_wanted = min(QUERIES, n - first), False
                for slot in range(first, first + count):
                    is_wanted |= wants(best, room.numbers[slot], tiles.rows[start])
                if not is_wanted:
                    continue
                n_passed = rank_stretch(tiles, stage, (start, n_rows), room, first, count, best.bounds)
                is_flooded = limit_floods(room, n_rows, n_passed, search.depth, 2 * search.depth)
                for turn in range(1 - is_flooded, 2):
                    for number in range(n_passed):
                        place, lanes = room.passed[number, 0], room.passed[number, 1]
                        own = np.uint64(first) + line_of(place)
                        if is_flooded:
                            lanes &= flood_lanes(room, place, own, best.bounds[room.numbers[own]], turn == 0)
                        if lanes:
                            fetch_query(book, search.points, room.numbers[own])
                            panel = own, list_no, start + place - np.int64(line_of(place)) * LINE, place
                            n_queued = _enqueue(tiles, stage, search, room, queue, panel, lanes, n_queued)
                    if turn == 0 or n_queued >= _BLOCK:
                        _drain(tiles, stage, book, search, queue, best, n_queued)
                        n_queued = FRONT
    _drain(tiles, stage, book, search, queue, best, n_queued)
