"""Reading items and whole records by row number."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from distimvh.errors import InputError
from distimvh.index.rows.columns import by_shard
from distimvh.results.records import Records
from distimvh.sources.tables.values import as_arrow
from distimvh.storage.items import item_sizes, parse_schema, read_items
from distimvh.storage.snapshot import Snapshot


def item_schema(snapshot: Snapshot) -> pa.Schema:
    if snapshot.manifest.schema is None:
        raise InputError(f"{snapshot.root} has no ids or columns; build it with --items (items=)")
    return parse_schema(snapshot.manifest.schema)


def _find_fields(schema: pa.Schema, names: Sequence[str]) -> list[pa.Field]:
    """Return the fields with these `names`, in any letter case. An unknown name is an error."""
    numbers = {name.casefold(): number for number, name in enumerate(schema.names)}
    for name in names:
        if str(name).casefold() not in numbers:
            raise InputError(f"the index has no column {name!r}; it has {', '.join(schema.names)}")
    return [schema.field(numbers[str(name).casefold()]) for name in names]


def find_field(schema: pa.Schema, name: str) -> pa.Field:
    return _find_fields(schema, [name])[0]


def chosen_fields(snapshot: Snapshot, columns: str | Sequence[str] | None) -> list[pa.Field]:
    """Return the field of the id if the index has ids, and then the fields of `columns`, each once."""
    schema, names = item_schema(snapshot), [columns] if isinstance(columns, str) else columns or []
    names = ["id", *names] if snapshot.has_ids else names
    return list({field.name: field for field in _find_fields(schema, names)}.values())


def fetch_items(snapshot: Snapshot, rows: np.ndarray, fields: Sequence[pa.Field]) -> pa.Table:
    """Return a table of the item columns `fields` for stored `rows`, in the order given."""
    groups = list(by_shard(snapshot, rows))
    if not groups:
        return pa.schema(fields).empty_table()
    table = pa.concat_tables(read_items(shard, fields, shard.positions(rows[group])) for shard, group in groups)
    places = np.empty(len(rows), np.int64)
    places[np.concatenate([group for _, group in groups])] = np.arange(len(rows))
    return table.combine_chunks().take(as_arrow(places))


def fetch_shown(snapshot: Snapshot, rows: np.ndarray, columns: Sequence[str], no_id: pa.DataType) -> pa.Table:
    """Return the `id` and the `columns` of stored rows. Without ids, `id` holds nulls of the type `no_id`."""
    if snapshot.has_ids:
        return fetch_items(snapshot, rows, chosen_fields(snapshot, columns))
    ids = pa.nulls(len(rows), no_id)
    if not columns:
        return pa.table({"id": ids})
    return fetch_items(snapshot, rows, chosen_fields(snapshot, columns)).add_column(0, "id", ids)


def item_bytes(snapshot: Snapshot, rows: np.ndarray, fields: Sequence[pa.Field]) -> np.ndarray:
    """About how much memory these fields take for each of `rows`."""
    sizes = np.zeros(len(rows), np.int64)
    for shard, group in by_shard(snapshot, rows):
        sizes[group] = item_sizes(shard, fields, shard.positions(rows[group]))
    return sizes


def fetch_records(snapshot: Snapshot, rows: np.ndarray, columns: dict[str, np.ndarray]) -> Records:
    """Return the records of `rows`: their items, and the `columns` that the index's kind has fetched."""
    items = fetch_items(snapshot, rows, list(item_schema(snapshot))) if snapshot.manifest.schema else None
    return Records(rows, items=items, **columns)
