"""Scoring an index against labels, true neighbours or partners."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from distimvh.errors import InputError
from distimvh.index.handle import Handle
from distimvh.index.kinds.base import GroundTruth
from distimvh.index.originals.reading import codes_for, vectors_for
from distimvh.index.search import pipeline
from distimvh.index.search.plan import Request, plan_nearest
from distimvh.limits import whole_number
from distimvh.locations import PathLike, locate
from distimvh.metrics.ranking import average_precisions_by_distance
from distimvh.metrics.scores import DEFAULT_KS, FIRST_HITS, PARTNER_KS, Scores, at_k, with_partners, within_depth
from distimvh.runners import make_runner
from distimvh.runners.deadline import obeys_deadline
from distimvh.sources.files import in_encoding
from distimvh.sources.vectors import as_queries, as_vectors
from distimvh.workflows.answers import find_answers
from distimvh.workflows.plots import plot_scores, require_matplotlib
from distimvh.workflows.tied_recall import tie_judge


@obeys_deadline
def evaluate(
    index: Any,
    queries: Any,
    *,
    labels: Any = None,
    query_labels: Any = None,
    truth: Any = None,
    n_neighbors: int | None = None,
    k: int | Sequence[int] | None = None,
    view: str | None = None,
    rerank: int | None = None,
    probes: int | None = None,
    recall: float | None = None,
    plots: PathLike | None = None,
    client: Any = None,
    n_threads: int | None = None,
    deadline: float | None = None,
    encoding: str | None = None,
) -> Scores:
    """Score an `Index`, or the index at a path, over all its live rows.

    With `labels` (one per row number) and `query_labels`, a row is relevant if it shares a label with the query.
    Otherwise the relevant rows are a query's `n_neighbors` (10) nearest: the first columns of `truth`, or computed
    exactly from the index's sources. With `rerank`, precision and recall at `k` are those of the re-ranked search;
    by labels or across views, one that covers every row also gives `reranked_map`.
    `search_precision_at_10` is always that of the real search, so it compares indexes of any kind.
    `plots` is a folder to draw the curves in.

    Queries of another `view` have a partner in place of neighbours: row i for query i, or the one row that `truth`
    lists. `partner_recall_at` is the share of queries that find it, and is given beside the scores by label too.
    """
    queries = in_encoding(queries, encoding)
    labels = in_encoding(labels, encoding)
    query_labels = in_encoding(query_labels, encoding)
    truth = in_encoding(truth, encoding)
    if plots:
        require_matplotlib()
    runner = make_runner(client, n_threads, deadline)
    handle = index._handle if hasattr(index, "_handle") else Handle.open(index, runner)
    if client is not None or n_threads is not None:
        handle = replace(handle, runner=runner)
    settings, n_rows = handle.manifest.settings, handle.manifest.n_rows
    source = as_vectors(
        as_queries(vectors_for(handle.snapshot, queries, view, "the query array"))
        if settings.model
        else codes_for(handle.snapshot, queries)
    )
    if not n_rows:
        raise InputError(f"{handle.root}: has no rows to score")
    depth = None if rerank is None else whole_number("rerank", rerank)
    wanted = within_depth(DEFAULT_KS, depth) if k is None else np.atleast_1d(k).tolist() or [0]
    ks = sorted({whole_number("k", size) for size in wanted})
    n_neighbors = None if n_neighbors is None else whole_number("the number of neighbours", n_neighbors)
    handle.kind.check_queries(source, view)
    answers = find_answers(
        handle, source, view, labels=labels, query_labels=query_labels, truth=truth, n_neighbors=n_neighbors
    )
    known = GroundTruth(source, view, answers.relevance, answers.relevant, ks, n_rows)
    scores = score_index(handle, known, rerank=depth, probes=probes, recall=recall, with_ties=True)
    if answers.partners:
        partners = scores
        if answers.partners is not answers.relevance:
            partners = score_index(handle, replace(known, relevance=answers.partners), rerank=depth)
        scores = with_partners(scores, partners, within_depth(PARTNER_KS, depth) if k is None else ks, n_rows)
    if plots:
        plot_scores(
            scores.to_dict(),
            handle.snapshot.model.method if settings.model else "codes",
            settings.n_bits,
            locate(plots),
        )
    return scores


def _search_precision(handle: Handle, known: GroundTruth, n_relevant: np.ndarray, **settings: Any) -> float:
    """Return the precision of a search for 10 hits, in its own order of ties."""
    plan = plan_nearest(handle, Request(known.queries, known.view), FIRST_HITS, **settings)
    found = np.concatenate([known.relevance.holds(hits.rows, hits._first_query) for hits in pipeline.run(plan)])
    return at_k(found.sum(axis=1, keepdims=True), n_relevant, known.n_rows, [FIRST_HITS])[0][FIRST_HITS]


def score_index(
    handle: Handle,
    known: GroundTruth,
    *,
    rerank: int | None = None,
    probes: int | None = None,
    recall: float | None = None,
    with_ties: bool = False,
) -> Scores:
    """Return the kind's scores. Scores at k come from a search if the kind has none, or if a search is set up."""
    handle.check_workers()
    with handle.snapshot.reading():
        scores, n_relevant = handle.kind.score(handle.parts, handle.runner, known)
    if rerank is None or rerank >= FIRST_HITS:
        precision = _search_precision(handle, known, n_relevant, rerank=rerank, probes=probes, recall=recall)
        scores = replace(scores, search_precision_at_10=precision)
    needs_search = not scores.recall_at or rerank or probes or recall is not None
    holds_codes = handle.manifest.settings.model is None
    judge = tie_judge(handle, known) if with_ties and (needs_search or holds_codes) else None
    if not needs_search and not judge:
        return scores
    # Exact distances put true neighbours first by definition, so a judged search has no mAP worth the full ranking.
    ranks_all = rerank is not None and rerank >= known.n_rows and not judge
    # A kind that ranks only the lists which it probes finds more for a larger k, so each k needs its own search.
    groups = [known.ks] if scores.recall_at or ranks_all else [[k] for k in known.ks]
    found, found_with_ties = (np.zeros((len(n_relevant), len(known.ks)), np.int64) for _ in range(2))
    request, precisions = Request(known.queries, known.view), list[float]()
    for ks in groups:
        columns, last_ranks = np.searchsorted(known.ks, ks), np.minimum(ks, known.n_rows) - 1
        k = known.n_rows if ranks_all else ks[-1]
        for hits in pipeline.run(plan_nearest(handle, request, k, rerank=rerank, probes=probes, recall=recall)):
            first, is_relevant = hits._first_query, known.relevance.holds(hits.rows, hits._first_query)
            at = slice(first, first + len(hits.rows)), columns
            found[at] = np.cumsum(is_relevant, axis=1)[:, last_ranks]
            if ranks_all and hits.distances is not None:
                precisions += average_precisions_by_distance(hits.distances, is_relevant)
            if judge:
                found_with_ties[at] = np.cumsum(judge.holds(hits.rows, first), axis=1)[:, last_ranks]
    if judge:
        counts = np.minimum(found_with_ties, n_relevant[:, None])
        scores = replace(scores, recall_with_ties_at=at_k(counts, n_relevant, known.n_rows, known.ks)[1])
    if not needs_search:
        return scores
    precision_at, recall_at = at_k(found, n_relevant, known.n_rows, known.ks)
    return replace(
        scores,
        protocol=scores.protocol + (f"; at k: after re-ranking {rerank:,}" if rerank else ""),
        precision_at=precision_at,
        recall_at=recall_at,
        reranked_map=float(np.mean(precisions)) if precisions else None,
    )
