"""Deciding, row after row, which are duplicates of a kept row: from known pairs, or by comparing the vectors."""

from typing import NamedTuple

import numpy as np

from distimvh.kernels import simd
from distimvh.kernels.ivf.rotate import row_lengths
from distimvh.kernels.jit import aligned_zeros, frozen, kernel, round_up, step
from distimvh.kernels.rerank import METRICS, exact_distance
from distimvh.kernels.rows import FRONT, LANES

KEPT, UNDECIDED, DROPPED = 0, 1, 2
_TILE_ROWS = 128  # That every query meets while they are in the cache.
_SUMMED_BETWEEN_CHECKS = 2 * LANES
_SAMPLE_ROWS = 64


@kernel
def _decide(rows: np.ndarray, others: np.ndarray, states: np.ndarray) -> None:
    for pair in range(len(rows)):
        other = KEPT if others[pair] < 0 else states[others[pair]]
        states[rows[pair]] = max(states[rows[pair]], DROPPED - other)


def decide(rows: np.ndarray, others: np.ndarray, is_incomplete: np.ndarray) -> np.ndarray:
    """Each row's state, from pairs with earlier rows that are sorted by row. A negative other is a kept row.

    A row that has a pair with a kept row is DROPPED. Any other is UNDECIDED if it has a pair with an undecided row, or
    if some of its pairs may be missing.
    """
    assert not len(rows) or (0 <= rows[0] <= rows[-1] < len(is_incomplete) and (others < rows).all())
    states = np.where(is_incomplete, UNDECIDED, KEPT).astype(np.int64)
    _decide(frozen(rows, np.int64), frozen(others, np.int64), states)
    return states


class _Points(NamedTuple):
    """Padded vectors. Times their `scales`, they are points between which the limit is a Euclidean radius."""

    rows: np.ndarray
    values: np.ndarray
    scales: np.ndarray
    keys: np.ndarray  # One coordinate of each point, which rules out most pairs if the radius is small.


class _Limit(NamedTuple):
    metric: int
    distance: float
    radius: np.float32  # Between points, with room for the rounding of float32.


class Keepers(NamedTuple):
    """For each query, the earliest kept row that is known to lie within the limit, or else the query's own row."""

    rows: np.ndarray
    distances: np.ndarray


@step
def _may_be_near(queries: _Points, query: int, others: _Points, other: int, radius: np.float32) -> bool:
    """Sum the squared differences in float32, and give up as soon as they pass the radius."""
    width, sums = queries.values.shape[1], simd.splat(np.float32(0), LANES)
    for start in range(0, width, _SUMMED_BETWEEN_CHECKS):
        for i in range(start, min(start + _SUMMED_BETWEEN_CHECKS, width), LANES):
            own = simd.load(queries.values, query * width + i, LANES) * queries.scales[query]
            difference = own - simd.load(others.values, other * width + i, LANES) * others.scales[other]
            sums = simd.fma(difference, difference, sums)
        if simd.total(sums) > radius * radius:
            return False
    return True


@step
def _find_keeper(
    queries: _Points, query: int, others: _Points, start: int, stop: int, limit: _Limit, keepers: Keepers
) -> None:
    """Make the first of some others that is within the limit the query's keeper, unless it has an earlier keeper."""
    for first in range(start, stop, LANES):
        if others.rows[first] >= keepers.rows[query]:
            return
        gaps = simd.absolute(simd.load(others.keys, first, LANES) - queries.keys[query])
        lanes = simd.lanes_at_most(gaps, limit.radius)
        while lanes:
            other = first + simd.trailing_zeros(lanes)
            lanes &= lanes - 1
            if others.rows[other] < keepers.rows[query] and _may_be_near(queries, query, others, other, limit.radius):
                distance = exact_distance(others.values[other], queries.values, query, limit.metric)
                if distance <= limit.distance:
                    keepers.rows[query], keepers.distances[query] = others.rows[other], distance


@kernel
def _compare(queries: _Points, others: _Points, are_same: bool, limit: _Limit, keepers: Keepers) -> None:
    """If the queries are the others too, a query that has a keeper is hidden from the later queries."""
    n_others = len(others.rows)
    tile = n_others if are_same else _TILE_ROWS
    for start in range(FRONT, n_others, tile):
        for query in range(len(queries.rows)):
            _find_keeper(queries, query, others, start, min(start + tile, n_others), limit, keepers)
            if are_same and keepers.rows[query] != queries.rows[query]:
                others.keys[query] = np.nan


def _points(rows: np.ndarray, vectors: np.ndarray, metric: str, axis: int) -> _Points:
    values = aligned_zeros((len(rows), round_up(vectors.shape[1], LANES)), np.float32)
    values[:, : vectors.shape[1]] = vectors
    scales = 1 / np.maximum(row_lengths(vectors), 1e-38) if metric == "cosine" else np.ones(len(rows))
    keys = np.full(round_up(len(rows), LANES), np.nan, np.float32)
    keys[: len(rows)] = vectors[:, axis] * scales
    return _Points(frozen(rows, np.int64), frozen(values, np.float32), frozen(scales, np.float32), keys)


def find_keepers(
    queries: tuple[np.ndarray, np.ndarray],
    kept: tuple[np.ndarray, np.ndarray] | None,
    metric: str,
    max_distance: float,
    keepers: Keepers,
) -> None:
    """Improve `keepers` by comparing each query with every kept row. Each side is ascending rows and their vectors.

    Without `kept`, apply the rule among the queries: those that end without a keeper are the kept rows.
    """
    sample = (kept or queries)[1][:_SAMPLE_ROWS]
    axis = int(sample.var(axis=0, dtype=np.float64).argmax())
    radius = (2 * max_distance) ** 0.5 + 1e-6 if metric == "cosine" else max_distance + 1e-18
    limit = _Limit(METRICS.index(metric), float(max_distance), np.float32(min(1.001 * radius, 1e19)))
    points = _points(*queries, metric, axis)
    _compare(points, points if kept is None else _points(*kept, metric, axis), kept is None, limit, keepers)
