"""Labels by the vote of the k nearest labelled rows: for new queries, or for each stored row by the others."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute

from distimvh.errors import InputError
from distimvh.index.handle import Handle
from distimvh.index.rows.eligible import count_eligible, filtered
from distimvh.index.rows.groups import comparable_field
from distimvh.index.search.items import ItemReader
from distimvh.index.search.plan import Request
from distimvh.jobs.neighbor_tables import job_over_rows, plan_neighbors, run_over_rows, run_summarised, table_of_rows
from distimvh.jobs.searches import search_job
from distimvh.locations import PathLike
from distimvh.results.hits import Matches, other_columns
from distimvh.sources.tables.kinds import is_text


def classify(
    handle: Handle,
    request: Request,
    label: str,
    k: int,
    options: dict[str, Any],
    output: PathLike | None,
    overwrite: bool,
) -> pa.Table | None:
    """Return the table of votes, or write it to `output`. A request for no stored rows stands for all that pass."""
    snapshot, are_stored = handle.snapshot, isinstance(request.queries, np.ndarray)
    field = comparable_field(snapshot, label, "label")
    if request.columns and not are_stored:
        raise InputError("--columns (columns=) names columns of stored rows; for queries use --query-columns")
    voters = _voters(handle, request.where, field)
    plan = plan_neighbors(handle, replace(request, where=voters, columns=field.name), k, options)
    record = {"command": "classify", **options, "label": field.name, "k": k, "where": request.where}
    if not are_stored:
        shown = request.query_items and request.query_items.shown.column_names
        job = search_job(handle, plan, record | {"query columns": shown})
        return run_summarised(job, partial(_votes_for_queries, field.name), output, overwrite)
    job = job_over_rows(handle, plan, record | {"columns": request.columns})
    readers = ItemReader(snapshot, field.name), ItemReader(snapshot, request.columns)
    return run_over_rows(job, partial(_votes_for_rows, field.name, *readers), output, overwrite)


def _voters(handle: Handle, where: Any, field: pa.Field) -> list[Any]:
    """Return the filter for the rows that pass `where` and have a label: one that is not null, NaN or empty text."""
    has_label = ~compute.field(field.name).is_null(nan_is_null=True)
    if is_text(field.type):
        has_label &= compute.field(field.name) != ""
    with handle.snapshot.reading():
        if not count_eligible(filtered(handle.snapshot, handle.parts, has_label), handle.runner):
            raise InputError(f"no row has a value in the column {field.name!r}; label some rows first")
    return [has_label, *([] if where is None else where if isinstance(where, list | tuple) else [where])]


def _vote(neighbors: Matches, label: str) -> dict[str, pa.Array]:
    """Return each query's most frequent label, and its share of the votes. The nearest voter decides a tie."""
    assert neighbors.items is not None
    labels, n_voters = neighbors.items[label].combine_chunks(), np.diff(neighbors.offsets)
    queries = np.repeat(np.arange(len(n_voters)), n_voters)
    values = labels.storage if isinstance(labels, pa.ExtensionArray) else labels
    ballots = queries * len(labels) + values.dictionary_encode().indices.to_numpy()
    _, nearest_voters, n_votes = np.unique(ballots, return_index=True, return_counts=True)
    order = np.lexsort((nearest_voters, -n_votes, queries[nearest_voters]))
    voted, firsts = np.unique(queries[nearest_voters[order]], return_index=True)
    winners, shares = np.zeros(len(n_voters), np.int64), np.zeros(len(n_voters))
    winners[voted], shares[voted] = nearest_voters[order[firsts]], n_votes[order[firsts]] / n_voters[voted]
    return {
        "predicted": labels.take(pa.array(winners, mask=n_voters == 0)),
        "confidence": pa.array(shares, mask=n_voters == 0),
    }


def _votes_for_rows(label: str, labels: ItemReader, items: ItemReader, neighbors: Matches) -> pa.Table:
    assert neighbors.query_rows is not None
    own = labels.of_rows(neighbors.query_rows)
    assert own is not None
    return table_of_rows(neighbors, items, {"label": own[label]} | _vote(neighbors, label))


def _votes_for_queries(label: str, neighbors: Matches) -> pa.Table:
    columns: dict[str, Any] = {"query": neighbors._first_query + np.arange(len(neighbors))}
    if neighbors.query_ids is not None:
        columns["query_id"] = pa.array(neighbors.query_ids, pa.large_string())
    columns |= _vote(neighbors, label)
    if (shown := neighbors.query_items) is not None:
        columns |= {f"query_{name}": shown[name] for name in other_columns(shown)}
    return pa.table(columns)
