"""A join that keeps at most k rows for each query. It is a search for the k nearest, so no crowd is too large."""

from dataclasses import dataclass, replace
from typing import Any

from distimvh.index.candidates import Candidates, Queries
from distimvh.index.handle import Handle
from distimvh.index.search.close_calls import Warn
from distimvh.index.search.finishing import Finisher
from distimvh.index.search.forms import MatchesForm
from distimvh.index.search.joins import Confirm, plan_near
from distimvh.index.search.plan import Plan, Request, make_batches, plan_nearest
from distimvh.index.search.query_items import QueryItems
from distimvh.index.search.rerank import Reranker
from distimvh.limits import distance_limit, whole_number
from distimvh.results.hits import Matches
from distimvh.runners import Runner

_RECALL = 0.99  # As for a whole join.


@dataclass(frozen=True)
class _CutAtDistance(Finisher):
    """Confirms the distances once the close calls, which need the candidates' estimates, are settled."""

    confirm: Confirm

    @property
    def can_travel(self) -> bool:
        return self.confirm.can_travel

    def finish(
        self, found: Candidates, queries: Queries, items: QueryItems | None, runner: Runner, warn: Warn
    ) -> Candidates:
        return self.confirm.refine(found, queries, runner)


def plan_capped_join(
    handle: Handle, request: Request, max_distance: float, k: int, recall: float | None, max_matches: int
) -> Plan[Matches]:
    """Plan a search for each query's k nearest among the rows within a distance."""
    handle.kind.allow_distances()
    max_distance, k = distance_limit(max_distance, handle.kind.settings.metric), whole_number("k", k)
    vectors = handle.vectors()
    if vectors.first_problem():  # Only a whole join allows for the estimates' errors, and so finds exact copies.
        whole = plan_near(handle, request, max_distance, recall, max_matches)
        return replace(whole, form=MatchesForm(are_estimates=True, most=k))
    plan: Plan[Any] = plan_nearest(handle, request, k, recall=_RECALL if recall is None else recall)
    return replace(
        plan,
        batches=make_batches(handle, request, min(k, handle.manifest.n_rows), vectors),
        finisher=_CutAtDistance(Confirm(Reranker(vectors, 0), max_distance)),
        form=MatchesForm(most=k),
    )
