"""A table of columns, from one Parquet or Arrow file or from a folder or glob of them."""

import pyarrow as pa

from distimvh.errors import InputError
from distimvh.locations import Location
from distimvh.sources.formats import arrow
from distimvh.sources.parts import find_parts
from distimvh.sources.tables.casts import cast_table


def join_tables(tables: list[pa.Table], name: object) -> pa.Table:
    """Tables one below another, with their types widened to agree, as far as that changes no value."""
    tables = [table for table in tables if len(table)] or tables[:1]
    if all(table.schema == tables[0].schema for table in tables):
        return pa.concat_tables(tables)
    try:
        common = pa.unify_schemas([table.schema for table in tables], promote_options="permissive")
        widened = [cast_table(table, pa.schema(map(common.field, table.column_names))) for table in tables]
        return pa.concat_tables(widened, promote_options="default")
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise InputError(f"{name}: its parts' columns disagree ({error}); give them the same types") from None
    except InputError as error:
        raise InputError(f"{name}: its parts' types differ, so {error}") from None


def columnar_table(location: Location, key: str, without: str = "") -> pa.Table | None:
    """None if the location holds something else."""
    parts = find_parts(location)
    if not parts or parts[0].suffix not in arrow.SUFFIXES:
        return None
    return join_tables([arrow.read_columns(part, key, without) for part in parts], location)
