"""Each query's best groups of rows so far, during any scan.

A hit is an int64 key, where smaller is better, and a group is two int64 words. Hits pile up in a pool, which is thinned
whenever it has doubled. That keeps the best hit of each of the best groups, and gives the scan a cut that later hits
must beat. So the pool stays small however many rows a group has, and its final content does not depend on their order.

Where only the best hits are wanted, a small table of hints per query finds most groups that are in the pool already.
A hit then just lowers its group's key, which spares most of the thinning.
"""

from typing import NamedTuple

import numpy as np

from distimvh.kernels import simd
from distimvh.kernels.jit import frozen, kernel, large_step, step
from distimvh.kernels.ordering import keep_smallest
from distimvh.limits import MAX_ROWS

NO_CUT = np.iinfo(np.int64).max
_ROW_MASK = MAX_ROWS - 1  # A key ends in its row.
_FEWEST_NEW_HITS = 8  # Between two thinnings.
_NEW_HIT_COST = 8  # A new hit brings the next thinning this much nearer than one that only lowers a key.
_PREFETCHED_HITS = 32
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class Quota(NamedTuple):
    """Keep the best hit of `n_groups` groups, and the `n_extra` best other hits that rank before the last of those."""

    n_groups: int
    n_extra: int = 0

    @property
    def n_hits(self) -> int:
        return self.n_groups + self.n_extra


class Pool(NamedTuple):
    """Query i has `sizes[i]` hits from position `i * room` on, and is thinned when `credits[i]` are spent."""

    n_groups: int
    n_extra: int
    room: int
    own_rows: np.ndarray  # The row that each query leaves out, or -1.
    sizes: np.ndarray
    credits: np.ndarray
    keys: np.ndarray
    groups: np.ndarray
    hint_bits: int
    hints: np.ndarray  # By query and hash of a group: the number of a hit that may be of that group.
    table: np.ndarray  # This and the rest are scratch.
    is_best: np.ndarray
    ranked: np.ndarray


@step
def _at(values: np.ndarray, position: int) -> int:
    """`values.flat[position]`, without the test for a negative position that indexing makes."""
    return simd.load_as(values, position, np.int64)


@step
def same_group(these: np.ndarray, i: int, those: np.ndarray, j: int) -> bool:
    """Whether `these[i]` and `those[j]` are one group."""
    return (_at(these, 2 * i) ^ _at(those, 2 * j)) | (_at(these, 2 * i + 1) ^ _at(those, 2 * j + 1)) == 0


@step
def _put(pool: Pool, hit: int, key: int, groups: np.ndarray, position: int) -> None:
    simd.store(pool.keys, hit, key)
    simd.store(pool.groups, 2 * hit, simd.load(groups, 2 * position, 2))


@step
def _hash(groups: np.ndarray, hit: int, n_bits: int) -> int:
    mixed = np.uint64(_at(groups, 2 * hit) ^ _at(groups, 2 * hit + 1)) * _GOLDEN
    return int(np.int64(mixed >> np.uint64(64 - n_bits)))


@step
def _hint(pool: Pool, query: int, groups: np.ndarray, hit: int) -> int:
    """Where in `hints` this query has its hint for this hit's group."""
    return (query << pool.hint_bits) + _hash(groups, hit, pool.hint_bits)


@step
def _clear(table: np.ndarray, n_hits: int) -> int:
    """Empty enough of a hash table for this many hits, and return the bits of a slot's number."""
    n_bits = 1
    while 1 << n_bits < 2 * n_hits:
        n_bits += 1
    for slot in range(1 << n_bits):
        table[slot] = -1
    return n_bits


@step
def _slot(table: np.ndarray, n_bits: int, groups: np.ndarray, hit: int) -> int:
    """The slot that holds a hit of the same group, or else the empty one where this hit belongs."""
    slot = _hash(groups, hit, n_bits)
    while table[slot] >= 0 and not same_group(groups, table[slot], groups, hit):
        slot = (slot + 1) & ((1 << n_bits) - 1)
    return slot


@step
def _mark_best(pool: Pool, start: int, size: int) -> None:
    """Give each group's first hit the group's best key, and set `is_best` for it."""
    keys, n_bits = pool.keys, _clear(pool.table, size)
    for hit in range(start, start + size):
        slot = _slot(pool.table, n_bits, pool.groups, hit)
        first = pool.table[slot]
        pool.is_best[hit - start] = first < 0
        if first < 0:
            pool.table[slot] = hit
        else:
            keys[first], keys[hit] = min(keys[first], keys[hit]), max(keys[first], keys[hit])


@step
def _nth_key(pool: Pool, start: int, size: int, is_best: bool, n: int) -> int:
    """The n-th smallest key of the hits that are their groups' best, or of the others. NO_CUT if there are fewer."""
    count = 0
    for i in range(size):
        pool.ranked[count] = pool.keys[start + i]
        count += pool.is_best[i] == is_best
    return keep_smallest(pool.ranked, 0, count, n) if count >= n else NO_CUT


@large_step
def _thin(pool: Pool, query: int) -> int:
    """Keep a query's quota. Returns the cut: the best key of its last group, or NO_CUT while it lacks groups."""
    start, size = query * pool.room, pool.sizes[query]
    _mark_best(pool, start, size)
    cut = _nth_key(pool, start, size, True, pool.n_groups)
    extra_cut = min(cut, _nth_key(pool, start, size, False, pool.n_extra)) if pool.n_extra else -1
    kept = 0
    for i in range(size):
        key = _at(pool.keys, start + i)
        _put(pool, start + kept, key, pool.groups, start + i)
        kept += key <= (cut if pool.is_best[i] else extra_cut)
    pool.sizes[query] = kept
    pool.credits[query] = _NEW_HIT_COST * max(kept, _FEWEST_NEW_HITS)
    for i in range(kept):
        simd.store(pool.hints, _hint(pool, query, pool.groups, start + i), np.uint32(i))
    return cut


@step
def _is_own(pool: Pool, query: int, key: int) -> bool:
    return key & _ROW_MASK == _at(pool.own_rows, query)


@step
def better_key(pool: Pool, query: int, key: int, other: int) -> int:
    """The smaller of two keys, unless that is the query's own row."""
    smaller = min(key, other)
    return max(key, other) if _is_own(pool, query, smaller) else smaller


@step
def add_hit(pool: Pool, query: int, key: int, groups: np.ndarray, position: int) -> int:
    """Record a hit of the group `groups[position]`. Returns the query's new cut, or NO_CUT if there is no new one."""
    if _is_own(pool, query, key):
        return NO_CUT
    start, size, hint = query * pool.room, _at(pool.sizes, query), _hint(pool, query, groups, position)
    known = start + np.int64(simd.load_as(pool.hints, hint, np.uint32))
    if not pool.n_extra and (known < start + size) & same_group(pool.groups, known, groups, position):
        simd.store(pool.keys, known, min(_at(pool.keys, known), key))
        credits = _at(pool.credits, query) - 1
    else:
        _put(pool, start + size, key, groups, position)
        simd.store(pool.hints, hint, np.uint32(size))
        simd.store(pool.sizes, query, size + 1)
        credits = _at(pool.credits, query) - _NEW_HIT_COST
    simd.store(pool.credits, query, credits)
    return _thin(pool, query) if credits <= 0 else NO_CUT


@step
def prefetch_hits(pool: Pool, query: int) -> None:
    """Fetch as much of a query's hits and hints as a small quota has."""
    for word in range(0, _PREFETCHED_HITS, 8):
        simd.prefetch(pool.keys, query * pool.room + word)
    for word in range(0, 2 * _PREFETCHED_HITS, 8):
        simd.prefetch(pool.groups, 2 * query * pool.room + word)
    for hint in range(0, 2 * _PREFETCHED_HITS, 16):
        simd.prefetch(pool.hints, (query << pool.hint_bits) + hint)


@kernel
def _add_hits(pool: Pool, keys: np.ndarray, groups: np.ndarray, offsets: np.ndarray) -> None:
    for query in range(len(pool.sizes)):
        for hit in range(offsets[query], offsets[query + 1]):
            add_hit(pool, query, keys[hit], groups, hit)


@kernel
def _thin_all(pool: Pool, cuts: np.ndarray) -> None:
    for query in range(len(pool.sizes)):
        cuts[query] = _thin(pool, query)


def cuts_of(pool: Pool) -> np.ndarray:
    """Keep each query's quota, and return its cut."""
    cuts = np.empty(len(pool.sizes), np.int64)
    _thin_all(pool, cuts)
    return cuts


def _table(n_hits: int) -> np.ndarray:
    return np.empty(4 * n_hits + 2, np.int64)


def make_pool(n_queries: int, quota: Quota, own_rows: np.ndarray | None = None) -> Pool:
    assert quota.n_groups > 0 and (own_rows is None or len(own_rows) == n_queries)
    room = 2 * quota.n_hits + _FEWEST_NEW_HITS
    hint_bits = 1 if quota.n_extra else (2 * room).bit_length()
    return Pool(
        n_groups=quota.n_groups,
        n_extra=quota.n_extra,
        room=room,
        own_rows=frozen(np.full(n_queries, -1) if own_rows is None else own_rows, np.int64),
        sizes=np.zeros(n_queries, np.int64),
        credits=np.full(n_queries, _NEW_HIT_COST * quota.n_groups),
        keys=np.empty(n_queries * room, np.int64),
        groups=np.empty((n_queries * room, 2), np.int64),
        hint_bits=hint_bits,
        hints=np.zeros((n_queries, 1 << hint_bits), np.uint32),
        table=_table(room),
        is_best=np.empty(room, np.bool_),
        ranked=np.empty(room, np.int64),
    )


def add_hits(pool: Pool, keys: np.ndarray, groups: np.ndarray, offsets: np.ndarray) -> None:
    """Record `keys[offsets[i]:offsets[i + 1]]` for query i. No key may be in the pool already."""
    assert len(offsets) == len(pool.sizes) + 1 and groups.shape == (len(keys), 2) == (offsets[-1], 2)
    _add_hits(pool, frozen(keys, np.int64), frozen(groups, np.int64), frozen(offsets, np.int64))


def sorted_hits(pool: Pool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The keys and the groups of each query's quota, best first, and how many each query has."""
    cuts_of(pool)
    width = int(pool.sizes.max(initial=0))
    used = np.arange(width) < pool.sizes[:, None]
    order = np.where(used, pool.keys.reshape(-1, pool.room)[:, :width], NO_CUT).argsort(axis=1)
    positions = (order + pool.room * np.arange(len(order))[:, None])[used]
    return pool.keys.take(positions), pool.groups.take(positions, axis=0), pool.sizes


@kernel
def _mark_nearest(
    groups: np.ndarray,
    distances: np.ndarray,
    rows: np.ndarray,
    offsets: np.ndarray,
    n_groups: int,
    table: np.ndarray,
    out: np.ndarray,
) -> None:
    for query in range(len(offsets) - 1):
        n_bits, n_seen = _clear(table, offsets[query + 1] - offsets[query]), 0
        for hit in range(offsets[query], offsets[query + 1]):
            slot = _slot(table, n_bits, groups, hit)
            nearest = table[slot]
            if nearest < 0 and n_seen < n_groups:
                table[slot], out[hit] = hit, True
                n_seen += 1
            elif nearest >= 0 and (distances[hit], rows[hit]) < (distances[nearest], rows[nearest]):
                table[slot], out[hit], out[nearest] = hit, True, False


def nearest_of_groups(
    groups: np.ndarray, distances: np.ndarray, rows: np.ndarray, offsets: np.ndarray, n_groups: int
) -> np.ndarray:
    """A mask of the hits that are the best by (distance, row) in one of their query's first `n_groups` groups."""
    assert groups.shape == (len(rows), 2) and len(rows) == len(distances) == offsets[-1]
    out, table = np.zeros(len(rows), np.bool_), _table(int(np.diff(offsets).max(initial=0)))
    arrays = map(frozen, (groups, distances, rows, offsets), (np.int64, np.float64, np.int64, np.int64))
    _mark_nearest(*arrays, n_groups, table, out)
    return out
