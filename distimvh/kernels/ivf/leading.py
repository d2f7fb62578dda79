"""Points, records and cached rows for a scan in two stages, of which the first reads only the leading axes.

A point is a line of float32: a rotated row as 16-bit words; its values on the leading axes as bytes, and again as
floats; and some scalars. The first of those is its tail, which is the length of what the axes leave out.

A record has a signed byte for each value of the row's residual, and then the row's entry: the squared length, the
factor and the tail as float32, and the residual on the leading axes as bytes that stand for themselves less 128.
"""

from typing import NamedTuple

import numpy as np

from distimvh.kernels import simd
from distimvh.kernels.encode import features
from distimvh.kernels.encode.project import PANEL as PROJECTED_PANEL
from distimvh.kernels.encode.project import TILE_ROWS, Panels, pack_panels, project
from distimvh.kernels.ivf.codes import CODE_AT, FACTOR_AT, NORM_AT, copy_bytes
from distimvh.kernels.ivf.products import TILE, WORDS, add_word_products, longest_narrow
from distimvh.kernels.ivf.tiles import ROUNDER, Tiles
from distimvh.kernels.jit import aligned_zeros, frozen, kernel, round_up, settled, step, zero_rows
from distimvh.kernels.rows import LANES

TAIL_AT, STEP_AT, SQUARES_AT = 0, 1, 2  # After a point's leading values. The last is a float64.
LEADING_STEP_AT, LEADING_SUM_AT, LEADING_ERROR_AT = 4, 5, 6  # Of its bytes. The sum is an int32, and the error squared.
ROUNDING_MARGIN = np.float32(2.5 / 12**0.5)  # For rounding a value to a whole number: 2.5 standard errors.
_LARGEST_BYTE = np.float32(64)  # Of a point, so that no two add up to more than 128.
ENTRY_FLOATS = 12
# A cached row's line: |x|² as its estimate needs it (float64), its number, its factor, and then its code.
LINE_ROW_AT, LINE_FACTOR_AT, LINE_CODE_AT = 8, 16, 32
_PROJECTED_AT_ONCE = 4 * TILE_ROWS


class Codebook(NamedTuple):
    """The centroids: as floats, as bytes padded to WORDS with a step each, and on the leading axes."""

    dim: int
    whole: np.ndarray
    values: np.ndarray
    steps: np.ndarray
    leading: np.ndarray


class SecondStage(NamedTuple):
    """What lies beside tiles of leading values, by slot. The tiles' own norms and factors are those of whole rows.

    `norms` is all of a first estimate that depends on the row alone: |r|² less its margin, 2f·(u·c), and t′².
    """

    norms: np.ndarray
    factors: np.ndarray
    tails: np.ndarray
    homes: np.ndarray  # Each slot's number in `lines`; or empty, if that is the slot itself.
    lines: np.ndarray


def leading_at(dim: int, n_axes: int) -> int:
    """Where a point's leading floats begin."""
    return round_up(round_up(dim, WORDS) // 2 + n_axes // 4, LANES)


@step
def kept_share(n_axes: int) -> np.float32:
    """The share of |y|² + |r|² that is left after the margin for rounding a row's entry."""
    return np.float32(1) - ROUNDING_MARGIN / longest_narrow(n_axes)


def axes_panels(axes: np.ndarray) -> Panels:
    """The projection on `axes`, [value, axis], with no more padding than this CPU needs."""
    panels, width = pack_panels(axes), round_up(axes.shape[1], PROJECTED_PANEL)
    return panels._replace(weights=panels.weights[: width * len(axes)], bias=panels.bias[:width])


@step
def product_with_words(values: np.ndarray, start: int, words: np.ndarray, at: int, width: int) -> int:
    """Of `width` bytes from `start` on, as signed, and the 16-bit words in the float32 array `words` from `at` on."""
    sums = simd.splat(np.int32(0), LANES)
    for i in range(0, width, WORDS):
        sums = add_word_products(sums, simd.load(values, start + i, WORDS), simd.load(words, at + (i >> 1), LANES))
    return simd.total(sums)


@step
def _store_words(rows: np.ndarray, start: int, width: int, squared: float, points: np.ndarray, at: int) -> tuple:
    """Round a row to words whose product with any bytes fits in 32 bits. Gives their step, and their sum of squares."""
    peak, squares = simd.splat(np.float32(0), LANES), simd.splat(0.0, LANES)
    for i in range(start, start + width, LANES):
        peak = simd.maximum(peak, simd.absolute(simd.load(rows, i, LANES)))
    size = np.float32(max(simd.largest(peak) / 32766, np.sqrt(squared * width) / 1.6e7, 1e-30))
    for i in range(0, width, LANES):
        shifted = simd.fma(simd.load(rows, start + i, LANES), np.float32(1) / size, ROUNDER)
        simd.store(points, at + (i >> 1), simd.convert(simd.reinterpret(shifted, np.uint32), np.uint16))
        whole = simd.convert(shifted - ROUNDER, np.float64)
        squares = simd.fma(whole, whole, squares)
    return size, simd.total(squares)


@step
def _store_bytes(points: np.ndarray, at: int, scalars: int, n_axes: int, length: np.float32) -> None:
    """Round the leading floats before `scalars`, of this length, to bytes at `at` for a narrow product."""
    peak = error = total = simd.splat(np.float32(0), LANES)
    for i in range(scalars - n_axes, scalars, LANES):
        peak = simd.maximum(peak, simd.absolute(simd.load(points, i, LANES)))
    size = max(length / longest_narrow(n_axes), simd.largest(peak) / _LARGEST_BYTE, np.float32(1e-18))
    for i in range(0, n_axes, LANES):
        values = simd.load(points, scalars - n_axes + i, LANES)
        shifted = simd.fma(values, np.float32(1) / size, ROUNDER)
        simd.store(points, at + (i >> 2), simd.convert(simd.reinterpret(shifted, np.uint32), np.uint8))
        missed = simd.fma(shifted - ROUNDER, -size, values)
        error, total = simd.fma(missed, missed, error), total + (shifted - ROUNDER)
    simd.store(points, scalars + LEADING_STEP_AT, size)
    simd.store(points, scalars + LEADING_SUM_AT, np.int32(simd.total(total)))
    simd.store(points, scalars + LEADING_ERROR_AT, simd.total(error))


@kernel
def _fill_points(
    panels: Panels, rotated: np.ndarray, width: int, projected: np.ndarray, points: np.ndarray, are_queries: bool
) -> None:
    """`rotated` is flat, and has room for whole tiles."""
    n_axes, stride = panels.n_outputs, points.shape[1]
    for first in range(0, len(points), _PROJECTED_AT_ONCE):
        n = min(_PROJECTED_AT_ONCE, len(points) - first)
        project(rotated[first * width :], width, n, panels, projected, rotated, first * width)
        for row in range(first, first + n):
            at, scalars = (row - first) * panels.bias.size, (row + 1) * stride - LANES
            for i in range(0, n_axes, LANES):
                simd.store(points, scalars - n_axes + i, simd.load(projected, at + i, LANES))
            squared = features.squared_norm(rotated, row * width, width)
            on_axes, first_byte = features.squared_norm(projected, at, n_axes), (width + WORDS - 1) // WORDS * LANES
            simd.store(points, scalars + TAIL_AT, np.float32(np.sqrt(max(squared - on_axes, 0.0))))
            if not are_queries:
                continue
            _store_bytes(points, row * stride + first_byte, scalars, n_axes, np.float32(np.sqrt(on_axes)))
            size, squares = _store_words(rotated, row * width, width, squared, points, row * stride)
            simd.store(points, scalars + STEP_AT, size)
            # Less twice what the rounding adds to a copy's distance, so that no copy seems to lie beyond 0.
            simd.store(points, scalars + SQUARES_AT, (squares - width / 6) * np.float64(size) * np.float64(size))


def empty_points(n: int, dim: int, n_axes: int) -> np.ndarray:
    return zero_rows(n, leading_at(dim, n_axes) + n_axes + LANES)


def fill_points(panels: Panels, rotated: np.ndarray, points: np.ndarray, *, are_queries: bool = True) -> None:
    """Make the point of each rotated row. It is the same on every CPU, and for a row alone or among others.

    Only a query needs words and bytes. Choosing a row's list and encoding the row take the leading floats and the tail.
    """
    n, width = rotated.shape
    assert (
        points.shape == (n, leading_at(width, panels.n_outputs) + panels.n_outputs + LANES) and panels.n_inputs <= width
    )
    assert points.dtype == np.float32 and points.flags.c_contiguous
    if n % TILE_ROWS:
        padded = np.zeros((round_up(n, TILE_ROWS), width), np.float32)
        padded[:n] = rotated
        rotated = padded
    projected = np.empty(_PROJECTED_AT_ONCE * panels.bias.size, np.float32)
    settled(_fill_points)(panels, frozen(rotated.ravel(), np.float32), width, projected, points, are_queries)


@step
def _store_residual(
    rows: np.ndarray, at: int, centroids: np.ndarray, list_no: int, longest: np.float32, zero: int, out: np.ndarray
) -> tuple[np.float32, np.float32]:
    """Round a residual to bytes that stand for themselves less `zero`, and are at most `longest`. Gives |r|² and f."""
    width, rounder = centroids.shape[1], np.float32(ROUNDER + zero)
    energy = peak = agreement = simd.splat(np.float32(0), LANES)
    for i in range(0, width, LANES):
        r = simd.load(rows, at + i, LANES) - simd.load(centroids, list_no * width + i, LANES)
        energy, peak = simd.fma(r, r, energy), simd.maximum(peak, simd.absolute(r))
    squared, tiny = simd.total(energy), np.float32(1e-18)
    scale = min(np.float32(127) / max(simd.largest(peak), tiny), longest / max(np.sqrt(squared), tiny))
    for i in range(0, width, LANES):
        r = simd.load(rows, at + i, LANES) - simd.load(centroids, list_no * width + i, LANES)
        shifted = simd.fma(r, scale, rounder)
        simd.store(out, i, simd.convert(simd.reinterpret(shifted, np.uint32), np.uint8))
        agreement = simd.fma(shifted - rounder, r, agreement)
    total = simd.total(agreement)
    return squared, squared / total if total > np.float32(1e-3) * np.sqrt(squared) else np.float32(0)


@kernel
def _encode(
    book: Codebook, rotated: np.ndarray, points: np.ndarray, lists: np.ndarray, values: np.ndarray, records: np.ndarray
) -> None:
    width, n_axes, size = book.whole.shape[1], book.leading.shape[1], records.shape[1]
    for row in range(len(points)):
        list_no, record, scalars = lists[row], row * size, (row + 1) * points.shape[1] - LANES
        upcoming = lists[min(row + 1, len(points) - 1)]
        for i in range(0, width, LANES):
            simd.prefetch(book.whole, upcoming * width + i)
        norm, factor = _store_residual(rotated, row * width, book.whole, list_no, np.float32(1e18), np.int64(0), values)
        simd.store(records, record + NORM_AT, norm)
        simd.store(records, record + FACTOR_AT, factor)
        copy_bytes(values, 0, records, record + CODE_AT, book.dim)
        entry, longest = record + CODE_AT + book.dim, longest_narrow(n_axes)
        norm, factor = _store_residual(points, scalars - n_axes, book.leading, list_no, longest, np.int64(128), values)
        simd.store(records, entry, norm)
        simd.store(records, entry + 4, factor)
        simd.store(records, entry + 8, simd.load_as(points, scalars + TAIL_AT, np.float32))
        copy_bytes(values, 0, records, entry + ENTRY_FLOATS, n_axes)


def encode_points(
    book: Codebook, rotated: np.ndarray, points: np.ndarray, lists: np.ndarray, records: np.ndarray
) -> None:
    """Fill all of each row's record but its number."""
    n_axes = book.leading.shape[1]
    assert records.shape == (len(points), CODE_AT + book.dim + ENTRY_FLOATS + n_axes)
    assert rotated.shape == (len(points), book.whole.shape[1]) and lists.max(initial=0) < len(book.whole)
    arrays = frozen(rotated, np.float32), frozen(points, np.float32), frozen(lists, np.int64)
    _encode(book, *arrays, aligned_zeros((book.whole.shape[1] + n_axes,), np.uint8), records)


class _Placed(NamedTuple):
    """Records by list: `counts[i]` of them belong to list `first_list + lists[i]`. `words` has room for a centroid."""

    records: np.ndarray
    lists: np.ndarray
    counts: np.ndarray
    first_list: int
    first_row: int
    words: np.ndarray


@kernel
def _place(book: Codebook, placed: _Placed, tiles: Tiles, stage: SecondStage) -> None:
    records, depth, width, at = placed.records, tiles.codes.shape[1], book.values.shape[1], 0
    for number in range(len(placed.lists)):
        own, list_no = placed.lists[number], placed.first_list + placed.lists[number]
        for i in range(0, width, WORDS):
            values = simd.convert(simd.load(book.values, list_no * width + i, WORDS), np.int16)
            simd.store(placed.words, i >> 1, values)
        size = np.float64(book.steps[list_no])
        centroid = size * size * product_with_words(book.values, list_no * width, placed.words, 0, width)
        for _ in range(placed.counts[number]):
            slot, entry = tiles.starts[own] * TILE + tiles.sizes[own], at + CODE_AT + book.dim
            tiles.sizes[own] += 1
            tiles.rows[slot] = placed.first_row + (simd.load_as(records, at, np.int64) & (1 << 8 * NORM_AT) - 1)
            tiles.norms[slot] = simd.load_as(records, at + NORM_AT, np.float32)
            tiles.factors[slot] = simd.load_as(records, at + FACTOR_AT, np.float32)
            line = slot * stage.lines.shape[1]
            copy_bytes(records, at + CODE_AT, stage.lines, line + LINE_CODE_AT, book.dim)
            along = size * product_with_words(stage.lines, line + LINE_CODE_AT, placed.words, 0, width)
            simd.store(stage.lines, line, centroid + tiles.norms[slot] + 2 * along * tiles.factors[slot])
            simd.store(stage.lines, line + LINE_ROW_AT, tiles.rows[slot])
            simd.store(stage.lines, line + LINE_FACTOR_AT, tiles.factors[slot])
            stage.factors[slot] = simd.load_as(records, entry + 4, np.float32)
            products = simd.splat(np.float32(0), LANES)
            for i in range(0, 4 * depth, LANES):
                u = simd.convert(simd.load(records, entry + ENTRY_FLOATS + i, LANES), np.float32) - 128.0
                products = simd.fma(u, simd.load(book.leading, list_no * 4 * depth + i, LANES), products)
            norm = kept_share(4 * depth) * simd.load_as(records, entry, np.float32)
            stage.tails[slot] = simd.load_as(records, entry + 8, np.float32)
            norm = simd.fma(stage.tails[slot], stage.tails[slot], norm)
            stage.norms[slot] = simd.fma(np.float32(2) * stage.factors[slot], simd.total(products), norm)
            to = (slot >> 4) * depth * TILE + (slot & 15)
            for i in range(depth):
                simd.store(tiles.codes, to + i * TILE, simd.load_as(records, entry + ENTRY_FLOATS + 4 * i, np.int32))
            at += records.shape[1]


def empty_stage(tiles: Tiles, dim: int) -> SecondStage:
    """With room for every slot of the tiles. It takes memory only where it is filled."""
    norms, factors, tails = (aligned_zeros(tiles.norms.shape, np.float32) for _ in range(3))
    lines = aligned_zeros((len(tiles.rows), LINE_CODE_AT + round_up(dim, WORDS)), np.uint8)
    return SecondStage(norms, factors, tails, np.empty(0, np.int64), lines)


def place_entries(
    book: Codebook,
    records: np.ndarray,
    lists: np.ndarray,
    counts: np.ndarray,
    tiles: Tiles,
    stage: SecondStage,
    *,
    first_list: int,
    first_row: int,
) -> None:
    """Append `counts[i]` of the records to the tiles' list `lists[i]`. Their numbers count from `first_row`."""
    room = TILE * (tiles.starts[lists + 1] - tiles.starts[lists]) - tiles.sizes[lists]
    assert records.shape == (counts.sum(), CODE_AT + book.dim + ENTRY_FLOATS + 4 * tiles.codes.shape[1])
    assert (counts <= room).all() and first_list + lists.max(initial=0) < len(book.values)
    arrays = frozen(records, np.uint8), frozen(lists, np.int64), frozen(counts, np.int64)
    _place(book, _Placed(*arrays, first_list, first_row, np.empty(leading_at(book.dim, 0), np.float32)), tiles, stage)
