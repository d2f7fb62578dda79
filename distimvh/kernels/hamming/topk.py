"""Each query's k nearest rows so far, during a Hamming scan.

Distances are small integers, so a histogram per query lowers its bound and no heap is needed. Rows arrive in
ascending order and must beat the bound strictly, which yields (distance, row) order.

A hit is one int64 key, distance << ROW_BITS | row, so that sorting keys merges results.
"""

from typing import Any, NamedTuple

import numpy as np

from distimvh.kernels import simd
from distimvh.kernels.groups import NO_CUT, Pool, add_hit
from distimvh.kernels.hamming.tiles import code_word
from distimvh.kernels.jit import frozen, kernel, step, step_by_state
from distimvh.limits import MAX_ROWS

ROW_BITS = MAX_ROWS.bit_length() - 1
ROW_MASK = (1 << ROW_BITS) - 1
NO_HIT = np.iinfo(np.int64).max
_NO_ROWS, _ALL_LIVE = frozen([], np.uint32), frozen([], np.bool_)


class ScanInput(NamedTuple):
    """Codes in ascending row order. Row i is `first + offsets[i]`, or `first + i` if there are no offsets."""

    codes: np.ndarray
    first: int
    offsets: np.ndarray
    live: np.ndarray  # Which codes count; empty if all do.

    @property
    def nbytes(self) -> int:
        return self.codes.nbytes + self.offsets.nbytes + self.live.nbytes


def scan_input(
    codes: np.ndarray, first: int = 0, offsets: np.ndarray | None = None, live: np.ndarray | None = None
) -> ScanInput:
    """A `ScanInput` with the array types that the kernels are compiled for. `codes` is uint8, (n, bytes)."""
    assert (offsets is None or len(offsets) == len(codes)) and (live is None or len(live) == len(codes))
    return ScanInput(
        frozen(codes, np.uint8),
        int(first),
        _NO_ROWS if offsets is None else frozen(offsets, np.uint32),
        _ALL_LIVE if live is None else frozen(live, np.bool_),
    )


@step
def row_number(scanned: ScanInput, position: int) -> int:
    """The row at a position, or -1 if it does not count."""
    if position >= len(scanned.codes) or (scanned.live.size and not scanned.live[position]):
        return -1
    return scanned.first + (np.int64(scanned.offsets[position]) if scanned.offsets.size else position)  # type: ignore[return-value]


class State(NamedTuple):
    """A scan's hits so far. Each array has a row per query, and the first `sizes[query]` of its keys are in use."""

    k: int
    bounds: np.ndarray  # The smallest distance with k hits at or below it.
    below: np.ndarray  # How many hits lie under the bound.
    sizes: np.ndarray
    histograms: np.ndarray
    keys: np.ndarray


class GroupState(NamedTuple):
    """Takes the place of `State` in a scan for the best groups. `groups` are those of the codes being scanned."""

    bounds: np.ndarray
    pool: Pool
    groups: np.ndarray


@step
def _discard(state: State, query: int) -> None:
    """Keep the hits under the bound, and the earliest at it."""
    bound, ties, kept = state.bounds[query], state.k - state.below[query], 0
    for i in range(state.sizes[query]):
        key = state.keys[query, i]
        tied = (key >> ROW_BITS == bound) & (ties > 0)
        state.keys[query, kept] = key
        kept += (key >> ROW_BITS < bound) | tied
        ties -= tied
    state.sizes[query] = kept


@step
def _accept_row(state: State, query: int, distance: int, row: int, position: int) -> None:
    """Record a hit that lies under the query's bound."""
    if state.sizes[query] == state.keys.shape[1]:
        _discard(state, query)
    state.keys[query, state.sizes[query]] = distance << ROW_BITS | row
    state.sizes[query] += 1
    state.histograms[query, distance] += 1
    state.below[query] += 1
    while state.below[query] >= state.k:
        state.bounds[query] -= 1
        state.below[query] -= state.histograms[query, state.bounds[query]]


@step
def _accept_in_group(state: GroupState, query: int, distance: int, row: int, position: int) -> None:
    """The same for groups. A later row at the cut's distance ranks after the cut."""
    cut = add_hit(state.pool, query, distance << ROW_BITS | row, state.groups, position)
    if cut != NO_CUT:
        state.bounds[query] = cut >> ROW_BITS


accept = step_by_state({State: _accept_row, GroupState: _accept_in_group})


@step
def offer(state: State, queries: np.ndarray, query: int, scanned: ScanInput, position: int) -> None:
    """Measure one code, and record it if it is a hit. The position may lie past the end."""
    row = row_number(scanned, position)
    if row >= 0:
        distance: Any = 0
        for word in range(queries.shape[1]):
            distance += np.int64(simd.popcount(code_word(scanned.codes, position, word) ^ queries[query, word]))
        if distance < state.bounds[query]:
            accept(state, query, distance, row, position)


@kernel
def sort_hits(state: State, out: np.ndarray) -> None:
    """A counting sort by distance, which keeps the row order."""
    for query in range(len(out)):
        _discard(state, query)
        slots, position = state.histograms[query], 0
        for distance in range(min(state.bounds[query] + 1, slots.size)):
            position, slots[distance] = position + slots[distance], position
        for i in range(state.sizes[query]):
            key = state.keys[query, i]
            out[query, slots[key >> ROW_BITS]] = key
            slots[key >> ROW_BITS] += 1
