"""Hard negatives: each query's nearest rows beyond its *floor*, the distance of its farthest positive plus a margin.

A floor may lie thousands of ranks down, so a query goes through ever deeper steps until it has k negatives. A *full*
step is an ordinary search. A *sampling* step takes only a uniform sample of the rows, or the rows of the nearest few
lists, which costs far less. Where rows are dense that is enough: no negative is nearer than the floor, so k that lie
just beyond it can hardly be beaten.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import isfinite
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute

from distimvh.errors import InputError
from distimvh.index.candidates import Candidates, Queries, offsets_of
from distimvh.index.handle import Handle
from distimvh.index.kinds.searcher import Searcher
from distimvh.index.rows.eligible import filtered
from distimvh.index.rows.selection import Named
from distimvh.index.search.close_calls import Warn
from distimvh.index.search.finding import find
from distimvh.index.search.finishing import Finisher
from distimvh.index.search.forms import MatchesForm
from distimvh.index.search.measuring import Measuring
from distimvh.index.search.pair_search import PairSearch
from distimvh.index.search.plan import Plan, Request, make_batches, plan_nearest
from distimvh.index.search.query_items import QueryItems
from distimvh.index.search.refiners import Refiner
from distimvh.index.search.uniform_sample import UniformSample
from distimvh.limits import MAX_K, whole_number
from distimvh.ranges import concatenated, in_steps
from distimvh.results.hits import Matches
from distimvh.runners import Runner
from distimvh.sources.tables.id_text import id_text
from distimvh.storage.snapshot import Snapshot

_POSITIVE_ROWS = "rows of the positives"  # A column that the plan adds to the query items.
_FIRST_DEPTH, _DEEPENING = 16, 4
_UNIFORM_ROWS = 1 << 13, 1 << 15  # Of the uniform samples. None takes over a third of the rows.
_LIST_SAMPLE_REACH = 4  # With over this many times its rows within the floor, a list sample seldom gets beyond.
_SLACK = 0.03  # A sample's negatives may pass the floor by this share of the way from the nearest row to the floor.
_SPARE_SAMPLED = 2  # Rounding may put a sampled row on the wrong side of the floor.
_FIRST_WINDOW = 4  # Candidates that are measured on each side of those that the estimates pick.
_ERROR_FACTOR = 2  # An unmeasured estimate may be off by this many times the largest error that was measured.
_HITS_AT_ONCE = 1 << 21


class _Search(NamedTuple):
    """A step that searches for `depth` candidates a query: in full, or only in as many lists as hold that many."""

    depth: int
    is_sampling: bool
    searcher: Searcher
    refiners: Sequence[Refiner]
    pairs: PairSearch | None

    def find(self, queries: Queries, items: QueryItems, numbers: np.ndarray, runner: Runner, warn: Warn) -> Candidates:
        """Return the candidates of the queries `numbers` of a batch, with their estimated distances."""
        some = queries.chosen(numbers)
        if self.pairs:
            found = self.pairs.find(some, items.chosen(numbers), runner, warn)
        else:
            found = find(self.searcher, self.refiners, some, runner)
        return self.searcher.estimated(found, some)

    def may_serve(self, n_needed: np.ndarray) -> np.ndarray:
        """Return a mask of the queries that are worth this step, given how many ranks down their negatives end."""
        return n_needed <= self.depth * (_LIST_SAMPLE_REACH if self.is_sampling else 1)


@dataclass(frozen=True)
class _Negatives(Finisher):
    """Finds k negatives for each query. The pipeline has run the `first` step."""

    first: _Search
    steps: Sequence[_Search | UniformSample]
    measuring: Measuring
    k: int
    margin: float

    @property
    def can_travel(self) -> bool:
        return self.measuring.reranker.can_travel

    def finish(
        self, found: Candidates, queries: Queries, items: QueryItems | None, runner: Runner, warn: Warn
    ) -> Candidates:
        if not len(queries):
            return found
        assert items is not None and items.used is not None
        floors = self._floors(items.used[_POSITIVE_ROWS].combine_chunks(), queries, runner)
        found = self.first.searcher.estimated(found, queries)
        nearest = np.append(_distances(found), np.inf)[found.offsets[:-1]]
        tight_enough = floors + _SLACK * (floors - nearest)
        negatives, n_inside = self._among(found, queries, floors, runner)
        is_done = (negatives.counts == self.k) | (found.counts < self.first.depth)
        for step in self.steps:
            for numbers in self._pending(step, is_done, n_inside):
                some = queries.chosen(numbers)
                if isinstance(step, UniformSample):
                    found, n_seen = step.beyond(some, floors[numbers], self.k + _SPARE_SAMPLED, self.measuring)
                    hits = _past(self.measuring.ordered(found, some, runner), floors[numbers]).best(self.k)
                else:
                    found = step.find(queries, items, numbers, runner, warn)
                    hits, n_seen = self._among(found, some, floors[numbers], runner)
                if isinstance(step, UniformSample) or step.is_sampling:
                    is_done[numbers] = _kth(hits, self.k) <= tight_enough[numbers]
                else:  # A search that comes back short has seen every eligible row.
                    is_done[numbers] = (hits.counts == self.k) | (found.counts < step.depth)
                negatives, n_inside[numbers] = negatives.replaced(numbers, hits), np.maximum(n_inside[numbers], n_seen)
        if self.measuring.reranker.vectors.snapshot.manifest.n_rows > MAX_K and not is_done.all():
            warn(f"some queries lack negatives, since over {MAX_K:,} rows lie within their positives and the margin")
        return negatives

    def _pending(self, step: _Search | UniformSample, is_done: np.ndarray, n_inside: np.ndarray) -> list[np.ndarray]:
        """Return the numbers of the queries that take a step, in groups that fit in memory. All take the last step."""
        is_pending, size = ~is_done, len(is_done)
        if isinstance(step, _Search):
            is_pending &= step is self.steps[-1] or step.may_serve(n_inside + self.k)
            size = max(1, _HITS_AT_ONCE // step.depth)
        numbers = np.flatnonzero(is_pending)
        return [numbers[start:stop] for start, stop in in_steps(0, len(numbers), size)]

    def _floors(self, positives: pa.Array, queries: Queries, runner: Runner) -> np.ndarray:
        rows, offsets = np.array(positives.flatten()), offsets_of(positives.value_lengths().to_numpy())
        measured = self.measuring.ordered(Candidates(rows, np.zeros(len(rows), np.int32), offsets), queries, runner)
        return _distances(measured)[offsets[1:] - 1] + self.margin

    def _among(
        self, found: Candidates, queries: Queries, floors: np.ndarray, runner: Runner
    ) -> tuple[Candidates, np.ndarray]:
        """Return the negatives among a search's candidates, and how many candidates lie within each floor."""
        inside = np.flatnonzero(_distances(found) <= np.repeat(floors, found.counts))
        n_inside = np.diff(inside.searchsorted(found.offsets))
        return self._beyond(found, queries, floors, n_inside, _FIRST_WINDOW, runner), n_inside

    def _beyond(
        self, found: Candidates, queries: Queries, floors: np.ndarray, n_inside: np.ndarray, window: int, runner: Runner
    ) -> Candidates:
        """Measure the candidates around each floor, and return the first k beyond it.

        The estimates put `n_inside` candidates within the floor. The window widens while a candidate outside it may be
        a hit, given the errors that the estimates show inside it.
        """
        low, high = np.maximum(n_inside - window, 0), np.minimum(n_inside + self.k + window, found.counts)
        near = found.taken(concatenated(found.offsets[:-1] + low, high - low), offsets_of(high - low))
        measured = self.measuring.ordered(near, queries, runner)
        beyond = _past(measured, floors)
        hits, doubt = beyond.best(self.k), _ERROR_FACTOR * _largest_errors(near, measured)
        estimates, starts = np.append(_distances(found), np.inf), found.offsets[:-1]
        needs_later = (high < found.counts) & (estimates[starts + high] - doubt < _kth(hits, self.k))
        needs_earlier = (low > 0) & (estimates[starts + low - 1] + doubt > floors)
        if not len(again := np.flatnonzero(needs_later | needs_earlier)):
            return hits
        some = found.chosen(again), queries.chosen(again), floors[again], n_inside[again]
        return hits.replaced(again, self._beyond(*some, _DEEPENING * window, runner))


def _distances(found: Candidates) -> np.ndarray:
    assert found.distances is not None
    return found.distances


def _kth(hits: Candidates, k: int) -> np.ndarray:
    """Return the distance of each query's last hit, or infinity for a query with fewer than k."""
    return np.where(hits.counts == k, np.append(np.inf, _distances(hits))[hits.offsets[1:]], np.inf)


def _largest_errors(estimated: Candidates, measured: Candidates) -> np.ndarray:
    """Return the largest error of each query's estimates, given the same rows measured, in any order."""
    owners, errors = np.repeat(np.arange(len(measured)), measured.counts), np.zeros(len(measured))
    rough, exact = (_distances(each)[np.lexsort((each.rows, owners))] for each in (estimated, measured))
    np.maximum.at(errors, owners, np.abs(rough - exact))
    return errors


def _past(measured: Candidates, floors: np.ndarray) -> Candidates:
    return measured.where(_distances(measured) > np.repeat(floors, measured.counts))


def _positive_rows(snapshot: Snapshot, column: pa.ChunkedArray, name: str) -> pa.Array:
    """Return a list of rows for each query, given a column of ids or of lists of ids. Nulls in a list are skipped."""
    values = column.combine_chunks()
    owners = np.arange(len(values))
    if pa.types.is_list(values.type) or pa.types.is_large_list(values.type) or pa.types.is_fixed_size_list(values.type):
        owners = np.repeat(owners, compute.list_value_length(values).fill_null(0).to_numpy())
        values = values.flatten()
    is_given = compute.invert(values.is_null(nan_is_null=True))
    counts = np.bincount(owners[is_given.to_numpy(zero_copy_only=False)], minlength=len(column))
    if len(lacking := np.flatnonzero(counts == 0)):
        raise InputError(f"query {lacking[0]:,} has no id in its column {name!r}; give it a positive, or leave it out")
    ids = id_text(pa.chunked_array([values.filter(is_given)]), f"the queries' column {name!r}")
    rows = Named(pa.table({"id": ids}), None).resolve(snapshot, f", and cannot be a positive (column {name!r})")
    return pa.LargeListArray.from_arrays(offsets_of(counts), rows)


def _search_of(plan: Plan[Any], depth: int, *, is_sampling: bool = False) -> _Search:
    return _Search(depth, is_sampling, plan.searcher, plan.refiners, plan.pairs)


def _further_steps(handle: Handle, request: Request, depth: int, recall: float | None) -> list[_Search | UniformSample]:
    """Return the steps after a full one of `depth`, cheapest first. The last step ranks all the rows that it may."""
    manifest, steps = handle.manifest, list[_Search | UniformSample]()
    most, sizes = min(manifest.n_rows, MAX_K), []
    if recall is None and not request.pair:
        sizes = sorted({min(size, manifest.next_row // 3) for size in _UNIFORM_ROWS})
    parts = filtered(handle.snapshot, handle.parts, request.where)
    while depth < most:
        if sizes and (not steps or depth * _DEEPENING**3 >= sizes[0]):
            steps.append(UniformSample.draw(parts, handle.runner, manifest.next_row, sizes.pop(0)))
        depth = min(_DEEPENING * depth, most)
        if recall is None and _DEEPENING * _FIRST_DEPTH < depth < most:
            steps.append(_search_of(plan_nearest(handle, request, depth, probes=1), depth, is_sampling=True))
        steps.append(_search_of(plan_nearest(handle, request, depth, recall=recall), depth))
    return steps


def plan_negatives(
    handle: Handle, request: Request, k: int, positive: str, margin: float, recall: float | None
) -> Plan[Matches]:
    """Plan a search for hard negatives. The request's query items must have the column `positive` among the used.

    With a `recall`, no step samples.
    """
    handle.kind.allow_distances()
    if not (isinstance(margin, Real) and isfinite(margin) and margin >= 0):
        raise InputError(f"margin must be a distance of 0 or more, not {margin!r}")
    k, items = whole_number("k", k), request.query_items and request.query_items.held()
    assert items is not None and items.used is not None
    depth = max(1, min(max(_FIRST_DEPTH, 3 * k), handle.manifest.n_rows, MAX_K))
    plan: Plan[Any] = plan_nearest(handle, request, depth, recall=recall)
    with handle.snapshot.reading():
        (rows,) = handle.runner.run(_positive_rows, [(handle.snapshot, items.used[positive], positive)])
        measuring, steps = Measuring.of(handle), _further_steps(handle, request, depth, recall)
    vectors = None if measuring.are_estimates else measuring.reranker.vectors
    return replace(
        plan,
        batches=make_batches(handle, request, depth, vectors),
        query_items=replace(items, used=items.used.append_column(_POSITIVE_ROWS, rows)),
        close_calls=None,
        finisher=_Negatives(_search_of(plan, depth), steps, measuring, k, float(margin)),
        form=MatchesForm(measuring.are_estimates),
    )
