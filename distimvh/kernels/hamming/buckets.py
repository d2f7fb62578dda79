"""The Hamming scan over distinct codes, with ties ordered by a fine code.

A bucket holds the rows that share a code. A query first opens the bucket of its own code, which a binary search finds.
Only if that leaves room among its hits does it scan the other distinct codes, and it opens just those within its cut.

A hit is one int64 key, (distance << FINE_BITS | fine distance) << ROW_BITS | row. A query's cut is the key that a new
hit must beat, so the result does not depend on the order in which buckets are opened.
"""

from typing import Any, NamedTuple

import numpy as np

from distimvh.kernels import simd
from distimvh.kernels.groups import Pool, add_hit
from distimvh.kernels.hamming.tiles import BLOCK_WORDS, TILE, next_tile, query_words
from distimvh.kernels.hamming.topk import NO_HIT, ROW_BITS, ROW_MASK
from distimvh.kernels.jit import aligned_zeros, frozen, kernel, large_step, round_up, step, step_by_state
from distimvh.limits import MAX_FINE_BITS

FINE_BITS = MAX_FINE_BITS.bit_length()
_DISTANCE_AT = FINE_BITS + ROW_BITS
_LANES = 16
_IN_ORDER_UP_TO = 32  # Hits. So few are quicker to shift than to sift.
_USUAL_WORDS = MAX_FINE_BITS // 64
_SLOTS_AT_ONCE = 1024  # Whose fine codes stay in the CPU's cache while all the bucket's queries pass over them.
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # Odd, so that different words have different products.
_ALL_ELIGIBLE = frozen([], np.bool_)


class Buckets(NamedTuple):
    """Rows sorted by code. Bucket b has the slots from `starts[b]` to `starts[b + 1]`, in row order."""

    tiles: np.ndarray  # The distinct codes: uint64, (tiles, words, TILE).
    mixed: np.ndarray  # Each distinct code's first word times _MIXER, ascending.
    starts: np.ndarray
    fine: np.ndarray  # uint64, (words, slots), padded to whole vectors.
    positions: np.ndarray  # By slot: the row's position in the arrays that the buckets were made from.
    rows: np.ndarray  # By slot.

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self)


def make_buckets(codes: np.ndarray, fine_codes: np.ndarray, rows: np.ndarray) -> Buckets:
    """Sort one or more ascending `rows` into buckets. `fine_codes` may have no columns.

    The buckets are in a scrambled order: in that of the codes, a scan would keep meeting slightly nearer buckets.
    """
    assert 0 < len(codes) == len(fine_codes) == len(rows) < 2**32
    words = query_words(codes)
    order = np.lexsort((words * _MIXER).T[::-1])
    words = words.take(order, axis=0)
    starts = np.flatnonzero(np.r_[True, (words[1:] != words[:-1]).any(axis=1), True])
    distinct = words[starts[:-1]]
    padded = np.pad(distinct, ((0, round_up(len(distinct), TILE) - len(distinct)), (0, 0)))
    tiles = aligned_zeros((len(padded) // TILE, words.shape[1], TILE), np.uint64)
    tiles[...] = padded.reshape(-1, TILE, words.shape[1]).transpose(0, 2, 1)
    fine = aligned_zeros((-(-fine_codes.shape[1] // 8), round_up(len(rows), _LANES)), np.uint64)
    fine[:, : len(rows)] = query_words(fine_codes).take(order, axis=0).T
    return Buckets(
        frozen(tiles, np.uint64),
        frozen(distinct[:, 0] * _MIXER, np.uint64),
        frozen(starts, np.uint32),
        frozen(fine, np.uint64),
        frozen(order, np.uint32),
        frozen(rows[order], np.int64),
    )


class _Batch(NamedTuple):
    """The queries of one scan. A query's own bucket, if it has one, lies from `lows[query]` to `highs[query]`."""

    words: np.ndarray
    fine: np.ndarray  # With no columns, ties go by row.
    order: np.ndarray  # Queries with equal codes are neighbours in it.
    lows: np.ndarray
    highs: np.ndarray
    eligible: np.ndarray  # By position; empty if every row is.
    fine_distances: np.ndarray  # Scratch.


class BestRows(NamedTuple):
    """Each query's best keys as a max-heap, which starts full of NO_HIT."""

    cuts: np.ndarray
    heaps: np.ndarray


class BestGroups(NamedTuple):
    """Takes the place of `BestRows` in a scan for the best groups. `groups` are by position."""

    cuts: np.ndarray
    pool: Pool
    groups: np.ndarray


def best_rows(n_queries: int, k: int) -> BestRows:
    assert k > 0
    return BestRows(np.full(n_queries, NO_HIT), np.full((n_queries, k), NO_HIT))


@step
def _insert_in_order(heaps: np.ndarray, query: int, key: int) -> None:
    """Replace the root of a heap that is in descending order, and keep that order. No branch depends on the keys."""
    start, stop = query * heaps.shape[1], (query + 1) * heaps.shape[1]
    for at in range(start, stop - 1):
        after = simd.load_as(heaps, at + 1, np.int64)
        simd.store(heaps, at, max(after, key))
        key = min(after, key)
    simd.store(heaps, stop - 1, key)


@step
def _sift_down(heaps: np.ndarray, query: int, key: int) -> None:
    """Replace the root of any max-heap."""
    k, at = heaps.shape[1], 0
    while 2 * at + 1 < k:
        child = 2 * at + 1
        child += heaps[query, min(child + 1, k - 1)] > heaps[query, child]
        if heaps[query, child] <= key:
            break
        heaps[query, at] = heaps[query, child]
        at = child
    heaps[query, at] = key


@step
def _accept_row(best: BestRows, query: int, key: int, position: int) -> None:
    """Put `key` in place of the query's worst key."""
    if best.heaps.shape[1] <= _IN_ORDER_UP_TO:
        _insert_in_order(best.heaps, query, key)
    else:
        _sift_down(best.heaps, query, key)
    best.cuts[query] = best.heaps[query, 0]


@step
def _accept_in_group(best: BestGroups, query: int, key: int, position: int) -> None:
    best.cuts[query] = min(best.cuts[query], add_hit(best.pool, query, key, best.groups, position))


_accept = step_by_state({BestRows: _accept_row, BestGroups: _accept_in_group})


@step
def _next_slots(
    fine: np.ndarray, first: int, stop: int, batch: _Batch, query: int, bound: int, n_words: int
) -> tuple[int, int]:
    """The next _LANES slots with a fine distance below `bound`, and a mask of which. The mask is 0 at the end."""
    while first < stop:
        distances = simd.splat(np.uint64(0), _LANES)
        for word in range(n_words):
            theirs = simd.load(fine, word * fine.shape[1] + first, _LANES)
            distances += simd.popcount(theirs ^ simd.load_as(batch.fine, query * n_words + word, np.uint64))
        lanes = simd.lanes_below(simd.reinterpret(distances, np.int64), bound)
        if lanes:
            simd.store(batch.fine_distances, 0, distances)
            return first, lanes & ((1 << min(_LANES, stop - first)) - 1)
        first += _LANES
    return first, 0


@large_step
def _open(buckets: Buckets, start: int, stop: int, distance: Any, batch: _Batch, query: int, best: BestRows) -> None:
    """Offer a query the rows in some slots of one bucket, whose code lies at `distance` from the query's."""
    score, n_words, first = (
        distance << FINE_BITS,
        batch.fine.shape[1],
        start - start % _LANES,
    )  # Aligned loads are faster.
    while first < stop:
        may_win_tie = buckets.rows[max(first, start)] < best.cuts[query] & ROW_MASK  # Later slots have later rows.
        bound = (best.cuts[query] >> ROW_BITS) - score + may_win_tie
        if bound <= 0:
            return
        if n_words == _USUAL_WORDS:  # A constant count keeps the query in registers.
            first, lanes = _next_slots(buckets.fine, first, stop, batch, query, bound, _USUAL_WORDS)
        else:
            first, lanes = _next_slots(buckets.fine, first, stop, batch, query, bound, n_words)
        lanes &= -1 << max(start - first, 0)
        while lanes:
            lane = simd.trailing_zeros(lanes)
            lanes &= lanes - 1
            key = (score | batch.fine_distances[lane]) << ROW_BITS | buckets.rows[first + lane]
            position = np.int64(buckets.positions[first + lane])
            if key < best.cuts[query] and (not batch.eligible.size or batch.eligible[position]):
                _accept(best, query, key, position)
        first += _LANES


@step
def _slots(buckets: Buckets, bucket: int) -> tuple[Any, Any]:
    return np.int64(buckets.starts[bucket]), np.int64(buckets.starts[bucket + 1])


@step
def _has_code(buckets: Buckets, bucket: int, words: np.ndarray, query: int) -> bool:
    is_equal = True
    for word in range(words.shape[1]):
        is_equal &= buckets.tiles[bucket // TILE, word, bucket % TILE] == words[query, word]
    return is_equal


@step
def _open_own_buckets(buckets: Buckets, batch: _Batch, best: BestRows) -> None:
    """Take the queries in runs that have the same buckets to look in, and pass each run over their slots together."""
    order, run_stop = batch.order, 0
    while run_stop < len(order):
        run_start, low, high = run_stop, batch.lows[order[run_stop]], batch.highs[order[run_stop]]
        while run_stop < len(order) and batch.lows[order[run_stop]] == low and batch.highs[order[run_stop]] == high:
            run_stop += 1
        for bucket in range(low, high):
            start, stop = _slots(buckets, bucket)
            for first in range(start, stop, _SLOTS_AT_ONCE):
                for at in range(run_start, run_stop):
                    if _has_code(buckets, bucket, batch.words, order[at]):
                        _open(buckets, first, min(first + _SLOTS_AT_ONCE, stop), np.int64(0), batch, order[at], best)


@kernel
def _scan(buckets: Buckets, batch: _Batch, best: BestRows, tiles_at_once: int, distances: np.ndarray) -> None:
    """Open each query's own bucket. Then pass the queries that need more over the codes, a block of tiles at a time."""
    _open_own_buckets(buckets, batch, best)
    for start in range(0, len(buckets.tiles), tiles_at_once):
        stop = min(start + tiles_at_once, len(buckets.tiles))
        for query in batch.order:
            tile = start
            while tile < stop and best.cuts[query] >> _DISTANCE_AT:
                bound = (best.cuts[query] >> _DISTANCE_AT) + 1
                tile = next_tile(buckets.tiles, tile, stop, batch.words, query, bound, distances)
                lanes = simd.lanes_below(simd.load(distances, 0, TILE), bound) if tile < stop else 0
                while lanes:
                    lane = simd.trailing_zeros(lanes)
                    lanes &= lanes - 1
                    bucket = tile * TILE + lane
                    if bucket < len(buckets.mixed) and 0 < distances[lane] <= best.cuts[query] >> _DISTANCE_AT:
                        first, last = _slots(buckets, bucket)
                        _open(buckets, first, last, distances[lane], batch, query, best)
                tile += 1


def scan_buckets(
    buckets: Buckets,
    eligible: np.ndarray | None,
    codes: np.ndarray,
    fine_codes: np.ndarray | None,
    best: BestRows | BestGroups,
) -> None:
    """Record in `best` the hits of the queries with these codes. `eligible` is a mask by position."""
    words = query_words(codes)
    fine = query_words(codes[:, :0] if fine_codes is None else fine_codes)
    assert words.shape[1] == buckets.tiles.shape[1] and fine.shape[1] in (0, len(buckets.fine))
    assert len(words) == len(fine) == len(best.cuts) and (eligible is None or len(eligible) == len(buckets.rows))
    mixed = words[:, 0] * _MIXER
    batch = _Batch(
        words,
        fine,
        mixed.argsort(),
        buckets.mixed.searchsorted(mixed, "left"),
        buckets.mixed.searchsorted(mixed, "right"),
        _ALL_ELIGIBLE if eligible is None else frozen(eligible, np.bool_),
        np.empty(_LANES, np.int64),
    )
    _scan(buckets, batch, best, max(1, BLOCK_WORDS // (words.shape[1] * TILE)), np.empty(TILE, np.int64))
