"""Reading input rows: the cast to float32, the check of their values, and their checksum."""

import hashlib
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from distimvh.kernels import simd
from distimvh.kernels.hamming.tiles import AHEAD
from distimvh.kernels.jit import aligned_zeros, frozen, kernel, round_up, step
from distimvh.limits import MAX_READ_MAGNITUDE

LANES = 16  # Scratch rows are padded with zeros to a multiple of this, which also fixes the order of their sums.
_ALL_LANES = (1 << LANES) - 1
_NO_FLOATS, _NO_BYTES = frozen([], np.float32), frozen([], np.uint8)


class Rows(NamedTuple):
    """A matrix as kernels take it. It lies in `floats` or in `bytes`, so that one compilation serves both."""

    floats: np.ndarray
    bytes: np.ndarray
    stride: int
    n: int
    dim: int
    limit: np.float32  # A larger value is unusable.


def as_rows(matrix: np.ndarray, limit: float = MAX_READ_MAGNITUDE) -> Rows:
    """View float32 or uint8 rows in place, gaps between them included; cast any other type."""
    n, dim = matrix.shape
    if matrix.dtype != np.uint8 and matrix.dtype != np.float32:
        with np.errstate(all="ignore"):  # `read_row` reports what became infinite.
            matrix = matrix.astype(np.float32, order="C")
    size = matrix.itemsize
    stride, remainder = divmod(matrix.strides[0], size)
    if matrix.flags.c_contiguous or matrix.strides[1] != size or remainder or stride < dim or not matrix.flags.aligned:
        flat, stride = np.require(matrix, requirements=["C", "A"]).reshape(-1), dim
    else:
        flat = as_strided(matrix, ((n - 1) * stride + dim,), (size,))
    flat = frozen(flat, flat.dtype)
    if size == 1:
        return Rows(_NO_FLOATS, flat, stride, n, dim, np.float32(limit))
    return Rows(flat, _NO_BYTES, stride, n, dim, np.float32(limit))


@step
def read_row(rows: Rows, row: int, out: np.ndarray, at: int) -> bool:
    """Copy a row to `out[at:]` as float32, and say whether all its values are usable."""
    start, whole = row * rows.stride, rows.dim - rows.dim % LANES
    if rows.bytes.size:
        for i in range(0, whole, LANES):
            simd.store(out, at + i, simd.convert(simd.load(rows.bytes, start + i, LANES), np.float32))
        for i in range(whole, rows.dim):
            out[at + i] = rows.bytes[start + i]
        return True
    usable = _ALL_LANES
    for i in range(0, whole, LANES):
        values = simd.load(rows.floats, start + i, LANES)
        usable &= simd.lanes_at_most(simd.absolute(values), rows.limit)
        simd.store(out, at + i, values)
    for i in range(whole, rows.dim):
        out[at + i] = rows.floats[start + i]
        if not abs(out[at + i]) <= rows.limit:
            usable = 0
    return usable == _ALL_LANES


@step
def prefetch_bytes(rows: Rows, row: int) -> None:
    """Ask for the uint8 values that a pass in row order will soon reach."""
    if rows.bytes.size:
        for i in range(0, rows.dim, 64):
            simd.prefetch(rows.bytes, row * rows.stride + i + AHEAD)


@step
def mix(value: np.uint64) -> np.uint64:
    """The SplitMix64 finaliser."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@lru_cache(maxsize=8)
def checksum_keys(dim: int) -> np.ndarray:
    """One odd 64-bit multiplier per column. Stored indexes depend on these values."""
    keys = np.frombuffer(hashlib.shake_128(b"distimvh rows").digest(8 * round_up(dim, LANES)), "<u8")
    return frozen(keys | np.uint64(1), np.uint64)


@step
def row_checksum(values: np.ndarray, at: int, keys: np.ndarray, number: int) -> np.uint64:
    """A hash of a padded row and its number.

    A source's checksum is the sum of these modulo 2⁶⁴, so it does not depend on how the rows were split or stored.
    """
    sums = simd.splat(np.uint64(0), LANES)
    for i in range(0, keys.size, LANES):
        bits = simd.reinterpret(simd.load(values, at + i, LANES), np.uint32)
        sums += simd.convert(bits ^ (bits >> 16), np.uint64) * simd.load(keys, i, LANES)
    return mix(simd.total(sums) + mix(np.uint64(number + 1)))


@kernel
def _inspect(rows: Rows, first: int, keys: np.ndarray, scratch: np.ndarray) -> tuple[int, np.uint64]:
    """The loop of `inspect_rows`. `scratch` holds one row."""
    checksum = np.uint64(0)
    for row in range(rows.n):
        if not read_row(rows, row, scratch, 0):
            return row, checksum
        checksum += row_checksum(scratch, 0, keys, first + row)
    return -1, checksum


def inspect_rows(matrix: np.ndarray, first: int, limit: float = MAX_READ_MAGNITUDE) -> tuple[int, int]:
    """The first unusable row or -1, and the checksum of rows numbered from `first`."""
    keys = checksum_keys(matrix.shape[1])
    return _inspect(as_rows(matrix, limit), first, keys, aligned_zeros((keys.size,), np.float32))
