"""The items of a build or an add, checked and ready to store."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from distimvh.digests import digest_bytes
from distimvh.errors import InputError
from distimvh.sources.base import Source
from distimvh.sources.tables.items import as_items
from distimvh.storage.id_table import hash_ids, sorted_entries
from distimvh.storage.items import dump_schema, parse_schema

_DIGEST_ROWS = 1 << 16


@dataclass(frozen=True)
class NewItems:
    table: pa.Table
    schema: str
    digest: str
    hashes: np.ndarray
    entries: np.ndarray

    @property
    def ids(self) -> pa.Array:
        return self.table["id"].combine_chunks()

    def part(self, start: int, stop: int, copy: bool) -> pa.Table:
        """A slice would be pickled with all of its parent's buffers."""
        return self.table.take(np.arange(start, stop)) if copy else self.table.slice(start, stop - start)


def _digest(table: pa.Table) -> str:
    """Of the values as text, since equal Arrow arrays need not have equal bytes."""
    from pyarrow import csv

    digests = [",".join(table.column_names).casefold()]
    for start in range(0, len(table), _DIGEST_ROWS):
        part, sink = table.slice(start, _DIGEST_ROWS), pa.BufferOutputStream()
        try:
            csv.write_csv(part, sink, csv.WriteOptions(include_header=False))
            digests.append(digest_bytes(sink.getvalue()))
        except pa.ArrowException:  # Lists, structs and raw bytes have no CSV form.
            digests.append(digest_bytes(repr([column.to_pylist() for column in part.columns]).encode()))
    return digest_bytes("".join(digests).encode())


def prepare_items(data: Any, source: Source, schema: str | None = None) -> NewItems:
    table = as_items(data, source, None if schema is None else parse_schema(schema))
    hashes = hash_ids(table["id"].combine_chunks())
    entries = sorted_entries(hashes, np.arange(len(table)))
    clashes = np.flatnonzero(entries["hash"][1:] == entries["hash"][:-1])
    rows, seen = np.unique(entries["row"][np.r_[clashes, clashes + 1]]), dict[str, int]()
    for row, name in zip(rows.tolist(), table["id"].take(rows).to_pylist(), strict=True):
        if seen.setdefault(name, row) != row:
            raise InputError(
                f"the id {name!r} is repeated, in rows {seen[name]:,} and {row:,} of the items; make ids unique"
            )
    return NewItems(table, dump_schema(table.schema), _digest(table), hashes, entries)
