"""A shard's items: ids in a ragged file, so that a search reads only its hits' ids, and other columns in Parquet."""

import base64
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from distimvh.cache import CACHE
from distimvh.locations import Location
from distimvh.sources.base import parsing
from distimvh.sources.tables.values import as_arrow
from distimvh.storage.files import identity, load_checked, write_file
from distimvh.storage.ragged import SUMS, flatten, open_ragged, write_ragged
from distimvh.storage.segment import StoredShard, shard_file


def dump_schema(schema: pa.Schema) -> str:
    return base64.b64encode(schema.serialize()).decode()


def parse_schema(text: str) -> pa.Schema:
    with parsing("the manifest's item schema", "an Arrow schema"):
        return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))


def write_items(folder: Location, number: int, items: pa.Table) -> dict[str, str]:
    """Store a shard's items, and return the digest of each file by its name in `Shard.files`."""
    files = {}
    if "id" in items.column_names:
        ids, sums = shard_file(folder, "ids", number), shard_file(folder, f"ids{SUMS}", number)
        files["ids"], files[f"ids{SUMS}"] = write_ragged(ids, sums, *flatten(items["id"].combine_chunks()))
        items = items.drop_columns("id")
    if items.num_columns:
        from pyarrow import parquet

        sink = pa.BufferOutputStream()
        parquet.write_table(items.combine_chunks(), sink, compression="zstd")
        files["items"] = write_file(shard_file(folder, "items", number), sink.getvalue())
    return files


class _StoredColumns:
    """Reads some of a shard's item columns. Each is cached by itself; uncached columns are decoded together."""

    def __init__(self, shard: StoredShard, fields: Sequence[pa.Field]) -> None:
        self._shard, self._fields = shard, fields
        self._decoded: dict[str, pa.ChunkedArray] = {}

    def read(self, field: pa.Field, positions: np.ndarray | None) -> pa.Array:
        shard = self._shard
        if field.name == "id":
            return open_ragged(shard.file("ids"), shard.file(f"ids{SUMS}")).take(positions).view(pa.large_string())
        column = CACHE.get(self._key_of(field), lambda: self._decode(field))
        return column if positions is None else column.take(as_arrow(positions))

    def _key_of(self, field: pa.Field) -> Hashable:
        return self._key, field.name, str(field.type)

    @cached_property
    def _key(self) -> Hashable:
        return items_key(self._shard)

    @cached_property
    def _file(self) -> Any:
        from pyarrow import parquet

        data = load_checked(*self._shard.file("items"), lambda data: data)
        return parquet.ParquetFile(pa.BufferReader(pa.py_buffer(data)))

    @cached_property
    def _names(self) -> set[str]:
        return set(self._file.schema_arrow.names) if "items" in self._shard.record.files else set()

    def _decode(self, field: pa.Field) -> pa.Array:
        if field.name not in self._names:  # The column came with a later add.
            return pa.nulls(self._shard.record.n_rows, field.type)
        if field.name not in self._decoded:
            uncached = {each.name for each in self._fields if self._key_of(each) not in CACHE} | {field.name}
            table = self._file.read(sorted(uncached & self._names), use_threads=False)
            self._decoded = dict(zip(table.column_names, table.columns, strict=True))
        column = self._decoded.pop(field.name)
        return column.combine_chunks().cast(field.type)  # Parquet lacks some types, such as seconds.


def items_key(shard: StoredShard) -> Hashable:
    """Return the key under which a shard's item columns are cached."""
    return identity(*shard.file("items")) if "items" in shard.record.files else ("no items", shard.record.n_rows)


def read_column(shard: StoredShard, field: pa.Field, positions: np.ndarray | None) -> pa.Array:
    return _StoredColumns(shard, [field]).read(field, positions)


def item_sizes(shard: StoredShard, fields: Sequence[pa.Field], positions: np.ndarray) -> np.ndarray:
    """Return the bytes of the items at `positions`: exact for text, and the shard's mean for other types."""
    sizes, stored = np.zeros(len(positions), np.int64), _StoredColumns(shard, fields)
    for column in (stored.read(field, None) for field in fields):
        if column.type in (pa.large_string(), pa.large_binary()):
            offsets = np.frombuffer(column.buffers()[1], np.int64)[column.offset :]
            sizes += offsets[positions + 1] - offsets[positions]
        else:
            sizes += column.nbytes // len(column)
    return sizes


def read_items(shard: StoredShard, fields: Sequence[pa.Field], positions: np.ndarray | None = None) -> pa.Table:
    stored = _StoredColumns(shard, fields)
    return pa.table([stored.read(field, positions) for field in fields], schema=pa.schema(fields))
