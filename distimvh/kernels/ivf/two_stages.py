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
from distimvh.kernels.ivf.best import Best, key_of, offer, prefetch, wants
from distimvh.kernels.ivf.leading import (
    LEADING_ERROR_AT,
    LEADING_STEP_AT,
    LEADING_SUM_AT,
    LINE_CODE_AT,
    LINE_FACTOR_AT,
    LINE_ROW_AT,
    ROUNDING_MARGIN,
    SQUARES_AT,
    STEP_AT,
    TAIL_AT,
    Codebook,
    SecondStage,
    kept_share,
    product_with_words,
)
from distimvh.kernels.ivf.products import PANEL, PANEL_TILES, QUERIES, ROW_OFFSET, TILE, multiply
from distimvh.kernels.ivf.scan import QUERY_BITS, gather_queries, is_excluded
from distimvh.kernels.ivf.tiles import ROUNDED_AT_ONCE, Tiles, about_kth, first_lanes
from distimvh.kernels.jit import aligned_zeros, kernel, large_step, step
from distimvh.kernels.rows import FRONT, LANES

_STRETCH = 1024  # Rows of a list whose first estimates are made together.
_LINE = _STRETCH + PANEL
_CANCELLATION = np.float32(1e-6)  # Of the rows' usual squared length: float32 loses this in a short tail.
_NEAR_COPIES = np.float32(0.1)  # Of |y|². Rows that near may differ along any axis, so they get no tail weight.
_BLOCK = 16  # Rows that are estimated together, while the next are fetched.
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
    passed: np.ndarray  # int64 [panel with a row within its bound, (place in `estimates`, mask of those rows)]
    counts: np.ndarray  # Of those rows, in each line.
    queue: np.ndarray  # int64 [row that awaits its second stage, (query, list, slot)]
    least: np.ndarray  # The first estimate of each of those.


def room_for(n_axes: int) -> Room:
    """This thread's own, which it keeps while the number of axes stays the same."""
    if getattr(_by_thread, "n_axes", None) != n_axes:
        n, n_queued = ROUNDED_AT_ONCE, QUERIES * _STRETCH + _BLOCK
        _by_thread.n_axes, _by_thread.room = (
            n_axes,
            Room(
                numbers=np.zeros(n, np.int64),
                values=aligned_zeros((n, n_axes // 4), np.int32),
                starts=np.zeros(n, np.int32),
                terms=np.zeros((n, 4), np.float32),
                sums=aligned_zeros((QUERIES * PANEL,), np.int32),
                estimates=aligned_zeros((QUERIES * _LINE + PANEL,), np.float32),
                passed=np.zeros((QUERIES * _LINE // PANEL, 2), np.int64),
                counts=np.zeros(QUERIES, np.int64),
                queue=np.zeros((n_queued, 3), np.int64),
                least=np.zeros(n_queued, np.float32),
            ),
        )
    return _by_thread.room


@step
def _take_queries(search: Search, book: Codebook, list_no: int, room: Room, n: int) -> None:
    """Copy n queries' leading bytes, and fold the margins and the tail weight into the terms of their first estimates.

    A query rounded with step s is off by a random error, which moves H by 2·√H·s / √12. For any length L, √H is at most
    (H / L + L) / 2, and that is tight where L is the query's residual y.
    """
    points, terms, n_axes, one = search.points, room.terms, book.leading.shape[1], np.float32(1)
    stride, first_byte, kept = points.shape[1], book.values.shape[1] >> 1, kept_share(n_axes)
    for slot in range(np.uint64(n)):
        at, ahead = room.numbers[slot] * stride, room.numbers[min(slot + np.uint64(6), np.uint64(n - 1))] * stride
        for i in range(0, n_axes >> 2, LANES):
            simd.prefetch(points, ahead + first_byte + i)
        simd.prefetch(points, ahead + stride - LANES)
        scalars, energy = at + stride - LANES, simd.splat(np.float32(0), LANES)
        size = simd.load_as(points, scalars + LEADING_STEP_AT, np.float32)
        for i in range(0, n_axes, LANES):
            values = simd.reinterpret(simd.load(points, at + first_byte + (i >> 2), 4), np.int8)
            simd.store(room.values, (np.int64(slot) * n_axes + i) >> 2, values)
            y = simd.fma(simd.convert(values, np.float32), -size, simd.load(book.leading, list_no * n_axes + i, LANES))
            energy = simd.fma(y, y, energy)
        squared, margin = max(simd.total(energy), np.float32(1e-30)), ROUNDING_MARGIN * size
        length, tail = np.sqrt(squared) + np.float32(8) * margin, simd.load_as(points, scalars + TAIL_AT, np.float32)
        weight = min(search.tail_weight, np.float32(2) * tail * tail / squared)
        slope = (one + weight) * (one - margin / length)
        error = (one + weight) * (margin * length + simd.load_as(points, scalars + LEADING_ERROR_AT, np.float32))
        room.starts[slot] = (ROW_OFFSET - 128) * simd.load_as(points, scalars + LEADING_SUM_AT, np.int32)
        terms[slot, 0], terms[slot, 1], terms[slot, 3] = np.float32(-2) * size, slope, tail
        terms[slot, 2] = (slope * kept - weight * _NEAR_COPIES) * squared - error - _CANCELLATION


@large_step
def _estimate_stretch(
    tiles: Tiles, stage: SecondStage, rows: tuple, room: Room, first: int, n: int, bounds: np.ndarray
) -> int:
    """Fill a line of first estimates for each of n queries. Returns the number of panels that have `passed`.

    `rows` is their first slot and their number. The first queries fetch the next panel, and the others the next list.
    """
    (start, n_rows), n_passed = rows, 0
    ahead = PANEL if first == 0 else n_rows // TILE * TILE + PANEL
    for line in range(QUERIES):
        room.counts[line] = 0
    for at in range(start, start + n_rows, PANEL):
        n_tiles, present = min(PANEL_TILES, (start + n_rows - at + TILE - 1) >> 4), first_lanes(start + n_rows - at)
        for i in range(at + ahead, at + ahead + PANEL * (first <= QUERIES), LANES):
            simd.prefetch(stage.norms, i)
            simd.prefetch(stage.factors, i)
            simd.prefetch(stage.tails, i)
        multiply(tiles.codes, at >> 4, at + ahead >> 4, n_tiles, room.values, room.starts, first, n, room.sums, True)
        for line in range(np.uint64(n)):
            slot, place = np.uint64(first) + line, np.int64(line) * _LINE + at - start
            scaled = simd.convert(simd.load(room.sums, np.int64(line) * PANEL, PANEL), np.float32)
            scaled, norms = scaled * simd.load(stage.factors, at, PANEL), simd.load(stage.norms, at, PANEL)
            near = simd.fma(simd.fma(scaled, room.terms[slot, 0], norms), room.terms[slot, 1], room.terms[slot, 2])
            gap = simd.load(stage.tails, at, PANEL) - room.terms[slot, 3]
            least = simd.fma(gap, gap, near)
            lanes = simd.lanes_at_most(least, simd.load_as(bounds, room.numbers[slot], np.float32)) & present
            simd.store(room.estimates, place, least)
            simd.store(room.passed, 2 * n_passed, place)
            simd.store(room.passed, 2 * n_passed + 1, lanes)
            room.counts[line] += simd.popcount(lanes)
            n_passed += lanes != 0
    return n_passed


@step
def _line_of(stage: SecondStage, slot: int) -> int:
    return (simd.load_as(stage.homes, slot, np.int64) if stage.homes.size else slot) * stage.lines.shape[1]


@step
def _fetch_row(stage: SecondStage, slot: int) -> None:
    line = _line_of(stage, slot)
    for i in range(line, line + stage.lines.shape[1] + LINE_CODE_AT, 64):
        simd.prefetch(stage.lines, i)


@step
def _enqueue(tiles: Tiles, stage: SecondStage, search: Search, room: Room, panel: tuple, lanes: int, n: int) -> int:
    """Add to the n queued rows the eligible ones among these lanes. Returns how many then wait.

    `panel` is the query, the list, and the panel's first slot and its place in the estimates.
    """
    query, list_no, first_slot, place = panel
    if lanes:
        for i in range(0, (stage.lines.shape[1] - LINE_CODE_AT) >> 1, LANES):
            simd.prefetch(search.points, query * search.points.shape[1] + i)
    while lanes:
        lane = simd.trailing_zeros(lanes)
        lanes &= lanes - 1
        if not (search.excluded.size and is_excluded(search.excluded, tiles.rows[first_slot + lane])):
            at = np.uint64(n)
            room.queue[at, 0], room.queue[at, 1], room.queue[at, 2] = query, list_no, first_slot + lane
            room.least[at] = simd.load_as(room.estimates, place + lane, np.float32)
            if n < 2 * _BLOCK:
                _fetch_row(stage, first_slot + lane)
            n += 1
    return n


@large_step
def _drain(tiles: Tiles, stage: SecondStage, book: Codebook, search: Search, room: Room, best: Best, n: int) -> None:
    """Estimate the n queued rows from their whole codes: |q|² − 2q·c − 2f·(q·u), and the term that each row holds.

    A block is estimated before any of it is offered, so that the products need not wait for each other's branches.
    """
    points, width, queue, least = search.points, book.values.shape[1], room.queue, room.least
    last_query, last_list, base, gain = -1, -1, 0.0, 0.0
    for first in range(0, n, _BLOCK):
        n_wanted = np.uint64(first)
        for number in range(np.uint64(first), np.uint64(min(first + _BLOCK, n))):
            if np.int64(number) + 2 * _BLOCK < n:
                _fetch_row(stage, queue[np.int64(number) + 2 * _BLOCK, 2])
            query, list_no, slot = queue[number, 0], queue[number, 1], queue[number, 2]
            bound = simd.load_as(best.bounds, query, np.float32)
            if least[number] > bound or not wants(best, query, simd.load_as(tiles.rows, slot, np.int64)):
                continue
            at, line = query * points.shape[1], _line_of(stage, slot)
            if query != last_query or list_no != last_list:
                last_query, last_list, scalars = query, list_no, at + points.shape[1] - LANES
                gain = -2 * np.float64(simd.load_as(points, scalars + STEP_AT, np.float32))
                along = np.float64(simd.load_as(book.steps, list_no, np.float32))
                along *= product_with_words(book.values, list_no * width, points, at, width)
                base = simd.load_as(points, scalars + SQUARES_AT, np.float64) + gain * along
                prefetch(best, query)
            product = product_with_words(stage.lines, line + LINE_CODE_AT, points, at, width)
            factor = np.float64(simd.load_as(stage.lines, line + LINE_FACTOR_AT, np.float32))
            whole = base + simd.load_as(stage.lines, line, np.float64) + gain * factor * product
            score = max(least[number], np.float32(whole))
            queue[n_wanted, 0], queue[n_wanted, 2], least[n_wanted] = query, slot, score
            n_wanted += np.uint64(score <= bound)
        for number in range(np.uint64(first), n_wanted):
            row = simd.load_as(stage.lines, _line_of(stage, queue[number, 2]) + LINE_ROW_AT, np.int64)
            offer(best, queue[number, 0], key_of(least, number, row), queue[number, 2])


@step
def _scan_stretch(
    tiles: Tiles, stage: SecondStage, book: Codebook, search: Search, room: Room, best: Best, work: tuple, n: int
) -> int:
    """Queue the rows that pass for a few queries, after the n queued rows. Returns how many then wait.

    `work` is the list, its rows' first slot and number, and the queries' first place in the room and number. Where many
    rows pass a query's bound, its best few are estimated first, which tightens the bound for the rest.
    """
    list_no, start, n_rows, first, count = work
    n_passed = _estimate_stretch(tiles, stage, (start, n_rows), room, first, count, best.bounds)
    is_flooded = False
    for line in range(count):
        room.estimates[QUERIES * _LINE + line] = -np.inf
        if room.counts[line] > 2 * search.depth:
            simd.store(room.estimates, line * _LINE + n_rows, simd.splat(np.float32(np.inf), PANEL))
            limit = about_kth(room.estimates, line * _LINE, n_rows, search.depth)
            room.estimates[QUERIES * _LINE + line], is_flooded = limit, True
            for at in range(0, n_rows, PANEL):
                lanes = simd.lanes_at_most(simd.load(room.estimates, line * _LINE + at, PANEL), limit)
                panel = room.numbers[first + line], list_no, start + at, line * _LINE + at
                n = _enqueue(tiles, stage, search, room, panel, lanes, n)
    if is_flooded:
        _drain(tiles, stage, book, search, room, best, n)
        n = FRONT
    for number in range(np.uint64(n_passed)):
        place, lanes = room.passed[number, 0], room.passed[number, 1]
        line = np.int64(np.uint64(place) // np.uint64(_LINE))
        query = simd.load_as(room.numbers, first + line, np.int64)
        if is_flooded:
            least = simd.load(room.estimates, place, PANEL)
            lanes &= simd.lanes_at_most(least, best.bounds[query])
            lanes &= ~simd.lanes_at_most(least, room.estimates[QUERIES * _LINE + line])
        n = _enqueue(tiles, stage, search, room, (query, list_no, start + place - line * _LINE, place), lanes, n)
    return n


@kernel
def scan_in_two_stages(
    tiles: Tiles, stage: SecondStage, first_list: int, book: Codebook, search: Search, room: Room, best: Best
) -> None:
    """Offer `best` the rows that its queries probe. `tiles` holds the lists from `first_list` on.

    Rows that pass wait in a queue while their codes are fetched.
    """
    n_queued, at = FRONT, FRONT
    while at < len(search.probes):
        list_no = search.probes[at] >> QUERY_BITS
        n, at = gather_queries(search.probes, at, tiles, list_no - first_list, room.numbers, best)
        _take_queries(search, book, list_no, room, n)
        first_slot, size = tiles.starts[list_no - first_list] * TILE, tiles.sizes[list_no - first_list]
        for start in range(first_slot, first_slot + size, _STRETCH):
            for first in range(0, n, QUERIES):
                count, is_wanted = min(QUERIES, n - first), False
                for slot in range(first, first + count):
                    is_wanted |= wants(best, room.numbers[slot], tiles.rows[start])
                if is_wanted:
                    work = list_no, start, min(_STRETCH, first_slot + size - start), first, count
                    n_queued = _scan_stretch(tiles, stage, book, search, room, best, work, n_queued)
                if n_queued >= _BLOCK:
                    _drain(tiles, stage, book, search, room, best, n_queued)
                    n_queued = FRONT
    _drain(tiles, stage, book, search, room, best, n_queued)
