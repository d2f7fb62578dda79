"""Rows that a user names: by id, by number or by a filter."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distimvh.errors import InputError
from distimvh.index.rows.columns import is_live
from distimvh.index.rows.eligible import ShardPart, filtered, shard_parts
from distimvh.index.rows.ids import Ids
from distimvh.runners import Runner
from distimvh.sources.tables.items import read_ids
from distimvh.storage.row_set import RowSet
from distimvh.storage.snapshot import Snapshot

_TASK_SHARDS = 8


class Named:
    """Ids or row numbers, checked for their form but not yet looked up."""

    def __init__(self, ids: Any, rows: Any) -> None:
        self._ids = None if ids is None else Ids(read_ids([ids] if isinstance(ids, str) else ids))
        rows = list(rows) if isinstance(rows, set | frozenset) else rows
        numbers = np.ravel([] if rows is None else rows)
        if numbers.size and numbers.dtype.kind not in "iu":
            raise InputError(f"rows must be whole numbers, not {numbers.dtype} values")
        self._rows = numbers.astype(np.int64)

    def resolve(self, snapshot: Snapshot, remedy: str = "") -> np.ndarray:
        """Return the numbers of the named rows, in the order given. An unknown or deleted row is an error."""
        if self._ids is None:
            rows, live = self._rows, is_live(snapshot, self._rows)
        else:
            rows, (positions, found) = np.full(len(self._ids.values), -1), self._ids.find(snapshot)
            rows[positions] = found
            live = rows >= 0
        if len(missing := np.flatnonzero(~live)):
            first = f"row {rows[missing[0]]}" if self._ids is None else f"id {self._ids.values[missing[0]].as_py()!r}"
            more = f" (nor {len(missing) - 1:,} more of those given)" if len(missing) > 1 else ""
            raise InputError(f"{snapshot.root} has no {first}{more}; it is unknown or deleted{remedy}")
        return rows

    def find(self, snapshot: Snapshot, since: int) -> RowSet:
        """Return the named rows that are live, from row `since` on."""
        if self._ids is not None:
            return RowSet.of(self._ids.find(snapshot, since)[1])
        rows = self._rows[self._rows >= since]
        return RowSet.of(rows[is_live(snapshot, rows)])


class Passing:
    """The rows whose items pass a filter."""

    def __init__(self, where: Any, runner: Runner) -> None:
        if isinstance(where, list | tuple) and not where:
            raise InputError("where= is an empty list, which every row would pass; give a condition")
        self._where, self._runner = where, runner

    def resolve(self, snapshot: Snapshot) -> np.ndarray:
        """Return the numbers of the live rows that pass, ascending."""
        return self.find(snapshot, 0).between(0, snapshot.manifest.next_row)

    def find(self, snapshot: Snapshot, since: int) -> RowSet:
        """Return the live rows that pass, from row `since` on."""
        shards = [shard for shard in snapshot.shards if shard.stop > since]
        parts = filtered(snapshot, shard_parts(snapshot, shards), self._where)
        tasks = [(parts[first : first + _TASK_SHARDS], since) for first in range(0, len(parts), _TASK_SHARDS)]
        found = RowSet.union(self._runner.run(_eligible_rows, tasks))
        if not since and not len(found):
            from distimvh.index.rows.unmatched_filter import warn_if_unmatched

            warn_if_unmatched(snapshot, self._where, self._runner)
        return found


def _eligible_rows(parts: Sequence[ShardPart], since: int) -> RowSet:
    return RowSet.union(RowSet.of(rows[rows >= since]) for rows in map(ShardPart.rows, parts))


def select(runner: Runner, *, ids: Any, rows: Any, where: Any) -> Named | Passing:
    if sum(given is not None for given in (ids, rows, where)) != 1:
        raise InputError("give one of ids, rows and where")
    return Named(ids, rows) if where is None else Passing(where, runner)
