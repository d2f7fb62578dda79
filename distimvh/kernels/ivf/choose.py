"""The coarse quantiser: a few queries at a time score every centroid. Those lie as the rows of one list do."""

from typing import Any, NamedTuple

import numpy as np

from distimvh.kernels import simd
from distimvh.kernels.ivf.best import UNBOUNDED, Best, key_of, make_best, offer
from distimvh.kernels.ivf.products import PANEL, PANEL_TILES, QUERIES, TILE, multiply
from distimvh.kernels.ivf.tiles import GROUP, Rounded, Tiles, estimate, kth_of_lanes, round_query
from distimvh.kernels.jit import kernel, step
from distimvh.kernels.rows import FRONT


class Ranking(NamedTuple):
    """Centroids padded to whole panels with infinite norms; a zero centroid; and room for a line of scores a query.

    If `after` is not 0, the queries are points whose leading values begin there, and their tails count too.
    """

    tiles: Tiles
    origin: np.ndarray
    is_product: bool
    after: int
    rounded: Rounded
    scores: np.ndarray


class ProbeLimits(NamedTuple):
    """Which lists each query probes. S is a centroid's score, ρ its list's radius, and D the query's `kth` estimate.

    By distance, a list is probed if S ≤ `scores`, or if a row at radius ρ would come within D at an angle whose cosine
    is at most `needs`: S + ρ² − D ≤ 2·needs·ρ·√S. By the inner product, it is probed if S − D ≤ needs·ρ.
    """

    scores: np.ndarray
    kth: np.ndarray
    needs: np.ndarray
    radii: np.ndarray


_NO_BEST = make_best(0, 0)
_NO_LIMITS, _NO_PROBES = ProbeLimits(*np.empty((4, 0), np.float32)), np.empty((0, 0), np.uint64)


@step
def _score(ranking: Ranking, queries: np.ndarray, first: int, n: int) -> None:
    tiles, rounded, width = ranking.tiles, ranking.rounded, ranking.scores.shape[1]
    for line in range(n):
        at = (first + line) * queries.shape[1] + ranking.after
        round_query(queries, at, ranking.origin, FRONT, ranking.is_product, rounded, line)
        if ranking.after:
            tail = simd.load_as(queries, at + ranking.origin.shape[1], np.float32)
            rounded.bases[line] = simd.fma(tail, tail, rounded.bases[line])
    for tile in range(0, width // TILE, PANEL_TILES):
        multiply(tiles.codes, tile, tile, PANEL_TILES, rounded.values, rounded.starts, 0, n, rounded.sums, False)
        for line in range(n):
            simd.store(ranking.scores, line * width + tile * TILE, estimate(tiles, tile, rounded, line, line))


@step
def _bound(ranking: Ranking, at: int, k: int) -> Any:
    """A score that at least k centroids are within, and few more: the k-th smallest of each lane's least."""
    least = simd.load(ranking.scores, at, PANEL)
    for i in range(at + PANEL, at + ranking.scores.shape[1], PANEL):
        least = simd.minimum(least, simd.load(ranking.scores, i, PANEL))
    if k == 1:
        return -simd.largest(least * -1.0)
    return kth_of_lanes(least, k, ranking.rounded.estimates)


@step
def _probed_lanes(ranking: Ranking, at: int, list_no: int, limits: ProbeLimits, query: int) -> int:
    """The mask of the lists to probe, in the panel from `list_no` on. Comparing x·|x| spares a root."""
    scores, radii = simd.load(ranking.scores, at + list_no, PANEL), simd.load(limits.radii, list_no, PANEL)
    need, kth = limits.needs[query], limits.kth[query]
    if ranking.is_product:
        lanes = simd.lanes_at_most(scores - radii * need, kth)
    else:
        gap = simd.fma(radii, radii, scores) - kth
        allowed = radii * radii * scores * (np.float32(4) * need * abs(need))
        lanes = simd.lanes_at_most(gap * simd.absolute(gap) - allowed, np.float32(0))
        lanes |= simd.lanes_at_most(scores, limits.scores[query])
    return lanes & simd.lanes_at_most(scores, UNBOUNDED)


@kernel
def _choose(ranking: Ranking, queries: np.ndarray, best: Best, limits: ProbeLimits, probes: np.ndarray) -> None:
    """Fill `best` if it has room, and otherwise the probes. They share a kernel since `_score` is slow to compile."""
    width = ranking.scores.shape[1]
    for first in range(0, len(queries), QUERIES):
        n = min(QUERIES, len(queries) - first)
        _score(ranking, queries, first, n)
        for query in range(first, first + n):
            at = (query - first) * width
            if best.k:
                bound = _bound(ranking, at, best.k)
                for centroid in range(0, width, PANEL):
                    lanes = simd.lanes_at_most(simd.load(ranking.scores, at + centroid, PANEL), bound)
                    while lanes:
                        number = centroid + simd.trailing_zeros(lanes)
                        offer(best, query, key_of(ranking.scores, at + number, number), 0)
                        lanes &= lanes - 1
            else:
                words, bit = probes[query // GROUP], np.uint64(1) << np.uint64(query % GROUP)
                for list_no in range(0, width, PANEL):
                    lanes = _probed_lanes(ranking, at, list_no, limits, query)
                    while lanes:
                        words[np.uint64(list_no + simd.trailing_zeros(lanes))] |= bit
                        lanes &= lanes - 1


def rank_centroids(ranking: Ranking, queries: np.ndarray, best: Best) -> None:
    """Offer each query's best centroids to `best`."""
    assert best.k > 0
    _choose(ranking, queries, best, _NO_LIMITS, _NO_PROBES)


def probe_within(ranking: Ranking, queries: np.ndarray, limits: ProbeLimits, probes: np.ndarray) -> None:
    """Mark in `probes` the lists that lie within each query's limits."""
    _choose(ranking, queries, _NO_BEST, limits, probes)
