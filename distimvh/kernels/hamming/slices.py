"""The bit-sliced Hamming scan, for batches of queries on CPUs without a vector population count.

A group of rows is transposed once, so that one vector holds one bit of every row. Since

    distance = |q| + |x| − 2|q ∧ x| = |q| − |x| + 2|¬q ∧ x|,

a query only has to add up the planes of its ones or of its zeros, whichever are fewer. Carry-save adders do that with
plain bitwise instructions, in half the time of counting bits by table. With VPOPCNTDQ they are no faster than tiles.
The sum stays sliced, and is compared with the query's bound by the carry of one more addition.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from distimvh.kernels import simd
from distimvh.kernels.hamming.tiles import code_word
from distimvh.kernels.hamming.topk import ScanInput, State, offer
from distimvh.kernels.jit import AVX512, aligned_zeros, frozen, kernel, round_up, step

MAX_BYTES = 128
LANES = 8 if AVX512 else 4
GROUP = 64 * LANES
_DIGITS = 11  # Enough for any sum at MAX_BYTES. Shorter codes use the first 7 or 9.


class SlicePlan(NamedTuple):
    """For each query, and last for |x| itself, which planes to add."""

    offsets: np.ndarray  # Padded to a multiple of 16 with a plane of zeros.
    lengths: np.ndarray
    ones: np.ndarray  # |q|
    by_zeros: np.ndarray  # All bits set if the planes are those of the query's zeros.
    digits: int
    addends: np.ndarray


@cache
def _addends(digits: int) -> np.ndarray:
    """Row t + 1: a carry-in and the digits, as masks, whose addition to a sum S overflows exactly if S > t."""
    t = np.arange(-1, 2 << digits)[:, None]
    bits = np.hstack([t < 0, ~np.maximum(t, 0) >> np.arange(_DIGITS + 1) & 1])
    return frozen((-bits).view(np.uint64), np.uint64)


def make_plan(query_codes: np.ndarray) -> SlicePlan:
    """Choose the planes of each query's ones or of its zeros, whichever are fewer."""
    bits = np.unpackbits(query_codes, axis=1, bitorder="little").view(bool)
    n_bits, ones = bits.shape[1], bits.sum(axis=1)
    chosen = np.vstack([bits ^ (2 * ones > n_bits)[:, None], np.ones(n_bits, bool)])
    lengths, width = chosen.sum(axis=1), round_up(n_bits, 16)
    offsets = np.full((len(chosen), width), round_up(n_bits, 64) * LANES, np.uint16)
    offsets[np.arange(width) < lengths[:, None]] = chosen.nonzero()[1] * LANES
    digits = max(7, n_bits.bit_length() | 1)
    return SlicePlan(
        offsets, lengths, ones, np.where(2 * ones > n_bits, ~np.uint64(0), np.uint64(0)), digits, _addends(digits)
    )


def plane_scratch(n_bytes: int) -> np.ndarray:
    """A plane per bit, a plane of zeros, and the digits of 2^digits − 1 − |x|."""
    return aligned_zeros(((round_up(8 * n_bytes, 64) + 2 + _DIGITS) * LANES,), np.uint64)


@step
def _transpose(codes: np.ndarray, start: int, word: int, planes: np.ndarray) -> None:
    """Make bit v of lane l of plane 64·word + b hold bit b of this word of row start + 64·l + v."""
    base, n_bytes = 64 * word * LANES, codes.shape[1]
    if start + GROUP + 8 <= len(codes):  # Bits past the code's end land in planes that no query adds.
        for v in range(64):
            for lane in range(LANES):
                at = (start + 64 * lane + v) * n_bytes + 8 * word
                simd.store(planes, base + v * LANES + lane, simd.load_as(codes, at, np.uint64))
    else:
        for row in range(min(GROUP, len(codes) - start)):
            simd.store(planes, base + (row & 63) * LANES + (row >> 6), code_word(codes, start + row, word))
    distance, mask = 32, np.uint64(0xFFFFFFFF)
    while distance:
        for pair in range(32):
            low = base + (pair + (pair & -distance)) * LANES
            a, b = simd.load(planes, low, LANES), simd.load(planes, low + distance * LANES, LANES)
            moved = ((a >> distance) ^ b) & mask
            simd.store(planes, low, a ^ (moved << distance))
            simd.store(planes, low + distance * LANES, b ^ moved)
        distance >>= 1
        mask ^= mask << np.uint64(distance)


@step
def _add(a: Any, b: Any, c: Any) -> tuple[Any, Any]:
    """A full adder in every bit: the carry and the sum."""
    either = b ^ c
    return b & c | either & a, either ^ a


@step
def _add_four(planes: np.ndarray, offsets: np.ndarray, at: int, ones: Any, twos: Any) -> tuple[Any, Any, Any]:
    """Add four planes to the two lowest digits. Returns the carry into the fours, and those digits."""
    first, ones = _add(ones, _plane(planes, offsets, at), _plane(planes, offsets, at + 1))
    second, ones = _add(ones, _plane(planes, offsets, at + 2), _plane(planes, offsets, at + 3))
    fours, twos = _add(twos, first, second)
    return fours, ones, twos


@step
def _plane(planes: np.ndarray, offsets: np.ndarray, at: int) -> Any:
    """The plane that `offsets[at]` points to."""
    return simd.load(planes, simd.load_as(offsets, at, np.uint16), LANES)


@step
def _count(planes: np.ndarray, plan: SlicePlan, query: int, initial: Any, digits: int) -> Any:
    """Add a query's planes to a sliced number, sixteen at a time (the Harley-Seal method)."""
    d0, d1, d2, d3, d4, d5, d6, d7, d8, d9, d10 = initial
    begin = query * plan.offsets.shape[1]
    for at in range(begin, begin + simd.load_as(plan.lengths, query, np.int64), 16):
        a, d0, d1 = _add_four(planes, plan.offsets, at, d0, d1)
        b, d0, d1 = _add_four(planes, plan.offsets, at + 4, d0, d1)
        eights, d2 = _add(d2, a, b)
        a, d0, d1 = _add_four(planes, plan.offsets, at + 8, d0, d1)
        b, d0, d1 = _add_four(planes, plan.offsets, at + 12, d0, d1)
        carry, d2 = _add(d2, a, b)
        carry, d3 = _add(d3, eights, carry)
        carry, d4 = d4 & carry, d4 ^ carry
        carry, d5 = d5 & carry, d5 ^ carry
        carry, d6 = d6 & carry, d6 ^ carry
        if digits > 7:
            carry, d7 = d7 & carry, d7 ^ carry
            carry, d8 = d8 & carry, d8 ^ carry
        if digits > 9:
            d9, d10 = d9 ^ carry, d10 ^ (d9 & carry)
    return d0, d1, d2, d3, d4, d5, d6, d7, d8, d9, d10


@step
def _digits_at(planes: np.ndarray, at: int, stride: int) -> Any:
    """The digits of a sliced number, lowest first, which lie `stride` apart."""

    def digit(i: int) -> Any:
        return simd.load(planes, at + i * stride, LANES)

    return digit(0), digit(1), digit(2), digit(3), digit(4), digit(5), digit(6), digit(7), digit(8), digit(9), digit(10)


@step
def _next_query(
    planes: np.ndarray, norm: int, plan: SlicePlan, query: int, bounds: np.ndarray, digits: int, out: np.ndarray
) -> int:
    """The first query from this one on that has a row under its bound. Those rows' bits go to `out`."""
    while query < len(bounds):
        # The sum is S = 2·count + (2^digits − 1 − |x|). Its lowest digit is that of the second term.
        sums = _count(planes, plan, query, _digits_at(planes, norm + LANES, LANES), digits)
        by_zeros = simd.load_as(plan.by_zeros, query, np.uint64)
        excess = simd.load_as(plan.ones, query, np.int64) - simd.load_as(bounds, query, np.int64)
        t = (1 << digits) - 1 + (excess ^ np.int64(by_zeros))
        at = (min(max(t, -1), (2 << digits) - 1) + 1) * (_DIGITS + 2)
        carry = simd.splat(simd.load_as(plan.addends, at, np.uint64), LANES)
        carry = _add(simd.load(planes, norm, LANES), carry, simd.load_as(plan.addends, at + 1, np.uint64))[0]
        for i in range(digits):
            carry = _add(carry, sums[i], simd.load_as(plan.addends, at + 2 + i, np.uint64))[0]
        if simd.lanes_above(carry ^ by_zeros, 0):
            simd.store(out, 0, carry ^ by_zeros)
            break
        query += 1
    return query


@kernel
def scan_slices(
    scanned: ScanInput, queries: np.ndarray, state: State, plan: SlicePlan, planes: np.ndarray, passed: np.ndarray
) -> None:
    """Record each query's hits in `state`, a transposed group of rows at a time. `planes` and `passed` are scratch."""
    n_words = queries.shape[1]
    zeros, norm = 64 * n_words * LANES, (64 * n_words + 1) * LANES
    for start in range(0, len(scanned.codes), GROUP):
        for word in range(n_words):
            _transpose(scanned.codes, start, word, planes)
        sums = _count(planes, plan, len(queries), _digits_at(planes, zeros, 0), _DIGITS)
        for i in range(_DIGITS):
            simd.store(planes, norm + i * LANES, sums[i] ^ -1 if i < plan.digits else sums[i])
        query = 0
        while True:
            if plan.digits == 7:  # A constant count keeps the digits in registers.
                query = _next_query(planes, norm, plan, query, state.bounds, 7, passed)
            elif plan.digits == 9:
                query = _next_query(planes, norm, plan, query, state.bounds, 9, passed)
            else:
                query = _next_query(planes, norm, plan, query, state.bounds, _DIGITS, passed)
            if query == len(queries):
                break
            lanes = simd.lanes_above(simd.load(passed, 0, LANES), 0)
            while lanes:
                lane = simd.trailing_zeros(lanes)
                bits = simd.load_as(passed, lane, np.int64)
                position = start + 64 * lane + simd.trailing_zeros(bits)
                simd.store(passed, lane, bits & bits - 1)
                lanes ^= (bits & bits - 1 == 0) << lane
                offer(state, queries, query, scanned, position)
            query += 1
