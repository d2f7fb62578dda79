"""Working out the right answers for an evaluation's queries: by labels, true neighbours or each query's partner."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from distimvh.errors import InputError
from distimvh.index.handle import Handle
from distimvh.index.search.exact import true_neighbors
from distimvh.limits import check_result_size
from distimvh.metrics.relevance import Listed, Relevance, SharedLabel
from distimvh.sources.base import Source
from distimvh.sources.tables.label_files import as_labels
from distimvh.sources.tables.labels import in_common
from distimvh.sources.vectors import as_array

_LABELS_OR_TRUTH = "give --labels with --query-labels, or else true neighbours"
_IN_ORDER, _AS_LISTED = "row i for query i", "as listed"


@dataclass(frozen=True)
class Answers:
    """`relevant` says in words what `relevance` holds. Only queries of another view have `partners`."""

    relevance: Relevance
    relevant: str
    partners: Listed | None = None


def find_answers(
    handle: Handle,
    queries: Source,
    view: str | None,
    *,
    labels: Any,
    query_labels: Any,
    truth: Any,
    n_neighbors: int | None,
) -> Answers:
    """The arguments are those of `evaluate`."""
    n_rows, crosses_views = handle.manifest.next_row, view not in (None, handle.manifest.settings.view)
    has_labels = labels is not None or query_labels is not None
    if has_labels and (labels is None or query_labels is None or n_neighbors):
        raise InputError(_LABELS_OR_TRUTH)
    listed = None if truth is None else _listed(truth, n_neighbors, len(queries), n_rows)
    partners = listed if crosses_views and listed and listed.rows.shape[1] == 1 else None
    if has_labels:
        if listed and not partners:
            raise InputError(f"{_LABELS_OR_TRUTH}; beside labels, --truth only names one partner in another view")
        found = as_labels(labels, n_rows, "the index"), as_labels(query_labels, len(queries), queries.name)
        return _by_labels(SharedLabel(*in_common(*found)), partners, crosses_views)
    if partners:
        return Answers(partners, f"the query's partner, {_AS_LISTED}", partners)
    if listed:
        return Answers(listed, f"the first {listed.rows.shape[1]} listed neighbours")
    return _by_position(handle, queries, n_neighbors) if crosses_views else _by_distance(handle, queries, n_neighbors)


def _listed(truth: Any, n_neighbors: int | None, n_queries: int, n_rows: int) -> Listed:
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
    return Listed(rows)


def _by_labels(shared: SharedLabel, partners: Listed | None, crosses_views: bool) -> Answers:
    """Equal counts alone may be chance, so queries are taken for the rows' partners only if their labels agree too."""
    relevant = "rows that share a label"
    if partners:
        return Answers(shared, f"{relevant}; partner: {_AS_LISTED}", partners)
    stored, asked = shared.labels, shared.query_labels
    if crosses_views and len(stored) == len(asked) and not (stored.matrix() != asked.matrix()).nnz:
        return Answers(shared, f"{relevant}; partner: {_IN_ORDER}", _in_order(len(asked)))
    return Answers(shared, relevant)


def _by_position(handle: Handle, queries: Source, n_neighbors: int | None) -> Answers:
    if n_neighbors:
        raise InputError("queries from another view have no true neighbours; leave out --neighbors (n_neighbors=)")
    if len(queries) != (n_rows := handle.manifest.next_row):
        deleted = ", deleted ones included" if n_rows != handle.manifest.n_rows else ""
        raise InputError(
            f"{queries.name}: {len(queries):,} queries from another view cannot be paired in order with the index's "
            f"{n_rows:,} rows{deleted}; give --truth (truth=) with the row number of each query's partner, or "
            "--labels and --query-labels"
        )
    partners = _in_order(n_rows)
    return Answers(partners, f"the query's partner, {_IN_ORDER}", partners)


def _in_order(n_rows: int) -> Listed:
    return Listed(np.arange(n_rows)[:, None])


def _by_distance(handle: Handle, queries: Source, n_neighbors: int | None) -> Answers:
    settings = handle.manifest.settings
    if settings.model is None:
        raise InputError(
            f"{handle.root}: holds codes without vectors, so true neighbours cannot be computed; give --truth "
            "(truth=), or --labels and --query-labels"
        )
    check_result_size(len(queries), n_neighbors or 10)
    rows = true_neighbors(handle, queries, n_neighbors or 10)
    return Answers(Listed(rows), f"the {rows.shape[1]} exact {settings.metric} neighbours")
