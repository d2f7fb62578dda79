"""Planning a search or a join with `same` or `different`. Queries then have unequal numbers of hits: `Matches`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from distimvh.errors import InputError
from distimvh.index.handle import Handle
from distimvh.index.rows.eligible import filtered
from distimvh.index.rows.groups import make_grouping
from distimvh.index.rows.pair_keys import KeyColumns
from distimvh.index.search.batches import RowBatches
from distimvh.index.search.forms import MatchesForm
from distimvh.index.search.pair_search import PairSearch, Scope
from distimvh.index.search.plan import Plan, Request, plan_nearest
from distimvh.index.search.small_groups import GroupScan
from distimvh.limits import DEFAULT_RECALL
from distimvh.results.hits import Matches
from distimvh.storage.snapshot import Snapshot

_MOST_RAISED_RECALL = 0.98

JoinPlanner = Callable[[Any, Request], Plan[Matches]]


@dataclass(frozen=True)
class PairConditions:
    """The columns in which a hit must equal its query, and those in which it must differ."""

    same: KeyColumns
    different: KeyColumns

    @classmethod
    def named(cls, snapshot: Snapshot, same: Any, different: Any) -> "PairConditions | None":
        """Look up the columns that the user named. Returns None if there are none."""
        own = cls(KeyColumns.named(snapshot, same, "same"), KeyColumns.named(snapshot, different, "different"))
        if both := [field.name for field in own.same.fields if field in own.different.fields]:
            raise InputError(f"no row can be both the same and different in {both[0]!r}; give the column to one option")
        return own if own.types else None

    @property
    def types(self) -> dict[str, Any]:
        """The name and the type of each column that the queries need."""
        return {field.name: field.type for field in self.same.fields + self.different.fields}

    @property
    def record(self) -> dict[str, list[str]]:
        """The conditions as a job's record holds them."""
        return {name: [field.name for field in getattr(self, name).fields] for name in ("same", "different")}

    def nearest(self, handle: Handle, request: Request, k: int, options: dict[str, Any]) -> Plan[Any]:
        """Plan a search for k rows under the conditions. `options` are those of `plan_nearest`."""
        plan = plan_nearest(handle, replace(request, pair=None), k, **options)
        grouping = None if options["per"] is None else make_grouping(handle.snapshot, options["per"])
        pairs = self._stage(handle, request, partial(_nearest_with_room, _without_queries(request, plan), k, options))
        scan = pairs.group_scan and replace(pairs.group_scan, k=k, per=grouping)
        per = grouping.field.name if grouping else None
        pairs = replace(pairs, group_scan=scan, k=k, rerank=options["rerank"], per=per)
        return replace(plan, form=MatchesForm(), pairs=pairs, close_calls=None)  # type: ignore[arg-type]

    def within(
        self, handle: Handle, request: Request, plan_join: JoinPlanner, max_distance: float | None, max_matches: int
    ) -> Plan[Matches]:
        """Plan a join or a radius lookup under the conditions. `plan_join` plans one without conditions."""
        plan = plan_join(handle, replace(request, pair=None))
        pairs = self._stage(handle, request, partial(_join_with_room, plan_join, _without_queries(request, plan)))
        scan = None
        if pairs.group_scan and max_distance is not None and not getattr(plan.form, "are_estimates", False):
            scan = replace(pairs.group_scan, max_distance=float(max_distance), max_matches=max_matches)
        return replace(plan, pairs=replace(pairs, group_scan=scan, max_matches=max_matches))

    def _stage(self, handle: Handle, request: Request, planner: Callable[[Any, int], Plan[Any]]) -> PairSearch:
        if request.query_items is None and not isinstance(request.queries, np.ndarray):
            raise InputError(
                f"--same and --different need each query's {', '.join(self.types)}; pass --query-items "
                "(query_items=), a table with a row for each query"
            )
        snapshot, vectors = handle.snapshot, handle.unchecked_vectors()
        with snapshot.reading():
            scope = Scope(snapshot, handle.kind, filtered(snapshot, handle.parts, request.where), vectors)
        scan = GroupScan(vectors, self.different) if self.same and handle.kind.decodes_rows else None
        return PairSearch(scope, planner, self.same, self.different, scan)


def _without_queries(request: Request, plan: Plan[Any]) -> Request:
    """Return a request for no queries of the same form, which is small enough for any task."""
    none = plan.batches.between(0, 0)
    return Request(none.rows.copy() if isinstance(none, RowBatches) else none.source, request.view)


def _nearest_with_room(request: Request, k: int, options: dict[str, Any], scope: Any, extra: int) -> Plan[Any]:
    """Plan a search for `extra` more hits. The misses may all fall among the k that stay, so the target rises."""
    options = dict(options)
    if options.get("rerank") is not None:
        options["rerank"] += extra
    if extra and scope.kind.decodes_rows and options.get("probes") is None:
        target = options.get("recall") or DEFAULT_RECALL
        options["recall"] = max(target, min(1 - (1 - target) * k / (k + extra), _MOST_RAISED_RECALL))
    return plan_nearest(scope, request, k + extra, **options)


def _join_with_room(plan_join: JoinPlanner, request: Request, scope: Any, extra: int) -> Plan[Matches]:
    """Plan a join, which has room for any `extra` hits as it is."""
    return plan_join(scope, request)
