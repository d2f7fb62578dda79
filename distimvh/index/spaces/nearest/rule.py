"""Which cells a query visits. That depends on the query and the index's version alone, so every runner agrees.

A query takes its nearest few cells, and twice as many again and again until they have given it enough hits. The k-th
estimate D found there is frozen. It then visits each other cell whose need is at most α:

    (|q − c|² − ½|q − c₁|²) / D    where c₁ is its nearest anchor
    (the cell's score − D) / its spread    for the inner product

So a query that lies far from every row, or whose filter leaves few, takes more cells by itself. Among well separated
clusters that is not enough, since the rows that α was measured on never had to look beyond their own. So a query whose
D is beyond any of theirs takes an α that suits any data, if that is larger.
"""

from typing import NamedTuple

import numpy as np

from distimvh.encoding.quantiser import Quantiser
from distimvh.index.spaces.nearest.collectors import Collector
from distimvh.kernels.hamming.topk import ROW_BITS
from distimvh.kernels.nearest.best import estimates_of
from distimvh.kernels.nearest.choose import visit_listed
from distimvh.kernels.nearest.scan import all_visits, no_visits

_NEAREST_WEIGHT = np.float32(0.5)
_FAR_ALPHA, _FAR_PRODUCT_ALPHA = np.float32(1.1), np.float32(1)
_RANKED_UP_TO = 4096  # A query that needs more first cells than this visits all.


class Rule(NamedTuple):
    """With α = −∞ only the first cells are visited, and with +∞ all."""

    first_cells: int
    alpha: float
    far: float = np.inf  # Past this D, α was not measured.


EVERY_CELL = Rule(8, np.inf)


def take_first_cells(collector: Collector, first_cells: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the visits made, each query's reach, and the score of its nearest anchor."""
    queries, ranking = collector.queries, collector.quantiser.ranking
    seen, pending = no_visits(len(queries), len(ranking)), np.arange(len(queries))
    nearest, n_cells = np.zeros(len(queries), np.float32), first_cells
    while True:
        width = n_cells + collector.quantiser.is_product  # Its last cell comes first, and is nearly empty.
        if is_last := width >= len(ranking) or (n_cells > max(first_cells, _RANKED_UP_TO)):
            visits = all_visits(np.isin(np.arange(len(queries)), pending), len(ranking))
        else:
            keys = ranking.best_keys(queries if len(pending) == len(queries) else queries[pending], width)
            nearest[pending], visits = estimates_of(keys[:, 0] >> ROW_BITS), np.zeros_like(seen)
            visit_listed(keys, pending, visits)
        collector.visit(visits & ~seen)
        seen |= visits
        reach = collector.reach()
        pending, n_cells = np.flatnonzero(reach == np.inf), 2 * n_cells
        if is_last or not len(pending):
            return seen, reach, nearest


def walk(collector: Collector, rule: Rule) -> None:
    quantiser, queries = collector.quantiser, collector.queries
    seen, reach, nearest = take_first_cells(collector, rule.first_cells)
    is_far = reach > rule.far
    if rule.alpha == -np.inf and not is_far.any():
        return
    alpha = np.float32(0 if rule.alpha == -np.inf else rule.alpha)
    if rule.alpha == np.inf:
        visits = all_visits(np.ones(len(queries), bool), quantiser.n_cells)
    elif quantiser.is_product:
        visits = quantiser.ranking.within(queries, reach, alpha * quantiser.spreads)
        if alpha < _FAR_PRODUCT_ALPHA and is_far.any():
            limits = np.where(is_far, reach, -np.inf)
            visits |= quantiser.ranking.within(queries, limits, _FAR_PRODUCT_ALPHA * quantiser.spreads)
    else:
        alphas = np.where(is_far, max(alpha, _FAR_ALPHA), alpha)
        visits = quantiser.ranking.within(queries, _NEAREST_WEIGHT * nearest + alphas * np.clip(reach, 0, 1e30))
    if rule.alpha == -np.inf:
        visits &= all_visits(is_far, 1)
    collector.visit(visits & ~seen)


def needs(
    quantiser: Quantiser, cells: np.ndarray, scores: np.ndarray, nearest: np.ndarray, reach: np.ndarray
) -> np.ndarray:
    """The least α at which each query visits each of a line of cells, whose anchors have these scores."""
    if quantiser.is_product:
        return (scores - reach[:, None]) / np.maximum(quantiser.spreads[cells], 1e-30)
    return (scores - _NEAREST_WEIGHT * nearest[:, None]) / np.clip(reach, 1e-30, 1e30)[:, None]
