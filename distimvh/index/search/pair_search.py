"""A search under conditions on the pair. Each query takes one of three ways, by the counts of its own keys alone.

1. If few rows have the query's `same` key, and the kind ranks by true distances, those rows are scanned exactly.
2. Otherwise the queries with equal keys are searched together, with the keys as a filter.
3. A `different` value that few rows have stays out of that filter. The search takes as many more hits, and drops those
   rows afterwards. So queries with thousands of distinct values still share one scan.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distimvh.errors import SourceChangedError
from distimvh.index.candidates import Candidates, Queries
from distimvh.index.kinds import Kind
from distimvh.index.kinds.base import SearchParameters
from distimvh.index.kinds.searcher import TopSearcher
from distimvh.index.originals.vectors import StoredVectors
from distimvh.index.rows.eligible import ShardPart
from distimvh.index.rows.pair_keys import (
    NULL,
    KeyColumns,
    are_equal,
    as_asked,
    by_value,
    find_members,
    with_key,
    without_key,
)
from distimvh.index.search.close_calls import Warn
from distimvh.index.search.finding import find
from distimvh.index.search.query_items import QueryItems
from distimvh.index.search.small_groups import Group, GroupScan
from distimvh.kernels.rows import hash_rows
from distimvh.limits import max_magnitude, too_many_matches
from distimvh.ranges import in_steps
from distimvh.runners import Runner
from distimvh.sources.memory import ArraySource
from distimvh.storage.manifest import Manifest
from distimvh.storage.snapshot import Snapshot

SMALL_GROUP_ROWS = 4096
# A filter costs a pass over the column and most lists. So a larger group is small too if it is this share of the index,
_SMALL_GROUP_SHARE, _MOST_GROUP_VALUES = 1 / 128, 1 << 24  # and its vectors have at most so many values.
_FEW_ROWS = 256
_LISTED_ROWS = 1 << 22  # At most, of the small groups that are listed together.
_HITS_AT_ONCE = 1 << 21

Found = Iterator[tuple[np.ndarray, Candidates]]  # The numbers of some queries, and their hits.


def small_group_rows(n_rows: int, dim: int) -> int:
    """Return the size up to which a group is scanned exactly, in an index of `n_rows`."""
    return max(SMALL_GROUP_ROWS, min(int(_SMALL_GROUP_SHARE * n_rows), _MOST_GROUP_VALUES // dim))


@dataclass(frozen=True)
class Scope:
    """What planning reads of a `Handle`, with only some rows eligible. Unlike a handle, a scope can go into a task."""

    snapshot: Snapshot
    kind: Kind
    parts: Sequence[ShardPart]
    source: StoredVectors
    runner: Any = None

    @property
    def manifest(self) -> Manifest:
        return self.snapshot.manifest

    def searcher(self, parameters: SearchParameters, parts: Sequence[ShardPart]) -> TopSearcher:
        return self.kind.nearest(self.snapshot, parts, self.runner, parameters)

    def vectors(self) -> StoredVectors:
        return self.source

    unchecked_vectors = vectors

    def check_workers(self) -> None:
        """Do nothing: the plan of the whole search has checked the workers."""

    def warn(self, message: str) -> None:
        """Do nothing: the plan of the whole search has given the warnings of planning."""

    warn_once = warn


@dataclass(frozen=True)
class PairSearch:
    """The stage that finds the hits of a batch under conditions on the pair.

    `planner(scope, extra)` returns the `Plan` of a plain search of a scope, with room for `extra` more hits a query.
    """

    scope: Scope
    planner: Callable[[Any, int], Any]
    same: KeyColumns
    different: KeyColumns
    group_scan: GroupScan | None
    k: int | None = None
    rerank: int | None = None
    per: str | None = None
    max_matches: float = np.inf

    def find(self, queries: Queries, items: QueryItems | None, runner: Runner, warn: Warn) -> Candidates:
        """Return the final hits of prepared queries. Without query `items`, stored rows use their own values."""
        if not len(queries):
            return self._search(self.scope.parts, 0, queries, np.empty((0, 0, 2)), runner, warn)
        self._check(queries)
        same, different = np.split(self._keys_of(queries, items), [len(self.same)], axis=1)
        numbers, found, is_left = [], [], np.ones(len(queries), bool)
        with suppress(SourceChangedError):  # The codes then answer, as they do for a close call.
            for some, hits in self._in_small_groups(queries, same, different, runner):
                numbers.append(some)
                found.append(hits)
                is_left[some] = False
        n_hits = sum(len(hits.rows) for hits in found)
        for some, hits in self._by_filters(queries, np.flatnonzero(is_left), same, different, runner, warn):
            numbers.append(some)
            found.append(hits)
            if (n_hits := n_hits + len(hits.rows)) > self.max_matches:
                break
        if n_hits > self.max_matches:
            raise too_many_matches(int(self.max_matches))
        return Candidates.stacked(found).chosen(np.argsort(np.concatenate(numbers)))

    def _check(self, queries: Queries) -> None:
        """Refuse unusable vectors now, while the queries have their numbers."""
        if self.scope.kind.decodes_rows and queries.vectors is not None:
            limit = max_magnitude(unit=self.scope.kind.settings.metric == "cosine")
            if (bad := hash_rows(queries.vectors, limit)[0]) >= 0:
                raise ArraySource(queries.vectors, queries.name).bad_row(queries.first + bad, queries.vectors[bad])

    def _keys_of(self, queries: Queries, items: QueryItems | None) -> np.ndarray:
        columns = KeyColumns(self.same.groupings + self.different.groupings)
        given = [] if items is None or items.used is None else items.used.column_names
        if items and {field.name for field in columns.fields} <= set(given):
            return columns.of_table(items.of(queries.first, len(queries)).used)
        assert queries.own_rows is not None
        return as_asked(columns.of_rows(self.scope.snapshot, queries.own_rows))

    def _in_small_groups(self, queries: Queries, same: np.ndarray, different: np.ndarray, runner: Runner) -> Found:
        if self.group_scan is None:
            return
        by_key, most = by_value(same), small_group_rows(self.scope.manifest.n_rows, self.scope.kind.encoder().dim)
        for start, stop in in_steps(0, len(by_key), _LISTED_ROWS // max(most, 1)):
            keys = same[[numbers[0] for numbers in by_key[start:stop]]]
            counts, rows = find_members(self.scope.parts, runner, self.same, keys, most)
            if not len(small := np.flatnonzero(counts <= most)):
                continue
            numbers = np.sort(np.concatenate([by_key[start + each] for each in small]))
            groups = [Group(numbers.searchsorted(by_key[start + each]), rows[each]) for each in small]
            some = queries if len(numbers) == len(queries) else queries.chosen(numbers)
            if some.own_rows is not None:
                own_rows, places = np.unique(some.own_rows, return_inverse=True)
                some = replace(some, vectors=self.scope.source.gather(own_rows)[places])
            yield numbers, self.group_scan.find(groups, some, different[numbers])

    def _by_filters(
        self, queries: Queries, left: np.ndarray, same: np.ndarray, different: np.ndarray, runner: Runner, warn: Warn
    ) -> Found:
        same, different = same[left], different[left]
        in_filter, extras = self._split_different(different, runner)
        ways = np.column_stack([*np.hstack([same, in_filter]).transpose(1, 0, 2), extras])
        for places in by_value(ways):
            parts = with_key(self.scope.parts, self.same, same[places[0]])
            parts, extra = without_key(parts, self.different, in_filter[places[0]]), int(extras[places[0]])
            for start, stop in in_steps(0, len(places), _HITS_AT_ONCE // extra if extra else len(places)):
                some = places[start:stop]
                yield left[some], self._search(parts, extra, queries.chosen(left[some]), different[some], runner, warn)

    def _split_different(self, different: np.ndarray, runner: Runner) -> tuple[np.ndarray, np.ndarray]:
        """Return the keys that a filter must leave out, and how many more hits make up for each query's other keys.

        With `per`, a dropped hit would take its whole group along, so only that column's own values can wait.
        """
        in_filter, extras = different.copy(), np.zeros(len(different), np.int64)
        for number, grouping in enumerate(self.different.groupings if len(different) else ()):
            if self.per == grouping.field.name:
                in_filter[:, number], extras = NULL, extras + 1
            elif self.per is None:
                keys, places = np.unique(different[:, number], axis=0, return_inverse=True)
                members = find_members(self.scope.parts, runner, KeyColumns((grouping,)), keys[:, None], 0)
                counts = members.counts[places.ravel()]
                in_filter[counts <= _FEW_ROWS, number] = NULL
                extras += np.where(counts <= _FEW_ROWS, counts, 0)
        if self.k is None:  # A join has room for every hit.
            return in_filter, np.ones_like(extras)
        return in_filter, np.where(extras > 0, 1 << np.frexp(extras - 1)[1], 0)  # The next power of two.

    def _search(
        self,
        parts: Sequence[ShardPart],
        extra: int,
        queries: Queries,
        different: np.ndarray,
        runner: Runner,
        warn: Warn,
    ) -> Candidates:
        """Search `parts` with `extra` more hits, and drop the hits that equal their query in a `different` column."""
        plan = self.planner(replace(self.scope, parts=parts, runner=runner), extra)
        if extra and self.rerank and not self.per:  # The rows to re-rank are the best that pass.
            found = find(plan.searcher, plan.refiners[:-1], queries, runner)
            found = plan.refiners[-1].refine(self._passing(found, different).best(self.rerank), queries, runner)
        else:
            found = find(plan.searcher, plan.refiners, queries, runner)
            if plan.close_calls:
                found = plan.close_calls.settle(found, queries, runner, warn)
            found = self._passing(found, different) if extra else found
        return plan.searcher.estimated(found if self.k is None else found.best(self.k), queries)

    def _passing(self, found: Candidates, different: np.ndarray) -> Candidates:
        keys = self.different.of_rows(self.scope.snapshot, found.rows)
        return found.where(are_equal(keys, np.repeat(different, found.counts, axis=0)).sum(axis=1) == 0)
