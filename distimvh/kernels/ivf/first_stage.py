"""The first of two stages: estimating a row's distance from the leading axes alone.

With H the squared distance on those axes, t and t′ the tails of the query and of the row, and θ their angle:

    |q − x|² = H + (t − t′)² + 2·t·t′·(1 − cos θ)

The first estimate has `tail_weight` · t·t′ for the last term, and is lowered by a margin for rounding. So with a weight
of 0 it bounds the distance from below. The scan computes only the part of it that varies from row to row, the *rank*,
which takes four operations: the estimate is slope · rank + base.
"""

import threading
from typing import NamedTuple

import numpy as np

from distimvh.kernels import simd
from distimvh.kernels.ivf.leading import (
    LEADING_ERROR_AT,
    LEADING_STEP_AT,
    LEADING_SUM_AT,
    ROUNDING_MARGIN,
    TAIL_AT,
    Codebook,
    SecondStage,
    kept_share,
)
from distimvh.kernels.ivf.products import PANEL, PANEL_TILES, QUERIES, ROW_OFFSET, TILE, multiply
from distimvh.kernels.ivf.tiles import ROUNDED_AT_ONCE, Tiles, about_kth, first_lanes
from distimvh.kernels.jit import aligned_zeros, step
from distimvh.kernels.rows import LANES

STRETCH = 1024  # Rows of a list whose first estimates are made together.
LINE = STRETCH + PANEL
# A query's terms: the factors of a row's product and of its tail in the rank; slope and base; t; and the slack, which
# the rounding of two rows needs, if they are as far off as their centroid.
_GAIN, _TAIL_GAIN, _SLOPE, _BASE, TAIL, SLACK = range(6)
_CANCELLATION = np.float32(1e-6)  # Of a squared length, which is usually 1: what float32 loses in a difference.
_by_thread = threading.local()


class Search(NamedTuple):
    """The queries' points and probes; a bit for each excluded row; and how many hits fill a query's bound."""

    points: np.ndarray
    probes: np.ndarray
    excluded: np.ndarray
    tail_weight: np.float32
    depth: int


class Room(NamedTuple):
    """A thread's scratch: some queries as one list sees them, and a line of ranks for a few of those."""

    numbers: np.ndarray
    values: np.ndarray  # int32 [query, four values]
    starts: np.ndarray
    terms: np.ndarray  # [query, term]
    sums: np.ndarray
    ranks: np.ndarray
    passed: np.ndarray  # int64 [panel with a row within its bound, (its place in `ranks`, the mask of those rows)]
    counts: np.ndarray  # Of those rows, in each line.
    limits: np.ndarray  # For each line: the ranks that may pass, and then those that go first in a flood.


def room_for(n_axes: int) -> Room:
    """This thread's own, which it keeps while the number of axes stays the same."""
    if getattr(_by_thread, "n_axes", None) != n_axes:
        _by_thread.n_axes = n_axes
        _by_thread.room = Room(
            numbers=np.zeros(ROUNDED_AT_ONCE, np.int64),
            values=aligned_zeros((ROUNDED_AT_ONCE, n_axes // 4), np.int32),
            starts=np.zeros(ROUNDED_AT_ONCE, np.int32),
            terms=np.zeros((ROUNDED_AT_ONCE, 6), np.float32),
            sums=aligned_zeros((QUERIES * PANEL,), np.int32),
            ranks=aligned_zeros((QUERIES * LINE,), np.float32),
            passed=np.zeros((QUERIES * LINE // PANEL, 2), np.int64),
            counts=np.zeros(QUERIES, np.int64),
            limits=np.zeros(QUERIES, np.float32),
        )
    return _by_thread.room


@step
def take_queries(search: Search, book: Codebook, list_no: int, room: Room, n: int) -> None:
    """Copy the leading bytes of the room's n queries, and fold the margins into the terms of their first estimates.

    A query rounded with step s is off by a random error, which moves H by 2·√H·s / √12. For any length L, √H is at most
    (H / L + L) / 2, and that is tight where L is the length of the query's residual y.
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
        room.starts[slot] = (ROW_OFFSET - 128) * simd.load_as(points, scalars + LEADING_SUM_AT, np.int32)
        terms[slot, _GAIN], terms[slot, _BASE] = np.float32(-2) * size, simd.total(energy)
        terms[slot, TAIL] = simd.load_as(points, scalars + TAIL_AT, np.float32)
        terms[slot, SLACK] = simd.load_as(points, scalars + LEADING_ERROR_AT, np.float32)
    for slot in range(np.uint64(n)):  # Apart, so that the roots and divisions of several queries overlap.
        margin, squared = np.float32(-0.5) * ROUNDING_MARGIN * terms[slot, _GAIN], terms[slot, _BASE]
        length, tail = np.sqrt(squared) + np.float32(8) * margin, terms[slot, TAIL]
        slope, error = one - margin / length, margin * length + terms[slot, SLACK] + _CANCELLATION * (one + tail * tail)
        terms[slot, _SLOPE], terms[slot, _BASE] = slope, slope * (kept * squared + tail * tail) - error
        terms[slot, _TAIL_GAIN] = (search.tail_weight - np.float32(2)) * tail
        terms[slot, SLACK] = np.float32(1.6) * ((one - slope * kept) * squared + error)


@step
def first_estimate(room: Room, own: int, place: int) -> np.float32:
    """The estimate of the row at a place in the ranks, for the room's query number `own`."""
    return simd.fma(simd.load_as(room.ranks, place, np.float32), room.terms[own, _SLOPE], room.terms[own, _BASE])


@step
def _greatest_rank(room: Room, own: int, bound: np.float32) -> np.float32:
    """A rank beyond which no estimate is within the bound."""
    base = room.terms[own, _BASE]
    return (bound - base + _CANCELLATION * (abs(bound) + abs(base))) / room.terms[own, _SLOPE]


@step
def rank_stretch(
    tiles: Tiles, stage: SecondStage, rows: tuple, room: Room, first: int, n: int, bounds: np.ndarray
) -> int:
    """Fill a line of ranks for each of n queries. Returns the number of panels that have `passed`.

    `rows` is their first slot and their number. The first two products of a panel each fetch half of the next.
    """
    (start, n_rows), n_passed, terms = rows, 0, room.terms
    ahead = PANEL if first == 0 else PANEL + PANEL // 2
    for line in range(np.uint64(n)):
        own = np.uint64(first) + line
        room.limits[line] = _greatest_rank(room, own, simd.load_as(bounds, room.numbers[own], np.float32))
    for at in range(start, start + n_rows, PANEL):
        n_tiles, present = min(PANEL_TILES, (start + n_rows - at + TILE - 1) >> 4), first_lanes(start + n_rows - at)
        for i in range(at + PANEL, at + PANEL + PANEL * (first == 0), LANES):
            simd.prefetch(stage.norms, i)
            simd.prefetch(stage.factors, i)
            simd.prefetch(stage.tails, i)
        multiply(tiles.codes, at >> 4, at + ahead >> 4, n_tiles, room.values, room.starts, first, n, room.sums, True)
        factors, norms = simd.load(stage.factors, at, PANEL), simd.load(stage.norms, at, PANEL)
        tails, place = simd.load(stage.tails, at, PANEL), at - start
        for line in range(np.uint64(n)):
            own = np.uint64(first) + line
            scaled = simd.convert(simd.load(room.sums, np.int64(line) * PANEL, PANEL), np.float32) * factors
            ranks = simd.fma(scaled, terms[own, _GAIN], simd.fma(tails, terms[own, _TAIL_GAIN], norms))
            lanes = simd.lanes_at_most(ranks, room.limits[line]) & present
            simd.store(room.ranks, place, ranks)
            simd.store(room.passed, 2 * n_passed, place)
            simd.store(room.passed, 2 * n_passed + 1, lanes)
            n_passed, place = n_passed + (lanes != 0), place + LINE
    return n_passed


@step
def line_of(place: int) -> np.uint64:
    return np.uint64(place) // np.uint64(LINE)


@step
def limit_floods(room: Room, n_rows: int, n_passed: int, depth: int, most: int) -> bool:
    """Give each line in which over `most` rows have passed a limit for its `depth` best. Says if any line has one."""
    total = 0
    for number in range(np.uint64(n_passed)):
        total += simd.popcount(room.passed[number, 1])
    if total <= most:
        return False
    for line in range(QUERIES):
        room.counts[line], room.limits[line] = 0, -np.inf
    for number in range(np.uint64(n_passed)):
        room.counts[line_of(room.passed[number, 0])] += simd.popcount(room.passed[number, 1])
    is_flooded = False
    for line in range(QUERIES):
        if room.counts[line] > most:
            simd.store(room.ranks, line * LINE + n_rows, simd.splat(np.float32(np.inf), PANEL))
            room.limits[line], is_flooded = about_kth(room.ranks, line * LINE, n_rows, depth), True
    return is_flooded


@step
def flood_lanes(room: Room, place: int, own: int, bound: np.float32, is_early: bool) -> int:
    """The rows of a panel to deal with in a flood. The early rows go first, and tighten the bound for the rest."""
    ranks = simd.load(room.ranks, place, PANEL)
    early = simd.lanes_at_most(ranks, room.limits[line_of(place)])
    return early if is_early else ~early & simd.lanes_at_most(ranks, _greatest_rank(room, own, bound))
