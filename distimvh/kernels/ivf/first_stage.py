"""The first of two stages: estimating a row's distance from the leading axes alone.

With H the squared distance on those axes, t and t′ the tails of the query and of the row, and θ their angle:

    |q − x|² = H + (t − t′)² + 2·t·t′·(1 − cos θ)

The first estimate has `tail_weight` · t·t′ for the last term, but at most 2H, since a near copy's tail is parallel to
the query's. It is lowered by a margin for rounding. So with a weight of 0 it bounds the distance from below.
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
from distimvh.kernels.jit import aligned_zeros, large_step, step
from distimvh.kernels.rows import LANES

STRETCH = 1024  # Rows of a list whose first estimates are made together.
LINE = STRETCH + PANEL
_CANCELLATION = np.float32(1e-6)  # Of the rows' usual squared length: float32 loses this in a short tail.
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
    terms: np.ndarray  # [query, (gain, slope, base, tail, weighted tail, slack for rounding)]
    sums: np.ndarray
    estimates: np.ndarray
    passed: np.ndarray  # int64 [panel with a row within its bound, (line, first row, mask of those rows)]
    counts: np.ndarray  # Of those rows, in each line.
    limits: np.ndarray  # For each line: the first estimates up to this have been dealt with.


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
            estimates=aligned_zeros((QUERIES * LINE,), np.float32),
            passed=np.zeros((QUERIES * LINE // PANEL, 3), np.int64),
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
        terms[slot, 0], terms[slot, 1], terms[slot, 2] = np.float32(-2) * size, size, simd.total(energy)
        terms[slot, 3] = simd.load_as(points, scalars + TAIL_AT, np.float32)
        terms[slot, 5] = simd.load_as(points, scalars + LEADING_ERROR_AT, np.float32) + _CANCELLATION
    for slot in range(np.uint64(n)):  # Apart, so that the roots and divisions of several queries overlap.
        margin, squared = ROUNDING_MARGIN * terms[slot, 1], terms[slot, 2]
        length = np.sqrt(squared) + np.float32(8) * margin
        slope, error = one - margin / length, margin * length + terms[slot, 5]
        terms[slot, 1], terms[slot, 2] = slope, slope * kept * squared - error
        terms[slot, 4], terms[slot, 5] = search.tail_weight * terms[slot, 3], np.float32(4) * (squared - terms[slot, 2])


@large_step
def estimate_stretch(
    tiles: Tiles, stage: SecondStage, rows: tuple, room: Room, first: int, n: int, bounds: np.ndarray
) -> int:
    """Fill a line of first estimates for each of n queries. Returns the number of panels that have `passed`.

    `rows` is their first slot and their number. The first queries fetch the next panel, and the others the next list.
    """
    (start, n_rows), n_passed = rows, 0
    ahead = PANEL if first == 0 else n_rows // TILE * TILE + PANEL
    for line in range(QUERIES):
        room.counts[line], room.limits[line] = 0, -np.inf
    for at in range(start, start + n_rows, PANEL):
        n_tiles, present = min(PANEL_TILES, (start + n_rows - at + TILE - 1) >> 4), first_lanes(start + n_rows - at)
        for i in range(at + ahead, at + ahead + PANEL * (first <= QUERIES), LANES):
            simd.prefetch(stage.norms, i)
            simd.prefetch(stage.factors, i)
            simd.prefetch(stage.tails, i)
        multiply(tiles.codes, at >> 4, at + ahead >> 4, n_tiles, room.values, room.starts, first, n, room.sums, True)
        for line in range(np.uint64(n)):
            slot, tails = np.uint64(first) + line, simd.load(stage.tails, at, PANEL)
            scaled = simd.convert(simd.load(room.sums, np.int64(line) * PANEL, PANEL), np.float32)
            scaled, norms = scaled * simd.load(stage.factors, at, PANEL), simd.load(stage.norms, at, PANEL)
            near = simd.fma(simd.fma(scaled, room.terms[slot, 0], norms), room.terms[slot, 1], room.terms[slot, 2])
            near = simd.minimum(simd.fma(tails, room.terms[slot, 4], near), near * np.float32(3))
            gap = tails - room.terms[slot, 3]
            least = simd.fma(gap, gap, near)
            lanes = simd.lanes_at_most(least, simd.load_as(bounds, room.numbers[slot], np.float32)) & present
            simd.store(room.estimates, np.int64(line) * LINE + at - start, least)
            simd.store(room.passed, 3 * n_passed, np.int64(line))
            simd.store(room.passed, 3 * n_passed + 1, at - start)
            simd.store(room.passed, 3 * n_passed + 2, lanes)
            room.counts[line] += simd.popcount(lanes)
            n_passed += lanes != 0
    return n_passed


@step
def limit_floods(room: Room, n_rows: int, n: int, depth: int, most: int) -> bool:
    """Give each of n lines in which over `most` rows have passed a limit for its `depth` best. Says if any has one."""
    is_flooded = False
    for line in range(n):
        if room.counts[line] > most:
            simd.store(room.estimates, line * LINE + n_rows, simd.splat(np.float32(np.inf), PANEL))
            room.limits[line], is_flooded = about_kth(room.estimates, line * LINE, n_rows, depth), True
    return is_flooded


@step
def passed_lanes(room: Room, number: int, bound: np.float32, is_flooded: bool, is_early: bool) -> int:
    """The rows of a passed panel to deal with. In a flood the early rows go first, and tighten the rest's bound."""
    line, lanes = room.passed[np.uint64(number), 0], room.passed[np.uint64(number), 2]
    if not is_flooded:
        return lanes
    least = simd.load(room.estimates, line * LINE + room.passed[np.uint64(number), 1], PANEL)
    early = simd.lanes_at_most(least, room.limits[np.uint64(line)])
    return lanes & (early if is_early else ~early & simd.lanes_at_most(least, bound))
