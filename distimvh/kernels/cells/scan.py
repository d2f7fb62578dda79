"""Ranking the rows of probed cells by an estimate of their squared distance.

For a row at distance r from its anchor c, with code b in ±1, and a query at distance s from c:

    estimate = s² + r² − 2r·(b·y),  where y = (q − c)R

The query is rotated once, and y is a subtraction. It is rounded to the levels ±1 and ±3, as in RaBitQ (Gao and Long,
2024), so b·y takes two population counts per word. Visits are grouped by cell, which keeps its codes in L1.
A hit's key is the estimate's top 26 bits, then its row.
"""

from typing import NamedTuple

import numpy as np

from distimvh.kernels import simd
from distimvh.kernels.groups import NO_CUT, Pool, add_hit, better_key, prefetch_hits, same_group
from distimvh.kernels.hamming.tiles import code_word
from distimvh.kernels.hamming.topk import NO_HIT, ROW_BITS
from distimvh.kernels.jit import AVX512, aligned_zeros, frozen, kernel, step, step_by_state
from distimvh.kernels.ordering import keep_smallest, ordered_bits, store_from_bits

TILE = 64 if AVX512 else 16
_DROPPED_BITS = 32 - (63 - ROW_BITS)
_LARGE_FROM, _LEVEL_GAIN = 0.98, 1.785  # For a unit normal y: where level 3 begins, and the mean of y·level.


class CellRows(NamedTuple):
    """Rows grouped by cell, each cell in whole tiles. Padding has an infinite norm."""

    starts: np.ndarray  # Each cell's first tile.
    words: np.ndarray  # [tile, 32-bit word, lane]
    norms: np.ndarray
    rows: np.ndarray

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self)

    def copy_norms(self) -> np.ndarray:
        norms = aligned_zeros(self.norms.shape, np.float32)
        norms[:] = self.norms
        return norms


@kernel
def _place(
    codes: np.ndarray,
    cells: np.ndarray,
    norms: np.ndarray,
    rows: np.ndarray,
    next_slots: np.ndarray,
    block: CellRows,
    slots: np.ndarray,
) -> None:
    for i in range(len(codes)):
        slot = slots[i] = next_slots[cells[i]]
        next_slots[cells[i]] += 1
        block.norms[slot], block.rows[slot] = norms[i], rows[i]
        for word in range(0, block.words.shape[1], 2):
            value = code_word(codes, i, word // 2)
            block.words[slot // TILE, word, slot % TILE] = value
            block.words[slot // TILE, word + 1, slot % TILE] = value >> np.uint64(32)


def make_block(pieces: list[tuple[np.ndarray, ...]], n_cells: int) -> tuple[CellRows, np.ndarray]:
    """From (codes, cells, norms, rows) of several shards. Also returns the slot that each row went to."""
    counts = np.sum([np.bincount(cells, minlength=n_cells) for _, cells, _, _ in pieces], axis=0)
    assert len(counts) == n_cells
    starts, n_words = np.r_[0, np.cumsum(-(-counts // TILE))], 2 * -(-pieces[0][0].shape[1] // 8)
    n_slots, next_slots = int(starts[-1]) * TILE, starts * TILE
    words = aligned_zeros((n_slots // TILE, n_words, TILE), np.uint32)
    block = CellRows(starts, words, aligned_zeros((n_slots,), np.float32), np.empty(n_slots, np.int64))
    block.norms[:] = np.inf
    slots, first = np.empty(counts.sum(), np.uint32), 0
    for piece in pieces:
        _place(*map(frozen, piece, (np.uint8, np.uint16, np.float32, np.int64)), next_slots, block, slots[first:])
        first += len(piece[0])
    return block, slots


class Visits(NamedTuple):
    queries: np.ndarray
    cells: np.ndarray
    squared: np.ndarray  # From the query to the cell's anchor.


class Rotated(NamedTuple):
    """Centred queries and anchors times R, padded with zeros to whole 64-bit words."""

    queries: np.ndarray
    anchors: np.ndarray
    n_bits: int


def _frozen_rotated(rotated: Rotated) -> Rotated:
    return Rotated(frozen(rotated.queries, np.float32), frozen(rotated.anchors, np.float32), int(rotated.n_bits))


@step
def _stored_order(lanes: int) -> int:
    return simd.reverse_bytes(simd.reverse_bits(lanes))


@step
def _round_query(rotated: Rotated, query: int, cell: int, planes: np.ndarray) -> tuple[np.float32, int]:
    """Fill the planes of y's signs and of its large values. Returns 2y per level, and the sum of the levels' sizes."""
    width, energy = rotated.queries.shape[1], simd.splat(np.float32(0), 64)
    for i in range(0, width, 64):
        y = simd.load(rotated.queries, query * width + i, 64) - simd.load(rotated.anchors, cell * width + i, 64)
        energy = simd.fma(y, y, energy)
    spread, total = np.sqrt(simd.total(energy) / np.float32(rotated.n_bits)), rotated.n_bits
    for i in range(0, width, 64):
        y = simd.load(rotated.queries, query * width + i, 64) - simd.load(rotated.anchors, cell * width + i, 64)
        large = simd.lanes_above(simd.absolute(y), spread * np.float32(_LARGE_FROM))
        simd.store(planes, i // 32, _stored_order(simd.lanes_above(y, 0.0)))
        simd.store(planes, (width + i) // 32, _stored_order(large))
        total += 2 * simd.popcount(large)
    return spread * np.float32(2 / _LEVEL_GAIN), total


class _State(NamedTuple):
    k: int
    bounds: np.ndarray  # No estimate above this can be among the best k.
    sizes: np.ndarray
    keys: np.ndarray
    room: int


class _GroupState(NamedTuple):
    """Takes the place of `_State` in a scan for the best groups. `groups` are those of the block's slots."""

    bounds: np.ndarray
    pool: Pool
    groups: np.ndarray


@step
def _key(block: CellRows, tile: int, lane: int, estimates: np.ndarray) -> int:
    row = simd.load_as(block.rows, tile * TILE + lane, np.int64)
    return ordered_bits(estimates, lane) >> _DROPPED_BITS << ROW_BITS | row


@step
def _set_bound(bounds: np.ndarray, query: int, key: int) -> None:
    """Bound a query by the largest estimate that has this key's score."""
    store_from_bits(bounds, query, (((key >> ROW_BITS) + 1) << _DROPPED_BITS) - 1)


@step
def _record_rows(state: _State, query: int, block: CellRows, tile: int, lanes: int, estimates: np.ndarray) -> None:
    """Record these lanes of a tile as hits, and lower the query's bound if its room is running out."""
    at, size = query * state.room, state.sizes[query]
    while lanes:
        simd.store(state.keys, at + size, _key(block, tile, simd.trailing_zeros(lanes), estimates))
        lanes &= lanes - 1
        size += 1
    if size > state.room - TILE:
        _set_bound(state.bounds, query, keep_smallest(state.keys, at, at + size, state.k))
        size = state.k
    state.sizes[query] = size


@step
def _record_groups(
    state: _GroupState, query: int, block: CellRows, tile: int, lanes: int, estimates: np.ndarray
) -> None:
    """The same for groups. A group's rows often adjoin, and then only the best of them need reach the pool."""
    pool, groups, first = state.pool, state.groups, tile * TILE
    while lanes:
        lane = simd.trailing_zeros(lanes)
        key = _key(block, tile, lane, estimates)
        lanes &= lanes - 1
        while (
            lanes and not pool.n_extra and same_group(groups, first + lane, groups, first + simd.trailing_zeros(lanes))
        ):
            key = better_key(pool, query, key, _key(block, tile, simd.trailing_zeros(lanes), estimates))
            lanes &= lanes - 1
        cut = add_hit(pool, query, key, groups, first + lane)
        if cut != NO_CUT:
            _set_bound(state.bounds, query, cut)
            lanes &= simd.lanes_at_most(simd.load(estimates, 0, TILE), state.bounds[query])


@step
def _prefetch_rows(state: _State, block: CellRows, visits: Visits, visit: int, ahead: int) -> None:
    """Fetch what the query `ahead` will write to."""
    simd.prefetch(state.keys, ahead * state.room + state.sizes[ahead])


@step
def _prefetch_groups(state: _GroupState, block: CellRows, visits: Visits, visit: int, ahead: int) -> None:
    """The same for groups. At the start of several visits to one cell, also fetch the groups of its rows."""
    prefetch_hits(state.pool, ahead)
    cell = np.int64(visits.cells[visit])
    is_first = visit == 0 or visits.cells[visit - 1] != cell
    if is_first and visit + 1 < len(visits.cells) and visits.cells[visit + 1] == cell:
        for word in range(2 * TILE * block.starts[cell], 2 * TILE * block.starts[cell + 1], 8):
            simd.prefetch(state.groups, word)


_record = step_by_state({_State: _record_rows, _GroupState: _record_groups})
_prefetch = step_by_state({_State: _prefetch_rows, _GroupState: _prefetch_groups})


@kernel
def _scan(
    block: CellRows, rotated: Rotated, visits: Visits, state: _State, planes: np.ndarray, estimates: np.ndarray
) -> None:
    n_words = block.words.shape[1]
    for visit in range(len(visits.cells)):
        query, cell = visits.queries[visit], np.int64(visits.cells[visit])
        if block.starts[cell] == block.starts[cell + 1]:
            continue
        gain, total = _round_query(rotated, query, cell, planes)
        ahead = visits.queries[min(visit + 2, len(visits.cells) - 1)]
        for i in range(0, rotated.queries.shape[1], 16):
            simd.prefetch(rotated.queries, ahead * rotated.queries.shape[1] + i)
        _prefetch(state, block, visits, visit, ahead)
        offset, squared, bound = gain * np.float32(total), visits.squared[visit], state.bounds[query]
        for tile in range(block.starts[cell], block.starts[cell + 1]):
            differing = large = simd.splat(np.uint32(0), TILE)
            for word in range(n_words):
                difference = simd.load(block.words, (tile * n_words + word) * TILE, TILE) ^ simd.load_as(
                    planes, word, np.uint32
                )
                differing += simd.popcount(difference)
                large += simd.popcount(difference & simd.load_as(planes, n_words + word, np.uint32))
            r = simd.load(block.norms, tile * TILE, TILE)
            values = simd.fma(
                r, simd.fma(simd.convert(differing + large + large, np.float32), gain + gain, r - offset), squared
            )
            lanes = simd.lanes_at_most(values, bound)
            if lanes:
                simd.store(estimates, 0, values)
                _record(state, query, block, tile, lanes, estimates)
                bound = state.bounds[query]


def _scan_block(block: CellRows, rotated: Rotated, visits: Visits, state: _State | _GroupState) -> None:
    width = rotated.queries.shape[1]
    assert 32 * block.words.shape[1] == width and len(block.starts) == len(rotated.anchors) + 1
    visits = Visits(*map(frozen, visits, (np.int64, np.uint16, np.float32)))
    scratch = np.empty(width // 16, np.uint32), aligned_zeros((TILE,), np.float32)
    _scan(block, _frozen_rotated(rotated), visits, state, *scratch)


class CellTopK:
    """The k best rows of each query, over blocks in any order."""

    def __init__(self, rotated: Rotated, visits: Visits, k: int) -> None:
        n, room = len(rotated.queries), 2 * k + TILE
        self._rotated, self._visits = rotated, visits
        bounds = np.full(n, np.finfo(np.float32).max)
        self._state = _State(k, bounds, np.zeros(n, np.int64), np.full(n * room, NO_HIT), room)

    def feed(self, block: CellRows) -> None:
        _scan_block(block, self._rotated, self._visits, self._state)

    def finish(self) -> np.ndarray:
        keys = self._state.keys.reshape(-1, self._state.room)
        keys[np.arange(self._state.room) >= self._state.sizes[:, None]] = NO_HIT
        keys.sort(axis=1)
        return keys[:, : self._state.k].copy()


class CellTopGroups:
    """Fills a pool with each query's best groups, over blocks in any order."""

    def __init__(self, rotated: Rotated, visits: Visits, pool: Pool) -> None:
        assert len(rotated.queries) == len(pool.sizes)
        self._rotated, self._visits, self._pool = rotated, visits, pool
        self._bounds = np.full(len(rotated.queries), np.finfo(np.float32).max)

    def feed(self, block: CellRows, groups: np.ndarray) -> None:
        assert groups.shape == (len(block.rows), 2)
        _scan_block(block, self._rotated, self._visits, _GroupState(self._bounds, self._pool, frozen(groups, np.int64)))


@kernel
def _hamming(rotated: Rotated, queries: np.ndarray, cells: np.ndarray, codes: np.ndarray, out: np.ndarray) -> None:
    width = rotated.queries.shape[1]
    for hit in range(len(out)):
        for i in range(0, width, 64):
            y = simd.load(rotated.queries, queries[hit] * width + i, 64) - simd.load(
                rotated.anchors, cells[hit] * width + i, 64
            )
            out[hit] += simd.popcount(
                _stored_order(simd.lanes_above(y, 0.0)) ^ np.int64(code_word(codes, hit, i // 64))
            )


def residual_hamming(rotated: Rotated, queries: np.ndarray, cells: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The distance from each code to its query's code in the same cell."""
    assert cells.max(initial=0) < len(rotated.anchors)
    out = np.zeros(len(codes), np.int32)
    _hamming(_frozen_rotated(rotated), frozen(queries, np.int64), frozen(cells, np.int64), frozen(codes, np.uint8), out)
    return out
