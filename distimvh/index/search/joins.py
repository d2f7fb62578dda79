"""The search for every row within a distance of each query, and the stage that confirms the distances."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from distimvh.index.candidates import Candidates, Queries
from distimvh.index.handle import Handle
from distimvh.index.originals.vectors import StoredVectors
from distimvh.index.rows.eligible import filtered
from distimvh.index.search.forms import MatchesForm
from distimvh.index.search.items import ItemReader
from distimvh.index.search.plan import Plan, Request, make_batches
from distimvh.index.search.refiners import Refiner, WithoutOwnRow
from distimvh.index.search.rerank import MeasuringRefiner, Reranker, by_distance
from distimvh.limits import distance_limit, recall_target, whole_number
from distimvh.results.hits import Matches
from distimvh.runners import Runner

_MAX_GRID_SIZE = 1 << 22


@dataclass(frozen=True)
class Confirm(MeasuringRefiner):
    """Measures the candidates, and keeps the rows within `max_distance`, ordered by (distance, row)."""

    max_distance: float

    def refine(self, found: Candidates, queries: Queries, runner: Runner) -> Candidates:
        if not len(found.rows):
            return replace(found, distances=np.empty(0))
        if len(found) > 1 and len(found) * found.counts.max() > _MAX_GRID_SIZE:  # A few queries have most of the hits.
            halves = (0, len(found) // 2), (len(found) // 2, len(found))
            return Candidates.stacked([self.refine(found.between(*h), queries.between(*h), runner) for h in halves])
        found = self.reranker.measured(found, queries, runner)
        assert found.distances is not None
        return by_distance(found.where(found.distances <= self.max_distance))


def vectors_if_at_hand(handle: Handle) -> StoredVectors | None:
    """The vectors behind the index; or None, with a warning, if the source of any live row has gone."""
    vectors = handle.vectors()
    if (problem := vectors.first_problem()) is None:
        return vectors
    handle.warn(f"the distances are estimates, since {problem}")
    return None


def plan_near(
    handle: Handle, request: Request, max_distance: float, recall: float | None, max_matches: int
) -> Plan[Matches]:
    """Plan a search for every row within a distance. `max_matches` holds for each batch of queries."""
    snapshot, kind, max_matches = handle.snapshot, handle.kind, whole_number("max_matches", max_matches)
    kind.allow_distances()
    max_distance = distance_limit(max_distance, kind.settings.metric)
    recall = None if recall is None else recall_target(recall)
    if request.pair:
        plain = partial(plan_near, max_distance=max_distance, recall=recall, max_matches=max_matches)
        return request.pair.within(handle, request, plain, max_distance, max_matches)
    with snapshot.reading():
        parts, items = filtered(snapshot, handle.parts, request.where), ItemReader(snapshot, request.columns)
        handle.check_workers()
        vectors = vectors_if_at_hand(handle)
        searcher = kind.near(
            snapshot, parts, handle.runner, max_distance, max_matches, recall=recall, is_confirmed=bool(vectors)
        )
        refiners: list[Refiner] = [WithoutOwnRow(None)] if isinstance(request.queries, np.ndarray) else []
        refiners += [Confirm(Reranker(vectors, 0), max_distance)] if vectors else []
        batches = make_batches(handle, request, 1, vectors)
    form = MatchesForm(are_estimates=not vectors)
    return Plan(snapshot, handle.runner, batches, searcher, refiners, items, form, request.where, request.query_items)
