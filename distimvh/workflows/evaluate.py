"""Scoring an index against labels or true neighbours."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from distimvh.errors import InputError
from distimvh.index.handle import Handle
from distimvh.index.search import pipeline
from distimvh.index.search.exact import true_neighbors
from distimvh.index.search.plan import Request, plan_nearest
from distimvh.index.spaces.base import Exam
from distimvh.limits import check_result_size, whole_number
from distimvh.locations import PathLike, locate
from distimvh.metrics.relevance import Listed, Relevance, SharedLabel
from distimvh.metrics.scores import Scores, at_k
from distimvh.runners import make_runner
from distimvh.runners.deadline import obeys_deadline
from distimvh.sources.base import Source
from distimvh.sources.codes import as_codes
from distimvh.sources.tables.label_files import as_labels
from distimvh.sources.tables.labels import in_common
from distimvh.sources.vectors import as_array, as_queries, as_vectors
from distimvh.workflows.plots import plot_scores, require_matplotlib
from distimvh.workflows.tied_recall import tie_judge

DEFAULT_KS = (1, 10, 100, 1000)


def _listed(truth: Any, n_neighbors: int | None, n_queries: int, n_rows: int) -> np.ndarray:
    source = as_array(truth, "the true neighbours")
    if source.dtype.kind not in "iu" or len(source) != n_queries:
        raise InputError(
            f"{source.name}: is {source.shape} {source.dtype}; give whole row numbers, a row for each of the "
            f"{n_queries:,} queries"
        )
    if n_neighbors and n_neighbors > source.dim:
        raise InputError(
            f"{source.name}: lists {source.dim:,} neighbours per query, not {n_neighbors:,}; ask for fewer"
        )
    rows = np.sort(source.load()[:, : n_neighbors or 10].astype(np.int64), axis=1)
    if rows.max(initial=0) >= n_rows:
        raise InputError(f"{source.name}: lists row {rows.max():,}, but there are {n_rows:,}; is it for this corpus?")
    rows[:, 1:][rows[:, 1:] == rows[:, :-1]] = -1
    return rows


def _relevance(
    handle: Handle,
    queries: Source,
    view: str | None,
    *,
    labels: Any,
    query_labels: Any,
    truth: Any,
    n_neighbors: int | None,
) -> tuple[Relevance, str]:
    manifest = handle.manifest
    if labels is not None or query_labels is not None:
        if labels is None or query_labels is None or truth is not None or n_neighbors:
            raise InputError("give --labels with --query-labels, or else true neighbours")
        found = as_labels(labels, manifest.next_row, "the index"), as_labels(query_labels, len(queries), queries.name)
        return SharedLabel(*in_common(*found)), "rows that share a label"
    if truth is not None:
        rows = _listed(truth, n_neighbors, len(queries), manifest.next_row)
        return Listed(rows), f"the first {rows.shape[1]} listed neighbours"
    if view not in (None, manifest.settings.view):
        raise InputError("queries from another view have no true neighbours; give --labels and --query-labels")
    if manifest.settings.model is None:
        raise InputError(
            f"{handle.root}: holds codes without vectors, so true neighbours cannot be computed; give --truth "
            "(truth=), or --labels and --query-labels"
        )
    check_result_size(len(queries), n_neighbors or 10)
    rows = true_neighbors(handle, queries, n_neighbors or 10)
    return Listed(rows), f"the {rows.shape[1]} exact {manifest.settings.metric} neighbours"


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
) -> Scores:
    """Score an `Index`, or the index at a path, over all its live rows.

    With `labels` (one per row number) and `query_labels`, a row is relevant if it shares a label with the query.
    Otherwise the relevant rows are a query's `n_neighbors` (10) nearest: the first columns of `truth`, or computed
    exactly from the index's sources. With `rerank`, precision and recall at `k` are those of the re-ranked search.
    `plots` is a folder to draw the curves in.
    """
    if plots:
        require_matplotlib()
    runner = make_runner(client, n_threads, deadline)
    handle = index._handle if hasattr(index, "_handle") else Handle.open(index, runner)
    if client is not None or n_threads is not None:
        handle = replace(handle, runner=runner)
    settings, n_rows = handle.manifest.settings, handle.manifest.n_rows
    source = as_vectors(as_queries(queries) if settings.model else as_codes(queries, settings.n_bits))
    if not n_rows:
        raise InputError(f"{handle.root}: has no rows to score")
    depth = None if rerank is None else whole_number("rerank", rerank)
    wanted = [size for size in DEFAULT_KS if size <= (depth or size)] if k is None else np.atleast_1d(k).tolist() or [0]
    ks = sorted({whole_number("k", size) for size in wanted})
    n_neighbors = None if n_neighbors is None else whole_number("the number of neighbours", n_neighbors)
    handle.space.check_queries(source, view)
    relevance, relevant = _relevance(
        handle, source, view, labels=labels, query_labels=query_labels, truth=truth, n_neighbors=n_neighbors
    )
    exam = Exam(source, view, relevance, relevant, ks, n_rows)
    scores = score_index(handle, exam, rerank=depth, probes=probes, recall=recall, with_ties=True)
    if plots:
        plot_scores(
            scores.to_dict(),
            handle.snapshot.model.method if settings.model else "codes",
            settings.n_bits,
            locate(plots),
        )
    return scores


def score_index(
    handle: Handle,
    exam: Exam,
    *,
    rerank: int | None = None,
    probes: int | None = None,
    recall: float | None = None,
    with_ties: bool = False,
) -> Scores:
    """The space's own scores. Those at k come from a real search if it has none, or if settings of one are given."""
    handle.check_workers()
    with handle.snapshot.reading():
        scores, n_relevant = handle.space.score(handle.parts, handle.runner, exam)
    needs_search = not scores.recall_at or rerank or probes or recall is not None
    holds_codes = handle.manifest.settings.model is None
    judge = tie_judge(handle, exam) if with_ties and (needs_search or holds_codes) else None
    if not needs_search and not judge:
        return scores
    plan = plan_nearest(
        handle, Request(exam.queries, exam.view), exam.ks[-1], rerank=rerank, probes=probes, recall=recall
    )
    last_ranks = np.minimum(exam.ks, exam.n_rows) - 1
    found, found_with_ties = [], []
    for hits in pipeline.run(plan):
        found.append(np.cumsum(exam.relevance.holds(hits.rows, hits._first_query), axis=1)[:, last_ranks])
        if judge:
            found_with_ties.append(np.cumsum(judge.holds(hits.rows, hits._first_query), axis=1)[:, last_ranks])
    if judge:
        counts = np.minimum(np.vstack(found_with_ties), n_relevant[:, None])
        scores = replace(scores, recall_with_ties_at=at_k(counts, n_relevant, exam.n_rows, exam.ks)[1])
    if not needs_search:
        return scores
    precision_at, recall_at = at_k(np.vstack(found), n_relevant, exam.n_rows, exam.ks)
    protocol = scores.protocol + (f"; at k: after re-ranking {rerank:,}" if rerank else "")
    return replace(scores, protocol=protocol, precision_at=precision_at, recall_at=recall_at)
