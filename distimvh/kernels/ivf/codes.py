"""Coding a row's residual from its centroid, and laying stored codes out for the scan.

Each value is rounded to a uniform grid with a step of the row's own. The code is the values' top bits, which are their
signs, then their second bits, and so on for as many bits as there are, lowest bit of a byte first.

A record is the row's number in 6 bytes, its norm |r|² and its factor f as float32, and the code.
"""

from typing import NamedTuple

import numpy as np

from distimvh.kernels import simd
from distimvh.kernels.ivf.products import TILE
from distimvh.kernels.ivf.tiles import ROUNDER, Tiles, first_lanes
from distimvh.kernels.jit import aligned_zeros, frozen, kernel, round_up, step
from distimvh.kernels.rows import LANES

NORM_AT, FACTOR_AT, CODE_AT = 6, 10, 14
_WORD = 64
# By bits per value: the range, in standard deviations, that rounds a normal value best. Eight bits need no clipping.
_RANGES = (1.6, 1.6, 2.0, 2.34, 2.68, 3.0, 3.33, 3.64, 1e6)


class Grid(NamedTuple):
    """A value with b bits is a multiple of `steps`, 2⁸⁻ᵇ, plus `halves`; from −`tops` to `tops`. All are padded."""

    dim: int
    n_bits: int
    range: np.float32
    steps: np.ndarray
    per_step: np.ndarray
    halves: np.ndarray
    tops: np.ndarray
    unstored: np.ndarray  # The bits of each value's byte that the code leaves out.


def make_grid(dim: int, n_bits: int) -> Grid:
    bits = np.zeros(round_up(dim, _WORD), np.int64)
    bits[:dim] = n_bits // dim + (np.arange(dim) < n_bits % dim)
    steps = 256 >> bits
    halves, tops = steps // 2, 128 - np.maximum(steps // 2, 1)
    floats = frozen([steps, 1 / steps, halves, tops], np.float32)
    return Grid(
        dim,
        n_bits,
        np.float32(np.interp(n_bits / dim, range(9), _RANGES)),
        floats[0],
        floats[1],
        floats[2],
        floats[3],
        frozen(halves, np.uint8),
    )


@step
def _round_residual(grid: Grid, residual: np.ndarray, values: np.ndarray) -> tuple[np.float32, np.float32]:
    """Fill `values` with bytes that stand for themselves less 128. Returns |r|² and f."""
    energy = peak = agreement = simd.splat(np.float32(0), LANES)
    for i in range(0, residual.size, LANES):
        r = simd.load(residual, i, LANES)
        energy, peak = simd.fma(r, r, energy), simd.maximum(peak, simd.absolute(r))
    squared = simd.total(energy)
    extent = min(simd.largest(peak), grid.range * np.sqrt(squared / np.float32(grid.dim)))
    scale = np.float32(127.49) / max(extent, np.float32(1e-30))
    for i in range(0, residual.size, LANES):
        r, half, top = simd.load(residual, i, LANES), simd.load(grid.halves, i, LANES), simd.load(grid.tops, i, LANES)
        level = simd.fma(r * scale - half, simd.load(grid.per_step, i, LANES), ROUNDER) - ROUNDER
        u = simd.maximum(simd.minimum(simd.fma(level, simd.load(grid.steps, i, LANES), half), top), top * -1.0)
        simd.store(values, i, simd.convert(simd.reinterpret(u + (ROUNDER + 128), np.uint32), np.uint8))
        agreement = simd.fma(u, r, agreement)
    total = simd.total(agreement)
    return squared, squared / total if total > np.float32(1e-3) * np.sqrt(squared) else np.float32(0)


@step
def _pack(grid: Grid, values: np.ndarray, words: np.ndarray) -> None:
    words[:] = 0
    for plane in range((grid.n_bits + grid.dim - 1) // grid.dim):
        n = min(grid.dim, grid.n_bits - plane * grid.dim)
        for i in range(0, n, _WORD):
            ones = simd.lanes_above(simd.load(values, i, _WORD) & (0x80 >> plane), 0) & first_lanes(n - i)
            at = np.uint64(plane * grid.dim + i)
            word, shift = at >> np.uint64(6), at & np.uint64(63)
            words[word] |= np.uint64(ones) << shift
            words[word + np.uint64(1)] |= np.uint64(ones) >> np.uint64(1) >> (np.uint64(63) - shift)


@step
def _unpack(grid: Grid, words: np.ndarray, values: np.ndarray) -> None:
    for i in range(0, grid.dim, _WORD):
        u, at, bit = simd.load(grid.unstored, i, _WORD), i, 0x80
        while at < grid.n_bits:
            word, shift = np.uint64(at) >> np.uint64(6), np.uint64(at & 63)
            ones = words[word] >> shift | words[word + np.uint64(1)] << np.uint64(1) << (np.uint64(63) - shift)
            u = simd.where_bits(np.int64(ones) & first_lanes(min(grid.dim - i, grid.n_bits - at)), u | bit, u)
            at, bit = at + grid.dim, bit >> 1
            if not bit:
                break
        simd.store(values, i, u)


class _RowScratch(NamedTuple):
    """One row: its residual, its values as bytes, and its code."""

    residual: np.ndarray
    values: np.ndarray
    words: np.ndarray
    code: np.ndarray  # The same memory as `words`.


def _scratch(grid: Grid) -> _RowScratch:
    words = np.zeros(grid.n_bits // _WORD + 2, np.uint64)
    residual = aligned_zeros((round_up(grid.dim, LANES),), np.float32)
    return _RowScratch(residual, aligned_zeros((grid.unstored.size,), np.uint8), words, words.view(np.uint8))


@step
def copy_bytes(source: np.ndarray, start: int, target: np.ndarray, at: int, n: int) -> None:
    """Copy n bytes from position `start` of one array to position `at` of another."""
    whole = n - n % 16
    for i in range(0, whole, 16):
        simd.store(target, at + i, simd.load(source, start + i, 16))
    for i in range(whole, n):
        simd.store(target, at + i, simd.load_as(source, start + i, np.uint8))


@kernel
def _encode(
    grid: Grid, x: np.ndarray, centroids: np.ndarray, lists: np.ndarray, scratch: _RowScratch, records: np.ndarray
) -> None:
    width, size = x.shape[1], records.shape[1]
    for row in range(len(x)):
        for i in range(0, width, LANES):
            centroid = simd.load(centroids, lists[row] * width + i, LANES)
            simd.store(scratch.residual, i, simd.load(x, row * width + i, LANES) - centroid)
        norm, factor = _round_residual(grid, scratch.residual, scratch.values)
        _pack(grid, scratch.values, scratch.words)
        simd.store(records, row * size + NORM_AT, norm)
        simd.store(records, row * size + FACTOR_AT, factor)
        copy_bytes(scratch.code, 0, records, row * size + CODE_AT, size - CODE_AT)


def encode_residuals(
    grid: Grid, rotated: np.ndarray, centroids: np.ndarray, lists: np.ndarray, records: np.ndarray
) -> None:
    """Fill all of each row's record but its number."""
    assert records.shape == (len(rotated), CODE_AT + -(-grid.n_bits // 8)) and lists.max(initial=0) < len(centroids)
    _encode(grid, frozen(rotated, np.float32), centroids, frozen(lists, np.int64), _scratch(grid), records)


def field(records: np.ndarray, at: int) -> np.ndarray:
    """A view of the records' norms or factors."""
    return records[:, at : at + 4].view("<f4")[:, 0]


@kernel
def _decode(grid: Grid, records: np.ndarray, scratch: _RowScratch, out: np.ndarray) -> None:
    size = records.shape[1]
    for row in range(len(records)):
        copy_bytes(records, row * size + CODE_AT, scratch.code, 0, size - CODE_AT)
        _unpack(grid, scratch.words, scratch.values)
        copy_bytes(scratch.values, 0, out, row * out.shape[1], out.shape[1])


def decode_values(grid: Grid, records: np.ndarray) -> np.ndarray:
    """Each record's u, as float32 padded to LANES."""
    out = np.empty((len(records), round_up(grid.dim, LANES)), np.uint8)
    _decode(grid, frozen(records, np.uint8), _scratch(grid), out)
    return out.astype(np.float32) - 128


@kernel
def _place(
    grid: Grid,
    records: np.ndarray,
    lists: np.ndarray,
    counts: np.ndarray,
    first_row: int,
    norm_weight: np.float32,
    scratch: _RowScratch,
    tiles: Tiles,
) -> None:
    size, depth, at = records.shape[1], tiles.codes.shape[1], 0
    for number in range(len(lists)):
        list_no = lists[number]
        for _ in range(counts[number]):
            slot = tiles.starts[list_no] * TILE + tiles.sizes[list_no]
            tiles.sizes[list_no] += 1
            tiles.rows[slot] = first_row + (simd.load_as(records, at, np.int64) & (1 << 8 * NORM_AT) - 1)
            tiles.norms[slot] = norm_weight * simd.load_as(records, at + NORM_AT, np.float32)
            tiles.factors[slot] = simd.load_as(records, at + FACTOR_AT, np.float32)
            copy_bytes(records, at + CODE_AT, scratch.code, 0, size - CODE_AT)
            _unpack(grid, scratch.words, scratch.values)
            to = (slot >> 4) * depth * TILE + (slot & 15)
            for i in range(depth):
                simd.store(tiles.codes, to + i * TILE, simd.load_as(scratch.values, 4 * i, np.int32))
            at += size


def place(
    grid: Grid,
    records: np.ndarray,
    lists: np.ndarray,
    counts: np.ndarray,
    tiles: Tiles,
    *,
    first_row: int,
    is_product: bool,
) -> None:
    """Append `counts[i]` of the records to list `lists[i]`. Their numbers count from `first_row`."""
    room = TILE * (tiles.starts[lists + 1] - tiles.starts[lists]) - tiles.sizes[lists]
    assert records.shape == (counts.sum(), CODE_AT + -(-grid.n_bits // 8)) and (counts <= room).all()
    arrays = frozen(records, np.uint8), frozen(lists, np.int64), frozen(counts, np.int64)
    _place(grid, *arrays, first_row, np.float32(not is_product), _scratch(grid), tiles)


@kernel
def copy_included(source: Tiles, lists: np.ndarray, excluded: np.ndarray, target: Tiles) -> None:
    """Append to `target` the rows of these lists that are not excluded. If it has no room, only count them."""
    depth = source.codes.shape[1]
    for list_no in lists:
        for slot in range(source.starts[list_no] * TILE, source.starts[list_no] * TILE + source.sizes[list_no]):
            row = source.rows[slot]
            if not excluded[row >> 3] << (row & 7) & 0x80:
                to = target.starts[list_no] * TILE + target.sizes[list_no]
                target.sizes[list_no] += 1
                if target.rows.size:
                    target.rows[to], target.norms[to], target.factors[to] = (
                        row,
                        source.norms[slot],
                        source.factors[slot],
                    )
                    for i in range(depth):
                        target.codes[to >> 4, i, to & 15] = source.codes[slot >> 4, i, slot & 15]
