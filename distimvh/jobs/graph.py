"""Every live row's nearest others. It is a search by the stored rows, in the order that suits the space."""

from dataclasses import replace
from typing import Any

import numpy as np

from distimvh.index.handle import Handle
from distimvh.index.kinds.scanner import share_out
from distimvh.index.rows.eligible import filtered
from distimvh.index.search.forms import HitsForm
from distimvh.index.search.plan import Request, count_eligible, plan_nearest
from distimvh.jobs.searches import Job, Piece
from distimvh.limits import check_result_size
from distimvh.results.hits import Hits, join

_NO_ROWS = np.empty(0, np.int64)


def plan_graph(handle: Handle, k: int, *, where: Any, **effort: Any) -> tuple[Job, list[Piece]]:
    """The job of a graph, and its pieces. `effort` is as in `plan_nearest`.

    A filter limits both the rows that get neighbours and the neighbours.
    """
    snapshot, runner = handle.snapshot, handle.runner
    plan = plan_nearest(handle, Request(_NO_ROWS, None, where), k, **effort)
    assert isinstance(plan.form, HitsForm)
    with snapshot.reading():
        parts, n_rows = filtered(snapshot, handle.parts, where), snapshot.manifest.n_rows
        if parts and parts[0].where:
            tasks = [(group, _NO_ROWS) for group in share_out(parts, runner.slots)]
            n_rows = sum(count for count, _ in runner.run(count_eligible, tasks, sticky=True))
        pieces = [Piece(group, group.size) for group in handle.kind.row_groups(snapshot, parts, runner)]
    form = HitsForm(max(0, min(plan.form.k, n_rows - 1)), n_numbers=snapshot.manifest.next_row)
    return Job.of(replace(plan, form=form)), pieces or [Piece((0, 0), 0)]


def gather_graph(job: Job, pieces: list[Piece]) -> Hits:
    """Run a graph's job, and return its hits in row order."""
    assert isinstance(job.plan.form, HitsForm)
    check_result_size(sum(piece.size for piece in pieces), job.plan.form.k)
    results = job.gather(pieces)
    hits: Any = join([result for result in results if len(result)] or results[:1])  # type: ignore[type-var]
    order, k = np.argsort(hits.query_rows), hits.rows.shape[1]
    arrays = {name: getattr(hits, name) for name in ("rows", "hamming", "distances", "query_rows", "query_ids")}
    items = None if hits.items is None else hits.items.take((order[:, None] * k + np.arange(k)).ravel())
    return replace(hits, items=items, **{name: values[order] for name, values in arrays.items() if values is not None})
