"""Taking rows into the frame in which they are coded: scaled, centred, and turned by a fixed random rotation.

The rotation spreads a row's energy evenly over its values, in d·log d additions. Each round flips signs and applies a
Hadamard transform to a window, the largest power of two that fits. If that is not the whole row, the window changes
ends from round to round, and the row's two halves are mixed in between.
"""

from typing import NamedTuple

import numpy as np

from distimvh.kernels import simd
from distimvh.kernels.encode import features
from distimvh.kernels.encode.program import NO_HASHES
from distimvh.kernels.jit import aligned_zeros, frozen, kernel, round_up, step, zero_rows
from distimvh.kernels.rows import FRONT, LANES, Rows, as_rows, checksum_keys, read_row, row_hash

LARGEST = 1e12  # Scaled values are clipped to this, so that squared distances fit in float32.
_HALF = np.float32(0.5**0.5)
_AHEAD = 4  # Rows being fetched while one is turned.


class Frame(NamedTuple):
    unit: bool
    scale: np.float32
    mean: np.ndarray  # Of scaled rows, padded to LANES.
    factors: np.ndarray  # [round, value]: its sign, and within the window the transform's scale.
    window: int
    dim: int


def n_rounds(dim: int) -> int:
    return 3 if dim.bit_count() == 1 else 4


def make_frame(unit: bool, scale: float, mean: np.ndarray, signs: np.ndarray) -> Frame:
    dim = len(mean)
    window, padding = 1 << dim.bit_length() - 1, round_up(dim, LANES) - dim
    factors = signs.astype(np.float32)
    for turn, line in enumerate(factors):
        line[turn % 2 * (dim - window) :][:window] *= np.float32(window**-0.5)
    factors, mean = np.pad(factors, ((0, 0), (0, padding))), np.pad(mean, (0, padding))
    return Frame(unit, np.float32(scale), frozen(mean, np.float32), frozen(factors, np.float32), window, dim)


@step
def _butterflies(x: np.ndarray, low: int, high: int, n: int, gain: np.float32) -> None:
    """Replace n values from `low` and from `high` by their sums and their differences."""
    whole = n - n % LANES
    for i in range(0, whole, LANES):
        a, b = simd.load(x, low + i, LANES), simd.load(x, high + i, LANES)
        simd.store(x, low + i, (a + b) * gain)
        simd.store(x, high + i, (a - b) * gain)
    for i in range(whole, n):
        a, b = simd.load_as(x, low + i, np.float32), simd.load_as(x, high + i, np.float32)
        simd.store(x, low + i, (a + b) * gain)
        simd.store(x, high + i, (a - b) * gain)


@step
def _hadamard(x: np.ndarray, at: int, window: int) -> None:
    distance = 1
    if window >= LANES:
        for i in range(at, at + window, LANES):
            v = simd.load(x, i, LANES)
            v = simd.where_bits(0xAAAA, simd.swap_lanes(v, 1) - v, simd.swap_lanes(v, 1) + v)
            v = simd.where_bits(0xCCCC, simd.swap_lanes(v, 2) - v, simd.swap_lanes(v, 2) + v)
            v = simd.where_bits(0xF0F0, simd.swap_lanes(v, 4) - v, simd.swap_lanes(v, 4) + v)
            simd.store(x, i, simd.where_bits(0xFF00, simd.swap_lanes(v, 8) - v, simd.swap_lanes(v, 8) + v))
        distance = LANES
    while distance < window:
        low = at
        while low < at + window:
            _butterflies(x, low, low + distance, distance, np.float32(1))
            low += 2 * distance
        distance *= 2


@step
def _flip(frame: Frame, turn: int, x: np.ndarray, at: int) -> None:
    width = frame.mean.size
    for i in range(0, width, LANES):
        simd.store(x, at + i, simd.load(x, at + i, LANES) * simd.load(frame.factors, turn * width + i, LANES))


@step
def _mix_halves(frame: Frame, x: np.ndarray, at: int) -> None:
    if frame.window < frame.dim:
        _butterflies(x, at, at + frame.dim - frame.dim // 2, frame.dim // 2, _HALF)


@kernel
def _rotate(
    frame: Frame, rows: Rows, out: np.ndarray, lengths: np.ndarray, keys: np.ndarray, hashes: np.ndarray
) -> int:
    width = frame.mean.size
    for row in range(rows.n):
        at = row * width
        if not read_row(rows, row, out, at):
            return row
        for i in range(0, rows.dim if rows.floats.size else 0, LANES):
            simd.prefetch(rows.floats, (row + _AHEAD) * rows.stride + i)
        if hashes.size:
            hashes[row] = row_hash(out, at, keys)
        lengths[row] = np.sqrt(features.squared_norm(out, at, width))
        scale = np.float32(1.0 / max(lengths[row], 1e-37)) * frame.scale if frame.unit else frame.scale
        for i in range(0, width, LANES):
            values = simd.fma(simd.load(out, at + i, LANES), scale, simd.load(frame.mean, i, LANES) * -1.0)
            simd.store(out, at + i, simd.maximum(simd.minimum(values, LARGEST), -LARGEST))
        for turn in range(len(frame.factors)):
            _flip(frame, turn, out, at)
            _hadamard(out, at + turn % 2 * (frame.dim - frame.window), frame.window)
            _mix_halves(frame, out, at)
    return -1


def rotate(frame: Frame, matrix: np.ndarray, hashes: np.ndarray = NO_HASHES) -> tuple[int, np.ndarray, np.ndarray]:
    """The first unusable row or -1; the rows in the frame, padded with zeros; and their own lengths. Fills `hashes`."""
    out, lengths = zero_rows(len(matrix), frame.mean.size), np.empty(len(matrix))
    return _rotate(frame, as_rows(matrix), out.ravel(), lengths, checksum_keys(frame.dim), hashes), out, lengths


@kernel
def _measure_lengths(rows: Rows, scratch: np.ndarray, lengths: np.ndarray) -> None:
    for row in range(rows.n):
        read_row(rows, row, scratch, FRONT)
        lengths[row] = np.sqrt(features.squared_norm(scratch, FRONT, scratch.size))


def row_lengths(matrix: np.ndarray) -> np.ndarray:
    """The same on every CPU, and for a row alone or among others."""
    lengths = np.empty(len(matrix))
    _measure_lengths(as_rows(matrix), aligned_zeros((round_up(matrix.shape[1], LANES),), np.float32), lengths)
    return lengths


@kernel
def _turn_back(frame: Frame, x: np.ndarray) -> None:
    """`x` is flat, as in `_rotate`, so that the two share their compiled steps."""
    for at in range(0, x.size, frame.mean.size):
        for turn in range(len(frame.factors) - 1, -1, -1):
            _mix_halves(frame, x, at)
            _hadamard(x, at + turn % 2 * (frame.dim - frame.window), frame.window)
            _flip(frame, turn, x, at)


def restored(frame: Frame, rotated: np.ndarray) -> np.ndarray:
    """The rows that `rotate` takes to these, or their directions if the frame ignores length."""
    x = np.array(rotated, np.float32, order="C")
    assert x.shape[1] == frame.mean.size
    _turn_back(frame, x.reshape(-1))
    return ((x + frame.mean) / frame.scale)[:, : frame.dim]
