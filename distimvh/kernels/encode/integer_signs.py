"""The codes of a linear hash function from 16-bit products, which AVX2 and VNNI do up to twice as fast as float32.

A bit needs only the sign of the chain of sums that the format defines, so an estimate settles it whenever it lies
further from zero than its worst error. Rows and columns are scaled to length L and rounded to X and W:

    |X·W − the scaled chain| ≤ ½|W|₁ + L·|W − the scaled column|₂ + εL²,  where ε = d/2²⁴ bounds the chain's rounding

A bit that this leaves open gets a float32 dot product. The few rows that are open even then go through the chain.
"""

from typing import NamedTuple

import numpy as np

from distimvh.kernels import simd
from distimvh.kernels.encode.features import scale_to_unit
from distimvh.kernels.encode.program import Program, encode_rows, store_bits
from distimvh.kernels.encode.project import TILE_ROWS
from distimvh.kernels.jit import AVX2, VNNI, aligned_zeros, frozen, kernel, round_up, step
from distimvh.kernels.rows import LANES, Rows, as_rows, checksum_keys, prefetch_bytes, read_row, row_hash
from distimvh.limits import max_magnitude

_LENGTH, _LONGEST = 32_000, 32_100  # L, and a bound on it after rounding. X·W fits in int32.
_ROUNDER = 1.5 * 2**23  # A float32 sum with this has the nearest whole number in its low bits.
_LEAST, _MOST = 2.0**-30, 2.0**30  # Between these lengths, nothing overflows and underflow is negligible.
_MAX_DOUBT = 4e6  # About bits · d^1.5 / (3 · 10⁷) of the rows stay open; past this, little is gained.
_BLOCK = 2 * TILE_ROWS
_PANEL = 64 if VNNI else 16  # Six rows of sums fill 24 of 32 registers, or 12 of 16.


class IntegerWeights(NamedTuple):
    """A linear hash function's weights rounded to 16 bits, with the bounds on the error that this brings."""

    unit: bool
    mean: np.ndarray
    pairs: np.ndarray  # W, two inputs to an int32, laid out [panel, pair, bit].
    doubt: int  # The worst error of X·W.
    columns: np.ndarray  # The float32 weights, [bit, input].
    doubts: np.ndarray  # The worst error of each bit's dot product, per unit of a row's length.


def round_weights(program: Program, weights: np.ndarray) -> IntegerWeights | None:
    """Round `weights`, (dim, n_bits). None if this CPU or this hash function would gain nothing."""
    (dim, n_bits), width = weights.shape, program.mean.size
    plain = program.is_linear and not program.root
    if not AVX2 or not plain or program.linear.bias.any() or n_bits * dim**1.5 > _MAX_DOUBT:
        return None
    columns = np.pad(weights.T, ((0, 0), (0, width - dim))).astype(np.float64)
    lengths = np.linalg.norm(columns, axis=1)
    if not np.all((lengths > _LEAST) & (lengths < _MOST)):
        return None
    scaled = columns * (_LENGTH / lengths[:, None])
    rounded, epsilon = np.rint(scaled), 1.01 * width / 2**24
    doubt = np.abs(rounded).sum(axis=1) / 2 + _LONGEST * np.linalg.norm(rounded - scaled, axis=1)
    whole = np.zeros((round_up(n_bits, 64), width), np.int16)
    whole[:n_bits] = rounded
    pairs = aligned_zeros((len(whole) // _PANEL, width // 2, _PANEL), np.int32)
    pairs[...] = whole.view(np.int32).reshape(-1, _PANEL, width // 2).transpose(0, 2, 1)
    roundings = np.arange(width, 0, -1) + width // LANES + 4  # Of each term: in the chain, and in the dot product.
    return IntegerWeights(
        program.unit,
        program.mean,
        frozen(pairs.reshape(-1), np.int32),
        int(doubt.max() + epsilon * _LONGEST**2) + 1,
        frozen(columns.reshape(-1), np.float32),
        frozen(1.01 / 2**24 * np.linalg.norm(columns * roundings, axis=1), np.float32),
    )


class _Scratch(NamedTuple):
    """A block of rows: centred, their lengths, rounded to X, and 64 bits' worth of X·W."""

    centred: np.ndarray
    lengths: np.ndarray
    pairs: np.ndarray
    sums: np.ndarray


@step
def _centre(mean: np.ndarray, x: np.ndarray, at: int) -> np.float32:
    """Subtract the mean from a row, and return its length, or infinity where the bounds do not hold."""
    squares = simd.splat(np.float32(0), LANES)
    for i in range(0, mean.size, LANES):
        values = simd.load(x, at + i, LANES) - simd.load(mean, i, LANES)
        simd.store(x, at + i, values)
        squares = simd.fma(values, values, squares)
    length = np.sqrt(simd.total(squares))
    return length if _LEAST < length < _MOST else np.float32(np.inf)


@step
def _round(scratch: _Scratch, row: int, width: int) -> None:
    """Scale a centred row to length L, and round it to int16 in `scratch.pairs`."""
    scale = np.float32(_LENGTH) / scratch.lengths[row]
    for i in range(row * width, (row + 1) * width, LANES):
        shifted = simd.fma(simd.load(scratch.centred, i, LANES), scale, _ROUNDER)
        simd.store(scratch.pairs, i >> 1, simd.unzip(simd.reinterpret(shifted, np.uint16))[0])


@step
def _multiply(weights: IntegerWeights, scratch: _Scratch, n: int, bit: int, upcoming: np.ndarray, ahead: int) -> None:
    """X·W for 64 bits of `n` rows, in the registers that `project` uses."""
    depth, x = weights.mean.size // 2, scratch.pairs
    for column in range(0, 64, _PANEL):
        share = ahead + column * n * depth // 32  # Each panel fetches its share of the upcoming rows.
        for row in range(0, n, TILE_ROWS):
            a0 = a1 = a2 = a3 = a4 = a5 = simd.splat(np.int32(0), _PANEL)
            at = row * depth
            for i in range(depth):
                w = simd.load(weights.pairs, (bit + column) * depth + i * _PANEL, _PANEL)
                simd.prefetch(upcoming, share + ((at + i * TILE_ROWS) * _PANEL >> 5))
                a0 = simd.add_pair_products(a0, w, simd.load_as(x, at + i, np.int32))
                a1 = simd.add_pair_products(a1, w, simd.load_as(x, at + depth + i, np.int32))
                a2 = simd.add_pair_products(a2, w, simd.load_as(x, at + 2 * depth + i, np.int32))
                a3 = simd.add_pair_products(a3, w, simd.load_as(x, at + 3 * depth + i, np.int32))
                a4 = simd.add_pair_products(a4, w, simd.load_as(x, at + 4 * depth + i, np.int32))
                a5 = simd.add_pair_products(a5, w, simd.load_as(x, at + 5 * depth + i, np.int32))
            to = row * 64 + column
            simd.store(scratch.sums, to, a0)
            simd.store(scratch.sums, to + 64, a1)
            simd.store(scratch.sums, to + 128, a2)
            simd.store(scratch.sums, to + 192, a3)
            simd.store(scratch.sums, to + 256, a4)
            simd.store(scratch.sums, to + 320, a5)


@step
def _settle(weights: IntegerWeights, scratch: _Scratch, row: int, bit: int) -> tuple[int, bool]:
    """64 of a row's bits, lowest first, and whether they are certain."""
    width, sums = weights.mean.size, simd.load(scratch.sums, row * 64, 64)
    ones = simd.lanes_above(sums, weights.doubt)
    unsure = ~(ones | simd.lanes_below(sums, -weights.doubt))
    if weights.doubts.size - bit < 64:
        unsure &= (1 << (weights.doubts.size - bit)) - 1
    while unsure:
        lane = simd.trailing_zeros(unsure)
        unsure &= unsure - 1
        products = simd.splat(np.float32(0), LANES)
        for i in range(0, width, LANES):
            column = simd.load(weights.columns, (bit + lane) * width + i, LANES)
            products = simd.fma(simd.load(scratch.centred, row * width + i, LANES), column, products)
        value = simd.total(products)
        if not abs(value) > scratch.lengths[row] * weights.doubts[bit + lane]:
            return ones, False
        ones |= np.int64(value > 0) << lane
    return ones, True


@kernel
def _estimate(
    weights: IntegerWeights,
    rows: Rows,
    scratch: _Scratch,
    codes: np.ndarray,
    left: np.ndarray,
    keys: np.ndarray,
    hashes: np.ndarray,
) -> int:
    """Fill `codes` and any `hashes`, and mark in `left` the rows still in doubt. Returns the first bad row or -1."""
    width, n_bits = weights.mean.size, weights.doubts.size
    upcoming = rows.floats if rows.floats.size else weights.mean
    for start in range(0, rows.n, _BLOCK):
        n = min(_BLOCK, rows.n - start)
        for row in range(n):
            if not read_row(rows, start + row, scratch.centred, row * width):
                return start + row
            if hashes.size:
                hashes[start + row] = row_hash(scratch.centred, row * width, keys)
        for row in range(n):
            if weights.unit:
                scale_to_unit(scratch.centred, row * width, width)
            scratch.lengths[row] = _centre(weights.mean, scratch.centred, row * width)
        for row in range(n):
            prefetch_bytes(rows, start + row)
            _round(scratch, row, width)
        for bit in range(0, n_bits, 64):
            _multiply(weights, scratch, n, bit, upcoming, (start + n) * rows.stride if rows.floats.size else 0)
            for row in range(n):
                ones, certain = _settle(weights, scratch, row, bit)
                store_bits(ones, bit // 8, n_bits, codes, start + row)
                if not certain:
                    left[start + row] = True
    return -1


def encode_by_integers(
    weights: IntegerWeights, program: Program, matrix: np.ndarray, codes: np.ndarray, hashes: np.ndarray
) -> tuple[int, dict[str, np.ndarray]]:
    """Fill `codes`, (n, bytes), with the same bits as `encode_rows`, and return what it does."""
    rows, width, left = as_rows(matrix, max_magnitude(program.unit)), weights.mean.size, np.zeros(len(matrix), bool)
    sizes = (width, np.float32), (1, np.float32), (width // 2, np.int32), (64, np.int32)
    scratch = _Scratch(*(aligned_zeros((_BLOCK * size,), dtype) for size, dtype in sizes))
    bad = _estimate(weights, rows, scratch, codes, left, checksum_keys(rows.dim), hashes)
    again = np.flatnonzero(left)
    exact = np.empty((len(again), codes.shape[1]), np.uint8)
    encode_rows(program, matrix[again], exact)
    codes[again] = exact
    return bad, {}
