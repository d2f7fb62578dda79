"""Remembering a plan, for a program that asks one query after another. Planning takes as long as a small scan."""

from collections.abc import Callable
from typing import Any, NamedTuple

from distimvh.index.handle import Handle
from distimvh.index.search.batches import SourceBatches
from distimvh.index.search.plan import Plan, Request
from distimvh.sources.memory import ArraySource

_MOST_QUERIES = 16  # For more, the time of planning is lost in that of the scan.


class _LastPlan(NamedTuple):
    """What a plan was made for, and its fields but for those that would hold on to the queries or the handle."""

    key: tuple[Any, ...]
    stages: dict[str, Any]
    batch_size: int
    n_bytes: int


def remembered(
    make_plan: Callable[[Handle, Request], Plan[Any]], options: tuple[Any, ...], handle: Handle, request: Request
) -> Plan[Any]:
    """Return `make_plan(handle, request)`, or the handle's last plan if only the queries' values are new.

    `options` are all else that `make_plan` depends on.
    """
    queries = request.queries
    if type(queries) is not ArraySource or len(queries) > _MOST_QUERIES or not _is_plain(request, handle):
        return make_plan(handle, request)
    key = list(map(type, options)), options, queries.shape  # With the types, since k=10.0 is an error and k=10 is not.
    if (last := handle.last_plan) and last.key == key:
        close_calls = last.stages["close_calls"]
        if not close_calls or handle.originals.is_current(close_calls.vectors):
            batches = SourceBatches(queries, last.batch_size, last.n_bytes)
            return Plan(batches=batches, warn=handle.warn_once, **last.stages)
    plan = make_plan(handle, request)
    if not (plan.refiners or plan.finisher):  # Those read the source, which each call must look for.
        stages = {name: stage for name, stage in vars(plan).items() if name not in ("batches", "warn")}
        handle.last_plan = _LastPlan(key, stages, plan.batches.size, handle.manifest.settings.n_bytes)
    return plan


def _is_plain(request: Request, handle: Handle) -> bool:
    """Whether the request has nothing but queries, and no workers have to be checked."""
    has_no_items = request.columns is None and request.query_items is None and request.pair is None
    return has_no_items and request.view is None and request.where is None and handle.runner.shares_memory
