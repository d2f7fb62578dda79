"""Each query's best hits so far. A hit is one int64 key: the top 26 bits of its estimate, then its row."""

from typing import NamedTuple

import numpy as np

from distimvh.kernels import simd
from distimvh.kernels.groups import Pool, add_hit, prefetch_hits
from distimvh.kernels.hamming.topk import NO_HIT, ROW_BITS, ROW_MASK
from distimvh.kernels.jit import kernel, step, step_by_state
from distimvh.kernels.ordering import ordered_bits, store_from_bits

_SCORE_BITS = 63 - ROW_BITS
_DROPPED_BITS = 32 - _SCORE_BITS
_SORTED_UP_TO = 256  # More hits than this are kept as a heap.
_KEYS = 8  # In a vector.
_NO_MARGINS = np.empty(0, np.float32)
UNBOUNDED = np.finfo(np.float32).max


class Best(NamedTuple):
    """A query's keys follow a smallest one at `keys[query, 0]`. No estimate above its bound can be among them.

    If there are `margins`, a query has no use for a hit that lies more than its margin beyond hit number `rank`.
    """

    k: int
    keys: np.ndarray
    bounds: np.ndarray
    rank: int
    margins: np.ndarray

    def sorted_keys(self) -> np.ndarray:
        """(queries, k), ending in NO_HIT where there are fewer."""
        keys = self.keys[:, 1 : self.k + 1]
        return keys.copy() if self.k <= _SORTED_UP_TO else np.sort(keys, axis=1)

    def in_order(self) -> "Best":
        """Itself if its keys are sorted, or else a copy with sorted keys, which takes no more hits."""
        return self if self.k <= _SORTED_UP_TO else self._replace(keys=np.sort(self.keys, axis=1))


class BestGroups(NamedTuple):
    """Takes the place of `Best` in a scan for the best groups. `groups` are those of the scanned tiles' slots."""

    pool: Pool
    groups: np.ndarray
    bounds: np.ndarray


class Tally(NamedTuple):
    """Takes the place of `Best` in a scan that only counts the rows within each query's fixed bound."""

    counts: np.ndarray
    bounds: np.ndarray


class Earliest(NamedTuple):
    """Takes the place of `Best` in a scan for the k earliest rows within a fixed bound. A key is row, then score.

    A query wants only the rows before its limit: its own at first, and later the last of its k.
    """

    k: int
    keys: np.ndarray
    bounds: np.ndarray
    limits: np.ndarray

    def hits(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """How many each query has, their rows and their estimates."""
        keys = self.keys[:, 1 : self.k + 1]
        found = keys[keys != NO_HIT]
        return (keys != NO_HIT).sum(axis=1), found >> _SCORE_BITS, estimates_of(found & (1 << _SCORE_BITS) - 1)


@kernel
def _clear(keys: np.ndarray, bounds: np.ndarray) -> None:
    for query in range(len(keys)):
        keys[query, 0], bounds[query] = -1, UNBOUNDED
        for place in range(1, keys.shape[1]):
            keys[query, place] = NO_HIT


def make_best(n_queries: int, k: int, rank: int | None = None, margins: np.ndarray = _NO_MARGINS) -> Best:
    keys, bounds = np.empty((n_queries, 1 + -(-k // _KEYS) * _KEYS), np.int64), np.empty(n_queries, np.float32)
    if n_queries:  # A module makes an empty one when it is imported, which must compile nothing.
        _clear(keys, bounds)
    return Best(k, keys, bounds, k if rank is None else rank, margins)


def estimates_of(scores: np.ndarray, *, upper: bool = False) -> np.ndarray:
    """The middle, or the upper end, of the estimates that have these scores. NO_HIT's gives infinity."""
    if scores.ndim != 1:
        return estimates_of(scores.ravel(), upper=upper).reshape(scores.shape)
    _fill_estimates(scores.astype(np.int64), upper, estimates := np.empty(len(scores), np.float32))
    return estimates


@step
def store_estimate(estimates: np.ndarray, at: int, score: int, is_upper: bool) -> None:
    """Store the middle, or the upper end, of the estimates that have a score."""
    within = (1 << _DROPPED_BITS) - 1 if is_upper else 1 << _DROPPED_BITS - 1
    store_from_bits(estimates, at, (score << _DROPPED_BITS) + within)
    if score == NO_HIT >> ROW_BITS:
        estimates[at] = np.inf


@kernel
def _fill_estimates(scores: np.ndarray, is_upper: bool, estimates: np.ndarray) -> None:
    for i in range(len(scores)):
        store_estimate(estimates, i, scores[i], is_upper)


@step
def key_of(estimates: np.ndarray, lane: int, row: int) -> int:
    return ordered_bits(estimates, lane) >> _DROPPED_BITS << ROW_BITS | row


@step
def _insert_sorted(keys: np.ndarray, at: int, k: int, key: int) -> int:
    """Each place takes the middle one of its own key, its left neighbour's and the new one. Returns the worst kept."""
    place = at + (k - 1) // _KEYS * _KEYS
    while place >= at:
        moved = simd.maximum(simd.load(keys, place - 1, _KEYS), key)
        simd.store(keys, place, simd.minimum(simd.load(keys, place, _KEYS), moved))
        place -= _KEYS
    return simd.load_as(keys, at + k - 1, np.int64)


@step
def _insert_in_heap(keys: np.ndarray, at: int, k: int, key: int) -> int:
    """Put the key in place of the heap's largest, if it is smaller. Returns the worst kept."""
    if key < simd.load_as(keys, at, np.int64):
        place, child = 0, 1
        while child < k:
            larger = simd.load_as(keys, at + child, np.int64)
            if child + 1 < k and simd.load_as(keys, at + child + 1, np.int64) > larger:
                child += 1
                larger = simd.load_as(keys, at + child, np.int64)
            if larger <= key:
                break
            simd.store(keys, at + place, larger)
            place, child = child, 2 * child + 1
        simd.store(keys, at + place, key)
    return simd.load_as(keys, at, np.int64)


@step
def worst_key(best: Best, query: int) -> int:
    """The key that a query's next hit must be below."""
    return simd.load_as(best.keys, query * best.keys.shape[1] + (best.k if best.k <= _SORTED_UP_TO else 1), np.int64)


@step
def _tighten(bounds: np.ndarray, query: int, worst: int) -> None:
    """Bound a query by the largest estimate that has this key's score."""
    if worst != NO_HIT:
        store_from_bits(bounds, query, ((worst >> ROW_BITS) + 1 << _DROPPED_BITS) - 1)


@step
def _offer_row(best: Best, query: int, key: int, slot: int) -> None:
    at = query * best.keys.shape[1] + 1
    if best.k <= _SORTED_UP_TO:
        worst, kth = _insert_sorted(best.keys, at, best.k, key), simd.load_as(best.keys, at + best.rank - 1, np.int64)
        bound = best.bounds[query]
        _tighten(best.bounds, query, worst)
        bound = min(bound, best.bounds[query])
        if best.margins.size and kth != NO_HIT:
            _tighten(best.bounds, query, kth)
            bound = min(bound, best.bounds[query] + best.margins[query])
        best.bounds[query] = bound
    else:
        _tighten(best.bounds, query, _insert_in_heap(best.keys, at, best.k, key))


@step
def _offer_group(best: BestGroups, query: int, key: int, slot: int) -> None:
    _tighten(best.bounds, query, add_hit(best.pool, query, key, best.groups, slot))


@step
def _prefetch_rows(best: Best, query: int) -> None:
    simd.prefetch(best.keys, query * best.keys.shape[1])
    simd.prefetch(best.keys, query * best.keys.shape[1] + best.k)


@step
def _prefetch_groups(best: BestGroups, query: int) -> None:
    prefetch_hits(best.pool, query)


@step
def _offer_early_row(best: Earliest, query: int, key: int, slot: int) -> None:
    if key & ROW_MASK < best.limits[query]:
        at, turned = query * best.keys.shape[1] + 1, (key & ROW_MASK) << _SCORE_BITS | key >> ROW_BITS
        best.limits[query] = min(best.limits[query], _insert_sorted(best.keys, at, best.k, turned) >> _SCORE_BITS)


@step
def _count_row(best: Tally, query: int, key: int, slot: int) -> None:
    best.counts[query] += 1


@step
def _prefetch_count(best: Tally, query: int) -> None:
    simd.prefetch(best.counts, query)


@step
def _wants_any(best: Best | BestGroups | Tally, query: int, row: int) -> bool:
    return True


@step
def _wants_early(best: Earliest, query: int, row: int) -> bool:
    return row < best.limits[query]


offer = step_by_state({Best: _offer_row, BestGroups: _offer_group, Tally: _count_row, Earliest: _offer_early_row})
prefetch = step_by_state(
    {Best: _prefetch_rows, BestGroups: _prefetch_groups, Tally: _prefetch_count, Earliest: _prefetch_rows}
)
# Whether a query has any use for rows from this one on. A list's rows ascend.
wants = step_by_state({Best: _wants_any, BestGroups: _wants_any, Tally: _wants_any, Earliest: _wants_early})


@kernel
def offer_all(best: Best, queries: np.ndarray, keys: np.ndarray) -> None:
    """Offer `queries[i]` the keys in `keys[i]`."""
    for i in range(len(queries)):
        for key in keys[i]:
            if key != NO_HIT:
                _offer_row(best, queries[i], key, 0)
