"""Counting the groups of eligible rows, up to the number that a search needs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from distimvh.cache import CACHE
from distimvh.index.rounds import share_out
from distimvh.index.rows.eligible import ShardPart
from distimvh.index.rows.groups import Grouping
from distimvh.runners import Runner

_FIRST_ROWS = 4096  # So many rows usually hold enough groups. Each further piece ends four times as far in.


@dataclass(frozen=True)
class Census:
    """A count of groups, up to a limit.

    Below the limit, `n_groups` is exact and `lone_rows` lists the rows that are alone in their groups.
    """

    n_groups: int
    lone_rows: np.ndarray

    @property
    def nbytes(self) -> int:
        return self.lone_rows.nbytes

    def fewest_for(self, own_rows: np.ndarray) -> int:
        """Return the fewest groups that any of the stored rows `own_rows` can find, when each leaves itself out."""
        return self.n_groups - bool(np.isin(self.lone_rows, own_rows).any())


def take_census(parts: Sequence[ShardPart], runner: Runner, grouping: Grouping, limit: int) -> Census:
    """Count the groups of the eligible rows in `parts`, up to `limit`. An unfiltered count is cached."""

    def take() -> Census:
        tasks = [(share, grouping, limit) for share in share_out(parts, runner.slots)]
        tally = _combined(runner.run(_tally_groups, tasks, sticky=True))
        if len(tally) >= limit:
            return Census(limit, np.empty(0, np.int64))
        first, last = tally["first"].to_numpy(), tally["last"].to_numpy()
        return Census(len(tally), first[first == last])

    if not parts:
        return Census(0, np.empty(0, np.int64))
    if parts[0].where:
        return take()
    live = [(part.shard.key, part.shard.record.files.get("items"), part.deletions) for part in parts]
    return CACHE.get(("census", parts[0].shard.key, grouping.field.name, limit), take, version=live)


def _tally_groups(parts: Sequence[ShardPart], grouping: Grouping, limit: int) -> pa.Table:
    """Each group with its first and last eligible row, or any `limit` of the groups if there are that many."""
    tally = _tally(np.empty((0, 2), np.int64), np.empty(0, np.int64))
    for part in parts:
        for groups, rows in _pieces(part, grouping):
            tally = _combined([tally, _tally(groups, rows)])
            if len(tally) >= limit:
                return tally.take(np.arange(limit))
    return tally


def _pieces(part: ShardPart, grouping: Grouping) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The groups and the numbers of a shard's eligible rows, in ever larger pieces."""
    shard, eligible = part.shard, part.eligible()
    groups, offsets = grouping.of(shard), shard.offsets()
    start, stop = 0, _FIRST_ROWS
    while start < len(groups):
        positions = np.arange(start, min(stop, len(groups)))
        if eligible is not None:
            positions = positions[eligible[start:stop]]
        rows = positions if offsets is None else offsets[positions].astype(np.int64)
        yield groups.take(positions, axis=0), shard.start + rows
        start, stop = stop, 4 * stop


def _tally(groups: np.ndarray, rows: np.ndarray) -> pa.Table:
    return pa.table({"low": groups[:, 0], "high": groups[:, 1], "first": rows, "last": rows})


def _combined(tallies: Sequence[pa.Table]) -> pa.Table:
    """Merge tallies into one tally with a line for each group."""
    by_group = pa.concat_tables(tallies).group_by(["low", "high"], use_threads=False)
    combined = by_group.aggregate([("first", "min"), ("last", "max")])
    return combined.select(["low", "high", "first_min", "last_max"]).rename_columns(tallies[0].column_names)
