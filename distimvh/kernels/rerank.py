"""Exact distances between queries and scattered rows, summed in float64 in a fixed order."""

import numpy as np

from distimvh.kernels import simd
from distimvh.kernels.jit import aligned_zeros, frozen, kernel, step
from distimvh.kernels.rows import FRONT, LANES, Rows, as_rows, checksum_keys, digest_of, read_row, row_hash

METRICS = ("l2", "cosine", "ip")
_L2, _COSINE = 0, 1
_INSERT_UP_TO = 256  # For a larger k, sorting beats insertion.
NO_DIGESTS = frozen([], np.uint32)
_AHEAD = 8  # Candidates being fetched while one is measured.


@step
def exact_distance(x: np.ndarray, queries: np.ndarray, query: int, metric: int) -> float:
    """The distance from a padded row to one of the padded queries."""
    sums = x_norm = q_norm = simd.splat(0.0, LANES)
    for i in range(0, x.size, LANES):
        a = simd.convert(simd.load(x, i, LANES), np.float64)
        b = simd.convert(simd.load(queries, query * x.size + i, LANES), np.float64)
        if metric == _L2:
            sums = simd.fma(a - b, a - b, sums)
        else:
            sums, x_norm, q_norm = simd.fma(a, b, sums), simd.fma(a, a, x_norm), simd.fma(b, b, q_norm)
    if metric == _L2:
        return np.sqrt(simd.total(sums))
    if metric == _COSINE:
        scale = np.sqrt(simd.total(x_norm) * simd.total(q_norm))
        return max(0.0, 1.0 - simd.total(sums) / scale) if scale else 1.0
    return 0.0 - simd.total(sums)


@step
def _fetch(rows: Rows, row: int) -> None:
    if rows.bytes.size:
        for i in range(0, min(rows.dim + 63, 1024), 64):
            simd.prefetch(rows.bytes, row * rows.stride + i)
    else:
        for i in range(0, min(rows.dim + 15, 256), 16):
            simd.prefetch(rows.floats, row * rows.stride + i)


@kernel
def _measure(
    rows: Rows,
    first: int,
    digests: np.ndarray,
    keys: np.ndarray,
    pairs: np.ndarray,
    queries: np.ndarray,
    metric: int,
    x: np.ndarray,
    out: np.ndarray,
) -> int:
    for i in range(pairs.shape[0]):
        if i + _AHEAD < pairs.shape[0]:
            _fetch(rows, pairs[i + _AHEAD, 2] - first)
            simd.prefetch(digests, pairs[i + _AHEAD, 2] - first)
        query, rank, row = pairs[i, 0], pairs[i, 1], pairs[i, 2] - first
        if row < 0 or row >= rows.n or not read_row(rows, row, x, FRONT):
            return first + row
        if digests.size and digests[row] and digests[row] != digest_of(row_hash(x, FRONT, keys)):
            return first + row
        out[query, rank] = exact_distance(x, queries, query, metric)
    return -1


class Measurer:
    """Fills `out[query, rank]` with distances from queries, one matrix of rows after another."""

    def __init__(self, queries: np.ndarray, metric: str, out: np.ndarray) -> None:
        self._dim, self._keys = queries.shape[1], checksum_keys(queries.shape[1])
        padded = aligned_zeros((len(queries) + 1, self._keys.size), np.float32)
        padded[:-1, : self._dim] = queries
        self._rest = frozen(padded[:-1], np.float32), METRICS.index(metric), padded[-1], out

    def measure(self, matrix: np.ndarray, first: int, pairs: np.ndarray, digests: np.ndarray = NO_DIGESTS) -> int:
        """Each (query, rank, row) of `pairs`; `matrix` holds the rows from `first` on.

        Returns a row that is absent, unusable or unlike its digest; or -1. `digests` is 0 where unknown.
        """
        assert matrix.shape[1] == self._dim and len(digests) in (0, len(matrix))
        digests, pairs = frozen(digests, np.uint32), frozen(pairs, np.int64)
        return _measure(as_rows(matrix), int(first), digests, self._keys, pairs, *self._rest)


@step
def _piece(edges: np.ndarray, guesses: np.ndarray, shift: int, row: int) -> int:
    piece = simd.load_as(guesses, (row - edges[0]) >> shift, np.int64)
    while simd.load_as(edges, piece + 1, np.int64) <= row:
        piece += 1
    return piece


@kernel
def _group(
    candidates: np.ndarray, edges: np.ndarray, guesses: np.ndarray, shift: int, ends: np.ndarray, pairs: np.ndarray
) -> None:
    low, high = edges[0], edges[edges.size - 1]
    for row in candidates.flat:
        if low <= row < high:
            ends[_piece(edges, guesses, shift, row) + 1] += 1
    for piece in range(1, ends.size):
        ends[piece] += ends[piece - 1]
    for query in range(candidates.shape[0]):
        for rank in range(candidates.shape[1]):
            row = candidates[query, rank]
            if low <= row < high:
                piece = _piece(edges, guesses, shift, row)
                at = ends[piece]
                pairs[at, 0], pairs[at, 1], pairs[at, 2] = query, rank, row
                ends[piece] += 1


def group_by_piece(candidates: np.ndarray, edges: np.ndarray) -> dict[int, np.ndarray]:
    """The (query, rank, row) triples of each range `edges[i] <= row < edges[i + 1]` that has any."""
    ends = np.zeros(len(edges), np.int64)
    shift = int((edges[-1] - edges[0]) // (16 * len(edges))).bit_length()
    guesses = edges.searchsorted(np.arange(edges[0], edges[-1], 1 << shift), "right") - 1
    pairs = np.empty((candidates.size, 3), np.int64)
    _group(frozen(candidates, np.int64), frozen(edges, np.int64), guesses, shift, ends, pairs)
    pairs, starts = frozen(pairs, np.int64), np.concatenate([[0], ends[:-2]])
    return {i: pairs[starts[i] : ends[i]] for i in np.flatnonzero(starts < ends[:-1]).tolist()}


@kernel
def _pick(rows: np.ndarray, distances: np.ndarray, bounds: np.ndarray, out: np.ndarray) -> None:
    """An insertion sort of the ranks whose distances lie within each query's bound."""
    k = out.shape[1]
    for query in range(len(rows)):
        size = 0
        for rank in range(rows.shape[1]):
            if distances[query, rank] > bounds[query]:
                continue
            hit, slot = (distances[query, rank], rows[query, rank]), size
            while slot and hit < (distances[query, out[query, slot - 1]], rows[query, out[query, slot - 1]]):
                if slot < k:
                    out[query, slot] = out[query, slot - 1]
                slot -= 1
            if slot < k:
                out[query, slot] = rank
            size = min(size + 1, k)


def nearest_first(rows: np.ndarray, distances: np.ndarray, k: int) -> np.ndarray:
    """For each query, the columns of its first k candidates by (distance, row)."""
    k = min(k, rows.shape[1])
    if k > _INSERT_UP_TO or not rows.size:
        return np.lexsort((rows, distances), axis=1)[:, :k]
    bounds, out = np.partition(distances, k - 1, axis=1)[:, k - 1].copy(), np.empty((len(rows), k), np.int64)
    _pick(frozen(rows, np.int64), frozen(distances, np.float64), bounds, out)
    return out
