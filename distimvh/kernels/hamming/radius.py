"""Every row within a Hamming radius: by a scan, or by multi-index hashing (Norouzi, Punjani and Fleet, CVPR 2012).

If a code is cut into m substrings, a row within radius r is within ⌊r/m⌋ of the query on one of them. So a table per
substring, probed at a few keys, holds every match.
"""

from collections.abc import Callable
from functools import cache
from itertools import combinations
from math import comb
from typing import Any, NamedTuple

import numpy as np

from distimvh.kernels import simd
from distimvh.kernels.hamming.tiles import TILE, arrange, block_scratch, code_word, next_tile
from distimvh.kernels.hamming.topk import ROW_BITS, ROW_MASK, ScanInput, row_number
from distimvh.kernels.jit import aligned_zeros, frozen, kernel, step
from distimvh.kernels.rows import mix

MAX_QUERIES = 8192
_QUERY_SHIFT = 50  # A match is one int64 key, which sorts by (query, distance, row).
_ENTRIES = 8  # Compared at once, so a table ends in that much padding.
_SUBSTRING_BITS = 21
_PROBES_AT_ONCE = 256


class Table(NamedTuple):
    """Positions grouped by a hash of one substring. Each has its code's first word, which rules most of them out."""

    words: np.ndarray
    positions: np.ndarray
    starts: np.ndarray


@step
def _record(out: np.ndarray, count: int, query: int, distance: int, row: int) -> int:
    if count < len(out):
        out[count] = query << _QUERY_SHIFT | distance << ROW_BITS | row
    return count + 1


def split_matches(keys: np.ndarray, n_queries: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows, the distances and each query's offset, of sorted keys. The rows overwrite the keys."""
    offsets = np.r_[keys.searchsorted(np.arange(n_queries) << _QUERY_SHIFT), len(keys)]
    distances = np.right_shift(keys, ROW_BITS, out=np.empty(len(keys), np.int32), casting="unsafe")
    distances &= (1 << _QUERY_SHIFT - ROW_BITS) - 1
    keys &= ROW_MASK
    return keys, distances, offsets


def join_matches(rows: np.ndarray, distances: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The keys again, given how many matches each query has."""
    return np.repeat(np.arange(len(counts)) << _QUERY_SHIFT, counts) | distances.astype(np.int64) << ROW_BITS | rows


@kernel
def _scan(
    run: ScanInput,
    queries: np.ndarray,
    radius: int,
    block: np.ndarray,
    distances: np.ndarray,
    limit: int,
    out: np.ndarray,
) -> int:
    count = 0
    for start in range(0, len(run.codes), len(block) * TILE):
        n = min(len(block) * TILE, len(run.codes) - start)
        n_tiles = (n + TILE - 1) // TILE
        arrange(run.codes, start, n, block)
        for query in range(len(queries)):
            tile = next_tile(block, 0, n_tiles, queries, query, radius + 1, distances)
            while tile < n_tiles:
                lanes = simd.lanes_at_most(simd.load(distances, 0, TILE), radius)
                while lanes:
                    lane = simd.trailing_zeros(lanes)
                    lanes &= lanes - 1
                    row = row_number(run, start + tile * TILE + lane)
                    if row >= 0:
                        count = _record(out, count, query, distances[lane], row)
                tile = next_tile(block, tile + 1, n_tiles, queries, query, radius + 1, distances)
        if count > limit:
            break
    return count


def _collected(find: Callable[[np.ndarray], int], limit: int) -> np.ndarray | None:
    """Kernels count every match and store those that fit, so a result past the limit is never allocated."""
    out = np.empty(1 << 17, np.int64)
    count = find(out)
    if count > limit:
        return None
    if count <= len(out):
        return out[:count].copy()
    find(out := np.empty(count, np.int64))
    return out


def scan_within(run: ScanInput, queries: np.ndarray, radius: int, limit: int) -> np.ndarray | None:
    """The matches of queries given as words; None if there are more than `limit`."""
    assert queries.shape[1] == -(-run.codes.shape[1] // 8) and len(queries) <= MAX_QUERIES
    block, distances = block_scratch(queries.shape[1]), aligned_zeros((TILE,), np.int64)
    return _collected(lambda out: _scan(run, queries, radius, block, distances, limit, out), limit)


@cache
def substrings(n_bytes: int, radius: int) -> tuple[np.ndarray, int]:
    """A row (first bit, bits, radius) for each substring that must be probed, and the probes per query."""
    m = max(1, round(8 * n_bytes / _SUBSTRING_BITS))
    edges = np.arange(m + 1) * 8 * n_bytes // m
    plan = np.column_stack([edges[:-1], np.diff(edges), (radius - np.arange(m)) // m])[: radius + 1]
    return frozen(plan, np.int64), sum(
        comb(bits, r) for _, bits, most in plan.tolist() for r in range(min(most, bits) + 1)
    )


@cache
def _flips(bits: int, radius: int) -> np.ndarray:
    masks = [sum(1 << bit for bit in chosen) for r in range(radius + 1) for chosen in combinations(range(bits), r)]
    return frozen(masks, np.uint64)


@step
def _substring(codes: np.ndarray, row: int, first: int, bits: int) -> np.uint64:
    value = code_word(codes, row, first >> 6) >> np.uint64(first & 63)
    if (first & 63) + bits > 64:
        value |= code_word(codes, row, (first >> 6) + 1) << np.uint64(64 - (first & 63))
    return value & np.uint64((1 << bits) - 1)


@step
def _slot(table: Table, key: np.uint64) -> int:
    return np.int64(mix(key) & np.uint64(table.starts.size - 2))  # type: ignore[return-value]


@kernel
def _fill(codes: np.ndarray, first: int, bits: int, table: Table) -> None:
    for row in range(len(codes)):
        table.starts[_slot(table, _substring(codes, row, first, bits))] += 1
    for slot in range(1, table.starts.size):
        table.starts[slot] += table.starts[slot - 1]
    for row in range(len(codes) - 1, -1, -1):
        slot = _slot(table, _substring(codes, row, first, bits))
        table.starts[slot] -= 1
        table.words[table.starts[slot]], table.positions[table.starts[slot]] = code_word(codes, row, 0), row


def table_bytes(n_rows: int) -> int:
    return 12 * n_rows + 4 * ((1 << (n_rows // 4).bit_length()) + 1) + 8 * _ENTRIES


def as_table(data: np.ndarray, n_rows: int) -> Table:
    assert len(data) == table_bytes(n_rows)
    words, positions, starts = data[: 8 * n_rows], data[8 * n_rows : 12 * n_rows], data[12 * n_rows : -8 * _ENTRIES]
    return Table(words.view(np.uint64), positions.view(np.uint32), starts.view(np.uint32))


def build_table(codes: np.ndarray, first: int, bits: int) -> np.ndarray:
    """The bytes of the table for one substring."""
    data = np.zeros(table_bytes(len(codes)), np.uint8)
    _fill(frozen(codes, np.uint8), first, bits, as_table(data, len(codes)))
    return frozen(data, np.uint8)


@cache
def _masks(n_bytes: int, radius: int) -> np.ndarray:
    """Each substring's bits, word by word."""
    masks = [((1 << bits) - 1) << first for first, bits, _ in substrings(n_bytes, radius)[0].tolist()]
    return frozen([[mask >> shift & 2**64 - 1 for shift in range(0, 8 * n_bytes, 64)] for mask in masks], np.uint64)


class _Lookup(NamedTuple):
    number: int
    radius: int
    plan: np.ndarray
    masks: np.ndarray
    flips: np.ndarray


@step
def _is_new(lookup: _Lookup, difference: np.ndarray) -> bool:
    """Whether this substring is the first that reaches a row whose code differs from the query's in these bits."""
    reached = 0
    for number in range(lookup.number + 1):
        distance: Any = 0
        for word in range(difference.size):
            distance += np.int64(simd.popcount(difference[word] & lookup.masks[number, word]))
        reached |= (distance <= lookup.plan[number, 2]) << number
    return reached == 1 << lookup.number


@kernel
def _probe(
    run: ScanInput,
    table: Table,
    queries: np.ndarray,
    lookup: _Lookup,
    spans: np.ndarray,
    difference: np.ndarray,
    limit: int,
    out: np.ndarray,
) -> int:
    first, bits, flips = lookup.plan[lookup.number, 0], lookup.plan[lookup.number, 1], lookup.flips
    count, n_probes = 0, len(queries) * len(flips)
    for start in range(0, n_probes, len(spans)):
        n = min(len(spans), n_probes - start)
        for i in range(n):  # No branch depends on these reads, so their cache misses overlap.
            query, flip = divmod(start + i, len(flips))
            key = _substring(queries, query, first, bits) ^ flips[flip]
            slot = _slot(table, key)
            spans[i, 0], spans[i, 1], spans[i, 2], spans[i, 3] = table.starts[slot], table.starts[slot + 1], query, key
            simd.prefetch(table.words, spans[i, 0])
        for i in range(n):
            stop, query = spans[i, 1], spans[i, 2]
            word = code_word(queries, query, 0)
            for at in range(spans[i, 0], stop, _ENTRIES):
                lanes = simd.lanes_at_most(simd.popcount(simd.load(table.words, at, _ENTRIES) ^ word), lookup.radius)
                lanes &= (1 << min(stop - at, _ENTRIES)) - 1
                while lanes:
                    entry = at + simd.trailing_zeros(lanes)
                    lanes &= lanes - 1
                    difference[0] = table.words[entry] ^ word
                    distance: Any = np.int64(simd.popcount(difference[0]))
                    for rest in range(1, difference.size):
                        difference[rest] = code_word(run.codes, table.positions[entry], rest) ^ code_word(
                            queries, query, rest
                        )
                        distance += np.int64(simd.popcount(difference[rest]))
                    if distance <= lookup.radius and _is_new(lookup, difference):
                        position = np.int64(table.positions[entry])
                        row = row_number(run, position)
                        # Two of a query's keys may share a slot.
                        if row >= 0 and (
                            len(flips) == 1 or _substring(run.codes, position, first, bits) == spans[i, 3]
                        ):
                            count = _record(out, count, query, distance, row)
        if count > limit:
            break
    return count


def probe_within(
    run: ScanInput, table: Table, number: int, query_codes: np.ndarray, radius: int, limit: int
) -> np.ndarray | None:
    """The matches that substring `number` is the first to find; None if there are more than `limit`."""
    n_bytes, queries = run.codes.shape[1], frozen(query_codes, np.uint8)
    assert queries.shape[1] == n_bytes and len(table.words) == len(run.codes) and len(queries) <= MAX_QUERIES
    table = Table(*(frozen(array, array.dtype) for array in table))
    plan, masks = substrings(n_bytes, radius)[0], _masks(n_bytes, radius)
    lookup = _Lookup(number, radius, plan, masks, _flips(*plan[number, 1:].tolist()))
    scratch = np.empty((_PROBES_AT_ONCE, 4), np.int64), np.empty(masks.shape[1], np.uint64)
    return _collected(lambda out: _probe(run, table, queries, lookup, *scratch, limit, out), limit)
