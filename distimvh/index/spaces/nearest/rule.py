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
_FAR_ALPHA, _FAR_PRODUCT_ALPHA = 1.1, 1.0
_RANKED_UP_TO = 4096  # A query that needs more first cells than this visits all.


class Rule(NamedTuple):
    """With α = −∞ only the first cells are visited, and with +∞ all."""

    first_cells: int
    alpha: float
    far: float = np.inf  # Past this D, α was not measured.


EVERY_CELL = Rule(8, np.inf)


def first_cells(quantiser: Quantiser, queries: np.ndarray, chosen: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """The visits of the `chosen` queries to their n nearest cells, and the score of each one's nearest anchor."""
    ranking, width = quantiser.ranking, n + quantiser.is_product  # Its last cell comes first, and is nearly empty.
    keys = ranking.best_keys(queries if len(chosen) == len(queries) else queries[chosen], min(width, len(ranking)))
    visits = no_visits(len(queries), len(ranking))
    visit_listed(keys, chosen, visits)
    return visits, estimates_of(keys[:, 0] >> ROW_BITS)


def further_cells(
    quantiser: Quantiser, queries: np.ndarray, rule: Rule, reach: np.ndarray, nearest: np.ndarray
) -> np.ndarray:
    """The visits that a rule asks for beyond the first cells, given each query's D."""
    ranking = quantiser.ranking
    if rule.alpha == np.inf:
        return all_visits(np.ones(len(queries), bool), quantiser.n_cells)
    if not quantiser.is_product:
        return ranking.within(queries, score_limits(rule, reach, nearest))
    visits = no_visits(len(queries), quantiser.n_cells)
    if rule.alpha > -np.inf:
        visits |= ranking.within(queries, reach, np.float32(rule.alpha) * quantiser.spreads)
    if rule.alpha < _FAR_PRODUCT_ALPHA and (is_far := reach > rule.far).any():
        visits |= ranking.within(queries, np.where(is_far, reach, -np.inf), _FAR_PRODUCT_ALPHA * quantiser.spreads)
    return visits


def score_limits(rule: Rule, reach: np.ndarray, nearest: np.ndarray) -> np.ndarray:
    """For each query, the largest |q − c|² of a cell whose need is at most α."""
    alphas = np.where(reach > rule.far, np.float32(max(rule.alpha, _FAR_ALPHA)), np.float32(rule.alpha))
    return _NEAREST_WEIGHT * nearest + alphas * np.clip(reach, 1e-30, 1e30)


def _take_first_cells(collector: Collector, n_first: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the visits made, each query's reach, and the score of its nearest anchor."""
    queries, quantiser = collector.queries, collector.quantiser
    seen, pending = no_visits(len(queries), quantiser.n_cells), np.arange(len(queries))
    nearest, n_cells = np.zeros(len(queries), np.float32), n_first
    while True:
        if is_last := n_cells + quantiser.is_product >= quantiser.n_cells or n_cells > max(n_first, _RANKED_UP_TO):
            visits = all_visits(np.isin(np.arange(len(queries)), pending), quantiser.n_cells)
        else:
            visits, nearest[pending] = first_cells(quantiser, queries, pending, n_cells)
        collector.visit(visits & ~seen)
        seen |= visits
        reach = collector.reach()
        pending, n_cells = np.flatnonzero(reach == np.inf), 2 * n_cells
        if is_last or not len(pending):
            return seen, reach, nearest


def walk(collector: Collector, rule: Rule) -> None:
    seen, reach, nearest = _take_first_cells(collector, rule.first_cells)
    if rule.alpha > -np.inf or (reach > rule.far).any():
        collector.visit(further_cells(collector.quantiser, collector.queries, rule, reach, nearest) & ~seen)


def needs(
    quantiser: Quantiser, cells: np.ndarray, scores: np.ndarray, nearest: np.ndarray, reach: np.ndarray
) -> np.ndarray:
    """The least α at which each query visits each of a line of cells, whose anchors have these scores."""
    if quantiser.is_product:
        return (scores - reach[:, None]) / np.maximum(quantiser.spreads[cells], 1e-30)
    return (scores - _NEAREST_WEIGHT * nearest[:, None]) / np.clip(reach, 1e-30, 1e30)[:, None]
