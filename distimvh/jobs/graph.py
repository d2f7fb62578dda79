"""The k-nearest-neighbour graph: a search with every eligible row as a query."""

from dataclasses import replace
from typing import Any

import numpy as np

from distimvh.index.candidates import offsets_of
from distimvh.index.handle import Handle
from distimvh.index.rows.eligible import count_eligible, filtered
from distimvh.index.search.forms import HitsForm, MatchesForm
from distimvh.index.search.plan import Request, plan_nearest
from distimvh.jobs.map_reduce import Job, run_job
from distimvh.jobs.searches import pieces_of_rows, runner_of
from distimvh.limits import check_result_size, whole_number
from distimvh.locations import PathLike
from distimvh.ranges import concatenated
from distimvh.results.folder import is_folder
from distimvh.results.hits import Hits, Matches, join


def make_graph(
    handle: Handle, k: int, request: Request, options: dict[str, Any], output: PathLike | None, overwrite: bool
) -> Hits | None:
    """Return the graph, or write it to `output`. `request` has no queries, and its filter limits both sides."""
    snapshot, runner, where, columns = handle.snapshot, handle.runner, request.where, request.columns
    plan = plan_nearest(handle, request, k, **options)
    with snapshot.reading():
        parts = filtered(snapshot, handle.parts, where)
        n_rows, groups = count_eligible(parts, runner), handle.kind.row_groups(snapshot, parts, runner)
    width = max(0, min(whole_number("k", k), n_rows - 1))
    if output is None or not is_folder(output):
        check_result_size(n_rows, width)
    form: Any = MatchesForm(is_graph=True) if request.pair else HitsForm(width, is_graph=True)
    pieces = pieces_of_rows(replace(plan, form=form), groups)
    record = {"command": "graph", **options, "k": k, "where": where, "columns": columns or None, "parts": len(pieces)}
    record |= request.pair.record if request.pair else {}
    return run_job(Job(handle, runner_of(plan), record, pieces, _in_row_order), output, overwrite)


def _in_row_order(results: list[Hits]) -> Hits:
    """Join the hits of all pieces, and sort their lines by the query's row number."""
    hits: Any = join([result for result in results if len(result)] or results[:1])
    order = np.argsort(hits.query_rows)
    counts = hits._counts
    places = concatenated(offsets_of(counts)[order], counts[order])
    ordered: dict[str, Any] = {"offsets": offsets_of(counts[order])} if isinstance(hits, Matches) else {}
    for name in ("rows", "hamming", "distances"):
        if (values := getattr(hits, name)) is not None:
            ordered[name] = values.ravel()[places].reshape(values.shape)
    for name, chosen in (("query_rows", order), ("query_ids", order), ("query_items", order), ("items", places)):
        if (values := getattr(hits, name)) is not None:
            ordered[name] = values.take(chosen)
    return replace(hits, **ordered)
