"""Rows within a distance, by their estimates. For an exact answer a margin takes in those that may be as near."""

from dataclasses import dataclass

import numpy as np

from distimvh.encoding.quantiser import Quantiser
from distimvh.index.candidates import Candidates, Queries
from distimvh.index.spaces.nearest.collectors import Collector, RowCollector
from distimvh.index.spaces.nearest.rule import Rule, first_cells, further_cells, score_limits
from distimvh.index.spaces.nearest.scanner import NearestScanner
from distimvh.index.spaces.scanner import unpacked
from distimvh.kernels.nearest.rotate import row_lengths
from distimvh.limits import too_many_matches
from distimvh.ranges import in_steps

# By bits per value: the length of a code's error, as a share of its offset's.
_ERRORS = (4.0, 0.8, 0.4, 0.22, 0.125, 0.07, 0.04, 0.022, 0.012)
_DEVIATIONS = 6
_SHIFT = 0.5  # Times r·|q − c₁|. With it 0.99 of the duplicates among sentence embeddings are found.
_FIRST_DEPTH, _DEEPENING = 16, 8
_HITS_AT_ONCE = 1 << 22


def code_error(quantiser: Quantiser) -> float:
    """The length of a code's error, as a share of its residual's."""
    share = quantiser.n_bits / quantiser.dim
    return float(np.interp(share, range(9), _ERRORS)) if share >= 1 else _ERRORS[1] * (3 / share) ** 0.5


@dataclass(frozen=True)
class Limit:
    """A distance in the index's metric. `has_margin` if the hits will be measured."""

    distance: float
    has_margin: bool

    def bounds(self, quantiser: Quantiser, vectors: np.ndarray, nearest: np.ndarray) -> np.ndarray:
        """The largest estimate that counts for each query, given the score of its nearest anchor."""
        error, deviations = code_error(quantiser) * self.has_margin, min(_DEVIATIONS / quantiser.dim**0.5, 1.5)
        if quantiser.is_product:
            own = self.distance * quantiser.scale / np.maximum(row_lengths(vectors), 1e-300)
            bounds = own + deviations * error * quantiser.longest
        else:
            radius = (2 * self.distance) ** 0.5 if quantiser.unit else self.distance
            radius = min(radius * quantiser.scale, 1e18)
            blur = error * (np.sqrt(np.maximum(nearest, 0), dtype=np.float64) + radius) + 1e-6 * self.has_margin
            bounds = np.square(radius + 2 * deviations * blur) + 2 * np.square(blur)
        return bounds.clip(-1e37, 1e37).astype(np.float32)


@dataclass(frozen=True)
class NearScanner(NearestScanner):
    """A query that fills its list of hits is scanned again with a longer one."""

    limit: Limit = Limit(0, False)
    max_matches: int = 0

    def scan(self, queries: Queries) -> Candidates:
        if not len(queries) or not self.cells.exclusion.n_eligible:
            return Candidates.none(len(queries))
        return self._all_within(queries, _FIRST_DEPTH, self.max_matches)

    def _all_within(self, queries: Queries, depth: int, room: int) -> Candidates:
        step = max(1, min(_HITS_AT_ONCE // depth, 16 * _HITS_AT_ONCE // self.query_bytes))
        results = []
        for span in in_steps(0, len(queries), step):
            some = queries.between(*span)
            found = self._scan_to(some, depth)
            if len(found.rows) > room:
                raise too_many_matches(self.max_matches)
            if len(full := np.flatnonzero(found.counts == depth)):
                n_settled = len(found.rows) - depth * len(full)
                found = found.replaced(full, self._all_within(some.chosen(full), _DEEPENING * depth, room - n_settled))
            room -= len(found.rows)
            results.append(found)
        return Candidates.stacked(results)

    def _scan_to(self, queries: Queries, depth: int) -> Candidates:
        assert queries.vectors is not None
        collector = RowCollector(self.cells, self._rotated(queries), self.cluster, depth, 1)
        collector.visit(probes_within(collector, queries.vectors, self.limit, self.rule))
        return unpacked(collector.found())


def probes_within(collector: Collector, vectors: np.ndarray, limit: Limit, rule: Rule) -> np.ndarray:
    """Set each query's bound, and choose its cells as if its k-th hit had been found there.

    A row at distance r may also lie in any cell whose score is near the best: a step of r changes the difference of
    two scores in proportion to r and to the distance between their anchors, for which |q − c₁| stands.
    """
    quantiser, queries = collector.quantiser, collector.queries
    first, nearest = first_cells(quantiser, queries, np.arange(len(queries)), rule.first_cells)
    collector.bounds[:] = limit.bounds(quantiser, vectors, nearest)
    if quantiser.is_product or rule.alpha == np.inf:
        return first | further_cells(quantiser, queries, rule, collector.bounds, nearest)
    shifts = _SHIFT * np.sqrt(collector.bounds.clip(0, 1e30)) * np.sqrt(nearest.clip(0))
    limits = np.maximum(score_limits(rule, collector.bounds, nearest), nearest + shifts)
    return first | quantiser.ranking.within(queries, limits)
