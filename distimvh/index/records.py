"""Finding rows by id or number, and reading their codes and items."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from distimvh.errors import InputError
from distimvh.results.records import Records
from distimvh.storage.id_table import hash_ids, look_up, open_id_table
from distimvh.storage.items import parse_schema, read_items
from distimvh.storage.segment import COLUMNS, StoredShard
from distimvh.storage.snapshot import Snapshot
from distimvh.storage.tombstones import among


def item_schema(snapshot: Snapshot) -> pa.Schema:
    if snapshot.manifest.schema is None:
        raise InputError(f"{snapshot.root} has no ids or columns; build it with --items (items=)")
    return parse_schema(snapshot.manifest.schema)


def find_field(schema: pa.Schema, name: str) -> pa.Field:
    for field in schema:
        if field.name.casefold() == str(name).casefold():
            return field
    raise InputError(f"the index has no column {name!r}; it has {', '.join(schema.names)}")


def chosen_fields(snapshot: Snapshot, columns: str | Sequence[str] | None) -> list[pa.Field]:
    """The id, then these columns."""
    schema, names = item_schema(snapshot), [columns] if isinstance(columns, str) else columns or []
    return list({field.name: field for field in (find_field(schema, name) for name in ("id", *names))}.values())


def _by_shard(snapshot: Snapshot, rows: np.ndarray) -> Iterator[tuple[StoredShard, np.ndarray]]:
    """Each shard whose range holds some of `rows`, and where those are in `rows`."""
    numbers = snapshot.starts.searchsorted(rows, "right") - 1
    order = np.argsort(numbers.astype(np.int16) if len(snapshot.shards) < 2**15 else numbers, kind="stable")
    for group in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
        if len(group) and numbers[group[0]] >= 0:
            yield snapshot.shards[numbers[group[0]]], group


def is_live(snapshot: Snapshot, rows: np.ndarray) -> np.ndarray:
    stored = np.zeros(len(rows), bool)
    for shard, group in _by_shard(snapshot, rows):
        stored[group] = shard.positions(rows[group]) >= 0
    return stored & ~among(rows, snapshot.deleted)


def fetch_column(snapshot: Snapshot, rows: np.ndarray, kind: str) -> np.ndarray:
    shape = (len(rows), snapshot.manifest.settings.n_bytes) if kind == "codes" else (len(rows),)
    values = np.empty(shape, COLUMNS[kind])
    for shard, group in _by_shard(snapshot, rows):
        values[group] = shard.column(kind)[shard.positions(rows[group])]
    return values


def fetch_items(snapshot: Snapshot, rows: np.ndarray, fields: Sequence[pa.Field]) -> pa.Table:
    groups = list(_by_shard(snapshot, rows))
    if not groups:
        return pa.schema(fields).empty_table()
    table = pa.concat_tables(read_items(shard, fields, shard.positions(rows[group])) for shard, group in groups)
    places = np.empty(len(rows), np.int64)
    places[np.concatenate([group for _, group in groups])] = np.arange(len(rows))
    return table.combine_chunks().take(places)


def rows_of_ids(snapshot: Snapshot, ids: pa.Array, hashes: np.ndarray | None = None) -> np.ndarray:
    """Each id's live row, or −1."""
    fields, rows = chosen_fields(snapshot, None), np.full(len(ids), -1)
    hashes = hash_ids(ids) if hashes is None else hashes
    for ref in snapshot.manifest.segments:
        asked, found = look_up(open_id_table(snapshot.folder(ref), snapshot.segment(ref).files), hashes)
        live = ~among(found + ref.first_row, snapshot.deleted)
        asked, found = asked[live], found[live] + ref.first_row
        if len(found):
            same = fetch_items(snapshot, found, fields)["id"].to_numpy() == ids.take(asked).to_numpy(
                zero_copy_only=False
            )
            rows[asked[same]] = found[same]
    return rows


class Selection:
    """Rows that a user names, by id or by number."""

    def __init__(self, ids: Any, rows: Any) -> None:
        from distimvh.sources.tables.items import read_ids

        if (ids is None) == (rows is None):
            raise InputError("give ids or rows, and not both")
        self._ids = None if ids is None else read_ids([ids] if isinstance(ids, str) else ids)
        numbers = np.ravel([] if rows is None else list(rows) if isinstance(rows, set | frozenset) else rows)
        if numbers.size and numbers.dtype.kind not in "iu":
            raise InputError(f"rows must be whole numbers, not {numbers.dtype} values")
        self._rows = numbers.astype(np.int64)

    def resolve(self, snapshot: Snapshot, missing_ok: bool = False, remedy: str = "") -> np.ndarray:
        """Their live rows, in the order given."""
        rows = self._rows if self._ids is None else rows_of_ids(snapshot, self._ids)
        live = is_live(snapshot, rows) if self._ids is None else rows >= 0
        if not missing_ok and len(missing := np.flatnonzero(~live)):
            first = f"row {rows[missing[0]]}" if self._ids is None else f"id {self._ids[missing[0]].as_py()!r}"
            more = f" (nor {len(missing) - 1:,} more of those given)" if len(missing) > 1 else ""
            raise InputError(f"{snapshot.root} has no {first}{more}; it is unknown or deleted{remedy}")
        return rows[live]


def fetch_records(snapshot: Snapshot, rows: np.ndarray) -> Records:
    items = fetch_items(snapshot, rows, list(item_schema(snapshot))) if snapshot.manifest.schema else None
    extras = [fetch_column(snapshot, rows, kind) for kind in ("cells", "norms") if snapshot.n_cells]
    return Records(rows, fetch_column(snapshot, rows, "codes"), items, *extras)


def get(snapshot: Snapshot, selection: Selection) -> Records:
    with snapshot.reading():
        return fetch_records(snapshot, selection.resolve(snapshot))
