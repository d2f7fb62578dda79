"""The scores of a set of queries."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distimvh.errors import InputError
from distimvh.metrics.ranking import answerable, average_precision, by_radius, found_in_top

DEFAULT_KS = (1, 10, 100, 1000)
PARTNER_KS = (1, 10, 100)
FIRST_HITS = 10  # The k of the search that `search_precision_at_10` scores.


@dataclass(frozen=True, eq=False)
class Scores:
    """Means over the queries that have a relevant row, and over all orders of tied rows.

    Attributes
    ----------
    protocol : str
        What counted as relevant, and what was ranked.
    n_queries, n_without_relevant : int
        How many queries there were, and how many had no relevant row and so were left out of the means.
    map : float
        Mean average precision of the Hamming ranking of every row.
    precision_at, recall_at : dict from k to float
    precision_by_radius, recall_by_radius, retrieved_by_radius : arrays of n_bits + 1
        For the rows within each Hamming distance. A query that retrieves nothing has precision 0.
    recall_with_ties_at : dict from k to float, or None
        As ann-benchmarks counts recall: a hit that is no farther than the last true neighbour is right. It is given
        for an index of codes, and for a real search of vectors whose source is at hand.
    partner_recall_at : dict from k to float, or None
        For queries that each have a partner among the rows of another view: the share that find it in their first k.
    reranked_map : float or None
        Mean average precision after re-ranking, if that covered every row. Not given for true neighbours.
    search_precision_at_10, search_partner_recall_at_10 : float or None
        Of the very hits that `search(k=10)` returns, in its own order of ties: the share that are relevant, and the
        share of queries whose partner is among them. Not given if fewer than 10 rows are re-ranked.
    """

    protocol: str
    n_queries: int
    n_without_relevant: int
    map: float | None
    precision_at: dict[int, float]
    recall_at: dict[int, float]
    precision_by_radius: np.ndarray | None = None
    recall_by_radius: np.ndarray | None = None
    retrieved_by_radius: np.ndarray | None = None
    recall_with_ties_at: dict[int, float] | None = None
    partner_recall_at: dict[int, float] | None = None
    reranked_map: float | None = None
    search_precision_at_10: float | None = None
    search_partner_recall_at_10: float | None = None

    def __repr__(self) -> str:
        facts = [] if self.map is None else [f"mAP {self.map:.4f}"]
        facts += [f"recall@{k} {recall:.4f}" for k, recall in self.recall_at.items()]
        if self.search_precision_at_10 is not None:
            facts.append(f"search_precision_at_10 {self.search_precision_at_10:.4f}")
        return f"<Scores of {self.n_queries:,} queries: {', '.join(facts)}; {self.protocol}>"

    def to_dict(self) -> dict[str, Any]:
        """Return the scores as a dict that JSON can hold."""
        return {name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in vars(self).items()}


def with_partners(scores: Scores, partners: Scores, ks: Sequence[int], n_rows: int) -> Scores:
    """Return `scores` with the partner recalls of `partners`, which scored `n_rows` with only the partner relevant."""
    precision = partners.search_precision_at_10
    return replace(
        scores,
        partner_recall_at={k: partners.recall_at[k] for k in ks},
        search_partner_recall_at_10=None if precision is None else precision * min(FIRST_HITS, n_rows),
    )


def within_depth(ks: Sequence[int], rerank: int | None) -> list[int]:
    """Return the values of `ks` that a search with `rerank` candidates can fill."""
    return [k for k in ks if rerank is None or k <= rerank]


def at_k(
    found: np.ndarray, n_relevant: np.ndarray, n_rows: int, ks: Sequence[int]
) -> tuple[dict[int, float], dict[int, float]]:
    """Mean precision and recall, given how many relevant rows each query found within each k."""
    useful = n_relevant > 0
    if not useful.any():
        raise InputError("no query has a relevant row; check that the labels or true neighbours belong to these rows")
    precision = found[useful].mean(axis=0) / np.minimum(ks, n_rows)
    recall = (found[useful] / n_relevant[useful, None]).mean(axis=0)
    return dict(zip(ks, precision.tolist(), strict=True)), dict(zip(ks, recall.tolist(), strict=True))


def score_counts(
    batches: Iterable[np.ndarray], n_bits: int, ks: Sequence[int], protocol: str
) -> tuple[Scores, np.ndarray]:
    """Return the scores, and each query's number of relevant rows, from the histograms of batches of queries."""
    precisions, found, totals, curves, n_rows = [], [], [], np.zeros((3, n_bits + 1)), 0
    for counts in batches:
        counts, n_rows = counts[:, : n_bits + 1], int(counts[0].sum())
        totals.append(counts[:, :, 1].sum(axis=1))
        found.append(np.column_stack([found_in_top(counts, k) for k in ks]))
        precisions.append(average_precision(answerable(counts)))
        curves += np.sum(by_radius(answerable(counts)), axis=1)
    n_relevant, average = np.concatenate(totals), np.concatenate(precisions)
    tops = at_k(np.vstack(found), n_relevant, n_rows, ks)
    sizes = len(n_relevant), len(n_relevant) - len(average)
    precision, recall, retrieved = curves / len(average)
    return Scores(protocol, *sizes, float(average.mean()), *tops, precision, recall, retrieved), n_relevant
