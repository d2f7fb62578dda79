"""Scanning lists in two stages. The leading axes bound a row's distance from below, and few rows pass that bound.

With H the squared distance on the leading axes, and t and t′ the tails of the query and of the row:

    |q − x|² ≥ H + (t − t′)²

A row is estimated from its whole code only if that is within the query's bound. Near neighbours seldom have parallel
tails, so a search may add `tail_weight` · H too. A row's score is the larger of its two estimates. So passing over a
row never changes the hits, and neither does the order of the scan.
"""

import threading
from typing import NamedTuple

import numpy as np

from distimvh.kernels import simd
from distimvh.kernels.ivf.best import UNBOUNDED, Best, key_of, offer, prefetch, wants
from distimvh.kernels.ivf.leading import (
    LINE_CODE_AT,
    LINE_FACTOR_AT,
    LINE_ROW_AT,
    SQUARES_AT,
    STEP_AT,
    TAIL_AT,
    Codebook,
    SecondStage,
    product_with_words,
)
from distimvh.kernels.ivf.products import PANEL, PANEL_TILES, QUERIES, ROW_OFFSET, TILE, longest_narrow, multiply
from distimvh.kernels.ivf.scan import QUERY_BITS, gather_queries, is_excluded
from distimvh.kernels.ivf.tiles import ROUNDED_AT_ONCE, ROUNDER, Tiles, kth_of_lanes
from distimvh.kernels.jit import aligned_zeros, kernel, large_step, step
from distimvh.kernels.rows import FRONT, LANES

_STRETCH = 1024  # Rows of a list whose first estimates are made together.
_LINE = _STRETCH + PANEL
_LARGEST_VALUE = np.float32(64)  # Of a rounded query, so that no two add up to more than 128.
_DEVIATIONS = np.float32(4.5)  # The axes are turned at random, so a value hardly ever lies farther out.
_ROUNDING = np.float32(2.5 / 12**0.5)  # The margin for rounding a value to a whole number: 2.5 standard errors.
_CANCELLATION = np.float32(1e-6)  # Of the rows' usual squared length: float32 loses this in a short tail.
_NEAR_COPIES = np.float32(0.1)  # Of |y|². Rows that near may differ along any axis, so they get no tail weight.
_AHEAD = 8  # Rows being fetched while one is estimated.
_by_thread = threading.local()


class Search(NamedTuple):
    """The queries' points and probes; a bit for each excluded row; and how many hits fill a query's bound."""

    points: np.ndarray
    probes: np.ndarray
    excluded: np.ndarray
    tail_weight: np.float32
    depth: int


class Room(NamedTuple):
    """A thread's scratch: some queries as one list sees them, and a line of first estimates for a few of those."""

    numbers: np.ndarray
    values: np.ndarray  # int32 [query, four values]
    starts: np.ndarray
    terms: np.ndarray  # [query, (gain, weight, base, tail)]
    sums: np.ndarray
    estimates: np.ndarray
    queue: np.ndarray  # int64 [row that awaits its second stage, (query, list, slot)]
    least: np.ndarray  # The first estimate of each of those.


def room_for(n_axes: int) -> Room:
    """This thread's own, which it keeps while the number of axes stays the same."""
    if getattr(_by_thread, "n_axes", None) != n_axes:
        n = ROUNDED_AT_ONCE
        values, sums = aligned_zeros((n, n_axes // 4), np.int32), aligned_zeros((QUERIES * PANEL,), np.int32)
        terms, estimates = np.zeros((n, 4), np.float32), aligned_zeros((QUERIES * _LINE + PANEL,), np.float32)
        queue = np.zeros((QUERIES * _STRETCH, 3), np.int64), np.zeros(QUERIES * _STRETCH, np.float32)
        _by_thread.room = Room(np.zeros(n, np.int64), values, np.zeros(n, np.int32), terms, sums, estimates, *queue)
        _by_thread.n_axes = n_axes
    return _by_thread.room


@large_step
def _round_queries(search: Search, centroids: np.ndarray, list_no: int, room: Room, n: int) -> None:
    """Round n queries' residuals y, and fold the margins and the tail weight into the terms of their first estimates.

    Each pass goes over all the queries, so that one query's square root does not hold up the next.
    """
    points, terms, n_axes, one = search.points, room.terms, centroids.shape[1], np.float32(1)
    stride, centroid, longest_row = points.shape[1], list_no * n_axes, longest_narrow(n_axes)
    longest = min(longest_row, _LARGEST_VALUE * np.sqrt(np.float32(n_axes)) / _DEVIATIONS)
    kept = one - _ROUNDING * np.sqrt(one / (longest * longest) + one / (longest_row * longest_row))
    for slot in range(n):
        at, ahead = (room.numbers[slot] + 1) * stride - LANES - n_axes, room.numbers[min(slot + 4, n - 1)] + 1
        energy = simd.splat(np.float32(0), LANES)
        for i in range(0, n_axes, LANES):
            simd.prefetch(points, ahead * stride - LANES - n_axes + i)
            y = simd.load(points, at + i, LANES) - simd.load(centroids, centroid + i, LANES)
            energy = simd.fma(y, y, energy)
        simd.prefetch(points, ahead * stride - LANES)
        squared = max(simd.total(energy), np.float32(1e-30))
        terms[slot, 0], terms[slot, 2] = longest / np.sqrt(squared), squared
    for slot in range(n):
        at, scale, squared = (room.numbers[slot] + 1) * stride - LANES - n_axes, terms[slot, 0], terms[slot, 2]
        total, agreement = simd.splat(np.uint32(0), LANES), simd.splat(np.float32(0), LANES)
        for i in range(0, n_axes, LANES):
            y = simd.load(points, at + i, LANES) - simd.load(centroids, centroid + i, LANES)
            shifted = simd.maximum(simd.minimum(y * scale, _LARGEST_VALUE), -_LARGEST_VALUE) + ROUNDER
            bits = simd.reinterpret(shifted, np.uint32)
            simd.store(room.values, (slot * n_axes + i) >> 2, simd.convert(bits, np.uint8))
            total, agreement = total + bits, simd.fma(shifted - ROUNDER, y, agreement)
        room.starts[slot] = (ROW_OFFSET - 128) * np.int16(simd.total(total))  # The low bits hold the sum of the values.
        tail = simd.load_as(points, at + n_axes + TAIL_AT, np.float32)
        weight = min(search.tail_weight, np.float32(2) * tail * tail / squared)
        terms[slot, 0] = np.float32(-2) * squared / max(simd.total(agreement) * kept, np.float32(1e-30))
        terms[slot, 1], terms[slot, 3] = (one + weight) * kept, tail
        terms[slot, 2] = ((one + weight) * kept - weight * _NEAR_COPIES) * squared - _CANCELLATION


@large_step
def _estimate_stretch(
    tiles: Tiles, stage: SecondStage, start: int, n_rows: int, room: Room, first: int, n: int
) -> None:
    """Fill a line of first estimates for each of n queries, for the rows from slot `start` on. Infinity pads them."""
    for at in range(0, n_rows, PANEL):
        tile, n_tiles = (start + at) // TILE, min(PANEL_TILES, (n_rows - at + TILE - 1) // TILE)
        for i in range(start + at + PANEL, start + at + 2 * PANEL, LANES):
            simd.prefetch(stage.norms, i)
            simd.prefetch(stage.factors, i)
            simd.prefetch(stage.tails, i)
        multiply(tiles.codes, tile, tile + PANEL_TILES, n_tiles, room.values, room.starts, first, n, room.sums, True)
        for line in range(n):
            slot = np.uint64(first + line)
            gain, weight, base, tail = (
                room.terms[slot, 0],
                room.terms[slot, 1],
                room.terms[slot, 2],
                room.terms[slot, 3],
            )
            for i in range(0, PANEL, LANES):
                sums = simd.convert(simd.load(room.sums, line * PANEL + i, LANES), np.float32)
                scaled = sums * simd.load(stage.factors, start + at + i, LANES)
                near = simd.fma(simd.fma(scaled, gain, simd.load(stage.norms, start + at + i, LANES)), weight, base)
                gap = simd.load(stage.tails, start + at + i, LANES) - tail
                simd.store(room.estimates, line * _LINE + at + i, simd.fma(gap, gap, near))
    for line in range(n):
        simd.store(room.estimates, line * _LINE + n_rows, simd.splat(np.float32(np.inf), PANEL))


@step
def _line_of(stage: SecondStage, slot: int) -> int:
    return (simd.load_as(stage.homes, slot, np.int64) if stage.homes.size else slot) * stage.lines.shape[1]


@step
def _fetch(stage: SecondStage, search: Search, room: Room, number: int) -> None:
    """Ask for the code of a queued row, and for its query unless the row before has the same."""
    query, line = room.queue[number, 0], _line_of(stage, room.queue[number, 2])
    for i in range(0, stage.lines.shape[1] + LINE_CODE_AT, 64):
        simd.prefetch(stage.lines, line + i)
    if number == 0 or room.queue[number - 1, 0] != query:
        for i in range(0, (stage.lines.shape[1] - LINE_CODE_AT) >> 1, LANES):
            simd.prefetch(search.points, query * search.points.shape[1] + i)


@step
def _enqueue(
    tiles: Tiles,
    stage: SecondStage,
    search: Search,
    room: Room,
    stretch: tuple,
    above: np.float32,
    limit: np.float32,
    n: int,
) -> int:
    """Add to the n queued rows the eligible ones of a stretch whose first estimates lie in a range. Returns all."""
    query, list_no, start, n_rows, line = stretch
    for panel in range(0, n_rows, PANEL):
        lanes = simd.lanes_at_most(simd.load(room.estimates, line + panel, PANEL), limit)
        while lanes:
            place = panel + simd.trailing_zeros(lanes)
            lanes &= lanes - 1
            least, slot = simd.load_as(room.estimates, line + place, np.float32), start + place
            if least > above and not (search.excluded.size and is_excluded(search.excluded, tiles.rows[slot])):
                room.queue[n, 0], room.queue[n, 1], room.queue[n, 2], room.least[n] = query, list_no, slot, least
                if n < _AHEAD:
                    _fetch(stage, search, room, n)
                n += 1
    return n


@large_step
def _drain(tiles: Tiles, stage: SecondStage, book: Codebook, search: Search, room: Room, best: Best, n: int) -> None:
    """Estimate the n queued rows from their whole codes: |q|² − 2q·c − 2f·(q·u), and the term that each row holds."""
    points, width = search.points, book.values.shape[1]
    last_query, last_list, base, gain = -1, -1, 0.0, 0.0
    for number in range(n):
        ahead = number + _AHEAD
        if ahead < n and room.least[ahead] <= best.bounds[room.queue[ahead, 0]]:
            _fetch(stage, search, room, ahead)
        query, list_no, slot = room.queue[number, 0], room.queue[number, 1], room.queue[number, 2]
        if room.least[number] > best.bounds[query] or not wants(best, query, simd.load_as(tiles.rows, slot, np.int64)):
            continue
        at, line = query * points.shape[1], _line_of(stage, slot)
        if query != last_query or list_no != last_list:
            last_query, last_list, scalars = query, list_no, at + points.shape[1] - LANES
            gain = -2 * np.float64(simd.load_as(points, scalars + STEP_AT, np.float32))
            along = np.float64(book.steps[list_no]) * product_with_words(
                book.values, list_no * width, points, at, width
            )
            base = simd.load_as(points, scalars + SQUARES_AT, np.float64) + gain * along
        product = product_with_words(stage.lines, line + LINE_CODE_AT, points, at, width)
        factor = np.float64(simd.load_as(stage.lines, line + LINE_FACTOR_AT, np.float32))
        whole = base + simd.load_as(stage.lines, line, np.float64) + gain * factor * product
        room.least[number] = max(room.least[number], np.float32(whole))
        if room.least[number] <= best.bounds[query]:
            row = simd.load_as(stage.lines, line + LINE_ROW_AT, np.int64)
            offer(best, query, key_of(room.least, number, row), slot)


@step
def _first_limit(room: Room, stretch: tuple, bound: np.float32, depth: int) -> np.float32:
    """The limit for a stretch's first rows to estimate: its best few if many pass the bound; −∞ if none does."""
    _, _, _, n_rows, line = stretch
    least = simd.load(room.estimates, line, PANEL)
    for at in range(line + PANEL, line + n_rows, PANEL):
        least = simd.minimum(least, simd.load(room.estimates, at, PANEL))
    if not simd.lanes_at_most(simd.fold_minimum(least, LANES), bound):
        return np.float32(-np.inf)
    if simd.popcount(simd.lanes_at_most(least, bound)) > depth + 4:
        return kth_of_lanes(least, depth, room.estimates[QUERIES * _LINE :])
    return bound


@kernel
def scan_in_two_stages(
    tiles: Tiles, stage: SecondStage, first_list: int, book: Codebook, search: Search, room: Room, best: Best
) -> None:
    """Offer `best` the rows that its queries probe. `tiles` holds the lists from `first_list` on.

    Rows that pass a tight bound wait in a queue during the next first stage, while their codes are fetched.
    """
    numbers, n_queued, at = room.numbers, FRONT, FRONT
    while at < len(search.probes):
        list_no = search.probes[at] >> QUERY_BITS
        number, first_slot = list_no - first_list, tiles.starts[list_no - first_list] * TILE
        n, at = gather_queries(search.probes, at, tiles, number, numbers, best)
        if n:
            _round_queries(search, book.leading, list_no, room, n)
            for start in range(first_slot, first_slot + tiles.sizes[number], _STRETCH):
                n_rows = min(_STRETCH, first_slot + tiles.sizes[number] - start)
                for first in range(0, n, QUERIES):
                    count, is_wanted = min(QUERIES, n - first), False
                    for slot in range(first, first + count):
                        prefetch(best, numbers[slot])
                        is_wanted |= wants(best, numbers[slot], tiles.rows[start])
                    if not is_wanted:
                        continue
                    _estimate_stretch(tiles, stage, start, n_rows, room, first, count)
                    if n_queued:
                        _drain(tiles, stage, book, search, room, best, n_queued)
                    n_queued = FRONT
                    for line in range(count):
                        query, done = numbers[first + line], np.float32(-np.inf)
                        stretch = query, list_no, start, n_rows, line * _LINE
                        limit = _first_limit(room, stretch, min(best.bounds[query], UNBOUNDED), search.depth)
                        while done < limit:
                            n_queued = _enqueue(tiles, stage, search, room, stretch, done, limit, n_queued)
                            if limit < best.bounds[query]:
                                _drain(tiles, stage, book, search, room, best, n_queued)
                                n_queued = FRONT
                            done, limit = limit, min(best.bounds[query], UNBOUNDED)
    _drain(tiles, stage, book, search, room, best, n_queued)
