"""A search as the pieces of a job. Each task reads its own queries, and takes them through the whole pipeline."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from distimvh.digests import digest_bytes
from distimvh.index.handle import Handle
from distimvh.index.kinds.row_groups import RowGroup
from distimvh.index.kinds.searcher import TopSearcher
from distimvh.index.originals.content import read_content
from distimvh.index.search import pipeline
from distimvh.index.search.batches import RowBatches, SourceBatches, enlarged
from distimvh.index.search.options import LookupOptions, SearchOptions
from distimvh.index.search.plan import Plan, Request
from distimvh.jobs.map_reduce import Job, Piece, run_job
from distimvh.jobs.split_index import write_by_seats
from distimvh.locations import PathLike
from distimvh.progress import warn
from distimvh.ranges import in_steps
from distimvh.results.folder import is_folder
from distimvh.results.hits import join
from distimvh.results.writers import write_results
from distimvh.runners import IN_THIS_THREAD, Runner
from distimvh.runners.base import when_computed

_PIECE_QUERIES, _FEWEST_PIECE_QUERIES = 1 << 14, 1 << 10  # Between these, a piece is one batch.
_BATCH_BYTES = 256 << 20  # Of a slot's share of the caches, for each usual batch that it takes at once.


def write_search(
    handle: Handle, request: Request, options: SearchOptions | LookupOptions, output: PathLike, overwrite: bool
) -> int:
    """Run a search into a file, which is streamed, or into a folder. Returns the number of queries."""
    plan: Plan[Any] = options.plan(handle, request)
    if not is_folder(output):
        return write_results(pipeline.run(plan), output, overwrite)
    run_job(search_job(handle, plan, options.record | request.record), output, overwrite)
    return len(plan.batches)


def search_job(handle: Handle, plan: Plan[Any], settings: dict[str, Any]) -> Job:
    """Return the job that runs a search in pieces of consecutive queries. `settings` go into its record."""
    if isinstance(plan.batches, SourceBatches):
        source, queries = plan.batches.source, read_content(plan.batches.source, handle.runner)
    else:
        source, queries = None, digest_bytes(np.ascontiguousarray(plan.batches.rows))
    record = {"command": "search", **settings, "queries": queries}
    record["query ids"] = plan.query_items and plan.query_items.digest()
    record["estimates"] = getattr(plan.form, "are_estimates", None)
    record["queries in a part"] = size = min(_PIECE_QUERIES, max(plan.batches.size, _FEWEST_PIECE_QUERIES))
    spans, runner, pieces = in_steps(0, len(plan.batches), size) or [(0, 0)], runner_of(plan), []
    n_seats = 0 if plan.pairs or plan.finisher else plan.searcher.seats_of_job(runner, len(plan.batches), len(spans))
    if n_seats and isinstance(plan.batches, SourceBatches):
        plan = replace(plan, batches=replace(plan.batches, n_joined=2))
    idle = _piece(replace(plan, batches=plan.batches.between(0, 0), query_items=None), None, 0)
    for start, stop in spans:
        own = plan.batches.between(start, stop), plan.query_items and plan.query_items.between(start, stop)
        there, here = (when_computed(_with_queries, work, *own) for work in (idle.work, idle.work_here))
        pieces.append(Piece(there, stop - start, here))
    write_parts = partial(write_by_seats, plan.searcher, n_seats) if n_seats else None
    return Job(handle, runner, record, pieces, join, source, write_parts)


def pieces_of_rows(plan: Plan[Any], groups: Sequence[RowGroup]) -> list[Piece]:
    """Return a piece for each group of stored rows, with the rows as queries. No groups give one empty piece."""
    if isinstance(plan.searcher, TopSearcher):  # The size of a lookup's matches is not known.
        n_fitting = plan.runner.cache_bytes_per_slot // _BATCH_BYTES  # Every slot holds a batch of its own.
        plan = replace(plan, batches=enlarged(plan.batches, plan.searcher, plan.runner, n_fitting))
    return [_piece(plan, group, group.size) for group in groups] or [_piece(plan, None, 0)]


def runner_of(plan: Plan[Any]) -> Runner:
    """Return the runner for a plan's pieces: the plan's own, or threads if only this process holds the vectors."""
    can_travel = plan.batches.can_travel and all(refiner.can_travel for refiner in plan.refiners)
    can_travel = can_travel and (plan.pairs is None or plan.pairs.scope.source.is_stored)
    can_travel = can_travel and (plan.finisher is None or plan.finisher.can_travel)
    return plan.runner if can_travel else plan.runner.in_process()


def _piece(plan: Plan[Any], rows: RowGroup | None, size: int) -> Piece:
    """Return the piece that runs `plan`, with the group `rows` as its queries if one is given.

    Close calls seldom need the source. So vectors that only the driver holds are not sent, and a task that does need
    the vectors runs again on the driver.
    """
    here = there = replace(plan, runner=IN_THIS_THREAD, where=None, warn=warn)
    if (close_calls := plan.close_calls) and close_calls.vectors and not close_calls.vectors.is_stored:
        there = replace(here, close_calls=replace(close_calls, vectors=None))
    return Piece(partial(_search, there, rows), size, partial(_search, here, rows))


def _with_queries(work: Callable[..., Any], batches: Any, query_items: Any) -> Callable[..., Any]:
    return partial(work, batches=batches, query_items=query_items)


def _search(plan: Plan[Any], rows: RowGroup | None, **changes: Any) -> Iterator[Any]:
    plan = replace(plan, **changes)
    if rows is not None:
        assert isinstance(plan.batches, RowBatches)
        plan = replace(plan, batches=replace(plan.batches, rows=rows()))
    return pipeline.run(plan)
