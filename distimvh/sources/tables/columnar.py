"""A table of columns, from one Parquet or Arrow file or from a folder or glob of them."""

import pyarrow as pa

from distimvh.errors import InputError
from distimvh.locations import Location
from distimvh.sources.formats import arrow
from distimvh.sources.parts import find_parts


def join_tables(tables: list[pa.Table], name: object) -> pa.Table:
    """Tables one below another, with their types widened to agree."""
    try:
        return pa.concat_tables([table for table in tables if len(table)] or tables[:1], promote_options="permissive")
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise InputError(f"{name}: its parts' columns disagree ({error}); give them the same types") from None


def columnar_table(location: Location, key: str, without: str = "") -> pa.Table | None:
    """None if the location holds something else."""
    parts = find_parts(location)
    if not parts or parts[0].suffix not in arrow.SUFFIXES:
        return None
    return join_tables([arrow.read_columns(part, key, without) for part in parts], location)
