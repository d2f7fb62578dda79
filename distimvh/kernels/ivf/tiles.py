"""Rows laid out for the product, and queries rounded for it.

For a row at residual r from its centroid c, with code u, and a query at y = q − c:

    |q − x|² ≈ |y|² + |r|² − 2f·(u·y)    where f = |r|² / (u·r)
      −q·x   ≈ −q·c − f·(u·q)

The factor f makes the estimate unbiased, as in RaBitQ (Gao and Long, 2024). The query is rounded to int8 for each list
that it probes, with a factor of the same kind.
"""

import threading
from typing import Any, NamedTuple

import numpy as np

from distimvh.kernels import simd
from distimvh.kernels.ivf.products import PANEL, QUERIES, ROW_OFFSET, TILE
from distimvh.kernels.jit import aligned_zeros, step
from distimvh.kernels.ordering import from_ordered, to_ordered
from distimvh.kernels.rows import LANES

ROUNDER = 1.5 * 2**23  # A float32 sum with this has the nearest whole number in its low bits.
ROUNDED_AT_ONCE = 126 if QUERIES == 6 else 125  # A multiple of QUERIES.
_LARGEST = np.finfo(np.float32).max
_FIRST_LEAP = 1 << 21  # In the bits of a float32, about a fifth of its value.
_by_thread = threading.local()


class Tiles(NamedTuple):
    """Rows grouped by list, each list from the start of a tile."""

    starts: np.ndarray  # Each list's first tile,
    sizes: np.ndarray  # and how many rows it has.
    codes: np.ndarray  # int32 [tile, four values, row]
    factors: np.ndarray
    norms: np.ndarray
    rows: np.ndarray

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self)


def empty_tiles(room: np.ndarray, dim: int) -> Tiles:
    """With room for so many rows in each list. It takes memory only where it is filled."""
    starts = np.r_[0, np.cumsum(-(-room // TILE))].astype(np.int64)
    n_tiles = int(starts[-1])
    factors, norms = (aligned_zeros((n_tiles * TILE + PANEL,), np.float32) for _ in range(2))
    codes = aligned_zeros((n_tiles, -(-dim // 4), TILE), np.int32)
    return Tiles(starts, np.zeros(len(room), np.int64), codes, factors, norms, np.zeros(n_tiles * TILE, np.int64))


class Rounded(NamedTuple):
    """Room for some queries as one list sees them, and for the products of a few of them with a panel of its rows."""

    numbers: np.ndarray
    values: np.ndarray  # int32 [query, four values]
    starts: np.ndarray  # What their sums start from.
    gains: np.ndarray
    bases: np.ndarray
    residual: np.ndarray
    sums: np.ndarray
    estimates: np.ndarray


def scratch_for(width: int) -> Rounded:
    """This thread's own, which it keeps while the width stays the same."""
    if getattr(_by_thread, "width", None) != width:
        _by_thread.rounded, _by_thread.width = new_rounded(width), width
    return _by_thread.rounded


def new_rounded(width: int) -> Rounded:
    """Room for queries of up to `width` values, which is a multiple of LANES."""
    n = ROUNDED_AT_ONCE
    values, sums = aligned_zeros((n, width // 4), np.int32), aligned_zeros((QUERIES * PANEL,), np.int32)
    gains, bases, residual, estimates = (aligned_zeros((size,), np.float32) for size in (n, n, width, PANEL))
    return Rounded(np.empty(n, np.int64), values, np.empty(n, np.int32), gains, bases, residual, sums, estimates)


@step
def round_query(
    queries: np.ndarray,
    at: int,
    centroids: np.ndarray,
    list_no: int,
    is_product: bool,
    rounded: Rounded,
    slot: int,
) -> None:
    """Fill a slot with y, or for the inner product with q, and with the terms of the estimate that go with it.

    The query begins at position `at`.
    """
    width = centroids.shape[1]
    energy = product = peak = simd.splat(np.float32(0), LANES)
    for i in range(0, width, LANES):
        y, centroid = simd.load(queries, at + i, LANES), simd.load(centroids, list_no * width + i, LANES)
        if is_product:
            product = simd.fma(y, centroid, product)
        else:
            y -= centroid
        simd.store(rounded.residual, i, y)
        energy = simd.fma(y, y, energy)
        peak = simd.maximum(peak, simd.maximum(simd.absolute(y), simd.absolute(y + simd.swap_lanes(y, 1))))
    squared = simd.total(energy)
    scale = np.float32(127) / max(simd.largest(peak), np.float32(1e-30))
    agreement = total = simd.splat(np.float32(0), LANES)
    for i in range(0, width, LANES):
        y = simd.load(rounded.residual, i, LANES)
        shifted = simd.fma(y, scale, ROUNDER)
        simd.store(
            rounded.values, (slot * width + i) >> 2, simd.convert(simd.reinterpret(shifted, np.uint32), np.uint8)
        )
        agreement, total = simd.fma(shifted - ROUNDER, y, agreement), total + (shifted - ROUNDER)
    gain = squared / max(simd.total(agreement), np.float32(1e-30))
    rounded.starts[slot] = (ROW_OFFSET - 128) * np.int32(simd.total(total))  # A row's byte u stands for u − 128.
    rounded.gains[slot] = -gain if is_product else -gain - gain
    rounded.bases[slot] = -simd.total(product) if is_product else squared


@step
def estimate(tiles: Tiles, tile: int, rounded: Rounded, slot: int, line: int) -> Any:
    """Of the panel of rows from `tile` on, for the query in `slot`, whose products are in this line of the sums."""
    sums = simd.convert(simd.load(rounded.sums, line * PANEL, PANEL), np.float32)
    scaled = sums * simd.load(tiles.factors, tile * TILE, PANEL)
    return simd.fma(scaled, rounded.gains[slot], simd.load(tiles.norms, tile * TILE, PANEL)) + rounded.bases[slot]


@step
def about_kth(values: np.ndarray, at: int, n: int, k: int) -> np.float32:
    """A limit that k of the n values from position `at` on are within, and few more; the largest float if none is.

    Infinity must pad the values to whole panels. The search gallops up from their least, and then halves its range.
    """
    least = simd.load(values, at, PANEL)
    for i in range(at + PANEL, at + n, PANEL):
        least = simd.minimum(least, simd.load(values, i, PANEL))
    low, high, leap = to_ordered(-simd.largest(least * -1.0)), to_ordered(_LARGEST), _FIRST_LEAP
    while low < high:
        middle, count = low + min(leap if k > 1 else 0, (high - low) >> 1), 0
        for i in range(at, at + n, PANEL):
            count += simd.popcount(simd.lanes_at_most(simd.load(values, i, PANEL), from_ordered(middle)))
        if k <= count <= k + (k >> 2) + 1:
            return from_ordered(middle)
        low, high, leap = middle + 1 if count < k else low, high if count < k else middle, min(2 * leap, 1 << 32)
    return from_ordered(high)


@step
def first_lanes(n: int) -> int:
    """The mask of a panel's first n rows."""
    return -1 if n >= PANEL else (1 << n) - 1
