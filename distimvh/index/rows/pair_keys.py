"""Conditions on a pair: a row's items must equal the query's in some columns, and differ from them in others.

The *keys* of a row or a query are its groups in those columns, as `groups.py` defines them: int64, (columns, 2). A null
equals nothing, so a query's null becomes `NULL`, which no row has.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import and_
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from distimvh.cache import CACHE
from distimvh.errors import InputError
from distimvh.index.rounds import share_out
from distimvh.index.rows.columns import by_shard
from distimvh.index.rows.eligible import ShardPart
from distimvh.index.rows.groups import MISSING, Grouping, comparable_field, groups_of
from distimvh.ranges import concatenated
from distimvh.runners import Runner
from distimvh.sources.tables.casts import cast_table
from distimvh.storage.segment import StoredShard
from distimvh.storage.snapshot import Snapshot

NULL = (-1, MISSING)
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class KeyColumns:
    """The item columns of one condition."""

    groupings: tuple[Grouping, ...] = ()

    @classmethod
    def named(cls, snapshot: Snapshot, names: str | Sequence[str] | None, option: str) -> "KeyColumns":
        """Look up the columns that the user gave to `option`, which is "same" or "different"."""
        fields = {}
        for name in names if isinstance(names, list | tuple) else [] if names is None else [names]:
            if not isinstance(name, str):
                raise InputError(f"{option} must be the name of a column or a list of names, not {names!r:.80}")
            field = comparable_field(snapshot, name, option)
            fields[field.name] = field
        return cls(tuple(map(Grouping, fields.values())))

    def __len__(self) -> int:
        return len(self.groupings)

    @property
    def fields(self) -> list[pa.Field]:
        return [grouping.field for grouping in self.groupings]

    def of_rows(self, snapshot: Snapshot, rows: np.ndarray) -> np.ndarray:
        """Return the keys of stored rows: (rows, columns, 2). A null's key is the row's own."""
        keys = np.empty((len(rows), len(self), 2), np.int64)
        for shard, where in by_shard(snapshot, rows) if len(self) else ():
            keys[where] = self.at(shard, shard.positions(rows[where]))
        return keys

    def words_of(self, snapshot: Snapshot, rows: np.ndarray) -> np.ndarray:
        """Return the keys of stored rows as a line of uint64 words for each row."""
        return self.of_rows(snapshot, rows).reshape(len(rows), 2 * len(self)).view(np.uint64)

    def at(self, shard: StoredShard, positions: np.ndarray) -> np.ndarray:
        """Return the keys at some positions of a shard."""
        return np.stack([grouping.of(shard).take(positions, axis=0) for grouping in self.groupings], axis=1)

    def of_table(self, table: pa.Table) -> np.ndarray:
        """Return the keys of the queries in a table that has these columns, as values of the index's types."""
        table, numbers = cast_table(table, pa.schema(self.fields)), np.arange(len(table))
        columns = [groups_of(table[field.name].combine_chunks(), numbers) for field in self.fields]
        return as_asked(np.stack(columns, axis=1))


def as_asked(keys: np.ndarray) -> np.ndarray:
    """Return rows' keys as those of queries, with `NULL` for each null."""
    return np.where(keys[..., 1:] == MISSING, NULL, keys)


def are_equal(keys: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Compare keys column by column. The arrays broadcast, and the result lacks their last axis."""
    return (keys[..., 0] == others[..., 0]) & (keys[..., 1] == others[..., 1])


def by_value(values: np.ndarray) -> list[np.ndarray]:
    """Return the places of each distinct line of `values`, ascending. The lines may have any shape."""
    if not len(values):
        return []
    lines = values.reshape(len(values), -1)
    order = np.lexsort(lines.T)
    return np.split(order, np.flatnonzero((lines[order[1:]] != lines[order[:-1]]).any(axis=1)) + 1)


@dataclass(frozen=True, eq=False)
class _KeyFilter:
    """A filter for the rows that pass `where`, and whose key in each column equals a given one or does not."""

    where: Any
    tests: tuple[tuple[Grouping, np.ndarray, bool], ...]

    def mask(self, shard: StoredShard) -> np.ndarray:
        masks = [are_equal(grouping.of(shard), key) == is_same for grouping, key, is_same in self.tests]
        return reduce(and_, masks if self.where is None else [*masks, self.where.mask(shard)])


def with_key(parts: Sequence[ShardPart], columns: KeyColumns, key: np.ndarray) -> Sequence[ShardPart]:
    """Return `parts` with only those eligible rows whose keys equal `key` in all the columns."""
    return _narrowed(parts, [(grouping, own, True) for grouping, own in zip(columns.groupings, key, strict=True)])


def without_key(parts: Sequence[ShardPart], columns: KeyColumns, key: np.ndarray) -> Sequence[ShardPart]:
    """Return `parts` without the rows whose keys equal `key` in any of the columns."""
    pairs = zip(columns.groupings, key, strict=True)
    return _narrowed(parts, [(grouping, own, False) for grouping, own in pairs if own[1] != MISSING])


def _narrowed(parts: Sequence[ShardPart], tests: list[tuple[Grouping, np.ndarray, bool]]) -> Sequence[ShardPart]:
    if not tests or not parts:
        return parts
    where: Any = _KeyFilter(parts[0].where, tuple(tests))
    return [replace(part, where=where) for part in parts]


class Members(NamedTuple):
    """How many eligible rows have each of some keys; and those rows, ascending, for each key that has few."""

    counts: np.ndarray
    rows: list[np.ndarray]


def find_members(
    parts: Sequence[ShardPart], runner: Runner, columns: KeyColumns, keys: np.ndarray, most: int
) -> Members:
    """Count the eligible rows of each of the distinct `keys`, and list them for the keys that have at most `most`."""
    tasks = [(share, columns, keys, most) for share in share_out(parts, runner.slots)]
    counts, owners, rows = _merged(runner.run(_members_in, tasks, sticky=True), most)
    order = np.argsort(owners, kind="stable")
    return Members(counts, np.split(rows[order], owners[order].searchsorted(np.arange(1, len(keys)))))


_Listed = tuple[np.ndarray, np.ndarray, np.ndarray]  # Each key's count; and each listed row's key number, and the row.


def _merged(pieces: Sequence[_Listed], most: int) -> _Listed:
    counts = np.sum([piece[0] for piece in pieces], axis=0)
    owners, rows = (np.concatenate([piece[number] for piece in pieces]) for number in (1, 2))
    is_few = counts[owners] <= most
    return counts, owners[is_few], rows[is_few]


def _members_in(parts: Sequence[ShardPart], columns: KeyColumns, keys: np.ndarray, most: int) -> _Listed:
    found = np.zeros(len(keys), np.int64), np.empty(0, np.int64), np.empty(0, np.int64)
    for piece in _members_by_shard(parts, columns, keys):
        found = _merged([found, piece], most)
    return found


def _members_by_shard(parts: Sequence[ShardPart], columns: KeyColumns, keys: np.ndarray) -> Iterator[_Listed]:
    wanted = _hashes(keys)
    for part in parts:
        hashes, positions = _by_hash(part.shard, columns)
        starts = hashes.searchsorted(wanted)
        sizes = hashes.searchsorted(wanted, "right") - starts
        owners, positions = np.repeat(np.arange(len(keys)), sizes), positions[concatenated(starts, sizes)]
        is_member = are_equal(columns.at(part.shard, positions), keys.take(owners, axis=0)).all(axis=1)
        if (eligible := part.eligible()) is not None:
            is_member &= eligible[positions]
        owners = owners[is_member]
        yield np.bincount(owners, minlength=len(keys)), owners, part.shard.rows()[positions[is_member]]


def _by_hash(shard: StoredShard, columns: KeyColumns) -> np.ndarray:
    """Return two lines: the sorted hashes of a shard's keys, and the position of each."""

    def sort() -> np.ndarray:
        hashes = _hashes(columns.at(shard, np.arange(shard.record.n_rows)))
        order = np.argsort(hashes, kind="stable")
        return np.stack([hashes[order], order])

    return CACHE.get(("keys by hash", *(grouping.key(shard) for grouping in columns.groupings)), sort)


def _hashes(keys: np.ndarray) -> np.ndarray:
    hashes = np.zeros(len(keys), np.uint64)
    for words in keys.reshape(len(keys), 2 * keys.shape[1]).view(np.uint64).T:
        hashes = (hashes ^ hashes >> np.uint64(32) ^ words) * _MIXER
    return hashes.view(np.int64)
