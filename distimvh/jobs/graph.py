"""The k-nearest-neighbour graph: a search with every eligible row as a query."""

from dataclasses import replace
from typing import Any

import numpy as np

from distimvh.index.handle import Handle
from distimvh.index.rows.eligible import count_eligible, filtered
from distimvh.index.search.forms import HitsForm
from distimvh.index.search.plan import Request, plan_nearest
from distimvh.jobs.map_reduce import Job, run_job
from distimvh.jobs.searches import pieces_of_rows, runner_of
from distimvh.limits import check_result_size, whole_number
from distimvh.locations import PathLike
from distimvh.results.folder import is_folder
from distimvh.results.hits import Hits, join

_BATCH_BYTES = 256 << 20  # Of a slot's share of the caches, for each usual batch that it takes at once.
_MOST_JOINED = 4


def make_graph(
    handle: Handle, k: int, where: Any, columns: Any, options: dict[str, Any], output: PathLike | None, overwrite: bool
) -> Hits | None:
    """Return the graph, or write it to `output`. A filter limits both the rows and their neighbours."""
    snapshot, runner = handle.snapshot, handle.runner
    plan = plan_nearest(handle, Request(np.empty(0, np.int64), None, where, columns), k, **options)
    with snapshot.reading():
        parts = filtered(snapshot, handle.parts, where)
        n_rows, groups = count_eligible(parts, runner), handle.kind.row_groups(snapshot, parts, runner)
    width = max(0, min(whole_number("k", k), n_rows - 1))
    if output is None or not is_folder(output):
        check_result_size(n_rows, width)
    if plan.searcher.outgrows(runner):  # Each batch then reads again what it probes, so fewer batches read less.
        room = runner.cache_bytes * runner.n_caches // runner.slots
        n_joined = min(max(1, room // _BATCH_BYTES), _MOST_JOINED)
        plan = replace(plan, batches=replace(plan.batches, size=n_joined * plan.batches.size))
    pieces = pieces_of_rows(replace(plan, form=HitsForm(width, is_graph=True)), groups)
    record = {"command": "graph", **options, "k": k, "where": where, "columns": columns or None, "parts": len(pieces)}
    return run_job(Job(handle, runner_of(plan), record, pieces, _in_row_order), output, overwrite)


def _in_row_order(results: list[Hits]) -> Hits:
    """Join the hits of all pieces, and sort their lines by the query's row number."""
    hits: Any = join([result for result in results if len(result)] or results[:1])
    order, k = np.argsort(hits.query_rows), hits.rows.shape[1]
    arrays = {name: getattr(hits, name) for name in ("rows", "hamming", "distances", "query_rows", "query_ids")}
    items = None if hits.items is None else hits.items.take((order[:, None] * k + np.arange(k)).ravel())
    query_items = None if hits.query_items is None else hits.query_items.take(order)
    ordered = {name: values[order] for name, values in arrays.items() if values is not None}
    return replace(hits, items=items, query_items=query_items, **ordered)
