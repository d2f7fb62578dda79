"""A shard's items: ids in a ragged file, so that a search reads only its hits', and other columns in Parquet."""

import base64
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from distimvh.locations import Location
from distimvh.sources.base import parsing
from distimvh.storage.files import load_checked, write_file
from distimvh.storage.ragged import SUMS, flatten, open_ragged, write_ragged
from distimvh.storage.segment import StoredShard, shard_file


def dump_schema(schema: pa.Schema) -> str:
    return base64.b64encode(schema.serialize()).decode()


def parse_schema(text: str) -> pa.Schema:
    with parsing("the manifest's item schema", "an Arrow schema"):
        return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))


def write_items(folder: Location, number: int, items: pa.Table) -> dict[str, str]:
    ids, sums = shard_file(folder, "ids", number), shard_file(folder, f"ids{SUMS}", number)
    files = dict(
        zip(("ids", f"ids{SUMS}"), write_ragged(ids, sums, *flatten(items["id"].combine_chunks())), strict=True)
    )
    if items.num_columns > 1:
        from pyarrow import parquet

        sink = pa.BufferOutputStream()
        parquet.write_table(items.drop_columns("id").combine_chunks(), sink, compression="zstd")
        files["items"] = write_file(shard_file(folder, "items", number), sink.getvalue())
    return files


def read_column(shard: StoredShard, field: pa.Field, positions: np.ndarray | None) -> pa.Array:
    if field.name == "id":
        return open_ragged(shard.file("ids"), shard.file(f"ids{SUMS}")).take(positions).view(pa.large_string())

    def parse(data: np.ndarray) -> pa.Array:
        from pyarrow import parquet

        table = parquet.ParquetFile(pa.BufferReader(pa.py_buffer(data))).read([field.name], use_threads=False)
        return table[field.name].combine_chunks().cast(field.type)  # Parquet lacks some types, such as seconds.

    column = load_checked(*shard.file("items"), parse, aspect=field.name)
    return column if positions is None else column.take(positions)


def item_sizes(shard: StoredShard, fields: Sequence[pa.Field], positions: np.ndarray) -> np.ndarray:
    """The bytes of these positions' values: exact for text, and the shard's mean for other types."""
    sizes = np.zeros(len(positions), np.int64)
    for column in (read_column(shard, field, None) for field in fields):
        if column.type in (pa.large_string(), pa.large_binary()):
            offsets = np.frombuffer(column.buffers()[1], np.int64)[column.offset :]
            sizes += offsets[positions + 1] - offsets[positions]
        else:
            sizes += column.nbytes // len(column)
    return sizes


def read_items(shard: StoredShard, fields: Sequence[pa.Field], positions: np.ndarray | None = None) -> pa.Table:
    return pa.table([read_column(shard, field, positions) for field in fields], schema=pa.schema(fields))
