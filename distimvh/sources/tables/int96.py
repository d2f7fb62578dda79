"""Parquet's INT96 times, as Spark and Hive write them, in an index that keeps them in nanoseconds.

They are read in microseconds, since nanoseconds reach only from 1677 to 2262 and Arrow wraps other dates round. But an
index knows a file by its items, so one that has these columns in nanoseconds goes on reading them so. A file that
would wrap is then refused before its rows are stored.
"""

import pyarrow as pa

from distimvh.errors import InputError
from distimvh.locations import Location, locate
from distimvh.sources.base import Source
from distimvh.sources.format_names import PARQUET, format_of
from distimvh.sources.formats.arrow import table_batches, table_layout
from distimvh.sources.tables.casts import cast_table
from distimvh.sources.tables.values import holds_nanoseconds


def columns_in_nanoseconds(file: Location, index_schema: pa.Schema | None) -> list[pa.Field]:
    """Return a file's INT96 columns, in nanoseconds, if an index has them all in that unit; and otherwise none."""
    stored = {field.name.casefold() for field in index_schema or () if holds_nanoseconds(field.type)}
    if not stored or format_of(file) not in PARQUET:
        return []
    coarse, fine = (table_layout(file, int96_unit=unit)[0] for unit in ("us", "ns"))
    fields = [field for field, other in zip(fine, coarse, strict=True) if field.type != other.type]
    return fields if all(field.name.casefold() in stored for field in fields) else []


def refuse_wrapped_times(source: Source, index_schema: pa.Schema) -> None:
    """Refuse a source whose own items have a time that the index's nanoseconds cannot hold."""
    for file in (locate(part.origin.url) for part in source.files() if part.origin):
        if fields := columns_in_nanoseconds(file, index_schema):
            schema, groups = pa.schema(fields), table_layout(file)[1]
            for batch in table_batches(file, schema.names, groups, 0, int(groups[-1])):
                try:
                    cast_table(pa.table(batch), schema)
                except InputError:
                    raise InputError(
                        f"{file}: has dates before 1677 or after 2262 in {' or '.join(map(repr, schema.names))}, which "
                        "the index keeps in nanoseconds and cannot hold; build it again with --overwrite"
                    ) from None
