"""The kernels that are written anew for each CPU, against slow twins. They compile quickly enough for an emulator."""

import hashlib

import numba
import numpy as np

from distimvh.kernels import jit
from distimvh.kernels.ivf import first_stage
from distimvh.kernels.ivf.first_stage import LINE, rank_stretch, room_for
from distimvh.kernels.ivf.leading import empty_stage, product_with_words
from distimvh.kernels.ivf.products import PANEL, PANEL_TILES, QUERIES, ROW_OFFSET, TILE, multiply
from distimvh.kernels.ivf.tiles import empty_tiles
from distimvh.kernels.pipelines import KernelCompiler

N_ROWS, N_QUERIES, N_AXES = 170, 8, 48
uncached_kernel = numba.njit(pipeline_class=KernelCompiler, **jit._OPTIONS)


@uncached_kernel
def wide_products(tiles, n_tiles, queries, starts, n, out):
    multiply(tiles, 0, None, n_tiles, queries, starts, 0, n, out, False)


@uncached_kernel
def ranks(tiles, stage, rows, room, first, n, bounds):
    return rank_stretch(tiles, stage, rows, room, first, n, bounds)


@uncached_kernel
def word_product(values, words):
    return product_with_words(values, 0, words, 0, len(values))


def laid_out(rows, queries):
    """Tiles of the rows, and a room with the queries. Both are given as whole numbers."""
    tiles, room = empty_tiles(np.array([len(rows)]), N_AXES), room_for(N_AXES)
    padded = np.pad(rows + 128, ((0, -len(rows) % TILE), (0, 0))).astype(np.uint8).view(np.int32)
    tiles.codes[:] = padded.reshape(-1, TILE, N_AXES // 4).transpose(0, 2, 1)
    room.numbers[:N_QUERIES] = np.arange(N_QUERIES)
    room.values[:N_QUERIES] = queries.astype(np.int8).view(np.int32)
    room.starts[:N_QUERIES] = (ROW_OFFSET - 128) * queries.sum(axis=1)
    return tiles, room


def check_wide_products(rng):
    """Of every shape, and with the largest values."""
    rows, queries = rng.integers(-128, 128, (PANEL, N_AXES)), rng.integers(-64, 65, (N_QUERIES, N_AXES))
    rows[0], rows[1], queries[0], queries[1] = 127, -128, 64, -64
    tiles, room = laid_out(rows, queries)
    for n_tiles in range(1, PANEL_TILES + 1):
        for n in range(1, QUERIES + 1):
            room.sums[:] = 0
            wide_products(tiles.codes, n_tiles, room.values, room.starts, n, room.sums)
            found = room.sums.reshape(QUERIES, PANEL)[:n, : n_tiles * TILE]
            np.testing.assert_array_equal(found, queries[:n] @ rows[: n_tiles * TILE].T)


def check_word_products(rng):
    values, words = rng.integers(-128, 128, 96), rng.integers(-32766, 32767, 96)
    assert word_product(values.astype(np.int8).view(np.uint8), words.astype(np.int16).view("f4")) == values @ words


def checked_ranks(rng):
    """The first stage's ranks. The first two rows give the greatest narrow product and the least."""
    rows = rng.integers(-20, 21, (N_ROWS, N_AXES))
    queries, longest = rng.integers(-20, 21, (N_QUERIES, N_AXES)), int((2**15 / N_AXES) ** 0.5)
    rows[0], rows[1], queries[0] = longest, -longest, longest
    tiles, room = laid_out(rows, queries)
    stage, bounds = empty_stage(tiles, N_AXES), np.linspace(-200, 200, N_QUERIES, dtype=np.float32)
    for array in (stage.norms, stage.factors, stage.tails, room.terms):
        array[:] = rng.integers(1, 1 << 20, array.shape) / (1 << 20)
    norms, factors, tails = (array[:N_ROWS].astype(np.float64) for array in (stage.norms, stage.factors, stage.tails))
    gains, tail_gains = room.terms[:N_QUERIES, [first_stage._GAIN, first_stage._TAIL_GAIN]].T[:, :, None]
    found = []
    for first, n in ((0, 1), (1, 2), (3, 5)):
        n_passed = ranks(tiles, stage, (0, N_ROWS), room, first, n, bounds)
        found.append(room.ranks.reshape(QUERIES, LINE)[:n, :N_ROWS].copy())
        passed = [at + lane for at, mask in room.passed[:n_passed].tolist() for lane in range(64) if mask >> lane & 1]
        lines, slots = np.nonzero(found[-1] <= room.limits[:n, None])
        assert sorted(passed) == list(lines * LINE + slots) and 0 < len(passed) < n * N_ROWS
    found = np.vstack(found)
    np.testing.assert_allclose(found, gains * factors * (queries @ rows.T) + tail_gains * tails + norms, 1e-6, 1e-6)
    return found


def checked_digest():
    """Check every kernel, and return a digest of the ranks, which must not depend on the CPU."""
    rng = np.random.default_rng(0)
    check_wide_products(rng)
    check_word_products(rng)
    return hashlib.sha256(checked_ranks(rng)).hexdigest()


def first_stage_assembly():
    """After `checked_digest` has compiled it."""
    return ranks.inspect_asm(ranks.signatures[0])
