"""IMH's encoder from a shortlist of anchors, with the very results of `program.py`.

A row x needs only its k least scores b + x·w, where an anchor c has b = |c|² and w = −2c. The format defines a score as
a chain of float32 sums. Three steps narrow the anchors down, and each bounds its distance from that chain:

1. With x = aX + r and w = sW + e for bytes X and W, |x·w − as·X·W| ≤ |r||sW| + |x||e|. So an 8-bit product gives every
   score a lower bound.
2. The anchors that this cannot rule out get a close estimate, within δ, from weights of 16 bits.
3. Those within 2δ of the k-th estimate are the shortlist, which goes through the chain.

A code seldom needs the chain. If the shortlist has just k anchors, their weights are right to a factor of exp(2γδ), and
that settles each bit whose value is not near zero. A row that has too many candidates, or whose length is outside the
range of the bounds, goes through `encode_rows`.
"""

from typing import NamedTuple

import numpy as np

from distimvh.kernels import simd
from distimvh.kernels.encode import features
from distimvh.kernels.encode.program import (
    NEAREST,
    Ends,
    Program,
    Scratch,
    blend_anchors,
    encode_rows,
    make_scratch,
    prepare,
    store_bits,
    store_row,
)
from distimvh.kernels.encode.project import TILE_ROWS, project
from distimvh.kernels.ivf.products import PANEL, PANEL_TILES, QUERIES, ROW_OFFSET, TILE, multiply
from distimvh.kernels.jit import ARM_DOT, AVX2, AVX_VNNI, VNNI, aligned_zeros, frozen, kernel, round_up, step
from distimvh.kernels.rows import FRONT, LANES, Rows, as_rows, checksum_keys, prefetch_bytes, read_row, row_hash
from distimvh.limits import max_magnitude

IS_FASTER = AVX2 or ARM_DOT  # Other CPUs have no 8-bit product.
_LARGEST = 127 if VNNI or AVX_VNNI or ARM_DOT else 64  # Of X. AVX2 adds two products in 16 bits.
_ROUNDER = 1.5 * 2**23  # A float32 sum with this has the nearest whole number in its low bits.
_LEAST, _MOST = 2.0**-30, 2.0**30  # Between these lengths, nothing overflows and underflow is negligible.
_UNIT = 2.0**-24  # The relative error of one float32 rounding.
_SPARE = 1.01  # Covers errors of the second order, and the rounding of the bounds themselves.
_ROOM = 64  # For a row's candidates.
_GROUPS = 32
_MAX_DIM, _MAX_NEIGHBORS = 16_384, 16
_ANCHORS_PER_NEIGHBOR = 20  # With fewer, a shortlist saves too little.
_BLOCK = TILE_ROWS * (4 if QUERIES == TILE_ROWS else QUERIES)  # Whole tiles, for both products.


class IntegerAnchors(NamedTuple):
    """The anchors' weights w at three precisions. Each array of bounds has a value for each anchor."""

    tiles: np.ndarray  # W + 128, laid out for `multiply`.
    byte_scales: np.ndarray  # s
    lowest_bias: np.ndarray  # b, less the error that no row changes.
    byte_errors: np.ndarray  # Per unit of |x|.
    byte_lengths: np.ndarray  # |sW|, the error per unit of |r|.
    words: np.ndarray  # int16, [anchor, input].
    word_scales: np.ndarray
    bias_errors: np.ndarray
    word_errors: np.ndarray  # Per unit of |x|.
    floats: np.ndarray  # [anchor, input]


def _rounded(weights: np.ndarray, largest: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row of `weights` as whole numbers up to `largest`, its float32 scale, and the length of what is lost."""
    scales = (np.maximum(np.abs(weights).max(axis=1), _LEAST) / largest).astype(np.float32)
    whole = np.rint(weights / scales[:, None])
    return whole, scales, np.linalg.norm(weights - whole * scales[:, None], axis=1)


def round_anchors(program: Program, anchors: np.ndarray) -> IntegerAnchors | None:
    """Round `anchors`, (m, dim). None if this CPU or this hash function would gain nothing."""
    (m, dim), k, n_scores = anchors.shape, program.n_neighbors, program.anchors.bias.size
    if not IS_FASTER or program.kind != NEAREST or dim > _MAX_DIM or k > min(_MAX_NEIGHBORS, m / _ANCHORS_PER_NEIGHBOR):
        return None
    width = round_up(dim, PANEL)
    weights = np.pad(-2 * anchors.astype(np.float64), ((0, n_scores - m), (0, width - dim)))
    lengths = np.linalg.norm(weights, axis=1)
    if lengths.max() > _MOST:
        return None
    roundings = np.maximum(dim - np.arange(width), 0) + width // PANEL + 32  # Of a term: in the chain, and estimated.
    rounding_errors = _UNIT * np.linalg.norm(weights * roundings, axis=1)
    bias_errors = np.zeros(n_scores)
    bias_errors[:m] = _SPARE * _UNIT * (dim + 32) * program.anchors.bias[:m].astype(np.float64) + _LEAST**3
    as_bytes, byte_scales, lost_in_bytes = _rounded(weights, 127)
    as_words, word_scales, lost_in_words = _rounded(weights, 32_767)
    depth = round_up(dim, 4) // 4
    fours = np.ascontiguousarray(as_bytes[:, : 4 * depth] + 128, np.uint8).view(np.int32)
    tiles = aligned_zeros((n_scores // TILE, depth, TILE), np.int32)
    tiles[...] = fours.reshape(-1, TILE, depth).transpose(0, 2, 1)
    words = aligned_zeros(weights.shape, np.int16)
    words[...] = as_words
    return IntegerAnchors(
        tiles=frozen(tiles, np.int32),
        byte_scales=frozen(byte_scales, np.float32),
        lowest_bias=frozen(program.anchors.bias - bias_errors, np.float32),
        byte_errors=frozen(_SPARE * (lost_in_bytes + rounding_errors), np.float32),
        byte_lengths=frozen(_SPARE * byte_scales * np.linalg.norm(as_bytes, axis=1), np.float32),
        words=frozen(words, np.int16),
        word_scales=frozen(word_scales, np.float32),
        bias_errors=frozen(bias_errors, np.float32),
        word_errors=frozen(_SPARE * (lost_in_words + rounding_errors), np.float32),
        floats=frozen(weights, np.float32),
    )


class _Work(NamedTuple):
    """A block of rows as the anchors see them, rounded to bytes; and one row's candidates."""

    x: np.ndarray  # Padded like the anchors' words.
    fours: np.ndarray  # X, four to an int32.
    starts: np.ndarray  # What takes the offset of the anchors' bytes off a product.
    scales: np.ndarray  # a
    lengths: np.ndarray  # |x|
    losses: np.ndarray  # |r|
    products: np.ndarray
    candidates: np.ndarray
    estimates: np.ndarray
    minima: np.ndarray


@step
def _round_row(work: _Work, row: int, width: int) -> None:
    """Round a row to bytes, and note its scale, its length and the length of what is lost."""
    zeros = simd.splat(np.float32(0), PANEL)
    sizes = squares = lost = sums = zeros
    for i in range(row * width, (row + 1) * width, PANEL):
        values = simd.load(work.x, i, PANEL)
        sizes, squares = simd.maximum(sizes, simd.absolute(values)), simd.fma(values, values, squares)
    scale = simd.largest(sizes) / np.float32(_LARGEST)
    inverse = np.float32(1) / scale
    for i in range(row * width, (row + 1) * width, PANEL):
        values = simd.load(work.x, i, PANEL)
        shifted = simd.fma(values, inverse, _ROUNDER)
        simd.store(work.fours, i >> 2, simd.convert(simd.reinterpret(shifted, np.int32), np.int8))
        whole = shifted - _ROUNDER
        rest = simd.fma(whole, -scale, values)
        lost, sums = simd.fma(rest, rest, lost), sums + whole
    length = np.sqrt(simd.total(squares))
    work.scales[row], work.lengths[row], work.losses[row] = scale, length, np.sqrt(simd.total(lost))
    work.starts[row] = (ROW_OFFSET - 128) * np.int32(simd.total(sums)) if _LEAST < length < _MOST else 0


@step
def _bound_scores(anchors: IntegerAnchors, work: _Work, n_anchors: int, n: int, lows: np.ndarray) -> None:
    """Fill `lows` with a lower bound on each score of `n` rows."""
    n_scores = anchors.lowest_bias.size
    for column in range(0, n_scores, PANEL):
        n_tiles = min(PANEL_TILES, (n_anchors - column + TILE - 1) // TILE)
        for first in range(0, n, QUERIES):
            tile = column // TILE
            multiply(anchors.tiles, tile, None, n_tiles, work.fours, work.starts, first, QUERIES, work.products, False)
            for row in range(first, first + QUERIES):
                products = simd.convert(simd.load(work.products, (row - first) * PANEL, PANEL), np.float32)
                scales = simd.load(anchors.byte_scales, column, PANEL) * work.scales[row]
                low = simd.fma(products, scales, simd.load(anchors.lowest_bias, column, PANEL))
                low = simd.fma(simd.load(anchors.byte_errors, column, PANEL), -work.lengths[row], low)
                low = simd.fma(simd.load(anchors.byte_lengths, column, PANEL), -work.losses[row], low)
                simd.store(lows, row * n_scores + column, low)


@step
def _kth_least(values: np.ndarray, n: int, k: int) -> np.float32:
    """The k-th least of `values[:n]`. The rest of the `_ROOM` values must be infinite."""
    lanes, kth = simd.load(values, FRONT, _ROOM), np.float32(np.inf)
    for i in range(n):
        enough = simd.popcount(simd.lanes_at_most(lanes, values[i])) >= k
        kth = min(kth, values[i] if enough else np.float32(np.inf))
    return kth


@step
def _first_limit(work: _Work, lows: np.ndarray, at: int, n_scores: int, k: int) -> np.float32:
    """A limit that k of a row's lower bounds meet, and seldom many more: the k-th least of 32 groups' minima."""
    minima = simd.load(lows, at, _GROUPS)
    for i in range(at + _GROUPS, at + n_scores, _GROUPS):
        minima = simd.minimum(minima, simd.load(lows, i, _GROUPS))
    simd.store(work.minima, FRONT, minima)
    ranked = np.int64(0)
    for i in range(_GROUPS):
        ranked |= np.int64(simd.popcount(simd.lanes_at_most(minima, work.minima[i])) >= k) << i
    enough = simd.where_bits(ranked, minima, simd.splat(np.float32(np.inf), _GROUPS))
    return -simd.largest(enough * -1.0)


@step
def _collect(work: _Work, n: int, lows: np.ndarray, at: int, n_scores: int, above: float, limit: float) -> int:
    """Add the anchors whose lower bound lies in (above, limit] to the `n` candidates. Returns their new number."""
    for column in range(0, n_scores, PANEL):
        low = simd.load(lows, at + column, PANEL)
        lanes = simd.lanes_at_most(low, limit) & simd.lanes_above(low, above)
        end = n + simd.popcount(lanes)
        if end > _ROOM:
            return end
        for slot in range(4):  # Writing past the end costs less than a branch that is hard to predict.
            work.candidates[n + slot] = column + simd.trailing_zeros(lanes)
            lanes &= lanes - 1
        for slot in range(n + 4, end):
            work.candidates[slot] = column + simd.trailing_zeros(lanes)
            lanes &= lanes - 1
        n = end
    return n


@step
def _shortlist(
    anchors: IntegerAnchors, program: Program, work: _Work, lows: np.ndarray, row: int, upcoming: np.ndarray, ahead: int
) -> tuple[int, np.float32]:
    """The mask of the candidates that may be among a row's k nearest, and δ. The mask is 0 if there are too many.

    The anchors with the least lower bounds are estimated first. Their k-th estimate then limits the rest.
    """
    k, n_scores, width = program.n_neighbors, anchors.lowest_bias.size, anchors.words.shape[1]
    above, limit = np.float32(-np.inf), _first_limit(work, lows, row * n_scores, n_scores, k)
    n, error, kth = 0, np.float32(0), np.float32(0)
    simd.store(work.estimates, FRONT, simd.splat(np.float32(np.inf), _ROOM))
    for _ in range(2):
        first, n = n, _collect(work, n, lows, row * n_scores, n_scores, above, limit)
        if n > _ROOM:
            return 0, error
        for slot in range(first, n):
            anchor, sums = work.candidates[slot], simd.splat(np.float32(0), PANEL)
            following = work.candidates[min(slot + 1, n - 1)] * width
            for i in range(0, width, PANEL):
                simd.prefetch(anchors.words, following + i)
                simd.prefetch(anchors.words, following + i + PANEL // 2)
                simd.prefetch(upcoming, ahead + (slot * width + i) // 4)
                words = simd.convert(simd.load(anchors.words, anchor * width + i, PANEL), np.float32)
                sums = simd.fma(words, simd.load(work.x, row * width + i, PANEL), sums)
            work.estimates[slot] = simd.total(sums) * anchors.word_scales[anchor] + program.anchors.bias[anchor]
            error = max(error, anchors.bias_errors[anchor] + anchors.word_errors[anchor] * work.lengths[row])
        kth = _kth_least(work.estimates, n, k)
        above, limit = limit, kth + error
    return simd.lanes_at_most(simd.load(work.estimates, FRONT, _ROOM), kth + error + error), error


@step
def _settle(
    program: Program, scratch: Scratch, work: _Work, chosen: int, error: float, codes: np.ndarray, row: int
) -> bool:
    """Write a row's code from the estimates of its shortlist, and say whether every bit is certain."""
    k, n_bits, width = program.n_neighbors, program.linear.n_outputs, program.linear.bias.size
    exponent = 2 * program.gamma * error
    if simd.popcount(chosen) != k or not exponent < 0.1:
        return False
    nearest = np.float32(np.inf)
    for j in range(k):
        slot = simd.trailing_zeros(chosen)
        chosen &= chosen - 1
        scratch.weights[j], scratch.nearest[j] = work.estimates[slot], work.candidates[slot]
        nearest = min(nearest, work.estimates[slot])
    gaps = simd.maximum(simd.load(scratch.weights, FRONT, LANES) - nearest, 0.0)
    powers = features.exp_negative(gaps * -program.gamma)
    powers = simd.where_bits((1 << k) - 1, powers, simd.splat(np.float32(0), LANES))
    weights = powers * (np.float32(1) / simd.total(powers))
    # Below 0.1, exp(t) − 1 < 1.06t. Both ways to a weight round it by under 2·10⁻⁵, and raise it to about exp(−60).
    simd.store(scratch.weights, FRONT, weights)
    simd.store(scratch.weights, LANES, simd.fma(weights, 1.06 * exponent + 6e-5, 1e-25))
    for bit in range(0, n_bits, 64):
        sums = simd.load(program.linear.bias, bit, 64)
        doubts = simd.fma(simd.absolute(sums), 1e-5, 1e-36)
        for j in range(k):
            embedding = simd.load(program.table, scratch.nearest[j] * width + bit, 64)
            sums = simd.fma(embedding, scratch.weights[j], sums)
            doubts = simd.fma(simd.absolute(embedding), scratch.weights[LANES + j], doubts)
        unsure = ~simd.lanes_above(simd.absolute(sums), doubts)
        if unsure and simd.trailing_zeros(unsure) < n_bits - bit:
            return False
        store_bits(simd.lanes_above(sums, 0.0), bit // 8, n_bits, codes, row)
    return True


@step
def _next_anchor(work: _Work, chosen: int, otherwise: int) -> tuple[int, int]:
    """The first of the `chosen` candidates, or `otherwise` if there is none; and the mask of the others."""
    return work.candidates[simd.trailing_zeros(chosen)] if chosen else otherwise, chosen & (chosen - 1)


@step
def _score(anchors: IntegerAnchors, program: Program, work: _Work, chosen: int, scores: np.ndarray, row: int) -> None:
    """Give the `chosen` candidates the scores that `project` would, six chains at a time, and the rest infinity."""
    bias, w, width = program.anchors.bias, anchors.floats, anchors.floats.shape[1]
    at = row * bias.size
    for i in range(at, at + bias.size, PANEL):
        simd.store(scores, i, simd.splat(np.float32(np.inf), PANEL))
    while chosen:
        j0, chosen = _next_anchor(work, chosen, FRONT)
        j1, chosen = _next_anchor(work, chosen, j0)
        j2, chosen = _next_anchor(work, chosen, j0)
        j3, chosen = _next_anchor(work, chosen, j0)
        j4, chosen = _next_anchor(work, chosen, j0)
        j5, chosen = _next_anchor(work, chosen, j0)
        a0, a1, a2, a3, a4, a5 = bias[j0], bias[j1], bias[j2], bias[j3], bias[j4], bias[j5]
        for i in range(program.anchors.n_inputs):
            x = simd.load_as(work.x, row * width + i, np.float32)
            a0 = simd.fma(simd.load_as(w, j0 * width + i, np.float32), x, a0)
            a1 = simd.fma(simd.load_as(w, j1 * width + i, np.float32), x, a1)
            a2 = simd.fma(simd.load_as(w, j2 * width + i, np.float32), x, a2)
            a3 = simd.fma(simd.load_as(w, j3 * width + i, np.float32), x, a3)
            a4 = simd.fma(simd.load_as(w, j4 * width + i, np.float32), x, a4)
            a5 = simd.fma(simd.load_as(w, j5 * width + i, np.float32), x, a5)
        scores[at + j0], scores[at + j1], scores[at + j2] = a0, a1, a2
        scores[at + j3], scores[at + j4], scores[at + j5] = a3, a4, a5


@kernel
def _encode(
    anchors: IntegerAnchors,
    program: Program,
    ends: Ends,
    scratch: Scratch,
    work: _Work,
    rows: Rows,
    codes: np.ndarray,
    values: np.ndarray,
    left: np.ndarray,
    keys: np.ndarray,
    hashes: np.ndarray,
) -> int:
    """Fill `codes` or `values`, and any `hashes`, but for rows that it marks in `left`. Returns a bad row or -1."""
    width, is_projected = anchors.words.shape[1], program.projection.n_outputs > 0
    prepared, stride = (ends.prepared, ends.mean.size) if is_projected else (work.x, width)
    upcoming = rows.floats if rows.floats.size else ends.mean
    for start in range(0, rows.n, _BLOCK):
        n = min(_BLOCK, rows.n - start)
        for row in range(n):
            if not read_row(rows, start + row, prepared, row * stride):
                return start + row
            if hashes.size:
                hashes[start + row] = row_hash(prepared, row * stride, keys)
            prefetch_bytes(rows, start + row)
            prepare(ends, prepared, row * stride)
        step_ahead = rows.stride if rows.floats.size else 0
        if is_projected:
            project(prepared, stride, n, program.projection, work.x, upcoming, (start + n) * step_ahead)
        for row in range(n):
            _round_row(work, row, width)
        _bound_scores(anchors, work, program.anchors.n_outputs, n, scratch.scores)
        for row in range(n):
            chosen, error = 0, np.float32(0)
            if _LEAST < work.lengths[row] < _MOST:
                ahead = (start + n + row) * step_ahead
                chosen, error = _shortlist(anchors, program, work, scratch.scores, row, upcoming, ahead)
            if not chosen:
                left[start + row] = True
            elif not (codes.size and _settle(program, scratch, work, chosen, error, codes, start + row)):
                _score(anchors, program, work, chosen, scratch.scores, row)
                blend_anchors(program, scratch, row)
                store_row(ends, row, codes, values, start + row)
    return -1


def _make_work(width: int) -> _Work:
    return _Work(
        x=aligned_zeros((_BLOCK * width,), np.float32),
        fours=aligned_zeros((_BLOCK, width // 4), np.int32),
        starts=np.zeros(_BLOCK, np.int32),
        scales=np.zeros(_BLOCK, np.float32),
        lengths=np.zeros(_BLOCK, np.float32),
        losses=np.zeros(_BLOCK, np.float32),
        products=aligned_zeros((QUERIES * PANEL,), np.int32),
        candidates=np.zeros(_ROOM + 4, np.int64),
        estimates=aligned_zeros((_ROOM,), np.float32),
        minima=aligned_zeros((_GROUPS,), np.float32),
    )


def encode_by_shortlist(
    anchors: IntegerAnchors, program: Program, matrix: np.ndarray, out: np.ndarray, hashes: np.ndarray
) -> tuple[int, dict[str, np.ndarray]]:
    """Fill `out` with the same codes or real values as `encode_rows`, and return what it does."""
    rows, left = as_rows(matrix, max_magnitude(program.unit)), np.zeros(len(matrix), bool)
    codes = out if out.dtype == np.uint8 else np.empty((0, 0), np.uint8)
    values = out if out.dtype == np.float32 else np.empty((0, 0), np.float32)
    (ends, scratch), work = make_scratch(program, rows.n, _BLOCK), _make_work(anchors.words.shape[1])
    bad = _encode(anchors, program, ends, scratch, work, rows, codes, values, left, checksum_keys(rows.dim), hashes)
    if left.any():
        exact = np.empty((left.sum(), out.shape[1]), out.dtype)
        encode_rows(program, matrix[left], exact)
        out[left] = exact
    return bad, {}
