"""The fused encoder: prepare → features → classes → linear map → bits, a cache-sized block of rows at a time."""

from typing import NamedTuple

import numpy as np

from distimvh.kernels import simd
from distimvh.kernels.encode import features
from distimvh.kernels.encode.project import COLUMN_PADDING, TILE_ROWS, Panels, project
from distimvh.kernels.jit import aligned_zeros, kernel, round_up, step
from distimvh.kernels.rows import LANES, Rows, as_rows, checksum_keys, prefetch_bytes, read_row, row_hash
from distimvh.limits import max_magnitude

NONE, NEAREST, RBF, DISTANCE, COSINE, CELLS = range(6)
NO_HASHES = np.empty(0, np.uint64)
_L1_BYTES = 32 << 10


class Program(NamedTuple):
    """An encoder laid out for this CPU. A stage that is absent has no outputs."""

    root: bool
    unit: bool
    mean: np.ndarray  # Padded to LANES.
    projection: Panels
    kind: int
    anchors: Panels  # Gives |c|² − 2x·c, and infinity in the padding.
    gamma: float
    n_neighbors: int
    classes: Panels  # Gives the logits, and minus infinity in the padding.
    linear: Panels
    table: np.ndarray  # The linear map row by row for NEAREST; the anchors, padded like the mean, for CELLS.

    @property
    def is_linear(self) -> bool:
        """Whether prepared rows go straight to the linear map."""
        return self.kind == NONE and not self.projection.n_outputs and not self.classes.n_outputs


class Ends(NamedTuple):
    """What every program has: its first and last stages, and their output for `block` rows."""

    root: bool
    unit: bool
    mean: np.ndarray
    linear: Panels
    block: int
    prepared: np.ndarray
    values: np.ndarray


class Scratch(NamedTuple):
    """Each stage's output for a block of rows, one row's nearest anchors, and every row's cell and distance from it."""

    prepared: np.ndarray
    projected: np.ndarray
    scores: np.ndarray
    shares: np.ndarray
    values: np.ndarray
    weights: np.ndarray
    nearest: np.ndarray
    cells: np.ndarray
    norms: np.ndarray


@step
def prepare(ends: Ends, x: np.ndarray, at: int) -> None:
    """Take a row's signed root and scale it to unit length, if the program says so, and subtract the mean."""
    width = ends.mean.size
    if ends.root:
        features.signed_root(x, at, width)
    if ends.unit:
        features.scale_to_unit(x, at, width)
    for i in range(0, width, LANES):
        simd.store(x, at + i, simd.load(x, at + i, LANES) - simd.load(ends.mean, i, LANES))


@step
def blend_anchors(program: Program, scratch: Scratch, row: int) -> None:
    """The weighted mean of the nearest anchors' embeddings."""
    k, n_scores, width = program.n_neighbors, program.anchors.bias.size, program.linear.bias.size
    features.smallest(scratch.scores, row * n_scores, n_scores, k, scratch.weights, scratch.nearest)
    features.nearest_weights(scratch.weights, k, program.gamma)
    for column in range(0, width, COLUMN_PADDING):
        sums = simd.load(program.linear.bias, column, COLUMN_PADDING)
        for j in range(k):
            embedding = simd.load(program.table, scratch.nearest[j] * width + column, COLUMN_PADDING)
            sums = simd.fma(embedding, scratch.weights[j], sums)
        simd.store(scratch.values, row * width + column, sums)


@step
def _take_residual(program: Program, scratch: Scratch, start: int, row: int) -> None:
    """Subtract the nearest anchor from a prepared row, and note which it was and how far."""
    x, width, n_scores = scratch.prepared, program.mean.size, program.anchors.bias.size
    features.smallest(scratch.scores, row * n_scores, n_scores, 1, scratch.weights, scratch.nearest)
    at, cell = row * width, scratch.nearest[0]
    for i in range(0, width, LANES):
        simd.store(x, at + i, simd.load(x, at + i, LANES) - simd.load(program.table, cell * width + i, LANES))
    scratch.cells[start + row], scratch.norms[start + row] = cell, np.sqrt(features.squared_norm(x, at, width))


@step
def _embed(program: Program, scratch: Scratch, start: int, n: int, upcoming: np.ndarray, ahead: int) -> None:
    """Take `n` prepared rows to `scratch.values`."""
    x, stride = scratch.prepared, program.mean.size
    if program.projection.n_outputs:
        project(x, stride, n, program.projection, scratch.projected, upcoming, ahead)
        x, stride = scratch.projected, program.projection.bias.size
    if program.kind != NONE:
        project(x, stride, n, program.anchors, scratch.scores, upcoming, ahead)
        width = program.anchors.bias.size
        for row in range(n):
            if program.kind == NEAREST:
                blend_anchors(program, scratch, row)
            elif program.kind == CELLS:
                _take_residual(program, scratch, start, row)
            elif program.kind == COSINE:
                features.cosines(scratch.scores, row * width, width)
            else:
                features.distances(scratch.scores, row * width, width, features.squared_norm(x, row * stride, stride))
                if program.kind == RBF:
                    features.radial_basis(scratch.scores, row * width, width, program.gamma)
        if program.kind != CELLS:
            x, stride = scratch.scores, width
    if program.classes.n_outputs:
        project(x, stride, n, program.classes, scratch.shares, upcoming, ahead)
        x, stride = scratch.shares, program.classes.bias.size
        for row in range(n):
            features.softmax(x, row * stride, stride)
    if program.kind != NEAREST:
        project(x, stride, n, program.linear, scratch.values, upcoming, ahead)


@step
def store_bits(bits: int, byte: int, n_bits: int, codes: np.ndarray, row: int) -> None:
    """Put 64 bits, given lowest first, at `codes[row, byte:]`, first bit highest, as `numpy.packbits` does."""
    n_bytes = codes.shape[1]
    if n_bits - byte * 8 < 64:
        bits &= (1 << (n_bits - byte * 8)) - 1
    bits = simd.reverse_bytes(simd.reverse_bits(bits))
    if byte + 8 <= n_bytes:
        simd.store(codes, row * n_bytes + byte, bits)
    else:
        for rest in range(byte, n_bytes):
            codes[row, rest] = bits >> (8 * (rest - byte))


@step
def store_row(ends: Ends, row: int, codes: np.ndarray, values: np.ndarray, to: int) -> None:
    """Put the signs of a row of `ends.values` in `codes[to]` or, if there are no codes, the row in `values[to]`."""
    width, n_bits = ends.linear.bias.size, ends.linear.n_outputs
    if codes.size:
        for bit in range(0, n_bits, 64):
            ones = simd.lanes_above(simd.load(ends.values, row * width + bit, 64), 0.0)
            store_bits(ones, bit // 8, n_bits, codes, to)
    else:
        for bit in range(n_bits):
            values[to, bit] = ends.values[row * width + bit]


@kernel
def _encode(
    ends: Ends,
    middle: tuple[Program, Scratch] | None,
    rows: Rows,
    codes: np.ndarray,
    values: np.ndarray,
    keys: np.ndarray,
    hashes: np.ndarray,
) -> int:
    """Fill `codes` or, if that is empty, `values`; and any `hashes`. Returns the first unusable row or -1.

    A linear program has no `middle`, so numba compiles none of the features for it.
    """
    stride = ends.mean.size
    upcoming = rows.floats if rows.floats.size else ends.mean
    for start in range(0, rows.n, ends.block):
        n = min(ends.block, rows.n - start)
        for row in range(n):
            if not read_row(rows, start + row, ends.prepared, row * stride):
                return start + row
            if hashes.size:
                hashes[start + row] = row_hash(ends.prepared, row * stride, keys)
            prefetch_bytes(rows, start + row)
            prepare(ends, ends.prepared, row * stride)
        ahead = (start + n) * rows.stride if rows.floats.size else 0
        if middle is None:
            project(ends.prepared, stride, n, ends.linear, ends.values, upcoming, ahead)
        else:
            _embed(middle[0], middle[1], start, n, upcoming, ahead)
        for row in range(n):
            store_row(ends, row, codes, values, start + row)
    return -1


def _block_rows(program: Program, n: int) -> int:
    """How many of `n` rows to encode at a time."""
    # Small weights stay in L1 beside a small block. Large ones are fetched once per block, so that is large.
    stages = program.projection, program.anchors, program.classes, program.linear
    n_weights = sum(panels.weights.nbytes for panels in stages)
    return min(round_up(max(n, 1), TILE_ROWS), TILE_ROWS * (2 if n_weights <= _L1_BYTES else 8))


def make_scratch(program: Program, n: int, block: int) -> tuple[Ends, Scratch]:
    """The buffers for encoding `n` rows, `block` at a time."""
    stages = program.projection, program.anchors, program.classes, program.linear
    widths = [program.mean.size] + [panels.bias.size for panels in stages]
    prepared, projected, scores, shares, values = (aligned_zeros((block * width,), np.float32) for width in widths)
    n_in_cells = n if program.kind == CELLS else 0
    cells, norms = np.empty(n_in_cells, np.uint16), np.empty(n_in_cells, np.float32)
    room = program.anchors.bias.size + COLUMN_PADDING
    weights, nearest = np.zeros(room, np.float32), np.zeros(room, np.int64)
    ends = Ends(program.root, program.unit, program.mean, program.linear, block, prepared, values)
    return ends, Scratch(prepared, projected, scores, shares, values, weights, nearest, cells, norms)


def encode_rows(
    program: Program, matrix: np.ndarray, out: np.ndarray, hashes: np.ndarray = NO_HASHES
) -> tuple[int, dict[str, np.ndarray]]:
    """Fill `out` with codes if it is uint8, else with the real values; and `hashes`, if given, with the rows' hashes.

    Returns the first unusable row or -1; and for CELLS, each row's cell and its distance from it.
    """
    rows = as_rows(matrix, max_magnitude(program.unit))
    codes = out if out.dtype == np.uint8 else np.empty((0, 0), np.uint8)
    values = out if out.dtype == np.float32 else np.empty((0, 0), np.float32)
    ends, scratch = make_scratch(program, max(rows.n, 1), _block_rows(program, rows.n))
    middle = None if program.is_linear else (program, scratch)
    bad = _encode(ends, middle, rows, codes, values, checksum_keys(rows.dim), hashes)
    extras = {"cells": scratch.cells, "norms": scratch.norms} if program.kind == CELLS else {}
    return bad, extras
