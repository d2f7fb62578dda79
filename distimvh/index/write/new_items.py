"""The items of a build or an add. Each task digests a bounded range of the items, or looks up their ids."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from distimvh.digests import digest_bytes
from distimvh.errors import BadIdsError, StorageError
from distimvh.index.rows.ids import Ids
from distimvh.index.write.id_tables import TableIds, write_id_tables
from distimvh.locations import Location
from distimvh.locations.temporary import private_folder
from distimvh.ranges import in_steps
from distimvh.runners import Runner
from distimvh.sources.base import Source
from distimvh.sources.tables.id_text import other_spellings
from distimvh.sources.tables.item_table import ItemTable
from distimvh.sources.tables.items import open_items
from distimvh.sources.tables.later_columns import merged, n_first_columns
from distimvh.sources.tables.raw import Watched
from distimvh.sources.tables.raw_files import HERE
from distimvh.sources.tables.values import python_values
from distimvh.storage.items import dump_schema, parse_schema
from distimvh.storage.row_set import RowSet
from distimvh.storage.snapshot import Snapshot

T = TypeVar("T")

HELD_BYTES, HELD_ROWS = 32 << 20, 1 << 20  # A table in files that exceeds either limit is read by tasks.
_DIGEST_ROWS = 1 << 16  # Stored digests depend on this.
_TASK_ROWS = 8 * _DIGEST_ROWS


@dataclass(frozen=True)
class NewItems:
    """A checked table of items to store, and the runner whose tasks read it."""

    table: ItemTable
    runner: Runner
    files: tuple[Watched, ...] = ()  # The files that tasks read.
    deleted: RowSet = field(default_factory=RowSet)  # Rows that are added as deleted, so that their ids do not count.
    may_repeat_ids: bool = False

    @property
    def schema(self) -> str:
        return dump_schema(self.table.schema)

    @property
    def has_ids(self) -> bool:
        return "id" in self.table.schema.names

    def added_to(self, schema: str) -> str | None:
        """Return an index's schema with these items' new columns, or None if a column's types disagree."""
        before = parse_schema(schema)
        after = merged(before, self.table.schema)
        if after is None:
            return None
        return schema if len(after) == len(before) else dump_schema(after)

    @cached_property
    def digest(self) -> str:
        return self.digests([(0, len(self.table))])[0]

    def digests(self, ranges: Sequence[tuple[int, int]]) -> list[str]:
        """Return the digest that each range of rows would have as a table of its own."""
        splits = [self._split(*span) for span in ranges]
        done = iter(self.runner.run(_digest_rows, [(table,) for split in splits for _, table in split]))
        names = ",".join(self.table.schema.names[: n_first_columns(self.table.schema)]).casefold()
        return [digest_bytes((names + "".join(islice(done, len(split)))).encode()) for split in splits]

    def only(self, ranges: Sequence[tuple[int, int]]) -> "NewItems":
        return replace(self, table=self.table.only(ranges))

    def find(self, snapshot: Snapshot, since: int) -> RowSet:
        """Return the index's live rows from `since` on that have the id of one of these items."""
        tasks = [(run, snapshot, since) for run in self._id_runs()]
        found, wave = RowSet(), 2 * self.runner.slots
        for start in range(0, len(tasks), wave):  # Each result may have a bit for every row of the index.
            found = RowSet.union([found, *self.runner.run(_find_ids, tasks[start : start + wave])])
        return found

    def refuse_respelled_ids(self, snapshot: Snapshot, *, upsert: bool) -> None:
        """Refuse a new id 7.0 if the index has 7, and for an upsert the reverse too: both rows would stay."""
        tasks = [(table, snapshot, upsert) for _, table in self._split(0, len(self.table))]
        with snapshot.reading():
            pair = next(filter(None, self.runner.run(_respelled_id, tasks)), None)
        if pair:
            raise BadIdsError(
                f"the id {pair[0]!r} is new, but {snapshot.root} has {pair[1]!r}, and ids are kept as written; "
                "spell them as the index does"
            )

    def write_id_table(self, folder: Location) -> dict[str, str]:
        """Store the id table of a new segment, and refuse an id that is repeated."""
        if not self.has_ids:
            return {}
        (written,) = write_id_tables(self.runner, [(folder, self._id_runs())])
        seen: dict[str, int] = {}
        for row in () if self.may_repeat_ids else written.suspects:
            name = self.table.slice(row, row + 1).read_ids()[0].as_py()
            if seen.setdefault(name, row) != row:
                raise BadIdsError(
                    f"the id {name!r} is repeated, in rows {seen[name]:,} and {row:,} of the items; make ids unique"
                )
        return written.files

    def check_unchanged(self) -> None:
        for file in self.files:
            file.check()

    def _id_runs(self) -> list[TableIds]:
        splits = self._split(0, len(self.table))
        return [TableIds(table, first, self.deleted.between(first, first + len(table))) for first, table in splits]

    def _split(self, start: int, stop: int) -> list[tuple[int, ItemTable]]:
        return [(low, self.table.slice(low, high)) for low, high in in_steps(start, stop, _TASK_ROWS)]


def _digest_rows(items: ItemTable) -> str:
    """Return the joined digests of a range of items.

    A column that was added after the build counts only where it has values, so that rows keep their digest when the
    index gains a column.
    """
    table, n_first, digests = items.read(), n_first_columns(items.schema), []
    later = sorted(items.schema.names[n_first:], key=str.casefold)
    for start in range(0, len(table), _DIGEST_ROWS):
        part = table.slice(start, _DIGEST_ROWS)
        digests.append(_digest(part.select(range(n_first))))
        filled = [name for name in later if part[name].null_count < len(part)]
        digests += [name.casefold() + _digest(part.select([name])) for name in filled]
    return "".join(digests)


def _digest(table: pa.Table) -> str:
    """Digest a table's values as text, since equal Arrow arrays need not have equal bytes."""
    from pyarrow import csv

    sink = pa.BufferOutputStream()
    try:
        csv.write_csv(table, sink, csv.WriteOptions(include_header=False))
    except pa.ArrowException:  # Lists, structs and raw bytes have no CSV form.
        return digest_bytes(repr([python_values(column) for column in table.columns]).encode())
    return digest_bytes(sink.getvalue())


def _find_ids(run: TableIds, snapshot: Snapshot, since: int) -> RowSet:
    return RowSet.of(np.sort(Ids(run.read()[0]).find(snapshot, since)[1]))


def _respelled_id(items: ItemTable, snapshot: Snapshot, upsert: bool) -> tuple[str, str] | None:
    """Return a new id that the index has under another spelling of its number, and that spelling; or None."""
    ids, twins = other_spellings(items.read_ids(), of_integers=upsert)
    if not len(ids) or not len(taken := Ids(twins).find(snapshot)[0]):
        return None
    lacking = np.delete(taken, Ids(ids.take(taken)).find(snapshot)[0])
    return (ids[lacking.min()].as_py(), twins[lacking.min()].as_py()) if len(lacking) else None


class _Readers:
    """Reads a small table in this process, and a large table in tasks that keep temporary pieces in `staging`."""

    def __init__(self, runner: Runner, n_rows: int, staging: Location) -> None:
        self._runner, self._n_rows, self._staging = runner, n_rows, staging
        self.is_large, self.cleanup = False, ExitStack()

    def begin(self, n_bytes: int, some_files: Sequence[Location]) -> Location | None:
        self.is_large = n_bytes > HELD_BYTES or self._n_rows > HELD_ROWS
        if not self.is_large:
            return None
        folder = self.cleanup.enter_context(private_folder(self._staging))
        marker = folder / "started"
        marker.write(b"", durable=False)
        self._runner.check_reach([marker, *some_files])
        return folder

    def run(self, function: Callable[..., T], tasks: Sequence[tuple[Any, ...]]) -> list[T]:
        return self._runner.run(function, tasks) if self.is_large else HERE.run(function, tasks)


@contextmanager
def prepare_items(
    data: Any, source: Source, runner: Runner, root: Location, schema: str | None = None
) -> Iterator[NewItems]:
    """Open and check items, which can be read until the block ends. Temporary pieces lie below `root`."""
    readers = _Readers(runner, len(source), root / "staging")
    try:
        table, files = open_items(data, source, None if schema is None else parse_schema(schema), readers)
        if readers.is_large:
            yield NewItems(table, runner, files)
        else:
            yield NewItems(ItemTable.held(table.read()), runner.in_process())
    finally:
        with suppress(StorageError):  # The write's own outcome matters more, and a vacuum frees what is left.
            readers.cleanup.close()
