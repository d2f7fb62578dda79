"""Pairs of codes within a radius r, by sorting: of r + 1 blocks of bits, two such codes agree on at least one."""

from typing import Any, NamedTuple

import numpy as np

from distimvh.kernels import simd
from distimvh.kernels.jit import frozen, kernel, step
from distimvh.kernels.rows import mix

_PLACE_BITS = 32


class _Join(NamedTuple):
    """`order` has a bucket above a place in `words`, ascending. Only places from `since` on get pairs."""

    words: np.ndarray
    order: np.ndarray
    masks: np.ndarray
    block: int
    radius: int
    since: int


def block_masks(n_bits: int, radius: int) -> np.ndarray:
    """Each block's bits, as a line of words."""
    blocks = np.arange(n_bits) * (radius + 1) // n_bits
    bits = np.zeros((radius + 1, -(-n_bits // 64) * 64), bool)
    bits[blocks, np.arange(n_bits)] = True
    return frozen(np.packbits(bits, axis=1).view(np.uint64), np.uint64)


@kernel
def _hash(words: np.ndarray, mask: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(words)):
        value = np.uint64(1)
        for word in range(len(mask)):
            value = mix(value ^ (words[row, word] & mask[word]))
        out[row] = value


def block_hashes(words: np.ndarray, mask: np.ndarray) -> np.ndarray:
    out = np.empty(len(words), np.uint64)
    _hash(frozen(words, np.uint64), frozen(mask, np.uint64), out)
    return out


@step
def _distance(words: np.ndarray, one: int, other: int) -> int:
    distance: Any = 0
    for word in range(words.shape[1]):
        distance += np.int64(simd.popcount(words[one, word] ^ words[other, word]))
    return distance  # type: ignore[no-any-return]


@step
def _first_shared_block(join: _Join, one: int, other: int) -> int:
    for block in range(len(join.masks)):
        difference = np.uint64(0)
        for word in range(join.words.shape[1]):
            difference |= (join.words[one, word] ^ join.words[other, word]) & join.masks[block, word]
        if not difference:
            return block
    return -1


@kernel
def _pairs(join: _Join, seen_words: np.ndarray, seen_places: np.ndarray, out: np.ndarray) -> int:
    """Each code meets the distinct codes before it in its bucket. Their first words rule most of them out."""
    count, n_seen, bucket = 0, 0, -1
    for at in range(len(join.order)):
        if join.order[at] >> _PLACE_BITS != bucket:
            n_seen, bucket = 0, join.order[at] >> _PLACE_BITS
        place = join.order[at] & (1 << _PLACE_BITS) - 1
        word, n_near, is_new = join.words[place, 0], 0, True
        for seen in range(n_seen):
            n_near += np.int64(simd.popcount(seen_words[seen] ^ word)) <= join.radius  # type: ignore[assignment]
        for seen in range(n_seen if n_near else 0):
            other = seen_places[seen]
            if np.int64(simd.popcount(seen_words[seen] ^ word)) > join.radius:
                continue
            distance = _distance(join.words, place, other)
            is_new &= distance > 0
            if (
                distance <= join.radius
                and place >= join.since
                and _first_shared_block(join, place, other) == join.block
            ):
                if count < len(out):
                    out[count, 0], out[count, 1], out[count, 2] = place, other, distance
                count += 1
        if is_new:
            seen_words[n_seen], seen_places[n_seen] = word, place
            n_seen += 1
    return count


def pairs_sharing_block(words: np.ndarray, masks: np.ndarray, block: int, since: int) -> np.ndarray:
    """A line (place, earlier place, distance) for each pair within the radius that first agrees on this block.

    Of equal codes, only the first serves as the earlier one.
    """
    assert len(words) < 1 << _PLACE_BITS
    buckets = (block_hashes(words, masks[block]) >> np.uint64(_PLACE_BITS + 1)).astype(np.int64)
    order = np.sort(buckets << _PLACE_BITS | np.arange(len(words)))
    join = _Join(frozen(words, np.uint64), frozen(order, np.int64), masks, block, len(masks) - 1, since)
    scratch, out = (np.empty(len(words), np.uint64), np.empty(len(words), np.int64)), np.empty((1 << 18, 3), np.int64)
    if (count := _pairs(join, *scratch, out)) > len(out):
        _pairs(join, *scratch, out := np.empty((count, 3), np.int64))
    return out[:count]
