"""Checking what a user asks for, and choosing the pipeline's stages for it."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Protocol

import numpy as np

from distimvh.errors import InputError
from distimvh.index.candidates import quick_dataclass
from distimvh.index.handle import Handle
from distimvh.index.kinds.base import SearchParameters
from distimvh.index.kinds.searcher import Searcher
from distimvh.index.originals.vectors import StoredVectors
from distimvh.index.rows.eligible import count_eligible, filtered
from distimvh.index.search.across_views import ViewReranker
from distimvh.index.search.batches import RowBatches, SourceBatches, batch_size, enlarged
from distimvh.index.search.close_calls import CloseCalls, CloseGroups, CloseRows, Warn
from distimvh.index.search.collapse import Collapse, rerank_quota
from distimvh.index.search.finishing import Finisher
from distimvh.index.search.forms import HitsForm, MatchesForm, ResultForm
from distimvh.index.search.items import ItemReader
from distimvh.index.search.query_items import QueryItems
from distimvh.index.search.refiners import Refiner, WithoutOwnRow
from distimvh.index.search.rerank import Reranker
from distimvh.kernels.groups import Quota
from distimvh.limits import check_result_size, recall_target, whole_number
from distimvh.progress import log
from distimvh.results.hits import Hits, Matches, Result
from distimvh.runners import Runner
from distimvh.sources.base import Source
from distimvh.sources.codes import CodeSource
from distimvh.storage.snapshot import Snapshot

if TYPE_CHECKING:
    from distimvh.index.rows.groups import Grouping
    from distimvh.index.search.pair_search import PairSearch

_FEW_QUERIES = 1024  # Fewer gain nothing from larger batches.


class PairPlanner(Protocol):
    """Plans a request that has `same` or `different`, out of plans without them. See `pair_plan.py`."""

    @property
    def record(self) -> dict[str, list[str]]: ...

    def nearest(self, handle: Handle, request: "Request", k: int, options: dict[str, Any]) -> "Plan[Any]": ...

    def within(
        self, handle: Handle, request: "Request", plan_join: Any, max_distance: float | None, max_matches: int
    ) -> "Plan[Matches]": ...


@quick_dataclass
class Request:
    """The arguments that every search and lookup takes. `queries` is a source, or live row numbers."""

    queries: Source | np.ndarray
    view: str | None = None
    where: Any = None
    columns: str | Sequence[str] | None = None
    query_items: QueryItems | None = None
    pair: PairPlanner | None = None

    @property
    def record(self) -> dict[str, Any]:
        """The arguments but for the queries, as a job's folder records them."""
        record = {"view": self.view, "where": self.where, "columns": self.columns}
        record |= self.pair.record if self.pair else {}
        if self.query_items and (shown := self.query_items.shown.column_names[1:]):
            record["query columns"] = shown
        return record


@quick_dataclass
class Plan(Generic[Result]):
    """The stages of one search of one version of an index, for `pipeline.run`."""

    snapshot: Snapshot
    runner: Runner
    batches: SourceBatches | RowBatches
    searcher: Searcher
    refiners: Sequence[Refiner]
    items: ItemReader
    form: ResultForm[Result]
    where: Any = None  # The filter as it was given, to explain an empty result.
    query_items: QueryItems | None = None
    close_calls: CloseCalls | None = None
    warn: Warn = log.warning
    finisher: Finisher | None = None
    pairs: "PairSearch | None" = None  # If given, it finds the hits in place of the searcher and the refiners.


def plan_nearest(
    handle: Handle,
    request: Request,
    k: int,
    *,
    rerank: int | None = None,
    probes: int | None = None,
    per: str | None = None,
    recall: float | None = None,
) -> Plan[Hits]:
    """Plan a search for each query's k nearest rows. The options are as in `Index.search`."""
    snapshot, n_rows, k = handle.snapshot, handle.manifest.n_rows, whole_number("k", k)
    if request.pair:
        return request.pair.nearest(
            handle, request, k, {"rerank": rerank, "probes": probes, "per": per, "recall": recall}
        )
    depth = k if rerank is None else whole_number("rerank", rerank)
    k, depth = min(k, n_rows), min(depth, n_rows)
    if depth < k:
        raise InputError(f"rerank={rerank:,} gives fewer candidates than k={k:,}; raise it to at least k")
    check_result_size(1, depth)
    are_stored = isinstance(request.queries, np.ndarray)
    recall = None if recall is None else recall_target(recall)
    probes = None if probes is None else whole_number("probes", probes)
    parameters = SearchParameters(k, depth, are_stored, request.view, probes, recall, reranks=rerank is not None)
    if per is not None:
        from distimvh.index.rows.groups import make_grouping

        if (grouping := make_grouping(snapshot, per)) and n_rows:
            return _plan_groups(handle, request, grouping, parameters, rerank=None if rerank is None else depth)
    with snapshot.reading():
        parts, items = filtered(snapshot, handle.parts, request.where), ItemReader(snapshot, request.columns)
        handle.check_workers()
        vectors = None if rerank is None else stored_vectors(handle, request)
        searcher = handle.searcher(parameters, parts)
        close_calls = None
        if test := searcher.close_call_test:
            close_calls, depth = CloseRows(test, handle.unchecked_vectors(), searcher), test.depth
        refiners: list[Refiner] = [WithoutOwnRow(depth)] if are_stored else []
        if vectors:
            refiners.append(_reranker(vectors, request.view, k))
        elif _needs_source(handle, parameters, searcher):
            vectors = stored_vectors(handle, request)
        batches = make_batches(handle, request, depth, vectors)
        if isinstance(batches, SourceBatches) and len(batches) > _FEW_QUERIES:
            batches = enlarged(batches, searcher, handle.runner)
        if isinstance(batches, RowBatches) and len(batches) > batches.size:
            k = min(k, count_eligible(parts, handle.runner, but_one_of=batches.rows))  # One width for all batches.
    stages = batches, searcher, refiners, items, HitsForm(k)
    return Plan(snapshot, handle.runner, *stages, request.where, request.query_items, close_calls, handle.warn_once)


def _plan_groups(
    handle: Handle, request: Request, grouping: "Grouping", parameters: SearchParameters, *, rerank: int | None
) -> Plan[Hits]:
    """Plan a search for the best row of each of the k best groups.

    The groups are counted first, so that no query is searched again for groups that do not exist.
    """
    from distimvh.index.search.census import take_census

    snapshot, runner, k, depth = handle.snapshot, handle.runner, parameters.k, parameters.depth
    with snapshot.reading():
        parts, items = filtered(snapshot, handle.parts, request.where), ItemReader(snapshot, request.columns)
        handle.check_workers()
        inner = handle.searcher(parameters, parts)
        vectors = stored_vectors(handle, request) if rerank or _needs_source(handle, parameters, inner) else None
        depth = test.depth if (test := inner.close_call_test) else depth
        census = take_census(parts, runner, grouping, limit=depth + 1)
        n_groups = max(1, min(depth, census.n_groups))
        quota, refiners = Quota(n_groups), []
        if rerank and vectors:
            quota = rerank_quota(rerank, handle.manifest.n_rows)
            refiners.append(Collapse(_reranker(vectors, request.view, k), n_groups))
        searcher = inner.grouped(grouping, quota, n_groups)
        batches = make_batches(handle, request, quota.n_hits, vectors)
        k = min(k, census.fewest_for(batches.rows) if isinstance(batches, RowBatches) else census.n_groups)
    close_calls = CloseGroups(test, handle.unchecked_vectors(), inner, grouping) if test else None
    stages = batches, searcher, refiners, items, HitsForm(k)
    return Plan(snapshot, runner, *stages, request.where, request.query_items, close_calls, handle.warn_once)


def plan_within(handle: Handle, request: Request, radius: int, max_matches: int) -> Plan[Matches]:
    """Plan a search for every row within a Hamming radius. `max_matches` holds for each batch of queries."""
    snapshot = handle.snapshot
    radius, max_matches = whole_number("radius", radius, 0), whole_number("max_matches", max_matches)
    if request.pair:
        plain = partial(plan_within, radius=radius, max_matches=max_matches)
        return request.pair.within(handle, request, plain, None, max_matches)
    with snapshot.reading():
        parts = filtered(snapshot, handle.parts, request.where)
        searcher = handle.kind.within(parts, radius=radius, view=request.view, max_matches=max_matches)
        items = ItemReader(snapshot, request.columns)
        handle.check_workers()
        refiners = [WithoutOwnRow(None)] if isinstance(request.queries, np.ndarray) else []
        batches = make_batches(handle, request, 1, None)
    return Plan(
        snapshot, handle.runner, batches, searcher, refiners, items, MatchesForm(), request.where, request.query_items
    )


def stored_vectors(handle: Handle, request: Request) -> StoredVectors:
    """Return the vectors behind the index. Fails if the request's queries cannot be measured against them."""
    settings = handle.manifest.settings
    if isinstance(request.queries, CodeSource) or settings.model is None:
        raise InputError("codes have no vectors to measure, so they cannot be re-ranked; leave out --rerank (rerank=)")
    if isinstance(request.queries, np.ndarray) and request.view not in (None, settings.view):
        raise InputError(
            f"stored rows are of the index's view {settings.view!r}, not of {request.view!r}; leave out --view (view=)"
        )
    return handle.vectors()


def _reranker(vectors: StoredVectors, view: str | None, k: int) -> Reranker:
    if view is None or view == vectors.kind.settings.view:
        return Reranker(vectors, k)
    return ViewReranker(vectors, k, view)


def _needs_source(handle: Handle, parameters: SearchParameters, searcher: Searcher) -> bool:
    """Whether the queries are stored rows whose vectors the scan needs, and only the source can give."""
    return parameters.has_own_rows and searcher.reads_vectors and not handle.kind.decodes_rows


def make_batches(
    handle: Handle, request: Request, depth: int, vectors: StoredVectors | None
) -> SourceBatches | RowBatches:
    """Return the request's queries in batches that are sized for `depth` candidates a query."""
    queries, n_bytes = request.queries, handle.manifest.settings.n_bytes
    if isinstance(queries, np.ndarray):
        dim = handle.kind.encoder().dim if vectors or handle.kind.decodes_rows else n_bytes
        return RowBatches(handle.snapshot, handle.kind, queries, batch_size(depth, dim, handle.kind), vectors)
    handle.kind.check_queries(queries, request.view)
    return SourceBatches(queries, batch_size(depth, queries.dim, handle.kind), n_bytes)
