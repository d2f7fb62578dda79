"""Reading input rows: the cast to float32, the check of their values, and their hashes."""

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
FRONT = np.int64(0)  # Position 0. numba would compile a step again for a literal 0.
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
    (stride, remainder), flags = divmod(matrix.strides[0], size), matrix.flags
    if flags.c_contiguous and flags.aligned:
        flat, stride = matrix.reshape(-1), dim
    elif matrix.strides[1] != size or remainder or stride < dim or not flags.aligned:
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
def row_hash(values: np.ndarray, at: int, keys: np.ndarray) -> np.uint64:
    """A hash of a padded float32 row. Checksums and digests are both made from it."""
    sums = simd.splat(np.uint64(0), LANES)
    for i in range(0, keys.size, LANES):
        bits = simd.reinterpret(simd.load(values, at + i, LANES), np.uint32)
        sums += simd.convert(bits ^ (bits >> 16), np.uint64) * simd.load(keys, i, LANES)
    return simd.total(sums)


@step
def digest_of(hashed: np.uint64) -> np.uint32:
    """The four bytes that an index keeps of a row's hash. Never 0, which stands for an unknown digest."""
    return max(np.uint32(mix(hashed) >> np.uint64(32)), np.uint32(1))


@kernel
def _hash_rows(rows: Rows, keys: np.ndarray, scratch: np.ndarray, hashes: np.ndarray) -> int:
    """The loop of `hash_rows`. `scratch` holds one row."""
    for row in range(rows.n):
        if not read_row(rows, row, scratch, FRONT):
            return row
        hashes[row] = row_hash(scratch, FRONT, keys)
    return -1


def hash_rows(matrix: np.ndarray, limit: float = MAX_READ_MAGNITUDE) -> tuple[int, np.ndarray]:
    """The first unusable row or -1, and each row's hash."""
    keys, hashes = checksum_keys(matrix.shape[1]), np.empty(len(matrix), np.uint64)
    return _hash_rows(as_rows(matrix, limit), keys, aligned_zeros((keys.size,), np.float32), hashes), hashes


@kernel
def _summarise(hashes: np.ndarray, first: int, digests: np.ndarray) -> np.uint64:
    """Fill `digests` if there are any, and otherwise return the checksum."""
    for row in range(digests.size):
        digests[row] = digest_of(hashes[row])
    checksum = np.uint64(0)
    for row in range(digests.size, hashes.size):
        checksum += mix(hashes[row] + mix(np.uint64(first + row + 1)))
    return checksum


def checksum_of(hashes: np.ndarray, first: int) -> int:
    """The share of a source's checksum of rows that are numbered from `first`.

    Shares add up modulo 2⁶⁴, so the checksum does not depend on how the rows were split or stored.
    """
    return int(_summarise(frozen(hashes, np.uint64), first, np.empty(0, np.uint32)))


def digests_of(hashes: np.ndarray) -> np.ndarray:
    """`digest_of` each hash."""
    digests = np.empty(len(hashes), np.uint32)
    _summarise(frozen(hashes, np.uint64), 0, digests)
    return digests
