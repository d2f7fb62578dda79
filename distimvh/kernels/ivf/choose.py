"""The coarse quantiser: scoring centroids for a few queries at a time, and choosing lists by those scores.

The centroids lie as the rows of one list do. In two levels, neighbouring centroids share a parent, and a query scores
only those of its nearest parents. It takes the parents in rings, each of which doubles their number, and stops after a
ring that gives it nothing.
"""

from typing import Any, NamedTuple

import numpy as np

from distimvh.kernels import simd
from distimvh.kernels.ivf.best import UNBOUNDED, Best, key_of, make_best, offer
from distimvh.kernels.ivf.products import PANEL, PANEL_TILES, QUERIES, TILE, multiply
from distimvh.kernels.ivf.scan import QUERY_BITS
from distimvh.kernels.ivf.tiles import Rounded, Tiles, about_kth, estimate, first_lanes, round_query
from distimvh.kernels.jit import frozen, kernel, settled, step
from distimvh.kernels.rows import FRONT


class Ranking(NamedTuple):
    """Centroids and their parents, each padded to whole panels with infinite norms; and a zero centroid.

    Parent i has the centroids from `children[i]` to `children[i + 1]`, and every query opens `n_opened` parents. In
    one level that is 0, and the centroids are their own parents. If `after` is not 0, the queries are points whose
    leading values begin there, and their tails count too.
    """

    tiles: Tiles
    parents: Tiles
    children: np.ndarray
    n_opened: int
    origin: np.ndarray
    is_product: bool
    after: int


class RankingRoom(NamedTuple):
    """A thread's scratch: a line of parents' scores for each query, and then one for the panels of a ring."""

    rounded: Rounded
    scores: np.ndarray
    width: int  # Of a line of parents' scores.
    firsts: np.ndarray  # The number of the first centroid of each of a ring's panels.


class ProbeLimits(NamedTuple):
    """Which lists each query probes. S is a centroid's score, ρ its list's radius, and D the query's `kth` estimate.

    By distance, a list is probed if S ≤ `scores`, or if a row at radius ρ would come within D at an angle whose cosine
    is at most `needs`: S + ρ² − D ≤ 2·needs·ρ·√S. By the inner product, it is probed if S − D ≤ needs·ρ. The radii are
    followed by a panel of padding.
    """

    scores: np.ndarray
    kth: np.ndarray
    needs: np.ndarray
    radii: np.ndarray


class _Choice(NamedTuple):
    """What is asked for: each query's `best` centroids if that has room, and otherwise the probes within `limits`."""

    best: Best
    limits: ProbeLimits
    probes: np.ndarray


_NO_BEST = make_best(0, 0)
_NO_FLOATS = np.empty(0, np.float32)
_NO_LIMITS = ProbeLimits(_NO_FLOATS, _NO_FLOATS, _NO_FLOATS, frozen(_NO_FLOATS, np.float32))
_NO_PROBES = np.empty(0, np.int64)


@step
def _score_parents(ranking: Ranking, room: RankingRoom, queries: np.ndarray, first: int, n: int) -> None:
    tiles, rounded = ranking.parents, room.rounded
    for line in range(n):
        at = (first + line) * queries.shape[1] + ranking.after
        round_query(queries, at, ranking.origin, FRONT, ranking.is_product, rounded, line)
        if ranking.after:
            tail = simd.load_as(queries, at + ranking.origin.shape[1], np.float32)
            rounded.bases[line] = simd.fma(tail, tail, rounded.bases[line])
    for tile in range(0, room.width // TILE, PANEL_TILES):
        multiply(tiles.codes, tile, None, PANEL_TILES, rounded.values, rounded.starts, 0, n, rounded.sums, False)
        for line in range(n):
            simd.store(room.scores, line * room.width + tile * TILE, estimate(tiles, tile, rounded, line, line))


@step
def _score_ring(ranking: Ranking, room: RankingRoom, line: int, inner: np.float32, outer: np.float32) -> int:
    """Score the children of the parents whose scores lie in a range. Returns the number of panels that they fill."""
    tiles, rounded, n_panels = ranking.tiles, room.rounded, 0
    for first in range(0, room.width, PANEL):
        scores = simd.load(room.scores, line * room.width + first, PANEL)
        lanes = simd.lanes_at_most(scores, outer) & simd.lanes_above(scores, inner)
        while lanes:
            parent = first + simd.trailing_zeros(lanes)
            lanes &= lanes - 1
            start, stop = ranking.children[parent], ranking.children[parent + 1]
            for lowest in range(start // TILE * TILE, stop, PANEL):
                tile, n_tiles = lowest // TILE, min(PANEL_TILES, (stop - lowest + TILE - 1) // TILE)
                multiply(tiles.codes, tile, None, n_tiles, rounded.values, rounded.starts, line, 1, rounded.sums, False)
                own = first_lanes(stop - lowest) & ~first_lanes(max(start - lowest, 0))
                scored = estimate(tiles, tile, rounded, line, FRONT)
                scored = simd.where_bits(own, scored, simd.splat(np.float32(np.inf), PANEL))
                simd.store(room.scores, QUERIES * room.width + n_panels * PANEL, scored)
                room.firsts[n_panels] = lowest
                n_panels += 1
    return n_panels


@step
def _bound(room: RankingRoom, at: int, n_panels: int, k: int) -> Any:
    """A score that at least k centroids are within, and few more: the k-th smallest of each lane's least."""
    least = simd.splat(UNBOUNDED, PANEL)
    for i in range(at, at + n_panels * PANEL, PANEL):
        least = simd.minimum(least, simd.load(room.scores, i, PANEL))
    simd.store(room.rounded.estimates, 0, least)
    return about_kth(room.rounded.estimates, FRONT, FRONT + PANEL, k)


@step
def _probed_lanes(scores: Any, is_product: bool, list_no: int, limits: ProbeLimits, query: int) -> int:
    """The mask of the lists to probe, in the panel from `list_no` on. Comparing x·|x| spares a root."""
    radii, need, kth = simd.load(limits.radii, list_no, PANEL), limits.needs[query], limits.kth[query]
    if is_product:
        lanes = simd.lanes_at_most(scores - radii * need, kth)
    else:
        gap = simd.fma(radii, radii, scores) - kth
        allowed = radii * radii * scores * (np.float32(4) * need * abs(need))
        lanes = simd.lanes_at_most(gap * simd.absolute(gap) - allowed, np.float32(0))
        lanes |= simd.lanes_at_most(scores, limits.scores[query])
    return lanes & simd.lanes_at_most(scores, UNBOUNDED)


@step
def _select(ranking: Ranking, room: RankingRoom, at: int, n_panels: int, choice: _Choice, query: int, n: int) -> int:
    """Choose among the panels of scores from position `at` on. Returns n, plus the number of centroids chosen."""
    best = choice.best
    bound = min(_bound(room, at, n_panels, best.k), best.bounds[query]) if best.k else UNBOUNDED
    for panel in range(n_panels):
        scores = simd.load(room.scores, at + panel * PANEL, PANEL)
        first = room.firsts[panel] if ranking.n_opened else panel * PANEL
        if best.k:
            lanes = simd.lanes_at_most(scores, bound)
        else:
            lanes = _probed_lanes(scores, ranking.is_product, first, choice.limits, query)
        while lanes:
            lane = simd.trailing_zeros(lanes)
            lanes &= lanes - 1
            if best.k:
                offer(best, query, key_of(room.scores, at + panel * PANEL + lane, first + lane), 0)
            else:
                simd.store(choice.probes, n, first + lane << QUERY_BITS | query)
            n += 1
    return n


@step
def _select_by_rings(ranking: Ranking, room: RankingRoom, line: int, choice: _Choice, query: int, n: int) -> int:
    """The one nearest centroid, which is a row's list, is sought in the first ring alone if that has any."""
    best, inner, rank = choice.best, np.float32(-np.inf), ranking.n_opened
    while inner < UNBOUNDED:
        outer = max(inner, about_kth(room.scores, line * room.width, room.width, rank))
        n_panels, n_before = _score_ring(ranking, room, line, inner, outer), n
        n = _select(ranking, room, QUERIES * room.width, n_panels, choice, query, n)
        is_short = best.k > 0 and best.bounds[query] == UNBOUNDED
        if not is_short and (best.k == 1 or (n == n_before and n_panels > 0)):
            break
        inner, rank = outer, 2 * rank
    return n


@kernel
def _choose(ranking: Ranking, room: RankingRoom, queries: np.ndarray, start: int, choice: _Choice) -> tuple:
    """Choose for the queries from `start` on, while the probes have room. Returns the next query, and their number."""
    n = FRONT
    for first in range(start, len(queries), QUERIES):
        count = min(QUERIES, len(queries) - first)
        if not choice.best.k and n + count * ranking.tiles.sizes[0] > len(choice.probes):
            return first, n
        _score_parents(ranking, room, queries, first, count)
        for line in range(count):
            if ranking.n_opened:
                n = _select_by_rings(ranking, room, line, choice, first + line, n)
            else:
                n = _select(ranking, room, line * room.width, room.width // PANEL, choice, first + line, n)
    return len(queries), n


def rank_centroids(ranking: Ranking, room: RankingRoom, queries: np.ndarray, best: Best) -> None:
    """Offer each query's best centroids to `best`."""
    assert best.k > 0
    settled(_choose)(ranking, room, queries, 0, _Choice(best, _NO_LIMITS, _NO_PROBES))


def probe_within(
    ranking: Ranking, room: RankingRoom, queries: np.ndarray, start: int, limits: ProbeLimits, probes: np.ndarray
) -> tuple[int, int]:
    """Fill `probes` with those within the limits of the queries from `start` on. Returns the next query and a count."""
    return settled(_choose)(ranking, room, queries, start, _Choice(_NO_BEST, limits, probes))
